"""What `enginesweep plan` shows: a plan, its cost, and what it would try and exclude."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from enginesweep.backends.interface import CommandContext, VendorBenchmark
from enginesweep.core.config.space import Candidate
from enginesweep.core.prompt import RequestLog
from enginesweep.core.records.run import Plan
from enginesweep.report.preview import Planned, Preview
from enginesweep.search import STRATEGIES
from enginesweep.search.heuristic.forecast import forecasts
from enginesweep.search.interface import SearchState
from enginesweep.search.prediction import Forecast
from enginesweep.steps import recipes
from enginesweep.steps.candidates import order, shortlist_search
from enginesweep.steps.estimate import likely_run
from enginesweep.steps.estimate.earlier_runs import EarlierRuns
from enginesweep.steps.estimate.task import estimate
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.plan.request import Request
from enginesweep.steps.reuse import earlier_trials, history
from enginesweep.store import prompts
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

MAX_LISTED = 1000
_CONSIDERED = 160
_PROMISING = 5


class _Listing(NamedTuple):
    viable: list[tuple[Candidate, bool]]
    """In the order of trying, each with whether it is within the budget."""
    excluded: list[tuple[Candidate, str]]
    predicted: list[Forecast]
    earlier_results: int
    likely: likely_run.LikelyRun


def _list(plan: Plan, store: Store | None, digests: Mapping[str, str | None]) -> _Listing:
    """Lists each queue's candidates as its slots would take them, and predicts the run."""
    past = history.load(Run(store, plan.sweep.name, plan.run)) if store else []
    found = list(earlier_trials.trials(plan, digests, past)) if past else []
    search = plan.sweep.search
    hints = earlier_trials.hints(found) if search.reuse else []
    states = [replace(order.initial_state(plan, q), stale=hints) for q in plan.slots]
    states = [shortlist_search.narrow(plan, state) for state in states]
    # Vizier is not installed just to list candidates.
    strategy = STRATEGIES["random" if search.strategy == "vizier" else search.strategy]
    listed, excluded = [], []
    for state in states:
        viable, queue = 0, state.queue
        for candidate, objection in order.in_order(plan, state, strategy):
            if objection is not None:
                excluded.append((candidate, objection))
                continue
            listed.append((viable >= plan.slots[queue], viable, candidate))
            if (viable := viable + 1) == MAX_LISTED:
                break
    listed.sort(key=lambda entry: entry[:2])
    candidates = [candidate for *_, candidate in listed]
    predicted = _predict(states, candidates[:MAX_LISTED])
    by_key = {forecast.candidate.key: forecast for forecast in predicted}
    likely = likely_run.predict(plan, candidates, by_key, EarlierRuns(plan, store, past, found))
    marked = [(candidate, not spare) for spare, _, candidate in listed]
    return _Listing(marked, excluded, predicted, len(hints), likely)


def likely_run_of(run: Run) -> likely_run.LikelyRun:
    """Returns what `plan` would expect of a run that has begun."""
    return _list(run.plan, run.store, history.prompts_of(run)).likely


def preview(request: Request) -> Preview:
    store = Store.if_present()
    ledger = Ledger(store, request.sweep.name) if store else None
    plan, logs = plan_task.plan_and_requests(request, "preview", ledger, need_model=False)
    listing = _list(plan, store, _digests(plan, logs))
    planned = [_describe(plan, *entry) for entry in listing.viable[:MAX_LISTED]]
    gated = {entry.candidate.space: entry.candidate for entry in planned if plan.sweep.quality}
    references, checks = [], []
    for candidate in gated.values():
        if isinstance(tool := recipes.recipe(plan, candidate).serve, VendorBenchmark):
            checks.append(tool.checks())
        else:
            references.append(recipes.reference(plan, candidate))
    promising = sorted(filter(Forecast.has_speed, listing.predicted), key=lambda one: -one.promise)
    return Preview(
        plan,
        planned,
        listing.excluded[:MAX_LISTED],
        references,
        engine_checks=list(dict.fromkeys(filter(None, checks))),
        forecasts=listing.likely.forecasts,
        promising=promising[:_PROMISING],
        earlier_results=listing.earlier_results,
        estimate=estimate(listing.likely),
    )


def _digests(plan: Plan, logs: Mapping[str, RequestLog]) -> dict[str, str]:
    """Returns the digests that a run would store for the workloads with requests of their own."""
    names = (str(own.name) for own in plan.sweep.workloads if own.has_own_requests)
    return {name: hashlib.sha256(prompts.dump(logs[name])).hexdigest() for name in names}


def _predict(states: Sequence[SearchState], listed: Sequence[Candidate]) -> list[Forecast]:
    """Predicts the listed candidates, and the best ones of a space that is too large to list."""
    wanted = {candidate.key: candidate for candidate in listed}
    # The heuristic has listed its best first.
    if len(listed) == MAX_LISTED and states[0].sweep.search.strategy != "heuristic":
        for state in states:
            best = itertools.islice(STRATEGIES["heuristic"](state), _CONSIDERED)
            wanted |= {candidate.key: candidate for candidate in best if state.admits(candidate)}
    return forecasts(states[0], list(wanted.values()))


def _describe(plan: Plan, candidate: Candidate, within_budget: bool) -> Planned:
    recipe = recipes.recipe(plan, candidate)
    commands = [stage.command(CommandContext()) for stage in recipe.stages]
    if isinstance(recipe.serve, VendorBenchmark):
        commands += recipe.serve.commands(plan, CommandContext())
    elif recipe.serve:
        commands.append(recipe.serve(CommandContext()))
    return Planned(candidate, [list(command.arguments) for command in commands], within_budget)
