"""`trtllm-serve`: the YAML of `trtllm-serve MODEL --config FILE`, from TensorRT-LLM 1.0 on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from enginesweep.backends.tensorrt_llm import serve_config
from enginesweep.core.fields import Section
from enginesweep.servers import edit_lines, edit_tree, interface, trees
from enginesweep.servers.interface import (
    DeployableCandidate,
    Files,
    Target,
    as_saved,
    blaming,
    text_of,
)

_GRAPHS = "cuda_graph_config"
# batch_sizes would override the max_batch_size of the graphs that was measured.
_OWNED = (*serve_config.KEYS.values(), f"{_GRAPHS}.batch_sizes", "revision")


class Settings(Section):
    model_file: str | None = None
    """Where the server is told its checkpoint: MODEL in an .env file, or `model` in a YAML file."""


def _model_file(target: Target) -> Path | None:
    named = Settings(**target.server.settings).model_file
    return target.resolve(named) if named else None


def _paths(target: Target) -> list[Path]:
    return list(dict.fromkeys([target.path, _model_file(target) or target.path]))


def _objection(target: Target, deployable: DeployableCandidate) -> str | None:
    if deployable.settings.get("recipe") != "serve":
        return "trtllm-serve cannot be given a compiled engine's settings. Use grps or triton"
    is_other = deployable.live_model and deployable.live_model.id != deployable.model.id
    if (deployable.engine_dir or is_other) and not _model_file(target):
        return "its checkpoint is not the one that the server has. Give this server a 'model_file'"
    return None


def _dotted(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    contents = {path: text_of(before, path) for path in before}
    content, model = contents[target.path], deployable.model
    values = _dotted(serve_config.mapping(deployable.settings))
    if not deployable.engine_dir and not model.folder and model.commit:
        values["revision"] = model.commit  # Or else it would load the head of the day.
    if not deployable.engine_dir and model.tokenizer:
        values["tokenizer"] = str(deployable.tokenizer_dir)
    content = edit_tree.set_values(content, values, whole=True)
    unset = [key for key in _OWNED if key not in values]
    old_tokenizer = edit_tree.spellings(content, ["tokenizer"]).get("tokenizer")
    if "tokenizer" not in values and deployable.is_a_copied_tokenizer(old_tokenizer):
        unset.append("tokenizer")  # It is that of an earlier champion's model.
    # A null turns the graphs off, and so is not the same as leaving them to their defaults.
    if _GRAPHS not in values and (trees.read(content) or {}).get(_GRAPHS, {}) is None:
        unset.append(_GRAPHS)
    contents[target.path] = edit_tree.remove(content, unset)
    if file := _model_file(target):
        checkpoint = str(deployable.engine_dir or model.folder or model.id)
        with blaming(file):
            if file.suffix.lower() in (".yaml", ".yml"):
                contents[file] = edit_tree.set_values(contents[file], {"model": checkpoint})
            else:
                contents[file] = edit_lines.set_variables(contents[file], {"MODEL": checkpoint})
    return as_saved(contents, before)


def _must_restart(arguments: Sequence[str]) -> bool:
    return any(Path(word).name == "trtllm-serve" for word in arguments[:2])


KIND = interface.ServerKind(
    interface.ConfigFormat(
        Settings, _render, backend="tensorrt-llm", objection=_objection, paths=_paths
    ),
    interface.ServerCheck(must_restart=_must_restart),
)
