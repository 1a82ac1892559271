"""Takes the shape of production's traffic from Prometheus, and makes up requests that have it."""

import math
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from string import Template
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.config.traffic import PrometheusTraffic, Queries
from enginesweep.core.config.workload import MAX_DISTINCT_LENGTHS
from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput
from enginesweep.core.prompt import LoggedRequest, RequestLog
from enginesweep.core.records.traffic import (
    PinnedTraffic,
    ProductionShape,
    TokenCounts,
    TrafficSummary,
)
from enginesweep.host.prometheus import Prometheus, Series
from enginesweep.measure.prompts import OPENING_TOKENS
from enginesweep.steps.traffic.trace import token_counts

_SERVERS = (
    # The histograms of prompts and of replies, and the counters of cached and of all prompt tokens.
    (
        "vllm:request_prompt_tokens",
        "vllm:request_generation_tokens",
        "vllm:prefix_cache_hits_total",
        "vllm:prefix_cache_queries_total",
    ),
    (
        "sglang:prompt_tokens_histogram",
        "sglang:generation_tokens_histogram",
        "sglang:cached_tokens_total",
        "sglang:prompt_tokens_total",
    ),
)
_QUANTILES = 128 * MAX_DISTINCT_LENGTHS
_STEP_S = 300
_MOST_STEPS = 5000
_MOVED_MEAN, _MOVED_TAIL, _MOVED_RATE, _MOVED_SHARE = 0.1, 0.25, 0.15, 0.05
"""Beyond these a change is no longer the noise between two weeks of the same traffic."""


class _Lengths(NamedTuple):
    quantiles: NDArray[np.float64]
    mean: float
    """As Prometheus has it."""

    @property
    def few(self) -> tuple[int, ...]:
        """The means of equal slices, so that a long tail keeps its weight."""
        means = self.quantiles.reshape(MAX_DISTINCT_LENGTHS, -1).mean(axis=1)
        return tuple(means.round().astype(int).tolist())

    @property
    def counts(self) -> TokenCounts:
        return token_counts(self.quantiles.round().tolist()).model_copy(update={"mean": self.mean})


def _rise(name: str, by: str = "") -> str:
    return f"sum{by} (increase({name}{{$selector}}[$window]))"


def _usual_queries(prompts: str, replies: str, hits: str, lookups: str) -> Queries:
    def lengths(name: str) -> str:
        mean = f"{_rise(f'{name}_sum')} / {_rise(f'{name}_count')}"
        return f"{_rise(f'{name}_bucket', ' by (le)')} or ({mean})"

    return Queries(
        input_tokens=lengths(prompts),
        output_tokens=lengths(replies),
        request_rate=f"sum by (instance, pod) (rate({prompts}_count{{$selector}}[$step]))",
        cached_share=f"{_rise(hits)} / {_rise(lookups)}",
    )


def _lengths(series: Sequence[Series], most: float) -> _Lengths | None:
    """Spreads lengths over a histogram's buckets, evenly by ratio, and bends them to its mean."""
    buckets, mean = defaultdict[float, float](float), None
    for labels, ((_, value), *_) in series:
        if "le" in labels:  # One server may write 1 where another writes 1.0.
            buckets[float(labels["le"])] += value
        else:
            mean = value
    if not buckets or not max(buckets.values()):
        return _Lengths(np.full(_QUANTILES, max(1, mean)), max(1, mean)) if mean else None
    bounds = np.array([0.5, *sorted(buckets)])
    counts = np.maximum.accumulate([0, *(buckets[bound] for bound in bounds[1:])])
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES * counts[-1]
    which = np.searchsorted(counts, shares)
    within = (shares - counts[which - 1]) / (counts[which] - counts[which - 1])
    low = np.maximum(bounds[which - 1] + 0.5, 1)
    high = np.where(np.isinf(bounds[which]), 4 * max(low.max(), mean or 0), bounds[which])
    high = np.maximum(low, np.minimum(high, most))
    bends = np.geomspace(1 / 100, 100, 401)[:, None] if mean else np.ones((1, 1))
    lengths = low * (high / low) ** within**bends
    nearest = np.abs(lengths.mean(axis=1) - (mean or 0)).argmin()
    return _Lengths(lengths[nearest], mean or float(lengths[nearest].mean()))


