"""`doctor --deep`: the sweep's preflights, and real trials of a tiny model in a scratch store."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job
from enginesweep.core.config.space import Candidate
from enginesweep.core.digest import digest
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.hardware import Device
from enginesweep.core.option_roles import PRECISIONS
from enginesweep.core.records.run import Plan, Toolchain, Trial
from enginesweep.host import secrets
from enginesweep.host.devices import lease
from enginesweep.host.processes import children, ownership
from enginesweep.host.processes.children import Command
from enginesweep.models import known_shapes, resolve
from enginesweep.report.doctor import Check, TinyTrial
from enginesweep.steps import recipes
from enginesweep.steps.doctor import tiny_sweep
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.plan.request import Request
from enginesweep.steps.trial import preflight, quality_gate
from enginesweep.steps.trial.task import measure_once
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

_PREFLIGHTS_S = 120
"""After so long, a kind of preflight that has run once is not run for further candidates."""
_PREFLIGHT_S = 900
_LEASE_S = 60
_LOG_CHARS = 20_000
_STAGES = {"prepare": "prepare", "build": "build", "start": "serve", "measure": "measure"}
_NOT_THE_TOOLCHAINS = ("client_limited", "overloaded", "unsteady")
"""Four requests to a tiny model say little about the load that a worker can bear."""


def _drift(plan: Plan, trial: Trial) -> Iterator[Check]:
    drift = trial.drift
    if drift and drift.rouge1 is not None:
        yield Check("rouge", "ok", f"ROUGE-1 is {drift.rouge1:.1f}.")
    elif drift and drift.kl is not None:
        yield Check("logprobs", "ok", f"The KL divergence from the reference is {drift.kl:.3g}.")
    elif drift:
        yield Check("logprobs", "skipped", "The server gives none, so next tokens are compared.")
    elif not plan.sweep.quality:
        yield Check("quality", "skipped", "The sweep's gate is off.")
    elif trial.status == "ok" and callable(recipes.recipe(plan, trial.candidate).serve):
        yield Check("quality", "failed", "The gate had no reference to compare with.")


def _progress(plan: Plan, trial: Trial) -> Iterator[Check]:
    """Yields a check for each step that the trial got through."""
    if trial.engine:
        stages = ", ".join(stage.name for stage in recipes.recipe(plan, trial.candidate).stages)
        yield Check("build", "ok", f"Every stage worked ({stages}).")
    if trial.start_s is not None:
        yield Check("serve", "ok", f"The server answered after {trial.start_s:.0f} s.")
    yield from _drift(plan, trial)


def _ending(plan: Plan, trial: Trial) -> Iterator[Check]:
    yield from (Check("trial", "warning", warning) for warning in trial.warnings)
    if trial.status == "ok":
        (tokens,) = plan.prompt_tokens.values()
        yield Check("measure", "ok", f"Prompts of {tokens:,} tokens were answered in full.")
    elif trial.failure:
        yield Check(_STAGES[trial.failure.stage], "failed", str(trial.reason))
    elif trial.status == "built":
        yield Check("serve", "skipped", str(trial.reason))
    else:
        is_mild = trial.rejection in _NOT_THE_TOOLCHAINS
        yield Check("measure", "warning" if is_mild else "failed", str(trial.reason))


def _is_quantized(plan: Plan, candidate: Candidate) -> bool:
    """Tells whether the candidate's precision differs from that of the gate's reference."""
    roles = BACKENDS[candidate.backend].roles(plan.sweep.spaces[0])
    own, truest = (
        recipes.recipe(plan, one).settings
        for one in (candidate, recipes.reference(plan, candidate))
    )
    return any(own.get(name) != truest.get(name) for name in roles if roles[name] in PRECISIONS)


@dataclass
class DeepChecks:
    """Does each piece of work once, however many spaces need it."""

    device: Device
    model: str | None
    """In place of each backend's tiny model. A path starts at the working folder."""
    trials: list[TinyTrial] = field(default_factory=list)
    _done: set[str] = field(default_factory=set)
    _preflights_s: float = 0

    def _is_new(self, *key: object) -> bool:
        is_new = digest(*key) not in self._done
        self._done.add(digest(*key))
        return is_new

    def check_candidates(self, jobs: Sequence[Job], toolchain: Toolchain) -> Iterator[Check]:
        """Runs what trials of these candidates, with the real model, run before their builds."""
        if (plan := jobs[0].plan) is None or plan.model.commit is None:
            return
        if plan.sweep.quality:
            try:
                quality_gate.require_evaluator(plan, plan.sweep.quality)
            except EnginesweepError as error:
                yield Check("evaluator", "failed", str(error))
        for job in jobs:
            yield from self._preflights(job, toolchain)

    def _preflights(self, job: Job, toolchain: Toolchain) -> Iterator[Check]:
        recipe = BACKENDS[job.space.backend].recipe(job)
        will_serve = bool(recipe.serve) and not (recipe.obstacle and recipe.obstacle(self.device))
        for one in (one for one in recipe.preflights if will_serve or not one.needs_devices):
            kind = (toolchain.model_dump(mode="json"), one.name)
            if not self._is_new(*kind, job.model.id, job.space.env, dict(one.inputs)):
                continue
            if not self._is_new(*kind) and self._preflights_s > _PREFLIGHTS_S:
                yield Check(one.name, "skipped", "Further candidates were left out, to save time.")
                continue
            log.debug("Checking the %s of %s", one.name, job.model.id)
            began_s, count = time.monotonic(), recipe.devices if will_serve else 0
            try:
                with lease.take(self.device, count, toolchain, _LEASE_S) as leased:

                    def run(command: Command, leased: dict[str, str] = leased) -> str:
                        confined = replace(command, env={**leased, **command.env})
                        return children.run(confined, _PREFLIGHT_S)

                    warnings = preflight.perform(one, recipe, job.model, toolchain, run)
            except EnginesweepError as error:
                options = ", ".join(f"{name}={value}" for name, value in job.options.items())
                yield Check(one.name, "failed", f"With {options or 'the defaults'}: {error}")
            else:
                passed = [Check(one.name, "ok", "The check before a build passes.")]
                yield from [Check(one.name, "warning", text) for text in warnings] or passed
            self._preflights_s += time.monotonic() - began_s

    def try_tiny_model(self, jobs: Sequence[Job]) -> Iterator[tuple[str, list[Check]]]:
        """Yields the subject and the checks of each trial that these candidates call for."""
        space, folder = jobs[0].space, jobs[0].folder
        if not (reference := self.model or BACKENDS[space.backend].tiny_model(jobs[0])):
            remedy = "Name a small model of its kind with --model."
            none = f"None was run, since no tiny model is like {jobs[0].model.id}. {remedy}"
            yield f"Backend {space.backend}", [Check("trial", "warning", none)]
            return
        subject = f"Trial of {reference} with {space.backend}"
        try:
            model = known_shapes.complete(resolve.pin(reference, Path.cwd()))
            BACKENDS[space.backend].review_model(model)
            reference = model.id if model.folder else reference
            for stages, sweep in tiny_sweep.sweeps(jobs, model, reference, self.device):
                (tiny,) = sweep.spaces
                if not self._is_new(tiny.backend, tiny.settings, tiny.env, stages, str(folder)):
                    continue
                candidate = Candidate.of(0, tiny, tiny.point(0))
                options = [f"{name}={value}" for name, value in candidate.options.items()]
                with ownership.scratch() as store:
                    run = plan_task.start(Store(store), Request(sweep, folder), "doctor")
                    checks = list(self._trial(run, candidate))
                yield " ".join([subject, *options]), checks
        except EnginesweepError as error:
            remedy = "Name another small model with --model."
            yield subject, [Check("model", "failed", f"{str(error).rstrip('.')}. {remedy}")]

    def _trial(self, run: Run, candidate: Candidate) -> Iterator[Check]:
        trial = self._measure(run, 1, candidate)
        yield from _progress(run.plan, trial)
        if trial.rejection == "quality" and _is_quantized(run.plan, candidate):
            excuse = "So small a model may not bear this quantization."
            yield Check("quality", "warning", f"{excuse} {trial.reason}")
            trial = self._measure(run, 2, candidate, repeat="without the gate")
        yield from _ending(run.plan, trial)

    def _measure(
        self, run: Run, number: int, candidate: Candidate, repeat: str | None = None
    ) -> Trial:
        trial = measure_once(run, number, candidate, last_try=True, repeat=repeat)
        files = (run.artifact_folder(number) / name for name in trial.artifacts)
        logs = {
            file.name: secrets.tail(file.read_bytes(), _LOG_CHARS)
            for file in files
            if "samples-" not in file.name
        }
        self.trials.append(TinyTrial(run.plan.model.id, run.plan.sweep.spaces[0], trial, logs))
        return trial
