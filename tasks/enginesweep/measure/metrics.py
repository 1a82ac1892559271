"""Metrics, as pure functions of raw samples."""

from collections.abc import Mapping, Sequence

import numpy as np

from enginesweep.core.metrics import METRIC_NAMES, PERCENTILES, Metrics, usd_per_million_tokens
from enginesweep.measure.load import Load
from enginesweep.measure.stream import Sample


def tpot_s(sample: Sample) -> float | None:
    """Returns the time per output token, leaving out the first token and any that came with it.

    Were those counted, a server could improve its figure just by buffering. If all came at once the
    pace cannot be seen, and its upper bound, the whole request's time per token, stands in.
    """
    tokens, first_s, end_s = sample.output_tokens, sample.first_token_s, sample.output_end_s
    if not tokens or tokens < 2 or first_s is None or end_s is None:
        return None
    early = sample.first_burst_events
    if tokens >= 1.5 * sample.events:  # An event holds several, so go by their text.
        early = max(early, round(tokens * sample.first_burst_chars / sample.chars))
    # A flush at the end may be interrupted, so the gaps within it do not all show what it is.
    flushed = (
        sample.burst_events > sample.events / 2 and end_s - first_s < (first_s - sample.sent_s) / 4
    )
    if early >= tokens or flushed:
        return (end_s - sample.sent_s) / tokens
    return (end_s - first_s) / (tokens - early)


def _statistics(name: str, seconds: Sequence[float]) -> Metrics:
    if not seconds:
        return {}
    ms = np.array(seconds) * 1000
    values = {"min": ms.min(), "mean": ms.mean()}
    values |= {f"p{percentile}": np.percentile(ms, percentile) for percentile in PERCENTILES}
    return {f"{name}_{statistic}_ms": float(value) for statistic, value in values.items()}


def latencies_s(samples: Sequence[Sample]) -> dict[str, list[float]]:
    """Returns each latency of the requests that have it."""
    return {
        "ttft": [s.first_token_s - s.sent_s for s in samples if s.first_token_s is not None],
        "tpot": [seconds for seconds in map(tpot_s, samples) if seconds is not None],
        "e2e": [s.output_end_s - s.sent_s for s in samples if s.output_end_s is not None],
    }


def pause_ms(samples: Sequence[Sample]) -> float | None:
    """Returns the gap that a quarter of the streams reach. One mishap moves the maximum, not it."""
    longest = [sample.longest_gap_ms for sample in samples if sample.longest_gap_ms is not None]
    return float(np.percentile(longest, 75, method="lower")) if longest else None


def _is_good(sample: Sample, limits: Mapping[str, float]) -> bool:
    """Tells whether the request met each latency's limit: of several, the one for its tail."""
    times_s = {
        "ttft": (sample.first_token_s or sample.sent_s) - sample.sent_s,
        "tpot": tpot_s(sample) or 0,
        "e2e": (sample.output_end_s or sample.ended_s) - sample.sent_s,
        "itl": (sample.longest_gap_ms or 0) / 1000,
    }
    return all(
        1000 * seconds
        <= max((ms for n, ms in limits.items() if n.startswith(kind)), default=np.inf)
        for kind, seconds in times_s.items()
    )


def derive(
    load: Load,
    devices: int = 1,
    usd_per_hour: float | None = None,
    limits: Mapping[str, float] | None = None,
) -> Metrics:
    """Returns the load's metrics. `devices` and `usd_per_hour` are those of one replica.

    A failed request takes up time and delivers nothing, so failing never looks fast.
    """
    succeeded = [sample for sample in load.samples if sample.error is None]
    metrics: Metrics = dict.fromkeys(METRIC_NAMES)
    metrics["error_rate"] = (len(load.samples) - len(succeeded)) / len(load.samples)
    if not succeeded:
        return metrics
    metrics["requests_per_s"] = len(succeeded) / load.duration_s
    good = sum(_is_good(sample, limits or {}) for sample in succeeded)
    metrics["goodput_requests_per_s"] = good / load.duration_s
    counted = [s for s in succeeded if s.input_tokens and s.cached_tokens is not None]
    if counted:  # A server without counters may still say it in its usage figures.
        cached = sum(s.cached_tokens or 0 for s in counted)
        metrics["server_cache_hit_rate"] = cached / sum(s.input_tokens or 0 for s in succeeded)
    metrics |= load.counters
    if all(sample.output_tokens is not None for sample in succeeded):
        rate = sum(sample.output_tokens or 0 for sample in succeeded) / load.duration_s
        metrics["output_tokens_per_s"] = rate
        metrics["output_tokens_per_s_per_device"] = rate / devices
        metrics["usd_per_million_tokens"] = usd_per_million_tokens(usd_per_hour, rate)
    for name, seconds in latencies_s(succeeded).items():
        metrics |= _statistics(name, seconds)
    gaps_s = load.gaps.statistics_s(PERCENTILES)
    return metrics | {f"itl_{statistic}_ms": 1000 * gap_s for statistic, gap_s in gaps_s.items()}
