"""The settings that a candidate really gets. TensorRT-LLM changes many with only a warning, so
candidates that differ on paper can be one engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from enginesweep.backends.interface import Job
from enginesweep.backends.tensorrt_llm import extra, options, serve_config, yaml_options
from enginesweep.core.config.space import Options

CHECKPOINT = options.defaults(options.Checkpoint)
BUILD = options.defaults(options.Build)
DEFAULTS: dict[options.RecipeName, dict[str, Any]] = {
    "engine": CHECKPOINT | BUILD | options.defaults(options.Dynamic, options.Static),
    "serve": serve_config.DEFAULTS,
}
_FORMATS = {
    "FP8": "fp8",
    "NVFP4": "nvfp4",
    "W4A16_AWQ": "int4_awq",
    "W4A8_AWQ": "w4a8_awq",
    "W8A16": "int8_wo",
    "W4A16": "int4_wo",
}
FUSING = ("LlamaForCausalLM", "Gemma2ForCausalLM", "MedusaForCausalLM")
_LATENT_ATTENTION = ("Deepseek", "Kimi", "GlmMoeDsa", "MistralLarge3")
_MLA_WITH_ALL_FEATURES = (None, 90, 100, 103, 120)
_TEMPLATE_TOKENS = 64
_RUNTIME = options.Static.model_fields.keys()
_OF_THE_REQUESTS = (
    "warm_up",
    "eos_id",
    "pad_id",
    "temperature",
    "random_seed",
    "enable_exp_delays",
    "static_emulated_batch_size",
    "max_prompt_len",
    "wait_sleep",
    "log_level",
    "log_iteration_data",
)
SERVERS_OWN = [
    name for name in (*options.Dynamic.model_fields, *_RUNTIME) if name not in _OF_THE_REQUESTS
]
"""The runtime settings that a server must have to be what was measured."""


class Case(SimpleNamespace):
    """What a rule looks at: every setting by its name, and facts such as `architecture`."""


@dataclass(frozen=True)
class Override:
    name: str
    summary: str
    """What changes and when, for the manual."""
    when: Callable[[Case], object]
    changes: Callable[[Case], Options]


BY_BUILDER = (
    Override(
        "reduce_fusion",
        "`reduce_fusion` is turned off with a `tp_size` of 1, with a pipeline, or outside Llama, "
        "Gemma 2 and Medusa.",
        lambda c: c.tp_size == 1 or c.pp_size > 1 or c.architecture not in (None, *FUSING),
        lambda c: {"reduce_fusion": False},
    ),
    Override(
        "user_buffer",
        "`user_buffer` is turned off without `reduce_fusion`.",
        lambda c: not c.reduce_fusion,
        lambda c: {"user_buffer": False},
    ),
    Override(
        "fp8_context_fmha_forced",
        "FP8 attention is turned on for paged context FMHA with an `fp8` KV cache.",
        lambda c: c.use_paged_context_fmha and c.kv_cache_dtype == "fp8",
        lambda c: {"use_fp8_context_fmha": True},
    ),
    Override(
        "nvfp4_gemm_plugin",
        "`gemm_plugin` becomes `nvfp4` for that format, unless you disable it.",
        lambda c: c.qformat == "nvfp4" and c.asked.get("gemm_plugin") != "disable",
        lambda c: {"gemm_plugin": "nvfp4"},
    ),
    Override(
        "nccl_plugin",
        "`nccl_plugin` follows `dtype` on several GPUs, and is disabled on one.",
        lambda c: True,
        lambda c: {"nccl_plugin": (c.dtype or "auto") if c.ranks > 1 else "disable"},
    ),
    Override(
        "paged_state",
        "`paged_state` is turned off outside Mamba and RecurrentGemma.",
        lambda c: not (c.architecture or "").startswith(("Mamba", "RecurrentGemma")),
        lambda c: {"paged_state": False},
    ),
    Override(
        "gather_all_token_logits",
        "`gather_all_token_logits` is taken for the two other `gather` switches.",
        lambda c: c.gather_all_token_logits,
        lambda c: {
            "gather_all_token_logits": False,
            "gather_context_logits": True,
            "gather_generation_logits": True,
        },
    ),
    Override(
        "max_input_len_lowered",
        "`max_input_len` is capped at `max_seq_len`.",
        lambda c: c.max_seq_len and c.max_input_len > c.max_seq_len,
        lambda c: {"max_input_len": c.max_seq_len},
    ),
    Override(
        "opt_num_tokens_default",
        "`opt_num_tokens` defaults to the batch size times the beams.",
        lambda c: c.remove_input_padding and not (c.opt_num_tokens or c.multiple_profiles),
        lambda c: {"opt_num_tokens": c.max_batch_size * c.max_beam_width},
    ),
    Override(
        "max_num_tokens_padded",
        "For padded input, `max_num_tokens` becomes the batch size times `max_seq_len`.",
        lambda c: c.max_seq_len and not c.remove_input_padding,
        lambda c: {"max_num_tokens": c.max_batch_size * c.max_seq_len},
    ),
    Override(
        "max_num_tokens_lowered",
        "`max_num_tokens` is capped at the batch size times `max_seq_len`.",
        lambda c: c.max_seq_len and c.max_num_tokens > c.max_batch_size * c.max_seq_len,
        lambda c: {"max_num_tokens": c.max_batch_size * c.max_seq_len},
    ),
    Override(
        "max_num_tokens_raised",
        "`max_num_tokens` is raised to one block, or without FMHA to one prompt.",
        lambda c: c.remove_input_padding,
        lambda c: {
            "max_num_tokens": max(
                c.max_num_tokens, c.tokens_per_block if c.context_fmha else c.max_input_len
            )
        },
    ),
    Override(
        "opt_num_tokens_lowered",
        "`opt_num_tokens` is capped at `max_num_tokens`.",
        lambda c: c.remove_input_padding and (c.opt_num_tokens or 0) > c.max_num_tokens,
        lambda c: {"opt_num_tokens": c.max_num_tokens},
    ),
    Override(
        "speculative_lengths",
        "`max_seq_len` and `max_num_tokens` get room for draft tokens.",
        lambda c: c.speculative_decoding_mode,
        lambda c: {
            "max_seq_len": c.max_seq_len and c.max_seq_len + c.max_draft_len,
            "max_num_tokens": max(c.max_num_tokens, c.max_batch_size * (c.max_draft_len + 1)),
        },
    ),
)
AT_LOAD = (
    Override(
        "paged_context_features",
        "Chunking and KV reuse are turned off without `use_paged_context_fmha`.",
        lambda c: not c.use_paged_context_fmha,
        lambda c: {"enable_chunked_context": False, "enable_kv_cache_reuse": False},
    ),
    Override(
        "reuse_with_context_logits",
        "KV reuse is turned off with context logits.",
        lambda c: c.gather_context_logits,
        lambda c: {"enable_kv_cache_reuse": False},
    ),
    Override(
        "runtime_max_num_tokens_ignored",
        "A `runtime_max_num_tokens` that is not below the engine's is ignored.",
        lambda c: (c.runtime_max_num_tokens or 0) >= c.max_num_tokens,
        lambda c: {"runtime_max_num_tokens": None},
    ),
    Override(
        "runtime_max_batch_size_equal",
        "A `runtime_max_batch_size` that equals the engine's is ignored.",
        lambda c: c.runtime_max_batch_size == c.max_batch_size,
        lambda c: {"runtime_max_batch_size": None},
    ),
    Override(
        "cuda_graph_cache_size",
        "`cuda_graph_cache_size` is ignored while CUDA graphs are off.",
        lambda c: not c.cuda_graph_mode,
        lambda c: {"cuda_graph_cache_size": 0},
    ),
)
WHEN_SERVED = (
    Override(
        "cuda_graph_config",
        "The settings of CUDA graphs are ignored while those are off.",
        lambda c: not c.cuda_graph_mode,
        lambda c: {"cuda_graph_padding": False, "cuda_graph_max_batch_size": None},
    ),
    Override(
        "cuda_graph_max_batch_size",
        "CUDA graphs would stop at batches of 128, so enginesweep writes `max_batch_size` unless "
        "the space gives sizes.",
        lambda c: c.cuda_graph_mode,
        lambda c: {
            "cuda_graph_max_batch_size": None
            if getattr(c, serve_config.GRAPH_SIZES, None)
            else c.cuda_graph_max_batch_size or c.max_batch_size
        },
    ),
    Override(
        "flashinfer_reuse",
        "KV reuse is turned off with the FLASHINFER backend.",
        lambda c: (c.attn_backend or "").startswith("FLASHINFER"),
        lambda c: {"enable_kv_cache_reuse": False},
    ),
    Override(
        "flash_mla_blocks",
        "Latent attention, as in DeepSeek, uses blocks of 64 tokens on SM 90.",
        lambda c: c.is_mla and c.sm == 90 and c.attn_backend in (None, "TRTLLM"),
        lambda c: {"tokens_per_block": 64},
    ),
    Override(
        "mla_features",
        "Latent attention has KV reuse and chunking only on SM 90, 100, 103 and 120.",
        lambda c: c.is_mla and c.sm not in _MLA_WITH_ALL_FEATURES,
        lambda c: {"enable_kv_cache_reuse": False, "enable_chunked_context": False},
    ),
    Override(
        "dtype_ignored",
        "`dtype` is taken from the model's `config.json`.",
        lambda c: True,
        lambda c: {"dtype": None},
    ),
)


def format_of(algorithm: str | None) -> str:
    """Returns the `qformat` that makes a checkpoint's algorithm, or else that name itself."""
    if algorithm and algorithm.startswith("W8A8_SQ"):
        return "int8_sq"
    return _FORMATS.get(algorithm, algorithm.lower()) if algorithm else "full_prec"


