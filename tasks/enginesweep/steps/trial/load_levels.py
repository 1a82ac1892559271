"""The load levels of a trial, as they are measured one after another."""

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.run import Measurement, Trial
from enginesweep.steps.trial.running_trial import RunningTrial


def _doubt(measurement: Measurement) -> str:
    return f"{measurement.doubts[0]} ({measurement.workload} at {measurement.level})"


def ends(sweep: Sweep, level: Measurement) -> bool:
    """Whether it breaks a limit that heavier loads would break too. Cost falls with the load."""
    limits = {} if sweep.search.full_ladder else sweep.goal.limits
    return any(
        (level.metrics.get(name) or 0) > bound and (name == "error_rate" or not level.doubts)
        for name, bound in limits.items()
        if name != "usd_per_million_tokens"
    )


def record(running: RunningTrial, measurement: Measurement) -> bool:
    """Adds it to the trial, and tells whether the workload's next level is worth measuring."""
    running.note(measurements=(*running.trial.measurements, measurement))
    if measurement.client_limited:
        running.warn(f"{running.trial.label}: {_doubt(measurement)}")
    return not ends(running.run.plan.sweep, measurement)


def distrust(trial: Trial, workload: str) -> str | None:
    """Why no level of the workload can be ranked, if none can."""
    levels = [m for m in trial.measurements if m.workload == workload]
    return _doubt(levels[-1]) if levels and all(level.doubts for level in levels) else None
