"""The report's charts, as the JSON that plotly.js draws.

Plotly's Python classes would only validate it, at a second of CPU for every run.
"""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from enginesweep.core.config.goal import Goal
from enginesweep.core.records.summary import Night
from enginesweep.core.result_rows import Setup
from enginesweep.report.wording import COST, amount, long_title, point_facts, shown_metrics, title
from enginesweep.selection.comparison import RankedRow, Ranking
from enginesweep.selection.nights import Point

Figure = dict[str, Any]

_COLOURS = ("#0b6bcb", "#e8710a", "#12876f", "#a23db5", "#b08900", "#3aa6d9", "#d6538c", "#8f6a3a")
# In dark mode, report.js swaps the ink, the red and the grid.
_GREY, _INK, _RED = "#9aa3ad", "#1c2530", "#c62828"
_MOST_POINTS = 1000
_MOST_WORKLOADS = 4
_MOST_BARS = 15


def _text(text: str, width: int = 48) -> str:
    """Escapes and wraps a label, since Plotly reads tags such as <a href> in any text."""
    if len(text) <= width:
        return html.escape(text, quote=False)
    lines = textwrap.wrap(text, width, max_lines=4, placeholder="…", break_on_hyphens=False)
    return "<br>".join(html.escape(line, quote=False) for line in lines)


def _axis(name: str, values: Sequence[float] = ()) -> dict[str, Any]:
    is_wide = bool(values) and min(values) > 0 and max(values) > 30 * min(values)
    logarithmic = {"type": "log", "minorloglabels": "complete", "exponentformat": "none"}
    scale = logarithmic if is_wide else {"rangemode": "tozero"}
    lines = {"gridcolor": "#e8ebef", "zerolinecolor": _GREY}
    return {"title": {"text": name}, "automargin": True, **lines, **scale}


