"""The lifecycle reports of inference-perf, for a stage or a whole run.

Checked against kubernetes-sigs/inference-perf at 7de5ef2: `reportgen/base.py`. Its times are in
seconds. Its inter-token latency counts a gap of 0 between the tokens of one event.
"""

from enginesweep.formats.sheets.tools.interface import PERCENTILES, Record, Tool, latencies

_LATENCIES = {
    "time_to_first_token": "ttft",
    "time_per_output_token": "tpot",
    "inter_token_latency": "itl",
    "request_latency": "e2e",
}
_STATISTICS = {"mean": "mean", "median": "p50", **PERCENTILES, "min": "min", "max": "max"}
_RATE, _USERS = "load_summary.requested_rate", "load_summary.concurrency"


def _unpack(record: Record) -> list[Record]:
    """Drops the rate of a stage with a concurrency, where it holds the number of requests."""
    return [{**record, _RATE: None} if record.get(_USERS) else record]


TOOL = Tool(
    name="inference-perf",
    marks=(r"successes_(count|throughput_\w+)", r"load_summary_\w+|failures_count|successes_lat.+"),
    fields={
        _RATE: "request_rate",
        _USERS: "concurrency",
        "load_summary.count": "requests",
        "successes.count": "successful_requests",
        "failures.count": "failed_requests",
        "successes.prompt_tokens.mean": "input_tokens",
        "successes.prompt_len.mean": "input_tokens",
        "successes.output_tokens.mean": "output_tokens",
        "successes.output_len.mean": "output_tokens",
        "successes.throughput.output_tokens_per_sec": "output_tokens_per_s",
        "successes.throughput.requests_per_sec": "requests_per_s",
        **latencies("successes.latency.{kind}.{statistic}", _LATENCIES, _STATISTICS, "s"),
    },
    unread={
        "successes_latency_normalized_time_per_output_token_mean": "it includes the first token",
        r"(successes|failures|load_summary)_.+|benchmark_time_seconds": "",
    },
    byproducts=[
        "*_prometheus_metrics.json",
        *(f"*{part}_lifecycle_metrics.json" for part in ("per_request", "session", "adapter_*")),
    ],
    companions={
        "*stage_*_lifecycle_metrics.json": ["*summary_lifecycle_metrics.json"],
        "*_lifecycle_metrics.json": ["config.json"],
    },
    unpack=_unpack,
)
