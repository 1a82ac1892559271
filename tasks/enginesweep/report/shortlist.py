"""Shows the shortlist, which users know as picks. Most sweeps have none."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from enginesweep.backends import shortlist_rank
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.run import Trial
from enginesweep.report.progress import figure
from enginesweep.selection import shortlist


def as_json(trials: Iterable[Trial], sweep: Sweep) -> list[dict[str, Any]]:
    return [
        {
            "workload": entry.workload,
            "quantization": entry.quantization,
            "gpus": abs(entry.preference),
            "trial": entry.trial.number,
            "label": entry.trial.label,
            "options": entry.trial.candidate.options,
            "engine": entry.trial.engine_key,
            "concurrency": entry.level.concurrency,
            "request_rate": entry.level.request_rate,
            sweep.goal.metric: entry.score,
        }
        for entry in shortlist.of(trials, sweep, shortlist_rank)
    ]


def show(trials: Iterable[Trial], sweep: Sweep, console: Console) -> None:
    if not (chosen := shortlist.of(trials, sweep, shortlist_rank)):
        return
    end = "most" if chosen[0].preference < 0 else "fewest"
    console.print(f"\nPicks: the best on the {end} GPUs that worked", style="bold")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("workload", "quantization", "GPUs", sweep.goal.metric, "trial"):
        table.add_column(heading, overflow="fold")
    for entry in chosen:
        trial = f"{entry.trial.number}: {entry.trial.label}"
        figures = str(abs(entry.preference)), figure(entry.score)
        table.add_row(entry.workload, entry.quantization, *figures, trial)
    console.print(table)
