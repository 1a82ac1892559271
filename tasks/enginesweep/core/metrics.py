"""The names of the metrics. They are the same in sweep files, JSON output and MLflow."""

import math

Metrics = dict[str, float | None]
"""A value for each name in METRIC_NAMES, and any `server_*`. Unknown is None, never zero."""

LATENCIES = ("ttft", "tpot", "e2e")
PERCENTILES = (50, 90, 95, 99)
STATISTICS = ("min", "mean", *(f"p{percentile}" for percentile in PERCENTILES))

ITL_METRICS = tuple(f"itl_{statistic}_ms" for statistic in (*STATISTICS[1:], "max"))
"""Over all gaps between a stream's events, where the latencies have one value a request."""

THROUGHPUTS = (
    "output_tokens_per_s",
    "output_tokens_per_s_per_device",
    "requests_per_s",
    "goodput_requests_per_s",
)
METRIC_NAMES = (
    *THROUGHPUTS,
    "error_rate",
    "usd_per_million_tokens",
    *(f"{latency}_{statistic}_ms" for latency in LATENCIES for statistic in STATISTICS),
    *ITL_METRICS,
)


def samples_needed(metric: str) -> int:
    """Returns the fewest requests that leave one beyond a percentile: 20 for p95, 100 for p99."""
    for percentile in PERCENTILES:
        if f"_p{percentile}_" in metric and metric not in ITL_METRICS:
            return math.ceil(100 / (100 - percentile))
    return 1


def usd_per_million_tokens(usd_per_hour: float | None, tokens_per_s: float | None) -> float | None:
    """Returns the cost of output at a replica's price and speed, or None if either is unknown."""
    return usd_per_hour / 3600 / tokens_per_s * 1e6 if usd_per_hour and tokens_per_s else None
