"""Replays whole runs on tables of results, and counts the device-minutes up to the decision.

Each run begins with a baseline that is live. Its picks, levels, stop and confirmation are the
product's own, on a simulated server that takes 180 s to start. No figure here is measured.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The matrices are small, and threads only spin.

import argparse
import itertools
import json
import logging
import random
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import search_tasks
import whole_run_server
import whole_run_steps
from search_tasks import Task

from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.option_roles import OptionRole, usual_role
from enginesweep.core.records.run import Trial
from enginesweep.search.heuristic.meaning import precision
from enginesweep.search.interface import SearchState, Strategy
from enginesweep.selection.ranking import rank
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.pick.task import pick
from enginesweep.steps.trial.task import measure_and_store, measure_once
from enginesweep.store.runs import Run

WITHIN = 0.02
WEIGHTS = OptionRole.WEIGHT_FORMAT
OPTUNA_TRIALS, RULE_TRIALS, REPEATS = 20, 5, 3


@dataclass(frozen=True)
class Replay:
    device_minutes: float
    confirming: float
    """The part of them that came after the search."""
    trials: int
    starts: int
    share: float
    """What is live afterwards, as a share of the table's best. Both are free of noise."""
    baseline_share: float


def true_worth(task: Task, candidate: Candidate) -> float:
    """Returns its tokens a second, for each device or dollar, at its best load within limits."""
    workload, goal = task.sweep.workloads[0], task.sweep.goal
    known, tokens = whole_run_server.paces(task, candidate), workload.output_tokens.mean
    row, best = task.rows[candidate.key][0], 0.0
    for level in task.sweep.levels(workload, candidate.options) if known else ():
        ttft, tpot, cycle = whole_run_server.pace_at(known, level.concurrency)
        seconds = {"ttft": ttft, "tpot": tpot, "e2e": ttft + tpot * (tokens - 1)}
        if all(1000 * seconds[n.partition("_")[0]] <= ms + 1e-6 for n, ms in goal.limits.items()):
            best = max(best, level.concurrency * tokens / cycle)
    divisor = {"throughput_per_device": "num_gpus", "cost": "usd_per_hour"}.get(goal.objective)
    return best / float(row[divisor]) if divisor else best


def _product(run: Run, _task: Task, _seed: int) -> Iterator[Candidate]:
    """Like every method, it yields once when its search has ended, and then what goes live."""
    for slot in range(run.plan.slots["gpu"]):
        if (picked := pick(run, "gpu", slot)) is None:
            break
        measure_and_store(run, picked, last_try=True)
    yield run.plan.incumbent
    confirm_task.confirm(run)
    verdict = confirm_task.current(run)
    is_change = verdict.verdict in ("promote", "propose")
    yield run.trial(verdict.winner).candidate if is_change else run.plan.incumbent


def _by_hand(run: Run, task: Task, strategy: Strategy, most: int) -> Iterator[Candidate]:
    """Tries the baseline and so many others. The best is repeated, and wins if it still leads."""
    plan, trials = run.plan, list[Trial]()
    state = SearchState(plan.sweep, task.model, "gpu", history=lambda: trials)
    for number in range(1, min(1 + most, len(task.candidates)) + 1):
        tried = {trial.candidate.key for trial in trials}
        order = strategy(state) if trials else [plan.incumbent]
        candidate = next(one for one in order if one.key not in tried)
        trials.append(run.add_trial(measure_once(run, number, candidate, last_try=True)))
    yield plan.incumbent
    best = rank(trials, plan.sweep)[0].trial
    times = range(REPEATS if best.candidate != plan.incumbent else 0)
    repeats = [measure_once(run, best.number, best.candidate, last_try=True) for _ in times]
    yield rank([trials[0], best], plan.sweep, repeats)[0].trial.candidate


def _optuna(run: Run, task: Task, seed: int) -> Iterator[Candidate]:
    try:
        from search_optuna import Baseline
    except ModuleNotFoundError as error:
        raise EnginesweepError(f"{error}. Run: make .venv/.group-benchmark") from None
    strategy = Baseline("optuna-gp-3", seed, list(task.candidates.values()))
    return _by_hand(run, task, strategy, OPTUNA_TRIALS)


