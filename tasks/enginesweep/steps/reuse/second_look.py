"""When a result that is still valid is measured again: it is old, or it may have been a one-off."""

import math
import statistics
from collections.abc import Sequence
from datetime import datetime, timedelta

from enginesweep.core.records.base import now
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import TRANSIENT_REJECTIONS, Plan, Trial
from enginesweep.selection.ranking import gain, score_trial
from enginesweep.steps.reuse.earlier_trials import EarlierTrial

_CLOCKS_MAY_DIFFER = timedelta(hours=1)
# A nightly run may begin a little earlier than the one a week ago, and must not wait a day for it.
_EARLY = 0.95
_MOST_DOUBLINGS = 4
_DISAGREEMENT = 1.25
"""A round whose score is off its trial's by this factor is more than noise."""


def days_since(time: datetime) -> float:
    """Returns the age of a record. One from a clock that was ahead could be of any age."""
    age = now() - time
    return math.inf if age < -_CLOCKS_MAY_DIFFER else age / timedelta(days=1)


def is_old(plan: Plan, trial: Trial, times: int = 1) -> bool:
    """Tells whether it has aged. Each further time that it came out alike doubles its life."""
    search = plan.sweep.search
    days = search.max_age_days * 2.0 ** min(times - 1, _MOST_DOUBLINGS)
    if trial.candidate == plan.incumbent:
        days = search.champion_max_age_days
    return days_since(trial.started_at) > days * _EARLY


def is_settled(plan: Plan, alike: Sequence[EarlierTrial], others_work: bool) -> bool:
    """Tells whether trying again would end the same way. Much that fails can be mended overnight.

    `alike` are a candidate's trials that ended as its newest did, which comes first. `others_work`
    is whether any candidate of its space has worked on such a worker, in whichever run.
    """
    trial, then, times = alike[0].trial, alike[0].run.plan.sweep, len(alike)
    if trial.status in ("ok", "built"):
        is_unchecked = trial.status == "ok" and plan.sweep.quality and trial.drift is None
        return not is_unchecked or times > 1
    if not any(one.worker_was_sound for one in alike):
        times = times - 1 if others_work else 0
    if not times or trial.candidate == plan.incumbent:
        return False
    same_load = (then.workloads, then.goal.limits) == (plan.sweep.workloads, plan.sweep.goal.limits)
    if trial.failure:
        timed_out = trial.failure.kind == "timed_out" and then.timeouts != plan.sweep.timeouts
        return same_load and not timed_out and (trial.failure.kind == "out_of_memory" or times > 1)
    # A trial of the first release does not say why it was rejected.
    by_chance = trial.rejection is None or trial.rejection in TRANSIENT_REJECTIONS
    return (same_load or not trial.measurements) and (times > 1 or not by_chance)


def _is_contradicted(plan: Plan, trial: Trial, repeats: Sequence[Trial], *, leads: bool) -> bool:
    """Tells whether its later rounds were so unlike the trial that either may be a one-off."""
    first, *later = (score_trial(one, plan.sweep).score for one in (trial, *repeats))
    if any(bool(score) != bool(first) for score in later):
        return True
    if not first or not later:
        return False
    losses = [1 + gain(first, score, plan.sweep.goal) for score in later if score]
    if trial.candidate == plan.incumbent:
        return not 1 / _DISAGREEMENT < statistics.median(losses) < _DISAGREEMENT
    return not leads and max(losses) > _DISAGREEMENT  # One that still leads gets rounds anyway.


def _had_stragglers(trial: Trial, leader: Trial) -> bool:
    """Whether its typical request was faster than the leader's, and only a few were slow."""

    def times(level: Measurement) -> tuple[float, float]:
        typical = level.metrics.get("e2e_p50_ms") or math.nan
        return typical, (level.metrics.get("e2e_p99_ms") or math.nan) / typical

    theirs = {(level.workload, level.level): times(level) for level in leader.measurements}
    for level in trial.measurements:
        typical, spread = times(level)
        to_beat, usual_spread = theirs.get((level.workload, level.level), (0, 0))
        if typical < to_beat and spread > usual_spread * _DISAGREEMENT:
            return True
    return False


def is_due(
    plan: Plan, alike: Sequence[tuple[Trial, Sequence[Trial]]], leader: Trial | None
) -> bool:
    """Tells whether a settled result should be measured again.

    `alike` are the candidate's trials that ended as its newest did, which comes first, each with
    its later rounds. What has happened twice is no one-off, and waits until it is old.
    """
    sweep, (trial, repeats) = plan.sweep, alike[0]
    if trial.status == "built":
        return False
    if trial.status != "ok":  # A fault of the candidate's own seldom goes away.
        return is_old(plan, trial, len(alike) + 1)
    if is_old(plan, trial, len(alike)):
        return True
    leads = leader is not None and leader.candidate == trial.candidate
    if _is_contradicted(plan, trial, repeats, leads=leads):
        times = sum(_is_contradicted(plan, *earlier, leads=leads) for earlier in alike)
        # One missed limit would count against what is live every night, and start new rounds.
        has_missed = not all(score_trial(again, sweep).score for again in repeats)
        return times == 1 or (trial.candidate == plan.incumbent and has_missed)
    if score_trial(trial, sweep).score is None and not trial.cut_short:
        return sum(score_trial(earlier, sweep).score is None for earlier, _ in alike) == 1
    return len(alike) == 1 and leader is not None and _had_stragglers(trial, leader)
