"""The output of `enginesweep traffic`."""

from dataclasses import dataclass
from typing import Any

from rich.console import Console

from enginesweep.core.plural import counted
from enginesweep.core.records.traffic import PinnedTraffic
from enginesweep.report import charts, html, traffic
from enginesweep.report.progress import figure

Steps = tuple[list[float], list[float]]
"""The edges of a histogram's bins, and a figure for each bin."""


@dataclass(frozen=True)
class TraceDescription:
    name: str
    traffic: PinnedTraffic
    busiest_second_requests: int
    most_at_one_time: int
    gap_variation: float
    """The deviation of the gaps between arrivals, over their mean. Poisson arrivals have 1."""
    conversation_share: float
    """Of the window's requests."""
    stretches_s: list[tuple[float, float]]
    """The parts of the trace that make up the window."""
    rates: Steps
    input_tokens: Steps
    output_tokens: Steps
    warnings: list[str]


def _sentences(trace: TraceDescription) -> list[str]:
    whole = trace.traffic.whole
    peak = whole.peak_requests_per_s / whole.requests_per_s
    at_once = f" Up to {(most := trace.most_at_one_time):,} come at one time."
    return [
        f"Bursts: its peak has {peak:.1f} times the mean rate, and its busiest second "
        f"{counted(trace.busiest_second_requests, 'request')}.{at_once if most > 1 else ''} "
        "Its gaps vary "
        f"{figure(trace.gap_variation)} times as much as Poisson's.",
        f"Conversations: {trace.conversation_share:.0%} of the window's requests are turns of one.",
    ]


def as_json(trace: TraceDescription) -> dict[str, Any]:
    pinned = trace.traffic
    own = ("busiest_second_requests", "most_at_one_time", "gap_variation", "conversation_share")
    return {
        "file": trace.name,
        **traffic.summary_as_json(pinned.whole),
        **{name: getattr(trace, name) for name in own},
        "window": pinned.window
        and traffic.summary_as_json(pinned.window) | {"stretches_s": trace.stretches_s},
        "left_out": pinned.left_out,
        "warnings": trace.warnings,
    }


def show(trace: TraceDescription, console: Console) -> None:
    console.print(trace.name, style="bold")
    traffic.show(trace.traffic, console)
    console.print("", *_sentences(trace), sep="\n")
    for warning in trace.warnings:
        console.print(f"Warning: {warning}", style="yellow")


def page(trace: TraceDescription) -> str:
    minutes = [edge / 60 for edge in trace.rates[0]], trace.rates[1]
    marked = [(start / 60, end / 60) for start, end in trace.stretches_s]
    figures = {
        "Rate": charts.steps(minutes, "minutes", "requests/s", marked),
        "Prompts": charts.steps(trace.input_tokens, "input tokens", "requests", is_log=True),
        "Replies": charts.steps(trace.output_tokens, "output tokens", "requests", is_log=True),
    }
    table, sentences = traffic.rows(trace.traffic), _sentences(trace)
    return html.render("trace.html", trace=trace, figures=figures, table=table, sentences=sentences)
