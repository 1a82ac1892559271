"""The results of `vllm bench serve`, and of `vllm bench sweep`, which runs it many times.

Checked against vLLM 0.32.0: `serve.py`, `sweep/serve.py` and `throughput.py` in `benchmarks`. Its
tpot leaves out the first token, and its itl is over the gaps between events, as ours are.
"""

import re
from collections.abc import Sequence

from enginesweep.formats.sheets.headers import NUMBERS_REPEATS
from enginesweep.formats.sheets.tools.interface import PERCENTILES, Tool, latencies, plain

STATISTICS = {"mean": "mean", "median": "p50", **PERCENTILES, "max": "max"}
PRINTED = {
    "successful_requests": "completed",
    "traffic_request_rate": "request_rate",
    "total_generated_tokens": "total_output_tokens",
    "request_throughput_req_s": "request_throughput",
    "output_token_throughput_tok_s": "output_throughput",
}
_LATENCIES = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2el": "e2e"}


def _swept(keys: Sequence[str]) -> list[str]:
    """Returns the flags that a sweep has set, which it puts after the run's number."""
    names = list(map(plain, keys))
    after = keys[names.index("run_number") + 1 :] if "run_number" in names else []
    return [key for key in after if re.fullmatch(r"[a-z_][\w.-]*", key)]


TOOL = Tool(
    name="vllm bench serve",
    marks=("completed", "output_throughput"),
    fields={
        "model_id": "model",
        "label": "option:label",
        "num_prompts": "requests",
        "request_rate": "request_rate",
        "max_concurrency": "concurrency",
        "completed": "successful_requests",
        "failed": "failed_requests",
        "total_input_tokens": "input_tokens:total",
        "total_output_tokens": "output_tokens:total",
        "request_throughput": "requests_per_s",
        "output_throughput": "output_tokens_per_s",
        **latencies("{statistic}_{kind}_ms", _LATENCIES, STATISTICS),
    },
    unread={
        "run_number|seed": NUMBERS_REPEATS,
        r"probe_\w+": "it is of the probe's requests",
        r"(input|total_token)_throughput|max_output_tokens_per_s": "not the mean rate of output",
        "request_goodput:?": "it counts by the tool's own limits",
        r"date|duration|endpoint_type|tokenizer_id|max_concurrent_requests|rtfx|errors"
        r"|(mean|median|std|p[\d_]+)_\w+_ms|(in|out)put_lens|ttfts|itls|latencies|generated_texts"
        r"|total_\w+|(start|queue)_times|rps_change_events|spec_decode_\w+"
        r"|diffusion_(committed|steps|denoising|canvas)_\w+": "",
    },
    # Its `backend` is the API that the client speaks, and not the engine.
    varied="backend|burstiness|best_of|use_beam_search",
    companions={"summary.json": ["run=*.json"]},
    byproducts=["*.pytorch.json", "*.failure.json", "warmup.json"],
    banner="Serving Benchmark Result",
    printed=PRINTED
    | {
        "failed_requests": "failed",
        "maximum_request_concurrency": "max_concurrency",
        "request_rate_configured_rps": "request_rate",
    },
    unknown="none",
    swept=_swept,
)
OFFLINE = Tool(
    name="vllm bench throughput",
    marks=("total_num_tokens", "tokens_per_second", "elapsed_time"),
    fields={"num_requests": "requests", "requests_per_second": "requests_per_s"},
    unread={"tokens_per_second": "it counts the prompt too", "total_num_tokens|elapsed_time": ""},
)
