"""A request log's rows, in batches, so that a long log never has to fit into memory."""

import bz2
import codecs
import csv
import functools
import gzip
import io
import itertools
import json
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

import msgspec

from enginesweep.core import wrong_files
from enginesweep.core.errors import BadInput
from enginesweep.host import input_limits

MAX_BYTES = 4 << 30
"""Also once it is unpacked."""
MAX_ROWS = 20_000_000
MAX_COLUMNS = 1000
_MAX_LINE_CHARS = 16 << 20
_MAX_DOCUMENT_CHARS = 256 << 20
_BATCH_CHARS = 2 << 20
_BATCH_ROWS = 50_000
_ROWS_WITH_TEXT = 2000
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
_BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"
_CUT_CHARACTER = "enginesweep.cut_character"
_ENDS_TOO_SOON = ("unexpected end of data", "truncated data")

Column = Any
"""A list, or a pandas series."""


class BadRow(Exception):
    """Says what is wrong with one row, without quoting it."""


@dataclass(frozen=True)
class Batch:
    size: int
    row: Callable[[int], object]
    """Returns the row at a position, or None for a blank one. Raises BadRow."""
    columns: Callable[[Sequence[str]], list[Column] | None] = lambda _names: None
    """Returns whole columns, which is many times faster, or None if it cannot."""
    first_line: int = 1
    """The line of the file's first row."""


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if len(names) != 1 or "[Content_Types].xml" in names:
        raise OSError("it is a workbook, or an archive of several files. Save the log as CSV")
    return archive.open(names[0])


def _arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise OSError("Parquet and Zstandard need: pip install 'enginesweep[parquet]'") from None
    return pyarrow


_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"PK\x03\x04": _only_member,
    b"\x28\xb5\x2f\xfd": lambda file: _arrow().CompressedInputStream(file, "zstd"),
}


def is_packed(path: Path) -> bool:
    """Tells whether the file is compressed, or is Parquet."""
    with suppress(OSError), path.open("rb") as file:  # Reading it will say what is wrong.
        return file.read(8).startswith((*_UNPACKERS, b"PAR1\x15"))
    return False


def _too_long(path: Path) -> BadInput:
    limits = f"{MAX_ROWS:,} requests or {MAX_BYTES >> 30} GiB"
    return BadInput(f"{path}: is over the limit of {limits}. Keep only its busiest day.")


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise BadInput(f"{path}: is a folder. Name one log, or join its logs into one file.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path}: is a pipe or a device, and a log is read twice. Save it first.")


