"""The metrics, whose names are the same in sweep files, JSON output and MLflow."""

import math

Metrics = dict[str, float | None]
"""A value for each name in METRIC_NAMES, and any `server_*`. Unknown is None, never zero."""

_THROUGHPUTS = {
    "output_tokens_per_s": "The output tokens of successful requests are divided by the time from "
    "the first request to the end of the last. With `request_rate`, that time is at least "
    "`requests / request_rate`.",
    "output_tokens_per_s_per_device": "That rate is divided by the devices that one replica takes.",
    "requests_per_s": "The successful requests are divided by the same time.",
    "goodput_requests_per_s": "Only the requests that each met the limits on latency are counted. "
    "Of several limits on one latency the highest counts, and one on `itl` holds for a request's "
    "longest gap. A result that is reused under other limits has none.",
}
_ERRORS_AND_COST = {
    "error_rate": "The failed requests are divided by all requests.",
    "usd_per_million_tokens": "A million output tokens cost this much. The machine's price is "
    "shared among as many whole replicas as fit on it.",
}
_LATENCIES = {
    "ttft": "The time to first token runs from sending a request to its first text. Reasoning and "
    "tool calls count as text, and an event with only a role does not.",
    "tpot": "The time per output token is a request's time from its first text to its last token, "
    "over the tokens that came after the first. AIPerf and GuideLLM call it inter-token latency.",
    "e2e": "The end-to-end time runs from sending a request to its last token.",
}
DEFINITIONS = {
    **_THROUGHPUTS,
    **_ERRORS_AND_COST,
    **{f"{latency}_*_ms": definition for latency, definition in _LATENCIES.items()},
    "itl_*_ms": "Inter-token latencies are the gaps between a stream's events, from its first text "
    "on. A freeze shows here, while `tpot` spreads it over the reply. An event may hold several "
    "tokens.",
}
"""By the metric's name, in which `*` stands for a statistic."""

THROUGHPUTS = tuple(_THROUGHPUTS)
LATENCIES = tuple(_LATENCIES)
PERCENTILES = (50, 90, 95, 99)
STATISTICS = ("min", "mean", *(f"p{percentile}" for percentile in PERCENTILES))

ITL_METRICS = tuple(f"itl_{statistic}_ms" for statistic in (*STATISTICS[1:], "max"))
"""Over all gaps between a stream's events, where the latencies have one value a request."""

METRIC_NAMES = (
    *THROUGHPUTS,
    *_ERRORS_AND_COST,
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
