"""Warnings about a ranking: rows that are unlike each other, or lack what the goal needs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from enginesweep.core.metrics import LATENCIES
from enginesweep.core.plural import counted
from enginesweep.core.result_rows import UNNAMED_MODEL, Row
from enginesweep.selection.comparison import Ranking, known_metrics


def _listed(items: Iterable[str], most: int = 5) -> str:
    distinct = list(dict.fromkeys(items))
    more = [f"{len(distinct) - most:,} more"] if len(distinct) > most else []
    return "; ".join([*distinct[:most], *more])


def _workload_warnings(ranking: Ranking) -> list[str]:
    kinds: dict[str, set[object]] = {}
    # A test of the prompt alone is no rival of one that has output.
    with_output = [ranked for ranked in ranking.examples if ranked.row.output_tokens != 0]
    for ranked in (examples := with_output or ranking.examples):
        row = ranked.row
        kind = ranked.workload, row.input_tokens is None, row.output_tokens is None
        kinds.setdefault(row.setup.source, set()).add(kind)
    # A sweep's own workloads are no mixture: each of its trials is measured under all of them.
    rows = [ranked.row for ranked in examples]
    is_mixed = any(r.setup.origin == "imported" and len(kinds[r.setup.source]) > 1 for r in rows)
    if not is_mixed and len(set(map(frozenset, kinds.values()))) < 2:
        return []
    workloads = _listed(f"{row.workload} ({row.setup.source})" for row in rows)
    remedy = "Keep one with --where input_tokens=N or output_tokens=N."
    if any(row.input_tokens is None or row.output_tokens is None for row in rows):
        remedy = "State what a sheet leaves out with --set input_tokens=N or output_tokens=N."
    return [f"the workloads differ, so the figures may not compare: {workloads}. {remedy}"]


def _gaps(ranking: Ranking) -> list[str]:
    """What the goal needs, and rows do not have."""
    found = []
    for name in ranking.goal.metrics:
        rows = [row for row in ranking.lacking if row.metrics.get(name) is None]
        if not rows:
            continue
        total = len(ranking.ranked_rows)
        text = f"{name} is unknown in {len(rows):,} of {counted(total, 'row')}, which cannot win."
        unpriced = Counter(row.setup.hardware for row in rows if not row.setup.price)
        others = [other for other in known_metrics(rows) if other[:4] == name[:4]]
        if name == "usd_per_million_tokens" and None in unpriced:
            text += " Name their hardware with --set hardware=NAME."
        elif name == "usd_per_million_tokens" and unpriced:
            text += f" No price is known for {_listed(map(str, unpriced))}: add --price NAME=USD."
        elif others:
            text += f" They have {', '.join(others)}."
        found.append(text)
    return found


def _load_warnings(ranking: Ranking) -> list[str]:
    """Warns if the best latency is at a light load, which may be one that nobody runs."""
    if not ranking.goal.metric.startswith(LATENCIES) or not (winner := ranking.winner):
        return []
    for name in ("concurrency", "request_rate"):
        loads = {
            getattr(ranked.row, name) for ranked in ranking.ranked_rows if ranked.is_trusted
        } - {None}
        if (own := getattr(winner.row, name)) and own < max(loads):
            return [
                f"the best latency is at {winner.row.load}, and says little of heavier loads. Rank "
                f"at the load that you run, as with --where {name}={max(loads):g}."
            ]
    return []


def tool_warnings(ranking: Ranking) -> list[str]:
    measured = [ranked.row.setup for ranked in ranking.leaders if ranked.row.metrics]
    if len({setup.measured_by for setup in measured}) < 2:
        return []
    tools = _listed(f"{setup.measured_by} ({setup.source})" for setup in measured)
    return [f"the measuring tools differ, and each counts in its own way: {tools}."]


def _stopping_warnings(ranking: Ranking) -> list[str]:
    setups = (ranked.row.setup for ranked in ranking.ranked_rows)
    if not (labels := _listed(setup.label for setup in setups if setup.stopped_normally)):
        return []
    return [f"measured with normal stopping, so replies may be shorter than stated: {labels}."]


def _cut_short_warnings(ranking: Ranking) -> list[str]:
    setups = (ranked.row.setup for ranked in ranking.ranked_rows)
    if not (labels := _listed(setup.label for setup in setups if setup.is_cut_short)):
        return []
    return [
        "cut short once they could not lead under their sweep's own goal, so they may do better "
        f"under another, or at loads that they lack: {labels}."
    ]


def _range(row: Row, metric: str) -> str:
    low, high = row.spread(metric) or (row.metrics.get(metric) or 0,) * 2
    return f"{low:,.6g} to {high:,.6g}" if low < high else f"{low:,.6g}"


def _repeat_warnings(ranking: Ranking) -> list[str]:
    """Says that rows were pooled, and where their spread leaves the verdict open."""
    if not (pools := [ranked.row for ranked in ranking.ranked_rows if ranked.row.repeats]):
        return []
    metric, count = ranking.goal.metric, sum(len(row.repeats) for row in pools)
    found = [f"{count:,} rows are repeats, and are pooled into {len(pools):,}, each by its median."]
    widths = {row: own[1] / own[0] for row in pools if (own := row.spread(metric)) and own[0]}
    if widest := max(widths, key=widths.__getitem__, default=None):
        found[0] += f" The widest spread of {metric} is {_range(widest, metric)}, in {widest.name}."
    if not (winner := ranking.winner):
        return found
    best = winner.row
    for name, limit in ranking.goal.limits.items():
        if (own := best.spread(name)) and own[1] > limit:
            found.append(
                f"the winner meets the limit of {limit:g} on {name} only when pooled: its repeats "
                f"have {_range(best, name)}."
            )
    if runner_up := next((ranked.row for ranked in ranking.leaders[1:] if ranked.score), None):
        ranges = [
            row.spread(metric) or (row.metrics[metric] or 0,) * 2 for row in (best, runner_up)
        ]
        overlap = max(low for low, _ in ranges) <= min(high for _, high in ranges)
        if overlap and (best.repeats or runner_up.repeats):
            found.append(
                f"the winner's lead is within the spread of the repeats: {best.name} has "
                f"{_range(best, metric)}, and {runner_up.name} has {_range(runner_up, metric)}."
            )
    return found


def _twin_warnings(ranking: Ranking) -> list[str]:
    """Warns if another file has the winner's setup and load. The two may be repeats."""
    if not ranking.winner or (best := ranking.winner.row).setup.origin != "imported":
        return []
    others = (ranked.row.setup for ranked in ranking.leaders[1:])
    alike = {s for s in others if s.source != best.setup.source and s.traits == best.setup.traits}
    rows = (ranked.row for ranked in ranking.ranked_rows if alike)
    twins = [row for row in rows if row.setup in alike and row.is_at_load_of(best)]
    if not twins or not (best.load or best.setup.options):
        return []
    metric, spread = ranking.goal.metric, replace(best, repeats=(best, *twins))
    return [
        f"the winner's setup and load are also those of {_listed(r.setup.source for r in twins)}, "
        f"with a spread of {_range(spread, metric)} in {metric}. If these are repeats, the "
        "luckiest has won: to pool them, join them into one sheet, or name them NAME-run1, "
        "NAME-run2 and so on."
    ]


def warnings_about(rankings: Sequence[Ranking]) -> list[str]:
    checks = (
        _workload_warnings,
        _load_warnings,
        tool_warnings,
        _stopping_warnings,
        _cut_short_warnings,
        _gaps,
        _repeat_warnings,
        _twin_warnings,
    )
    found = [
        f"{ranking.model}: {text}"
        for ranking in rankings
        for check in checks
        for text in check(ranking)
    ]
    if len(rankings) > 1 and any(ranking.model == UNNAMED_MODEL for ranking in rankings):
        found.append("Rows that name no model are ranked apart. Name it with --set model=ID.")
    return found
