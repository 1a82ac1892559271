"""The combinations that SGLang refuses or changes as it starts, by `srt/arg_groups` (0.5.23)."""

from collections.abc import Iterator

from enginesweep.backends.server_flags import limits
from enginesweep.backends.server_flags.server import Case

_DRAFT_SHAPE = ("speculative_num_steps", "speculative_eagle_topk", "speculative_num_draft_tokens")
_EAGLE_FAMILY = ("eagle", "eagle3", "nextn", "standalone")
_PAGED_TREE_KERNELS = ("", "flashinfer", "fa3", "triton")
_NEED_A_CHECKPOINT = ("awq", "gptq", "compressed-tensors", "w4afp8", "w8a8_int8", "moe_wna16")
_SPAN_ALL_RANKS = ("deepep", "mooncake", "nixl", "mori", "pplx", "megamoe", "flashinfer")


def devices(case: Case) -> int:
    replicas = 1 if case.flags.get("enable_dp_attention") else case.count("dp_size", 1)
    return case.count("tp_size", 1) * case.count("pp_size", 1) * replicas


def _attention_ranks(case: Case) -> int:
    """Returns `--attn-dp-size N`, whose older form is `--dp-size N --enable-dp-attention`."""
    ranks = case.count("attn_dp_size", 1)
    is_old_form = ranks == 1 and case.flags.get("enable_dp_attention")
    return case.count("dp_size", 1) if is_old_form else ranks


def without_effect(case: Case) -> list[str]:
    """Returns the options that this candidate's server never reads."""
    if (method := case.text("speculative_algorithm")) or "config" in case.flags:
        return ["speculative_eagle_topk"] if method == "ngram" else []
    return [option for option in case.flags if option.startswith("speculative_")]