def _rule_of_thumb(run: Run, task: Task, seed: int) -> Iterator[Candidate]:
    """The fewest bits, the fastest device, TensorRT-LLM, the fewest devices that hold it."""
    generator = random.Random(seed)

    def order(candidate: Candidate) -> tuple:
        sheet, devices = task.hardware[candidate.space], task.devices(candidate)
        formats = (v for n, v in candidate.options.items() if usual_role(n) == WEIGHTS)
        bits, _ = next(filter(None, map(precision, formats)), (16, "bf16"))
        weights_gib = task.model.shape.params * bits / 8 / 2**30 if task.model.shape else 0
        is_tight = 1.15 * weights_gib > devices * (sheet.memory_gib or 0)
        speed, is_other = -(sheet.bandwidth_gb_s or 0), candidate.backend != "trtllm"
        return bits, speed, is_other, is_tight, devices * (1 - 2 * is_tight), generator.random()

    ordered = sorted(task.candidates.values(), key=order)
    return _by_hand(run, task, lambda _state: iter(ordered), RULE_TRIALS)


METHODS: dict[str, Callable[[Run, Task, int], Iterator[Candidate]]] = {
    "enginesweep": _product,
    "optuna-gp": _optuna,
    "rule-of-thumb": _rule_of_thumb,
}


def replay(task: Task, method: str, noise: float, seed: int) -> Replay:
    """The baseline is drawn from the candidates that can meet the limits."""
    worth = {key: true_worth(task, candidate) for key, candidate in task.candidates.items()}
    sound = [candidate for key, candidate in task.candidates.items() if worth[key]]
    baseline = random.Random(f"{task.id}/{noise}/{seed}").choice(sound)
    # The other methods climb every ladder from its bottom, as a script would.
    strategy = "heuristic" if method == "enginesweep" else "grid"
    search = task.sweep.search.model_copy(update={"seed": seed, "strategy": strategy})
    sweep = task.sweep.model_copy(update={"search": search, "quality": False})
    with (
        tempfile.TemporaryDirectory() as folder,
        whole_run_steps.simulated(task, noise, seed) as spent,
    ):
        run = whole_run_steps.new_run(task, sweep, baseline, Path(folder))
        steps = METHODS[method](run, task, seed)
        next(steps)
        searching = spent["device_minutes"]
        live, minutes, best = next(steps), spent["device_minutes"], max(worth.values())
        shares = worth[live.key] / best, worth[baseline.key] / best
        return Replay(minutes, minutes - searching, len(run.trials()), spent["starts"], *shares)


def summary(replays: Sequence[Replay]) -> dict[str, float]:
    """The minutes are a geometric mean, so that each task counts alike."""
    return {
        "runs": len(replays),
        "device_minutes": statistics.geometric_mean(one.device_minutes for one in replays),
        "confirming": statistics.fmean(one.confirming / one.device_minutes for one in replays),
        "trials": statistics.fmean(one.trials for one in replays),
        "starts": statistics.fmean(one.starts for one in replays),
        "share_of_best": statistics.fmean(one.share for one in replays),
        "within_2_percent": statistics.fmean(one.share >= 1 - WITHIN for one in replays),
        "worse_than_baseline": sum(one.share < one.baseline_share for one in replays),
    }


def line(name: str, found: dict[str, float]) -> str:
    return (
        f"{name:40} {found['device_minutes']:7.1f} device-minutes ({found['confirming']:3.0%} "
        f"confirming) {found['trials']:4.1f} trials {found['starts']:4.1f} starts; live: "
        f"{found['share_of_best']:5.1%} of the best, {found['within_2_percent']:4.0%} within "
        f"{WITHIN:.0%}, {found['worse_than_baseline']} of {found['runs']} worse than before"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--tasks", type=Path, required=True, help="the tables and data sheets lie beside it")
    add("--method", choices=METHODS, default="enginesweep")
    add("--noise", type=float, nargs="+", default=[0.01, 0.03, 0.05], help="between starts")
    add("--seeds", type=int, default=3)
    add("--only", default="", help="a kind of task, or a part of the ids")
    add("--json", action="store_true")
    flags = parser.parse_args()
    logging.disable(logging.WARNING)
    groups, runs, out = dict[str, list[Replay]](), [], sys.stderr if flags.json else sys.stdout
    try:
        for task in search_tasks.load(flags.tasks, only=flags.only, with_ladder=True):
            own = []
            for noise, seed in itertools.product(flags.noise, range(max(flags.seeds, 1))):
                own.append(one := replay(task, flags.method, noise, seed))
                runs.append({"id": task.id, "noise": noise, "seed": seed} | asdict(one))
                for group in (f"{task.kind} tasks", f"{noise:.0%} noise", "all"):
                    groups.setdefault(group, []).append(one)
            print(line(task.id, summary(own)), file=out, flush=True)
    except EnginesweepError as error:
        parser.exit(2, f"{error}\n")
    totals = {name: summary(groups[name]) for name in sorted(groups)}
    for name, total in totals.items():
        print(line(f"Simulated, {name}", total), file=out)
    if flags.json:
        print(json.dumps({"method": flags.method, "runs": runs, "totals": totals}))


if __name__ == "__main__":
    main()
