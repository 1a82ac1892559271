"""Which of a search's load levels is a candidate's capacity."""

from collections.abc import Sequence

from enginesweep.core.config.goal import Goal
from enginesweep.core.records.measurements import Measurement


def pressure(level: Measurement, goal: Goal) -> float:
    """Returns the highest ratio of a metric to its limit. Cost is left out: it falls with load."""
    figures = ((level.metrics.get(name) or 0, bound) for name, bound in goal.load_limits.items())
    return max((value / max(bound, 1e-9) for value, bound in figures), default=0)


def holds(level: Measurement, goal: Goal) -> bool:
    """Tells whether the server kept up with the level, inside the limits."""
    return not level.doubts and pressure(level, goal) <= 1


def held(levels: Sequence[Measurement], goal: Goal) -> list[Measurement]:
    """Returns the levels that held, the heaviest last."""
    return sorted((m for m in levels if holds(m, goal)), key=lambda m: m.request_rate or 0)


def scoring(levels: Sequence[Measurement], goal: Goal) -> Sequence[Measurement]:
    """Returns those of a workload's levels that may give its score.

    Of a search for the capacity that is the second heaviest that held, since the heaviest may have
    been lucky. Without two that held, they are the misses.
    """
    if not any(level.is_auto for level in levels):
        return levels
    return held(levels, goal)[-2:-1] or [level for level in levels if not holds(level, goal)]