def _require_few_lines(path: Path) -> None:
    """Refuses a log that is too long before any of it is parsed, since counting is quick."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise _too_long(path)
    with path.open("rb") as file:
        pieces, lines = iter(functools.partial(file.read, 1 << 22), b""), 0
        for piece in pieces if size > 4 * MAX_ROWS else ():
            if (lines := lines + piece.count(b"\n")) > MAX_ROWS + 1:
                raise _too_long(path)


def batches(path: Path) -> Iterator[Batch]:
    """Yields the same batches each time. Raises BadInput for a file that cannot be read."""
    try:
        _require_file(path)
        _require_few_lines(path)
        with ExitStack() as opened:
            rows = 0
            for batch in _by_content(opened.enter_context(path.open("rb")), path, opened):
                if (rows := rows + batch.size) > MAX_ROWS:
                    raise _too_long(path)
                yield batch
    except UnicodeError:
        raise BadInput(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except _READ_ERRORS as error:
        why = getattr(error, "strerror", None) or str(error)
        raise BadInput(f"{path}: cannot be read: {why.rstrip('.')}.") from None


def _replace_cut_character(error: UnicodeError) -> tuple[str, int]:
    """Replaces a last character that is cut off, as in a log that is still being written."""
    if isinstance(error, UnicodeDecodeError) and error.reason in _ENDS_TOO_SOON:
        return "\N{REPLACEMENT CHARACTER}", error.end
    raise error


codecs.register_error(_CUT_CHARACTER, _replace_cut_character)


def _by_content(file: Any, path: Path, opened: ExitStack) -> Iterator[Batch]:
    """Unpacks the file and picks its reader by its content.

    A name says little: people rename files, and browsers unpack them as they download.
    """
    for magic, unpack in _UNPACKERS.items():
        if file.peek(8).startswith(magic):
            file = opened.enter_context(io.BufferedReader(unpack(file)))
    if (start := file.peek(8)).startswith(b"PAR1"):
        return _parquet(file, path)
    wrong_files.refuse_packed(start, path)
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_wide else "utf-8-sig"
    text = opened.enter_context(io.TextIOWrapper(file, encoding, _CUT_CHARACTER))
    read = text.read(_BATCH_CHARS)
    opening = read[read.rfind("\n", 0, len(read) - len(read.lstrip())) + 1 :]
    number = read.count("\n", 0, len(read) - len(opening)) + 1
    first, second, *_ = [*opening.split("\n", 2), ""]
    if not first.strip() or "\0" in first:
        problem = "is not UTF-8 text" if first.strip() else "is empty"
        raise BadInput(f"{path}: {problem}. Check the file.")
    wrong_files.refuse_failed_download(opening, path)
    if first.strip() == "{" or first.lstrip().startswith("["):
        return _document(opening + text.read(_MAX_DOCUMENT_CHARS), path)
    chunks = _whole_lines(text, opening, path)
    # The first line may be a banner, or what `tail -c` has left of a request.
    if first.lstrip().startswith("{") or re.fullmatch(r'\{ *".*\} *', second):
        return (_lines_batch(chunk, number) for chunk in chunks)
    return _csv(chunks, number, path)


def _whole_lines(text: IO[str], opening: str, path: Path) -> Iterator[str]:
    """Yields the text in chunks, and holds it to the limits as it is unpacked."""
    chars = 0
    for chunk in itertools.chain([opening], iter(functools.partial(text.read, _BATCH_CHARS), "")):
        if len(end := text.readline(_MAX_LINE_CHARS)) == _MAX_LINE_CHARS:
            limit = f"{_MAX_LINE_CHARS >> 20} MiB"
            raise BadInput(f"{path}: has a line of over {limit}. Write one request on each line.")
        if (chars := chars + len(chunk) + len(end)) > MAX_BYTES:
            raise _too_long(path)
        yield chunk + end


def _decode(line: str) -> object:
    line = line.removeprefix(_BYTE_ORDER_MARK).strip()  # Files that were joined each have one.
    try:
        return msgspec.json.decode(line) if line else None
    except (ValueError, RecursionError) as error:
        raise BadRow(
            f"is not valid JSON ({str(error).removeprefix('JSON is malformed: ')})"
        ) from None


@functools.lru_cache(maxsize=4)
def _decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Returns a decoder of these fields, which skips all others without making objects of them."""
    fields = {f"f{number}": name for number, name in enumerate(names)}
    kinds: list[Any] = [(field, float | str) for field in fields]
    return msgspec.json.Decoder(msgspec.defstruct("Row", kinds, rename=fields, gc=False))


def _lines_batch(chunk: str, first_line: int) -> Batch:
    size, lines = chunk.count("\n") + (chunk[-1] != "\n"), functools.cache(chunk.split)

    def columns(names: Sequence[str]) -> list[Column] | None:
        try:
            rows = _decoder(tuple(names)).decode_lines(chunk)
        except (ValueError, RecursionError):
            return None
        getters = (attrgetter(f"f{number}") for number in range(len(names)))
        return [list(map(get, rows)) for get in getters] if len(rows) == size else None

    return Batch(size, lambda position: _decode(lines("\n")[position]), columns, first_line)


def _document(content: str, path: Path) -> Iterator[Batch]:
    input_limits.require_size(len(content), f"{path}, as one JSON list", _MAX_DOCUMENT_CHARS)
    try:
        rows = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{path}: not valid JSON: {error}. Write one request on each line."
        ) from None
    rows = rows if isinstance(rows, list) else [rows]
    yield Batch(len(rows), rows.__getitem__)


class _Chunks(io.TextIOBase):
    """Gives pandas the chunks as a file."""

    def __init__(self, chunks: Iterable[str]) -> None:
        self._chunks, self._chunk = map(io.StringIO, filter(None, chunks)), io.StringIO()

    def read(self, size: int | None = None, /) -> str:
        if not (piece := self._chunk.read(size)):
            self._chunk = next(self._chunks, self._chunk)
        return piece or self._chunk.read(size)


def _frames(text: Any, names: Sequence[str], separator: str) -> Iterator[Any]:
    """Yields the CSV as data frames.

    Whole numbers are read as such. The rest stays as it was typed, even "NA" or "1,5".
    """
    import pandas as pd

    return pd.read_csv(
        text,
        sep=separator,
        names=[name or f"column {number}" for number, name in enumerate(names, 1)],
        index_col=False,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        low_memory=False,
        chunksize=_BATCH_ROWS,
    )


