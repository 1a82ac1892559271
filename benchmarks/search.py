"""Replays a search strategy on tables of results, and counts the trials that it needs.

It is asked through the interface that sweeps use, and sees only the rows that it has tried.
A task is solved by a trial that meets the limits and is within 2% of the table's best.

With `--ladder`, a trial climbs its load levels up to the first that breaks a limit. Without it, a
trial reveals one row, and concurrency is an option. Device-trials add up each trial's GPUs. Every
strategy knows which rows exist. Argonne's table omits failed runs, so there no strategy pays for a
row that does not fit. Optuna's strategies and the plot need `make .venv/.group-benchmark`.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The matrices are small, and threads only spin.

import argparse
import json
import math
import random
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import search_tasks
from search_tasks import Task

from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.run import Trial
from enginesweep.search import STRATEGIES
from enginesweep.search.interface import Converged, SearchState, Strategy
from enginesweep.selection.ranking import score_trial

WITHIN = 0.02
BASELINES = ("optuna-tpe", "optuna-gp", "optuna-gp-3")


@dataclass(frozen=True)
class Replay:
    device_trials: int
    curve: Sequence[float]
    """After each trial, the leader's score in the table, as a share of the table's best."""

    @property
    def is_solved(self) -> bool:
        return self.curve[-1] >= 1 - WITHIN


def _worth(task: Task, trial: Trial) -> float:
    score = score_trial(trial, task.sweep).score
    return 0 if score is None else score if task.sweep.goal.maximises else 1 / score


def optimum(task: Task) -> float:
    """Over all rows, also those that a ladder which ends early would miss."""
    whole = task.sweep.search.model_copy(update={"full_ladder": True})
    task = Task(**vars(task) | {"sweep": task.sweep.model_copy(update={"search": whole})})
    return max(_worth(task, task.trial(0, candidate)) for candidate in task.candidates.values())


def _slowed(trial: Trial, factor: float) -> Trial:
    """The trial as a start that is so many times as slow would have measured it."""

    def scaled(name: str, value: float) -> float:
        if name.startswith("output_tokens_per_s"):
            return value / factor
        return value * factor if name.endswith("_ms") or name.startswith("usd") else value

    levels = [
        level.model_copy(update={"metrics": {n: scaled(n, v) for n, v in level.metrics.items()}})
        for level in trial.measurements
    ]
    return trial.model_copy(update={"measurements": tuple(levels)})


def replay(
    task: Task,
    strategy: Strategy,
    seed: int,
    best: float,
    most: int,
    *,
    may_stop: bool = False,
    noise: float = 0,
) -> Replay:
    """Until the task is solved or, with `may_stop`, until the strategy itself stops.

    With `noise`, each trial is off by a factor, and the leader is the one that looks the best.
    """
    luck, lead = random.Random(f"{task.id} {seed}"), 0.0
    search = task.sweep.search.model_copy(update={"seed": seed})
    sweep = task.sweep.model_copy(update={"search": search})
    trials, curve, untried = [], [0.0], set(task.candidates)
    while untried and len(trials) < most and (may_stop or curve[-1] < 1 - WITHIN):
        state = SearchState(
            sweep,
            task.model,
            "gpu",
            picked=[trial.candidate for trial in trials],
            history=lambda: trials,
            hardware=task.hardware,
            descriptions=task.descriptions,
            admits=lambda candidate: candidate.key in untried,
            may_stop=may_stop,
        )
        try:
            candidate = next(filter(state.admits, strategy(state)))
        except Converged:
            break
        untried.remove(candidate.key)
        true = task.trial(len(trials) + 1, candidate)
        trials.append(_slowed(true, luck.lognormvariate(0, noise)) if noise else true)
        seen = _worth(task, trials[-1])
        curve.append(_worth(task, true) / best if best and seen > lead else curve[-1])
        lead = max(lead, seen)
    return Replay(sum(task.devices(trial.candidate) for trial in trials), curve[1:])


def summary(task: Task, replays: Sequence[Replay]) -> dict:
    return {
        "id": task.id,
        "kind": task.kind,
        "trials": statistics.median(len(one.curve) for one in replays),
        "device_trials": statistics.median(one.device_trials for one in replays),
        "solved": statistics.fmean(one.is_solved for one in replays),
        "curves": [[round(share, 4) for share in one.curve] for one in replays],
    }


def totals(results: Sequence[dict]) -> dict[str, dict]:
    """Geometric means over the tasks, with measured and modelled ones apart."""
    found = {}
    for kind in dict.fromkeys(result["kind"] for result in results):
        own = [result for result in results if result["kind"] == kind]
        found[kind] = {
            "tasks": len(own),
            "trials": statistics.geometric_mean(result["trials"] for result in own),
            "device_trials": statistics.geometric_mean(result["device_trials"] for result in own),
            "solved": statistics.fmean(result["solved"] for result in own),
        }
    return found


def line(name: str, result: dict) -> str:
    return (
        f"{name:48} {result['trials']:7.2f} trials {result['device_trials']:8.2f} device-trials "
        f"{result['solved']:5.0%} within {WITHIN:.0%}"
    )


def _strategy(name: str, task: Task, seed: int) -> Strategy:
    if name in STRATEGIES:
        return STRATEGIES[name]
    try:
        from search_optuna import Baseline
    except ModuleNotFoundError as error:
        raise EnginesweepError(f"{error}. Run: make .venv/.group-benchmark") from None
    return Baseline(name, seed, list(task.candidates.values()))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number above 0, but got {text}")
    return int(text)


def _share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a share such as 0.03, but got {text}")
    return float(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--tasks", type=Path, required=True, help="the tables and data sheets lie beside it")
    add("--strategy", choices=[*STRATEGIES, *BASELINES], default="heuristic")
    add("--seeds", type=_count, default=5)
    add("--only", default="", help="a kind of task, or a part of the ids")
    add("--max-trials", type=_count, default=math.inf, help="an unsolved task counts as this many")
    add("--ladder", action="store_true", help="a trial climbs the load levels of its candidate")
    add("--stop", action="store_true", help="go on until the strategy itself stops")
    add("--noise", type=_share, default=0, help="between starts, on all figures: 0.03 for 3%%")
    add("--json", action="store_true")
    flags = parser.parse_args()
    results = []
    try:
        for task in search_tasks.load(flags.tasks, only=flags.only, with_ladder=flags.ladder):
            best, most = optimum(task), flags.max_trials
            strategies = (_strategy(flags.strategy, task, seed) for seed in range(flags.seeds))
            replays = [
                replay(task, strategy, seed, best, most, may_stop=flags.stop, noise=flags.noise)
                for seed, strategy in enumerate(strategies)
            ]
            results.append(summary(task, replays))
            print(line(task.id, results[-1]), file=sys.stderr if flags.json else sys.stdout)
    except EnginesweepError as error:
        parser.exit(2, f"{error}\n")
    if flags.json:
        about = {"strategy": flags.strategy, "seeds": flags.seeds}
        print(json.dumps(about | {"tasks": results, "totals": totals(results)}))
    else:
        for kind, total in totals(results).items():
            print(line(f"Geometric mean of {total['tasks']} {kind} tasks, replayed", total))


if __name__ == "__main__":
    main()
