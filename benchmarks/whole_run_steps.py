"""Carries out a sweep's own steps on a table, and counts the time for which devices are held.

A table's programs become a backend, and its rows a simulated server. Nothing else is replaced.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import whole_run_server
from search_tasks import Task

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Backend, Job, Recipe
from enginesweep.core.config.space import Candidate
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import TrialFailure
from enginesweep.core.records.run import Plan, Toolchain
from enginesweep.measure import bench, counters
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.requests import Request, Traffic
from enginesweep.steps.trial import load_test
from enginesweep.steps.trial import task as trial_task
from enginesweep.steps.trial.running_trial import RunningTrial
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

START_S = 180
MOST_TRIALS = 32


def _backend(task: Task) -> Backend:
    """The table's candidates stand for those that a sweep file and its rules allow."""

    def candidate(job: Job) -> Candidate:
        return Candidate.of(job.plan.sweep.spaces.index(job.space), job.space, job.options)

    def recipe(job: Job) -> Recipe:
        return Recipe((), None, job.options, task.devices(candidate(job)))

    return Backend(
        Choices=None,
        recipe=recipe,
        find_toolchain=lambda job, _device: (Toolchain(name=job.space.backend, version="1"), []),
        objection=lambda job: None if candidate(job).key in task.rows else "it is not listed",
    )


def new_run(task: Task, sweep: Sweep, baseline: Candidate, folder: Path) -> Run:
    """Returns a first run, with the baseline live and the default budget of trials."""
    workload, run = sweep.workloads[0], Run(Store(folder), sweep.name, "1")
    spaces = list(sweep.spaces)
    spaces[baseline.space] = spaces[baseline.space].model_copy(
        update={"baseline": baseline.options}
    )
    plan = Plan(
        run=run.id,
        sweep=sweep.model_copy(update={"spaces": tuple(spaces)}),
        folder=str(folder),
        fingerprint="",
        origin="command_line",
        model=task.model,
        hardware=task.hardware,
        prompt_tokens={workload.name: workload.input_tokens.mean},
        longest_request_tokens=workload.input_tokens.mean + workload.output_tokens.mean,
        slots={"gpu": min(MOST_TRIALS, len(task.candidates))},
        champion=None,
        ledger_head=None,
        incumbent=baseline,
    )
    run.add_plan(plan)
    return run


@contextmanager
def simulated(task: Task, noise: float, seed: int) -> Iterator[Counter[str]]:
    """Lets the table stand in for servers. Yields the starts and the device-minutes so far."""
    generator, spent, current = random.Random(f"{task.id}/{seed}"), Counter[str](), []
    prompts = SimpleNamespace(prose=lambda *_: "")  # The words make no difference to a table.
    process = SimpleNamespace(require_alive=lambda **_: None, is_ours=lambda: True)

    @contextmanager
    def serve(running: RunningTrial, recipe: Recipe, _context, hardware) -> Iterator:
        known = whole_run_server.paces(task, running.trial.candidate)
        start = whole_run_server.Start(known, math.exp(generator.gauss(0, noise)), generator)
        sweep, price = running.run.plan.sweep, hardware.usd_per_replica_hour(recipe.devices)
        conditions = bench.Bench(sweep.goal, sweep.timeouts, recipe.devices, price)
        current[:], start.now_s = [start], START_S
        try:
            if not known:
                running.enter("start", "starting the server")
                kind = task.trial(0, running.trial.candidate).failure.kind
                raise TrialFailure(kind, "as its row says")
            yield load_test.RunningServer(
                process, conditions, prompts, ("ids",), lambda _: Dialect("", "", "ids")
            )
        finally:
            spent["starts"] += 1
            spent["device_minutes"] += recipe.devices * start.now_s / 60

    def work(running: RunningTrial, _quality: None) -> None:
        candidate = running.trial.candidate
        job = trial_task.recipes.job_of(running.run.plan, candidate)
        toolchain, _ = BACKENDS[candidate.backend].find_toolchain(job, None)
        running.note(toolchain=toolchain, settings=candidate.options)
        if rejection := trial_task._examine_server(running, job, task.devices(candidate), None):
            running.reject(rejection)

    def generate(_dialect, requests, users, _timeouts, _require_alive, finish):
        return current[0].serve(requests, users, finish)

    def request(_traffic, _input_tokens, output_tokens, *_) -> Request:
        return Request(b"", None, output_tokens)

    backends = dict.fromkeys((space.backend for space in task.sweep.spaces), _backend(task))
    with ExitStack() as replaced:
        replaced.enter_context(mock.patch.dict(BACKENDS._built_in, backends))
        for owner, name, replacement in (
            (trial_task, "_work", work),
            (trial_task, "_leased", lambda *_: nullcontext()),
            (trial_task, "_built", lambda *_: nullcontext()),
            (load_test, "serve", serve),
            (load_test, "_end_tokens", lambda _: ()),
            (bench, "generate", generate),
            (bench, "raw_samples", lambda _: ()),
            (counters, "watching", lambda _: nullcontext({})),
            (Traffic, "_synthetic", request),
        ):
            replaced.enter_context(mock.patch.object(owner, name, replacement))
        yield spent
