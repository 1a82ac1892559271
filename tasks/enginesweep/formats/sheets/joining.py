"""Settles which rows of separate files are of one setup, as its repeats or as its loads."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from enginesweep.core.result_rows import Row, Setup, Sheet
from enginesweep.formats.sheets.headers import BASES
from enginesweep.formats.sheets.setups import name_setups, scalar
from enginesweep.formats.sheets.tools import TOOLS

# Tuners call each setup a trial, so only AIPerf's count. A long number is a date or an id.
_RUN_NUMBER = re.compile(
    r"((?<![a-z])(?:run|rep|repeat|repetition|seed)[ _=#-]?|(?<=profile_runs/)trial_)"
    r"0*\d{1,3}(?![a-z\d])",
    re.IGNORECASE,
)
# As AIPerf and `vllm bench sweep` name the folder of each load.
_LOAD = re.compile(r"(concurrency|rate)[_=]?\d+(\.\d+)?")
_NAMES_NO_SETUP = re.compile(r"(concurrency|rate|run_|trial_)\*|profile_runs")
_SAME_USERS = 1.05
"""Counted means of open requests within this ratio are one load."""


def _traits(setup: Setup) -> object:
    return setup.traits, setup.price and setup.price.usd_per_hour


def _relabel(sheets: Iterable[Sheet]) -> None:
    setups = dict.fromkeys(row.setup for sheet in sheets for row in sheet.rows)
    name_setups({setup: PurePath(setup.source).stem for setup in setups})


def _settings_to_options(sheets: Sequence[Sheet]) -> None:
    """Makes an option of each setting that is constant in its file, and another elsewhere."""
    by_tool: dict[str, list[Sheet]] = {}
    for sheet in sheets:
        by_tool.setdefault(sheet.rows[0].setup.measured_by, []).append(sheet)
    for own in by_tool.values():
        seen = {pair for sheet in own for pair in sheet.settings.items()}
        counts = Counter(name for name, _ in seen)
        varied = {name for name, count in counts.items() if count > 1}
        setups = {row.setup: sheet for sheet in (own if counts else ()) for row in sheet.rows}
        varied |= {name for setup in setups for name in setup.options if name in counts}
        for setup, sheet in setups.items():
            added = {n: scalar(cell) for n, cell in sheet.settings.items() if cell and n in varied}
            setup.options = {**setup.options, **added}
        if varied:
            _relabel(own)


def _unify_concurrency(sheets: Sequence[Sheet]) -> None:
    """Gives repeats one load where a tool records only the mean that it counted in each."""
    alike: dict[object, list[Row]] = {}
    for sheet in sheets:
        if any((r.meaning, r.remark) == ("concurrency", BASES["mean"]) for r in sheet.readings):
            for row in sheet.rows:
                alike.setdefault(row.setup.traits, []).append(row)
    for rows in alike.values():
        least = 0
        for row in sorted(rows, key=lambda row: row.concurrency or 0):
            if row.concurrency and row.concurrency > least * _SAME_USERS:
                least = row.concurrency
            row.concurrency = row.concurrency and least


def _join_runs(sheets: Sequence[Sheet]) -> Iterator[str]:
    """Gives files whose paths differ only in a run's number the same setups. Yields warnings."""
    series: dict[str, list[Sheet]] = {}
    for sheet in sheets:
        series.setdefault(_RUN_NUMBER.sub(r"\1*", sheet.name), []).append(sheet)
    joined = []
    for pattern, own in series.items():
        firsts: dict[object, Setup] = {}
        setups = dict.fromkeys(row.setup for sheet in own for row in sheet.rows) if own[1:] else {}
        shared = {setup: firsts.setdefault(_traits(setup), setup) for setup in setups}
        if len(firsts) == len(shared):
            continue
        for row in (row for sheet in own for row in sheet.rows):
            row.setup = shared[row.setup]
            row.setup.source = pattern
        _relabel(own)
        joined.append(pattern)
    if joined:
        yield (
            "Files whose paths differ only in a run's number are taken for repeats, such as "
            f"{joined[0]}. If their setups differ, give them other names."
        )


def _belong_together(sheets: Sequence[Sheet]) -> bool:
    """Tells whether files of one result each can be the levels and repeats of one setup.

    Two at one load differ in what only their names tell, unless they are numbered repeats.
    """

    def fit(one: Sheet, other: Sheet) -> bool:
        first, second = one.rows[0], other.rows[0]
        numbers = {one.run_number, other.run_number} - {None}
        if first.setup is second.setup or len(numbers) == 2:
            return True
        return bool(first.load and second.load) and not first.is_at_load_of(second)

    return all(itertools.starmap(fit, itertools.combinations(sheets, 2)))


def _folder(source: str) -> Path:
    """Returns the folder of a file, which the folders of its other loads have in common."""
    parts = Path(source).resolve().parent.parts
    named = (_LOAD.sub(r"\1*", part) for part in parts)
    return Path(*itertools.filterfalse(_NAMES_NO_SETUP.fullmatch, named))


def join_ladders(sheets: Sequence[Sheet]) -> None:
    """Gives a tool's files of one folder and one setup the same Setup, named for the folder.

    All are labelled anew, since what differs between files does not show within one.
    """
    found: dict[tuple[Path, object], list[Sheet]] = {}
    for sheet in sheets:
        first, setup = sheet.rows[0], sheet.rows[0].setup
        is_one_result = all(row.setup is setup and row.is_at_load_of(first) for row in sheet.rows)
        if is_one_result and setup.measured_by in {tool.name for tool in TOOLS}:
            found.setdefault((_folder(setup.source), _traits(setup)), []).append(sheet)
    folders = {folder for folder, _ in found}
    setups: dict[Setup, str] = {}
    for (folder, _), own in found.items():
        if len({sheet.rows[0].setup for sheet in own}) > 1 and _belong_together(own):
            setup = own[0].rows[0].setup
            setup.source = _ending(folder, folders)
            for row in (row for sheet in own for row in sheet.rows):
                row.setup = setup
            setups[setup] = setup.source
        else:
            alone = (sheet.rows[0].setup for sheet in own)
            setups |= {setup: PurePath(setup.source).stem for setup in alone}
    name_setups(setups)


def _ending(folder: Path, among: Iterable[Path]) -> str:
    """Returns the shortest ending of a folder's path that no other has."""
    others = [other.parts for other in among if other != folder]
    for count in range(1, len(folder.parts)):
        if all(parts[-count:] != folder.parts[-count:] for parts in others):
            return "/".join(folder.parts[-count:])
    return str(folder)


def join(sheets: Sequence[Sheet]) -> list[str]:
    """Readies sheets for one ranking, and returns warnings."""
    _settings_to_options(sheets)
    _unify_concurrency(sheets)
    warnings = list(_join_runs(sheets))
    join_ladders(sheets)
    return warnings
