"""Finds the tables in a workbook."""

import functools
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence

from pydantic_core import to_json

from enginesweep.core.errors import BadInput
from enginesweep.formats.sheets.tables import (
    MAX_CELLS,
    Scorer,
    Table,
    as_cell,
    limit_rows,
    of_blocks,
)

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
MAX_UNPACKED_BYTES = 400_000_000

# RuntimeError is zipfile's word for a password, or a compression that it does not know.
_BROKEN_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_FILLED_BEYOND_Z = re.compile(rb' r="([A-Z]{2,3})\d+"[^>/]*><[^/]')


def _corner(xml: bytes) -> tuple[str, int]:
    """The last column, but at least Z, and the last row. Bare formatting does not count."""
    last_cell = xml.rfind(b"<c ", 0, max(0, xml.rfind(b"</v>"), xml.rfind(b"</is>")))
    row = re.compile(rb'<c [^>]*?\br="[A-Z]+(\d+)').match(xml, max(0, last_cell))
    columns = {found[1] for found in _FILLED_BEYOND_Z.finditer(xml)}
    last_column = max(columns, key=lambda column: (len(column), column), default=b"Z")
    return last_column.decode(), int(row[1]) if row else 0


def _check_size(name: str, content: bytes) -> None:
    """Refuses a workbook that would fill the memory: its reader holds all cells up to the last."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise BadInput(
                f"{name} unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB, which is the "
                "limit. Save the results alone, as CSV."
            )
        for part in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", part):
                column, row = _corner(archive.read(part))
                width = functools.reduce(lambda n, letter: 26 * n + ord(letter) - 64, column, 0)
                if row * width > MAX_CELLS:
                    raise BadInput(
                        f"{name} reaches as far as row {row:,}"
                        + f" and column {column}" * (column != "Z")
                        + f", past the limit of {MAX_CELLS:,} cells. Delete any stray cell out "
                        "there, or save the results as CSV."
                    )


def _as_cells(values: Sequence[object]) -> Iterable[object]:
    kinds = set(map(type, values))
    if kinds == {float}:  # The JSON encoder writes numbers five times as fast as `repr` does.
        return f"{to_json(values)[1:-1].decode()},".replace(".0,", ",").split(",")[:-1]
    return values if kinds == {str} else map(as_cell, values)


def _as_grid(rows: Sequence[Sequence[object]]) -> list[list[str]]:
    """Converts the cells to text, in blocks, within which most columns hold only one type."""
    grid: list[list[str]] = []
    for start in range(0, len(rows), 200):
        columns = map(_as_cells, zip(*rows[start : start + 200], strict=True))
        grid += map(list, zip(*columns, strict=True))
    return grid


def read(name: str, content: bytes, score: Scorer, only: str | None) -> list[Table]:
    """Returns the tables of every visible worksheet, or of the one that is named."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    tables: list[Table] = []
    try:
        if content.startswith(b"PK"):
            _check_size(name, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        named = [title for title in book.sheet_names if only and title.lower() == only.lower()]
        if only and not named:
            raise BadInput(f"{name} has no worksheet '{only}'. It has: {', '.join(titles)}.")
        for title in named or titles:
            sheet = book.get_sheet_by_name(title)
            top, left = sheet.start or (0, 0)
            limit_rows(name, sheet.height)
            grid = _as_grid(sheet.to_python())
            for (first, start), (last, end) in sheet.merged_cell_ranges or ():
                _fill(grid, range(first - top, last - top + 1), range(start - left, end - left + 1))
            own_name = f"{name}#{title}" if len(book.sheet_names) > 1 else name
            tables += of_blocks(own_name, [list(enumerate(grid, top + 1))], score, None)
    except (CalamineError, *_BROKEN_ARCHIVE) as error:
        raise BadInput(
            f"{name}: cannot be read as a workbook: {error}. Save it again, as xlsx or CSV."
        ) from None
    return tables


def _fill(grid: list[list[str]], rows: range, columns: range) -> None:
    """Copies a merged cell's value to all the cells that it covers."""
    if 0 <= rows.start < len(grid) and 0 <= columns.start < len(grid[0]):
        value = grid[rows.start][columns.start]
        for row in grid[rows.start : rows.stop]:
            for column in range(columns.start, min(columns.stop, len(row))):
                row[column] = value
