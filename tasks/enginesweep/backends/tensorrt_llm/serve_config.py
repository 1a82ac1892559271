"""The YAML of trtllm-serve 1.x. Every option goes through it and none through a flag, because
which of the two wins has changed between releases."""

from collections.abc import Mapping
from typing import Any

import yaml

from enginesweep.backends.tensorrt_llm import options
from enginesweep.core.config.space import ENV_PREFIX
from enginesweep.core.fields import Scalar
from enginesweep.core.option_data import as_data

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
"""Each named option's dotted key."""
GRAPHS = "cuda_graph_config"
GRAPH_SIZES = f"{GRAPHS}.batch_sizes"

_NAMES = ("qformat", "awq_block_size", "cuda_graph_mode", *KEYS)
_OF_ENGINES = options.defaults(options.Choices)
DEFAULTS = {name: _OF_ENGINES[name] for name in _NAMES} | {
    "enable_chunked_context": False,
    "tokens_per_block": 32,
    "kv_host_cache_bytes": None,
    "cuda_graph_mode": True,
}
"""The named options of the serve recipe."""
_NO_KEYS = ("qformat", "awq_block_size", "cuda_graph_mode", "recipe", "trtllm_version")


def dotted(settings: Mapping[str, Scalar]) -> dict[str, Any]:
    """Returns what a trial's settings set, by dotted key. A section comes before its keys."""
    values = dict(settings)
    values["kv_cache_dtype"] = settings.get("kv_cache_dtype") or "auto"
    values["trust_remote_code"] = settings.get("trust_remote_code") or None
    if policy := settings.get("scheduler_policy"):
        values["scheduler_policy"] = str(policy).upper()
    if values.get("tokens_per_block") == DEFAULTS["tokens_per_block"]:
        del values["tokens_per_block"]  # 1.0 has no such key.
    others = sorted(values.keys() - {*KEYS, *_NO_KEYS})
    keys = KEYS | {name: name for name in others if not name.startswith(ENV_PREFIX)}
    found = {key: as_data(values[n]) for n, key in keys.items() if values.get(n) is not None}
    if settings.get("cuda_graph_mode") is False:
        return {key: found[key] for key in found if not key.startswith(GRAPHS)} | {GRAPHS: None}
    return found


def mapping(settings: Mapping[str, Scalar]) -> dict[str, Any]:
    """Returns the config for a trial's settings, without the keys left to trtllm-serve."""
    config: dict[str, Any] = {}
    for key, value in dotted(settings).items():
        *sections, leaf = key.split(".")
        inner = config
        for section in sections:
            if not isinstance(inner.get(section), dict):
                inner[section] = {}
            inner = inner[section]
        inner[leaf] = value
    return config


def text(settings: Mapping[str, Scalar]) -> str:
    """Returns the YAML, by the library that trtllm-serve uses, to which a bare `on` is true."""
    return yaml.safe_dump(mapping(settings), sort_keys=False)
