"""Whether a server held its pace through a level, as pure functions of raw samples."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from enginesweep.core.config.workload import Workload
from enginesweep.core.records.measurements import Measurement, Slowdown
from enginesweep.measure.metrics import tpot_s
from enginesweep.measure.stream import Sample

NOTICEABLE = 1.2
"""A slowdown that is worth a second look."""
UNSTEADY = 1.5
"""A slowdown that keeps a level out of the ranking, if it lasts."""
# Added to both sides of a ratio, so that a scheduler's delay in a short request is no slowdown.
_SLACK_S = 0.02


class _Times(NamedTuple):
    """One request's times, in seconds."""

    ttft: float
    decode: float
    e2e: float


def _times(samples: Sequence[Sample], tokens: float) -> list[_Times]:
    """Returns the times of the successful requests, as if each reply had been of this length."""
    found = []
    for sample in samples:
        if sample.error is None and sample.first_token_s is not None:
            ttft = sample.first_token_s - sample.sent_s
            decode = (tpot_s(sample) or 0) * (tokens - 1)
            found.append(_Times(ttft, decode, ttft + decode))
    return found


def _medians(times: Sequence[_Times]) -> _Times:
    return _Times(*map(statistics.median, zip(*times, strict=True)))


def _mean_length(samples: Sequence[Sample]) -> float:
    return statistics.fmean(s.output_tokens or s.requested_output_tokens for s in samples)


def _ratios(before: _Times, after: _Times) -> Slowdown:
    ttft, tpot, e2e = ((b + _SLACK_S) / (a + _SLACK_S) for a, b in zip(before, after, strict=True))
    return Slowdown(ttft=ttft, tpot=tpot, e2e=e2e)


def slowdown(before: Sequence[Sample], after: Sequence[Sample]) -> Slowdown | None:
    """Compares the medians of two batches with the same lengths and pace, unless one all failed."""
    first, second = (_times(samples, _mean_length(before)) for samples in (before, after))
    return _ratios(_medians(first), _medians(second)) if first and second else None


def seems_to_slow_down(warm_up: Sequence[Sample], samples: Sequence[Sample], wave: int) -> bool:
    """Tells whether the last requests were slower than the first `wave`, or that than the warm-up.

    A sound server may seem so, as its batch or its queue fills. Only a replay can tell.
    """
    tokens = _mean_length(samples)
    part = max(1, min(wave, len(samples) // 2))
    first, last = _times(samples[:part], tokens), _times(samples[-part:], tokens)
    if not first or not last:
        return False
    # With fewer slots than users, only the last of the first wave waits as long as all later ones.
    slowest = _Times(*map(max, zip(*first, strict=True)))
    early = slowest._replace(decode=_medians(first).decode)
    steps = [(early, _medians(last))]
    # A short level shows too little of a trend. The warm-up began on an idle server too.
    if earlier := _times(warm_up[:wave], tokens):
        steps.append((early._replace(decode=_medians(earlier).decode), early))
    return any(_ratios(before, after).exceeds(NOTICEABLE) for before, after in steps)


def overran(measurement: Measurement, workload: Workload) -> str | None:
    """Says how an open loop took far longer than its arrivals, by a vendor's summary alone.

    That has no single requests, so it allows for a slow draw of arrivals and a long last request.
    """
    rate, count = measurement.request_rate, measurement.requests
    served, quickest_ms = map(measurement.metrics.get, ("requests_per_s", "e2e_min_ms"))
    if not rate or not served or not quickest_ms:
        return None
    lengths = (
        tokens.spread(count) for tokens in (workload.input_tokens, workload.output_tokens) if tokens
    )
    last_s = 2 * quickest_ms / 1000 * max(spread[-1] / spread[0] for spread in lengths)
    if count / served <= count / rate * (1.05 + 2 / math.sqrt(count)) + last_s:
        return None
    return f"it does not keep up with {rate:g} requests a second: it served {served:.3g}"


def sent_within(samples: Sequence[Sample], offered_s: float) -> list[Sample]:
    """Returns those that left under the full load, in order. A conversation's turn may be later."""
    ordered = sorted(samples, key=lambda sample: sample.sent_s)
    return [sample for sample in ordered if sample.sent_s <= ordered[0].sent_s + offered_s]


def sustained_s(samples: Sequence[Sample], offered_s: float) -> float:
    """Returns the time of an open loop's arrivals, with the backlog that they left.

    That is how long even the quickest of the last requests waited, so a burst that the server
    works off is none. Nor is the time in which the last replies end, which an endless load lacks.
    """
    samples = sent_within(samples, offered_s)
    sending_s = samples[-1].sent_s - samples[0].sent_s
    if not (times := _times(samples, _mean_length(samples))):
        return offered_s
    last, first = times[-max(3, len(times) // 10) :], times[: len(times) // 3 + 1]
    queued_s = min(one.ttft for one in last) - min(one.ttft for one in times)
    # A server without a queue slows all streams down instead.
    slowed_s = min(one.decode for one in last) - _medians(first).decode
    return max(offered_s, sending_s + queued_s + max(0, slowed_s))


def service_s(samples: Sequence[Sample]) -> float:
    """Returns the mean time of a request, without its wait in the queue."""
    times = _times(samples, _mean_length(samples)) or [_Times(0, 0, 0)]
    return statistics.fmean(one.decode for one in times) + min(one.ttft for one in times)


def falls_behind(samples: Sequence[Sample], rate: float) -> str | None:
    """Says how an open loop's backlog grew, if it did so from each third of the level to the next.

    Poisson arrivals come in bursts, which leave a backlog of the order of the root of their number.
    """
    times = _times(samples, _mean_length(samples))
    if (third := len(times) // 3) < 2:
        return None
    parts = times[:third], times[third:-third], times[-third:]
    early, middle, late = map(_medians, parts)
    by_chance_s = max(2, 0.6 * math.sqrt(len(times))) / rate
    ends = sorted(sample.ended_s for sample in samples if sample.error is None)
    served = third / max(ends[-1] - ends[-1 - third], 1e-9)
    # A server that works off the last burst faster than requests come does keep up.
    by_chance_s *= 1 if served < 0.97 * rate else 2
    # A queue shows in the first token. A server without one slows all streams down instead.
    for name, waits, share in (
        ("the wait for the first token", (early.ttft, middle.ttft, late.ttft), 1),
        ("a request's time", (early.e2e, middle.e2e, late.e2e), 0.5),
    ):
        growth_s = waits[2] - waits[0]
        is_large = growth_s > max(by_chance_s, share * waits[0], 5 * _SLACK_S)
        if is_large and waits[1] - waits[0] > growth_s / 10:
            return (
                f"it does not keep up with {rate:g} requests a second: {name} grew from "
                f"{waits[0]:.2f} s to {waits[2]:.2f} s"
            )
    return None
