"""Reads a user's own prompts: a line each, or the requests of a log without their times."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from enginesweep.core.errors import BadInput
from enginesweep.formats import document
from enginesweep.formats.traces import files
from enginesweep.formats.traces.entries import Entry, EntryReader
from enginesweep.formats.traces.files import BadRow
from enginesweep.host import input_limits

MAX_BYTES = 256 << 20
MAX_LINE_BYTES = 16 << 20
"""Some four million tokens."""
MOST_REQUESTS = 10_000

_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
# Read by the line, their keys and markup would be sent as prompts.
_OTHER_FORMATS = (".xlsx", ".yaml", ".yml", ".rtf", ".docx")
_STARTS_AS_JSON = re.compile(
    r'\s*(\[\s*)?\{\s*"(prompt|text|messages|conversations|custom_id|model|timestamp|id)"\s*:'
)


def _require_short_lines(path: Path) -> None:
    """Refuses an endless line a piece at a time. A JSON list may well be on one line."""
    with suppress(OSError), path.open("rb") as file:  # Reading it will say what is wrong.
        input_limits.require_size(size := path.stat().st_size, path, MAX_BYTES)
        if (
            size <= MAX_LINE_BYTES
            or file.peek().lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] == b"["
        ):
            return
        length = 0
        while piece := file.read(1 << 20):
            end = max(piece.rfind(b"\n"), piece.rfind(b"\r"))
            length = length + len(piece) if end < 0 else len(piece) - end - 1
            if length > MAX_LINE_BYTES:
                raise BadInput(
                    f"{path}: has a line that is over the limit of {MAX_LINE_BYTES >> 20} MiB. "
                    "Write one prompt on each line."
                )


def _rows_of_text(path: Path) -> Iterator[tuple[str, object]]:
    _require_short_lines(path)
    content = document.read_text(path, MAX_BYTES)
    # Not splitlines, which would also cut a prompt at a form feed or a Unicode line separator.
    # Files that were joined have a byte-order mark at the start of each.
    rows = (row.removeprefix("\ufeff").strip() for row in re.split(r"\r\n?|\n", content))
    lines = [(number, row) for number, row in enumerate(rows, 1) if row]
    # The content counts too, since Notepad appends .txt to a name.
    is_json = path.suffix.lower() in _JSON or _STARTS_AS_JSON.match(content)
    if is_json and lines and (lines[0][1] == "{" or lines[0][1].startswith("[")):
        whole = _parse(content, path, 1)
        for number, row in enumerate(whole if isinstance(whole, list) and whole else [whole], 1):
            yield f"{path}: entry {number}", row
        return
    for number, line in lines:
        yield f"{path}:{number}", _parse(line, path, number) if is_json else line


def _rows_of_table(path: Path) -> Iterator[tuple[str, object]]:
    rows = ((batch, at) for batch in files.batches(path) for at in range(batch.size))
    for number, (batch, at) in enumerate(itertools.islice(rows, MOST_REQUESTS)):
        where = f"{path}:{batch.first_line + number}"
        try:
            yield where, batch.row(at)
        except BadRow as fault:
            raise BadInput(f"{where}: {fault}.") from None


def load(path: Path, reader: EntryReader | None = None) -> list[Entry]:
    """Returns the file's requests. Of a table, a compressed file or conversations, the first."""
    if (suffix := path.suffix.lower()) in _OTHER_FORMATS:
        raise BadInput(
            f"{path}: a prompts file cannot be {suffix}. Save the prompts as .txt, one on each "
            "line, or as .jsonl or .csv."
        )
    reader, entries = reader or EntryReader(), list[Entry]()
    is_table = suffix in _TABLES or (files.is_packed(path) and ".txt" not in path.suffixes)
    for where, row in _rows_of_table(path) if is_table else _rows_of_text(path):
        try:
            entries += [] if row is None else reader.read(row)
        except BadRow as fault:
            raise BadInput(f"{where}: {fault}.") from None
        if len(entries) >= MOST_REQUESTS and "turns" in reader.paths:
            break
    if not entries:
        raise BadInput(f"{path}:1: has no prompts. Write one on each line.")
    return entries


def _parse(content: str, path: Path, line: int) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{path}:{line + error.lineno - 1}: not valid JSON: {error.msg}. Mend it, or name the "
            "file .txt if each line is a plain prompt."
        ) from None
    except (RecursionError, ValueError):
        raise BadInput(
            f"{path}:{line}: is nested too deep, or has an endless number. Keep only the prompts."
        ) from None
