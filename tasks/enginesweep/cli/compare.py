"""The commands that compare and import results."""

import gc
import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from enginesweep import tracking
from enginesweep.cli import terminal
from enginesweep.core.errors import BadInput
from enginesweep.core.fields import NAME_PATTERN
from enginesweep.core.plural import counted
from enginesweep.formats.sheets import Hints, path_of
from enginesweep.host.files import write_atomically
from enginesweep.report import comparison as shown
from enginesweep.report import exports
from enginesweep.selection.comparison import Comparison
from enginesweep.selection.traffic import Traffic
from enginesweep.steps.compare import task as compare_task
from enginesweep.store.objects import Store

log = logging.getLogger(__name__)

MAX_IMPORTED_ROWS = 10_000
_STDOUT = Path("-")

Flags = Sequence[str] | None


@dataclass(frozen=True)
class Outputs:
    html: Path | None
    csv: Path | None
    markdown: Path | None
    as_json: bool
    top: int
    logs_report: bool


def _pairs(flag: str, form: str, given: Flags) -> list[tuple[str, str]]:
    pairs = []
    for text in given or ():
        # A header may hold `=`, and a meaning never does. It is the other way round for values.
        name, _, value = text.rpartition("=") if flag == "--column" else text.partition("=")
        name = name.removesuffix("<") if flag == "--limit" else name
        if not name.strip() or not value.strip():
            raise BadInput(f"{flag}: cannot read '{text}'. Write it as {form}.")
        pairs.append((name.strip(), value.strip()))
    return pairs


def _numbers(flag: str, form: str, given: Flags) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for name, value in _pairs(flag, form, given):
        try:
            number = float(value)
        except ValueError:
            raise BadInput(f"{flag} {name}: '{value}' is not a number. Write {form}.") from None
        if name in numbers and numbers[name] != number:
            raise BadInput(f"{flag} {name} is given twice. Keep one.")
        numbers[name] = number
    return numbers


def _lists(flag: str, form: str, given: Flags) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = {}
    for name, value in _pairs(flag, form, given):
        lists.setdefault(name, []).append(value)
    return lists


def _prices(given: Flags) -> dict[str, float]:
    return _numbers("--price", "g5.12xlarge=4.5", given)


def hints(columns: Flags, constants: Flags, decimal: str | None) -> Hints:
    return Hints.of(
        dict(_pairs("--column", "'Latency=tpot_p50_ms'", columns)),
        dict(_pairs("--set", "hardware=g6e.xlarge", constants)),
        decimal,
    )


def question(
    sources: Sequence[str],
    objective: str | None,
    limits: Flags,
    prices: Flags,
    traffic: str | None,
    where: Flags,
    groups: Flags,
    hints: Hints,
) -> compare_task.Question:
    return compare_task.Question(
        sources,
        objective,
        _numbers("--limit", "tpot_p95_ms=200", limits),
        _prices(prices),
        Traffic.parse(traffic) if traffic else None,
        _lists("--where", "concurrency=5", where),
        _lists("--group", "'7B=*-7b*'", groups),
        hints,
    )


def _check(outputs: Outputs, sources: Sequence[str]) -> None:
    paths = [path for path in (outputs.html, outputs.csv, outputs.markdown) if path]
    if paths.count(_STDOUT) + outputs.as_json > 1:
        raise BadInput("Only one output can go to stdout. Give the others a file.")
    taken = [path_of(source).resolve() for source in sources]
    for path in (path for path in paths if path != _STDOUT):
        if path.is_dir() or path_of(path).resolve() in taken:
            what = "a folder" if path.is_dir() else "a source, or another output"
            raise BadInput(f"{path} is {what}. Name a new file.")
        taken.append(path_of(path).resolve())


def _write(path: Path, text: str, encoding: str = "utf-8") -> None:
    if path == _STDOUT:
        sys.stdout.buffer.write(text.encode())
        return
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(text.encode(encoding))  # A pipe or a device must not be replaced.
        else:
            write_atomically(path_of(path), text.encode(encoding))
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    log.info("Wrote %s", path)


def _export(comparison: Comparison, outputs: Outputs) -> None:
    if outputs.csv:
        text = exports.as_csv(comparison)
        # Without the mark, Excel takes UTF-8 for its own code page.
        _write(outputs.csv, text, "utf-8" if text.isascii() else "utf-8-sig")
    if outputs.markdown:
        _write(outputs.markdown, exports.as_markdown(comparison))
    if outputs.html:
        from enginesweep.report import html

        _write(outputs.html, page := html.of_comparison(comparison))
        if outputs.logs_report:
            tracking.log_comparison(Store(), "comparisons", comparison, page)


def compare(question: compare_task.Question, outputs: Outputs) -> int:
    gc.disable()  # A large sheet is millions of objects, and all of them stay.
    _check(outputs, question.sources)
    comparison = compare_task.compare(question)
    prints_tables = not outputs.as_json and _STDOUT not in vars(outputs).values()
    shown.show_readings(comparison.sheets, terminal.console(stderr=not prints_tables))
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if prints_tables:
        shown.show(comparison, outputs.top, terminal.console())
    _export(comparison, outputs)
    if outputs.as_json:
        sys.stdout.buffer.writelines(exports.as_json(comparison))
    # Freeing them one by one, only to exit, takes a tenth of the time. A frozen cycle is left be.
    cycle: list[object] = [comparison]
    cycle.append(cycle)
    gc.freeze()
    return 0 if any(ranking.winner for ranking in comparison.rankings) else 1


def import_sheets(
    references: Sequence[str], experiment: str, hints: Hints, prices: Flags, *, as_json: bool
) -> None:
    if not re.fullmatch(NAME_PATTERN, experiment):
        raise BadInput(f"--experiment: '{experiment}' may have only letters, digits and . _ -")
    sheets = compare_task.priced_sheets(references, hints, _prices(prices))
    if (count := sum(len(sheet.rows) for sheet in sheets)) > MAX_IMPORTED_ROWS:
        raise BadInput(
            f"These are {count:,} rows, and an import takes at most {MAX_IMPORTED_ROWS:,}, since "
            "each becomes an MLflow run. 'enginesweep compare' needs no import."
        )
    shown.show_readings(sheets, terminal.console(stderr=as_json))
    warnings = [warning for sheet in sheets for warning in sheet.warnings]
    for warning in warnings:
        log.warning("%s", warning)
    done = tracking.log_rows(Store(), experiment, [sheet.rows for sheet in sheets])
    if as_json:
        read = {"sheets": list(map(exports.readings, sheets)), "warnings": warnings}
        counts = {"added": done.added, "known": done.known}
        terminal.print_json({"experiment": experiment, "url": done.url, **counts, **read})
    else:
        known = f" It already had {done.known:,}." if done.known else ""
        text = f"Added {counted(done.added, 'row')} to MLflow's experiment '{experiment}'.{known}"
        terminal.console().print(text, done.url or "To see them: enginesweep up", sep="\n")
