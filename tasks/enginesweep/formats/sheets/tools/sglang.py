"""The JSON Lines of SGLang's `bench_serving`, which also measures other engines.

Checked against sgl-project/sglang at 0033168f (`bench_serving.py`) and 0.5.23 (`benchmark`). Its
latencies are defined as ours are. It counts failed requests only with `--output-details`.
"""

import math

from enginesweep.formats.sheets.tools import vllm
from enginesweep.formats.sheets.tools.interface import Record, Tool, latencies

_LATENCIES = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2e_latency": "e2e"}
_SETTINGS = (
    *("quantization", "kv_cache_dtype", "attention_backend", "speculative_algorithm"),
    *("max_running_requests", "chunked_prefill_size", "mem_fraction_static"),
)


def _unpack(record: Record) -> list[Record]:
    """Adds the failed requests and the server's devices, where the record tells them."""
    added: dict[str, object] = {}
    if isinstance(errors := record.get("errors"), list):
        added["failed"] = sum(map(bool, errors))
    if record.get("server_info.tp_size"):
        # Data parallel attention divides the tensor parallel ranks, and needs no more devices.
        kinds = (
            ("tp", "pp") if record.get("server_info.enable_dp_attention") else ("tp", "pp", "dp")
        )
        added["devices"] = math.prod(int(record.get(f"server_info.{k}_size") or 1) for k in kinds)
    return [{**record, **added}]


TOOL = Tool(
    name="SGLang's bench_serving",
    marks=(r"total_output_tokens_retokenized|(mean|median)_e2e_latency_ms", "output_throughput"),
    fields={
        "backend": "backend",
        "tag": "option:tag",
        "server_info.model_path": "model",
        "server_info.tp_size": "option:tensor_parallel_size",
        "server_info.pp_size": "option:pipeline_parallel_size",
        **{f"server_info.{name}": f"option:{name}" for name in _SETTINGS},
        "request_rate": "request_rate",
        "max_concurrency": "concurrency",
        "completed": "successful_requests",
        "failed": "failed_requests",
        "total_input_tokens": "input_tokens:total",
        "total_output_tokens": "output_tokens:total",
        "request_throughput": "requests_per_s",
        "duration": "requests_per_s:duration",
        "output_throughput": "output_tokens_per_s",
        **latencies("{statistic}_{kind}_ms", _LATENCIES, vllm.STATISTICS),
    },
    unread={
        "concurrency": "the mean that it counted, and not a number of users",
        r"(input|total)_throughput\w*|max_output_tokens_per_s": "not the mean rate of output",
        r"request_goodput|slo_attainment\w*": "it counts by the tool's own limits",
        r"total_\w+|(mean|median|std|max|p[\d_]+)_\w+_ms|accept_length|max_concurrent_requests"
        r"|\w+_retokenized|(random|sharegpt)_(in|out)put_len|errors|(in|out)put_lens|ttfts|itls"
        r"|generated_texts|cached_tokens\w*|cache_report_\w+": "",
        # These change from one start of a server to the next.
        r"server_info_(random_seed|host|\w*port|max_total_num_tokens|max_req_input_len|status"
        r"|internal_states|last_gen_throughput|avg_spec_accept_length|decode|prefill"
        r"|startup_time\w*|launch_command|kv_event\w+)": "",
    },
    varied=r"server_info_.+|dataset_name|random_range_ratio",
    unknown="trace|not set",
    banner=r"Total generated tokens \(retokenized\)",
    printed=vllm.PRINTED
    | {
        "max_request_concurrency": "max_concurrency",
        "total_generated_tokens_retokenized": "total_output_tokens_retokenized",
    },
    unpack=_unpack,
)
OFFLINE = Tool(
    name="SGLang's bench_offline_throughput",
    marks=("successful_requests", "total_latency", "output_throughput"),
    fields={
        "backend": "option:mode",
        "successful_requests": "successful_requests",
        "total_input_tokens": "input_tokens:total",
        "total_output_tokens": "output_tokens:total",
        "request_throughput": "requests_per_s",
        "output_throughput": "output_tokens_per_s",
    },
    unread={
        "(input|total|last_gen)_throughput": "not the mean rate of output",
        "total_latency": "the time of the whole benchmark",
    },
)
