"""The output of `enginesweep plan`."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Console
from rich.table import Table

from enginesweep.core.config.space import Candidate
from enginesweep.core.config.workload import level_name
from enginesweep.core.option_data import as_data
from enginesweep.core.plural import counted
from enginesweep.core.records.run import Plan
from enginesweep.report import estimate as estimate_report
from enginesweep.report import origins, traffic
from enginesweep.report.progress import figure
from enginesweep.search.prediction import Forecast

_SHOWN = 40
_WRITTEN = "As in the sweep file."


@dataclass(frozen=True)
class Planned:
    candidate: Candidate
    commands: list[list[str]]
    within_budget: bool


@dataclass(frozen=True)
class Preview:
    plan: Plan
    candidates: Sequence[Planned]
    """In the order in which they would be tried."""
    excluded: Sequence[tuple[Candidate, str]]
    references: Sequence[Candidate]
    """What the quality gate compares each space with, if that has a server."""
    engine_checks: Sequence[str]
    """What it does in the spaces that a vendor's tool measures."""
    forecasts: Mapping[str, Forecast]
    """By the candidate's key."""
    promising: Sequence[Forecast]
    earlier_results: int
    estimate: estimate_report.Estimate


def _predicted(forecast: Forecast | None) -> dict[str, Any] | None:
    if forecast is None:
        return None
    return {
        "memory_gib_per_device": forecast.memory_gib,
        "levels": list(map(asdict, forecast.levels)),
    }


def _auto(plan: Plan) -> list[dict[str, Any]]:
    found = []
    for position, reasons in plan.reasons.items():
        space = plan.sweep.spaces[position]
        options = [
            {"name": name, "values": list(map(as_data, values)), "why": reasons.get(name, _WRITTEN)}
            for name, values in space.options.items()
        ]
        left_out = [{"name": n, "why": why} for n, why in reasons.items() if n not in space.options]
        found.append(
            {"space": position, **space.model_dump(include={"name", "backend", "hardware"})}
            | {"options": options, "left_out": left_out, "require": list(space.require)}
        )
    return found


def as_json(preview: Preview) -> dict[str, Any]:
    plan = preview.plan

    def describe(candidate: Candidate) -> dict[str, Any]:
        shared = candidate.model_dump(include={"backend", "hardware", "options"})
        return shared | {"queue": plan.sweep.spaces[candidate.space].queue}

    def with_forecast(candidate: Candidate) -> dict[str, Any]:
        return describe(candidate) | {
            "origins": origins.of(plan, candidate),
            "predicted": _predicted(preview.forecasts.get(candidate.key)),
        }

    return {
        "name": plan.sweep.name,
        "model": plan.model.id,
        "commit": plan.model.commit,
        "total": plan.sweep.size,
        "trials": sum(plan.slots.values()),
        "estimate": estimate_report.as_json(preview.estimate),
        "auto": _auto(plan),
        "traffic": traffic.as_json(plan),
        "references": list(map(describe, preview.references)),
        "engine_checks": list(preview.engine_checks),
        "warnings": list(plan.warnings),
        "excluded": [describe(c) | {"reason": reason} for c, reason in preview.excluded],
        "earlier_results": preview.earlier_results,
        "most_promising": [with_forecast(forecast.candidate) for forecast in preview.promising],
        "candidates": [
            with_forecast(p.candidate) | {"commands": p.commands, "within_budget": p.within_budget}
            for p in preview.candidates
        ],
    }


def _show_auto(plan: Plan, console: Console) -> None:
    for space in _auto(plan):
        title = space["name"] or f"{space['backend']} on {space['hardware']}"
        console.print(f"Options of {title}, worked out for this model:", style="bold")
        for option in space["options"]:
            values = option["values"]
            shown = json.dumps(values if len(values) > 1 else values[0])
            console.print(f"      {option['name']}: {shown}")
            console.print(f"          {option['why']}", style="dim")
        for rule in space["require"]:
            console.print(f"      require: {rule}")
        for option in space["left_out"]:
            console.print(f"      Not swept: {option['name']}. {option['why']}", style="dim")
        console.print()


