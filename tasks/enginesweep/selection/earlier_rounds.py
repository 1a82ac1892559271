"""Adds up a pair's rounds over runs, so that a gain too small for one run is shown in the end.

A pair stays open, and plays again, until its rounds make a gain unlikely. Then it is closed, so
that equals stop costing rounds.
"""

import math
import statistics
from collections.abc import Sequence

from enginesweep.core.config.goal import Goal
from enginesweep.core.records.decisions import Confirmation, RoundsSoFar
from enginesweep.selection import paired_test

MOST_ROUNDS = 60
"""Of one pair over all runs. A gain that so many cannot show is not worth more."""
_ERRORS_TO_CLOSE = 1.3
_DEVIATIONS_OF_A_CHANGE = 3


def added_up(
    rounds: Sequence[paired_test.Round],
    goal: Goal,
    min_gain: float,
    known: paired_test.Known,
    ruling: Confirmation,
) -> RoundsSoFar | None:
    """Returns where the pair stands after this run's rounds, if it has enough to say."""
    gains = (*known.earlier, *paired_test.log_gains(rounds, goal))
    if len(gains) < paired_test.FEWEST_ROUNDS:
        return None
    noise = paired_test.expected_noise(rounds, known)
    at_best = statistics.fmean(gains) + _ERRORS_TO_CLOSE * noise * math.sqrt(2 / len(gains))
    may_win = at_best > paired_test.smallest_provable(noise, MOST_ROUNDS, min_gain)
    # A winner that is only proposed has to be put forward again.
    is_open = ruling.result == "wins" or (may_win and len(gains) < MOST_ROUNDS)
    return RoundsSoFar(log_gains=gains, noise=noise, is_open=is_open)


def after_a_change(
    so_far: RoundsSoFar, lead: float, min_gain: float, *, may_reopen: bool
) -> RoundsSoFar | None:
    """Returns what holds of the rounds after a change, such as a newer trial of either side.

    Nothing does if the lead is far beyond them, as when the champion has got slower. A pair may be
    closed by bad luck, so with `may_reopen`, as for a challenger's own new trial, any lead counts.
    """
    if so_far.is_open or lead <= min_gain:
        return so_far
    surprise = math.log1p(lead) - statistics.fmean(so_far.log_gains)
    if surprise > _DEVIATIONS_OF_A_CHANGE * so_far.noise:
        return None
    return so_far.model_copy(update={"is_open": may_reopen})


def gets_rounds(lead: float | None, so_far: RoundsSoFar | None, min_gain: float) -> bool:
    """Tells whether a candidate challenges. `lead` is None if the champion breaks the limits."""
    if lead is None:
        return True
    return so_far.is_open if so_far else lead > min_gain


def describe(so_far: RoundsSoFar) -> str:
    found = math.expm1(statistics.fmean(so_far.log_gains))
    return f"it gained {found:+.1%} in {len(so_far.log_gains)} rounds of earlier runs"
