"""How much a candidate's score varies from one start of its server to the next.

All figures are on the log of the score, so a `stdev` of 0.05 is about 5%, whatever the objective.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Noise:
    """The spread seen so far. Add two to pool them."""

    squares: float = 0
    """The sum of the squared deviations, each from the mean of its own candidate."""
    degrees: float = 0
    """Of freedom: one for each measurement after a candidate's first."""

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(self.squares + other.squares, self.degrees + other.degrees)

    @property
    def stdev(self) -> float | None:
        """Of one start's score. None if nothing has been measured twice."""
        return math.sqrt(self.squares / self.degrees) if self.degrees else None

    def capped(self, degrees: float) -> "Noise":
        """Returns the same spread with at most this weight, so that newer figures outvote it."""
        return (
            Noise(self.squares * degrees / self.degrees, degrees)
            if self.degrees > degrees
            else self
        )

    def margin(self, risk: float, ours: int = 1, theirs: int = 1) -> float:
        """Returns the log of the ratio that chance exceeds with probability `risk`, by Student's t.

        The ratio is between two geometric means, of `ours` and of `theirs` starts. With nothing
        known, it is infinite.
        """
        from scipy.special import stdtrit  # Here, because most runs and all plans do without it.

        if self.stdev is None:
            return math.inf
        quantile = float(stdtrit(self.degrees, 1 - risk))
        return quantile * self.stdev * math.sqrt(1 / ours + 1 / theirs)


def between_starts(groups: Iterable[Sequence[float | None]]) -> Noise:
    """Pools the spread within groups, each the scores of one candidate under the same conditions.

    None, a miss of the goal's limits, has no size and is left out.
    """
    found = Noise()
    for scores in groups:
        if logs := [math.log(score) for score in scores if score]:
            mean = statistics.fmean(logs)
            found += Noise(sum((value - mean) ** 2 for value in logs), len(logs) - 1)
    return found
