"""Which sweeps get a DAG."""

import os
from pathlib import Path

from enginesweep.core.errors import BadInput
from enginesweep.formats import sweep_file
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.host import settings

ONLY_FILE_VARIABLE = "ENGINESWEEP_SWEEP_FILE"
"""Set by `enginesweep run`, whose file may be anywhere."""


def dag_id(sweep: str) -> str:
    return f"sweep_{sweep}"


def find_sweeps() -> tuple[list[SweepFile], dict[Path, str]]:
    """The sweeps, and what is wrong with each file that gives none."""
    only = os.environ.get(ONLY_FILE_VARIABLE)
    found: dict[str, SweepFile] = {}
    broken = {}
    for path in [Path(only)] if only else sweep_file.files_in(settings.configs()):
        try:
            file = sweep_file.load(path)
        except BadInput as error:
            broken[path] = str(error)
            continue
        first = found.setdefault(file.sweep.name, file)
        if first is not file:
            problem = f"{first.source.path} is also called '{file.sweep.name}'. Rename one."
            broken[path] = file.source.message(("name",), problem)
    return list(found.values()), broken
