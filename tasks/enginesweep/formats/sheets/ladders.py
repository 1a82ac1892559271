"""Joins the files that a tool wrote for one setup, a result each, into one curve."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

from enginesweep.core.result_rows import Setup, Sheet
from enginesweep.formats.sheets.headers import NUMBERS_REPEATS
from enginesweep.formats.sheets.setups import name_setups
from enginesweep.formats.sheets.tools import TOOLS


def _belong_together(sheets: Sequence[Sheet]) -> bool:
    """Two at one load differ in what only their names tell, unless they are numbered repeats."""
    if all(any(r.remark == NUMBERS_REPEATS for r in sheet.readings) for sheet in sheets):
        return True
    pairs = itertools.combinations((sheet.rows[0] for sheet in sheets), 2)
    return all(one.load and other.load and not one.is_at_load_of(other) for one, other in pairs)


def join_ladders(sheets: Sequence[Sheet]) -> None:
    """Gives the files of one folder and one setup the same Setup, which is named for the folder.

    All are labelled anew, since what differs between files does not show within one.
    """
    found: dict[tuple[Path, object], list[Sheet]] = {}
    for sheet in (sheet for sheet in sheets if len(sheet.rows) == 1):
        if (setup := sheet.rows[0].setup).measured_by in {tool.name for tool in TOOLS}:
            traits = setup.traits, setup.price
            found.setdefault((Path(setup.source).resolve().parent, traits), []).append(sheet)
    namesakes = Counter(folder.name for folder in {folder for folder, _ in found})
    setups: dict[Setup, str] = {}
    for (folder, _), own in found.items():
        if len(own) > 1 and _belong_together(own):
            setup = own[0].rows[0].setup
            is_clear = namesakes[folder.name] == 1
            setup.source = folder.name if is_clear else f"{folder.parent.name}/{folder.name}"
            for sheet in own:
                sheet.rows[0].setup = setup
            setups[setup] = setup.source
        else:
            alone = (sheet.rows[0].setup for sheet in own)
            setups |= {setup: PurePath(setup.source).stem for setup in alone}
    name_setups(setups)
