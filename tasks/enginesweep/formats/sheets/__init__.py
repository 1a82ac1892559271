"""Benchmark results as people keep them: text, workbooks, and the files of other tools."""

import codecs
import csv
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from enginesweep.core import text, wrong_files
from enginesweep.core.errors import BadInput, suggest
from enginesweep.core.result_rows import Sheet
from enginesweep.formats.sheets import folders, records, rows, tables, tools, workbooks
from enginesweep.formats.sheets.columns import Hints
from enginesweep.formats.sheets.folders import without_companions
from enginesweep.formats.sheets.joining import join, join_ladders
from enginesweep.formats.sheets.tables import Table
from enginesweep.formats.sheets.tools import guidellm
from enginesweep.host import input_limits, settings

__all__ = [
    "Hints",
    "check_hints",
    "examples",
    "is_tools_yaml",
    "join",
    "join_ladders",
    "locate",
    "path_of",
    "read",
    "without_companions",
]

MAX_BYTES = 100_000_000
STANDARD_INPUT = "-"
YAML_SUFFIXES = (".yaml", ".yml")

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
# A table that was copied from a terminal becomes one of Markdown.
_BOX_WALLS, _BOX_LINES = re.compile("[\u2502\u2503\u2551]"), re.compile("[\u2500-\u257f]")
_WEB_PAGE = re.compile(r"\s*<(!doctype|\?xml|html|meta|table)\b", re.IGNORECASE)
_MARKDOWN_RULE = re.compile(r"--:? ?\| ?:?--")
_MISSHAPEN = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    csv.Error,
)


def examples() -> dict[str, Path]:
    folders = (settings.bundled("include/configs"), settings.configs())
    return {file.stem: file for folder in folders for file in (folder / "sheets").glob("*.csv")}


def path_of(reference: str | Path) -> Path:
    """Expands `~`. `Path.expanduser` would raise for Excel's lock file, `~$book.xlsx`."""
    return Path(os.path.expanduser(reference))


def locate(reference: str) -> list[str]:
    """The sheets that a reference stands for: a file, FILE#WORKSHEET, a folder or an example."""
    path = path_of(reference)
    if path.is_dir():
        return list(map(str, folders.results_in(path)))
    if reference == STANDARD_INPUT or path.exists():
        return [str(path)]
    if path_of(reference.rpartition("#")[0]).is_file():
        return [str(path)]
    return [reference] if reference in examples() else []


def _content(path: Path, name: str) -> bytes:
    if name != STANDARD_INPUT:
        return input_limits.read_bytes(path, MAX_BYTES)
    content = sys.stdin.buffer.read(MAX_BYTES + 1)
    input_limits.require_size(len(content), name, MAX_BYTES)
    return content


def _decoded(content: bytes, name: str) -> tuple[str, list[str]]:
    """The text, and a warning if its encoding is a guess."""
    wrong_files.refuse_packed(content, name)
    encoding, warnings = text.encoding_of(content), []
    decoded = content.removeprefix(codecs.BOM_UTF8).decode(encoding or "cp1252", "replace")
    if "\0" in decoded:
        raise BadInput(
            f"{name}: this is neither text nor a workbook: it has NUL bytes, as UTF-16 without "
            "a byte-order mark does. Save it as xlsx, or as CSV in UTF-8."
        )
    if encoding is None:
        warnings.append(
            f"{name}: is not UTF-8, and was read as Windows-1252, which Excel's plain CSV is in "
            "the West. If names look wrong, save it as 'CSV UTF-8'."
        )
    if not decoded.isascii():
        decoded = re.sub(f"[{tables.INVISIBLE}]", "", decoded).replace("\u00a0", " ")
        decoded = _BOX_LINES.sub("-", _BOX_WALLS.sub("|", decoded))
    if not decoded or decoded.isspace():
        raise BadInput(f"{name}: is empty. Export it again.")
    return _COLOURS.sub("", decoded), warnings


