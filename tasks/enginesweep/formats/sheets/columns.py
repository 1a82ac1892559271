"""Settles what each column of a table is, from its header, its cells and the user's word."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from enginesweep.core.errors import BadInput
from enginesweep.core.metrics import METRIC_NAMES
from enginesweep.formats.sheets import headers, tools
from enginesweep.formats.sheets.headers import IGNORE, OPTION, Meaning
from enginesweep.formats.sheets.spelling import words
from enginesweep.formats.sheets.tables import Table, tidy

_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_LOAD = re.compile(
    r"(?P<kind>a?synchronous|concurrent|throughput|constant|poisson)\W*?"
    r"(@\s*(?P<amount>\d{1,9}([.,]\d+)?)|$)",
    re.IGNORECASE,
)
_IS_FIGURE = re.compile(r"\s*\d+[.,]\d+\s*")
LIKE_A_RESULT = Meaning(IGNORE, remark="it looks like a result, and no metric holds it")


@dataclass
class Hints:
    """What the user says about the sheets."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """Meanings, by header or by `#` and the column's number."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """Values for the cells that a sheet lacks or leaves empty, by field or option."""
    decimal_mark: str | None = None
    filters: Collection[str] = ()
    """The names under `--where`. A column that numbers repeats stays an option for it."""
    used: set[str] = field(default_factory=set)
    """The keys of `columns` that have named a column so far."""
    headers_seen: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, columns: Mapping[str, str], constants: Mapping[str, str], decimal: str | None
    ) -> Self:
        """Returns checked hints. A column may also be given as MEANING=HEADER."""

        def is_meaning(text: str) -> bool:
            return text.partition(":")[0] in (*headers.FIELDS, IGNORE, "option")

        pairs = [
            (b, a) if is_meaning(a) and not is_meaning(b) else (a, b) for a, b in columns.items()
        ]
        for _, meaning in pairs:
            headers.stated(meaning)
        if decimal not in _MARKS:
            raise BadInput(f"--decimal: '{decimal}' is unknown. Use point or comma.")
        return cls(dict(pairs), constants, _MARKS[decimal])

    def key_for(self, header: str, position: int) -> str | None:
        names = (f"#{position + 1}", tidy(header).lower())
        own = {tidy(key).lower(): key for key in self.columns}
        return next((own[name] for name in names if name in own), None)

    def header_score(self, cells: Sequence[str]) -> int:
        """The number of columns that it would explain, as a tool's header or as any other."""
        return max(self.plain_score(cells), tools.header_score(cells))

    def plain_score(self, cells: Sequence[str]) -> int:
        """The number of columns that their words explain. One of them must be a metric."""
        found = set()
        for cell in cells[:500]:
            if not any(map(str.isalpha, cell)) or re.match(r"\s*[\d.,]+\s*\S*\s*$", cell):
                continue
            key = self.key_for(cell, -1)
            meaning = headers.stated(self.columns[key]) if key else headers.meaning_of(tidy(cell))
            found.add(meaning.target or meaning.choices[0].partition(":")[0])
        known = found & set(headers.FIELDS)
        by_number = any(key.startswith("#") for key in self.columns)
        return len(known) if by_number or known & set(METRIC_NAMES) else 0


def named_load(cell: str) -> tuple[float | None, float | None]:
    """Returns the users and the rate of a load that is named as GuideLLM does: constant@2.5."""
    if not (found := _LOAD.match(cell.strip())):
        return None, None
    kind, amount = found["kind"].lower(), found["amount"]
    value = float(amount.replace(",", ".")) if amount else None
    if kind == "synchronous":
        return 1, None
    return (value, None) if kind in ("concurrent", "throughput") else (None, value)


def flag(table: Table, position: int, target: str) -> str:
    """Returns the `--column` that gives a column this meaning, ready to paste."""
    header = table.header[position]
    is_unique = header and [h.lower() for h in table.header].count(header.lower()) == 1
    name = header if is_unique else f"#{position + 1}"
    return f"--column {shlex.quote(f'{name}={target}')}"


def alternatives(flags: Iterable[str]) -> str:
    """Returns whole flags, a line each, so that none of them is the easy one to paste."""
    return "Add the one that is true:" + "".join(f"\n  {flag}" for flag in flags)


def ambiguity(table: Table, position: int, why: str, choices: Sequence[str]) -> str:
    """Returns the message for a column that could mean several things."""
    units = ("ms", "s") if "UNIT" in choices[0] else ("",)
    targets = [*(choice.replace("UNIT", unit) for choice in choices for unit in units), IGNORE]
    return (
        f"{table.name}:{table.header_line}: the column '{table.header[position]}' is ambiguous: "
        f"{why}. {alternatives(flag(table, position, target) for target in targets)}"
    )


