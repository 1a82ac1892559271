"""The test that a leader must pass against the champion, in rounds of fresh measurements.

The best of many noisy scores is usually a lucky one, so the trials add nothing to the gain. They
do show how far starts differ. The risks below are for one look at the rounds, and
benchmarks/promotion.py shows what they add up to.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from enginesweep.core.config.goal import Goal
from enginesweep.core.records.decisions import Confirmation
from enginesweep.selection.noise import Noise, between_starts
from enginesweep.selection.ranking import gain

MAX_CHALLENGERS = 2
FEWEST_ROUNDS = 2
ASSURED_ROUNDS = 3
"""A run's leader gets this many rounds whatever the budget. Most clear gains need no more."""
CLEAR_MISS = 1.2
"""A figure that is this many times its limit has not missed it by chance."""

_RISK_AT_FIRST_LOOK = 0.002  # The largest, since a win here saves the most.
_RISK_A_LOOK = 0.0008
_RISK_A_LOOK_OVER_ALL_RUNS = 0.0001
_LOOKS_AT_FULL_RISK = 10
_SHARE_OF_A_FURTHER_CHANCE = 0.15
_BROAD_PRIOR = 0.04
"""Counts as one more deviation, so that a few starts that agree by luck prove no small gain."""
_CLEAR_LEAD = 1.5
"""No usable machine is so noisy that all starts of one equal beat all of another by this factor."""
_HISTORY_DEGREES = 20
_ERRORS_TO_WIN = 3.0
"""About how many standard errors a gain needs after many rounds."""
_ERRORS_OF_HOPE = 0.8

Round = tuple[float | None, float | None]
"""The scores of the challenger and the champion. None is a miss of the goal's limits."""


@dataclass(frozen=True)
class Known:
    """What is known besides the scores of this run's rounds."""

    trials: Round | None = None
    noise: Noise = Noise()  # noqa: RUF009 (It is frozen.)
    """In the rounds of earlier runs, of any candidates."""
    earlier: Sequence[float] = ()
    """The log of the gain in each round that this pair has played in earlier runs."""
    is_first_in_line: bool = True
    """False for a runner-up and for a reused trial. A month has many of those, so each gets less
    of the risk."""
    misses_are_clear: bool = False
    """Whether every miss of the champion's, in its trial or a round, was a `CLEAR_MISS`."""
    with_luck: Sequence[float | None] = ()
    """The champion's scores in its trial and each round, had its narrow misses met the limits."""


NOTHING_KNOWN = Known()


def log_gains(rounds: Sequence[Round], goal: Goal) -> list[float]:
    return [math.log1p(gain(ours, theirs, goal)) for ours, theirs in rounds if ours and theirs]


def _sides(rounds: Sequence[Round], known: Known) -> list[tuple[float | None, ...]]:
    """All the scores of the challenger, and all of the champion."""
    return list(zip(*rounds, *filter(None, [known.trials]), strict=True))


def _history(rounds: Sequence[Round], known: Known) -> Noise:
    """The noise of earlier runs, unless this run shows that it no longer holds."""
    usual, seen = known.noise.stdev or 0, between_starts(_sides(rounds, known)).stdev or 0
    return known.noise.capped(_HISTORY_DEGREES) if usual / 3 <= seen <= 2 * usual else Noise()


def _of_gains(gains: Sequence[float]) -> Noise:
    """The noise of one start, from the gains alone. What slows both sides of a round cancels."""
    paired = between_starts([[math.exp(value) for value in gains]])
    return Noise(paired.squares / 2, paired.degrees)


def expected_noise(rounds: Sequence[Round], known: Known) -> float:
    """Returns the best guess at the noise of this pair's further starts."""
    own = between_starts(zip(*rounds, strict=True)) + _of_gains(known.earlier)
    return (own + _history(rounds, known)).stdev or 0


def smallest_provable(noise: float, rounds: int, min_gain: float) -> float:
    """Returns the log of the smallest mean gain that would win after so many rounds."""
    return max(math.log1p(min_gain), _ERRORS_TO_WIN * noise * math.sqrt(2 / rounds))


def _margin(rounds: Sequence[Round], count: int, known: Known) -> float:
    """The most that chance would add to the mean of this run's `count` log gains."""
    risk = _RISK_AT_FIRST_LOOK if count == FEWEST_ROUNDS else _RISK_A_LOOK
    risk *= min(1, _LOOKS_AT_FULL_RISK / count) ** 2
    if known.earlier or not known.is_first_in_line:
        risk *= _SHARE_OF_A_FURTHER_CHANCE
    history = _history(rounds, known)
    prior = _BROAD_PRIOR if history.stdev is None else min(history.stdev, _BROAD_PRIOR)
    seen = [between_starts([side]) for side in _sides(rounds, known)]
    margin = _welch([side + Noise(prior**2 / 2, 0.5) for side in seen]).margin(risk, count, count)
    # Two rounds agree with history too often when the noise has grown.
    is_as_quiet = ((seen[0] + seen[1]).stdev or 0) <= (history.stdev or 0)
    if count > FEWEST_ROUNDS and is_as_quiet:
        return min(margin, history.margin(risk, count, count))
    return margin


def _welch(sides: Sequence[Noise]) -> Noise:
    """Pools the two sides, with fewer degrees of freedom if one has most of the noise."""
    variances = [side.squares / side.degrees for side in sides]
    if not any(variances):
        return sides[0] + sides[1]
    weights = sum(v**2 / side.degrees for v, side in zip(variances, sides, strict=True))
    degrees = sum(variances) ** 2 / weights
    return Noise(statistics.fmean(variances) * degrees, degrees)


