"""Pools a sheet's repeats of one setup under one load, so that no lucky run wins."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from enginesweep.core.metrics import Metrics
from enginesweep.core.result_rows import Row
from enginesweep.selection.comparison import length_clusters


def _median(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _error_rate(rows: Sequence[Row]) -> float | None:
    """Returns the share of all requests that failed. A median would hide one bad run."""
    known = [
        (rate, row.requests) for row in rows if (rate := row.metrics["error_rate"]) is not None
    ]
    weights = [sent or 0 for _, sent in known]
    rates = [rate for rate, _ in known]
    return statistics.fmean(rates, weights if all(weights) else None) if known else None


def _pool(rows: Sequence[Row]) -> Row:
    """Returns the median of each figure. A repeat that is in doubt puts them all in doubt."""
    first, names = rows[0], {name: None for row in rows for name in row.metrics}
    metrics: Metrics = {n: _median([row.metrics.get(n) for row in rows]) for n in names}
    if "error_rate" in metrics:
        metrics["error_rate"] = _error_rate([row for row in rows if "error_rate" in row.metrics])
    if (price := first.setup.price) and (rate := metrics.get("output_tokens_per_s")):
        metrics["usd_per_million_tokens"] = price.usd_per_million_tokens(rate)
    doubts = [row.doubt for row in rows if row.doubt]
    return replace(
        first,
        metrics=metrics,
        input_tokens=_median([row.input_tokens for row in rows]),
        output_tokens=_median([row.output_tokens for row in rows]),
        requests=sum(row.requests or 0 for row in rows) or None,
        doubt=f"in {len(doubts)} of {len(rows)} repeats, {doubts[0]}" if doubts else None,
        repeats=tuple(rows),
    )


def _by_workload(rows: Sequence[Row]) -> list[list[Row]]:
    """Splits rows of one setup and load by their lengths, and leaves each part in order."""
    if len({(row.input_tokens, row.output_tokens) for row in rows}) == 1:
        return [list(rows)]
    inputs = length_clusters(row.input_tokens for row in rows)
    outputs = length_clusters(row.output_tokens for row in rows)
    groups: dict[object, list[Row]] = {}
    for row in rows:
        groups.setdefault((inputs[row.input_tokens], outputs[row.output_tokens]), []).append(row)
    return list(groups.values())


def pooled(rows: Sequence[Row]) -> list[Row]:
    """Returns the rows with one in place of each set of repeats. Trials pool their own rounds."""
    alike: dict[object, list[Row]] = {}
    for row in rows:
        # Where all requests are sent at once, their number is the load.
        load = row.concurrency or row.request_rate
        key = row.setup, row.concurrency, row.request_rate, None if load else row.requests
        alike.setdefault(key if row.setup.origin == "imported" else row, []).append(row)
    if len(alike) == len(rows):
        return list(rows)
    places: dict[Row, Row] = {}
    for own in alike.values():
        for group in _by_workload(own):
            places[group[0]] = _pool(group) if len(group) > 1 else group[0]
    return [places[row] for row in rows if row in places]