def _figure(traces: list[Any], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> Figure:
    common = {
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": _INK},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 10, "r": 20, "t": 30, "b": 10},
        "height": 340,
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
        "showlegend": False,
    }
    return {"data": traces, "layout": common | {"xaxis": x, "yaxis": y} | layout}


def colours(ranking: Ranking) -> dict[Setup, str]:
    """Returns the colours of the champion and the best setups. The rest are grey."""
    setups = [ranked.row.setup for ranked in ranking.leaders if ranked.is_trusted]
    chosen = sorted(setups, key=lambda setup: not setup.role)[: len(_COLOURS)]
    return dict(zip((setup for setup in setups if setup in chosen), _COLOURS, strict=False))


def _hover(ranking: Ranking, ranked_rows: Sequence[RankedRow]) -> dict[str, Any]:
    names = shown_metrics(ranking)

    def text(ranked: RankedRow) -> str:
        figures = (f"{title(name)}: {amount(name, ranked.row.metrics.get(name))}" for name in names)
        why_not = filter(None, [_text(ranking.why_not(ranked) or "", 70)])
        return "<br>".join([f"<b>{_text(ranked.row.name, 70)}</b>", *figures, *why_not])

    return {"hoverinfo": "text", "hovertext": list(map(text, ranked_rows))}


def _workloads(ranking: Ranking, *needed: str) -> list[tuple[str, list[RankedRow]]]:
    """The rows that can be drawn, and a title if there are several groups of them."""
    groups: dict[int, list[RankedRow]] = {}
    for ranked in ranking.ranked_rows:
        if ranked.is_trusted and all(ranked.row.metrics.get(name) for name in needed):
            groups.setdefault(ranked.workload, []).append(ranked)
    shown = list(groups.values())[:_MOST_WORKLOADS]
    return [(group[0].row.workload * (len(groups) > 1), group) for group in shown]


def _thinned(ranked_rows: Sequence[RankedRow]) -> list[RankedRow]:
    return list(ranked_rows[:: len(ranked_rows) // _MOST_POINTS + 1])


def _limit(goal: Goal, metric: str, axis: str) -> list[dict[str, Any]]:
    if not (bound := goal.limits.get(metric)):
        return []
    other = "y" if axis == "x" else "x"
    label: dict[str, Any] = {"text": f" limit {bound:g} ", "font": {"color": _RED}}
    label |= {"textposition": "end", "textangle": 0, "xanchor": "left" if axis == "x" else "right"}
    label |= {"yanchor": "top" if axis == "x" else "bottom"}
    ends = {f"{axis}0": bound, f"{axis}1": bound, f"{other}0": 0, f"{other}1": 1}
    line = {"color": _RED, "dash": "dash", "width": 1.5}
    return [{"type": "line", f"{other}ref": "paper", "line": line, "label": label, **ends}]


def _titled(name: str) -> dict[str, Any]:
    return {"text": name, "font": {"size": 14}, "x": 0.01}


def front(ranking: Ranking, best: RankedRow | None) -> list[Figure]:
    """Draws throughput against latency."""
    x, y, palette = ranking.latency_axis or "", ranking.throughput_axis, colours(ranking)

    def points(ranked_rows: Sequence[RankedRow]) -> dict[str, Any]:
        return {axis: [p.row.metrics[n] for p in ranked_rows] for axis, n in (("x", x), ("y", y))}

    def ring(ranked: RankedRow, word: str, symbol: str, size: int, where: str) -> dict[str, Any]:
        marker = {"symbol": symbol, "size": size, "color": _INK, "line": {"width": 1.5}}
        text = {"text": [f"<b>{word}</b>"], "textposition": where, "cliponaxis": False}
        return (
            points([ranked])
            | text
            | {"mode": "markers+text", "marker": marker, "hoverinfo": "skip"}
        )

    figures = []
    for name, group in _workloads(ranking, x, y):
        edge = _thinned(
            sorted((p for p in group if p.is_pareto), key=lambda p: p.row.metrics[x] or 0)
        )
        line = {"color": _INK, "width": 1.2, "dash": "dot"}
        traces = [points(edge) | {"mode": "lines", "line": line, "hoverinfo": "skip"}]
        ranked_rows = list(dict.fromkeys([*group[:50], *edge, *_thinned(group)]))[::-1]
        marker = {
            "size": 11 if len(ranked_rows) < 200 else 6,
            "color": [palette.get(ranked.row.setup, _GREY) for ranked in ranked_rows],
            "symbol": ["circle" if ranked.score else "circle-open" for ranked in ranked_rows],
            "line": {"width": [0 if ranked.score else 2 for ranked in ranked_rows]},
        }
        traces.append(
            points(ranked_rows)
            | _hover(ranking, ranked_rows)
            | {"mode": "markers", "marker": marker}
        )
        if leader := next((p for p in group if best and p.row.setup is best.row.setup), None):
            traces.append(ring(leader, "best", "circle-open", 22, "top center"))
        if live := next((ranked for ranked in group if ranked.row.setup.role), None):
            traces.append(ring(live, str(live.row.setup.role), "diamond-open", 24, "bottom center"))
        axes = (
            _axis(long_title(x), points(ranked_rows)["x"]),
            _axis(long_title(y), points(ranked_rows)["y"]),
        )
        shapes = _limit(ranking.goal, x, "x")
        figures.append(_figure(traces, *axes, shapes=shapes, title=_titled(name), height=400))
    return figures


@dataclass(frozen=True)
class Bar:
    name: str
    text: str
    share: float
    """Of the longest."""
    colour: str
    meets_goal: bool


def cost(ranking: Ranking) -> list[Bar]:
    """Returns the cost of each setup's best row. The page draws them, so that names can wrap."""
    priced = [p for p in ranking.leaders if p.is_trusted and p.row.metrics.get(COST)][:_MOST_BARS]
    priced.sort(key=lambda ranked: (not ranked.score, ranked.row.metrics[COST]))
    costs, palette = [ranked.row.metrics[COST] or 0 for ranked in priced], colours(ranking)
    return [
        Bar(
            ranked.row.name,
            amount(COST, value) + ("" if ranked.score else ", misses the goal"),
            value / max(costs),
            palette.get(ranked.row.setup, _GREY),
            bool(ranked.score),
        )
        for ranked, value in zip(priced, costs, strict=True)
    ]


def _curve(
    ranking: Ranking, group: Sequence[RankedRow], palette: dict[Setup, str], load: str, metric: str
) -> list[Any]:
    traces = []
    for setup, colour in palette.items():
        own = [p for p in group if p.row.setup is setup and p.row.metrics.get(metric)]
        own = sorted((p for p in own if getattr(p.row, load)), key=lambda p: getattr(p.row, load))
        if own := own[:: len(own) // 100 + 1]:
            x, y = [getattr(p.row, load) for p in own], [p.row.metrics[metric] for p in own]
            style = {"mode": "lines+markers", "line": {"color": colour}}
            traces.append({"x": x, "y": y} | style | _hover(ranking, own))
    return traces


def curves(ranking: Ranking) -> list[Figure]:
    """Draws throughput and latencies by load, where a setup was measured at several."""
    metrics = [ranking.throughput_axis, *(n for n in shown_metrics(ranking) if n.endswith("_ms"))]
    figures, palette = [], colours(ranking)
    for name, everything in _workloads(ranking):
        group = [ranked for ranked in everything if ranked.row.setup in palette]
        for load, unit in (("concurrency", "users"), ("request_rate", "requests/s offered")):
            for metric in metrics[:3]:
                traces = _curve(ranking, group, palette, load, metric)
                if len(loads := sorted({x for trace in traces for x in trace["x"]})) < 2:
                    continue
                x = _axis(unit, loads)
                if load == "concurrency" and len(loads) <= 10:
                    x |= {"tickmode": "array", "tickvals": loads}
                y = _axis(long_title(metric), [y for trace in traces for y in trace["y"]])
                shapes = _limit(ranking.goal, metric, "y")
                figures.append(
                    _figure(traces, x, y, shapes=shapes, title=_titled(name), height=300)
                )
    return figures


def steps(
    bins: tuple[list[float], list[float]],
    x: str,
    y: str,
    shaded: Sequence[tuple[float, float]] = (),
    *,
    is_log: bool = False,
) -> Figure:
    """Draws a histogram from its edges and heights."""
    edges, heights = bins
    line = {"shape": "hv", "color": _COLOURS[0], "width": 1.5}
    trace = {"x": edges, "y": [*heights, heights[-1]], "mode": "lines", "fill": "tozeroy"}
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "opacity": 0.3, "layer": "below"}
    band |= {"fillcolor": _COLOURS[1], "line": {"width": 1, "color": _COLOURS[1]}}
    shapes = [band | {"x0": start, "x1": end} for start, end in shaded]
    across = _axis(x, edges if is_log else ())
    return _figure([trace | {"line": line}], across, _axis(y), shapes=shapes, height=280)


def trend(nights: Sequence[Night], points: Sequence[Point], goal: Goal) -> list[Figure]:
    """Draws the champion's score, with each run's best and what changed the champion."""

    def trace(name: str, marks: Sequence[tuple[datetime, float, Sequence[str]]]) -> dict[str, Any]:
        return {
            "name": name,
            "x": [f"{time:%Y-%m-%d %H:%M:%S}" for time, _, _ in marks],
            "y": [score for _, score, _ in marks],
            "mode": "markers",
            "hoverinfo": "text",
            "hovertext": ["<br>".join(map(_text, facts)) for _, _, facts in marks],
        }

    def of_points(name: str, chosen: Iterable[Point]) -> dict[str, Any]:
        return trace(name, [(p.time, p.score, point_facts(p, goal.metric)) for p in chosen])

    best = [
        (night.time, score, [night.best.label, amount(goal.metric, score)])
        for night in nights
        if night.best and (score := night.best.metrics.get(goal.metric))
    ]
    if len({*(time for time, _, _ in best), *(point.time for point in points)}) < 2:
        return []
    ring = {"symbol": "circle-open", "size": 11, "color": _GREY}
    star = {"symbol": "star", "size": 15, "color": _COLOURS[2]}
    line = {"mode": "lines+markers", "line": {"color": _COLOURS[0]}}
    traces = [
        trace("the run's best", best) | {"marker": ring},
        of_points("the champion", points) | line,
        of_points("a promotion", (p for p in points if p.promotion)) | {"marker": star},
    ]
    for name, symbol, chosen in (
        ("a regression", "diamond", [point for point in points if point.has_regression]),
        ("then rolled back", "x", [point for point in points if point.rollback]),
    ):
        marker = {"symbol": symbol, "size": 11, "color": _RED}
        traces += [of_points(name, chosen) | {"marker": marker}] if chosen else []
    x = {"title": {"text": "UTC"}, "type": "date", "automargin": True, "showgrid": False}
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}
    return [_figure(traces, x, _axis(long_title(goal.metric)), showlegend=True, legend=legend)]
