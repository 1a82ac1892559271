"""What the words on a command line stand for: sweeps, runs and sheets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enginesweep.core.errors import BadInput, suggest
from enginesweep.core.result_rows import Sheet
from enginesweep.formats import sheets
from enginesweep.formats.sheets import Hints
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, run_ids, runs_of, sweep_names


@dataclass
class Sources:
    runs: dict[str, Run] = field(default_factory=dict)
    """By the name under which each is shown."""
    sheets: list[Sheet] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _latest(store: Store, sweep: str) -> Run:
    """Returns the sweep's last finished run with trials, or else its last with any.

    That run's reused trials are all that earlier runs found and that still holds.
    """
    runs = runs_of(store, sweep)[::-1]
    finished = (run for run in runs if run.outcome() and run.all_trials())
    if not (run := next(finished, None) or next((r for r in runs if r.all_trials()), None)):
        raise BadInput(f"The sweep '{sweep}' has no results yet. Run it first.")
    return run


def _sweeps_of_file(reference: str) -> list[str]:
    """Empty if it is no sweep file. Some benchmark tools write YAML too."""
    path = sheets.path_of(reference)
    is_yaml = path.suffix.lower() in sheets.YAML_SUFFIXES and path.is_file()
    if not is_yaml or sheets.is_tools_yaml(path):
        return []
    from enginesweep.formats import sweep_file

    return [own.sweep.name for own in sweep_file.load_all(path)]


def _runs(reference: str) -> dict[str, Run]:
    """Of a sweep's name, SWEEP/RUN, or the start of a run's id."""
    store = Store()
    sweeps = sweep_names(store)
    if reference in sweeps:
        return {reference: _latest(store, reference)}
    sweep, _, start = reference.rpartition("/")
    found = [
        Run(store, name, run)
        for name in sweeps
        if sweep in ("", name) and start[:1].isdecimal()
        for run in run_ids(store, name)
        if run.startswith(start)
    ]
    if len({run.id for run in found}) > 1:
        shown = ", ".join(f"{run.sweep}/{run.id}" for run in found[-5:])
        raise BadInput(f"'{reference}' fits several runs, such as {shown}. Give a whole id.")
    return {f"{run.sweep}/{run.id}": run for run in found if run.exists()}


def _unknown(reference: str) -> BadInput:
    if Path(reference).is_dir():
        return BadInput(f"{reference}: this folder has no CSV, TSV, JSON or xlsx file.")
    remedy = suggest(reference, [*sweep_names(Store()), *sheets.examples()])
    return BadInput(f"{reference}: no such file, sweep or run. {remedy}")


def _read(references: Sequence[str], hints: Hints) -> list[Sheet]:
    files: dict[Path, str] = {}
    for reference in references:
        if not (found := sheets.locate(reference)):
            raise _unknown(reference)
        files |= {Path(file).resolve(): file for file in found}
    # A shell's `*.json` also names what a tool writes beside its results.
    kept = set(sheets.without_companions(list(files)) or files)
    tables = [sheet for path in files if path in kept for sheet in sheets.read(files[path], hints)]
    sheets.check_hints(hints)
    if left_out := [file for path, file in files.items() if path not in kept]:
        more = f" and {len(left_out) - 1:,} more" * (len(left_out) > 1)
        tables[0].warnings.append(
            f"Left out {left_out[0]}{more}, which a tool writes beside the results that are read."
        )
    return tables


def read_sheets(references: Sequence[str], hints: Hints) -> list[Sheet]:
    """Returns the sheets for an import, in which no row may depend on the other files."""
    sheets.join_ladders(tables := _read(references, hints))
    return tables


def load(references: Sequence[str], hints: Hints) -> Sources:
    """Loads the sources. A file comes before a sweep of its name, and a sweep before a folder."""
    sources, of_sheets = Sources(), []
    for reference in references:
        if names := _sweeps_of_file(reference):
            runs = {name: _latest(Store(), name) for name in names}
        else:
            runs = {} if Path(reference).is_file() else _runs(reference)
        known = {(run.sweep, run.id) for run in sources.runs.values()}
        sources.runs |= {name: r for name, r in runs.items() if (r.sweep, r.id) not in known}
        of_sheets += [] if runs else [reference]
    sources.sheets = _read(of_sheets, hints)
    sources.warnings += sheets.join(sources.sheets)
    for name, run in sources.runs.items():
        if not run.outcome():
            sources.warnings.append(f"{name}: the run {run.id} has not finished.")
    return sources
