"""The file from which a server's command line takes its checkpoint, where a config cannot."""

from pathlib import Path

from enginesweep.core.fields import Section
from enginesweep.servers import edit_lines, edit_tree
from enginesweep.servers.interface import Target, blaming


class Settings(Section):
    model_file: str | None = None
    """The server's command takes its checkpoint from this file: `MODEL` in an `.env` file, or
    `model` in a YAML file. trtllm-serve needs it, or a quantized checkpoint or another model cannot
    win. `sglang serve` too always takes its model on the command line, and only `python -m
    sglang.launch_server` reads it from the config."""


def path_of(target: Target) -> Path | None:
    named = Settings(**target.server.settings).model_file
    return target.resolve(named) if named else None


def with_config(target: Target) -> list[Path]:
    """Returns all of the server's files."""
    return list(dict.fromkeys([target.path, path_of(target) or target.path]))


def _is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml")


def read(file: Path, content: str) -> str | None:
    with blaming(file):
        if _is_yaml(file):
            return edit_tree.spellings(content, ["model"]).get("model")
        return edit_lines.variables(content).get("MODEL")


def written(file: Path, content: str, checkpoint: str) -> str:
    with blaming(file):
        if _is_yaml(file):
            return edit_tree.set_values(content, {"model": checkpoint})
        return edit_lines.set_variables(content, {"MODEL": checkpoint})
