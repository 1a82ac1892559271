"""Reads a sweep file. It touches no network and no model, so a DAG file can call it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import BadInput, KeyPath, Problem, nearest, suggest
from enginesweep.core.fields import Name
from enginesweep.formats import document, neuron_cache, pod_template, sweep_logins, tensorrt_cloud
from enginesweep.formats.document import Document
from enginesweep.formats.foreign import Reader
from enginesweep.formats.overlay import overlay, require_used
from enginesweep.formats.validation import validate
from enginesweep.host import settings

READERS: dict[str, Reader] = {
    "tensorrt-cloud": tensorrt_cloud,
    "neuron-cache": neuron_cache,
}
"""The other tools' files that work wherever a sweep file does."""

FOLDERS = ("sweeps", "neuron-cache")
SUFFIXES = document.SUFFIXES


@dataclass(frozen=True)
class SweepFile:
    sweep: Sweep
    source: Document
    warnings: tuple[str, ...]
    kind: str = "sweep"
    """Or the name of the reader that translated it."""
    has_siblings: bool = False
    """Whether its file has further sweeps, for other models."""
    mapping: Mapping[str, Any] | None = None
    """What Python code gave in place of a file. Of its source's path, only the folder exists."""

    @property
    def folder(self) -> Path:
        return self.source.path.absolute().parent


def files_in(configs: Path, folders: Sequence[str] = FOLDERS) -> list[Path]:
    """Lists the sweep files but for hidden ones, which are editors' and ConfigMaps' copies."""
    return sorted(
        file
        for folder in folders
        for file in (configs / folder).rglob("*")
        if file.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(configs).parts)
        and not file.is_dir()
        and not pod_template.is_manifest(file)
    )


def locate(reference: str) -> Path:
    """Finds a sweep file by its path, or by its name in the config folder, here or the examples."""
    if (path := Path(reference).expanduser()).exists() and not path.is_dir():
        return path
    folders = (settings.bundled("include/configs"), settings.configs())
    named = {file.stem: file for folder in folders for file in files_in(folder)}
    is_configured = folders[0] != folders[1] and folders[1] in named.get(reference, Path()).parents
    if not is_configured and (here := Path(f"{path}.yaml")).is_file():
        return here
    if reference not in named:
        what = "is a folder" if path.is_dir() else "no such file"
        remedy = f"Give a sweep file's path, or one of these names: {', '.join(sorted(named))}."
        if near := nearest(reference, named):
            remedy = f"Did you mean '{near}'?"
        raise BadInput(f"{reference}: {what}. {remedy}")
    return named[reference]


def as_name(text: str) -> str:
    """Returns the text with hyphens in place of the characters that a sweep's name cannot have."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("_.-")


def default_name(path: Path) -> str:
    return as_name(path.stem)[:100]


def load(path: Path, name: str | None = None) -> SweepFile:
    """Returns the file's only sweep, or the one of this name."""
    files = load_all(path)
    named = [file for file in files if name in (None, file.sweep.name)]
    if len(named) != 1:
        names = ", ".join(file.sweep.name for file in files)
        raise BadInput(f"{path}: has no single sweep '{name or path.stem}'. It has: {names}.")
    return named[0]


def load_all(path: Path) -> list[SweepFile]:
    """Returns one sweep for each model that the file names."""
    return of_document(document.read(path))


def of_document(source: Document) -> list[SweepFile]:
    if isinstance(source.data, dict) and "from" in source.data:
        return _load_from(source)
    if kind := _kind_of(source):
        return _translate(kind, source, source, {})
    with source.blaming():
        if not isinstance(source.data, dict):
            what = "is empty" if source.data is None else "is not a sweep"
            raise Problem(f"{what}. It needs the keys 'model', 'spaces' and 'workloads'.")
    return [_native(source)]


def of_model(files: Sequence[SweepFile], model: str | None) -> list[SweepFile]:
    """Returns the sweep that a model chooses among several. A lone sweep takes any model."""
    if model is None or len(files) == 1:
        return list(files)
    return [files[_position_of(model, [file.sweep.model for file in files], ())]]


def _position_of(model: str, known: Sequence[str], place: KeyPath) -> int:
    if (wanted := model.partition("@")[0]) not in known:
        raise Problem(f"'{wanted}' is not among the file's models. {suggest(wanted, known)}", place)
    return known.index(wanted)


def _kind_of(source: Document) -> str | None:
    return next((kind for kind, reader in READERS.items() if reader.recognises(source.data)), None)


def _load_from(outer: Document) -> list[SweepFile]:
    keys = dict(outer.data)
    with outer.blaming("from"):
        if not isinstance(written := keys.pop("from"), str):
            raise Problem("needs the path of a TensorRT Cloud sweep or a Neuron cache config.")
        path = settings.resolve(written, outer.path.absolute().parent)
        if not path.is_file():
            raise Problem(f"{path} does not exist. Paths start at the sweep file's folder.")
        foreign = document.read(path)
        if (kind := _kind_of(foreign)) is None:
            raise Problem(f"{path} is neither a TensorRT Cloud sweep nor a Neuron cache config.")
    return _translate(kind, foreign, outer, keys)


def _translate(
    kind: str, foreign: Document, outer: Document, keys: dict[str, Any]
) -> list[SweepFile]:
    name = default_name(outer.path)
    if "name" in keys:
        with outer.blaming("name"):
            name = TypeAdapter(Name).validate_python(keys["name"])
    if not name:
        problem = "its name has no Latin letter or digit to name the sweep after. Rename the file."
        raise BadInput(f"{outer.path}: {problem}")
    translations = READERS[kind].translate(foreign, name)
    with outer.blaming():
        if len(translations) > 1 and "model" in keys:
            known = [translation.data["model"] for translation in translations]
            translations = [translations[_position_of(str(keys["model"]), known, ("model",))]]
            keys = keys | {"name": name}
        require_used(translations, keys)
        if several := len(translations) > 1:
            keys = {key: value for key, value in keys.items() if key != "name"}
            if isinstance(keys.get("promote"), dict) and keys["promote"].get("servers"):
                problem = f"cannot serve all {len(translations)} models. Choose one with 'model'."
                raise Problem(problem, ("promote", "servers"))
    files = []
    for translation in translations:
        file = _native(overlay(translation, foreign, outer, keys))
        warnings = (*translation.warnings, *file.warnings)
        files.append(replace(file, warnings=warnings, kind=kind, has_siblings=several))
    return files


def _native(source: Document) -> SweepFile:
    # Editors take `$schema` in a JSON file as the place of its schema.
    data = {key: value for key, value in source.data.items() if key != "$schema"}
    if default_name(source.path):
        data.setdefault("name", default_name(source.path))

    def checked(*, has_jobs: bool) -> SweepFile:
        own = sweep_logins.without_passwords(data, source.path.name, has_jobs=has_jobs)
        warnings = list(sweep_logins.warnings(own, source))
        return SweepFile(validate(own, source, warnings.append), source, tuple(warnings))

    file = checked(has_jobs=False)
    return checked(has_jobs=True) if any(space.launcher for space in file.sweep.spaces) else file
