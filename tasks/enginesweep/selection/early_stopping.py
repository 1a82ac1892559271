"""Keeps a candidate from winning by the length of its replies, where that was not forced.

Each side is the trials of one candidate, as in `drawbacks`.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial

_SHORTER = 0.05
"""Sound engines word their answers differently, and so differ by a few per cent."""
_STANDARD_ERRORS = 2
_SAME = 0.02


class _Lengths(NamedTuple):
    """Of one side's replies under one workload, in tokens."""

    mean: float
    median: float
    standard_error: float
    is_forced: bool


def _lengths(levels: Sequence[Measurement]) -> _Lengths:
    counts = [level.requests for level in levels]

    def pooled(values: Iterator[float | None]) -> float:
        return statistics.fmean((value or 0 for value in values), counts)

    return _Lengths(
        pooled(m.output_tokens_mean for m in levels),
        pooled(m.output_tokens_p50 or m.output_tokens_mean for m in levels),
        pooled(m.output_tokens_stdev for m in levels) / math.sqrt(sum(counts)),
        all(level.stopping == "forced" for level in levels),
    )


def _pairs(
    ours: Sequence[Trial], theirs: Sequence[Trial]
) -> Iterator[tuple[str, _Lengths, _Lengths]]:
    """Yields both sides' lengths by workload, since two candidates may share no level."""
    sides = [[m for t in s for m in t.measurements if m.output_tokens_mean] for s in (ours, theirs)]
    for workload in dict.fromkeys(level.workload for level in sides[0]):
        own, other = ([m for m in side if m.workload == workload] for side in sides)
        if other and any(level.stopping == "normal" for level in (*own, *other)):
            yield workload, _lengths(own), _lengths(other)


def _described(workload: str, own: _Lengths, other: _Lengths) -> str:
    text = f"its replies have {own.mean:.1f} tokens on average, and its rival's {other.mean:.1f}"
    remedy = ". To measure both alike, give the workload 'stopping: normal'"
    return f"{text} ({workload}){remedy if own.is_forced != other.is_forced else ''}"


def flaw(ours: Sequence[Trial], theirs: Sequence[Trial]) -> str | None:
    """Says that a candidate's replies are shorter than its rival's, beyond chance."""
    for workload, own, other in _pairs(ours, theirs):
        by_chance = _STANDARD_ERRORS * math.hypot(own.standard_error, other.standard_error)
        if not own.is_forced and other.mean - own.mean > max(_SHORTER * other.mean, by_chance):
            return f"it stops early: {_described(workload, own, other)}"
    return None


def concerns(ours: Sequence[Trial], theirs: Sequence[Trial], lead: float) -> Iterator[str]:
    """Yields where other lengths could explain a lead. Longer replies raise tokens a second."""
    for workload, own, other in _pairs(ours, theirs):
        ratios = own.mean / other.mean, own.median / other.median
        apart = max(max(ratio, 1 / ratio) for ratio in ratios) - 1
        if apart > _SAME and (apart > lead or own.is_forced != other.is_forced):
            yield f"other lengths may explain its lead: {_described(workload, own, other)}"
