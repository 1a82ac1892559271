"""Compares each slice after a promotion with the slices before it that had like load."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.production_slices import LATENCY_SIGNALS, LEAD_IN, Slice

_Table = NDArray[np.float64]

_PARTNERS = 8
_FEWEST_SLICES = 9
_FEWEST_OBSERVATIONS = 100
_BLOCK = 3
"""Neighbouring slices share their queue, so only the means of so many count as independent."""
_ONE_SIDED_RISK = 0.0025
# By how much the load after may exceed a partner's, in a slice and over the last few.
_MOST_MORE_NOW, _MOST_MORE_LATELY = math.log(1.25), math.log(1.1)
_MOST_LESS = math.log(3)
"""Against much heavier load, a slower engine would pass for a sound one."""
_BACKLOG_MS = 5000
"""With a longer wait for the first token, what a server serves is less than what it is asked."""
_HEADROOM = math.log(1.1)
_RIDGE = 0.3
_MOST_TREND = math.log(1.3)


@dataclass(frozen=True)
class SignalChange:
    """One signal at like load. A latency's change is a ratio, and a share's a difference."""

    before: float
    after: float
    change: float
    least_change: float
    """The change is at least this, but for one time in 400."""
    elasticity: float
    """By how many percent the latency grew for one percent more load, before the promotion."""


@dataclass(frozen=True)
class Side:
    """A window without its lead-in. Each table has a row for each slice, and holds logs."""

    slices: Sequence[Slice]
    now: _Table
    lately: _Table
    has_backlog: NDArray[np.bool_]

    @classmethod
    def of(cls, slices: Sequence[Slice], roles: Sequence[str]) -> "Side":
        loads = np.array([[one.load.get(role, 0) for role in roles] for one in slices], dtype=float)
        lately = np.lib.stride_tricks.sliding_window_view(loads, LEAD_IN + 1, axis=0).mean(axis=2)
        now = np.log1p(loads[LEAD_IN:])
        if "requests" in roles:  # Longer requests take longer, at any load.
            tokens = [n for n, role in enumerate(roles) if role.endswith("_tokens")]
            now = np.hstack([now, now[:, tokens] - now[:, [roles.index("requests")]]])
        waits = (one.signals.get("ttft", (0, 1)) for one in slices)
        is_long = np.array([total / count > _BACKLOG_MS for total, count in waits])
        backlog = (is_long[1:] & is_long[:-1])[LEAD_IN - 1 :]  # One slice alone is only a burst.
        return cls(slices[LEAD_IN:], now, np.log1p(lately), backlog)

    def values(self, signal: str) -> _Table:
        """The log of a latency, or a share. NaN where a slice has none."""
        pairs = np.array([one.signals.get(signal, (math.nan, 1)) for one in self.slices], float)
        means: _Table = pairs[:, 0] / pairs[:, 1]
        return np.log(np.maximum(means, 1e-6)) if signal in LATENCY_SIGNALS else means


@dataclass(frozen=True)
class Pairing:
    before: Side
    after: Side
    distances: _Table
    """From each later slice to each earlier one. Infinite if that had clearly less load."""

    @property
    def paired(self) -> NDArray[np.bool_]:
        has_traffic = np.array([bool(one.signals) for one in self.after.slices])
        return np.asarray(has_traffic & np.isfinite(self.distances).any(axis=1))


def pair(before: Sequence[Slice], after: Sequence[Slice]) -> Pairing | None:
    """Returns None if the two windows have no measure of load in common."""
    sides = [{role for one in side for role in one.load} for side in (before, after)]
    roles = sorted(sides[0] & sides[1])
    if not roles or min(len(before), len(after)) <= LEAD_IN:
        return None
    old, new = Side.of(before, roles), Side.of(after, roles)
    now, lately = new.now[:, None] - old.now, new.lately[:, None] - old.lately
    # Failed requests have no tokens, and must not make the load look lighter.
    size = now[:, :, roles.index("requests") if "requests" in roles else 0]
    fits = (now.max(axis=2) <= _MOST_MORE_NOW) & (size >= -_MOST_LESS)
    fits &= lately.max(axis=2) <= _MOST_MORE_LATELY
    fits &= np.array([bool(one.signals) for one in old.slices])
    # A backlog hides the demand. It counts only if the old engine clearly served more with none.
    is_calm_with_more = (lately.max(axis=2) <= -_HEADROOM) & ~old.has_backlog
    fits &= is_calm_with_more | ~new.has_backlog[:, None]
    distances = (now**2).sum(axis=2) + (lately**2).sum(axis=2)
    return Pairing(old, new, np.where(fits, distances, np.inf))


def _trend(old: Side, new: Side, values: _Table) -> tuple[_Table, _Table, _Table]:
    """Fits how a latency followed the load before the promotion.

    Returns that for the slices before and after, and for the latter its slope in all load at once.
    """
    is_known = ~np.isnan(values)
    then, now = (np.hstack([side.lately, side.now]) for side in (old, new))
    seen = then[is_known]  # Beyond what was seen, the trend is not followed.
    then, now = (
        t.clip(seen.min(axis=0), seen.max(axis=0)) - seen.mean(axis=0) for t in (then, now)
    )

    def terms(table: _Table) -> _Table:
        return np.hstack([np.ones((len(table), 1)), table, table**2])

    known = terms(then[is_known])
    penalty = np.diag([0, *[_RIDGE] * (known.shape[1] - 1)])
    weights = np.linalg.solve(known.T @ known + penalty, known.T @ values[is_known])
    more = (np.arange(now.shape[1]) < 2 * new.lately.shape[1]) / 2  # The lengths stay the same.
    slope = (terms(now + more) - terms(now - more)) @ weights
    return terms(then) @ weights, terms(now) @ weights, slope


def _without_outliers(changes: _Table) -> _Table:
    """Clips the changes around their median. A burst can slow a slice under any engine."""
    middle = np.median(changes)
    reach = 1.5 * np.median(np.abs(changes - middle))
    clipped: _Table = changes.clip(middle - reach, middle + reach)
    return clipped


def compare(signal: str, pairing: Pairing) -> SignalChange | None:
    """Returns None if too little of the traffic has partners."""
    from scipy.special import stdtrit

    theirs, ours = pairing.before.values(signal), pairing.after.values(signal)
    distances = np.where(np.isnan(theirs), np.inf, pairing.distances)
    rows = np.flatnonzero(~np.isnan(ours) & np.isfinite(distances).any(axis=1))
    observations = sum(pairing.after.slices[row].signals[signal][1] for row in rows.tolist())
    if len(rows) < _FEWEST_SLICES or observations < _FEWEST_OBSERVATIONS:
        return None
    nearest = np.argpartition(distances[rows], min(_PARTNERS, len(theirs)) - 1)[:, :_PARTNERS]
    shares = np.isfinite(np.take_along_axis(distances[rows], nearest, axis=1)).astype(float)
    shares /= shares.sum(axis=1, keepdims=True)
    known, weights = np.nan_to_num(theirs)[nearest], np.ones(len(rows))
    old, slope = (known * shares).sum(axis=1), np.zeros(len(ours))
    changes = ours[rows] - old
    if is_latency := signal in LATENCY_SIGNALS:  # Partners are only near, so allow for the rest.
        then, now, slope = _trend(pairing.before, pairing.after, theirs)
        old += (now[rows] - (then[nearest] * shares).sum(axis=1)).clip(-_MOST_TREND, _MOST_TREND)
        changes = _without_outliers(ours[rows] - old)
        # A load at which the old engine's latency varied widely says little of the new one.
        scatter = ((known - then[nearest]) ** 2 * shares).sum(axis=1)
        weights = 1 / (scatter + np.median(scatter) / 5 + 0.002)
    weights /= weights.sum()
    change = weights @ changes
    noise = weights * (changes - change)
    blocks = np.array([block.sum() for block in np.array_split(noise, len(rows) // _BLOCK)])
    # A partner that serves many slices carries its own noise into all of them.
    reuse = (np.bincount(nearest.ravel(), (shares * weights[:, None]).ravel()) ** 2).sum()
    variance = (blocks**2).sum() * len(blocks) / (len(blocks) - 1)
    variance += (noise**2 / weights).sum() * reuse
    least = change - stdtrit(len(blocks) - 1, 1 - _ONE_SIDED_RISK) * math.sqrt(variance)
    means = (weights @ ours[rows] - change, weights @ ours[rows], change, least)
    first, second, change, least = (math.exp(x) if is_latency else float(x) for x in means)
    return SignalChange(first, second, change, least, float(weights @ slope[rows]))
