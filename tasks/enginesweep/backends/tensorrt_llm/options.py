"""The keys and options of a tensorrt-llm space, under the names of TensorRT Cloud's schema.

An option's default is the toolchain's, and null stands for it. An option holds one scalar, so a
value that is a list has one spelling as text.
"""

import json
import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter

from enginesweep.core.config.space import Space, TypedOptions
from enginesweep.core.errors import suggest
from enginesweep.core.fields import Amount, Arguments, Count, Integer, Number, Section, Word
from enginesweep.core.option_data import as_data

RecipeName = Literal["engine", "serve"]
Format = Literal[
    "full_prec", "fp8", "nvfp4", "int8_sq", "int8_wo", "int4_wo", "int4_awq", "w4a8_awq"
]
AWQ_FORMATS = ("int4_awq", "w4a8_awq")
ENGINE_SERIES = ("0.17", "0.18")
LORA_MODULES = (
    *(f"{at}attn_{part}" for at in ("", "cross_") for part in ("qkv", "q", "k", "v", "dense")),
    *(f"{at}_{part}" for at in ("mlp", "moe") for part in ("h_to_4h", "4h_to_h", "gate", "router")),
)


def _switch(value: Any) -> Any:
    return {"enable": True, "disable": False}.get(value, value) if type(value) is str else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _modules(value: Any) -> Any:
    value = as_data(value)
    names = re.findall(r"[^\s,]+", value) if isinstance(value, str) else value
    if not isinstance(names, list):
        return value
    for name in names:
        if name not in LORA_MODULES:
            raise ValueError(f"unknown module '{name}'. {suggest(str(name), LORA_MODULES)}")
    return " ".join(name for name in LORA_MODULES if name in names) or None


def _tree(value: Any) -> Any:
    if value is None:
        return None
    paths = TypeAdapter(list[list[Annotated[Integer, Field(ge=0)]]])
    try:
        read = paths.validate_json if isinstance(value, str) else paths.validate_python
        tree = read(value)
    except ValueError:
        raise ValueError(f'needs paths such as "[[0], [0, 1]]", but got {value!r:.80}.') from None
    return json.dumps(tree) if tree else None


def _words(value: Any) -> Any:
    if isinstance(value := as_data(value), str):
        value = shlex.split(value)
    return shlex.join(map(str, value)) or None if isinstance(value, list) else value


def _batching(value: Any) -> Any:
    if value == "UIFB":
        raise ValueError("gptManagerBenchmark 0.17 and 0.18 reject UIFB. Write IFB or V1.")
    return value


def _version(value: str) -> str:
    if not re.fullmatch(r"(0\.1[78]|[1-9])(\.\w+)*", value):
        raise ValueError(f"'{value}' is not supported. Write 0.17.0, 0.18.2 or a 1.x version.")
    return value


_Switch = Annotated[bool | None, BeforeValidator(_switch)]
_Natural = Annotated[Integer, Field(ge=0)]
_Share = Annotated[Number, Field(ge=0, le=1)]
_Plugin = Literal["auto", "float16", "float32", "bfloat16", "int32", "disable"] | None
_Fp8Plugin = Literal["fp8", "disable"] | None
_Tree = Annotated[str | None, BeforeValidator(_tree)]


class Checkpoint(Section):
    """What decides the weights. Engines that agree in these share one conversion."""

    dtype: Literal["bfloat16", "float16", "float32"] | None = None
    """The model computes in this type. An engine lowers float32 to float16, and `serve` can have no
    other than the model's. Default: the model's."""
    qformat: Format | None = "full_prec"
    """The weights are quantized to this format."""
    kv_cache_dtype: Literal["int8", "fp8", "nvfp4"] | None = None
    """The KV cache is quantized to this format. Default: not quantized; for `serve`, the
    checkpoint's format if it has one."""
    awq_block_size: Count | None = 128
    """The two AWQ formats quantize in blocks of this size."""
    tp_size: Count | None = 1
    """This is the tensor parallel size."""
    pp_size: Count | None = 1
    """This is the pipeline parallel size."""
    cp_size: Count | None = 1
    """This is the context parallel size."""


