"""Which candidate a slot takes, given the results so far and those of earlier runs."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace

from enginesweep.backends import BACKENDS
from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import EnginesweepError, Unavailable
from enginesweep.core.records.reuse import Inheritance, Stop
from enginesweep.core.records.run import Pick, Trial
from enginesweep.formats import catalogue
from enginesweep.host.devices import detect
from enginesweep.host.secrets import redact
from enginesweep.search import STRATEGIES
from enginesweep.search.interface import Converged, SearchState
from enginesweep.selection import drawbacks
from enginesweep.selection.ranking import rank
from enginesweep.steps import recipes
from enginesweep.steps.candidates import budget, order, shortlist_search
from enginesweep.steps.pick import second_look_slots
from enginesweep.steps.reuse import carry_over, earlier_trials, history, validity
from enginesweep.steps.server_configs import render
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


def _unjudged(run: Run, queue: str) -> list[int]:
    """The spaces of the queue whose earlier trials are still to be checked on a worker."""
    sweep = run.plan.sweep
    if not sweep.search.reuse or not earlier_trials.has_earlier_runs(run):
        return []
    judged = run.judged_spaces()
    return [n for n, space in enumerate(sweep.spaces) if space.queue == queue and n not in judged]


def needs_worker(run: Run, queue: str) -> bool:
    """Whether `pick` would look at this host's devices or toolchain, and so needs a worker."""
    is_local = any(s.hardware == "local" for s in run.plan.sweep.spaces if s.queue == queue)
    return is_local or bool(_unjudged(run, queue))


def _inherit(run: Run, queue: str, is_first: bool, last_try: bool) -> None:
    if not (positions := _unjudged(run, queue)) and not is_first:
        return
    plan, past = run.plan, history.update(run)
    found = list(earlier_trials.trials(plan, history.prompts_of(run), past)) if positions else []
    for position in positions:
        own = [old.trial.candidate for old in found if old.trial.candidate.space == position]
        judged = Inheritance(warnings=tuple(run.store.damaged.values()))
        if example := next((c for c in own if not recipes.objection(plan, c)), None):
            try:
                device = detect.probe()
                job = recipes.job_of(plan, example, device)
                toolchain, _ = BACKENDS[example.backend].find_toolchain(job, device)
            except EnginesweepError as error:
                if isinstance(error, Unavailable) and not last_try:
                    raise
                continue  # A trial will meet the same trouble, and report it.
            picked = {pick.candidate.key for pick in run.picks()}
            worker = validity.Worker(job, device, toolchain)
            judged = carry_over.sort_earlier_trials(run, position, worker, found, picked)
        if count := len(run.add_inheritance(position, judged).reused):
            log.info("Results of earlier runs that still hold in spaces[%d]: %d", position, count)


def _with_local_sheets(state: SearchState) -> SearchState:
    """`hardware: local` has a data sheet after all, if the catalogue knows this worker's device."""
    local = [position for position, space in state.spaces() if space.hardware == "local"]
    try:
        sheet = catalogue.sheet_for(detect.probe()) if local else None
    except Unavailable:
        return state
    hardware = list(state.hardware)
    for position in local:
        price = {"usd_per_hour": hardware[position].usd_per_hour}
        hardware[position] = (sheet or hardware[position]).model_copy(update=price)
    return replace(state, hardware=hardware)


def _choose(run: Run, queue: str, picks: Sequence[Pick]) -> Candidate | None:
    plan, search = run.plan, run.plan.sweep.search
    inherited = run.inheritances()
    reused = run.reused()
    unsettled = [trial for part in inherited for trial in part.unsettled]
    repeats = [again for old in reused for again in old.repeats]

    results = functools.cache(lambda: [*(old.trial for old in reused), *run.trials()])

    def can_win(trial: Trial) -> bool:
        (scored,) = rank([trial], plan.sweep, repeats)
        is_sound = scored.score is not None and not plan.holds(trial.candidate)
        live = [t for t in results() if t.candidate == plan.incumbent and t.status == "ok"]
        return is_sound and not drawbacks.flaw([trial], live) and render.can_serve(run, trial)

    state = replace(
        order.initial_state(plan, queue),
        picked=[*(old.trial.candidate for old in reused), *(pick.candidate for pick in picks)],
        history=results,
        stale=[*unsettled, *(trial for part in inherited for trial in part.stale)],
        can_win=can_win,
        may_stop=search.stop_early,
    )
    if search.strategy == "heuristic":
        state = _with_local_sheets(state)
    again = [t.candidate for t in unsettled if plan.sweep.spaces[t.candidate.space].queue == queue]
    wanted = order.first(plan, queue)

    def best(within: SearchState) -> Candidate | None:
        untried = order.in_order(plan, within, STRATEGIES[search.strategy], again)
        viable = (candidate for candidate, reason in untried if reason is None)
        return next((c for c in viable if c in wanted or within.admits(c)), None)

    narrowed = shortlist_search.narrow(plan, state)
    waiting = second_look_slots.waiting(plan, queue, inherited, picks, narrowed.admits)
    if second_look_slots.have_their_turn(plan, queue, picks, len(waiting)):
        return waiting[0]
    try:
        found = best(narrowed)
        # To find nothing ends the search for good, though the trials in flight may all fail.
        if not found and shortlist_search.applies(plan.sweep):
            found = best(shortlist_search.narrow(plan, state, hedges=True))
    except Converged:
        if not waiting:
            raise
        found = None
    return found or next(iter(waiting), None)


def _next(run: Run, queue: str, picks: Sequence[Pick], last_try: bool) -> Candidate | Stop:
    # What is live is measured in any case, or all that was spent could decide nothing.
    live = run.plan.incumbent
    is_due = live in order.first(run.plan, queue) and all(pick.candidate != live for pick in picks)
    if is_due and all(old.trial.candidate != live for old in run.reused()):
        assert live
        return live
    if reason := budget.exhausted(run, len(picks)):
        return Stop(queue=queue, kind="budget", reason=reason)
    try:
        able = "be a pick" if shortlist_search.applies(run.plan.sweep) else "work"
        reason = f"every candidate that can {able} has been tried."
        return _choose(run, queue, picks) or Stop(queue=queue, kind="exhausted", reason=reason)
    except Converged as converged:
        return Stop(queue=queue, kind="converged", reason=str(converged))
    except Unavailable as error:
        if not last_try:
            raise
        return Stop(queue=queue, kind="error", reason=redact(str(error)))


def pick(run: Run, queue: str, slot: int, *, last_try: bool = True) -> Pick | None:
    """Returns the slot's pick, the same on every retry, or None once the queue has a Stop.

    Trouble with a toolchain or with Vizier raises Unavailable, for a retry, until `last_try`.
    """
    while True:
        picks = run.picks()
        if own := next((p for p in picks if (p.queue, p.slot) == (queue, slot)), None):
            return own
        if run.stop(queue):
            return None
        _inherit(run, queue, not picks, last_try)
        if isinstance(found := _next(run, queue, picks, last_try), Stop):
            log.info("The search on queue %s ends: %s", queue, run.add_stop(found).reason)
            return None
        claim = Pick(number=len(picks) + 1, queue=queue, slot=slot, candidate=found)
        if run.add_pick(claim):
            return claim
