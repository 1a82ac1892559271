"""Turns a table's cells into rows."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from enginesweep.core.errors import BadInput
from enginesweep.core.metrics import METRIC_NAMES, THROUGHPUTS
from enginesweep.core.result_rows import ColumnReading, Row, Sheet
from enginesweep.formats.sheets import (
    columns,
    contradictions,
    counts,
    headers,
    layout,
    numbers,
    repeats,
    setups,
)
from enginesweep.formats.sheets.columns import Hints
from enginesweep.formats.sheets.counts import Numbers
from enginesweep.formats.sheets.headers import IGNORE, OPTION, TEXT_FIELDS, Meaning
from enginesweep.formats.sheets.layout import some_lines
from enginesweep.formats.sheets.tables import Table
from enginesweep.host.secrets import excerpt

_DITTOS = {"", '"', "''", "\u201d", "\u3003", "ditto", "same"}
# The mark that a spreadsheet writes beside this separator.
_NATIVE_MARKS = {None: ".", ",": ".", ";": ","}
_FINE = {"", "ok", "success", "succeeded", "successful", "finished", "done", "completed", "pass"}
_FINE |= {"passed", "true", "yes", "\u2713", "\u2714", "\u2705"}
_NAMES = ("model", "hardware", "backend")
_LOADS = ("concurrency", "request_rate", "load", "input_tokens", "output_tokens")
_OUTCOMES = ("success_rate", "failed_requests", "successful_requests")
_SHOWN_FAULTS = 10


def _mark(table: Table, cells: Sequence[Sequence[str]], hints: Hints) -> str | None:
    """Returns the decimal mark for the columns that do not give away their own."""
    sample = (cell for column in cells for cell in column[:2000])
    if found := hints.decimal_mark or numbers.decimal_mark(sample):
        return found
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    has_commas = any("," in cell for column in cells for cell in column[:2000])
    if table.separator not in _NATIVE_MARKS:  # Tabs and pipes are the same in every country.
        has_commas |= any(numbers.may_have_thousands(column[:2000]) for column in cells)
    return None if has_commas or table.separator == ";" else "."


def _numbers(
    table: Table,
    cells: Sequence[Sequence[str]],
    meanings: Sequence[Meaning],
    line_numbers: Sequence[int],
    hints: Hints,
) -> tuple[Numbers, dict[int, str]]:
    """The values by target, and by position what a cell says of a failure."""
    targets = {
        position: meaning.target
        for position, meaning in enumerate(meanings)
        if meaning.target in headers.FIELDS and meaning.target not in TEXT_FIELDS
    }
    common_mark = _mark(table, [cells[position] for position in targets], hints)
    values, failures, faults = {}, dict[int, str](), []
    for position, target in targets.items():
        header, own = table.header[position], cells[position]
        mark = hints.decimal_mark or numbers.decimal_mark(own[:2000]) or common_mark
        if table.separator is None and "," not in "".join(own):
            mark = "."
        native = _NATIVE_MARKS.get(table.separator)
        # One cell with the other mark may be a slip, and must not make thousands of the rest.
        if (
            native
            and mark != native
            and not hints.decimal_mark
            and numbers.has_two_faced(own, native)
        ):
            mark = None
        column = numbers.parse(own, meanings[position], mark)
        values[target] = column.values
        failures |= column.failures
        if column.lacks_unit:
            faults.append(
                columns.ambiguity(table, position, "it names no unit", [f"{target}:UNIT"])
            )
        for n, why in column.faults.items():
            what, _, remedy = why.partition(". ")
            remedy = remedy or f"Mend it, or add {columns.flag(table, position, IGNORE)}"
            cell = f"{excerpt(own[n].strip(), 60)!r} in the column '{header}'"
            faults.append(f"{table.name}:{line_numbers[n]}: {cell} {what}. {remedy}.")
    if faults:
        more = [f"And {len(faults) - _SHOWN_FAULTS:,} more."] * (len(faults) > _SHOWN_FAULTS)
        raise BadInput("\n".join([*faults[:_SHOWN_FAULTS], *more]))
    return values, failures


def _set_constants(
    table: Table, hints: Hints, cells: list[Sequence[str]], meanings: list[Meaning]
) -> None:
    """Fills or adds the columns that `--set` names."""
    for name, value in hints.constants.items():
        meaning = headers.stated(name) if name in headers.FIELDS else headers.meaning_of(name)
        if meaning.target in (None, IGNORE, *METRIC_NAMES):
            raise BadInput(f"--set {name}: only a field such as model, or an option, can be set.")
        targets = [known.target for known in meanings]
        if meaning.target in targets:
            position = targets.index(meaning.target)
            cells[position] = [cell if cell.strip() else value for cell in cells[position]]
        else:
            table.header = [*table.header, f"--set {name}"]
            cells.append([value] * len(cells[0]))
            meanings.append(meaning)


def _reading(header: str, meaning: Meaning) -> ColumnReading:
    unit = f"in {meaning.unit}" if meaning.unit not in (None, "ms") else ""
    remarks = [unit, headers.BASES.get(meaning.basis or ""), meaning.remark]
    return ColumnReading(header, meaning.target or IGNORE, "; ".join(filter(None, remarks)))


def _gaps_in_names(
    table: Table,
    readings: Sequence[ColumnReading],
    texts: Mapping[str, Sequence[str]],
    line_numbers: Sequence[int],
) -> Iterator[str]:
    """Warns of rows without a model, hardware or backend, as merged cells leave in a CSV."""
    for reading in readings:
        own = texts[reading.meaning] if reading.meaning in _NAMES else ()
        if not _DITTOS.isdisjoint(own):
            gaps = [n for n, cell in zip(line_numbers, own, strict=True) if cell in _DITTOS]
            yield (
                f"{table.name}: '{reading.header}' names nothing in {some_lines(gaps)}, and is not "
                "taken from the line above. Fill it in, or delete the line if it is a total."
            )


def _percentages(table: Table, meanings: Sequence[Meaning], values: Numbers) -> Iterator[str]:
    """Warns of percentages that may be shares: a workbook holds 0.05 for a cell that shows 5%."""
    for position, meaning in enumerate(meanings) if table.separator is None else ():
        if meaning.unit == "%" and 0 < max(v or 0 for v in values[str(meaning.target)]) <= 0.01:
            yield (
                f"{table.name}: '{table.header[position]}' is read as at most 1%. If its cells are "
                f"formatted as such, add {columns.flag(table, position, str(meaning.target))}."
            )


def _without_setup(
    meanings: Sequence[Meaning], written: Sequence[Sequence[str]], filled: Sequence[Sequence[str]]
) -> tuple[set[int], set[int]]:
    """Rows that lack a name, and rows that have nothing but figures even after `--set`.

    Merged cells leave the first kind too. An empty option alone may just be switched off.
    """
    targets = [str(meaning.target) for meaning in meanings[: len(written)]]
    own = [n for n, target in enumerate(targets) if target in _NAMES + _LOADS]
    names = [layout.gaps(written[n]) for n in own if targets[n] in _NAMES]
    options = [layout.gaps(written[n]) for n, t in enumerate(targets) if t.startswith(OPTION)]
    suspects = set[int]().union(*names) if names or not options else set.intersection(*options)
    blanks = set.intersection(*(layout.gaps(filled[n]) for n in own), *options) if own else set()
    return suspects, blanks if len(blanks) < len(written[0]) else set()


def _bar_totals(
    name: str, rows: Sequence[Row], values: Numbers, suspects: set[int], blanks: set[int]
) -> Iterator[str]:
    """Keeps totals from winning, as they would beat every row that they add up. Yields warnings."""
    rates = next((values[n] for n in THROUGHPUTS if n in values), [None] * len(rows))
    if totals := [rows[n] for n in layout.unlabelled_totals(rates, suspects, blanks)]:
        for row in totals:
            row.doubt = row.doubt or "it names no setup, and looks like a total"
        yield (
            f"{name}: what looks like a total cannot win: "
            f"{some_lines([row.line or 0 for row in totals])}. If it is a result, fill in what it "
            "was measured on."
        )
    elif layout.ends_in_sum(rates):
        yield (
            f"{name}: the throughput in line {rows[-1].line} is the sum of all above it. Delete "
            "the line if it is a total."
        )


def read(table: Table, hints: Hints) -> Sheet:
    table, warnings = layout.with_whole_header(table), list(table.warnings)
    if not (body := layout.body_of(table, warnings)):
        return Sheet(table.name, [], [], warnings)
    line_numbers = [number for number, _ in body]
    cells: list[Sequence[str]] = list(zip(*(line for _, line in body), strict=True))
    written = list(cells)
    meanings = columns.settle(table, cells, hints)
    warnings += repeats.settle(table, cells, meanings, hints)
    _set_constants(table, hints, cells, meanings)
    values, failures = _numbers(table, cells, meanings, line_numbers, hints)
    counts.apply_bases(meanings, values)
    texts = {
        meaning.target: setups.one_spelling(own)
        for meaning, own in zip(meanings, cells, strict=True)
        if meaning.target and meaning.target != IGNORE and meaning.target not in values
    }
    readings = [_reading(*pair) for pair in zip(table.header, meanings, strict=True) if pair[0]]
    for reading in readings:
        own = values.get(reading.meaning)
        if own and reading.meaning.endswith("_ms") and 0 in own:
            # Tools write 0 for what they could not measure, and it would pass every limit.
            own[:] = [value or None for value in own]
        if own and reading.meaning in METRIC_NAMES and None in own:
            gaps = [n for n, value in zip(line_numbers, own, strict=True) if value is None]
            warnings.append(f"{table.name}: '{reading.header}' is unknown in {some_lines(gaps)}.")
    warnings += _gaps_in_names(table, readings, texts, line_numbers)
    warnings += _percentages(table, meanings, values)
    if not set(values) & set(METRIC_NAMES):
        unread = [
            f" '{r.header}' is not read: {r.remark}."
            for r in readings
            if r.remark and r.meaning == IGNORE
        ]
        raise BadInput(
            f"{table.name}:{table.header_line}: no column holds a metric.{''.join(unread[:5])} "
            "Name one, as in --column 'HEADER=output_tokens_per_s'."
        )
    figures = {
        target: contradictions.Column(header, own, values[target])
        for header, own, meaning in zip(table.header, cells, meanings, strict=True)
        if (target := str(meaning.target)) in values
    }
    rows = _rows(table, texts, values, line_numbers)
    statuses = enumerate(texts.get("status", ()))
    failures |= {n: word for n, word in statuses if word.lower().rstrip(".!\ufe0f") not in _FINE}
    for position, word in failures.items():
        rows[position].doubt = f"the sheet says '{excerpt(word, 200)}'"
    if table.separator or not table.measured_by:  # Nobody adds totals to a tool's JSON.
        warnings += _bar_totals(table.name, rows, values, *_without_setup(meanings, written, cells))
    if len(rows) > 1 and all(map(_is_derived, rows)):
        warnings.append(
            f"{table.name}: its throughput was derived, as users x output tokens / mean request "
            "time. It may not compare with throughput that was counted."
        )
    warnings += contradictions.warnings(table.name, figures, line_numbers)
    counters = (n for n, own in enumerate(meanings) if own.remark == headers.NUMBERS_REPEATS)
    run_number = " ".join(cells[n][0] for n in counters) or None
    return Sheet(table.name, rows, readings, warnings, table.settings, run_number)


def _is_derived(row: Row) -> bool:
    """Tells whether the rate is users x tokens / time, which a counted rate never quite equals."""
    rate, request_ms = row.metrics.get("output_tokens_per_s"), row.metrics.get("e2e_mean_ms")
    tokens = (row.concurrency or 0) * (row.output_tokens or 0)
    return bool(
        rate and request_ms and math.isclose(rate * request_ms, 1000 * tokens, rel_tol=1e-6)
    )


def _rows(
    table: Table, texts: Mapping[str, Sequence[str]], values: Numbers, line_numbers: Sequence[int]
) -> list[Row]:
    nothing: list[float | None] = [None] * len(line_numbers)
    users, rates = values.get("concurrency", nothing), values.get("request_rate", nothing)
    if "load" in texts:
        named = list(map(columns.named_load, texts["load"]))
        users = [own or load[0] for own, load in zip(users, named, strict=True)]
        rates = [own or load[1] for own, load in zip(rates, named, strict=True)]
    requests = values.get("requests", nothing)
    doubts: Iterable[str | None] = itertools.repeat(None)
    if values.keys() & _OUTCOMES:
        stated = (values.get(name, nothing) for name in ("requests", "error_rate", *_OUTCOMES))
        outcomes = list(map(counts.outcome, *stated))
        requests, values["error_rate"], doubts = map(list, zip(*outcomes, strict=True))
    if table.measured_by and not any(requests):  # Some tools count only those that succeeded.
        requests = values.get("successful_requests", nothing)
    names = [name for name in METRIC_NAMES if name in values]
    figures = zip(*(values[name] for name in names), strict=True)
    return list(
        map(
            Row,
            setups.of_rows(table, {**texts, **values}, len(line_numbers)),
            (dict(zip(names, own, strict=True)) for own in figures),
            (round(count) or 1 if count else None for count in users),
            (rate or None for rate in rates),
            values.get("input_tokens", nothing),
            values.get("output_tokens", nothing),
            (round(count) if count else None for count in requests),
            doubts,
            line_numbers,
        )
    )