def fixed_by(job: Job) -> Options:
    """Returns the options that the model's weights have already decided."""
    model = job.model
    quantized: Options = {"qformat": format_of(model.quantization)} if model.quantization else {}
    if model.trtllm_checkpoint:
        return {"qformat": "full_prec"} | quantized | model.trtllm_checkpoint
    if model.kv_cache_quantization and options.recipe_of(job.space) == "serve":
        quantized["kv_cache_dtype"] = model.kv_cache_quantization.lower()
    return quantized


def lacks_the_models_dtype(job: Job) -> bool:
    """Tells whether the GPU lacks it. `local` never does, so that all its workers agree."""
    is_old = job.space.hardware != "local" and (job.hardware.compute_capability or 80) < 80
    return is_old and job.model.shape is not None and job.model.shape.dtype == "bfloat16"


def asked(job: Job, workload: str | None = None) -> Options:
    """Returns what the sweep file says, without the nulls.

    An engine for a GPU with no bfloat16 gets float16.
    """
    profile = job.space.settings.get("profiles", {}).get(workload, {})
    own = job.options | {name: value for name, value in profile.items() if name in _RUNTIME}
    if options.recipe_of(job.space) == "serve":
        own = yaml_options.expanded(own)
    elif own.get("dtype") is None and lacks_the_models_dtype(job):
        own["dtype"] = "float16"
    return {name: value for name, value in own.items() if value is not None}


