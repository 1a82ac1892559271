"""The load levels of a trial, as they are measured one after another."""

from collections.abc import Callable, Sequence

from enginesweep.core.config.space import Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.config.workload import Level, Workload
from enginesweep.core.records.run import Measurement, Trial
from enginesweep.selection.ranking import rank
from enginesweep.steps.trial import capacity_search
from enginesweep.steps.trial.running_trial import Rejection, RunningTrial


def _doubt(measurement: Measurement) -> str:
    return f"{measurement.doubts[0]} ({measurement.workload} at {measurement.level})"


def ends_ladder(sweep: Sweep, level: Measurement) -> bool:
    """Tells whether it is too much, as heavier loads would be too. Cost falls with the load."""
    if sweep.search.full_ladder:
        return False
    return level.is_overloaded or any(
        (level.metrics.get(name) or 0) > bound and (name == "error_rate" or not level.doubts)
        for name, bound in sweep.goal.load_limits.items()
    )


def next_level(
    sweep: Sweep,
    workload: Workload,
    settings: Options,
    measured: Sequence[Measurement],
    first_rate: Callable[[], float] = lambda: 1,
) -> Level | None:
    """Returns the workload's level to measure next, given a trial's measurements so far.

    None ends the workload. Trials, vendors' benchmarks and the check for reuse all follow this.
    A search for the capacity begins at `first_rate`.
    """
    own = [level for level in measured if level.workload == workload.name]
    if workload.is_auto and not own:
        return capacity_search.level_at(first_rate(), workload, sweep.goal, own)
    if workload.is_auto:
        return capacity_search.next_level(workload, sweep.goal, own)
    if own and ends_ladder(sweep, own[-1]):
        return None
    done = {(level.concurrency, level.request_rate) for level in own}
    levels = sweep.levels(workload, settings)
    return next((one for one in levels if (one.concurrency, one.request_rate) not in done), None)


def expected_rate(running: RunningTrial, workload: Workload) -> float | None:
    """Returns the capacity of the same candidate, or else the leader's, or else the prediction."""
    plan, candidate = running.run.plan, running.trial.candidate
    alone = plan.sweep.model_copy(update={"workloads": (workload,)})
    known = [scored for scored in rank(running.run.all_trials(), alone) if scored.score]
    # The leader may have other hardware, so it comes last.
    known.sort(
        key=lambda s: (s.trial.candidate != candidate, s.trial.candidate.space != candidate.space)
    )
    predicted = plan.predicted_rates.get(candidate.space, {}).get(str(workload.name))
    return known[0].levels[0].request_rate if known else predicted


def record(running: RunningTrial, measurement: Measurement) -> None:
    """Adds the measurement to the trial, with a warning if the client limited it."""
    running.note(measurements=(*running.trial.measurements, measurement))
    if measurement.client_limited:
        running.warn(f"{running.trial.label}: {_doubt(measurement)}")


def distrust(trial: Trial, workload: str) -> Rejection | None:
    """Says why no level of the workload can be ranked. An overloaded one can, as a miss."""
    levels = [m for m in trial.measurements if m.workload == workload]
    if not levels or any(not level.doubts or level.is_overloaded for level in levels):
        return None
    return Rejection(next(iter(levels[-1].doubt_kinds), "reply_length"), _doubt(levels[-1]))
