"""The load levels of a trial, as they are measured one after another."""

from collections.abc import Sequence

from enginesweep.core.config.space import Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.config.workload import Level, Workload
from enginesweep.core.records.run import Measurement, Trial
from enginesweep.steps.trial.running_trial import RunningTrial


def _doubt(measurement: Measurement) -> str:
    return f"{measurement.doubts[0]} ({measurement.workload} at {measurement.level})"


def ends_ladder(sweep: Sweep, level: Measurement) -> bool:
    """Tells whether it breaks a limit that heavier loads would too. Cost falls with the load."""
    limits = {} if sweep.search.full_ladder else sweep.goal.limits
    return any(
        (level.metrics.get(name) or 0) > bound and (name == "error_rate" or not level.doubts)
        for name, bound in limits.items()
        if name != "usd_per_million_tokens"
    )


def next_level(
    sweep: Sweep, workload: Workload, settings: Options, measured: Sequence[Measurement]
) -> Level | None:
    """Returns the workload's level to measure next, given a trial's measurements so far.

    None ends the workload. Trials, vendors' benchmarks and the check for reuse all follow this.
    """
    own = [level for level in measured if level.workload == workload.name]
    if own and ends_ladder(sweep, own[-1]):
        return None
    done = {(level.concurrency, level.request_rate) for level in own}
    levels = sweep.levels(workload, settings)
    return next((one for one in levels if (one.concurrency, one.request_rate) not in done), None)


def record(running: RunningTrial, measurement: Measurement) -> None:
    """Adds the measurement to the trial, with a warning if the client limited it."""
    running.note(measurements=(*running.trial.measurements, measurement))
    if measurement.client_limited:
        running.warn(f"{running.trial.label}: {_doubt(measurement)}")


def distrust(trial: Trial, workload: str) -> str | None:
    """Says why no level of the workload can be ranked, if none can."""
    levels = [m for m in trial.measurements if m.workload == workload]
    return _doubt(levels[-1]) if levels and all(level.doubts for level in levels) else None