class Build(Section):
    """The flags of trtllm-build."""

    max_batch_size: Count | None = 2048
    """This many requests are served at once. With `enable_attention_dp` it holds for each of the
    `tp_size` GPUs, and `concurrency: max_batch_size` counts them all."""
    max_num_tokens: Count | None = 8192
    """One step has at most this many tokens."""
    max_seq_len: Count | None = None
    """A request has at most this many input and output tokens together. Default: the model's
    context."""
    max_input_len: Count | None = 1024
    """A prompt has at most this many tokens. Left out, it is raised to the longest prompt plus 64,
    because GRPS enforces it."""
    opt_num_tokens: Count | None = None
    max_beam_width: Count | None = 1
    tokens_per_block: Count | None = 64
    """A block of the KV cache has this many tokens."""
    max_draft_len: _Natural | None = 0
    max_encoder_input_len: Count | None = 1024
    max_lora_rank: _Natural | None = 64
    max_prompt_embedding_table_size: _Natural | None = 0

    context_fmha: _Switch = True
    remove_input_padding: _Switch = True
    paged_state: _Switch = True
    use_fused_mlp: _Switch = True
    use_paged_context_fmha: _Switch = False
    use_fp8_context_fmha: _Switch = False
    multiple_profiles: _Switch = False
    reduce_fusion: _Switch = False
    user_buffer: _Switch = False
    streamingllm: _Switch = False
    pp_reduce_scatter: _Switch = False
    bert_context_fmha_fp32_acc: _Switch = False

    enable_debug_output: _Switch = False
    fast_build: _Switch = False
    gather_all_token_logits: _Switch = False
    gather_context_logits: _Switch = False
    gather_generation_logits: _Switch = False
    monitor_memory: _Switch = False
    strip_plan: _Switch = False
    weight_sparsity: _Switch = False
    weight_streaming: _Switch = False

    bert_attention_plugin: _Plugin = "auto"
    gpt_attention_plugin: _Plugin = "auto"
    moe_plugin: _Plugin = "auto"
    mamba_conv1d_plugin: _Plugin = "auto"
    nccl_plugin: _Plugin = "auto"
    gemm_plugin: (
        Literal["auto", "float16", "float32", "bfloat16", "int32", "fp8", "nvfp4", "disable"] | None
    ) = "disable"
    fp8_rowwise_gemm_plugin: _Plugin = "disable"
    lora_plugin: _Plugin = "disable"
    gemm_swiglu_plugin: _Fp8Plugin = "disable"
    low_latency_gemm_plugin: _Fp8Plugin = "disable"
    low_latency_gemm_swiglu_plugin: _Fp8Plugin = "disable"

    logits_dtype: Literal["float16", "float32"] | None = "float32"
    lora_ckpt_source: Literal["hf", "nemo"] | None = "hf"
    lora_target_modules: Annotated[str | None, BeforeValidator(_modules)] = None
    """The modules' names are one text with spaces between them, such as `"attn_q attn_v"`."""
    profiling_verbosity: Literal["layer_names_only", "detailed", "none"] | None = "layer_names_only"
    speculative_decoding_mode: (
        Literal[
            "draft_tokens_external",
            "lookahead_decoding",
            "medusa",
            "explicit_draft_tokens",
            "eagle",
        ]
        | None
    ) = None


class Dynamic(Section):
    """The runtime settings that TensorRT Cloud sweeps."""

    enable_chunked_context: _Switch = True
    """Long prompts are split over several steps."""
    scheduler_policy: Annotated[
        Literal["guaranteed_no_evict", "max_utilization", "static_batch"] | None,
        BeforeValidator(_lower),
    ] = "guaranteed_no_evict"
    """The scheduler admits requests to the batch by this policy."""
    multi_block_mode: _Switch = True
    enable_context_fmha_fp32_acc: _Switch = False
    kv_cache_free_gpu_mem_fraction: Annotated[Number, Field(gt=0, lt=1)] | None = 0.9
    """The KV cache takes this share of the free memory."""
    enable_kv_cache_reuse: _Switch = True
    """Requests that share a prefix reuse its KV cache."""
    cuda_graph_mode: _Switch = False
    """Steps run as CUDA graphs."""
    cuda_graph_cache_size: _Natural | None = 0


class Static(Section):
    """The runtime settings that TensorRT Cloud fixes for each profile."""

    batching_type: Annotated[Literal["IFB", "V1"] | None, BeforeValidator(_batching)] = "IFB"
    beam_width: Count | None = 1
    runtime_max_batch_size: Count | None = None
    """The runtime serves this many requests at once. Default: the engine's limit."""
    runtime_max_num_tokens: Count | None = None
    """The runtime puts at most this many tokens in a step. Default: the engine's limit."""
    max_tokens_in_paged_kvcache: Count | None = None
    """The KV cache holds at most this many tokens."""
    max_attention_window: Count | None = None
    sink_token_len: _Natural | None = None
    cross_kv_cache_fraction: _Share | None = None
    kv_host_cache_bytes: _Natural | None = 0
    """Evicted blocks are kept in this many bytes of host memory."""
    kv_dont_onboard_blocks: _Switch = False
    gpu_weights_percent: _Share | None = 1.0
    medusa_choices: _Tree = None
    """The tree is written as JSON text, such as `"[[0], [0, 1]]"`."""
    eagle_choices: _Tree = None
    """The tree is written as JSON text, such as `"[[0], [0, 1]]"`."""
    eagle_posterior_threshold: Amount | None = None
    return_context_logits: _Switch = False
    return_generation_logits: _Switch = False
    extra_gpt_manager_benchmark_args: Annotated[str | None, BeforeValidator(_words)] = None
    """gptManagerBenchmark gets these further arguments, written as they would be typed."""

    warm_up: _Natural | None = 2
    eos_id: Integer | None = -1
    pad_id: Integer | None = None
    temperature: Annotated[Number, Field(ge=0)] | None = None
    random_seed: Integer | None = 420
    enable_exp_delays: _Switch = True
    """A `request_rate` gives Poisson arrivals, and not even ones."""
    static_emulated_batch_size: Count | None = None
    max_prompt_len: Count | None = None
    wait_sleep: _Natural | None = 25
    log_level: Literal["verbose", "info", "warning", "error", "internal_error"] | None = "info"
    log_iteration_data: _Switch = False


