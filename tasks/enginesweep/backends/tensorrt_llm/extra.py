"""Reads `extra_gpt_manager_benchmark_args`. They are passed as they are, so what they set must be
known: a trial's settings have to be the ones in force."""

import functools
import re
import shlex
from typing import Any

from pydantic import ValidationError

from enginesweep.backends.tensorrt_llm import options
from enginesweep.core.errors import suggest

OPTION = "extra_gpt_manager_benchmark_args"
RUNTIME = {
    name: value
    for name, value in options.defaults(options.Dynamic, options.Static).items()
    if name != OPTION
}
"""The options that are flags of gptManagerBenchmark, with their defaults."""
_RENAMED = {
    "batching_type": "type",
    "runtime_max_batch_size": "max_batch_size",
    "runtime_max_num_tokens": "max_num_tokens",
    "kv_dont_onboard_blocks": "kv_onboard_blocks",
}
FLAGS = {name: f"--{_RENAMED.get(name, name)}" for name in RUNTIME}
BATCHING = {"IFB": "inflight", "V1": "static"}

_OPTIONS = {flag: name for name, flag in FLAGS.items()}
_WITHOUT_OPTION = {
    "--api": "executor",
    "--enable_batch_size_tuning": "true|false",
    "--enable_max_num_tokens_tuning": "true|false",
    "--encoder_engine_dir": ".+",
    "--executor_lookahead_config": ".+",
    "--request_lookahead_config": ".+",
    "--lora_dir": ".+",
    "--lora_host_cache_bytes": r"\d+",
    "--lora_num_device_mod_layers": r"\d+",
    "--max_num_samples": r"[1-9]\d*",
    "--output_csv": ".+",
    "--responses_json": ".+",
}
_SWITCHES = {
    *(FLAGS[name] for name, default in RUNTIME.items() if isinstance(default, bool)),
    *(flag for flag, values in _WITHOUT_OPTION.items() if values == "true|false"),
}
_OURS = (
    "--engine_dir",
    "--decoder_engine_dir",
    "--dataset",
    "--concurrency",
    "--request_rate",
    "--streaming",
)


def _setting(flag: str, text: str) -> tuple[str, Any]:
    if flag in _SWITCHES and text not in ("true", "false"):
        raise ValueError(f"{flag} takes true or false, not '{text}'")
    if flag in _WITHOUT_OPTION:
        if not re.fullmatch(_WITHOUT_OPTION[flag], text):
            raise ValueError(f"{flag} cannot take '{text}'")
        return flag.removeprefix("--"), text
    name = _OPTIONS[flag]
    if name == "batching_type":
        text = next((old for old, new in BATCHING.items() if new == text), text)
    try:
        value = getattr(options.Choices.model_validate({name: text}), name)
    except ValidationError:
        raise ValueError(f"{flag} cannot take '{text}'") from None
    return name, not value if name == "kv_dont_onboard_blocks" else value


@functools.lru_cache(maxsize=64)
def read(text: str | None) -> tuple[dict[str, Any], str | None]:
    """Returns what extra arguments set, by option or else by flag, and what is wrong with them."""
    found: dict[str, Any] = {}
    words, known = iter(shlex.split(text or "")), [*_OPTIONS, *_WITHOUT_OPTION]
    try:
        for word in words:
            flag, joined, value = word.partition("=")
            if flag in _OURS:
                raise ValueError(f"{flag} comes from the engine or the workload")
            if not flag.startswith("-"):
                raise ValueError(f"'{word}' would be ignored; a switch is written --flag=false")
            if flag not in known:
                near = suggest(flag, known)
                raise ValueError(f"there is no flag {flag}. {near if '?' in near else ''}".strip())
            if not joined:
                value = "true" if flag in _SWITCHES else next(words, "")
            found.update([_setting(flag, value)])
    except ValueError as error:
        return found, str(error).rstrip(".")
    return found, None
