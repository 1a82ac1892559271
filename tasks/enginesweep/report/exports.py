"""A comparison as JSON, a DataFrame, CSV and Markdown."""

import csv
import dataclasses
import functools
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_json

from enginesweep.core.fields import as_text
from enginesweep.core.metrics import METRIC_NAMES
from enginesweep.core.result_rows import LOAD_FIELDS, Setup, Sheet
from enginesweep.report import wording
from enginesweep.selection.comparison import Comparison, Ranking
from enginesweep.selection.traffic import Traffic

if TYPE_CHECKING:
    import pandas

_BATCH_ROWS = 200
_FLEET = {
    "replicas_needed": "replicas",
    "machines_needed": "machines",
    "usd_per_month": "usd_per_month",
}
_JUDGEMENT = ("score", "pareto", "why_no_score", "status")
_SPREAD = ("repeats", "score_min", "score_max")
_LIKE_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_AFTER_SEMICOLON = re.compile(r';(?=[\s"]*[=+@-])')


def _of_setup(setup: Setup) -> dict[str, Any]:
    return {
        "model": setup.model,
        "label": setup.label,
        "source": setup.source,
        "origin": setup.origin,
        "backend": setup.backend,
        "hardware": setup.hardware,
        "options": setup.options,
        "devices": setup.devices,
        "champion": setup.role == "champion",
        "measured_by": setup.measured_by,
        "usd_per_hour": setup.price.usd_per_hour if setup.price else None,
        "price_basis": setup.price.basis if setup.price else None,
        "version": setup.version,
    }


@dataclasses.dataclass(frozen=True)
class _Extras:
    """What only some comparisons have columns for."""

    traffic: Traffic | None
    has_repeats: bool

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        return cls(comparison.traffic, comparison.has_repeats)


def _own_names(metrics: Sequence[str], extras: _Extras) -> list[str]:
    fleet, spread = _FLEET if extras.traffic else (), _SPREAD if extras.has_repeats else ()
    return ["rank", *LOAD_FIELDS, *metrics, *fleet, *spread, *_JUDGEMENT]


def _own_columns(
    ranking: Ranking, metrics: Sequence[str], extras: _Extras
) -> Iterator[tuple[list[Setup], list[list[Any]]]]:
    """What differs from row to row, in batches: the rows' setups, and a column for each name.

    For speed, what a setup's rows share is rendered once, and the rest a column at a time.
    """
    for start in range(0, len(ranking.ranked_rows), _BATCH_ROWS):
        ranked_rows = ranking.ranked_rows[start : start + _BATCH_ROWS]
        rows = [ranked.row for ranked in ranked_rows]
        figures = [row.metrics for row in rows]
        columns: list[list[Any]] = [
            [rank if ranked.score else None for rank, ranked in enumerate(ranked_rows, start + 1)],
            *(list(map(attrgetter(name), rows)) for name in LOAD_FIELDS),
            *([own.get(name) for own in figures] for name in metrics),
        ]
        if traffic := extras.traffic:
            fleets = list(map(traffic.fleet, rows))
            columns += ([own and getattr(own, name) for own in fleets] for name in _FLEET.values())
        if extras.has_repeats:
            spreads = [row.spread(ranking.goal.metric) or (None, None) for row in rows]
            columns.append([len(row.repeats) or 1 for row in rows])
            columns += map(list, zip(*spreads, strict=True))
        columns += (
            [ranked.score for ranked in ranked_rows],
            [ranked.is_pareto for ranked in ranked_rows],
            list(map(ranking.why_not, ranked_rows)),
            ["ok" if ranked.is_trusted else "untrusted" for ranked in ranked_rows],
        )
        yield [row.setup for row in rows], columns


def readings(sheet: Sheet) -> dict[str, Any]:
    columns = [dataclasses.asdict(reading) for reading in sheet.readings]
    return {"name": sheet.name, "rows": len(sheet.rows), "columns": columns}


_json = functools.partial(to_json, ensure_ascii=True, inf_nan_mode="null")


def _encoded(column: list[Any]) -> list[bytes]:
    """Each value as JSON, from one call. Within a value there is never a line break."""
    return _json(column, indent=0)[2:-2].split(b",\n")


def _rows_as_json(ranking: Ranking, extras: _Extras) -> Iterator[list[bytes]]:
    names = _own_names(ranking.metrics, extras)
    template = b"%s" + "".join(f',"{name}":%s' for name in names).encode() + b"}"
    unknown = dict.fromkeys(name for name in METRIC_NAMES if name not in ranking.metrics)
    setups = (ranked.row.setup for ranked in ranking.leaders)
    openings = {setup: _json(_of_setup(setup) | unknown)[:-1] for setup in setups}
    for own, columns in _own_columns(ranking, ranking.metrics, extras):
        rows = zip(map(openings.get, own), *map(_encoded, columns), strict=True)
        yield [template % row for row in rows]


def _ranking_as_json(ranking: Ranking, extras: _Extras) -> Iterator[bytes]:
    batches = _rows_as_json(ranking, extras)
    first, axes = next(batches), [ranking.throughput_axis, ranking.latency_axis]
    about = {"model": ranking.model, "reason": wording.verdict(ranking)[1], "pareto_axes": axes}
    yield _json(about)[:-1]
    yield b',\n"winner":' + (first[0] if ranking.winner else b"null")
    yield b',\n"nearest_miss":' + (first[0] if ranking.nearest_miss else b"null")
    yield b',\n"rows":[\n' + b",\n".join(first)
    for batch in batches:
        yield b",\n".join([b"", *batch])
    yield b"]}"


