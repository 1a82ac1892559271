"""Tells the files that sweeps name, such as a server's config, from broken sweep files."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from enginesweep.core.errors import BadInput
from enginesweep.formats import document
from enginesweep.host import settings


def _sweep_in(path: Path) -> dict[str, Any] | None:
    """The data of a file that is meant as a sweep, even if it is not valid."""
    with suppress(BadInput, OSError):
        data = document.read(path).data
        if isinstance(data, dict) and data.keys() & {"spaces", "workloads", "from"}:
            return data
    return None


def _named_in(sweep: dict[str, Any], folder: Path) -> Iterator[Path]:
    """Yields the paths that a sweep may name, also as in `--config=server.yaml`."""
    for _, text in document.strings_in(sweep | {"name": None}):
        for word in filter(None, {text, *re.split(r"""[\s="']+""", text)}):
            with suppress(ValueError):  # It has a NUL.
                if not folder.is_relative_to(path := settings.resolve(word, folder)):
                    yield path


def only_sweeps(broken: Iterable[Path], all_files: Sequence[Path]) -> list[Path]:
    """Leaves out the files that give no sweep because they are what one names, or lie in that."""
    if not (broken := list(broken)):
        return []
    sweeps = {path: data for path in all_files if (data := _sweep_in(path))}
    named = {one for path, data in sweeps.items() for one in _named_in(data, _whole(path).parent)}
    return [p for p in broken if p in sweeps or named.isdisjoint((_whole(p), *_whole(p).parents))]


def _whole(path: Path) -> Path:
    return Path(os.path.abspath(path))
