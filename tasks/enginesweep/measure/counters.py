"""What a server's own /metrics says of a load level: vLLM's, SGLang's or llama.cpp's."""

import asyncio
import contextlib
import math
import re
import statistics
import threading
from collections.abc import Iterator

from enginesweep.core.metrics import Metrics
from enginesweep.host import background
from enginesweep.measure import exchange
from enginesweep.measure.dialect import Dialect

_RATIOS = (
    ("server_cache_hit_rate", "vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total", 1),
    ("server_cache_hit_rate", "sglang:cached_tokens_total", "sglang:prompt_tokens_total", 1),
    (
        "server_draft_acceptance_rate",
        "vllm:spec_decode_num_accepted_tokens_total",
        "vllm:spec_decode_num_draft_tokens_total",
        1,
    ),
    (
        "server_queue_mean_ms",
        "vllm:request_queue_time_seconds_sum",
        "vllm:request_queue_time_seconds_count",
        1000,
    ),
    (
        "server_queue_mean_ms",
        "sglang:queue_time_seconds_sum",
        "sglang:queue_time_seconds_count",
        1000,
    ),
)
"""Our name, the counter that rises, the one that it is divided by, and a factor."""
_PREEMPTIONS = (
    ("vllm:num_preemptions_total", "vllm:prompt_tokens_total"),
    ("sglang:num_retracted_requests_total", "sglang:prompt_tokens_total"),
)
"""A counter may appear only once it has risen, so the second shows that the server keeps it."""
_PEAKS = {
    "server_running_max": (
        "vllm:num_requests_running",
        "sglang:num_running_reqs",
        "llamacpp:requests_processing",
    ),
    "server_waiting_max": (
        "vllm:num_requests_waiting",
        "sglang:num_queue_reqs",
        "llamacpp:requests_deferred",
    ),
    "server_kv_use_max": ("vllm:kv_cache_usage_perc", "sglang:token_usage"),
    "server_kv_capacity_tokens": ("vllm:cache_config_info", "sglang:max_total_num_tokens"),
}
_ACCEPTANCE_GAUGE = "sglang:spec_accept_rate"
_SHARES = (*_PEAKS["server_kv_use_max"], _ACCEPTANCE_GAUGE)
_NAMES = {
    *(name for ratio in _RATIOS for name in ratio[1:3]),
    *(name for names in (*_PREEMPTIONS, *_PEAKS.values(), _SHARES) for name in names),
}
_SAMPLE = re.compile(rf"\n({'|'.join(sorted(_NAMES))})(\{{.*\}})? +(\S+)")
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_TIMEOUT_S = 3
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 1

Reading = dict[str, float]


def parse(text: str) -> Reading:
    """Returns each known metric over all of the server's engines.

    The ranks of one engine report the same requests, so each engine counts once.
    """
    series: dict[str, dict[object, float]] = {}
    for name, labelled, written in _SAMPLE.findall(f"\n{text}"):
        labels = dict(_LABEL.findall(labelled))
        with contextlib.suppress(KeyError, ValueError):
            value = float(labels["kv_cache_size_tokens"] if name.endswith("_info") else written)
            own = tuple(v for k, v in labels.items() if k == "dp_rank" or not k.endswith("_rank"))
            if math.isfinite(value):
                engines = series.setdefault(name, {})
                engines[own] = max(value, engines.get(own, value))
    return {n: max(v.values()) if n in _SHARES else sum(v.values()) for n, v in series.items()}


def derive(readings: list[Reading]) -> Metrics:
    """Returns the `server_*` metrics of a level, from a reading before it to one after it."""
    before, after, found = readings[0], readings[-1], Metrics()

    def rise(name: str) -> float:
        return after.get(name, 0) - before.get(name, 0)

    for ours, part, whole, factor in _RATIOS:
        if rise(whole) > 0 <= rise(part):
            found[ours] = factor * rise(part) / rise(whole)
    for name, witness in _PREEMPTIONS:
        if name in after or witness in after:
            found["server_preemptions"] = max(0, rise(name))
    for ours, names in _PEAKS.items():
        if values := [reading[name] for reading in readings for name in names if name in reading]:
            found[ours] = max(values)
    if rates := [r[_ACCEPTANCE_GAUGE] for r in readings[1:] if r.get(_ACCEPTANCE_GAUGE)]:
        found["server_draft_acceptance_rate"] = statistics.fmean(rates)
    return found


def _read(dialect: Dialect) -> Reading:
    async def get() -> bytes:
        async with asyncio.timeout(_TIMEOUT_S):
            return await exchange.get(f"{dialect.address}/metrics", dialect.api_key)

    try:
        return parse(asyncio.run(get()).decode(errors="replace"))
    except OSError:  # A timeout is one too.
        return {}


@contextlib.contextmanager
def watching(dialect: Dialect) -> Iterator[Metrics]:
    """Yields metrics that are filled in as the block ends. Gauges are read about once a second."""
    found, readings = Metrics(), [_read(dialect)]
    if not readings[0]:
        yield found
        return

    def poll(done: threading.Event) -> None:
        pause_s = _FIRST_PAUSE_S
        while not done.wait(pause_s):
            readings.append(_read(dialect))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    with background.running(poll, "read counters"):
        yield found
    found.update(derive([*readings, _read(dialect)]))