def _is_far_ahead(rounds: Sequence[Round], goal: Goal, known: Known) -> bool:
    """Whether every start of the challenger beat every start of the champion by a wide margin.

    Near a limit a score jumps between load levels, which the t-test would take for noise.
    """
    ours, theirs = _sides(rounds, known)
    if not all(theirs) and not known.misses_are_clear:
        return False
    needed = max(_CLEAR_LEAD, math.exp(8 * (known.noise.stdev or 0)))
    return all(1 + gain(a, b, goal) > needed for a in ours for b in theirs if a and b)


def _wins_despite_luck(rounds: Sequence[Round], goal: Goal, min_gain: float, known: Known) -> bool:
    """Whether it would win had the champion met the limits wherever it missed them narrowly.

    Those scores are higher, but they do not jump between load levels.
    """
    if not (known.trials and known.with_luck and all(known.with_luck)):
        return False
    in_trial, *in_rounds = known.with_luck
    lucky = [(ours, theirs) for (ours, _), theirs in zip(rounds, in_rounds, strict=True)]
    known = replace(known, trials=(known.trials[0], in_trial))
    mean = statistics.fmean(log_gains(lucky, goal))
    return mean > max(math.log1p(min_gain), _margin(lucky, len(lucky), known))


def _adds_up(gains: Sequence[float], min_gain: float) -> bool:
    """Whether the rounds of all runs together pass a paired t-test."""
    margin = _of_gains(gains).margin(_RISK_A_LOOK_OVER_ALL_RUNS, len(gains), len(gains))
    return statistics.fmean(gains) > max(math.log1p(min_gain), margin)


def _has_hope(gains: Sequence[float], more: int, noise: float, min_gain: float) -> bool:
    """Whether so many more rounds have a fair chance to make these a win."""
    total = len(gains) + more
    may_rise = _ERRORS_OF_HOPE * noise * math.sqrt(2 / len(gains) - 2 / total)
    return statistics.fmean(gains) + may_rise > smallest_provable(noise, total, min_gain)


def _loses(why: str, gain: float | None = None) -> Confirmation:
    return Confirmation(result="loses", why=why, gain=gain)


def _summary(gains: Sequence[float], earlier: int = 0) -> tuple[str, float]:
    found = math.expm1(statistics.fmean(gains))
    share = f", {earlier} of them in earlier runs" if earlier else ""
    return f"it gained {found:+.1%} in {len(gains)} rounds{share}", found


def _wins(gains: Sequence[float], earlier: int = 0) -> Confirmation:
    summary, found = _summary(gains, earlier)
    why = f"{summary}, more than the noise and min_gain"
    return Confirmation(result="wins", why=why, gain=found)


def rule(
    rounds: Sequence[Round],
    goal: Goal,
    min_gain: float,
    max_rounds: int,
    known: Known = NOTHING_KNOWN,
) -> Confirmation | None:
    """Rules on this run's rounds by a sequential test of the gain. None asks for another round.

    Whatever earlier runs found, a win needs a gain over `min_gain` in this run's own rounds.
    """
    count, more = len(rounds), max_rounds - len(rounds)
    if any(challenger is None for challenger, _ in rounds):
        return _loses(f"it broke the limits when measured again, in round {count}")
    if count < FEWEST_ROUNDS:
        return None
    gains, needed = log_gains(rounds, goal), math.log1p(min_gain)
    misses = count - len(gains)
    is_far_ahead = _is_far_ahead(rounds, goal, known) and all(value > needed for value in gains)
    if misses >= max(ASSURED_ROUNDS, count / 2) or (misses and is_far_ahead):
        why = f"it met the limits in all {count} rounds, and its rival broke them in {misses}"
        return Confirmation(result="wins", why=why)
    if len(gains) < FEWEST_ROUNDS:
        why = f"in {count} rounds its rival met the limits only once, which decides nothing"
        return None if more > 0 else _loses(f"{why}. Raise 'promote.max_rounds' to {count + 1}")
    mean, every = statistics.fmean(gains), [*known.earlier, *gains]
    is_shown = is_far_ahead or _wins_despite_luck(rounds, goal, min_gain, known)
    if mean > needed and (is_shown or mean > _margin(rounds, len(gains), known)):
        return _wins(gains)
    if mean > needed and len(every) > FEWEST_ROUNDS and _adds_up(every, min_gain):
        return _wins(every, len(known.earlier))
    noise = expected_noise(rounds, known)
    if more > 0 and any(_has_hope(some, more, noise, min_gain) for some in (gains, every)):
        return None
    return _not_shown(every, len(known.earlier), noise, min_gain, max_rounds)


def _not_shown(
    gains: Sequence[float], earlier: int, noise: float, min_gain: float, max_rounds: int
) -> Confirmation:
    """Says why the challenger has not won, and what to raise if only rounds were lacking."""
    for some, old in ((gains, earlier), (gains[earlier:], 0)):
        summary, found = _summary(some, old)
        if found <= min_gain:
            return _loses(f"{summary}, and min_gain asks for over {min_gain:.1%}", found)
    summary, found = _summary(gains, earlier)
    # With one standard error to spare, or so many would only give it an even chance.
    enough = math.ceil(2 * ((_ERRORS_TO_WIN + 1) * noise / math.log1p(found)) ** 2) - earlier
    return _loses(
        f"{summary}, which cannot be told from a noise of {noise:.1%} between starts. To decide in "
        f"one run, raise 'promote.max_rounds' to about {max(enough, max_rounds + FEWEST_ROUNDS)}, "
        "or raise the workloads' 'requests' for less noise",
        found,
    )
