"""Why a candidate is known to fail. A rule sees the settings after `effective`'s overrides, and a
space switches one off by naming it in `skip_checks`. A fact that is unknown is None, and excludes
nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from enginesweep.backends.interface import Job
from enginesweep.backends.tensorrt_llm import effective, extra, loads, memory, options, toolchain
from enginesweep.backends.tensorrt_llm.effective import Case
from enginesweep.core.fields import as_text

_FP8_ACTIVATIONS = ("fp8", "w4a8_awq", "nvfp4")
_INTEGER_FORMATS = ("int8_sq", "int8_wo", "int4_wo", "int4_awq", "w4a8_awq")
_SERVED_BLOCK = effective.DEFAULTS["serve"]["tokens_per_block"]
_NOT_ON_SM_100 = (
    "gemm_swiglu_plugin",
    "fp8_rowwise_gemm_plugin",
    "low_latency_gemm_plugin",
    "low_latency_gemm_swiglu_plugin",
    "bert_context_fmha_fp32_acc",
)


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    """When a candidate breaks it, for the manual."""
    fails: Callable[[Case], object]
    """Anything but False, None, 0 or "" is a failure, and is `{found}` in the reason."""
    reason: str


def _below(c: Case, compute_capability: int) -> bool:
    return c.sm is not None and c.sm < compute_capability


def _on(c: Case, *names: str) -> str:
    return ", ".join(name for name in names if getattr(c, name) not in (False, "disable"))


def _conflict(c: Case) -> str:
    fixed = c.fixed
    return ", ".join(
        f"{name} {as_text(value)}, not {c.asked[name]}"
        for name, value in fixed.items()
        if c.asked.get(name, value) != value
    )


def _extra_arguments(c: Case) -> str | None:
    given, problem = extra.read(c.extra_gpt_manager_benchmark_args)
    twice = [name for name, value in given.items() if c.asked.get(name, value) != value]
    return problem or (f"they contradict the option {twice[0]}" if twice else None)


BOTH = (
    Rule(
        "checkpoint",
        "An option contradicts weights that come quantized or converted.",
        _conflict,
        "the model's weights are made with {found}",
    ),
    Rule(
        "gpu_count",
        "The product of the tensor, pipeline and context parallel sizes exceeds the GPUs.",
        lambda c: c.gpus and c.ranks > c.gpus,
        "it needs {ranks} GPUs, and {hardware} has {gpus}",
    ),
    Rule(
        "fp8_hardware",
        "The format is `fp8` or `w4a8_awq`, below SM 89.",
        lambda c: c.qformat in ("fp8", "w4a8_awq") and _below(c, 89),
        "{qformat} needs compute capability 89, and {hardware} has {sm}",
    ),
    Rule(
        "nvfp4_hardware",
        "The weights or the KV cache are `nvfp4`, below SM 100.",
        lambda c: "nvfp4" in (c.qformat, c.kv_cache_dtype) and _below(c, 100),
        "nvfp4 needs a Blackwell GPU, and {hardware} has compute capability {sm}",
    ),
    Rule(
        "bfloat16_hardware",
        "The type is `bfloat16`, below SM 80. There, an engine for a named GPU gets `float16` "
        "unless `dtype` is set.",
        lambda c: (c.dtype or (c.shape and c.shape.dtype)) == "bfloat16" and _below(c, 80),
        "bfloat16 needs compute capability 80, and {hardware} has {sm}; an engine can have "
        "dtype float16",
    ),
    Rule(
        "tokens_per_block",
        "The block size is no power of two.",
        lambda c: c.tokens_per_block.bit_count() != 1,
        "tokens_per_block {tokens_per_block} is not a power of two",
    ),
    Rule(
        "attention_heads",
        "`tp_size` does not divide the attention heads.",
        lambda c: c.shape and c.shape.heads % c.attention_tp,
        "{shape.heads} attention heads cannot be divided by tp_size {tp_size}",
    ),
    Rule(
        "kv_heads",
        "Of `tp_size` and the KV heads, neither divides the other.",
        lambda c: c.shape and c.shape.kv_heads % c.attention_tp * (c.tp_size % c.shape.kv_heads),
        "{shape.kv_heads} KV heads and tp_size {tp_size}: neither divides the other",
    ),
)
ENGINE = (
    Rule(
        "fp8_kv_cache_hardware",
        "The KV cache is `fp8`, below SM 89.",
        lambda c: c.kv_cache_dtype == "fp8" and _below(c, 89),
        "an engine's fp8 KV cache needs compute capability 89, and {hardware} has {sm}",
    ),
    Rule(
        "pipeline_layers",
        "`pp_size` does not divide the layers.",
        lambda c: c.shape and c.shape.layers % c.pp_size,
        "{shape.layers} layers cannot be divided by pp_size {pp_size}",
    ),
    Rule(
        "nvfp4_kv_cache_engine",
        "The KV cache is `nvfp4`.",
        lambda c: c.kv_cache_dtype == "nvfp4",
        "an nvfp4 KV cache needs TensorRT-LLM 1.x",
    ),
    Rule(
        "blackwell_integers",
        "The weights or the KV cache are INT8 or INT4, on SM 100 to 119.",
        lambda c: (
            100 <= (c.sm or 0) < 120
            and (c.qformat if c.qformat in _INTEGER_FORMATS else c.kv_cache_dtype == "int8")
        ),
        "{hardware} has no INT8 or INT4 kernels (qformat {qformat}, KV cache {kv_cache_dtype})",
    ),
    Rule(
        "blackwell_plugins",
        "A plugin is on that SM 100 lacks.",
        lambda c: c.sm == 100 and _on(c, *_NOT_ON_SM_100),
        "{hardware} does not support {found}",
    ),
    Rule(
        "paged_fmha_fp8_kv_cache",
        "Paged context FMHA has an `fp8` KV cache, but no FP8 activations.",
        lambda c: (
            c.use_paged_context_fmha
            and c.kv_cache_dtype == "fp8"
            and c.qformat not in _FP8_ACTIVATIONS
        ),
        "use_paged_context_fmha with an fp8 KV cache needs fp8, w4a8_awq or nvfp4, not {qformat}",
    ),
    Rule(
        "paged_fmha_int8_kv_cache",
        "Paged context FMHA has an `int8` KV cache.",
        lambda c: c.use_paged_context_fmha and c.kv_cache_dtype == "int8",
        "use_paged_context_fmha does not work with an int8 KV cache",
    ),
    Rule(
        "fp8_context_fmha_format",
        "FP8 attention is on without FP8 activations.",
        lambda c: c.use_fp8_context_fmha and c.qformat not in _FP8_ACTIVATIONS,
        "use_fp8_context_fmha needs FP8 activations, which {qformat} does not have",
    ),
    Rule(
        "fp8_context_fmha_needs_fmha",
        "FP8 attention is on without `context_fmha`.",
        lambda c: c.use_fp8_context_fmha and not c.context_fmha,
        "use_fp8_context_fmha needs context_fmha",
    ),
    Rule(
        "fp8_context_fmha_hardware",
        "FP8 attention is on, below SM 89.",
        lambda c: c.use_fp8_context_fmha and _below(c, 89),
        "use_fp8_context_fmha needs compute capability 89, and {hardware} has {sm}",
    ),
    Rule(
        "swiglu_fused_mlp",
        "A SwiGLU plugin is on without `use_fused_mlp`.",
        lambda c: (
            not c.use_fused_mlp and _on(c, "gemm_swiglu_plugin", "low_latency_gemm_swiglu_plugin")
        ),
        "{found} needs use_fused_mlp",
    ),
    Rule(
        "swiglu_fp8_hopper",
        "`gemm_swiglu_plugin` is on, except for `fp8` on Hopper.",
        lambda c: _on(c, "gemm_swiglu_plugin") and (c.qformat != "fp8" or c.sm not in (None, 90)),
        "gemm_swiglu_plugin needs fp8 weights on a Hopper GPU",
    ),
    Rule(
        "multiple_profiles",
        "`multiple_profiles` stands beside `opt_num_tokens`.",
        lambda c: c.multiple_profiles and c.opt_num_tokens,
        "multiple_profiles cannot be combined with opt_num_tokens",
    ),
    Rule(
        "logits_with_drafts",
        "Context logits are gathered, and there are draft tokens.",
        lambda c: c.gather_context_logits and c.max_draft_len,
        "gather_context_logits and gather_all_token_logits need a max_draft_len of 0",
    ),
    Rule(
        "streamingllm",
        "`streamingllm` is on for a model other than Llama.",
        lambda c: c.streamingllm and c.architecture not in (None, "LlamaForCausalLM"),
        "streamingllm is for Llama only, not {architecture}",
    ),
    Rule(
        "pp_reduce_scatter",
        "`pp_reduce_scatter` is on for a model other than Mixtral.",
        lambda c: c.pp_reduce_scatter and c.architecture not in (None, "MixtralForCausalLM"),
        "pp_reduce_scatter is for Mixtral only, not {architecture}",
    ),
    Rule(
        "strip_plan",
        "`strip_plan` would leave an engine with no weights.",
        lambda c: c.strip_plan,
        "strip_plan leaves an engine with no weights",
    ),
)
SERVE = (
    Rule(
        "serve_formats",
        "The format is `int8_sq`, `int8_wo` or `int4_wo`.",
        lambda c: c.qformat in ("int8_sq", "int8_wo", "int4_wo"),
        "trtllm-serve 1.x cannot load {qformat}; use the engine recipe",
    ),
    Rule(
        "serve_int8_kv_cache",
        "The KV cache is `int8`.",
        lambda c: c.kv_cache_dtype == "int8",
        "trtllm-serve 1.x has no int8 KV cache",
    ),
    Rule(
        "nvfp4_kv_cache_scales",
        "An `nvfp4` KV cache lacks `fp8` weights that are quantized together with it.",
        lambda c: (
            c.kv_cache_dtype == "nvfp4"
            and "kv_cache_dtype" not in c.fixed
            and (c.qformat != "fp8" or "qformat" in c.fixed)
        ),
        "an nvfp4 KV cache needs fp8 weights that are quantized together with it",
    ),
    Rule(
        "serve_kv_cache_hardware",
        "The KV cache is `fp8` below SM 80, or `nvfp4` from SM 120.",
        lambda c: (
            _below(c, 80) if c.kv_cache_dtype == "fp8" else c.kv_cache_dtype and (c.sm or 0) >= 120
        ),
        "{hardware} has no kernels for an {kv_cache_dtype} KV cache",
    ),
    Rule(
        "serve_awq_blackwell",
        "The format is AWQ, from SM 120, or from SM 100 unless `trtllm_version` is 1.3 or later.",
        lambda c: (
            c.qformat in options.AWQ_FORMATS
            and (c.sm or 0) >= (120 if c.release >= (1, 3) else 100)
        ),
        "{hardware} has no {qformat} kernels; compute capability 100 and 103 have them from "
        "trtllm_version 1.3",
    ),
    Rule(
        "serve_dtype",
        "`dtype` is not the model's.",
        lambda c: (
            c.shape
            and c.shape.dtype
            and not c.dtype
            and c.asked.get("dtype", c.shape.dtype) != c.shape.dtype
        ),
        "trtllm-serve ignores dtype {asked[dtype]}, and runs the model's {shape.dtype}",
    ),
    Rule(
        "serve_block_size",
        "`tokens_per_block` is not 32, and `trtllm_version` is 1.0.",
        lambda c: (
            c.release == (1, 0) and c.asked.get("tokens_per_block") not in (None, _SERVED_BLOCK)
        ),
        "trtllm-serve 1.0 has no key for tokens_per_block {tokens_per_block}",
    ),
    Rule(
        "expert_parallel",
        "`ep_size` does not divide both `tp_size` and the model's experts.",
        lambda c: (
            c.ep_size
            and (
                c.tp_size % c.ep_size
                or (c.shape and c.shape.is_params_sure and c.shape.experts % c.ep_size)
            )
        ),
        "ep_size {ep_size} must divide both tp_size and the model's experts",
    ),
)
UNDER_LOAD = (
    Rule(
        "max_seq_len",
        "A workload's longest request exceeds `max_seq_len`.",
        lambda c: c.max_seq_len and c.request_tokens > c.max_seq_len,
        "max_seq_len is {max_seq_len}, and a request of {workload} needs {request_tokens}",
    ),
    Rule(
        "prompt_length",
        "A workload's longest prompt exceeds `max_input_len` without packed FMHA, or "
        "`max_num_tokens` without chunking.",
        lambda c: c.prompt_tokens > c.prompt_limit,
        "{workload} has prompts of {prompt_tokens} tokens, and {prompt_limit_cause} allows "
        "{prompt_limit}",
    ),
    Rule(
        "kv_cache_tokens",
        "A workload's longest request exceeds `max_tokens_in_paged_kvcache`.",
        lambda c: c.request_tokens > (c.max_tokens_in_paged_kvcache or c.request_tokens),
        "max_tokens_in_paged_kvcache is {max_tokens_in_paged_kvcache}, and one request of "
        "{workload} needs {request_tokens}",
    ),
    Rule(
        "memory",
        "A GPU's share of the weights, plus one request's KV cache, exceeds its memory. "
        "Activations are not counted.",
        memory.shortage,
        "it does not fit in the memory of {hardware}: {found}",
    ),
)
BENCHMARK = (
    Rule(
        "runtime_batch_size",
        "`runtime_max_batch_size` is above the engine's.",
        lambda c: (c.runtime_max_batch_size or 0) > c.max_batch_size,
        "the runtime's max_batch_size {runtime_max_batch_size} is above the engine's "
        "{max_batch_size}",
    ),
    Rule(
        "beam_width",
        "`beam_width` is above the engine's.",
        lambda c: c.beam_width > c.max_beam_width,
        "beam_width {beam_width} is above the engine's max_beam_width {max_beam_width}",
    ),
    Rule(
        "streaming",
        "Streaming is on with `V1` batching or with beams.",
        lambda c: c.streaming and (c.batching_type == "V1" or c.beam_width > 1),
        "streaming in {workload} needs batching_type IFB and a beam_width of 1",
    ),
    Rule(
        "emulated_batches",
        "Batches are emulated under a request rate.",
        lambda c: c.static_emulated_batch_size and c.has_rate,
        "static_emulated_batch_size cannot be combined with the request_rate of {workload}",
    ),
    Rule(
        "extra_arguments",
        "An extra argument is one that gptManagerBenchmark lacks, or contradicts an option or the "
        "workload.",
        _extra_arguments,
        "extra_gpt_manager_benchmark_args: {found}",
    ),
)
ALL = (*BOTH, *ENGINE, *SERVE, *UNDER_LOAD, *BENCHMARK)


def _facts(job: Job, case: Case) -> dict[str, Any]:
    hardware = job.hardware
    return {
        "model": job.model,
        "fixed": effective.fixed_by(job),
        "release": toolchain.release(str(job.space.settings.get("trtllm_version") or "")),
        "shape": job.model.shape,
        "hardware": hardware.accelerator if job.space.hardware == "local" else job.space.hardware,
        "sm": hardware.compute_capability,
        "memory_gib": hardware.memory_gib,
        "gpus": hardware.max_devices if hardware.accelerator else None,
        "attention_tp": 1 if getattr(case, "enable_attention_dp", False) else case.tp_size,
    }


def _demands(job: Job, load: loads.Load) -> dict[str, Any]:
    case, prompt, request = load.case, load.prompt_tokens, load.prompt_tokens + load.reply_tokens
    if options.recipe_of(job.space) == "engine":
        limit = loads.longest_prompt_allowed(case)
    else:
        limit = prompt if case.enable_chunked_context else case.max_num_tokens
        request = job.longest_request_tokens  # The quality gate's probes count, too.
    padded = getattr(case, "max_input_len", None) == limit != case.max_num_tokens
    return {
        "workload": load.workload.name,
        "streaming": load.streaming,
        "has_rate": bool(load.workload.request_rate),
        "prompt_tokens": prompt,
        "request_tokens": request,
        "prompt_limit": limit,
        "prompt_limit_cause": "max_input_len" if padded else "max_num_tokens without chunking",
    }


def _broken(job: Job, case: Case, rules: Sequence[Rule], **more: Any) -> Iterator[str]:
    vars(case).update(_facts(job, case), **more)
    for rule in rules:
        if (found := rule.fails(case)) and effective.checks(job, rule.name):
            yield f"{rule.reason.format(found=found, **vars(case))} [{rule.name}]"


def objection(job: Job, built: Mapping[str, Any] | None = None) -> str | None:
    """Says why the candidate is known to fail, ending in the name of the rule."""
    is_engine = options.recipe_of(job.space) == "engine"
    own, under_load = (ENGINE, (*BENCHMARK, *UNDER_LOAD)) if is_engine else (SERVE, UNDER_LOAD)
    if reason := next(_broken(job, effective.case(job, None, built), (*BOTH, *own)), None):
        return reason
    for load in loads.of(job, built):
        if reason := next(_broken(job, load.case, under_load, **_demands(job, load)), None):
            return reason
    return None