def _without_headers(frame: Any, names: Sequence[str], path: Path, first_line: int) -> Any:
    """Empties the rows that repeat the header, as each of several joined logs does."""
    wanted = [name.lower() for name in names]
    last = max((at for at, name in enumerate(names) if name), default=0)
    if (column := frame.iloc[:, last]).dtype.kind != "O":
        return frame
    edges, headers = f'{_BYTE_ORDER_MARK} "', []
    is_a_name = column.astype(str).str.strip(edges).str.lower().isin(list(filter(None, wanted)))
    for row, *cells in frame[is_a_name].fillna("").itertuples():
        found = [str(cell).strip(edges).lower() for cell in cells]
        if found == wanted:
            headers.append(row)
        elif sorted(found) == sorted(wanted):
            raise BadInput(
                f"{path}:{first_line + row}: repeats the header with its columns in another "
                "order. Give the logs that were joined here the same order."
            )
    if not headers:
        return frame
    # A header has made text of its columns' numbers, so the rest is parsed again.
    rest = frame.drop(headers).reindex(frame.index).to_csv(header=False, index=False)
    return next(_frames(io.StringIO(rest), names, ","))


def _csv(chunks: Iterator[str], header_line: int, path: Path) -> Iterator[Batch]:
    import pandas as pd

    header, _, rest = next(chunks).partition("\n")
    if re.fullmatch(r"sep=.\s*", header):  # Excel's.
        (header, _, rest), header_line = rest.partition("\n"), header_line + 1
    separator = max(",;\t|", key=header.count)
    if header.count(separator) >= MAX_COLUMNS:
        raise BadInput(f"{path}:{header_line}: has over {MAX_COLUMNS:,} columns. Keep fewer.")
    try:
        names = [name.strip() for name in next(csv.reader([header], delimiter=separator), [])]
        frames = _frames(_Chunks(itertools.chain([rest], chunks)), names, separator)
        while True:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                if (frame := next(frames, None)) is None:
                    return
            frame = _without_headers(frame, names, path, header_line + 1)
            yield _frame_batch(frame, header_line + 1)
    except pd.errors.ParserWarning:
        raise BadInput(
            f"{path}:{header_line}: has fewer cells than the rows below it. Put the header first, "
            f"and quote cells that have a '{separator}'."
        ) from None
    except UnicodeError:
        raise
    except (ValueError, csv.Error) as error:
        why = str(error).strip().removeprefix("Error tokenizing data. C error: ")[:200]
        # pandas counts the lines below the header.
        why = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + header_line), why)
        remedy = "Put the header first, and give each row as many cells."
        if "EOF inside string" in why:
            why, remedy = "it ends inside quotes", "If it is cut off, remove its last row."
        raise BadInput(f"{path}: is neither JSON Lines nor valid CSV: {why}. {remedy}") from None


def _frame_batch(frame: Any, first_line: int) -> Batch:
    @functools.cache
    def cells() -> Any:
        return frame.to_numpy(dtype=object, na_value=None)

    names = list(frame)

    def row(position: int) -> object:
        pairs = zip(names, cells()[position], strict=True)
        return {n: cell for n, cell in pairs if cell is not None and str(cell).strip()} or None

    return Batch(len(frame), row, lambda wanted: [frame[name] for name in wanted], first_line)


def _parquet(file: IO[bytes], path: Path) -> Iterator[Batch]:
    arrow = _arrow()

    def batch(records: Any) -> Batch:
        return Batch(
            records.num_rows,
            lambda position: _without_nulls(records.slice(position, 1).to_pylist()[0]),
            lambda names: [records.column(name).to_pandas() for name in names],
        )

    try:
        table = arrow.parquet.ParquetFile(file)
        groups: Iterable[Any] = map(table.metadata.row_group, range(table.num_row_groups))
        rows, size = table.metadata.num_rows, sum(group.total_byte_size for group in groups)
        if rows > MAX_ROWS or size > MAX_BYTES:
            raise _too_long(path)
        has_text = size > 200 * rows
        yield from map(batch, table.iter_batches(_ROWS_WITH_TEXT if has_text else _BATCH_ROWS))
    except arrow.ArrowException as error:
        raise OSError(str(error)) from None


def _without_nulls(value: Any) -> Any:
    """Drops the null fields, since a table gives every row all the fields that any row has."""
    if isinstance(value, dict):
        return {key: _without_nulls(part) for key, part in value.items() if part is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
