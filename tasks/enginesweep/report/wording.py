"""How a comparison is put into words, the same in the terminal, Markdown and HTML."""

from dataclasses import dataclass

from enginesweep.core.plural import counted
from enginesweep.core.result_rows import Price
from enginesweep.report.progress import figure
from enginesweep.selection.comparison import RankedRow, Ranking, falls_behind
from enginesweep.selection.nights import Point
from enginesweep.selection.ranking import gain
from enginesweep.selection.traffic import HOURS_PER_MONTH, Traffic

COST = "usd_per_million_tokens"
_TITLES = {
    "output_tokens_per_s": "tokens/s",
    "output_tokens_per_s_per_device": "tokens/s per device",
    "requests_per_s": "requests/s",
    "goodput_requests_per_s": "good requests/s",
    COST: "USD/M tokens",
    "error_rate": "error rate",
}
_LATENCIES = {
    "ttft": "time to first token",
    "tpot": "time per token",
    "e2e": "request time",
    "itl": "gap between events",
}


def title(metric: str) -> str:
    return _TITLES.get(metric) or metric.replace("_", " ")


def long_title(metric: str) -> str:
    kind, statistic, *_ = metric.split("_")
    if kind in _LATENCIES:
        return f"{_LATENCIES[kind]}, {statistic} (ms)"
    return (
        "USD per million output tokens"
        if metric == COST
        else title(metric).replace("tokens", "output tokens")
    )


def amount(metric: str, value: float | None) -> str:
    """Formats a metric's value, and money with its cents."""
    return f"{value:,.2f}" if metric == COST and value and value >= 1 else figure(value)


def shown_metrics(ranking: Ranking) -> list[str]:
    names = [*ranking.goal.metrics, ranking.throughput_axis, ranking.latency_axis]
    if not any(name and name.startswith("ttft") for name in names):
        names.append(
            next((n for n in ("ttft_p50_ms", "ttft_mean_ms") if n in ranking.metrics), None)
        )
    known = [*ranking.goal.metrics, *ranking.metrics]
    return [name for name in dict.fromkeys([*names, COST]) if name and name in known]


def verdict(ranking: Ranking) -> tuple[str, str]:
    """Returns the decision and its reason."""
    goal = ranking.goal
    if not (winner := ranking.winner):
        if miss := ranking.nearest_miss:
            return "No winner", f"The nearest miss is {miss.row.name}: {ranking.why_not(miss)}."
        first = ranking.ranked_rows[0]
        return "No winner", f"No row can be ranked. {first.row.name}: {ranking.why_not(first)}."
    passed = sum(bool(ranked.score) for ranked in ranking.ranked_rows)
    reason = f"{amount(goal.metric, winner.score)} {long_title(goal.metric)}"
    if goal.metric.endswith("_ms"):
        reason = reason.replace(" ", " ms ", 1).removesuffix(" (ms)")
    among = "that meet the limits" if goal.limits else "that can be ranked"
    if passed == len(ranking.ranked_rows):
        reason += f", the best of {counted(passed, 'row')}."
    elif passed == 1:
        reason += (
            f", the only one of {len(ranking.ranked_rows):,} rows {among.replace('meet', 'meets')}."
        )
    else:
        reason += f", the best of the {passed:,} rows {among}, out of {len(ranking.ranked_rows):,}."
    rival = next((ranked for ranked in ranking.leaders[1:] if ranked.score), None)
    if rival and rival.score and winner.score:
        behind = falls_behind(gain(winner.score, rival.score, goal), goal)
        reason += f" The next setup, {rival.row.name}, {behind}."
    if winner.row.setup.origin == "imported":
        reason += " These figures are imported, and promote nothing."
    return f"Best: {winner.row.name}", reason


def point_facts(point: Point, metric: str) -> list[str]:
    """Returns the lines that a chart shows for one night of the champion."""
    facts = [
        point.label + ("" if point.meets_limits else " (breaks a limit)"),
        f"{amount(metric, point.score)} {title(metric)}",
        f"{point.time:%Y-%m-%d %H:%M}"
        + (", reused from an earlier run" if point.is_reused else ""),
        point.version and f"version {point.version}",
        "a regression" if point.has_regression else None,
    ]
    if promotion := point.promotion:
        by = f", approved by {promotion.approved_by}" if promotion.approved_by else ""
        facts.append(f"promoted {promotion.time:%Y-%m-%d %H:%M}{by}")
    if point.rollback:
        facts.append(f"rolled back {point.rollback.time:%Y-%m-%d %H:%M}")
    return list(filter(None, facts))


