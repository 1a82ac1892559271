"""The keys of `inferer_args` that grps_trtllm reads (commit dea3898), with their types.

GRPS gives a misspelt key, or a value of the wrong type, its default.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from enginesweep.core.errors import suggest

_BY_TYPE = {
    str: """batch_scheduler_policy decoding_mode encoder_model_path executor_worker_path
        gpt_model_path gpt_model_type img_token llm_style tokenizer_path tokenizer_type vit_path
        vit_type""",
    bool: """enable_chunked_context enable_context_fmha_fp32_acc enable_kv_cache_reuse
        enable_thinking exclude_input_in_output kv_cache_onboard_blocks multi_block_mode
        normalize_log_probs speculative_decoding_fast_logits""",
    int: """cancellation_check_period_ms end_token_id event_buffer_max_size img_begin_token_id
        iter_stats_max_iterations kv_cache_host_memory_bytes lora_cache_host_memory_bytes
        lora_cache_max_adapter_size lora_cache_optimal_adapter_size max_queue_size
        max_seq_idle_microseconds max_tokens_in_paged_kv_cache pad_token_id recv_poll_period_ms
        request_stats_max_iterations secondary_offload_min_priority sink_token_length
        stats_check_period_ms tokenizer_parallelism vit_worker_tp""",
    float: """cross_kv_cache_fraction gpu_weights_percent kv_cache_free_gpu_mem_fraction
        lora_cache_gpu_memory_fraction""",
    list: """bad_words force_tokens_dict gpu_device_ids max_attention_window_size medusa_choices
        prefix_tokens_id skip_special_tokens stop_words suffix_tokens_id""",
    dict: "lookahead_decoding sampling vit_processor_args vit_trt_args",
}
TYPES = {key: kind for kind, keys in _BY_TYPE.items() for key in keys.split()}
_WORDS = {
    str: "a word",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a mapping",
}

DEFAULTS: dict[str, Any] = {
    "batch_scheduler_policy": "guaranteed_no_evict",
    "enable_chunked_context": False,
    "enable_context_fmha_fp32_acc": False,
    "enable_kv_cache_reuse": False,
    "gpu_weights_percent": 1.0,
    "kv_cache_free_gpu_mem_fraction": 0.9,
    "kv_cache_host_memory_bytes": 0,
    "kv_cache_onboard_blocks": True,
    "multi_block_mode": True,
}
_SWITCHES = dict.fromkeys(("true", "yes", "y", "on"), True)
_SWITCHES |= dict.fromkeys(("false", "no", "n", "off"), False)
_SYNONYMS = {"inflight_batching": "inflight_fused_batching", "v1": "V1"}


def as_read(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values as yaml-cpp reads them: a number in quotes, or `on`, is converted."""

    def convert(kind: type | None, value: object) -> object:
        if isinstance(value, str) and kind is bool:
            return _SWITCHES.get(value.lower(), value)
        if isinstance(value, str) and kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
        return value

    return {key: convert(TYPES.get(key), value) for key, value in arguments.items()}


def _fits(key: str, value: object) -> bool:
    return type(value) is TYPES[key] or (TYPES[key] is float and type(value) is int)


def in_force(arguments: Mapping[str, Any], key: str) -> Any:
    """Returns the value that GRPS runs with: the key's own if its type fits, or the default."""
    value = arguments.get(key)
    if not _fits(key, value):
        return DEFAULTS.get(key)
    return _SYNONYMS.get(str(value), value) if key == "gpt_model_type" else value


def mistakes(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Yields a sentence for each key or value that GRPS ignores."""
    for key, value in as_read(arguments).items():
        if key not in TYPES:
            near = suggest(str(key), TYPES)
            yield f"GRPS ignores the key '{key}'. {near if near.endswith('?') else 'Remove it.'}"
        elif value is not None and not _fits(key, value):
            yield f"GRPS ignores '{key}: {value}', since it needs {_WORDS[TYPES[key]]}."
