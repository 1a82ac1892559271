"""The keys of a llama-cpp space, and its options, named after llama-server's long flags."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from enginesweep.core.config.space import TypedOptions
from enginesweep.core.fields import Arguments, Count, Integer, Section, as_text

# llama-quantize also knows IQ1, IQ2, IQ3_XXS, IQ3_XS and Q2_K_S, but only makes them from an
# importance matrix. They can be served if the model has them ready.
NEEDS_IMPORTANCE_MATRIX = (
    "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "IQ3_XXS", "IQ3_XS", "Q2_K_S",
)  # fmt: skip
UNQUANTIZED = ("F32", "BF16", "F16")
Quantization = Literal[
    "F32", "BF16", "F16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S",
    "Q4_1", "Q4_0", "IQ4_XS", "IQ4_NL", "Q3_K_L", "Q3_K_M", "Q3_K_S", "IQ3_M", "IQ3_S", "IQ3_XS",
    "IQ3_XXS", "Q2_K", "Q2_K_S", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", "TQ2_0",
    "TQ1_0", "MXFP4_MOE",
]  # fmt: skip


def _upper(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _switch(value: Any) -> Any:
    word = as_text(value).strip().lower()
    return {"true": "on", "yes": "on", "false": "off", "no": "off"}.get(word, word)


CacheType = Annotated[
    Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"],
    BeforeValidator(_lower),
]
_Flash = Literal["on", "off", "auto"]


class Settings(Section):
    toolchain: str | Arguments | None = None
    """llama.cpp's programs are in this folder, or run behind this command prefix, such as `[docker,
    run, ...]`. Default: `ENGINESWEEP_LLAMA_CPP`, then `PATH`, then conda-forge's build."""


class Choices(TypedOptions):
    quantization: Annotated[Quantization, BeforeValidator(_upper)] | None = None
    """The weights have this type. Default: as the model has them."""
    gguf: str | None = None
    """The model's GGUF file of this name is used. Give it where `quantization` cannot tell the
    files apart."""
    parallel: Count = 4
    """The server has this many slots, and so works on as many requests at once."""
    ctx_size: Count | None = None
    """All slots together have a context of this many tokens. Default: 4,096 a slot; more if a
    workload needs it, and less if the model has less."""
    batch_size: Count = 2048
    """One step has at most this many tokens."""
    ubatch_size: Count = 512
    """A micro-batch has at most this many tokens. Left out, it is lowered to a smaller
    `batch_size`."""
    threads: Annotated[Integer, Field(ge=-1)] = -1
    """The server uses this many CPU threads. -1 leaves the choice to llama.cpp."""
    flash_attn: Annotated[
        _Flash, BeforeValidator(_switch, json_schema_input_type=_Flash | bool)
    ] = "auto"
    """This switch turns flash attention on or off, or leaves it to llama.cpp."""
    cache_type_k: CacheType = "f16"
    """The KV cache's keys have this type."""
    cache_type_v: CacheType = "f16"
    """The KV cache's values have this type."""
    cache_ram: Annotated[Integer, Field(ge=-1)] = 0
    """The prompts of earlier requests are kept in this many MiB of host memory. -1 sets no
    limit."""
    gpu_layers: Annotated[
        str,
        Field(pattern=r"^(auto|all|\d+)$"),
        BeforeValidator(
            lambda value: _lower(as_text(value)),
            json_schema_input_type=int | Literal["auto", "all"],
        ),
    ] = "auto"
    """This many layers go to the GPU, if the toolchain was built for one."""
