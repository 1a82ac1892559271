"""Shows TensorRT Cloud's picks. A sweep with no such space has none."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.run import Trial
from enginesweep.report.progress import figure
from enginesweep.selection import shortlist


def as_json(trials: Iterable[Trial], sweep: Sweep) -> list[dict[str, Any]]:
    return [
        {
            "workload": choice.workload,
            "quantization": choice.quantization,
            "gpus": choice.gpus,
            "trial": choice.trial.number,
            "label": choice.trial.label,
            "options": choice.trial.candidate.options,
            "engine": choice.trial.engine_key,
            "concurrency": choice.level.concurrency,
            "request_rate": choice.level.request_rate,
            sweep.goal.metric: choice.score,
        }
        for choice in shortlist.of(trials, sweep)
    ]


def show(trials: Iterable[Trial], sweep: Sweep, console: Console) -> None:
    if not (chosen := shortlist.of(trials, sweep)):
        return
    end = "most" if sweep.goal.objective.endswith("latency") else "fewest"
    console.print(f"\nPicks: the best on the {end} GPUs that worked", style="bold")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("workload", "quantization", "tp x pp", sweep.goal.metric, "trial"):
        table.add_column(heading, overflow="fold")
    for choice in chosen:
        trial = f"{choice.trial.number}: {choice.trial.label}"
        figures = str(choice.gpus), figure(choice.score)
        table.add_row(choice.workload, choice.quantization, *figures, trial)
    console.print(table)
