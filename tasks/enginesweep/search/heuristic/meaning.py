"""What the options of any backend mean to the physics. All others are learned from trials alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from enginesweep.core.config.space import Options, Space
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.placeholders import names_in

_NAMES = {
    "tensor": "tp tp_size tensor_parallel tensor_parallel_size tensor_parallelism num_shard",
    "pipeline": "pp pp_size pipeline_parallel pipeline_parallel_size pipeline_parallelism",
    "data": "dp dp_size data_parallel_size cp_size",
    "batch": "max_batch_size batch_size max_num_seqs max_running_requests parallel max_seqs",
    "step_tokens": "max_num_tokens max_num_batched_tokens chunked_prefill_size ctx_tokens "
    "max_batch_prefill_tokens ubatch_size",
    "batch_cap": "runtime_max_batch_size",
    "step_tokens_cap": "runtime_max_num_tokens",
    "weights": "quantization quant qformat quantize quant_algo weight_format",
    "dtype": "dtype torch_dtype",
    "keys": "kv_cache_dtype kv_dtype kv_cache_quant_algo cache_type_k",
    "values": "cache_type_v",
    "memory_share": "gpu_memory_utilization mem_fraction_static cuda_memory_fraction",
    "cache_share": "kv_cache_free_gpu_mem_fraction kv_cache_free_gpu_memory_fraction "
    "free_gpu_memory_fraction",
}
_MEANINGS = {name: meaning for meaning, names in _NAMES.items() for name in names.split()}
PRECISIONS = ("weights", "dtype", "keys", "values")

# The first that matches: bits of a weight with its scales, and the data sheet's unit that it uses.
_FORMATS = (
    (r"fp4", 4.5, "fp4"),
    (r"w4a8", 4.25, "fp8"),
    (r"fp8|e4m3|e5m2", 8, "fp8"),
    (r"w8a8|int8_sq|smooth", 8, "int8"),
    (r"int8|w8a16|eetq", 8, "bf16"),
    (r"int4|w4|nf4|awq|gptq|marlin|bitsandbytes", 4.25, "bf16"),
    (r"(f|fp|float)32", 32, "bf16"),
    (r"(f|fp|float)16|half", 16, "bf16"),
)


@dataclass(frozen=True)
class Source:
    """Where a space gets a figure from: one of its options, or else a constant."""

    option: str | None = None
    value: Scalar = None


def number(value: Scalar) -> float | None:
    """None for what is no positive number, such as `auto` or -1."""
    try:
        found = float(as_text(value))
    except ValueError:
        return None
    return found if 0 < found < 1e18 else None


def precision(value: Scalar) -> tuple[float, str] | None:
    """The bits that a format takes, and the unit that computes in it. None for `auto`."""
    text = as_text(value).lower()
    if gguf := re.match(r"[it]?q(\d)", text):
        return int(gguf[1]) + 0.5, "bf16"
    return next(
        ((bits, unit) for pattern, bits, unit in _FORMATS if re.search(pattern, text)), None
    )


def program(space: Space) -> str:
    """What serves it. Spaces with the same program are expected to be alike."""
    serve = space.settings.get("serve")
    return PurePath(str(serve[0])).name if serve else space.backend


def _source(template: Scalar, space: Space) -> Source:
    named = names_in(as_text(template)) & space.options.keys()
    return Source(option=named.pop()) if len(named) == 1 else Source(value=template)


def _flags(space: Space) -> Iterator[tuple[str, Source]]:
    """`--max-num-seqs {n}` tells what `n` means, and `--tp 4` what no option says."""
    for key in ("build", "serve"):
        words = [as_text(word) for word in space.settings.get(key) or ()]
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word.startswith("--"):
                flag, _, attached = word[2:].partition("=")
                yield flag, _source(attached or following, space)


def sources(space: Space, defaults: Options) -> dict[str, Source]:
    """By meaning. `devices` is missing where it is the product of the parallel sizes."""
    named = [(name, Source(value=value)) for name, value in defaults.items()]
    named += [(name, Source(option=name)) for name in space.options]
    named += _flags(space)
    # In llama.cpp a batch is one of tokens, and it limits a step only through the micro-batch.
    is_llama = re.match(r"llama-(cpp|server)", program(space))
    found = {}
    for name, source in named:
        plain = name.lower().replace("-", "_").rpartition(".")[2]
        if plain in _MEANINGS and not (is_llama and plain == "batch_size"):
            found[_MEANINGS[plain]] = source
    # Unless it says otherwise, a user's own server takes the whole machine. So does any backend
    # that has no parallel size.
    if "serve" in space.settings or "tensor" not in found:
        found["devices"] = _source(space.settings.get("devices"), space)
    return found
