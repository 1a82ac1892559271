"""Finds figures of one row that cannot all be right, as after a slip in a unit or a meaning."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from enginesweep.core.metrics import LATENCIES, PERCENTILES, STATISTICS
from enginesweep.formats.sheets.layout import some_lines

_TOKENS, _REQUESTS = "output_tokens_per_s", "requests_per_s"
_MOST_BREACHES = 1000
"""The search stops at this many rows, since a column in the wrong unit is wrong in all of them."""


@dataclass(frozen=True)
class Column:
    header: str
    cells: Sequence[str]
    values: Sequence[float | None]
    """In the unit of the column's meaning."""


@dataclass(frozen=True)
class _Rule:
    """A figure lies between `least` and `most` times what other figures imply."""

    figure: str
    others: tuple[str, ...]
    implied: Callable[..., float]
    least: float = 0
    most: float = 1


def _order_rules() -> Iterator[_Rule]:
    rising = ["min", *(f"p{percentile}" for percentile in PERCENTILES), "max"]
    pairs = [*itertools.combinations(rising, 2), ("min", "mean"), ("mean", "max")]
    for kind, (lower, higher) in itertools.product((*LATENCIES, "itl"), pairs):
        yield _Rule(f"{kind}_{lower}_ms", (f"{kind}_{higher}_ms",), float)
    for statistic in STATISTICS:
        yield _Rule(f"ttft_{statistic}_ms", (f"e2e_{statistic}_ms",), float)


def _time_rules(statistic: str, margin: float) -> Iterator[_Rule]:
    ttft, tpot, e2e = (f"{kind}_{statistic}_ms" for kind in LATENCIES)
    parts = (ttft, tpot, "output_tokens")
    yield _Rule(e2e, parts, lambda first, each, n: first + each * (n - 1), 1 / margin, margin)
    # Users who wait for each reply get no more than this, and less if they pause or queue.
    yield _Rule(_TOKENS, ("concurrency", tpot), lambda users, ms: 1000 * users / ms, most=margin)
    yield _Rule(_REQUESTS, ("concurrency", e2e), lambda users, ms: 1000 * users / ms, most=margin)


# The margins leave room for tools that count over other windows, and for skewed lengths.
_RULES = (
    _Rule(_TOKENS, (_REQUESTS, "output_tokens"), lambda rate, n: rate * n, 1 / 1.2, 1.2),
    _Rule(_TOKENS, (f"{_TOKENS}_per_device", "devices"), lambda rate, n: rate * n, 0.98, 1.02),
    _Rule(_REQUESTS, ("request_rate",), float, most=1.5),
    _Rule("successful_requests", ("requests",), float),
    _Rule("failed_requests", ("requests",), float),
    _Rule("error_rate", ("failed_requests", "requests"), lambda n, sent: n / sent, 0.9, 1.1),
    *_time_rules("mean", 1.5),
    *_time_rules("p50", 3),
    *_order_rules(),
)


def _rounding(cell: str) -> float:
    """Returns by what share a printed figure may be off: 0.25 for 0.2, and 0.0125 for 4.0."""
    digits = re.sub(r"\D", "", re.split("[eE\u00b1]", cell)[0])[:15]
    return 0.5 / int(digits) if digits.strip("0") else 0


def _breaches(rule: _Rule, columns: Mapping[str, Column]) -> Iterator[tuple[int, float]]:
    """Yields the position of each row that breaks the rule, and what the other figures imply."""
    names = (rule.figure, *rule.others)
    measured = [
        columns[n].cells for n in names if n.endswith(("_ms", "error_rate")) or "per_s" in n
    ]
    for position, (value, *others) in enumerate(
        zip(*(columns[name].values for name in names), strict=True)
    ):
        # A rate of 0 has been rounded down or has failed, and no errors is a claim like any other.
        if value is None or not all(others) or not (value or rule.figure == "error_rate"):
            continue
        implied = rule.implied(*others)
        if not rule.least * implied <= value <= rule.most * implied:
            slack = math.prod(1 + _rounding(cells[position]) for cells in measured)
            if not rule.least * implied / slack <= value <= rule.most * implied * slack:
                yield position, implied


def warnings(name: str, columns: Mapping[str, Column], lines: Sequence[int]) -> Iterator[str]:
    """Yields a warning for each figure that others contradict. The columns are by meaning."""
    warned = set[str]()
    for rule in _RULES:
        if rule.figure in warned or not {rule.figure, *rule.others} <= columns.keys():
            continue
        if not (breaches := dict(itertools.islice(_breaches(rule, columns), _MOST_BREACHES))):
            continue
        warned.add(rule.figure)
        first, figure = next(iter(breaches)), columns[rule.figure]
        others = " and ".join(
            f"'{columns[other].header}' ({columns[other].values[first]:,.6g})"
            for other in rule.others
        )
        where = some_lines([lines[n] for n in breaches])
        where += " at least" * (len(breaches) == _MOST_BREACHES)
        yield (
            f"{name}: figures contradict each other in {where}. "
            f"In line {lines[first]}, '{figure.header}' gives {figure.values[first]:,.6g} for "
            f"{rule.figure}, but by {others} it is {'about' if rule.least else 'at most'} "
            f"{breaches[first]:,.6g}. Check what these columns measure, and in which unit."
        )
