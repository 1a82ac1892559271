"""A trial's score as one logarithm, which is the form in which strategies learn from it."""

import math

from enginesweep.core import capacity
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial


def _excess(sweep: Sweep, level: Measurement) -> float:
    worst = 0.0
    for name, bound in sweep.goal.limits.items():
        value = level.metrics.get(name)
        if value is None or not value <= bound:
            worst = max(worst, math.log(value / bound) if value and bound else math.inf)
    return worst


def _trusted(sweep: Sweep, trial: Trial, workload: str | None) -> list[Measurement]:
    levels = trial.measurements if trial.status == "ok" else ()
    own = [level for level in levels if level.workload == workload]
    return [level for level in capacity.scoring(own, sweep.goal) if not level.doubts]


def merit(sweep: Sweep, trial: Trial) -> float:
    """Returns the logarithm of its score, where more is better, or else minus infinity."""
    goal, total = sweep.goal, 0.0
    for workload in sweep.workloads:
        within = [m for m in _trusted(sweep, trial, workload.name) if not _excess(sweep, m)]
        values = [m.metrics.get(goal.metric) or 0 for m in within]
        logs = [math.log(v) * (1 if goal.maximises else -1) for v in values if 0 < v < math.inf]
        total += workload.weight * max(logs, default=-math.inf)
    return total / sum(workload.weight for workload in sweep.workloads)


def nearest_miss(sweep: Sweep, trial: Trial) -> float:
    """Returns the logarithm of how far it is beyond the limits, or infinity if unmeasured."""
    return max(
        min((_excess(sweep, level) for level in _trusted(sweep, trial, w.name)), default=math.inf)
        for w in sweep.workloads
    )
