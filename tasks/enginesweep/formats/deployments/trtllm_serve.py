"""Reads trtllm-serve's command line and its YAML."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from enginesweep.backends.server_flags.syntax import Syntax
from enginesweep.backends.tensorrt_llm import serve_config, yaml_options
from enginesweep.core import placeholders
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.option_data import as_data
from enginesweep.formats.deployments import config_files, screening
from enginesweep.formats.deployments.deployment import (
    Deployment,
    Launch,
    Word,
    refusal,
    require_known,
)
from enginesweep.formats.document import Document

_SYNTAX = Syntax(
    aliases={
        **serve_config.KEYS,
        "kv_cache_free_gpu_memory_fraction": "kv_cache_config.free_gpu_memory_fraction",
        "free_gpu_memory_fraction": "kv_cache_config.free_gpu_memory_fraction",
        "extra_llm_api_options": "config",
        "hf_revision": "revision",
        "cp_size": "context_parallel_size",
    },
    switches=r"(enable|disable|trust|fail_fast)_\w+",
)
_SECTIONS = {key.partition(".")[0] for key in serve_config.KEYS.values() if "." in key}
_KEPT = ("max_seq_len", "dtype")
_NOT_FOR_TRIALS = ("host", "port", "log_level", "otlp_traces_endpoint", "served_model_name")

_Entry = tuple[str, Scalar, str]
"""A dotted key, its value and its place."""


def _entries(config: Document) -> Iterator[_Entry]:
    for key, value in config.data.items():
        if key in _SECTIONS and isinstance(value, dict):
            for name, inner in value.items():
                place = config.location(key, name)
                yield f"{key}.{name}", config_files.as_option(inner), place
        elif key == serve_config.GRAPHS and value is None:
            yield "cuda_graph_mode", False, config.location(key)
        elif value is not None:
            yield key, config_files.as_option(value), config.location(key)


def _of_command_line(launch: Launch, found: Deployment) -> list[_Entry]:
    entries: list[_Entry] = []
    in_config: list[_Entry] = []
    for flag in _SYNTAX.parse([word.text for word in launch.words]):
        place = launch.words[flag.start].place
        if flag.option == "config":
            config, path = config_files.named_by(launch, Word(str(flag.value), place))
            in_config, found.server = list(_entries(config)), {"kind": "trtllm-serve", "path": path}
            found.server = found.server if path else None
        elif flag.option or flag.value != "serve":
            entries.append((flag.option or "model", flag.value, place))
    if found.server and (flags := [key for key, _, _ in entries if yaml_options.is_known(key)]):
        found.notes.append(
            f"A promotion writes only the config. Move {', '.join(flags)} there from the command "
            "line, since releases differ in which of the two wins."
        )
    return entries + in_config


def deployment(launch: Launch, config: Document | None = None, *, trust: bool) -> Deployment:
    found = Deployment("tensorrt-llm", launch, server={"kind": "trtllm-serve"} if config else None)
    entries = list(_entries(config)) if config else _of_command_line(launch, found)
    code, secret, others = list[str](), list[str](), list[str]()
    env: dict[str, Any] = dict(launch.env)
    for key, value, place in entries:
        name = yaml_options.usual_name(key)
        screening.refuse_fakes(key, value, place)
        if key == "model":
            found.model = Word(as_text(value), place)
        elif key == "env_overrides" and isinstance(variables := as_data(value), dict):
            env |= {name: as_text(text) for name, text in variables.items()}
        elif key == "backend" and value not in ("pytorch", "_pytorch"):
            raise refusal(place, "only trtllm-serve's PyTorch backend can be swept. Remove it.")
        elif key in ("backend", *_NOT_FOR_TRIALS):
            found.model_hints += [as_text(value)] if key == "served_model_name" else []
        elif screening.has_secret(key, value):
            secret.append(key)
        elif not trust and screening.loads_code(key, value):
            code.append(key)
        else:
            require_known([Word(as_text(value), place)])
            if key == "revision":
                found.revision = as_text(value)
            elif key == "trust_remote_code":
                found.settings[key] = bool(value)
            elif name in serve_config.DEFAULTS and name not in _KEPT:
                found.baseline[name] = (
                    None if (name, value) == ("kv_cache_dtype", "auto") else value
                )
            elif yaml_options.is_known(key) and not placeholders.names_in(as_text(value)):
                found.fixed |= {} if (name, value) == ("dtype", "auto") else {name: value}
            else:
                others.append(key)
    if isinstance(length := found.fixed.get("max_seq_len"), int):
        found.context_tokens = length
    if others:
        found.notes.append(f"Trials run without {', '.join(others)}, which no option stands for.")
    found.notes += screening.left_out_as_code(code) + screening.left_out_as_secret(secret)
    screening.take_variables(replace(launch, env=env), found, trust=trust)
    return found
