"""Reads llama-server's command line, its presets file and its LLAMA_ARG_* variables."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import get_args

from enginesweep.backends.llama_cpp.flags import SPELLINGS
from enginesweep.backends.llama_cpp.options import Quantization
from enginesweep.backends.server_flags.syntax import Syntax
from enginesweep.core.fields import NAME_PATTERN, as_text
from enginesweep.formats.deployments import screening
from enginesweep.formats.deployments.deployment import (
    Deployment,
    Launch,
    Word,
    refusal,
    require_known,
)
from enginesweep.servers import edit_lines

_SPELLINGS = SPELLINGS | {
    "hf-repo": ("hf", "hfr", "LLAMA_ARG_HF_REPO"),
    "hf-file": ("hff", "LLAMA_ARG_HF_FILE"),
    "alias": ("a", "LLAMA_ARG_ALIAS"),
    "api-key": ("LLAMA_API_KEY", "LLAMA_ARG_API_KEY", "api-key-file"),
    "host": ("LLAMA_ARG_HOST",),
    "port": ("LLAMA_ARG_PORT",),
}
_SYNTAX = Syntax(
    aliases={
        name.replace("-", "_"): flag.replace("-", "_")
        for flag, names in _SPELLINGS.items()
        for name in names
    },
    switches="",
)
_TUNING = [flag.replace("-", "_") for flag in SPELLINGS if flag not in ("model", "fit")]
_NOT_FOR_TRIALS = ("host", "port", "alias", "api_key", "fit", "load_on_startup", "version")
_HEADER = re.compile(r"^[ \t]*+\[([\w*][^\]\r\n]*+)\][ \t]*+(?:[;#].*)?\r?$", re.MULTILINE)


def _words(entries: Mapping[str, str], content: str, path: Path) -> list[Word]:
    def place(name: str) -> str:
        found = re.search(rf"^\W*(export\s+)?{re.escape(name)}\s*=", content, re.MULTILINE)
        return f"{path}:{content.count(chr(10), 0, found.end() if found else 0) + 1}"

    for name in entries:
        if not re.fullmatch(r"[a-z][a-z0-9_-]*|LLAMA_[A-Z0-9_]+|[A-Z]", name):
            raise refusal(place(name), f"llama-server has no key '{name}'. Write it as its flag.")
    return [Word(f"--{name}={text.strip()}", place(name)) for name, text in entries.items()]


def launches(content: str, path: Path) -> list[Launch]:
    """Returns the models of a presets file, or the one of an environment file, or else none."""
    found = []
    if edit_lines.entries(content) and (path.suffix.lower() == ".ini" or _HEADER.search(content)):
        for header in (one for one in _HEADER.finditer(content) if one[1].strip() != "*"):
            name, line = header[1].strip(), content.count("\n", 0, header.start()) + 1
            entries = edit_lines.entries(edit_lines.only_sections(content, ["*"]))
            entries |= edit_lines.entries(edit_lines.only_sections(content, [name]))
            # The server takes a section that names no model for the name of one in its cache.
            words = [Word(f"--alias={name}", f"{path}:{line}"), *_words(entries, content, path)]
            server = {"kind": "llama-server", "section": name}
            can_edit = re.fullmatch(NAME_PATTERN, name)
            found.append(
                Launch(
                    "llama-server",
                    words,
                    f"{path}:{line}",
                    path.parent,
                    [name],
                    server=server if can_edit else None,
                )
            )
    elif any(name.startswith("LLAMA_ARG_") for name in edit_lines.variables(content)):
        env, server = edit_lines.variables(content), {"kind": "llama-server"}
        found.append(Launch("llama-server", [], f"{path}:1", path.parent, env=env, server=server))
    return found


def _take_model(by_option: dict[str, Word], found: Deployment) -> None:
    found.model = by_option.pop("model", None)
    file, alias = by_option.pop("hf_file", None), by_option.get("alias")
    if repository := by_option.pop("hf_repo", None) or (None if found.model else alias):
        name, _, kind = repository.text.partition(":")
        found.model = Word(name, repository.place)
        if file:
            require_known([file])
            found.fixed["gguf"] = PurePosixPath(file.text).as_posix()
        elif (kind := kind.upper() or "Q4_K_M") in get_args(Quantization):  # The server's default.
            found.baseline["quantization"] = kind
        else:
            problem = f"the weights '{kind}' are of no known type. Name their file with --hf-file."
            raise refusal(repository.place, problem)


def deployment(launch: Launch, *, trust: bool) -> Deployment:
    is_config = (launch.server or {}).get("kind") == "llama-server"
    server = dict(launch.server or {}) if is_config else None
    found = Deployment("llama-cpp", launch, server=server)
    by_option = {
        _SYNTAX.option(name): Word(text, launch.place)
        for name, text in launch.env.items()
        if name.startswith("LLAMA_")
    }
    for flag in _SYNTAX.parse([word.text for word in launch.words]):
        word = Word(as_text(flag.value), launch.words[flag.start].place)
        screening.has_secret(flag.option, flag.value)  # So that no message can show it.
        if flag.option == "models_preset":
            raise refusal(word.place, "its models are in a presets file. Give that with --from.")
        by_option[flag.option] = word
    _take_model(by_option, found)
    for option in filter(by_option.__contains__, _TUNING):
        require_known([word := by_option.pop(option)])
        found.baseline[option] = int(word.text) if word.text.isdecimal() else word.text
    for option, automatic in {"parallel": "-1", "ctx_size": 0}.items():
        if found.baseline.get(option) == automatic:
            del found.baseline[option]
    if str(found.baseline.get("gpu_layers", "")).startswith("-"):
        found.baseline["gpu_layers"] = "auto" if found.baseline["gpu_layers"] == "-1" else "all"
    if isinstance(context := found.baseline.get("ctx_size"), int):
        slots = found.baseline.get("parallel")  # They share the context.
        found.context_tokens = context // (slots if isinstance(slots, int) and slots else 4)
    if "api_key" in by_option:
        screening.name_api_key(found, "LLAMA_API_KEY")
    others = [name for name in by_option if name and name not in _NOT_FOR_TRIALS]
    if others:
        names = ", ".join(name.removeprefix("LLAMA_ARG_").lower() for name in others)
        found.notes.append(f"Trials run without these settings, which the server keeps: {names}.")
    screening.take_variables(launch, found, trust=trust)
    return found
