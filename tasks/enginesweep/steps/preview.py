"""What `enginesweep plan` shows: a plan, and the candidates that it would try and exclude."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from enginesweep.backends.interface import Places, Tool
from enginesweep.core.forecast import Forecast
from enginesweep.core.records import Plan
from enginesweep.core.space import Candidate
from enginesweep.report.preview import Planned, Preview
from enginesweep.search import STRATEGIES
from enginesweep.search.heuristic.forecast import forecasts
from enginesweep.search.interface import Situation
from enginesweep.steps import candidates, earlier, planning
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

MAX_LISTED = 1000
_CONSIDERED = 160
_PROMISING = 5


def preview(request: planning.Request) -> Preview:
    store = Store.if_present()
    ledger = Ledger(store, request.sweep.name) if store else None
    plan = planning.draw_up(request, "preview", ledger, need_model=False)
    search, hints = plan.sweep.search, []
    if ledger and search.reuse:
        hints = earlier.hints(Run(ledger.store, plan.sweep.name, plan.run), plan)
    situations = [replace(candidates.situation_of(plan, q), stale=hints) for q in plan.slots]
    situations = [candidates.aimed(plan, situation) for situation in situations]
    # Vizier is not installed just to list candidates.
    strategy = STRATEGIES["random" if search.strategy == "vizier" else search.strategy]
    listed, excluded = [], []
    for situation in situations:
        viable, queue = 0, situation.queue
        for candidate, objection in candidates.in_order(plan, situation, strategy):
            if objection is not None:
                excluded.append((candidate, objection))
                continue
            listed.append((viable >= plan.slots[queue], viable, candidate))
            if (viable := viable + 1) == MAX_LISTED:
                break
    listed.sort(key=lambda entry: entry[:2])
    planned = [_describe(plan, candidate, not spare) for spare, _, candidate in listed[:MAX_LISTED]]
    of_each_space = {entry.candidate.space: entry.candidate for entry in planned}.values()
    references, checks = [], []
    for candidate in of_each_space if plan.sweep.quality else ():
        if isinstance(tool := candidates.recipe(plan, candidate).serve, Tool):
            checks.append(tool.checks())
        else:
            references.append(candidates.reference(plan, candidate))
    predicted = _predict(situations, [entry.candidate for entry in planned])
    promising = sorted(filter(Forecast.has_speed, predicted), key=lambda one: -one.promise)
    return Preview(
        plan,
        planned,
        excluded[:MAX_LISTED],
        references,
        engine_checks=list(dict.fromkeys(filter(None, checks))),
        forecasts={forecast.candidate.key: forecast for forecast in predicted},
        promising=promising[:_PROMISING],
        earlier_results=len(hints),
    )


def _predict(situations: Sequence[Situation], listed: Sequence[Candidate]) -> list[Forecast]:
    """For what is listed, and for the best of a space that is too large for that."""
    wanted = {candidate.key: candidate for candidate in listed}
    for situation in situations if len(listed) == MAX_LISTED else ():
        best = itertools.islice(STRATEGIES["heuristic"](situation), _CONSIDERED)
        wanted |= {candidate.key: candidate for candidate in best if situation.admits(candidate)}
    return forecasts(situations[0], list(wanted.values()))


def _describe(plan: Plan, candidate: Candidate, within_budget: bool) -> Planned:
    recipe = candidates.recipe(plan, candidate)
    commands = [stage.command(Places()) for stage in recipe.stages]
    if isinstance(recipe.serve, Tool):
        commands += recipe.serve.commands(plan, Places())
    elif recipe.serve:
        commands.append(recipe.serve(Places()))
    return Planned(candidate, [list(command.arguments) for command in commands], within_budget)
