"""Reads the settings in force from a running vLLM: its log, its metrics and its list of models."""

import json
import re
from contextlib import suppress

from enginesweep.backends.server_flags.read_back import DTYPE_ALIASES, ServerView, same_value
from enginesweep.core.config.space import Options
from enginesweep.core.fields import Scalar, as_text

_BRACKETS = re.compile(r"\([^()]*\)|\{[^{}]*\}|\[[^\[\]]*\]")
# Of the engine's line, only what means the same as the flag. Each of a dense model's data parallel
# engines, for one, takes itself for the only one.
_IN_ENGINE_CONFIG = (
    "dtype",
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "quantization",
    "enforce_eager",
    "kv_cache_dtype",
    "enable_prefix_caching",
    "enable_chunked_prefill",
    "speculative_config",
)
_IN_CACHE_CONFIG = {
    "cache_dtype": "kv_cache_dtype",
    "enable_prefix_caching": "enable_prefix_caching",
    "block_size": "block_size",
    "gpu_memory_utilization": "gpu_memory_utilization",
}
_SUFFIXED = re.compile(r"[\d.]+[kmgKMG]")


def _value(text: str) -> Scalar:
    """Reads a value as Python prints it."""
    text = text.strip("'").removeprefix("torch.")
    with suppress(ValueError):
        number: float = json.loads(text)
        return number
    return {"True": True, "False": False, "None": None}.get(text, text)


def _top_level(log: str, start: str) -> str:
    """Returns the rest of the first line with this start, without what is nested in it."""
    found = re.search(f"{start}(.*)", log)
    rest, count = found[1] if found else "", 1
    while count:
        rest, count = _BRACKETS.subn("", rest)
    return rest


def _from_log(log: str) -> Options:
    parsed = _top_level(log, r"non-default args: \{")
    pairs = re.findall(r"'(\w+)': (True|False|\d+(?:\.\d+)?)[,}]", parsed)
    resolved = dict(re.findall(r"(\w+)=([^,]*)", _top_level(log, "LLM engine .* with config: ")))
    pairs += [(option, resolved[option]) for option in _IN_ENGINE_CONFIG if option in resolved]
    return {option: _value(text) for option, text in pairs if option != "port"}


def read_settings(view: ServerView) -> Options:
    """Returns the settings in force.

    Later sources overrule earlier ones, since vLLM adjusts its settings as it starts.
    """
    found = _from_log(view.log)
    if info := re.search(r"^vllm:cache_config_info\{(.*)\}", view.get("/metrics") or "", re.M):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', info[1]))
        found |= {o: _value(labels[n]) for n, o in _IN_CACHE_CONFIG.items() if n in labels}
    with suppress(ValueError, LookupError, TypeError):
        found["max_model_len"] = int(
            json.loads(view.get("/v1/models") or "")["data"][0]["max_model_len"]
        )
    return found


def is_same(option: str, asked: Scalar, found: Scalar) -> bool:
    wanted = as_text(asked)
    if option in ("quantization", "speculative_config"):
        # It reports the kernel that it chose, such as awq_marlin, and a summary of the config.
        return (wanted in ("", "None")) or found is not None
    if option == "kv_cache_dtype" and wanted.startswith("fp8"):
        return as_text(found).startswith("fp8")
    if _SUFFIXED.fullmatch(wanted):
        return True
    return same_value(option, DTYPE_ALIASES.get(wanted, asked), found)
