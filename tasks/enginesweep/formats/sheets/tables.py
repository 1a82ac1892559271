"""Finds the tables in delimited text. It knows nothing of benchmarks."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from enginesweep.core.errors import BadInput
from enginesweep.formats.sheets.headers import Meaning

MAX_ROWS = 500_000
MAX_CELLS = 20_000_000
_HEADER_WITHIN_LINES = 100

INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"
"""What comes along from a web page, or from joining files that each have a byte-order mark."""
_WITHOUT_INVISIBLE = dict.fromkeys(map(ord, INVISIBLE))

Line = tuple[int, Sequence[str]]
"""A line's number in its file, and its cells."""
Scorer = Callable[[Sequence[str]], int]
"""How much a line looks like a header; 0 for not at all."""

_RULE = re.compile(r"[\s|:+=-]*[-=]{2,}[\s|:+=-]*|[\s|:-]*-[\s|:-]*")
_EMPHASIS = re.compile(r"(\*{1,2}|__|`)(.+)\1|\[([^\]]+)\]\([^)]*\)")


@dataclass
class Table:
    name: str
    header_line: int
    header: list[str]
    lines: list[Line]
    separator: str | None = None
    """None if the file has typed cells, whose numbers are then written with a point."""
    measured_by: str | None = None
    meanings: dict[str, Meaning] = field(default_factory=dict)
    """By header, where the format settles them."""
    warnings: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    """They become `Sheet.settings`."""


def limit_rows(name: str, lines: int, *, before_header: int = _HEADER_WITHIN_LINES) -> None:
    if lines > MAX_ROWS + before_header:
        raise BadInput(f"{name} has more than {MAX_ROWS:,} rows, which is the limit. Split it.")


def limit_cells(name: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise BadInput(
            f"{name} is past the limit of {MAX_CELLS:,} cells, counting the empty ones. Delete the "
            "columns and rows that are not in use, or split it."
        )


def as_cell(value: object) -> str:
    if value.__class__ is float:
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)


def tidy(cell: str) -> str:
    """Cells that look the same become the same: in width, accents and spacing."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).translate(_WITHOUT_INVISIBLE)
        cell = cell.encode(errors="replace").decode()  # JSON can hold half an emoji.
    return " ".join(cell.split())


def _unmarked(cell: str) -> str:
    marked = _EMPHASIS.fullmatch(cell := cell.strip())
    return _unmarked(marked[2] or marked[3]) if marked else cell


def _piped(lines: Iterable[str]) -> Iterator[Line]:
    for number, raw in enumerate(lines, 1):
        if _RULE.fullmatch(line := raw.strip()):
            continue
        if "\\" in line:
            cells = [re.sub(r"\\(\W|_)", r"\1", c) for c in re.split(r"(?<!\\)\|", line)]
        else:
            cells = line.split("|")
        if any(mark in line for mark in ("*", "`", "](", "__")):
            cells = list(map(_unmarked, cells))
        yield number, cells


def _aligned(lines: Iterable[str]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        if not _RULE.fullmatch(line):
            yield number, re.split(r"\s{2,}", line.strip())


def split(text: str, separator: str) -> Iterator[Line]:
    """Splits the text into cells. `|` stands for Markdown, and a space for aligned columns."""
    if separator not in "| " and '"' not in text and text.count("\r") == text.count("\r\n"):
        # Twice as fast as the csv module, which is needed only for quotes.
        plain = (line.rstrip("\r").split(separator) for line in text.split("\n"))
        yield from enumerate(plain, 1)
        return
    lines = io.StringIO(text, newline="")
    if separator in "| ":
        yield from (_piped if separator == "|" else _aligned)(lines)
        return
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        yield number, cells
        number = reader.line_num + 1


def _best_header(lines: Sequence[Line], score: Scorer) -> tuple[int, int]:
    """The score and the position."""
    scores = [score(cells) for _, cells in lines[:_HEADER_WITHIN_LINES]]
    return (max(scores), scores.index(max(scores))) if scores else (0, 0)


def _table_among(lines: Sequence[Line], score: Scorer) -> int | None:
    """The number of a line that would do as a header, and has figures under it."""
    for (number, cells), (_, below) in itertools.pairwise(lines):
        if score(cells) and any(
            score([header]) and re.fullmatch(r"\s*\d[\d.,]*\s*\S*\s*", cell)
            for header, cell in zip(cells, below, strict=False)
        ):
            return number
    return None


def of_blocks(
    name: str, blocks: Iterable[list[Line]], score: Scorer, separator: str | None
) -> Iterator[Table]:
    """Yields a table for each block of lines that has a header."""
    for lines in blocks:
        limit_rows(name, len(lines))
        best, position = _best_header(lines, score)
        if best:
            number, header = lines[position]
            limit_cells(name, len(header) * len(lines))  # Short lines are filled up.
            table = Table(name, number, list(map(tidy, header)), lines[position + 1 :], separator)
            if earlier := _table_among(lines[:position], score):
                table.warnings.append(
                    f"{name}: left out what looks like another table, from line {earlier} to the "
                    f"header in line {number}. Give it the same header, or a file of its own."
                )
            yield table


def _markdown_blocks(lines: Iterable[Line], score: Scorer) -> list[list[Line]]:
    """Prose or a blank line ends a table if a header follows, or a table of another width."""
    blocks: list[list[Line]] = []
    for is_table, group in itertools.groupby(lines, lambda line: len(line[1]) > 1):
        if not is_table:
            continue
        block = list(group)
        if blocks and not score(block[0][1]) and len(block[0][1]) == len(blocks[-1][-1][1]):
            blocks[-1] += block
        else:
            blocks.append(block)
    return blocks


def _swallowed_rows(table: Table, separator: str) -> Iterator[str]:
    """Warns of rows that two stray quotes, such as ditto marks, have made into one cell."""
    for number, cells in table.lines:
        if any("\n" in cell and cell.count(separator) >= len(table.header) - 1 for cell in cells):
            yield (
                f"{table.name}:{number}: a cell in quotes goes on over what look like other rows. "
                "If they are, remove the stray quotes."
            )


def of_text(name: str, text: str, score: Scorer) -> list[Table]:
    """Returns the text's tables, split at the separator that gives the best header."""
    limit_rows(name, max(text.count("\n"), text.count("\r")))
    opening = text[:100_000]

    def merit(separator: str) -> int:
        lines = (line for line in split(opening, separator) if len(line[1]) > 1)
        return _best_header(list(itertools.islice(lines, _HEADER_WITHIN_LINES)), score)[0]

    try:
        separator = max(["\t", ";", ",", "|", " "], key=merit)
        limit_cells(name, 0 if separator == " " else text.count(separator))
        lines = list(split(f"{text}\n\n", separator))
    except csv.Error as error:
        raise BadInput(f"{name}: cannot be read: {error}. Is a quote left open?") from None
    if separator not in "| " and any(lines[-1][1]):  # The empty lines went into a cell.
        raise BadInput(
            f"{name}:{lines[-1][0]}: a quote is left open, and takes in all that follows. Close it "
            "or remove it."
        )
    blocks = _markdown_blocks(lines, score) if separator == "|" else [lines]
    found = list(of_blocks(name, blocks, score, separator))
    if found and separator not in "| " and '"' in text:
        found[0].warnings += itertools.islice(_swallowed_rows(found[0], separator), 5)
    for count, table in enumerate(found, 1) if len(found) > 1 else ():
        table.name = f"{name} (table {count})"  # Or their rows could not be told apart.
    return found
