"""Tells a table's rows from what stands among them: more header, notes and totals."""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

from enginesweep.core.errors import BadInput
from enginesweep.formats.sheets import headers
from enginesweep.formats.sheets.tables import Line, Table, tidy
from enginesweep.host.secrets import excerpt

_SUMMARY = re.compile(
    r"((grand |sub)?(totals?|sum|average|avg|mean|median)|m(in|ax)imum|overall"
    r"|summe|gesamt|mittelwert|totaal|totale|moyenne|promedio|итого|всего|среднее"
    r"|合计|总计|平均|合計|総計|합계|평균)\W*"
    r"|\S+ (total|average)",  # Excel's subtotals.
    re.IGNORECASE,
)


def some_lines(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more}"


def filled(lines: Iterable[Line]) -> list[Line]:
    """Returns the lines that are not empty."""
    return [line for line in lines if "".join(line[1]).strip()]


def with_whole_header(table: Table) -> Table:
    """Returns the table with any further lines of statistics or units joined to its header."""
    header, lines = table.header, filled(table.lines)
    while lines and not table.measured_by:
        below = [cell.strip() for cell in lines[0][1]]
        pairs = list(itertools.zip_longest(header, below, fillvalue=""))
        new = [under for over, under in pairs if under and under != over]
        if not any(map(str.isalpha, "".join(new))) or not all(
            headers.is_qualifier(cell) or (cell.isdecimal() and cell == below[0]) for cell in new
        ):
            break
        titles = [""]
        for over, _ in pairs:
            titles.append(over or titles[-1])
        header = [
            f"{title} {under}".strip() if under in new and not under.isdecimal() else over
            for title, (over, under) in zip(titles[1:], pairs, strict=True)
        ]
        lines = lines[1:]
    return replace(table, header=header, lines=lines)


def body_of(table: Table, warnings: list[str]) -> list[Line]:
    """Returns the lines of data, each as wide as the header."""
    width, body, short = len(table.header), list[Line](), []
    # What a spreadsheet puts before the data: row numbers, or the edge of a Markdown table.
    margin = sum(1 for _ in itertools.takewhile(lambda h: not h.strip("#0123456789"), table.header))
    folded = functools.cache(lambda cell: tidy(cell).casefold())
    header = list(map(folded, table.header[margin:])) or [""]
    is_summary, notes = functools.cache(_SUMMARY.fullmatch), dict[int, str]()
    for number, cells in table.lines:
        if len(cells) > width:
            if extra := "".join(cells[width:]).strip():
                raise BadInput(
                    f"{table.name}:{number}: has more cells than the header, such as "
                    f"'{excerpt(extra, 40)}'"
                    ". Put quotes around a cell that holds the separator, as a decimal comma may."
                )
            cells = cells[:width]
        first = cells[margin].strip() if len(cells) > margin else ""
        # A total's label may stand in the margin, or further right.
        label = first or next(filter(None, map(str.strip, cells)), "")
        if margin and cells[0].strip()[:1].isalpha() and is_summary(cells[0].strip()):
            label = cells[0].strip()
        if not "".join(cells[margin + 1 :]).strip() and width > margin + 1:
            notes |= {number: first} if first else {}
        elif folded(first) in header and sorted(map(folded, cells[margin:])) == sorted(header):
            # Files that were joined each bring their header.
            if list(map(folded, cells[margin:])) != header:
                raise BadInput(
                    f"{table.name}:{number}: repeats the header with its columns in another "
                    "order. Give the files that were joined here one by one."
                )
        elif is_summary(label) or (first[:1] == "#" and not first[1:2].isdecimal()):
            notes[number] = label
        elif len(cells) < width:
            short += [number] * any(table.header[len(cells) :])
            body.append((number, [*cells, *[""] * (width - len(cells))]))
        else:
            body.append((number, cells))
    if short and table.separator == " ":
        raise BadInput(
            f"{table.name}:{short[0]}: has fewer cells than the header, and spaces do not show "
            "which is missing. Write - in an empty cell."
        )
    if notes:
        warnings.append(
            f"{table.name}: left out {some_lines(list(notes))}, as a note or a total, such as "
            f"{excerpt(next(iter(notes.values())), 40)!r}. "
            "What a heading says of the rows below it "
            "counts only if it is in a column."
        )
    if short:
        warnings.append(f"{table.name}: too few cells in {some_lines(short)}. Is the file cut off?")
    return body


def _is_sum(rate: float | None, total: float, count: int) -> bool:
    """Tells whether the rate is a total of several, to within the rounding of printed figures."""
    return count > 1 and math.isclose(rate or 0, total, rel_tol=1e-3)


def gaps(column: Sequence[str]) -> set[int]:
    """Returns the positions of its empty cells."""
    if all(map(str.strip, column)):
        return set()
    return {position for position, cell in enumerate(column) if not cell.strip()}


def unlabelled_totals(
    rates: Sequence[float | None], suspects: Set[int], blanks: Set[int]
) -> Iterator[int]:
    """The blanks, and those suspects whose rate adds up all rows above, or all since a total."""
    whole = group = 0.0, 0
    for position, rate in enumerate(rates if suspects or blanks else ()):
        if position in blanks or (
            position in suspects and (_is_sum(rate, *group) or _is_sum(rate, *whole))
        ):
            group = 0.0, 0
            yield position
        elif rate:
            whole, group = (whole[0] + rate, whole[1] + 1), (group[0] + rate, group[1] + 1)


def ends_in_sum(rates: Sequence[float | None]) -> bool:
    above = list(filter(None, rates[:-1]))
    return _is_sum(rates[-1], sum(above), len(above))