def _show_forecasts(preview: Preview, console: Console) -> None:
    sweep = preview.plan.sweep
    if not preview.promising:
        lacking = "the model's shape is unknown"
        if preview.plan.model.shape:
            sizes = [forecast.memory_gib or 0 for forecast in preview.forecasts.values()]
            span = " to ".join(dict.fromkeys(map(figure, (min(sizes), max(sizes)))))
            console.print(
                f"\nPredicted, not measured: {span} GiB for weights and KV cache.", end=""
            )
            lacking = "the hardware has no data sheet"
        console.print(f"\nSpeed can be predicted only after a first run, since {lacking}.")
        return
    basis = "with the help of earlier runs" if preview.earlier_results else "from data sheets alone"
    console.print(f"\nThe most promising. Predicted {basis}, not measured:", style="bold")
    table = Table(box=None, pad_edge=False)
    table.add_column("candidate", overflow="fold")
    for heading in ("load", "tokens/s", "TTFT ms", "TPOT ms", "GiB/device", "limits"):
        table.add_column(heading, justify="right", no_wrap=True)
    for forecast in preview.promising:
        for index, level in enumerate(forecast.levels):
            load = level_name(level.concurrency, level.request_rate)
            figures = level.output_tokens_per_s, level.ttft_ms, level.tpot_ms, forecast.memory_gib
            table.add_row(
                "" if index else sweep.label(forecast.candidate),
                f"{level.workload} {load}" if len(forecast.levels) > 1 else load,
                *map(figure, figures),
                "met" if level.meets_limits else "missed",
            )
            ranges = level.output_tokens_per_s_range, level.ttft_ms_range, level.tpot_ms_range
            table.add_row(
                "", "", *("-".join(map(figure, one or ())) for one in ranges), style="dim"
            )
    console.print(table, soft_wrap=False)
    console.print("The range below a figure should hold the measured one 8 times in 10.")


def show(preview: Preview, console: Console) -> None:
    plan, sweep = preview.plan, preview.plan.sweep
    trials = sum(plan.slots.values())
    queues = ", ".join(f"{count} on {queue}" for queue, count in plan.slots.items())
    console.print(
        f"{sweep.name}: {plan.model.id} at {plan.model.commit or 'an unknown commit'}", style="bold"
    )
    console.print(f"Goal: {sweep.goal.describe()}")
    console.print(
        f"Trials: {trials} of {counted(plan.sweep.size, 'candidate')}, "
        f"by {sweep.search.strategy} ({queues})"
    )
    references = "; ".join(dict.fromkeys(map(sweep.label, preview.references)))
    checks = [f"compared with {references}"] if references else []
    checks += preview.engine_checks
    console.print(f"Quality: {'; '.join(checks) or 'not checked'}")
    console.print(f"Promotion: {sweep.promote.mode}\n")
    for name, pinned in plan.traffic.items():
        console.print(f"The traffic of {name}:", style="bold")
        traffic.show(pinned, console)
        console.print()
    _show_auto(plan, console)
    shown = [planned.candidate for planned in preview.candidates[: min(trials, _SHOWN)]]
    for number, candidate in enumerate(shown, 1):
        live = "  (live now)" if candidate == plan.incumbent else ""
        console.print(f"{number:4}  {sweep.label(candidate)}{live}")
    if trials > _SHOWN:
        console.print(f"      and {trials - _SHOWN} more")
    for line in origins.lines(plan, shown):
        console.print(f"      {line}")
    if sweep.search.strategy in ("heuristic", "vizier") and trials > 1:
        console.print("      These are examples: each pick depends on the results before it.")
    if preview.earlier_results:
        console.print(
            f"      Earlier runs have tried {counted(preview.earlier_results, 'candidate')}. "
            "A worker skips "
            "those whose results still hold."
        )
    _show_forecasts(preview, console)
    if preview.excluded:
        console.print("\nExcluded:", style="bold")
    for candidate, reason in preview.excluded[:_SHOWN]:
        console.print(f"      {sweep.label(candidate)}: {reason}")
    if len(preview.excluded) > _SHOWN:
        console.print("      and more, which --json lists")
    console.print("\nThe first trial runs:", style="bold")
    for command in preview.candidates[0].commands:
        console.print(f"      {shlex.join(command)}")
    estimate_report.show(preview.estimate, console)
    for warning in plan.warnings:
        console.print(f"\nWarning: {warning}", style="yellow")
