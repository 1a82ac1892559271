"""Reads a sweep that Python code gives as a mapping with a sweep file's keys."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from enginesweep.core.errors import BadInput
from enginesweep.formats import sweep_file
from enginesweep.formats.document import DataDocument
from enginesweep.formats.sweep_file import SweepFile

Source = str | os.PathLike[str] | Mapping[str, Any]
"""A sweep file's path or name, or its content."""


def _as_json(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if to_list := getattr(value, "tolist", None):  # NumPy's arrays and numbers.
        return to_list()
    # A set has no order, and the order of values is that of the trials.
    if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _default_name(data: Mapping[str, Any]) -> str:
    """The last part of the model's name, or of the file that the sweep is translated from."""
    written = str(data.get("model") or Path(str(data.get("from") or "sweep")).stem)
    last = written.partition("@")[0].rstrip("/").rpartition("/")[2]
    return sweep_file.as_name(last) or "sweep"


def load_all(mapping: Mapping[str, Any], folder: Path) -> list[SweepFile]:
    """Returns the sweeps as if the mapping were a file in `folder`. It is copied, not changed."""
    try:
        data = json.loads(json.dumps(mapping, default=_as_json))
    except (TypeError, ValueError) as error:
        remedy = "Use texts, numbers, booleans, None, paths, lists and mappings."
        raise BadInput(f"The sweep cannot be read: {error}. {remedy}") from None
    files = sweep_file.of_document(DataDocument(folder / f"{_default_name(data)}.json", data))
    return [replace(file, mapping=data) for file in files]


def load_source(source: Source, folder: Path | None = None) -> list[SweepFile]:
    """Returns the sweeps of a mapping or a file. Paths start at `folder`, or else the cwd."""
    if isinstance(source, Mapping):
        return load_all(source, folder or Path.cwd())
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        got = repr(source) if isinstance(source, str) else f"a {type(source).__name__}"
        raise BadInput(f"A sweep is a file's path or name, or a mapping, and not {got}.")
    if folder and (beside := folder / source).is_file():
        return sweep_file.load_all(beside)
    return sweep_file.load_all(sweep_file.locate(os.fspath(source)))


def check_max_trials(max_trials: object) -> None:
    """Refuses a bad budget that Python code gives beside its sweep."""
    if max_trials is not None and (type(max_trials) is not int or max_trials < 1):
        raise BadInput(f"max_trials: needs a whole number from 1, but got {max_trials!r}.")


def only_one(files: list[SweepFile], remedy: str) -> SweepFile:
    if len(files) > 1:
        models = ", ".join(file.sweep.model for file in files)
        raise BadInput(f"The file has a sweep for each of these models: {models}. {remedy}")
    return files[0]
