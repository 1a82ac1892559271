"""Which checkpoints the built-in converter understands.

It refuses all that it is not sure of: a wrong conversion still loads, and only talks nonsense.
"""

from typing import Any

ARCHITECTURE = "LlamaForCausalLM"
CONVERTER_VERSION = 1
"""Part of an engine's key. Raise it when the converter's output changes."""

_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The steps by which a byte-level tokenizer splits text, and llama.cpp's name for them.
_SPLITTERS = {
    ("digits", "words"): "smollm",
    (_LLAMA3_SPLIT, "bytes"): "llama-bpe",
    ("words",): "gpt-2",
}


class Unsupported(Exception):
    pass


def rope_of(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the rotary embedding's parameters, from a config of transformers 5 or earlier."""
    rope = {"rope_theta": config.get("rope_theta", 10000.0)}
    rope |= config.get("rope_parameters") or config.get("rope_scaling") or {}
    return rope | {"rope_type": rope.get("rope_type") or rope.get("type") or "default"}


def check_config(config: dict[str, Any]) -> None:
    if (architectures := config.get("architectures")) != [ARCHITECTURE]:
        found = ", ".join(architectures or ["not stated in config.json"])
        raise Unsupported(f"its architecture is {found}, and only {ARCHITECTURE} is built in")
    if config.get("quantization_config"):
        raise Unsupported("its weights are already quantized")
    if (activation := config.get("hidden_act", "silu")) != "silu":
        raise Unsupported(f"its activation is {activation}, not silu")
    if (rope_type := rope_of(config)["rope_type"]) not in ("default", "linear", "llama3"):
        raise Unsupported(f"it uses {rope_type} rope scaling")
    if config.get("rope_interleaved"):
        raise Unsupported("its rotary embedding is interleaved")


def _step_name(step: dict[str, Any]) -> str:
    if step["type"] == "Digits" and step.get("individual_digits"):
        return "digits"
    if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
        return "words" if step.get("use_regex", True) else "bytes"
    if step["type"] == "Split" and step.get("behavior") == "Isolated" and not step.get("invert"):
        return str(step["pattern"].get("Regex"))
    return str(step["type"])


def tokenizer_kind(tokenizer: dict[str, Any]) -> str:
    """Returns `sentencepiece`, or llama.cpp's name for a byte-level tokenizer."""
    if not tokenizer:
        raise Unsupported("it has no tokenizer.json")
    model, normalizer = tokenizer.get("model") or {}, tokenizer.get("normalizer") or {}
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(map(_step_name, splitter.get("pretokenizers", [splitter] if splitter else [])))
    changes = {step["type"] for step in normalizer.get("normalizers", [normalizer]) if step}
    if model.get("type") == "BPE" and model.get("byte_fallback"):
        if steps in ((), ("Metaspace",)) and changes <= {"Prepend", "Replace"}:
            return "sentencepiece"
    elif model.get("type") == "BPE" and steps in _SPLITTERS and not changes:
        return _SPLITTERS[steps]
    raise Unsupported("its tokenizer is not of the Llama 2, Llama 3, SmolLM or GPT-2 kind")
