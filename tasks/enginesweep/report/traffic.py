"""How real traffic, and the replicas that it takes, are put into words and JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from enginesweep.core.plural import counted
from enginesweep.core.records.run import Plan
from enginesweep.core.records.traffic import PinnedTraffic, TokenCounts, TrafficSummary
from enginesweep.report.progress import figure
from enginesweep.selection.ranking import ScoredTrial
from enginesweep.selection.sizing import Need, Sizing

_TITLES = {"trace": "the trace", "prometheus": "production"}


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
    unit, size = next((pair for pair in units if seconds >= 3 * pair[1]), ("s", 1))
    return f"{figure(seconds / size)} {unit}"


def _cells(summary: TrafficSummary) -> dict[str, str]:
    def lengths(tokens: TokenCounts) -> str:
        return f"{figure(tokens.mean)} / {tokens.p50:,.0f} / {tokens.p95:,.0f} / {tokens.max:,.0f}"

    share = summary.shared_prefix_share
    return {
        "Requests": f"{summary.requests:,} in {_duration(summary.span_s)}",
        "Requests a second": figure(summary.requests_per_s),
        "At the peak": figure(summary.peak_requests_per_s),
        "Input tokens (mean / p50 / p95 / max)": lengths(summary.input_tokens),
        "Output tokens (mean / p50 / p95 / max)": lengths(summary.output_tokens),
        "Input tokens in shared prefixes": "not recorded" if share is None else f"{share:.1%}",
    }


def rows(traffic: PinnedTraffic) -> list[list[str]]:
    """Returns a table with its heading first: the whole, and beside it what is replayed."""
    columns = {_TITLES[traffic.source]: _cells(traffic.whole)}
    if traffic.window:
        columns["the window replayed"] = _cells(traffic.window)
    names = next(iter(columns.values()))
    return [["", *columns], *([name, *(one[name] for one in columns.values())] for name in names)]


def show(traffic: PinnedTraffic, console: Console) -> None:
    heading, *body = rows(traffic)
    table = Table(*heading, box=None, pad_edge=False)
    for row in body:
        table.add_row(*row)
    console.print(table, soft_wrap=False)


def summary_as_json(summary: TrafficSummary) -> dict[str, Any]:
    return summary.model_dump() | {"requests_per_s": summary.requests_per_s}


def as_json(plan: Plan) -> list[dict[str, Any]]:
    return [
        {"workload": name, "source": one.source, **summary_as_json(one.whole)}
        | {"window": one.window and summary_as_json(one.window)}
        | {"left_out": one.left_out, "moved": one.moved}
        for name, one in plan.traffic.items()
    ]


def speed_lines(scored_trials: Sequence[ScoredTrial]) -> list[str]:
    """Returns a sentence for each trace, which gives its best trial's speed as a request rate."""
    lines: dict[str, str] = {}
    for level in (level for scored in scored_trials for level in scored.levels):
        if level.speed and level.request_rate and level.workload not in lines:
            lines[level.workload] = (
                f"In {level.workload}, the load {level.level} is {level.request_rate:g} "
                f"requests/s. The trace's own pace, x1, is "
                f"{figure(level.request_rate / level.speed)} requests/s."
            )
    return list(lines.values())


def _needs(need: Need, *, is_capacity: bool) -> str:
    if not need.replicas:
        return f"{need.label} meets the limits at no load that was measured."
    count = ("" if is_capacity else "at most ") + counted(need.replicas, "replica")
    bill = f", {need.usd_per_month:,.0f} USD a month" if need.usd_per_month else ""
    return (
        f"{count}{bill}. Each takes {figure(need.requests_per_s)} requests a second ({need.label})."
    )


def sizing_lines(sizings: Sequence[Sizing], live: str = "Now") -> Iterator[str]:
    for one in (one for one in sizings if one.now or one.winner):
        yield (
            f"For the peak of {one.workload}, {figure(one.peak_requests_per_s)} requests a second, "
            f"with {one.headroom:.0%} headroom:"
        )
        for when, need in ((live, one.now), ("With the winner", one.winner)):
            if need and not (need is one.winner and need == one.now):
                yield f"  {when}: {_needs(need, is_capacity=one.is_capacity)}"