def _parallelism(case: Case) -> Iterator[str | None]:
    ranks, groups = case.count("tp_size", 1), _attention_ranks(case)
    experts = case.count("ep_size", 1)
    if case.count("attn_dp_size") > 1 and case.count("dp_size") > 1:
        yield "attn_dp_size above 1 cannot be combined with replicas (dp_size)"
    if ranks % groups:
        yield f"attention DP of {groups} does not divide tp_size {ranks}"
    yield limits.heads_do_not_divide(case, max(1, ranks // groups // case.count("attn_cp_size", 1)))
    if case.flags.get("enable_dp_lm_head") and groups == 1 and case.is_option("enable_dp_lm_head"):
        yield "enable_dp_lm_head needs attention DP (attn_dp_size)"
    if ranks % experts:
        yield f"ep_size {experts} does not divide tp_size {ranks}"
    if experts > 1 and limits.is_dense(case):
        yield "ep_size above 1 needs a model with experts"
    if case.text("moe_runner_backend") == "flashinfer_cutlass" and experts not in (1, ranks):
        yield f"flashinfer_cutlass needs an ep_size of 1 or {ranks}"
    exchange = case.text("moe_a2a_backend")
    if exchange.startswith(_SPAN_ALL_RANKS) and case.is_option("ep_size") and experts != ranks:
        yield f"with moe_a2a_backend {exchange}, SGLang would raise ep_size {experts} to {ranks}"
    if case.count("moe_dense_tp_size", 1) not in (1, ranks):
        yield f"moe_dense_tp_size must be 1 or {ranks}"


def _scheduling(case: Case) -> Iterator[str]:
    groups, page = _attention_ranks(case), case.count("page_size", 1)
    chunk, requests = case.count("chunked_prefill_size"), case.count("max_running_requests")
    if not case.text("chunked_prefill_size").removeprefix("-").isdecimal() and chunk:
        yield f"chunked_prefill_size takes only a plain number, such as {chunk}"
    if chunk % (page * groups):
        each = f" for each of {groups} attention ranks" if groups > 1 else ""
        yield f"chunked_prefill_size {chunk} is not a whole number of pages of {page}{each}"
    if 0 < requests < groups:
        yield f"max_running_requests {requests} leaves none to each of {groups} attention ranks"
    if case.flags.get("enable_hierarchical_cache") and case.flags.get("disable_radix_cache"):
        yield "enable_hierarchical_cache needs the radix cache"
    if case.flags.get("enable_torch_compile") and case.flags.get("disable_cuda_graph_padding"):
        yield "enable_torch_compile cannot be combined with disable_cuda_graph_padding"


def _context(case: Case) -> Iterator[str]:
    asked, own = case.count("context_length"), case.job.checkpoint.context_tokens
    may_extend = "json_model_override_args" in case.flags or (
        "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN" in case.environment
    )
    if own and asked > own and not may_extend:
        yield f"context_length {asked} is above the model's context of {own} tokens"
    if 0 < (pool := case.count("max_total_tokens")) < case.job.longest_request_tokens:
        yield f"max_total_tokens is {pool}, and a request needs {case.job.longest_request_tokens}"


def _speculation(case: Case) -> Iterator[str]:
    if not (method := case.text("speculative_algorithm")):
        return
    if "SGLANG_SIMULATE_ACC_LEN" in case.environment:
        yield "SGLANG_SIMULATE_ACC_LEN fakes accepted drafts, and corrupts the output"
    if method in ("ngram", "standalone") and _attention_ranks(case) > 1:
        yield f"{method.upper()} speculation cannot be combined with attention DP"
    if case.count("pp_size") > 1 and "SGLANG_ENABLE_PP_SPEC" not in case.environment:
        yield "speculation cannot be combined with pp_size above 1"
    if method not in _EAGLE_FAMILY or case.flags.get("speculative_adaptive"):
        return
    steps, width, tokens = map(case.count, _DRAFT_SHAPE)
    if (steps or width or tokens) and not (steps and width):
        yield f"{method.upper()} needs {_DRAFT_SHAPE[0]} and {_DRAFT_SHAPE[1]} together, or neither"
    if width == 1 and case.is_option(_DRAFT_SHAPE[2]) and tokens != steps + 1:
        yield f"with a top-k of 1, SGLang would change {_DRAFT_SHAPE[2]} {tokens} to {steps + 1}"
    kernel = case.text("attention_backend")
    is_paged = kernel == "trtllm_mha" or case.count("page_size") > 1
    if width > 1 and is_paged and kernel not in _PAGED_TREE_KERNELS:
        yield f"attention_backend {kernel} needs a {_DRAFT_SHAPE[1]} of 1"


def _precision(case: Case) -> Iterator[str]:
    yield from limits.wrong_checkpoint_format(case, _NEED_A_CHECKPOINT)
    kernel = case.text("attention_backend")
    if kernel == "trtllm_mha" and limits.is_older_than(case, 90):
        yield f"attention_backend trtllm_mha needs a newer GPU than {case.job.space.hardware}"
    is_e5m2 = case.text("kv_cache_dtype") == "fp8_e5m2"
    if kernel == "fa3" and is_e5m2 and case.is_option("attention_backend"):
        yield "fa3 has no fp8_e5m2 KV cache, so SGLang would run triton in its place"


def _memory(case: Case) -> str | None:
    """Says why the weights and the longest request do not fit, if they do not.

    Unlike vLLM, SGLang starts with a cache that is shorter than the model's context.
    """
    ranks, stages = case.count("tp_size", 1), case.count("pp_size", 1)
    tokens, parts = case.job.longest_request_tokens, stages * case.count("dcp_size", 1)
    cache = limits.cache_bytes(case, tokens, max(1, ranks // _attention_ranks(case)), parts)
    share = case.number("mem_fraction_static") or 1
    request = f"one request of {tokens} tokens"
    return limits.memory_shortage(case, share, ranks * stages, cache, request)


def objections(case: Case) -> Iterator[str | None]:
    if case.job.hardware.family == "neuron":
        yield "SGLang does not run on Trainium or Inferentia"
    yield limits.needs_several_machines(case)
    if "config" in case.flags:  # The file may hold any flag that the rules take for left out.
        return
    yield from _parallelism(case)
    yield from _scheduling(case)
    yield from _context(case)
    yield from _speculation(case)
    yield from _precision(case)
    yield _memory(case)
