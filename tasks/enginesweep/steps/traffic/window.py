"""Chooses the stretches of a trace that together are like the whole, around its busiest part."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

BUSY_S = 60
_OTHER_STRETCHES = 8
_MOST_COMPARED = 4096
_CHUNK = 1 << 17
_ROUNDS = 3


class Stretch(NamedTuple):
    start_s: float
    end_s: float


def chunks(size: int) -> Iterator[slice]:
    """Yields the parts in which to work through a long column, so that no copy of it is made."""
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))


def busiest(times_s: Floats, span_s: float) -> tuple[float, int]:
    """Returns the start of the stretch that has the most of these sorted times, and how many."""
    best = (0.0, 0)
    for part in chunks(len(times_s)):
        starts = times_s[part]
        counts = np.searchsorted(times_s, starts + span_s) - np.arange(len(starts)) - part.start
        if counts.max() > best[1]:
            best = float(starts[counts.argmax()]), int(counts.max())
    return best


def shortest_span_s(times_s: Floats, count: int) -> float:
    """Returns the least time in which so many of these sorted times come, or infinity."""
    starts, ends = times_s[: max(0, len(times_s) - count)], times_s[count:]
    return min((float((ends[p] - starts[p]).min()) for p in chunks(len(ends))), default=np.inf)


def busy_stretch(times_s: Floats, span_s: float) -> Stretch:
    """Returns the busiest stretch of this length that has the trace's busiest minute in it."""
    peak_s, _ = busiest(times_s, min(BUSY_S, span_s))
    low, high = np.searchsorted(
        times_s, (peak_s + min(BUSY_S, span_s) - span_s - 1e-6, peak_s + span_s)
    )
    starts = times_s[low:high][times_s[low:high] <= peak_s]
    counts = np.searchsorted(times_s, starts + span_s) - np.arange(len(starts))
    start_s = float(starts[counts.argmax()])
    # Time after the trace's end would count as a lull.
    start_s = max(0.0, min(start_s, float(times_s[-1]) - span_s + 1e-6))
    return Stretch(start_s, start_s + span_s)


@dataclass(frozen=True)
class Columns:
    """Of all requests, in any order. NaN for a time leaves one out."""

    time_s: Floats
    input_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]


@dataclass(frozen=True)
class Choice:
    """The stretches to choose among. Each has sums, which `_unlikeness` names."""

    busy: Stretch
    others: list[Stretch]
    busy_sums: Floats
    sums: Floats
    whole_sums: Floats
    peak_requests: int


def _sums(starts: Floats, span_s: float, times_s: Floats, values: list[Floats]) -> Floats:
    which = np.searchsorted(starts, times_s, side="right") - 1
    inside = (which >= 0) & (times_s < starts[which] + span_s)
    return np.stack([np.bincount(which[inside], v[inside], len(starts)) for v in values], axis=1)


def choice(
    columns: Columns,
    times_s: Floats,
    span_s: float,
    within: Stretch,
    cached: tuple[Floats, Floats],
    long: tuple[float, float],
) -> Choice:
    """Half of a window is the busy part. `cached` has some requests' times and cached tokens, and
    `long` the lengths above which a prompt and a reply are in the tail."""
    busy, each_s = busy_stretch(times_s, span_s / 2), span_s / 2 / _OTHER_STRETCHES
    low, high = np.searchsorted(times_s, within)
    sample = times_s[low : high : (high - low) // _MOST_COMPARED + 1]
    steps = np.floor((sample - busy.start_s) / each_s)
    steps = np.unique([steps, steps + 1])  # Between bursts, a stretch may have to be empty.
    starts = busy.start_s + each_s * steps[(steps < 0) | (steps >= _OTHER_STRETCHES)]
    starts = starts[starts + each_s <= min(within.end_s, times_s[-1])]
    groups = (starts, each_s), (np.array(busy[:1]), span_s / 2), (np.zeros(1), np.inf)

    def sums(starts: Floats, span_s: float) -> Floats:
        found = np.zeros((len(starts), 5))
        for part in chunks(len(columns.time_s) if len(starts) else 0):
            lengths = [c[part].astype(float) for c in (columns.input_tokens, columns.output_tokens)]
            tails = [
                (length > bound).astype(float) for length, bound in zip(lengths, long, strict=True)
            ]
            found += _sums(
                starts, span_s, columns.time_s[part], [np.ones_like(lengths[0]), *lengths, *tails]
            )
        hits = _sums(starts, span_s, cached[0], [cached[1]]) if len(starts) else found[:, :1]
        return np.hstack([found, hits])

    of_others, of_busy, of_all = (sums(*group) for group in groups)
    others = [Stretch(start_s, start_s + each_s) for start_s in starts.tolist()]
    return Choice(busy, others, of_busy[0], of_others, of_all[0], busiest(times_s, span_s)[1])


def _unlikeness(sums: Floats, among: Choice, share: float) -> Floats:
    """The sums are of requests, input and output tokens, long prompts and replies, and hits."""
    means, wanted = sums[:, 1:5] / sums[:, :1], among.whole_sums[1:5] / among.whole_sums[0]
    errors = (
        *np.log(means[:, :2] / wanted[:2]).T,
        *(2 * (means[:, 2:] - wanted[2:])).T,
        4 * (sums[:, 5] / sums[:, 1] - share),
        # With lulls between, a server would seem to take more than it can for long.
        0.2 * np.log(sums[:, 0] / among.peak_requests),
    )
    total: Floats = np.square(errors).sum(axis=0)
    return total


def choose(among: Choice, share: float) -> list[Stretch]:
    """Returns the window's stretches in the order of time. `share` is the cache's to aim at."""
    chosen: list[int] = []
    count = min(_OTHER_STRETCHES, len(among.others))
    for step in range(_ROUNDS * count):  # Once all are chosen, each in turn may be replaced.
        chosen = chosen[1:] if step >= count else chosen
        so_far = among.busy_sums + among.sums[chosen].sum(axis=0)
        unlike = _unlikeness(so_far + among.sums, among, share)
        unlike[chosen] = np.inf
        chosen.append(int(unlike.argmin()))
    return sorted([among.busy, *(among.others[number] for number in chosen)])
