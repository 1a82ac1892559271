"""The output of `enginesweep plan`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console

from enginesweep.core.records import Plan
from enginesweep.core.space import Candidate

_SHOWN = 40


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
    """What the quality gate compares each space with."""


def as_json(preview: Preview) -> dict[str, Any]:
    plan = preview.plan

    def describe(candidate: Candidate) -> dict[str, Any]:
        shared = candidate.model_dump(include={"backend", "hardware", "options"})
        return shared | {"queue": plan.sweep.spaces[candidate.space].queue}

    return {
        "name": plan.sweep.name,
        "model": plan.model.id,
        "commit": plan.model.commit,
        "total": plan.sweep.size,
        "trials": sum(plan.slots.values()),
        "references": list(map(describe, preview.references)),
        "warnings": list(plan.warnings),
        "excluded": [describe(c) | {"reason": reason} for c, reason in preview.excluded],
        "candidates": [
            describe(p.candidate) | {"commands": p.commands, "within_budget": p.within_budget}
            for p in preview.candidates
        ],
    }


def show(preview: Preview, console: Console) -> None:
    plan, sweep = preview.plan, preview.plan.sweep
    trials = sum(plan.slots.values())
    queues = ", ".join(f"{count} on {queue}" for queue, count in plan.slots.items())
    console.print(
        f"{sweep.name}: {plan.model.id} at {plan.model.commit or 'an unknown commit'}", style="bold"
    )
    console.print(f"Goal: {sweep.goal.describe()}")
    console.print(
        f"Trials: {trials} of {plan.sweep.size:,} candidates, by {sweep.search.strategy} ({queues})"
    )
    references = "; ".join(map(sweep.label, preview.references))
    console.print(f"Quality: compared with {references}" if references else "Quality: not checked")
    console.print(f"Promotion: {sweep.promote.mode}\n")
    for number, planned in enumerate(preview.candidates[: min(trials, _SHOWN)], 1):
        live = "  (live now)" if planned.candidate == plan.incumbent else ""
        console.print(f"{number:4}  {sweep.label(planned.candidate)}{live}")
    if trials > _SHOWN:
        console.print(f"      and {trials - _SHOWN} more")
    if preview.excluded:
        console.print("\nExcluded:", style="bold")
    for candidate, reason in preview.excluded[:_SHOWN]:
        console.print(f"      {sweep.label(candidate)}: {reason}")
    if len(preview.excluded) > _SHOWN:
        console.print("      and more, which --json lists")
    console.print("\nThe first trial runs:", style="bold")
    for command in preview.candidates[0].commands:
        console.print(f"      {shlex.join(command)}")
    for warning in plan.warnings:
        console.print(f"\nWarning: {warning}", style="yellow")
