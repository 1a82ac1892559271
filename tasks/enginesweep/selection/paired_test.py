"""The test that a leader must pass against the champion, in rounds of fresh measurements.

The best of many noisy scores is usually a lucky one, so the trials' own figures do not count here.
"""

import math
import statistics
from collections.abc import Sequence

from enginesweep.core.config.goal import Goal
from enginesweep.core.records.decisions import Confirmation
from enginesweep.selection.ranking import gain

MAX_CHALLENGERS = 2
FEWEST_ROUNDS = 3
# The test is looked at after every round, so each look gets a small part of the 1% that is allowed.
_FALSE_WIN_A_LOOK = 0.0005
_FALSE_LOSS_A_LOOK = 0.02

Round = tuple[float | None, float | None]
"""The scores of the challenger and the champion. None is a miss of the goal's limits."""


def _loses(why: str, gain: float | None = None) -> Confirmation:
    return Confirmation(result="loses", why=why, gain=gain)


def _margin(values: Sequence[float], risk: float) -> float:
    from scipy.special import stdtrit  # Here, because most runs and all plans do without it.

    quantile = float(stdtrit(len(values) - 1, 1 - risk))
    return quantile * statistics.stdev(values) / math.sqrt(len(values))


def rule(
    rounds: Sequence[Round], goal: Goal, min_gain: float, max_rounds: int
) -> Confirmation | None:
    """Rules by a sequential paired t-test on the log of the gain. None asks for another round."""
    count, last = len(rounds), len(rounds) >= max_rounds
    if any(challenger is None for challenger, _ in rounds):
        return _loses(f"it broke the limits when measured again, in round {count}")
    if (misses := sum(champion is None for _, champion in rounds)) >= max(FEWEST_ROUNDS, count / 2):
        why = f"it met the limits in all {count} rounds, and its rival broke them in {misses}"
        return Confirmation(result="wins", why=why)
    logs = [math.log1p(gain(a, b, goal)) for a, b in rounds if a is not None and b is not None]
    if len(logs) < 2:
        why = f"in {count} rounds its rival met the limits only once, which decides nothing"
        return _loses(why) if last else None
    mean, needed = statistics.fmean(logs), math.log1p(min_gain)
    found = math.expm1(mean)
    summary = f"it gained {found:+.1%} in {count} rounds"
    if len(logs) >= FEWEST_ROUNDS and mean > max(needed, _margin(logs, _FALSE_WIN_A_LOOK)):
        why = f"{summary}, more than the noise and min_gain"
        return Confirmation(result="wins", why=why, gain=found)
    if mean + _margin(logs, _FALSE_LOSS_A_LOOK) < needed or (last and mean <= needed):
        return _loses(f"{summary}, and min_gain asks for over {min_gain:.1%}", found)
    # With no lead at all after so many rounds, more of them would rarely find one.
    if last or (len(logs) > FEWEST_ROUNDS and mean <= 0):
        return _loses(f"{summary}, which cannot be told from noise", found)
    return None
