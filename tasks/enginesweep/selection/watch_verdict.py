"""Judges a promotion by production's own latency and errors."""

import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from enginesweep.core.production_slices import ERRORS, LATENCY_SIGNALS, LEAD_IN, Slice
from enginesweep.core.records.decisions import WatchVerdict
from enginesweep.core.records.measurements import Measurement
from enginesweep.selection import like_load
from enginesweep.selection.like_load import SignalChange

_TITLES = {
    "ttft": "the time to the first token",
    "tpot": "the time per token",
    "itl": "the gap between tokens",
    "e2e": "the request time",
}
_USUAL_ERROR_RATE = 0.01
_GROSS = 0.5
"""Before its end, a watch acts only on a latency that is surely longer by this fraction."""
_LIKE_RATE = math.log(1.25)


@dataclass(frozen=True)
class Terms:
    limits: Mapping[str, float]
    """The goal's limits, by metric."""
    tolerance: float
    foreseen: Mapping[str, float]
    """How many times as long each latency was in the run. A winner may have traded one away."""

    def allowed_share(self, signal: str) -> float:
        """The share of requests that may fail, or that may be over a percentile's limit."""
        if signal == ERRORS:
            return self.limits.get(ERRORS, _USUAL_ERROR_RATE)
        return 1 - int(re.findall(r"_p(\d+)_", signal)[0]) / 100


def _partner(level: Measurement, others: Sequence[Measurement]) -> Measurement | None:
    """Returns the level of like load. Two searches for the capacity seldom try the same rate."""

    def distance(other: Measurement) -> float:
        if level.is_auto and level.request_rate and other.request_rate:
            return abs(math.log(level.request_rate / other.request_rate))
        return 0 if level.level == other.level else math.inf

    alike = (m for m in others if m.workload == level.workload and distance(m) <= _LIKE_RATE)
    return min(alike, key=distance, default=None)


def foreseen(winner: Sequence[Measurement], live: Sequence[Measurement]) -> dict[str, float]:
    """Returns how many times as long each of the winner's latencies was, at like loads."""
    pairs = [(new, old) for new in winner if (old := _partner(new, live))]
    found = {}
    for signal in LATENCY_SIGNALS:
        times = ([m.metrics.get(f"{signal}_mean_ms") for m in pair] for pair in pairs)
        if ratios := [new / old for new, old in times if new and old]:
            found[signal] = statistics.geometric_mean(ratios)
    return found


def _describe(signal: str, found: SignalChange, terms: Terms) -> str:
    if signal in LATENCY_SIGNALS:
        times = f"from {found.before:.4g} to {found.after:.4g} ms ({found.change - 1:+.0%})"
        return f"{_TITLES[signal]} went {times}"
    what = "failed" if signal == ERRORS else f"was over {signal} <= {terms.limits[signal]:g}"
    return f"the share that {what} went from {found.before:.1%} to {found.after:.1%}"


def _is_worse(signal: str, found: SignalChange, terms: Terms, *, is_final: bool) -> bool | None:
    """Tells whether a signal is worse. None if it looks so, but chance could explain that."""
    if signal in LATENCY_SIGNALS:
        breaks_limit = found.after > terms.limits.get(f"{signal}_mean_ms", float("inf"))
        usual = 1 if breaks_limit else max(1, terms.foreseen.get(signal, 1))
        change, least = found.change / usual - 1, found.least_change / usual - 1
        if not is_final:
            return least > max(_GROSS, terms.tolerance)
        # A slower machine also gets busier. So where latency follows load, a little goes far.
        amplified = (1 + terms.tolerance) ** (1 + min(max(found.elasticity, 0), 3)) - 1
        is_far = change > amplified and least > terms.tolerance / 3
        is_sure = least > terms.tolerance * 1.25
        return (is_far or is_sure or None) if change > terms.tolerance else False
    allowed = terms.allowed_share(signal)
    is_sure = found.least_change > (0 if is_final else max(allowed, _USUAL_ERROR_RATE))
    return (is_sure or None) if found.after > max(allowed, 2 * found.before) else False


def _broken_limits(after: Sequence[Slice], terms: Terms) -> Iterator[str]:
    """Yields the limits that all traffic together breaks. The promotion need not be the cause."""
    for name, limit in terms.limits.items():
        signal = name.removesuffix("_mean_ms")
        if known := [one.signals[signal] for one in after[LEAD_IN:] if signal in one.signals]:
            total, count = map(sum, zip(*known, strict=True))
            if total / count > (limit if signal != name else terms.allowed_share(name)):
                yield f"{name} <= {limit:g}"


def _why_too_little(before: Sequence[Slice], after: Sequence[Slice], pairs: int) -> str:
    old, new = (sum(bool(one.signals) for one in side[LEAD_IN:]) for side in (before, after))
    if not (old and new):
        side = "before" if new else "after" if old else "before or after"
        return f"Prometheus shows no traffic {side} the promotion"
    return (
        f"there is too little data: of {len(after) - LEAD_IN} slices, {new} had traffic, and "
        f"{pairs} of those a load that was also seen before the promotion"
    )


def judge(
    before: Sequence[Slice], after: Sequence[Slice], terms: Terms, *, is_final: bool
) -> WatchVerdict | None:
    """Returns the verdict. Before the watch's end that is None, unless production is far worse."""
    pairing = like_load.pair(before, after)
    signals = dict.fromkeys(signal for one in after for signal in one.signals)
    found = {s: c for s in signals if pairing and (c := like_load.compare(s, pairing))}
    is_worse = {s: _is_worse(s, c, terms, is_final=is_final) for s, c in found.items()}
    figures = {
        f"{signal}_{side}{'_ms' * (signal in LATENCY_SIGNALS)}": value
        for signal, one in found.items()
        for side, value in (("before", one.before), ("after", one.after))
    }

    def told(wanted: bool | None) -> str:
        chosen = (signal for signal, answer in is_worse.items() if answer is wanted)
        return "; ".join(_describe(signal, found[signal], terms) for signal in chosen)

    if worse := told(True):
        reason = f"Production is worse at like load: {worse}."
        return WatchVerdict(result="worse", reason=reason, figures=figures)
    if not is_final:
        return None
    broken = ", ".join(_broken_limits(after, terms))
    note = f" It breaks {broken}, but nothing shows that the promotion is the cause." * bool(broken)
    if found.keys() & LATENCY_SIGNALS and not told(None):
        reason = f"Production is no worse at like load: {told(False)}.{note}"
        return WatchVerdict(result="sound", reason=reason, figures=figures)
    paired = int(pairing.paired.sum()) if pairing else 0
    why = _why_too_little(before, after, paired)
    if doubt := told(None):
        why = f"{doubt}, but chance or the load could explain that"
    reason = f"The watch has no verdict, because {why}.{note}"
    return WatchVerdict(result="no_verdict", reason=reason, figures=figures)
