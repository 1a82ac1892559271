"""The report of TensorRT-LLM's `trtllm-bench`, from `--report_json` or as it is printed.

Checked against NVIDIA/TensorRT-LLM at c4dc529f: `bench/dataclasses/reporting.py`. Its tpot leaves
out the first token. It reports the requests that were open on average, and not `--concurrency`.
"""

from enginesweep.formats.sheets.tools.interface import PERCENTILES, Record, Tool, latencies, plain

_STATISTICS = {"average": "mean", "minimum": "min", **PERCENTILES}
_DISTRIBUTIONS = {
    "latency": ("performance.request_latency_percentiles_ms", "e2e"),
    "ttft": ("streaming_metrics.ttft_percentiles", "ttft"),
    "tpot": ("streaming_metrics.tpot_percentiles", "tpot"),
}
_OUTPUT_RATE = "performance.system_output_throughput_tok_s"
_TOTAL_RATE = "performance.system_total_throughput_tok_s"
# By key: its meaning, and its label in the printed report.
_FIELDS = {
    "engine.model": ("model", "model"),
    "engine.dtype": ("option:dtype", "dtype"),
    "engine.kv_cache_dtype": ("option:kv_cache_dtype", "kv_cache_dtype"),
    "engine.quantization": ("option:quantization", "quantization"),
    "world_info.tp_size": ("option:tensor_parallel_size", "tp_size"),
    "world_info.pp_size": ("option:pipeline_parallel_size", "pp_size"),
    "world_info.ep_size": ("option:ep_size", "ep_size"),
    "world_info.max_batch_size": ("option:max_batch_size", "max_runtime_batch_size"),
    "world_info.max_num_tokens": ("option:max_num_tokens", "max_runtime_tokens"),
    "world_info.scheduling_policy": ("option:scheduling_policy", "scheduling_policy"),
    "world_info.kv_cache_percentage": ("option:kv_cache_percentage", "kv_memory_percentage"),
    "request_info.num_requests": ("requests", "number_of_requests"),
    "request_info.avg_num_concurrent_requests": (
        "concurrency:mean",
        "number_of_concurrent_requests",
    ),
    "request_info.avg_input_length": ("input_tokens", "average_input_length_tokens"),
    "request_info.avg_output_length": ("output_tokens", "average_output_length_tokens"),
    "performance.request_throughput_req_s": ("requests_per_s", "request_throughput_req_sec"),
    _OUTPUT_RATE: ("output_tokens_per_s", "total_output_throughput_tokens_sec"),
    "performance.avg_request_latency_ms": ("e2e_mean_ms", "average_request_latency_ms"),
    "streaming_metrics.avg_ttft_ms": ("ttft_mean_ms", "average_time_to_first_token_ttft_ms"),
    "streaming_metrics.avg_tpot_ms": ("tpot_mean_ms", "average_time_per_output_token_tpot_ms"),
}
_OF_ENGINE = {
    "model_path": "engine.model_path",
    "engine_directory": "engine.engine_dir",
    "max_input_length": "engine.max_input_length",
    "max_sequence_length": "engine.max_sequence_length",
}


def _unpack(record: Record) -> list[Record]:
    """Adds the backend, and takes the total rate of `latency` up to 0.17 for that of the output."""
    if "generation_throughput" in record:
        record = {**record, _OUTPUT_RATE: record.get(_TOTAL_RATE)}
    return [{"backend": "tensorrt-llm", **record}]


TOOL = Tool(
    name="trtllm-bench",
    marks=("performance_(system_output_throughput_tok_s|request_throughput_req_s)",),
    fields={
        "backend": "backend",
        "engine.backend": "option:runtime",
        "engine.version": "option:version",
        "decoding_stats.mode": "option:speculative_decoding_mode",
        "world_info.world_size": "devices",
        **{key: meaning for key, (meaning, _) in _FIELDS.items()},
        **latencies("{kind}.{statistic}", dict(_DISTRIBUTIONS.values()), _STATISTICS),
    },
    unread={
        r"performance_(system_total|output_throughput_per)_\w+"
        r"|streaming_metrics_token_output_speed_tok_s|generation_throughput": (
            "not the output of the whole server"
        ),
        "performance_total_latency_ms": "the time of the whole benchmark",
    },
    unknown="none",
    varied="|".join(map(plain, _OF_ENGINE.values())),
    banner="(PERFORMANCE|THROUGHPUT) OVERVIEW",
    printed={
        **{label: key for key, (_, label) in _FIELDS.items()},
        "token_throughput_tokens_sec": _OUTPUT_RATE,  # As 0.17 calls it.
        "total_token_throughput_tokens_sec": _TOTAL_RATE,
        "generation_token_throughput_tokens_sec": "generation_throughput",
        "average_time_to_first_token_ms": "streaming_metrics.avg_ttft_ms",
        "average_inter_token_latency_ms": "streaming_metrics.avg_tpot_ms",
        **_OF_ENGINE,
        "tensorrt_llm_version": "engine.version",
        **{
            f"{label}_{statistic}": f"{key}.{statistic}"
            for label, (key, _) in _DISTRIBUTIONS.items()
            for statistic in _STATISTICS
        },
    },
    unpack=_unpack,
)