def is_tools_yaml(path: Path) -> bool:
    """Tells whether a YAML file is a benchmark's report. Any other is a sweep file."""
    with suppress(OSError), path.open("rb") as file:
        opening = text.decode_leniently(file.read(1_000_000))
        return bool(re.search(r"(^|[\r\n])(benchmarks|load_summary)\s*:", opening))
    return False


def _of_records(name: str, found: Sequence[Any], hints: Hints) -> list[Table]:
    if not found or not all(isinstance(record, dict) for record in found):
        return []
    if all(map(guidellm.recognises, found)):
        return [guidellm.table(name, found)]
    if of_tools := tools.of_records(name, found):
        return of_tools
    table = records.as_table(name, found)
    nested = [key for key, value in found[0].items() if isinstance(value, list | dict)]
    if nested and not hints.header_score(table.header):
        raise BadInput(
            f"{name}: has no metric at its top level, and what is nested, as under {nested[0]!r}, "
            "is not read. Save it as a list of flat records, one for each result."
        )
    return [table]


def _of_grids(found: Sequence[Table], hints: Hints) -> list[Table]:
    """Returns the tables of text or of a workbook, each as its tool declares it if it has one."""
    declared = list(map(tools.of_table, found))
    usable = [table for table in declared if table.measured_by or hints.plain_score(table.header)]
    if declared and not usable:
        raise BadInput(
            f"{found[0].name}:{found[0].header_line}: has its metrics in rows, and is not AIPerf's "
            "export of one run. Give it a column for each metric, and a row for each result."
        )
    return usable


def _of_text(path: Path, name: str, content: str, hints: Hints) -> list[Table]:
    if _WEB_PAGE.match(content):
        raise BadInput(
            f"{name}: is HTML or XML, as a download of a sheet's page is. Export it as CSV or xlsx."
        )
    wrong_files.refuse_failed_download(content, name)
    try:
        if records.is_json(content):
            return _of_records(name, records.of_json(name, content), hints)
        if path.suffix.lower() in YAML_SUFFIXES:
            return _of_records(name, records.of_yaml(name, content), hints)
        if report := guidellm.report_of_csv(content):
            return _of_records(name, [report], hints)
        # A page with a table may also quote a tool's output, and then the table counts.
        if (printed := tools.of_printed(name, content)) and not _MARKDOWN_RULE.search(content):
            return printed
    except _MISSHAPEN as error:
        raise BadInput(
            f"{name} looks like a tool's result file, but its values do not: {error}. Use the "
            "file as the tool wrote it."
        ) from None
    return _of_grids(tables.of_text(name, content, hints.header_score), hints) or printed


def read(reference: str, hints: Hints) -> list[Sheet]:
    """Returns the tables of a file that `locate` found."""
    path, name, worksheet = Path(reference), reference, None
    if not path.exists() and reference != STANDARD_INPUT:
        name, _, worksheet = reference.rpartition("#") if "#" in reference else (name, "", "")
        path = Path(name) if worksheet else examples()[name]
    content = _content(path, name)
    name = os.fsencode(name).decode(errors="replace")  # It may be in another encoding than UTF-8.
    if content.startswith(workbooks.SIGNATURES):
        found = _of_grids(workbooks.read(name, content, hints.header_score, worksheet), hints)
        warnings = list[str]()
    else:
        decoded, warnings = _decoded(content, name)
        found = _of_text(path, name, decoded, hints)
    if not found:
        raise BadInput(
            f"{reference}: found no header with a metric, such as 'Throughput (tokens/s)' or "
            "'TTFT p95 (ms)'. Name a column with --column 'HEADER=output_tokens_per_s'."
        )
    every = (tools.finish(table, rows.read(table, hints)) for table in found)
    if not (sheets := [sheet for sheet in every if sheet.rows]):
        raise BadInput(f"{reference}:{found[0].header_line}: there are no rows under the header.")
    sheets[0].warnings += warnings
    return sheets


def check_hints(hints: Hints) -> None:
    """Raises BadInput for a `--column` that named nothing. Call it after all sheets are read."""
    for key in hints.columns.keys() - hints.used:
        known = dict.fromkeys(filter(None, hints.headers_seen))
        raise BadInput(f"--column: no sheet has a column '{key}'. {suggest(key, known)}")