def checks(job: Job, rule: str) -> bool:
    return rule not in job.space.settings.get("skip_checks", ())


def _from_the_model(job: Job, wanted: Options) -> Options:
    if options.recipe_of(job.space) == "serve":
        return {}
    dtype = job.model.shape.dtype if job.model.shape else None
    found: Options = {
        "dtype": "float16" if dtype == "float32" else dtype,
        "max_seq_len": job.model.context_tokens,
    }
    # TensorRT-LLM mostly ignores this limit, but GRPS refuses every prompt above it.
    prompt = max(job.plan.prompt_tokens.values()) if job.plan else 0
    if prompt + _TEMPLATE_TOKENS > BUILD["max_input_len"]:
        context = int(wanted.get("max_seq_len") or job.model.context_tokens or 2 * prompt)
        found["max_input_len"] = max(prompt, min(prompt + _TEMPLATE_TOKENS, context - 1))
    return found


def case(job: Job, workload: str | None = None, built: Mapping[str, Any] | None = None) -> Case:
    """Returns what the rules see.

    `built`, from an engine's config.json, replaces what was expected.
    """
    recipe, wanted = options.recipe_of(job.space), asked(job, workload)
    given = extra.read(str(wanted.get(extra.OPTION) or ""))[0]
    values = DEFAULTS[recipe] | _from_the_model(job, wanted) | wanted | given | fixed_by(job)
    found = Case(**values)
    found.asked, found.architecture = wanted, job.model.architecture
    context_ranks = values.get("cp_size") or values.get("context_parallel_size") or 1
    found.ranks = found.tp_size * found.pp_size * context_ranks
    if found.qformat not in options.AWQ_FORMATS:
        found.awq_block_size = None

    def apply(overrides: tuple[Override, ...]) -> None:
        for override in overrides:
            if override.when(found) and checks(job, override.name):
                vars(found).update(override.changes(found))

    if recipe == "serve":
        found.sm = job.hardware.compute_capability
        found.is_mla = (job.model.architecture or "").startswith(_LATENT_ATTENTION)
        apply(WHEN_SERVED)
        return found
    apply(BY_BUILDER)
    vars(found).update(built or {})
    apply(AT_LOAD)
    return found


def settings(job: Job, built: Mapping[str, Any] | None = None) -> Options:
    """Returns the settings in force. One that differs by workload is the first's, and is named."""
    names = DEFAULTS[options.recipe_of(job.space)]
    if options.recipe_of(job.space) == "serve":
        values = vars(case(job))
        trust = bool(job.space.settings.get("trust_remote_code"))
        named = {name: values[name] for name in names}
        return yaml_options.expanded(job.options) | named | {"trust_remote_code": trust}
    has_profiles = job.plan and job.space.settings.get("profiles")
    workloads = [w.name for w in job.plan.sweep.workloads] if job.plan and has_profiles else [None]
    first, *others = (vars(case(job, workload, built)) for workload in workloads)
    differing = [name for name in SERVERS_OWN if any(first[name] != o[name] for o in others)]
    found = job.env_options | {name: first[name] for name in names}
    return found | {"per_workload": " ".join(differing) or None}
