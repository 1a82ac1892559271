"""Reads a server's YAML config, alone or as the file that a command line names."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

from enginesweep.core.fields import Scalar
from enginesweep.formats import document
from enginesweep.formats.deployments.deployment import (
    Launch,
    Word,
    refusal,
    require_few,
    require_known,
)
from enginesweep.formats.document import Document


def parse(content: str, path: Path) -> Document:
    source = document.parse(content, path)
    require_few(len(source.lines), f"{path}:1")
    return source


def as_option(data: Any) -> Scalar:
    return json.dumps(data, ensure_ascii=False) if isinstance(data, dict | list) else data


def named_by(launch: Launch, written: Word) -> tuple[Document, Path | None]:
    """Returns the config that a flag names, and its path if it is a file of its own.

    Only the deployment's folder is looked in, or the flag could copy any file into a sweep.
    """
    require_known([written])
    name, path = PurePosixPath(written.text).name, None
    if name in launch.files:
        require_known([Word(launch.files[name], written.place)])
        source = parse(launch.files[name], Path(f"{written.place}: {name}"))
    else:
        found = filter(None, (launch.on_this_host(written.text), launch.on_this_host(name)))
        inside = (one for one in found if one.resolve().is_relative_to(launch.folder.resolve()))
        if (path := next(filter(Path.is_file, inside), None)) is None:
            problem = f"the server reads more settings from {written.text}."
            raise refusal(written.place, f"{problem} Put that file into {launch.folder}.")
        source = parse(document.read_text(path), path)
    source.data = source.data or {}
    if not isinstance(source.data, dict):
        raise refusal(source.location(), "is not a server's config, which maps keys to values.")
    return source, path