def versions(ranking: Ranking) -> list[str]:
    """Names the version that all rows were measured with. Several get a column instead."""
    found = {(ranked.row.setup.backend, ranked.row.setup.version) for ranked in ranking.leaders}
    (backend, version), *others = found
    return [f"Measured with {backend} {version}"] if version and not others else []


def bill(ranking: Ranking, traffic: Traffic | None) -> list[str]:
    """Words the winner's bill, and any lower one: small traffic leaves a machine idle."""
    if not traffic or not (winner := ranking.winner):
        return []
    if not (fleet := traffic.fleet(winner.row)):
        return [f"The best row does not tell how many {traffic.unit} a replica takes."]
    text = f"For {traffic} it takes {counted(fleet.replicas, 'replica')}"
    if fleet.machines and fleet.usd_per_month:
        text += f" on {counted(fleet.machines, 'machine')}: {fleet.usd_per_month:,.0f} USD a month"
        text += f" of {HOURS_PER_MONTH} hours."
    else:
        text += ". The price is unknown, and so is the bill."
    bills = (
        (own.usd_per_month, position)
        for position, ranked in enumerate(ranking.ranked_rows)
        if ranked.score and (own := traffic.fleet(ranked.row)) and own.usd_per_month
    )
    lowest, position = min(bills, default=(0, 0))
    if lowest and lowest != fleet.usd_per_month:
        name = ranking.ranked_rows[position].row.name
        return [text, f"The lowest bill within the goal is {lowest:,.0f} USD, for {name}."]
    return [text]


def prices(ranking: Ranking) -> list[str]:
    def describe(hardware: str | None, price: Price) -> str:
        shared = price.replicas_per_machine
        sharing = f", shared by {shared} replicas" if shared > 1 else ""
        return f"{hardware or 'unnamed'}: {price.usd_per_hour:g} USD/h{sharing} ({price.basis})"

    used = dict.fromkeys((p.row.setup.hardware, p.row.setup.price) for p in ranking.leaders)
    return [describe(hardware, price) for hardware, price in list(used)[:20] if price]


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    is_number: bool = True


def columns(
    ranking: Ranking, ranked_rows: list[RankedRow], traffic: Traffic | None, *, reasons: bool = True
) -> list[Column]:
    """Returns a table of the first rows, without the columns that would say nothing."""
    rows, goal = [ranked.row for ranked in ranked_rows], ranking.goal
    table = [
        Column("#", [str(n) if ranked.score else "-" for n, ranked in enumerate(ranked_rows, 1)]),
        Column(
            "setup",
            [r.setup.label + (f" ({r.setup.role})" if r.setup.role else "") for r in rows],
            False,
        ),
    ]
    if len({row.setup.source for row in rows}) > 1:
        sources = [
            r.setup.source + (" (imported)" if r.setup.origin == "imported" else "") for r in rows
        ]
        table.append(Column("source", sources, False))
    if any(row.setup.version for row in rows) and not versions(ranking):
        table.append(Column("version", [row.setup.version or "-" for row in rows], False))
    if len({ranked.workload for ranked in ranked_rows if ranked.row.metrics}) > 1:
        table.append(Column("workload", [r.workload if r.metrics else "-" for r in rows], False))
    if any(row.load for row in rows):
        table.append(Column("load", [row.load or "-" for row in rows]))
    if any(p.score and p.score != p.row.metrics.get(goal.metric) for p in ranked_rows):
        table.append(Column("score", [amount(goal.metric, ranked.score) for ranked in ranked_rows]))
    if any(row.repeats for row in rows):
        spreads = [[amount(goal.metric, end) for end in r.spread(goal.metric) or ()] for r in rows]
        table.append(Column("repeats", [str(len(row.repeats) or 1) for row in rows]))
        table.append(Column("spread", [" to ".join(ends) or "-" for ends in spreads]))
    for name in shown_metrics(ranking):
        table.append(Column(title(name), [amount(name, row.metrics.get(name)) for row in rows]))
    if traffic:
        fleets = [traffic.fleet(row) for row in rows]
        table.append(Column("replicas", [f"{f.replicas:,}" if f else "-" for f in fleets]))
        bills = [f"{f.usd_per_month:,.0f}" if f and f.usd_per_month else "-" for f in fleets]
        table.append(Column("USD/month", bills))
    if ranking.latency_axis:
        table.append(Column("Pareto", ["yes" * ranked.is_pareto for ranked in ranked_rows], False))
    if reasons and any(why_not := [ranking.why_not(ranked) or "" for ranked in ranked_rows]):
        table.append(Column("why not", why_not, False))
    return table