def as_json(comparison: Comparison) -> Iterator[bytes]:
    """Yields one document in pieces, a line for each row: it can be ten times a sheet's size."""
    about = {
        "goal": comparison.goal.model_dump(),
        "traffic": comparison.traffic and dataclasses.asdict(comparison.traffic),
        "warnings": comparison.warnings,
        "sheets": list(map(readings, comparison.sheets)),
    }
    yield _json(about)[:-1] + b',\n"rankings":['
    extras = _Extras.of(comparison)
    for position, ranking in enumerate(comparison.rankings):
        yield b",\n" if position else b"\n"
        yield from _ranking_as_json(ranking, extras)
    yield b"]}\n"


def _setups(comparison: Comparison) -> tuple[list[str], dict[Setup, list[Any]]]:
    """The names of their columns, and their values. Each option is a column: `option:<name>`."""
    leaders = [(r.model, ranked.row.setup) for r in comparison.rankings for ranked in r.leaders]
    options = list(dict.fromkeys(name for _, setup in leaders for name in setup.options))
    names, values = list[str](), {}
    for model, setup in leaders:
        record = _of_setup(setup)
        del record["options"]
        names = names or ["ranking", *record, *(f"option:{name}" for name in options)]
        values[setup] = [model, *record.values(), *map(setup.options.get, options)]
    return names, values


def _lines(
    comparison: Comparison, metrics: Sequence[str]
) -> Iterator[tuple[Setup, tuple[Any, ...]]]:
    extras = _Extras.of(comparison)
    for ranking in comparison.rankings:
        for setups, columns in _own_columns(ranking, metrics, extras):
            yield from zip(setups, zip(*columns, strict=True), strict=True)


def as_frame(comparison: Comparison) -> "pandas.DataFrame":
    import pandas

    names, setups = _setups(comparison)
    names += _own_names(METRIC_NAMES, _Extras.of(comparison))
    lines = [[*setups[setup], *values] for setup, values in _lines(comparison, METRIC_NAMES)]
    figures = (
        *METRIC_NAMES,
        "score",
        *_SPREAD[1:],
        "usd_per_hour",
        "usd_per_month",
        "request_rate",
    )
    counts = ("rank", "devices", "concurrency", "requests", "replicas_needed", "machines_needed")
    types = dict.fromkeys((*figures, "input_tokens", "output_tokens"), "float64")
    types |= dict.fromkeys(counts, "Int64")
    frame = pandas.DataFrame(lines, columns=names)
    frame = frame.astype({name: kind for name, kind in types.items() if name in names})
    frame.attrs = {
        "goal": comparison.goal.model_dump(),
        "warnings": comparison.warnings,
        "sheets": list(map(readings, comparison.sheets)),
    }
    return frame


def _inert(cell: object) -> object:
    """Escapes a cell that a spreadsheet would run as a formula.

    Where the comma is the decimal mark, Excel starts a new cell at each semicolon.
    """
    if not isinstance(cell, str):
        return as_text(cell) if isinstance(cell, bool) else cell  # As the JSON encoder spells it.
    text = _AFTER_SEMICOLON.sub(";'", cell) if ";" in cell else cell
    return f"'{text}" if _LIKE_FORMULA.match(text) else text


def _csv_line(cells: Iterable[object]) -> str:
    output = io.StringIO()
    csv.writer(output).writerow(map(_inert, cells))
    return output.getvalue()


def as_csv(comparison: Comparison) -> str:
    """Returns the rows as CSV, without the metrics that no row knows."""
    known = {name for ranking in comparison.rankings for name in ranking.metrics}
    metrics = [n for n in METRIC_NAMES if n in known or n in comparison.goal.metrics]
    names, setups = _setups(comparison)
    starts = {setup: _csv_line(cells).removesuffix("\r\n") for setup, cells in setups.items()}
    lines = [_csv_line([*names, *_own_names(metrics, _Extras.of(comparison))])]
    for setup, (*numbers, why_not, status) in _lines(comparison, metrics):
        # The JSON encoder writes numbers five times as fast as the csv module does.
        middle = _json(numbers)[1:-1].decode().replace("null", "")
        reason = '"' + str(_inert(why_not)).replace('"', '""') + '"' if why_not else ""
        lines.append(f"{starts[setup]},{middle},{reason},{status}\r\n")
    return "".join(lines)


def _literal(text: str) -> str:
    """Escapes text for Markdown. An underscore inside a word needs no escape."""
    escaped = re.sub(r"[\\`*\[\]|~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
    return re.sub("<(?!= )", "&lt;", escaped.replace("&", "&amp;"))


def as_markdown(comparison: Comparison) -> str:
    lines = []
    for ranking in comparison.rankings:
        decision, reason = wording.verdict(ranking)
        table = wording.columns(ranking, ranking.ranked_rows, comparison.traffic)
        literal = {text: _literal(text) for column in table for text in set(column.cells)}
        lines += [f"## {_literal(ranking.model)}", "", f"Goal: {_literal(ranking.goal.describe())}"]
        lines += ["", f"**{_literal(decision)}.** {_literal(reason)}"]
        lines += [*map(_literal, wording.bill(ranking, comparison.traffic)), ""]
        lines.append(f"| {' | '.join(column.heading for column in table)} |")
        lines.append(f"|{'|'.join('--:' if column.is_number else '---' for column in table)}|")
        for cells in zip(*(column.cells for column in table), strict=True):
            lines.append(f"| {' | '.join(map(literal.__getitem__, cells))} |")
        remarks = [*wording.prices(ranking), *wording.versions(ranking)]
        lines += ["", *(f"- {_literal(remark)}" for remark in remarks), ""]
    lines += [f"Warning: {_literal(warning)}\n" for warning in comparison.warnings]
    return "\n".join(lines).rstrip() + "\n"
