"""The combinations that vLLM refuses as it starts, by the checks in its `config` package (0.32)."""

import math
from collections.abc import Iterator

from enginesweep.backends.server_flags import limits
from enginesweep.backends.server_flags.server import Case

MEMORY_SHARE = 0.92
# The oldest GPUs that a method's kernels run on, as compute capabilities.
_OLDEST_GPU = {"fp8": 75, "awq": 75, "mxfp4": 80, "modelopt": 80, "modelopt_fp4": 75}
_OLDEST_FOR_FP8_CACHE = {"flash_attn": 90, "triton_attn": 89}
_NEED_A_CHECKPOINT = ("awq", "gptq", "modelopt", "compressed-tensors")


def devices(case: Case) -> int:
    kinds = ("tensor", "pipeline", "data", "prefill_context")
    return math.prod(case.count(f"{kind}_parallel_size", 1) for kind in kinds)


def _context_tokens(case: Case) -> int | None:
    """Returns the length that vLLM will insist on. With -1 or auto it takes what fits."""
    if "max_model_len" in case.flags:
        return case.count("max_model_len") or None
    changes_model = {"config", "hf_overrides", "disable_sliding_window"} & case.flags.keys()
    return None if changes_model else case.job.checkpoint.context_tokens


def _scheduling(case: Case) -> Iterator[str]:
    tokens, requests = case.count("max_num_batched_tokens"), case.count("max_num_seqs")
    context, own = _context_tokens(case), case.job.checkpoint.context_tokens
    if 0 < tokens < requests:
        yield f"max_num_batched_tokens {tokens} is below max_num_seqs {requests}"
    if case.flags.get("enable_chunked_prefill") is False and 0 < tokens < (context or 0):
        yield f"without chunked prefill, max_num_batched_tokens {tokens} must reach {context}"
    may_extend = "VLLM_ALLOW_LONG_MAX_MODEL_LEN" in case.environment or any(
        option.startswith(("hf_overrides", "rope_", "config")) for option in case.flags
    )
    if context and own and context > own and not may_extend:
        yield f"max_model_len {context} is above the model's context of {own} tokens"


def _parallelism(case: Case) -> Iterator[str | None]:
    ranks = case.count("tensor_parallel_size", 1)
    yield limits.heads_do_not_divide(case, ranks)
    if case.flags.get("enable_expert_parallel") and limits.is_dense(case):
        yield "enable_expert_parallel needs a model with experts"
    if ranks % case.count("decode_context_parallel_size", 1):
        yield f"decode_context_parallel_size does not divide tensor_parallel_size {ranks}"
    draft = case.mapping("speculative_config").get("draft_tensor_parallel_size")
    if draft not in (None, 1, ranks):
        yield f"draft_tensor_parallel_size is {draft}, and must be 1 or {ranks}"
    yield limits.needs_several_machines(case)


def _precision(case: Case) -> Iterator[str]:
    yield from limits.wrong_checkpoint_format(case, _NEED_A_CHECKPOINT)
    method = case.text("quantization")
    if limits.is_older_than(case, _OLDEST_GPU.get(method, 0)):
        yield f"quantization {method} needs a newer GPU than {case.job.space.hardware}"
    if case.text("dtype") == "bfloat16" and limits.is_older_than(case, 80):
        yield f"dtype bfloat16 needs a newer GPU than {case.job.space.hardware}"
    attention = case.text("attention_backend")
    is_too_old = limits.is_older_than(case, _OLDEST_FOR_FP8_CACHE.get(attention, 0))
    if is_too_old and case.text("kv_cache_dtype").startswith("fp8"):
        yield f"{attention.upper()} has no FP8 KV cache on {case.job.space.hardware}"


def _memory(case: Case) -> str | None:
    """Says why the weights and one request of the full context do not fit, as vLLM demands."""
    ranks, stages = case.count("tensor_parallel_size", 1), case.count("pipeline_parallel_size", 1)
    tokens = _context_tokens(case) or case.job.longest_request_tokens
    parts = stages * case.count("decode_context_parallel_size", 1)
    cache = limits.cache_bytes(case, tokens, ranks, parts)
    request = f"one request of {tokens} tokens (max_model_len)"
    if 0 < (stated := case.count("kv_cache_memory_bytes")) < cache:
        return f"kv_cache_memory_bytes is {stated}, and {request} needs {cache:.0f}"
    share = 1 if stated else case.number("gpu_memory_utilization") or MEMORY_SHARE
    # Data parallel ranks share out the experts, but each has a dense model whole.
    holders = ranks * stages if limits.is_dense(case) else devices(case)
    return limits.memory_shortage(case, share, holders, cache, request)


def objections(case: Case) -> Iterator[str | None]:
    yield from _scheduling(case)
    yield from _parallelism(case)
    yield from _precision(case)
    yield _memory(case)
