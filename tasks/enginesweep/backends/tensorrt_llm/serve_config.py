"""The YAML of trtllm-serve 1.x. Every option goes through it and none through a flag, because
which of the two wins has changed between releases."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML

from enginesweep.backends.tensorrt_llm import options
from enginesweep.core.fields import Scalar

FILE_NAME = "trtllm-serve.yaml"
KEYS = {
    "dtype": "dtype",
    "tp_size": "tensor_parallel_size",
    "pp_size": "pipeline_parallel_size",
    "ep_size": "moe_expert_parallel_size",
    "max_batch_size": "max_batch_size",
    "max_num_tokens": "max_num_tokens",
    "max_seq_len": "max_seq_len",
    "enable_chunked_context": "enable_chunked_prefill",
    "kv_cache_dtype": "kv_cache_config.dtype",
    "kv_cache_free_gpu_mem_fraction": "kv_cache_config.free_gpu_memory_fraction",
    "enable_kv_cache_reuse": "kv_cache_config.enable_block_reuse",
    "tokens_per_block": "kv_cache_config.tokens_per_block",
    "max_tokens_in_paged_kvcache": "kv_cache_config.max_tokens",
    "kv_host_cache_bytes": "kv_cache_config.host_cache_size",
    "scheduler_policy": "scheduler_config.capacity_scheduler_policy",
    "cuda_graph_padding": "cuda_graph_config.enable_padding",
    "cuda_graph_max_batch_size": "cuda_graph_config.max_batch_size",
    "disable_overlap_scheduler": "disable_overlap_scheduler",
    "enable_attention_dp": "enable_attention_dp",
    "attn_backend": "attn_backend",
    "moe_backend": "moe_config.backend",
    "allreduce_strategy": "allreduce_strategy",
    "num_postprocess_workers": "num_postprocess_workers",
    "stream_interval": "stream_interval",
}
"""Each option's dotted key. These are the keys that a promotion owns."""

_NAMES = ("qformat", "awq_block_size", "cuda_graph_mode", *KEYS)
_OF_ENGINES = options.defaults(options.Choices)
DEFAULTS = {name: _OF_ENGINES[name] for name in _NAMES} | {
    "enable_chunked_context": False,
    "tokens_per_block": 32,
    "kv_host_cache_bytes": None,
    "cuda_graph_mode": True,
}
"""The options of the serve recipe."""


def mapping(settings: Mapping[str, Scalar]) -> dict[str, Any]:
    """Returns the config for a trial's settings, without the keys left to trtllm-serve."""
    values = dict(settings)
    values["kv_cache_dtype"] = settings.get("kv_cache_dtype") or "auto"
    if policy := settings.get("scheduler_policy"):
        values["scheduler_policy"] = str(policy).upper()
    config: dict[str, Any] = {}
    for name, key in KEYS.items():
        if (value := values.get(name)) is not None:
            section, _, leaf = key.rpartition(".")
            (config.setdefault(section, {}) if section else config)[leaf] = value
    if settings.get("cuda_graph_mode") is False:
        config["cuda_graph_config"] = None
    if settings.get("trust_remote_code"):
        config["trust_remote_code"] = True
    return config


def text(settings: Mapping[str, Scalar]) -> str:
    stream = io.StringIO()
    YAML().dump(mapping(settings), stream)
    return stream.getvalue()
