"""The keys and options of a neuron space, and the export that a candidate asks for."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from enginesweep.backends.interface import Job
from enginesweep.backends.neuron.instances import Target
from enginesweep.core.config.space import Options, TypedOptions
from enginesweep.core.fields import Arguments, Count, Section
from enginesweep.core.model import Model

Kind = Literal["decoder", "encoder", "diffusion"]
"""`encoder` stands for every traced transformers model: BERT, T5, Whisper and so on."""

DECODER_TASK = "text-generation"
DECODER_TYPES = (
    "granite",
    "llama",
    "llama4_text",
    "mixtral",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
)
"""The `model_type`s that optimum-neuron 0.4.5 exports for text generation."""
SHAPE = ("batch_size", "sequence_length", "tensor_parallel_size")
_TRACED = (*SHAPE, "task", "auto_cast", "auto_cast_type", "torch_dtype", "height", "width")
EFFECTIVE: dict[Kind, tuple[str, ...]] = {
    "decoder": (*SHAPE, "task"),
    "encoder": _TRACED,
    "diffusion": (*_TRACED, "num_images_per_prompt"),
}
"""The options that change the engine. The exporter takes the others too, and ignores them."""
_DEFAULT_SEQUENCE_LENGTH = 4096
_VLLM_TOKEN_BUDGET = 2048


class Settings(Section):
    toolchain: str | Arguments | None = None
    """`optimum-cli` and its `python3` are in this folder, or run behind this command prefix, such
    as `[docker, run, ...]`. Default: `ENGINESWEEP_OPTIMUM_NEURON`, then `PATH`."""
    target: Target | None = None
    """`hardware: local` compiles for this target. Default: the worker's chip, else `trn1`."""
    cache_repo: Annotated[str, Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")] | None = None
    """This Hub repo has the compiled graphs. Default: `CUSTOM_CACHE_REPO`, else the one saved by
    `optimum-cli neuron cache set`, else `aws-neuron/optimum-neuron-cache`."""
    publish: bool | None = None
    """A trial uploads its compiled graphs to that repo. Default: `ENGINESWEEP_NEURON_PUBLISH`, else
    `false`."""
    skip_checks: tuple[Literal["tensor_parallel", "kv_heads", "memory", "model_type"], ...] = ()
    """These rules do not hold for your SDK, so candidates that break them are tried all the
    same."""


class Choices(TypedOptions):
    batch_size: Count = 1
    """This many requests are served at once."""
    sequence_length: Count | None = None
    """A request has at most this many input and output tokens together. Default: for a decoder
    4,096, or the model's context if that is shorter."""
    tensor_parallel_size: Count = 1
    """One replica takes this many NeuronCores."""
    task: Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]*$")] | None = None
    """The model is exported for this task. Only `text-generation` is benchmarked. Default: by the
    model."""
    auto_cast: Literal["none", "matmul", "all"] | None = None
    """These operations of an encoder or a diffusion model get `auto_cast_type`. Default: the
    exporter's."""
    auto_cast_type: Literal["bf16", "fp16", "tf32"] | None = None
    """The operations that `auto_cast` names get this type. Default: the exporter's."""
    torch_dtype: Literal["bfloat16", "float16", "float32"] | None = None
    """An encoder or a diffusion model is loaded in this type. Default: the exporter's."""
    height: Count | None = None
    """Images have this height. A diffusion model needs it."""
    width: Count | None = None
    """Images have this width. A diffusion model needs it."""
    num_images_per_prompt: Count | None = None
    """A diffusion model makes this many images for each prompt."""


@dataclass(frozen=True)
class Export:
    kind: Kind
    batch_size: int
    sequence_length: int | None
    cores: int
    flags: Options
    """The exporter's flags, without their dashes: the options that count, with their defaults."""


def token_budget(sequence_length: int) -> int:
    """Returns vLLM's max_num_batched_tokens. In 0.4.5, a prompt above it waits for ever."""
    return max(_VLLM_TOKEN_BUDGET, sequence_length)


def kind_of(choices: Choices, model: Model) -> Kind:
    if "model_index.json" in model.files:
        return "diffusion"
    if choices.task == DECODER_TASK or (not choices.task and _generates_text(model)):
        return "decoder"
    if model.architecture:
        return "encoder"
    if choices.height or choices.width:
        return "diffusion"
    return "encoder" if choices.task or choices.auto_cast else "decoder"


def _generates_text(model: Model) -> bool:
    architecture = model.architecture or ""
    # Llama 4 has images as inputs, too, and its text model is what is exported.
    return architecture.endswith(("ForCausalLM", "LMHeadModel")) or (
        model.model_type in DECODER_TYPES and architecture.endswith("ForConditionalGeneration")
    )


def export_of(job: Job) -> Export:
    choices = Choices.model_validate(job.options)
    kind, length = kind_of(choices, job.model), choices.sequence_length
    values = choices.model_dump()
    if kind == "decoder":
        context = job.model.context_tokens or _DEFAULT_SEQUENCE_LENGTH
        length = length or min(_DEFAULT_SEQUENCE_LENGTH, context)
        values |= {"sequence_length": length, "task": DECODER_TASK}
    flags = {name: values[name] for name in EFFECTIVE[kind] if values[name] is not None}
    return Export(kind, choices.batch_size, length, choices.tensor_parallel_size, flags)
