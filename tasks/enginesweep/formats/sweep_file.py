"""Reads a sweep file. It touches no network and no model, so a DAG file can call it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from croniter import croniter
from pydantic import BaseModel, TypeAdapter

from enginesweep.backends import BACKENDS
from enginesweep.core.config.promote import Server
from enginesweep.core.config.space import Options, Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import BadInput, KeyPath, Problem, nearest, suggest
from enginesweep.core.fields import Name, Scalar, WrittenFloat, refuse_unknown_keys
from enginesweep.formats import catalogue, document, neuron_cache, tensorrt_cloud
from enginesweep.formats.document import Document
from enginesweep.formats.foreign import Reader
from enginesweep.formats.overlay import overlay, require_used
from enginesweep.host import settings
from enginesweep.search import STRATEGIES
from enginesweep.servers import KINDS

T = TypeVar("T")

READERS: dict[str, Reader] = {
    "tensorrt-cloud": tensorrt_cloud,
    "neuron-cache": neuron_cache,
}
"""The other tools' files that work wherever a sweep file does."""

FOLDERS = ("sweeps", "neuron-cache")
SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class SweepFile:
    sweep: Sweep
    source: Document
    warnings: tuple[str, ...]
    kind: str = "sweep"
    """Or the name of the reader that translated it."""
    has_siblings: bool = False
    """Whether its file has further sweeps, for other models."""

    @property
    def folder(self) -> Path:
        return self.source.path.absolute().parent


def files_in(configs: Path, folders: Sequence[str] = FOLDERS) -> list[Path]:
    """Nothing hidden, for that is where editors and mounted ConfigMaps keep their copies."""
    return sorted(
        file
        for folder in folders
        for file in (configs / folder).rglob("*")
        if file.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(configs).parts)
        and not file.is_dir()
    )


def locate(reference: str) -> Path:
    """A path, or the name of a sweep in the config folder or among the shipped examples."""
    if (path := Path(reference).expanduser()).exists() and not path.is_dir():
        return path
    folders = (settings.bundled("include/configs"), settings.configs())
    named = {file.stem: file for folder in folders for file in files_in(folder)}
    if reference not in named:
        what = "is a folder" if path.is_dir() else "no such file"
        remedy = f"Give a sweep file's path, or one of these names: {', '.join(sorted(named))}."
        if near := nearest(reference, named):
            remedy = f"Did you mean '{near}'?"
        raise BadInput(f"{reference}: {what}. {remedy}")
    return named[reference]