def measure(source: PrometheusTraffic, context_tokens: int | None) -> PinnedTraffic:
    """Returns today's traffic. Raises Unavailable for an outage, and BadInput for no data."""
    server, end_s = Prometheus(source.url, source.token_env), time.time()
    step_s = math.ceil(max(min(_STEP_S, source.window_s / 2), source.window_s / _MOST_STEPS))
    values = {"selector": source.selector, "window": f"{source.window_s}s", "step": f"{step_s}s"}
    stated = source.queries.model_dump(exclude_none=True)
    each = [_usual_queries(*names).model_dump() | stated for names in _SERVERS]
    each = [{key: Template(q).safe_substitute(values) for key, q in one.items()} for one in each]

    def empty(*queries: str) -> BadInput:
        asked = " or for ".join(dict.fromkeys(queries))
        return BadInput(
            f"Prometheus at {source.url} has no requests for {asked}. Check 'selector' and "
            "'window', or give 'queries' for another server."
        )

    def lengths(query: str, most: float) -> _Lengths | None:
        return _lengths(server.instant(query, end_s), most)

    room = context_tokens or math.inf
    found = ((queries, lengths(queries["output_tokens"], room / 2)) for queries in each)
    queries, outputs = next((pair for pair in found if pair[1]), (each[0], None))
    if not outputs:
        raise empty(*(one["output_tokens"] for one in each))
    if not (inputs := lengths(queries["input_tokens"], room - outputs.mean)):
        raise empty(queries["input_tokens"])
    totals, replicas = defaultdict[float, float](float), Counter[float]()
    # Steps overlap by half, so that a peak between two of them is not missed.
    for one in server.over(
        queries["request_rate"], end_s - source.window_s + step_s, end_s, step_s / 2
    ):
        for at_s, rate in one.points:
            totals[at_s] += rate
            replicas[at_s] += rate > 0
    if not any(totals.values()):
        raise empty(queries["request_rate"])
    shares = [one.points[0][1] for one in server.instant(queries["cached_share"], end_s)]
    if not shares and source.queries.cached_share:
        raise empty(queries["cached_share"])
    if not 0 <= (share := statistics.fmean(shares or [0])) <= 1:
        raise BadInput(f"{queries['cached_share']} gives {share:g}, and a share is from 0 to 1.")
    peak_s, peak = max(totals.items(), key=lambda point: point[1])
    whole = TrafficSummary(
        requests=round(sum(totals.values()) * step_s / 2),
        span_s=source.window_s,
        peak_requests_per_s=peak,
        input_tokens=inputs.counts,
        output_tokens=outputs.counts,
        shared_prefix_share=share if shares else None,
    )
    shape = ProductionShape(
        source=source_of(source),
        input_tokens=inputs.few,
        output_tokens=outputs.few,
        shared_prefix_share=round(share, 3),
        replica_requests_per_s=float(f"{peak / replicas[peak_s]:.3g}"),
    )
    return PinnedTraffic(source="prometheus", whole=whole, shape=shape)


def cautions(workload: str, traffic: PinnedTraffic) -> Iterator[str]:
    """Yields where the lengths that are made up do not have production's mean."""
    for key in ("input_tokens", "output_tokens"):
        made_up, real = statistics.fmean(getattr(traffic.shape, key)), getattr(traffic.whole, key)
        if abs(made_up - real.mean) > max(1, _MOVED_MEAN / 2 * real.mean):
            yield (
                f"The {key} of {workload} average {made_up:,.0f}, and production's "
                f"{real.mean:,.0f}. Its longest do not fit the context, or lie beyond the "
                "histogram's last bucket."
            )


def source_of(source: PrometheusTraffic) -> str:
    """Returns a digest of what is asked. Another address or login is still the same traffic."""
    return digest(source.model_dump(mode="json", exclude={"url", "token_env"}))


def movement(old: ProductionShape, new: ProductionShape, *, rate_counts: bool) -> str | None:
    """Says how the traffic has really moved, if it has."""
    rates = old.replica_requests_per_s, new.replica_requests_per_s
    figures = [("a replica's peak rate", *rates, _MOVED_RATE)] if rate_counts else []
    for what in ("input", "output"):
        before, after = (token_counts(getattr(shape, f"{what}_tokens")) for shape in (old, new))
        figures.append((f"the mean of {what} tokens", before.mean, after.mean, _MOVED_MEAN))
        figures.append((f"the p95 of {what} tokens", before.p95, after.p95, _MOVED_TAIL))
    moves = [
        f"{what} went from {a:,.4g} to {b:,.4g}"
        for what, a, b, most in figures
        if max(a / b, b / a) > 1 + most
    ]
    if abs(old.shared_prefix_share - new.shared_prefix_share) > _MOVED_SHARE:
        moves.append(
            f"the cached share went from {old.shared_prefix_share:.0%} to "
            f"{new.shared_prefix_share:.0%}"
        )
    return ", ".join(moves) or None


def requests_of(shape: ProductionShape) -> RequestLog:
    """Pairs every prompt length with every reply length. Any first few are spread over both.

    All prompts share one prefix, each by the cached share of its length.
    """
    count, made = len(shape.input_tokens), []
    for turn in range(count):
        for step in range(count):
            prompt = shape.input_tokens[13 * step % count]
            shared = min(round(prompt * shape.shared_prefix_share), prompt - OPENING_TOKENS)
            one = LoggedRequest(
                input_tokens=prompt,
                output_tokens=shape.output_tokens[(7 * step + 5 * turn + 11) % count],
                prefix=((0, shared),) if shared > 0 else (),
                primer=0 if shared > 0 else None,
            )
            made.append(one)
    longest = max(made, key=lambda one: one.input_tokens or 0)
    primer = LoggedRequest({}, longest.input_tokens, 1, prefix=longest.prefix)
    return RequestLog(made, [primer] if longest.prefix else [])
