"""Reads the values of the options that the physics knows. All others are learned from trials."""

import re
from dataclasses import dataclass

from enginesweep.core.config.space import Space
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.model import Model
from enginesweep.core.option_roles import DRAFTING
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.core.placeholders import names_in
from enginesweep.search.interface import SpaceDescription

_NO_PHYSICS = (
    Role.QUANTIZATION_BLOCK,
    Role.OTHER_PRECISION,
    Role.CHUNKED_PREFILL,
    Role.PREFIX_CACHE,
)
ROUGHLY_KNOWN = (
    *DRAFTING,
    Role.CONTEXT_LENGTH,
    Role.EXPERT_PARALLEL,
    Role.THREADS,
    Role.ATTENTION_DATA_PARALLEL,
    Role.ATTENTION_RANKS,
    Role.CUDA_GRAPHS,
    Role.EAGER,
    Role.CUDA_GRAPH_BATCH_SIZE,
    Role.CUDA_GRAPH_PADDING,
    Role.STREAM_INTERVAL,
    Role.POSTPROCESS_WORKERS,
)
"""The physics gives these a first guess, which trials overrule as freely as for unknown options."""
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
_SWITCHES = dict.fromkeys(("true", "on", "yes", "enabled", "1"), True)
_SWITCHES |= dict.fromkeys(("false", "off", "no", "disabled", "0", "none"), False)
_LOOKS_UP_DRAFTS = re.compile(r"n.?gram|lookup|suffix|lookahead", re.IGNORECASE)
_DRAFT_TOKENS = re.compile(
    r"(?:num_speculative_tokens|max_draft_len|num_nextn_predict_layers)\W+(\d+)"
)


@dataclass(frozen=True)
class Source:
    """Where a space gets a figure from: one of its options, or else a constant."""

    option: str | None = None
    value: Scalar = None


def number(value: Scalar) -> float | None:
    """Returns the value as a positive number, or None for one such as `auto` or -1."""
    try:
        found = float(as_text(value))
    except ValueError:
        return None
    return found if 0 < found < 1e18 else None


def switch(value: Scalar) -> bool | None:
    """Returns whether it is on, or None for a value that does not say."""
    return _SWITCHES.get(as_text(value).lower())


def speculates(value: Scalar) -> bool:
    """Returns whether a value of SPECULATION turns it on."""
    return (
        as_text(value).lower() not in ("null", "", "{}", "default") and switch(value) is not False
    )


def has_draft_model(value: Scalar) -> bool:
    """Returns whether a value of SPECULATION computes its drafts, and does not look them up."""
    return not _LOOKS_UP_DRAFTS.search(as_text(value))


def draft_tokens(value: Scalar) -> int:
    """Returns the length of a draft that a mapping for SPECULATION states, or else 0."""
    found = _DRAFT_TOKENS.search(as_text(value))
    return int(found[1]) if found else 0


def precision(value: Scalar) -> tuple[float, str] | None:
    """Returns the bits of a format and the unit that computes in it, or None for `auto`."""
    text = as_text(value).lower()
    if gguf := re.search(r"(?:^|[-.])[it]?q(\d)", text):
        return int(gguf[1]) + 0.5, "bf16"
    return next(
        ((bits, unit) for pattern, bits, unit in _FORMATS if re.search(pattern, text)), None
    )


def checkpoint_bits(model: Model) -> float | None:
    """Returns the mean bits of weights that come quantized, with their scales."""
    if model.is_quantized and model.checkpoint_bytes and model.shape:
        return 8 * model.checkpoint_bytes / model.shape.params
    named = (precision(model.quantization) or (None,))[0]
    if (bits := model.weight_bits) and not (named and named < bits + 1):
        return bits + 0.5 * (bits < 8)
    return named


def _source(template: Scalar, space: Space) -> Source:
    named = names_in(as_text(template)) & space.options.keys()
    return Source(option=named.pop()) if len(named) == 1 else Source(value=template)


def sources(space: Space, described: SpaceDescription) -> dict[str, Source]:
    """Returns the source of each role that the physics knows, of which the last one set counts."""
    found: dict[str, Source] = {}
    for name, role in described.roles.items():
        implied = described.implied_settings.get(name)
        if role in _NO_PHYSICS or (role in found and name not in space.options and implied is None):
            continue
        found[role] = Source(option=name) if name in space.options else _source(implied, space)
    if Role.TENSOR_PARALLEL not in found:  # With no parallel size, it takes the whole machine.
        found.setdefault(Role.DEVICES, Source())
    return found