def default_name(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", path.stem).strip("_.-")[:100]


def load(path: Path, name: str | None = None) -> SweepFile:
    """The file's only sweep, or the one of this name."""
    files = load_all(path)
    named = [file for file in files if name in (None, file.sweep.name)]
    if len(named) != 1:
        names = ", ".join(file.sweep.name for file in files)
        raise BadInput(f"{path}: has no single sweep '{name or path.stem}'. It has: {names}.")
    return named[0]


def load_all(path: Path) -> list[SweepFile]:
    """One sweep for each model that the file names."""
    source = document.read(path)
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
    """Among several sweeps, a model chooses its own. In a lone one it replaces the file's."""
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
    with source.blaming():
        # Editors take `$schema` in a JSON file as the place of its schema.
        data = {key: value for key, value in source.data.items() if key != "$schema"}
        if default_name(source.path):
            data.setdefault("name", default_name(source.path))
        refuse_unknown_keys(data, [*Sweep.model_fields, "from"])
        sweep = Sweep.model_validate(data)
        _registered("strategy", sweep.search.strategy, STRATEGIES, "search", "strategy")
        if sweep.schedule is not None and not croniter.is_valid(sweep.schedule):
            problem = (
                f"'{sweep.schedule}' is not a cron expression. Write one such as \"0 2 * * *\"."
            )
            raise Problem(problem, ("schedule",))
    spaces, servers, warnings = [], [], []
    for index, written in enumerate(sweep.spaces):
        spaces.append(space := _check_space(written, source, index))
        with source.blaming("spaces", index):
            warnings += BACKENDS[space.backend].review_space(space)
        if BACKENDS[space.backend].Choices is None:
            for key in ("options", "baseline", "priority", "reference"):
                values = data["spaces"][index].get(key) or {}
                warnings += _review_untyped(values, source, "spaces", index, key)
    for index, server in enumerate(sweep.promote.servers):
        with source.blaming("promote", "servers", index):
            kind = _registered("kind of server", server.kind, KINDS, "kind")
            servers.append(Server.model_validate(_with_settings(server, kind.Settings)))
        for key in ("set", "fill"):
            values = server.settings.get(key) or {}
            warnings += _review_untyped(values, source, "promote", "servers", index, key)
    promote = sweep.promote.model_copy(update={"servers": tuple(servers)})
    with source.blaming():  # Again, now that each space has its queue.
        sweep = Sweep.model_validate(dict(sweep) | {"spaces": spaces, "promote": promote})
    return SweepFile(sweep, source, tuple(warnings))


def _review_untyped(written: Any, source: Document, *place: str | int) -> Iterator[str]:
    """Warnings for values that go to a user's own program, whose types we do not know."""
    if isinstance(written, dict | list):
        for key, value in written.items() if isinstance(written, dict) else enumerate(written):
            yield from _review_untyped(value, source, *place, key)
    elif written is None:
        yield source.message(place, "has no value, so null is passed on. Give it one.")
    elif isinstance(written, WrittenFloat) and re.fullmatch(r"\d+\.\d+0", written.text):
        text, number = written.text, float(written)
        remedy = f'Write {number}, or "{text}" if it is a version.'
        if number >= 1:
            raise BadInput(source.message(place, f"{text} may be a number or a version. {remedy}"))
        # Below 1 it is nearly always a share, such as 0.90 of the memory.
        yield source.message(place, f"{text} is passed on as the number {number}. {remedy}")


def _registered(what: str, name: str, registry: Mapping[str, T], *place: str) -> T:
    if name not in registry:
        raise Problem(f"unknown {what} '{name}'. {suggest(name, registry)}", place)
    return registry[name]


def _with_settings(section: Space | Server, own_keys: type[BaseModel]) -> dict[str, Any]:
    """The section's data, with the keys that belong to its backend or kind checked."""
    refuse_unknown_keys(section.settings, [*type(section).model_fields, *own_keys.model_fields])
    checked = own_keys.model_validate(section.settings)
    return section.model_dump() | checked.model_dump(mode="json", exclude_unset=True)


def _check_space(space: Space, source: Document, index: int) -> Space:
    """The space with its queue filled in, and each value in the backend's own spelling."""
    with source.blaming("spaces", index):
        backend = _registered("backend", space.backend, BACKENDS, "backend")
        data = _with_settings(space, backend.Settings)
        hardware = catalogue.hardware_of(space)
        data["queue"] = space.queue or (space.batch or hardware).default_queue
        if backend.Choices:
            refuse_unknown_keys(space.options, backend.Choices.model_fields, ("options",))

    def spelling(name: str, value: Scalar, *place: str | int) -> Scalar:
        if backend.Choices is None:
            return value
        with source.blaming("spaces", index, *place):
            own: Scalar = getattr(backend.Choices.model_validate({name: value}), name)
        return own

    data["options"] = {
        name: [spelling(name, value, "options", name, at) for at, value in enumerate(values)]
        for name, values in space.options.items()
    }

    def spelt(chosen: Options, *place: str | int) -> Options:
        return {name: spelling(name, value, *place, name) for name, value in chosen.items()}

    data["reference"] = spelt(space.reference, "reference")
    data["priority"] = [spelt(chosen, "priority", at) for at, chosen in enumerate(space.priority)]
    if space.baseline is not None:
        data["baseline"] = spelt(space.baseline, "baseline")
    with source.blaming("spaces", index):
        return Space.model_validate(data)