class ServeOnly(Section):
    """The settings that 1.x has added."""

    ep_size: Count | None = None
    """The experts are divided among this many of the `tp_size` GPUs. Default: trtllm-serve's."""
    cuda_graph_padding: _Switch = False
    """A batch is padded to the next size that has a CUDA graph."""
    cuda_graph_max_batch_size: Count | None = None
    """Batches up to this size run as CUDA graphs. Default: `max_batch_size`."""
    disable_overlap_scheduler: _Switch = False
    """The host does not prepare a step while the one before it runs."""
    enable_attention_dp: _Switch = False
    """Attention is data parallel, so each of the `tp_size` GPUs has its own requests."""
    attn_backend: Annotated[str, AfterValidator(str.upper)] | None = None
    """Attention runs on these kernels. Default: trtllm-serve's."""
    moe_backend: Annotated[str, AfterValidator(str.upper)] | None = None
    """Experts run on these kernels. Default: trtllm-serve's."""
    allreduce_strategy: Annotated[str, AfterValidator(str.upper)] | None = None
    """The GPUs add up their results by this strategy. Default: trtllm-serve's."""
    num_postprocess_workers: _Natural | None = 0
    """This many further processes turn tokens into responses."""
    stream_interval: Count | None = 1
    """A stream gets one event for this many tokens."""


class Choices(ServeOnly, Static, Dynamic, Build, Checkpoint, TypedOptions):
    # The serve recipe takes any key of trtllm-serve's YAML besides. See `yaml_options`.
    model_config = ConfigDict(extra="allow")


class Profile(Static):
    """How gptManagerBenchmark runs one workload. A setting here replaces the option."""

    streaming: bool = True
    """Replies are streamed. Without that, there are no `ttft` and `tpot` figures."""
    request_ratio: Count | None = None
    """Each user sends this many requests, up to the workload's `requests` in all."""


class Settings(Section):
    recipe: RecipeName | None = None
    """`serve` measures trtllm-serve, and `engine` compiles a TensorRT engine. Default: `engine` if
    `trtllm_version` is 0.17 or 0.18, else `serve`."""
    trtllm_version: Annotated[Word, AfterValidator(_version)] | None = None
    """The worker must have this release, as far as it is spelt out: `1.3` or `1.3.0rc29`. Default:
    any that suits the recipe."""
    toolchain: str | Arguments | None = None
    """TensorRT-LLM's programs are in this `bin` folder, or run behind this command prefix, such as
    `[docker, run, ...]`. Default: `ENGINESWEEP_TENSORRT_LLM`, then `PATH`."""
    source: str | None = None
    """The scripts are in this checkout: TensorRT-LLM's for `engine`, and Model Optimizer's for
    `serve`. Default: `ENGINESWEEP_TENSORRT_LLM_SOURCE`."""
    quantize_python: str | None = None
    """For `serve`, this Python has Model Optimizer and runs `hf_ptq.py`. Default:
    `ENGINESWEEP_MODEL_OPTIMIZER_PYTHON`."""
    trtllm_model_family: str | None = None
    """For `engine`, the converter is in this folder under `examples/`. `quantize.py` does what no
    converter can. Default: by the model."""
    trust_remote_code: bool = False
    """The toolchain may run Python files that come with the model. Most releases run them in any
    case, so without this key `plan` refuses a model whose `auto_map` names such code, by the rule
    `remote_code`."""
    calib_dataset: str | None = None
    """Quantization calibrates on this text. `quantize.py` takes a folder. `hf_ptq.py` takes the
    names that its help lists, and from Model Optimizer 0.43 also a folder or a `.jsonl` file.
    Default: cnn_dailymail, which is downloaded."""
    do_test_run: bool = True
    """For `engine`, the quality gate runs the smoke test."""
    run_summarize_py: bool = True
    """For `engine`, the quality gate runs the ROUGE check."""
    rouge_dataset_dir: str | None = None
    """On a worker with no internet, this folder is a copy of the data set `ccdv/cnn_dailymail`, or
    has one under that path. `plan` warns if the folder is not on its own host."""
    rouge_dir: str | None = None
    """On a worker with no internet, the ROUGE metric's script is at this path."""
    profiles: dict[str, Profile] = {}
    """For `engine`, an entry gives the workload of its name runtime options of its own, and has two
    further keys."""
    picks: bool = False
    """Only TensorRT Cloud's picks can win: one for each quantization and workload."""
    skip_checks: tuple[str, ...] = ()
    """The rules of these names do not hold for your installation, and are switched off."""


def recipe_of(space: Space) -> RecipeName:
    if named := space.settings.get("recipe"):
        return "engine" if named == "engine" else "serve"
    return "engine" if str(space.settings.get("trtllm_version")).startswith("0.") else "serve"


def defaults(*sections: type[Section]) -> dict[str, Any]:
    return {name: field.default for one in sections for name, field in one.model_fields.items()}
