"""Which sweeps get a DAG."""

import contextlib
import functools
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from enginesweep.core.errors import BadInput
from enginesweep.formats import named_files, sweep_file, sweep_mapping
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.host import input_limits, settings
from enginesweep.host.secrets import redact

ONLY_FILE_VARIABLE = "ENGINESWEEP_SWEEP_FILE"
RUNS_VARIABLE = "ENGINESWEEP_RUNS"
"""Both are set by `enginesweep run`: its file, which may be anywhere, and its runs by sweep."""
_MAPPING_NAME = "sweep.mapping"


def as_only_file(file: SweepFile, scratch: Path) -> Path:
    """Returns the path from which a local run's DAG loads the sweep. A mapping is written there."""
    if file.mapping is None:
        return file.source.path.absolute()
    (path := scratch / _MAPPING_NAME).touch(0o600)  # Its addresses may have passwords.
    path.write_text(json.dumps([file.mapping, str(file.folder)]))
    return path


def _load_only_file(path: Path) -> list[SweepFile]:
    if path.name != _MAPPING_NAME:
        return sweep_file.load_all(path)
    mapping, folder = json.loads(path.read_text())
    return sweep_mapping.load_all(mapping, Path(folder))


def dag_id(sweep: str) -> str:
    return f"sweep_{sweep}"


def cache_dag_id(path: Path) -> str:
    return f"neuron_cache_{sweep_file.default_name(path)}"


def local_runs() -> dict[str, str]:
    return dict(json.loads(os.environ.get(RUNS_VARIABLE, "{}")))


class Found(NamedTuple):
    by_file: dict[Path, list[SweepFile]]
    broken: dict[Path, str]
    """What is wrong with each file that gives no sweep."""

    @property
    def sweeps(self) -> list[SweepFile]:
        return [file for files in self.by_file.values() for file in files]


def all_sweeps() -> list[SweepFile]:
    return [file for folder in sweep_file.FOLDERS for file in find_sweeps(folder).sweeps]


def find_sweeps(folder: str) -> Found:
    """Loads the sweeps of one of the config folder's `sweep_file.FOLDERS`."""
    if only := os.environ.get(ONLY_FILE_VARIABLE):
        files = _load_only_file(Path(only))
        return Found({Path(only): [file for file in files if file.sweep.name in local_runs()]}, {})
    if not (paths := sweep_file.files_in(settings.configs(), [folder])):
        return Found({}, {})
    # Names are unique over all folders, for they share the store. The earlier folder has its way.
    earlier = sweep_file.FOLDERS[: sweep_file.FOLDERS.index(folder)]
    taken: dict[str, Path] = {}
    _load(sweep_file.files_in(settings.configs(), earlier), taken)
    return _load(paths, taken, is_cache=folder == "neuron-cache")


def _load(paths: Iterable[Path], taken: dict[str, Path], *, is_cache: bool = False) -> Found:
    found, broken = {}, {}
    for path in paths:
        try:
            files = _read(path, path.lstat().st_mtime_ns)
            names = [file.sweep.name for file in files]
            if is_cache:
                names.append(f"{sweep_file.default_name(path)}.*")  # It names the DAG.
            if is_cache and files[0].sweep.on_release.is_on:
                problem = "needs a DAG for each model. Move this file to the folder 'sweeps'."
                raise BadInput(files[0].source.message(("on_release",), problem))
            if clash := next((name for name in names if name in taken), None):
                problem = f"{taken[clash]} is also called '{clash}'. Rename one."
                raise BadInput(files[0].source.message(("name",), problem))
        except BadInput as error:
            broken[path] = str(error)
        except Exception as error:  # A fault of ours must not take the other sweeps down either.
            broken[path] = f"{path}: {error!r}"
        else:
            found[path] = files
            taken |= dict.fromkeys(names, path)
    return Found(found, broken)


@functools.cache
def _read(path: Path, _modified_ns: int) -> list[SweepFile]:
    """Loads a file once for each change, since one process may parse several DAG files."""
    return sweep_file.load_all(path)


def sweeps_to_wire(wanted_dag_id: str | None) -> list[SweepFile]:
    """Returns all sweeps, or in a task, which parses its DAG file anew, just the task's."""
    if wanted_dag_id is None or ONLY_FILE_VARIABLE in os.environ:
        return find_sweeps("sweeps").sweeps
    name = wanted_dag_id.removeprefix(dag_id(""))

    def may_have_it(path: Path) -> bool:
        with contextlib.suppress(BadInput):
            is_named_so = name.startswith(sweep_file.default_name(path))
            return is_named_so or name.encode() in input_limits.read_bytes(path)
        return False

    paths = sweep_file.files_in(settings.configs(), ["sweeps"])
    for some in (filter(may_have_it, paths), paths):
        if found := [file for file in _load(some, {}).sweeps if file.sweep.name == name]:
            return found
    return []


def require_no_broken_files() -> None:
    errors = {p: why for name in sweep_file.FOLDERS for p, why in find_sweeps(name).broken.items()}
    meant = named_files.only_sweeps(errors, sweep_file.files_in(settings.configs()))
    if broken := [errors[path] for path in meant]:
        raise BadInput(redact("These config files get no DAG:\n" + "\n".join(broken)))
