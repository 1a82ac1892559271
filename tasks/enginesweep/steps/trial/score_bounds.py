"""The most that a trial could still score, by the levels that it has measured.

Figures here are merits: logarithms of the objective, signed so that more is better.
"""

import math
from collections.abc import Sequence

from enginesweep.core import capacity
from enginesweep.core.config.goal import Goal
from enginesweep.core.config.workload import Level
from enginesweep.core.metrics import Metrics
from enginesweep.core.records.measurements import Measurement
from enginesweep.selection.ranking import badness, objective

_SAG, _FLAT = math.log(1.3), math.log(1.05)
_NEAR_ITS_LIMITS = 1.5


def load_of(level: Level | Measurement) -> float:
    return level.concurrency or level.request_rate or 0


def merit(figures: Metrics, goal: Goal) -> float:
    """Returns it whether or not the limits are met. An unknown one could be anything."""
    value = objective(figures, goal)
    return math.inf if value is None else math.log(value) * (1 if goal.maximises else -1)


def gains_from_load(goal: Goal) -> bool:
    return goal.maximises or goal.objective == "cost"


def scores(level: Measurement, goal: Goal) -> bool:
    return not level.doubts and not badness(level.metrics, goal)[0]


def reached(levels: Sequence[Measurement], goal: Goal) -> float:
    """Returns the score of one workload's levels, or minus infinity."""
    scoring = (m for m in capacity.scoring(levels, goal) if scores(m, goal))
    return max((merit(level.metrics, goal) for level in scoring), default=-math.inf)


def _below(heavier: Sequence[Measurement], goal: Goal) -> float:
    """Returns the most that a load could give which is lighter than all of these.

    Too much load can make the throughput collapse. Two levels show whether it has, and so does one
    whose latencies are near their limits.
    """
    nearest, *others = (merit(level.metrics, goal) for level in heavier)
    if others:
        return nearest if nearest < others[0] + _FLAT else math.inf
    is_near = goal.load_limits and capacity.pressure(heavier[0], goal) <= _NEAR_ITS_LIMITS
    return nearest + _SAG if is_near else math.inf


def at_most(load: float, levels: Sequence[Measurement], goal: Goal) -> float:
    """Returns the most that a load could give, by the workload's other levels.

    More load makes no request quicker, so the throughput grows no faster than the load.
    """
    trusted = sorted((m for m in levels if not m.doubts or m.is_overloaded), key=load_of)
    lighter = [level for level in trusted if load_of(level) < load]
    if not gains_from_load(goal):
        return min((merit(level.metrics, goal) for level in lighter), default=math.inf)
    bounds = [
        merit(m.metrics, goal) + math.log(load / m.concurrency) for m in lighter if m.concurrency
    ]
    # An open loop cannot serve more than it is offered.
    served = ((m, m.metrics.get("requests_per_s")) for m in trusted if m.request_rate)
    bounds += [merit(m.metrics, goal) + math.log(load / rate) for m, rate in served if rate]
    if heavier := [level for level in trusted if load_of(level) >= load]:
        bounds.append(_below(heavier, goal))
    return min(bounds, default=math.inf)
