"""Which of a search's load levels is a candidate's capacity."""

from collections.abc import Sequence

from enginesweep.core.config.goal import Goal
from enginesweep.core.records.measurements import Measurement


def pressure(level: Measurement, goal: Goal) -> float:
    """Returns the highest ratio of a metric to its limit. Cost is left out: it falls with load."""
    figures = ((level.metrics.get(name) or 0, bound) for name, bound in goal.load_limits.items())
    return max((value / max(bound, 1e-9) for value, bound in figures), default=0)


def keeps_up(level: Measurement, goal: Goal) -> bool:
    """Tells whether the server kept up with the level, inside the limits."""
    return not level.doubts and pressure(level, goal) <= 1


def sustained(levels: Sequence[Measurement], goal: Goal) -> list[Measurement]:
    """Returns the levels that it kept up with, the heaviest last."""
    return sorted((m for m in levels if keeps_up(m, goal)), key=lambda m: m.request_rate or 0)


def scoring(levels: Sequence[Measurement], goal: Goal) -> Sequence[Measurement]:
    """Returns those of a workload's levels that may give its score.

    Of a search for the capacity that is the second heaviest that was sustained, since the heaviest
    may have been lucky. Without two such levels, they are the misses.
    """
    if not any(level.is_auto for level in levels):
        return levels
    return sustained(levels, goal)[-2:-1] or [
        level for level in levels if not keeps_up(level, goal)
    ]
