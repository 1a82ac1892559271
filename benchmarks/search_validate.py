"""Does `heuristic` owe its results to the tasks that its constants were chosen beside?

It replays the measured tasks with constants that were fitted without the task's landscape, or
without its whole table, and replays landscapes of the same tables that no task uses.

The fits start from neutral values and cover the roofline's constants. The widths of the belief stay
as shipped. The unused landscapes share their table's hardware and servers, so the fit without the
table is the stricter test.

The shipped constants are round figures that were chosen beside the first set of tables, and none
belongs to a task, a model or a device. The first guesses for speculation, CUDA graphs, Neuron,
switches and threads were written after reading the second set, and give much of the result on
engine options. The stopping rule and a few widths were chosen with both sets in view. The strategy
is weakest on LLM-Pilot, whose 2023 server has far more overhead than the model expects. No table
has a reported cache size.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import argparse
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import search_tasks
from scipy.optimize import least_squares
from search_tasks import Task, value_of

from enginesweep.core.errors import BadInput
from enginesweep.search.heuristic import evidence, roofline
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.roofline import Constants
from enginesweep.search.heuristic.strategy import heuristic
from enginesweep.search.interface import SearchState
from search import line, optimum, replay, summary, totals

MIN_ROWS = 16
_NEUTRAL = Constants(
    weights_share=0.5, cache_share=0.5, math_share=0.5, link_share=0.5, narrowing=1,
    launch_s=1e-4, host_s=1e-4, sync_s=1e-5, burst=0.1, compiled=1, other_vendor=1,
)  # fmt: skip
"""Where a fit starts, and what it keeps for a constant that its data say nothing of."""


def unused_landscapes(path: Path) -> Iterator[Task]:
    """Tasks by the rule of the given ones: limits at percentiles of the rows that worked."""
    entries = [e for e in json.loads(path.read_bytes()) if e.get("kind") != "modelled"]
    for file, model in {entry["file"]: entry for entry in entries}.items():
        own = [entry for entry in entries if entry["file"] == file]
        knobs = list(dict.fromkeys(knob for entry in own for knob in entry["knobs"]))
        groups: dict[tuple, list] = {}
        for row in search_tasks.table(path.parent / file):
            groups.setdefault(tuple(value_of(row[k]) for k in model["filter"]), []).append(row)
        for values, rows in groups.items():
            chosen = dict(zip(model["filter"], values, strict=True))
            worked = [row for row in rows if row["status"] == "ok"]
            if len(worked) < MIN_ROWS or any(entry["filter"] == chosen for entry in own):
                continue
            for name, percentile in ("tight", 30), ("loose", 60):
                limits = {}
                for column in model["constraint"]["at_most"]:
                    found = [float(row[column]) for row in worked]
                    bound = np.percentile(found, 80 if column == "ttft_ms" else percentile)
                    limits[column] = float(f"{bound:.2g}")
                entry = model | {
                    "id": "-".join(map(str, (*values, name))),
                    "filter": chosen,
                    "model": chosen["model"],
                    "knobs": knobs,
                    "constraint": {"at_most": limits},
                }
                yield search_tasks.task_of(entry, path.parent)


def _misfit(task: Task) -> Callable[[Constants], np.ndarray]:
    """The logarithm of measured over predicted, for the task's rows within twice its limits."""
    layout = Layout(
        SearchState(
            task.sweep, task.model, "gpu", hardware=task.hardware, descriptions=task.descriptions
        )
    )
    trials = [task.trial(0, candidate) for candidate in task.candidates.values()]
    known = evidence.gather(layout, trials, ())
    setup, untouched = layout.setup(known.points), np.zeros((len(roofline.TERMS), 1))
    _, excess = evidence.judge(layout, known.points.rows, known.metrics, known.figures[:, None])
    near = np.max(list(excess.values()), axis=0)[:, 0] < np.log(2)

    def misfit(constants: Constants) -> np.ndarray:
        figures = roofline.predict(layout.shape, setup, constants, untouched)
        errors = (known.figures - evidence.predicted(figures, known.metrics))[near]
        return errors[~np.isnan(errors)]

    return misfit


def fit(misfits: Sequence[Callable[[Constants], np.ndarray]]) -> Constants:
    start = np.array(dataclasses.astuple(_NEUTRAL))

    def residuals(logs: np.ndarray) -> np.ndarray:
        constants = Constants(*(start * np.exp(logs)))
        return np.concatenate([*(misfit(constants) for misfit in misfits), 0.5 * logs])

    found = least_squares(residuals, np.zeros(len(start)), loss="soft_l1", f_scale=0.2, ftol=1e-3)
    return Constants(*(start * np.exp(found.x)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    try:
        tasks = search_tasks.load(flags.tasks, only="measured")
    except BadInput as error:
        parser.exit(2, f"{error}\n")
    # A landscape's last task has its loosest limits.
    misfits = {task.landscape: (task, _misfit(task)) for task in tasks}.values()

    def report(title: str, own: Sequence[Task], constants: Callable[[Task], Constants]) -> None:
        results = []
        for task in own:
            strategy, best = functools.partial(heuristic, constants=constants(task)), optimum(task)
            replays = [replay(task, strategy, seed, best, 300) for seed in range(flags.seeds)]
            results.append(summary(task, replays))
        if results:
            print(line(f"{title} ({len(own)} tasks)", totals(results)["measured"]))

    @functools.cache
    def without(part: str, left_out: str) -> Constants:
        return fit([misfit for task, misfit in misfits if getattr(task, part) != left_out])

    report("Shipped constants", tasks, lambda _: Constants())
    report("Fitted without the landscape", tasks, lambda t: without("landscape", t.landscape))
    report("Fitted without the table", tasks, lambda t: without("file", t.file))
    report(
        "No constant for vendor or compiler", tasks, lambda _: Constants(compiled=1, other_vendor=1)
    )
    unused = list(unused_landscapes(flags.tasks))
    for file in dict.fromkeys(task.file for task in unused):
        report(f"Unused in {file}", [t for t in unused if t.file == file], lambda _: Constants())


if __name__ == "__main__":
    main()
