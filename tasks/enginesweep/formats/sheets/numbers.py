"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, TypeAdapter

from enginesweep.formats.sheets.headers import MILLISECONDS, PER_SECOND, SHARES, Meaning
from enginesweep.formats.sheets.tables import tidy

_BLANKS = {"", "-", "--", "\u2013", "\u2014", "?", "n/a", "na", "#n/a", "nan", "null", "none"}
_FAILURES = {"oom", "out of memory", "failed", "fail", "error", "timeout", "crash", "crashed"}
_NUMBER = re.compile(
    r"(?:\$|usd)?\s*\+?(?P<digits>\d{1,3}(?:[\s'\u2019]\d{3})+(?:[.,]\d+)?|[\d.,]*\d[.,]?)"
    r"(?P<exponent>e[+-]?\d+)?(?:\s*(?:\u00b1|\+/?-)\s*[\d.,]+)?\s*(?P<unit>[a-zµμ%$/]*)"
)
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?|\d*\.?\d*"),
    ",": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?|\d*,?\d*"),
}
# 1,234 and 1.234: a fraction in one country, and a thousand in the next.
_TWO_FACED = re.compile(r"^[^\d\n]*[1-9]\d{0,2}[.,]\d{3}[^\d\n.,]*$", re.MULTILINE)
_SURE_SIGNS = {
    mark: re.compile(
        rf"{own}(\d{{1,2}}|\d{{4,}})(?![\d.,])|(?<![\d.,])(0|\d{{4,}}){own}\d|{other}\d{{3}}[.,]\d"
    )
    for mark, own, other in ((".", r"\.", ","), (",", ",", r"\."))
}
_SPELLINGS = {"sec": "s", "secs": "s", "msec": "ms", "μs": "us"}
_BARE = TypeAdapter(list[Annotated[float, Field(ge=0, allow_inf_nan=False)] | None])
_COUNTS = {"concurrency", "devices", "replicas"}
_COUNTS |= {"requests", "failed_requests", "successful_requests"}
_LARGEST_COUNT = 10**15


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Returns the mark that the cells give away, unless they show none or both."""
    text = "\n".join(cells)
    marks = [
        m for m, sign in _SURE_SIGNS.items() if ("," in text or m == ".") and sign.search(text)
    ]
    return marks[0] if len(marks) == 1 else None


def has_two_faced(cells: Sequence[str], mark: str) -> bool:
    """Tells whether a cell such as 1.250 has this mark."""
    text = "\n".join(cells)
    return mark in text and any(mark in cell for cell in _TWO_FACED.findall(text))


def may_have_thousands(cells: Sequence[str]) -> bool:
    """Tells whether a mark may group thousands, as in 1.250 beside 980."""
    return has_two_faced(cells, ".") and any(re.fullmatch(r"\s*\d{3}\s*", cell) for cell in cells)


@dataclass
class Column:
    values: list[float | None]
    faults: dict[int, str] = field(default_factory=dict)
    """By position: what is wrong with a cell."""
    failures: dict[int, str] = field(default_factory=dict)
    """Cells that say that the benchmark failed, such as OOM."""
    lacks_unit: bool = False


def _scales(meaning: Meaning) -> dict[str, float]:
    """The units that a cell may name."""
    target = meaning.target or ""
    if target.endswith("_ms"):
        return MILLISECONDS | {f"{unit}/token": n for unit, n in MILLISECONDS.items()}
    if target.startswith("output_tokens_per_s"):
        return PER_SECOND | dict.fromkeys(("t/s", "tok/s", "tokens/s", "tps"), 1)
    if target in ("requests_per_s", "request_rate"):
        return PER_SECOND | dict.fromkeys(("req/s", "requests/s", "rps", "qps"), 1)
    if target.startswith("usd"):
        return {"$": 1, "usd": 1} | ({"/h": 1, "/hr": 1} if target == "usd_per_hour" else {})
    return {"%": 0.01} if target in SHARES else {"users": 1, "tokens": 1}


def _digits(text: str, mark: str | None, *, whole: bool) -> float:
    digits = re.sub(r"[\s'\u2019]", "", text)
    if _TWO_FACED.fullmatch(digits):
        if whole and not digits.endswith("000"):
            return float(re.sub("[.,]", "", digits))
        if mark is None:
            raise ValueError(
                "could have a decimal mark or a thousands separator. Add --decimal point or "
                "--decimal comma"
            )
    else:
        mark = "." if _GROUPED["."].fullmatch(digits) else ","
    if not _GROUPED[mark].fullmatch(digits):
        raise ValueError("is not a number")
    return float(digits.replace("," if mark == "." else ".", "").replace(",", "."))


def _plainly(cells: Sequence[str], mark: str | None) -> list[float | None] | None:
    """The fast way, for a column of bare numbers and empty cells. None if it is another."""
    text = ";".join(cells if all(cells) else [cell or "null" for cell in cells])
    if ("." in text and mark != ".") or ("," in text and mark != ","):
        return None
    try:
        values = _BARE.validate_json(f"[{text.replace(',', '.').replace(';', ',')}]", strict=True)
    except ValueError:
        return None
    return values if len(values) == len(cells) else None


def parse(cells: Sequence[str], meaning: Meaning, mark: str | None) -> Column:
    """Reads a column's numbers, in the unit of the meaning's target."""
    target, scales = meaning.target or "", _scales(meaning)
    whole = target in _COUNTS and not meaning.basis
    needs_unit = target.endswith("_ms") and not meaning.unit
    scale = scales[meaning.unit] if meaning.unit else 1
    has_marks = whole and re.search("[.,]", "".join(cells))
    if not needs_unit and not has_marks and (values := _plainly(cells, mark)):
        column = Column(values if scale == 1 else [v and _scaled(v, scale) for v in values])
    else:
        column = Column([])

        def number(cell: str) -> float | None:
            if cell in _BLANKS or (cell in ("inf", "∞") and target == "request_rate"):
                return None
            if not (found := _NUMBER.fullmatch(cell)):
                raise ValueError(
                    "is negative" if re.match(r"[-\u2212]\d", cell) else "is not a number"
                )
            unit = _SPELLINGS.get(found["unit"], found["unit"])
            if unit and unit not in scales:
                raise ValueError(f"has a unit that {target} cannot have")
            column.lacks_unit |= needs_unit and not unit
            own_mark = mark or (
                decimal_mark([found["digits"] + "0"]) if found["exponent"] else None
            )
            value = _digits(found["digits"], own_mark, whole=whole)
            value *= float(f"1{found['exponent'] or ''}")
            if not math.isfinite(value):
                raise ValueError("is too large")
            return _scaled(value, scales[unit] if unit else scale)

        for position, raw in enumerate(cells):
            value, cell = None, tidy(raw).lower()
            try:
                if cell in _FAILURES:
                    column.failures[position] = raw.strip()
                elif cell and mark == "." and not (needs_unit or whole) and _is_bare(cell):
                    value = _scaled(float(cell), scale)
                else:
                    value = number(cell)
            except ValueError as error:
                column.faults[position] = str(error)
            column.values.append(value)
    for position, value in enumerate(column.values) if whole or target in SHARES else ():
        if value and whole and value % 1:
            column.faults[position] = "is not a whole number"
        elif value and whole and value > _LARGEST_COUNT:
            column.faults[position] = "is too large"
        elif value and not whole and value > 1:
            column.faults[position] = f"is above 1. For percentages, read it as {target}:%"
    return column


def _is_bare(cell: str) -> bool:
    return len(cell) < 100 and cell.replace(".", "", 1).isdecimal()


def _scaled(value: float, scale: float) -> float:
    # 0.15 s must be 150 ms exactly, or it would break a limit of 150.
    return value if scale == 1 else round(value * scale, 9)
