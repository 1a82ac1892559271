"""How often the ranges that `plan` shows hold the figures of a table's rows. They aim at 80%.

Each landscape counts once, however many rows it has. The earlier results are drawn at random, and
are left out of the count.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import argparse
import json
import math
import random
import statistics
from pathlib import Path

import search_tasks
from search_tasks import Task

from enginesweep.core.errors import BadInput
from enginesweep.search.heuristic.forecast import forecasts
from enginesweep.search.interface import SearchState

FIGURES = {
    "output_tokens_per_s": "output_tokens_per_s",
    "ttft_ms": "ttft_p50_ms",
    "tpot_ms": "tpot_p50_ms",
}
"""The measured metric for each predicted figure."""
EARLIER_RESULTS = (0, 3)


def coverage(task: Task, earlier: int) -> dict[str, dict[str, float]]:
    """For each figure, the share of rows in their range, and the median factor to its ends."""
    trials = [task.trial(1, candidate) for candidate in task.candidates.values()]
    trials = [trial for trial in trials if trial.status == "ok"]
    random.Random(task.landscape).shuffle(trials)
    known, others = trials[:earlier], trials[earlier:]
    if not others:
        return {}
    about = {"hardware": task.hardware, "descriptions": task.descriptions, "stale": known}
    state = SearchState(task.sweep, task.model, "gpu", **about)
    predicted = forecasts(state, [trial.candidate for trial in others])
    found = {}
    for figure, metric in FIGURES.items():
        pairs = [
            (*getattr(forecast.levels[0], f"{figure}_range"), trial.measurements[0].metrics[metric])
            for forecast, trial in zip(predicted, others, strict=True)
            if forecast.levels and metric in trial.measurements[0].metrics
        ]
        if pairs:
            found[figure] = {
                "held": statistics.fmean(low <= truth <= high for low, high, truth in pairs),
                "factor": statistics.median(math.sqrt(high / low) for low, high, _ in pairs),
            }
    return found


def totals(tasks: list[Task]) -> list[dict]:
    landscapes, found = {task.landscape: task for task in tasks}.values(), []
    for earlier in EARLIER_RESULTS:
        each = [coverage(task, earlier) for task in landscapes]
        for figure in FIGURES:
            if own := [one[figure] for one in each if figure in one]:
                held = statistics.fmean(one["held"] for one in own)
                factor = statistics.median(one["factor"] for one in own)
                about = {"earlier_results": earlier, "figure": figure, "landscapes": len(own)}
                found.append(about | {"held": held, "factor": factor})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--tasks", type=Path, required=True, help="the tables and data sheets lie beside it")
    add("--only", default="", help="a kind of task, or a part of the ids")
    add("--json", action="store_true")
    flags = parser.parse_args()
    try:
        found = totals(search_tasks.load(flags.tasks, only=flags.only))
    except BadInput as error:
        parser.exit(2, f"{error}\n")
    if flags.json:
        print(json.dumps(found))
    for one in () if flags.json else found:
        print(
            f"{one['figure']:20} after {one['earlier_results']} results: {one['held']:4.0%} within "
            f"a factor of {one['factor']:.2f}, on {one['landscapes']} landscapes"
        )


if __name__ == "__main__":
    main()
