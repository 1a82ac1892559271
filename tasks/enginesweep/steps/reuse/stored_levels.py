"""Whether the load levels of an earlier trial are enough for today's goal and ladders."""

from collections.abc import Sequence
from functools import partial

from enginesweep.core.config.goal import Goal
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.config.workload import Level
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Plan, Trial
from enginesweep.measure import early_end
from enginesweep.selection.ranking import ScoredTrial
from enginesweep.steps.compare import pricing
from enginesweep.steps.trial.load_levels import Progress
from enginesweep.steps.trial.shortcuts import Shortcuts, is_exhaustive


def _stands_for(found: Measurement, level: Level, goal: Goal) -> bool:
    was_shed = found.is_auto and found.is_overloaded
    return (
        (found.concurrency, found.request_rate) == (level.concurrency, level.request_rate)
        and (found.planned_requests or found.requests) >= level.requests
        and found.is_auto == level.is_auto
        and (not found.metrics.get("error_rate") or goal.allows_errors or was_shed)
    )


def _is_long_enough(found: Measurement, sweep: Sweep, is_same_goal: bool) -> bool:
    """Tells whether a stored level had enough requests for today's goal.

    One that ended early was sure enough for its own goal, and need not be for another.
    """
    if not found.ended_early or is_exhaustive(sweep):
        return not found.ended_early
    if found.ended_early == "missed":
        return found.goodput_limits == sweep.goal.limits
    if found.ended_early == "behind":  # That depends on the other levels.
        return True
    is_sure = found.requests >= sweep.goal.samples_needed
    return is_same_goal or (is_sure and early_end.is_clear(found.metrics, sweep.goal))


def _in_todays_terms(plan: Plan, trial: Trial, levels: Sequence[Measurement]) -> Trial:
    hardware = plan.hardware_of(trial.candidate, trial.device)
    price, kept = pricing.price_of(hardware, pricing.measured_devices(trial)), []
    for level in levels:
        if level.goodput_limits != plan.sweep.goal.limits:
            unknown = level.metrics | {"goodput_requests_per_s": None}
            level = level.model_copy(update={"metrics": unknown})
        kept.append(pricing.repriced(level, price))
    return trial.model_copy(update={"measurements": tuple(kept)})


def as_whole(plan: Plan, trial: Trial, then: Goal) -> Trial | None:
    """Returns it with the levels of today's whole curves, or None if it lacks some."""
    sweep, kept = plan.sweep, list[Measurement]()
    is_same_goal = then == sweep.goal and not trial.cut_short
    for workload in sweep.workloads:
        own = [m for m in trial.measurements if m.workload == workload.name]
        first_rate = partial(float, own[0].request_rate or 1 if own else 1)
        while level := Progress(sweep, trial.settings, kept).next_level(workload, first_rate):
            found = next((m for m in own if _stands_for(m, level, sweep.goal)), None)
            if found is None or not _is_long_enough(found, sweep, is_same_goal):
                return None
            kept.append(found)
    whole = _in_todays_terms(plan, trial, kept).model_copy(update={"cut_short": None})
    is_as_then = is_same_goal and len(kept) == len(trial.measurements)
    return (
        whole
        if is_as_then or not Progress(sweep, trial.settings, whole.measurements).is_rough
        else None
    )


def as_cut_short(plan: Plan, trial: Trial, then: Goal) -> Trial | None:
    """Returns it with those of its few levels that count today. Under another goal, none do."""
    sweep = plan.sweep
    if not trial.cut_short or then != sweep.goal or sweep.search.full_ladder:
        return None
    ladders = {w.name: sweep.levels(w, trial.settings) for w in sweep.workloads}
    kept = [
        found
        for found in trial.measurements
        if (found.is_auto and ladders[found.workload][0].is_auto)
        or any(_stands_for(found, level, sweep.goal) for level in ladders[found.workload])
    ]
    return _in_todays_terms(plan, trial, kept) if kept else None


def is_still_behind(plan: Plan, trial: Trial, leader: ScoredTrial | None) -> bool:
    """Tells whether a trial that was cut short would be so again. What is live never is."""
    if not leader or is_exhaustive(plan.sweep) or trial.candidate == plan.incumbent:
        return False
    return Progress(
        plan.sweep, trial.settings, trial.measurements, Shortcuts(leader=leader)
    ).is_behind
