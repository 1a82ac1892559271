"""Settles the columns that decide which rows are repeats of one setup under one load."""

import re
from collections.abc import Iterator, Sequence

from enginesweep.core.errors import BadInput
from enginesweep.formats.sheets import columns, headers
from enginesweep.formats.sheets.columns import Hints
from enginesweep.formats.sheets.headers import IGNORE, OPTION, Meaning
from enginesweep.formats.sheets.spelling import words
from enginesweep.formats.sheets.tables import Table

_LOADS = ("concurrency", "request_rate", "load")
_COUNTER = r"(run|rep|repeat|repetition|replicate|trial|iter|iteration|attempt|round|seed)"
_COUNTING_HEADER = re.compile(rf"(random )?{_COUNTER}( (number|num|no|nr|n|id|idx|index))?")
_COUNTING_CELL = re.compile(rf"({_COUNTER}|r)?[\s#_-]*\d+([.,]0)?|", re.IGNORECASE)
_NAMES = ("label", "source")

Cells = Sequence[Sequence[str]]


def _counts_repeats(table: Table, header: str, cells: Sequence[str]) -> bool:
    if not _COUNTING_HEADER.fullmatch(words(header)):
        return False
    values = set(map(str.strip, set(cells)))
    # A tool writes a file for each run, which then has one number.
    return (len(values) > 1 or bool(table.measured_by)) and all(
        map(_COUNTING_CELL.fullmatch, values)
    )


def _splits_repeats(keys: Sequence[object], cells: Sequence[str]) -> bool:
    """Tells whether rows that are otherwise alike differ in these cells."""
    return len(set(zip(keys, map(str.strip, cells), strict=True))) > len(set(keys))


def _warn_if_unpooled(
    table: Table, cells: Cells, meanings: Sequence[Meaning], counters: Sequence[int]
) -> Iterator[str]:
    """Warns where runs are numbered and yet no two are alike: a result may pass for an option."""
    options = [n for n, meaning in enumerate(meanings) if str(meaning.target).startswith(OPTION)]
    recurring = [n for n in counters if 1 < len(set(cells[n])) < len(cells[n])]
    if recurring and options:
        finest = max(options, key=lambda n: len(set(cells[n])))
        yield (
            f"{table.name}: '{table.header[recurring[0]]}' numbers repeats, but none are pooled, "
            f"since all rows differ in their load or options, such as '{table.header[finest]}'. If "
            "a column is a result, add --column 'HEADER=ignore'."
        )


def settle(table: Table, cells: Cells, meanings: list[Meaning], hints: Hints) -> Iterator[str]:
    """Corrects the meanings that would part repeats, or pool setups. Yields warnings."""
    guessed = [
        position
        for position, header in enumerate(table.header)
        if header and header not in table.meanings and not hints.key_for(header, position)
    ]
    for n in guessed:
        is_asked_for = str(meanings[n].target).removeprefix(OPTION) in hints.filters
        if not is_asked_for and _counts_repeats(table, table.header[n], cells[n]):
            meanings[n] = Meaning(IGNORE, remark=headers.NUMBERS_REPEATS)
    unread = [n for n in guessed if meanings[n] in (Meaning(IGNORE), columns.LIKE_A_RESULT)]
    rates = [n for n in guessed if meanings[n].otherwise == "request_rate"]
    counters = [n for n, own in enumerate(meanings) if own.remark == headers.NUMBERS_REPEATS]
    naming = [n for n in unread if table.header[n].lower() in _NAMES]
    naming += [n for n, own in enumerate(meanings) if own.remark == headers.ONLY_TELLS_APART]
    if not (unread or rates or counters or naming):
        return
    traits = (*headers.SETUP_FIELDS, *_LOADS, "input_tokens", "output_tokens")
    telling = [
        own
        for own, meaning in zip(cells, meanings, strict=True)
        if meaning.target in traits or str(meaning.target).startswith(OPTION)
    ]
    keys = list(zip(*telling, strict=True)) or [()] * len(cells[0])
    if len(set(keys)) == len(keys):
        yield from _warn_if_unpooled(table, cells, meanings, counters)
    for n in rates if not any(meaning.target in _LOADS for meaning in meanings) else ():
        is_round = all(re.fullmatch(r"\d*([.,](0*|50*|25))?", c.strip()) for c in cells[n])
        if is_round and _splits_repeats(keys, cells[n]):
            why = "it could be the load that was offered, or the rate that was reached"
            raise BadInput(columns.ambiguity(table, n, why, ("request_rate", "requests_per_s")))
    for n in naming:
        if _splits_repeats(keys, cells[n]):
            meanings[n] = headers.option(table.header[n])
            keys = list(zip(keys, cells[n], strict=True))
    if differing := [
        n for n in unread if meanings[n].target == IGNORE and _splits_repeats(keys, cells[n])
    ]:
        names = ", ".join(f"'{table.header[n]}'" for n in differing[:5])
        yield (
            f"{table.name}: rows that count as repeats of one setup differ in what is not read: "
            f"{names}. If a column tells setups apart, add --column 'HEADER=option'."
        )
