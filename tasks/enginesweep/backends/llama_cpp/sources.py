"""Which of a model's files a candidate starts from."""

import functools
import re
from dataclasses import dataclass
from typing import get_args

from enginesweep.backends.llama_cpp import checkpoint
from enginesweep.backends.llama_cpp.options import (
    NEEDS_IMPORTANCE_MATRIX,
    UNQUANTIZED,
    Quantization,
)
from enginesweep.core.errors import suggest
from enginesweep.core.model import Model

_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_TYPE_IN_NAME = re.compile(
    rf"(?<![A-Z0-9])({'|'.join(get_args(Quantization))}|FP16|FP32)(?![A-Z0-9_])", re.IGNORECASE
)


@dataclass(frozen=True)
class Source:
    files: tuple[str, ...]
    """The shards of a GGUF. Empty if the safetensors are to be converted."""
    quantize_to: str | None = None


class NoSource(Exception):
    pass


def ggufs(model: Model) -> dict[str, tuple[str, ...]]:
    """Returns the model's GGUFs by name, each with its shards. Vision projectors are not models."""
    groups: dict[str, tuple[str, ...]] = {}
    for file in model.files:
        if file.endswith(".gguf") and "mmproj" not in file.lower():
            name = _SHARD.sub("", file)
            groups[name] = (*groups.get(name, ()), file)
    return groups


def safetensors(model: Model) -> list[str]:
    """Returns the checkpoint's files, without other copies such as `consolidated.safetensors`."""
    return [file for file in model.files if re.fullmatch(r"model[\w.-]*\.safetensors", file)]


def _is_convertible(model: Model) -> bool:
    """Tells whether the converter takes the model.

    One with no GGUF has passed `review_model`, or could not be looked at.
    """
    is_llama = model.architecture == checkpoint.ARCHITECTURE and "tokenizer.json" in model.files
    return not ggufs(model) or (is_llama and bool(safetensors(model)))


def _type_of(name: str, model: Model) -> str | None:
    found = _TYPE_IN_NAME.findall(name)
    return model.gguf_type or (re.sub("^FP", "F", found[-1].upper()) if found else None)


@functools.lru_cache(maxsize=256)
def choose(model: Model, quantization: str | None, gguf: str | None) -> Source:
    """Returns a ready GGUF of the wanted type, or else what one can be made from."""
    ready = ggufs(model)
    if gguf is not None and model.commit is None:  # The Hub is out of reach.
        return Source((gguf,))
    if gguf is not None:
        if (name := _SHARD.sub("", gguf)) not in ready:
            raise NoSource(f"the model has no file '{gguf}'. {suggest(gguf, ready)}")
        ready = {name: ready[name]}
    convertible = gguf is None and _is_convertible(model)
    types = {name: _type_of(name, model) for name in ready}
    if quantization is None and convertible:
        return Source(())
    matching = [name for name in ready if quantization in (None, types[name])]
    if len(matching) > 1:
        raise NoSource(
            f"it could mean any of {', '.join(matching)}. Name one with the option 'gguf'"
        )
    if matching:
        return Source(ready[matching[0]])
    if quantization in NEEDS_IMPORTANCE_MATRIX:
        raise NoSource(f"{quantization} needs an importance matrix. Use a model that has it ready")
    if convertible:
        return Source((), quantization)
    # Quantizing what is already quantized loses far more than the type's name says.
    for precise in UNQUANTIZED:
        for name in ready:
            if types[name] == precise:
                return Source(ready[name], quantization)
    have = ", ".join(sorted({kind or name for name, kind in types.items()}))
    raise NoSource(f"the model has no {quantization} file and no unquantized one, only {have}")


def bits(name: str, model: Model) -> int:
    """Returns the bits of a GGUF, also for types that we do not know, such as UD-Q8_K_XL."""
    found = re.findall(r"(?<![A-Z0-9])(?:[IT]?Q|B?F|FP)(\d+)", model.gguf_type or name.upper())
    return int(found[-1]) if found else 0


def most_precise(model: Model) -> dict[str, str]:
    """Returns the option that selects the most precise weights: none for safetensors."""
    if _is_convertible(model):
        return {}
    return {"gguf": max(ggufs(model), key=lambda name: bits(name, model))}