def _of_column(table: Table, position: int, cells: Sequence[str], hints: Hints) -> Meaning:
    header = table.header[position]
    if key := hints.key_for(header, position):
        hints.used.add(key)
        meaning = headers.stated(hints.columns[key])
        if meaning.target == IGNORE:
            return Meaning(IGNORE, remark="--column leaves it out")
        if meaning.target == OPTION:
            return Meaning(
                OPTION + (re.sub(r"\W+", "_", header.lower()) or f"column_{position + 1}")
            )
        if str(meaning.target).endswith("_ms") and not meaning.unit:
            return replace(meaning, unit=headers.unit_in(header) or "ms")
        return meaning
    if header in table.meanings:
        meaning = table.meanings[header]
        is_asked_for = meaning.remark == headers.NUMBERS_REPEATS and header in hints.filters
        return headers.option(header) if is_asked_for else meaning
    meaning, sample = headers.meaning_of(header), {cell.strip() for cell in cells[:1000]} - {""}
    if not sample and not any(map(str.strip, cells)):
        return Meaning(IGNORE, remark="empty")
    if meaning.target == IGNORE and not header.strip("#0123456789"):
        are_numbers = all(map(str.isdecimal, sample))
        return Meaning(IGNORE, remark="row numbers" if are_numbers else "it has no header")
    if meaning.target == "hardware" and all(map(str.isdecimal, sample)) and meaning.is_weak:
        return Meaning("devices", is_weak=True)
    if meaning.target == "successful_requests" and not any(c[0].isdecimal() for c in sample):
        return Meaning("status", is_weak=True)  # Yes and no.
    if meaning.otherwise == "request_rate" and "inf" in sample:
        return Meaning("request_rate")
    if meaning.target == "load" and all(map(str.isdecimal, sample)):
        choices = ("concurrency", "request_rate")
        return Meaning(None, remark="it could count users or requests a second", choices=choices)
    if meaning.target == "load" and not any(map(_LOAD.match, sample)):
        return Meaning(OPTION + words(header).replace(" ", "_"))  # A profile such as fp8.
    is_option = str(meaning.target).startswith(OPTION) and not header.lower().startswith("option")
    figures = [cell for cell in sample if _IS_FIGURE.fullmatch(cell)]
    # Settings come back from row to row. Results do not.
    if is_option and len(figures) > max(3, len(cells[:1000]) / 2):
        return meaning if headers.is_setting(header) else LIKE_A_RESULT
    return meaning


def settle(table: Table, columns: Sequence[Sequence[str]], hints: Hints) -> list[Meaning]:
    """Returns a meaning for each column. Every ambiguity of the table is in one error."""
    hints.headers_seen += table.header
    meanings = [_of_column(table, n, cells, hints) for n, cells in enumerate(columns)]
    place, problems = f"{table.name}:{table.header_line}", []
    rivals: dict[str, list[int]] = {}
    for position, meaning in enumerate(meanings):
        if meaning.target is None:
            problems.append(ambiguity(table, position, meaning.remark, meaning.choices))
        elif meaning.target != IGNORE:
            rivals.setdefault(meaning.target, []).append(position)

    def scored(position: int) -> tuple[bool, ...]:
        header, meaning = table.header[position], meanings[position]
        is_stated, is_declared = bool(hints.key_for(header, position)), header in table.meanings
        return is_stated, is_declared, not meaning.is_weak, not meaning.remark

    def keeping(position: int, target: str) -> str:
        unit = meanings[position].unit
        return flag(table, position, f"{target}:{unit}" if unit else target)

    for target, positions in rivals.items():
        best = [n for n in positions if scored(n) == max(map(scored, positions))]
        if len(best) > 1:
            names = " and ".join(f"'{table.header[n]}'" for n in best)
            problems.append(
                f"{place}: the columns {names} are ambiguous: each could be {target}, and only one "
                f"is read. {alternatives(keeping(n, target) for n in best)}"
            )
        for position in set(positions) - set(best):
            other, unit = meanings[position].otherwise, meanings[position].unit
            remark = f"'{table.header[best[0]]}' is {target}"
            is_free = other and other not in {meaning.target for meaning in meanings}
            meanings[position] = Meaning(other, unit) if is_free else Meaning(IGNORE, remark=remark)
    if problems:
        raise BadInput("\n".join(problems))
    return meanings
