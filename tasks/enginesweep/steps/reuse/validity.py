"""Whether a trial of today would be built, served, checked and measured as an earlier one was."""

from dataclasses import dataclass, replace

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job
from enginesweep.backends.reference import reference_options
from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.digest import digest
from enginesweep.core.hardware import Device
from enginesweep.core.records.reuse import PastRun
from enginesweep.core.records.run import UNKNOWN_VERSION, Plan, Toolchain, Trial
from enginesweep.steps import recipes
from enginesweep.steps.reuse.earlier_trials import EarlierTrial, is_listed
from enginesweep.steps.reuse.second_look import days_since
from enginesweep.steps.trial import build
from enginesweep.store.runs import Run

MAX_DAYS_WITHOUT_VERSION = 7
"""A server can change behind the same command, as a container's `latest` does."""


@dataclass(frozen=True)
class Worker:
    """What a trial of one space would find here today."""

    job: Job
    device: Device
    toolchain: Toolchain

    def ran(self, trial: Trial) -> bool:
        """Tells whether the trial had this toolchain and this kind of device, on any host."""
        # Each Kubernetes Job asks for as many of an accelerator as its own candidate needs.
        is_sized = self.job.space.kubernetes and self.job.hardware.open_count
        own = self.device.model_dump(include={"host", "count"} if is_sized else {"host"})
        device = trial.device and trial.device.model_copy(update=own)
        is_unsure = self.toolchain.version == UNKNOWN_VERSION
        if is_unsure and days_since(trial.started_at) > MAX_DAYS_WITHOUT_VERSION:
            return False
        return (device, trial.toolchain) == (self.device, self.toolchain)

    def would_repeat(self, run: Run, trial: Trial) -> bool:
        """Whether it would build, serve and check the same, which after an edit it would not."""
        backend, job = BACKENDS[trial.candidate.backend], self.job
        job = replace(job, options=trial.candidate.options)
        if backend.objection(job):
            return False
        recipe = backend.recipe(job)
        files = recipes.digests_of_scripts(
            job, recipe, self.toolchain, run.plan.sweep.quality or None
        )
        if not files.items() <= trial.footprint.items():
            return False
        if not trial.engine_key or not recipe.stages:
            return True
        return trial.engine_key == build.engine_key(run.plan.model, trial, recipe.stages)

    def reference(self, space: Space) -> str:
        """Returns the key of the gate's reference, which the order of values can change."""
        job = replace(self.job, space=space)
        return Candidate.of(0, space, reference_options(BACKENDS[space.backend], job)).key

    def configures(self, trial: Trial, then: Plan) -> bool:
        """Tells whether it would give the same settings.

        Some follow the workloads, and a release of ours may change a default.
        """
        job = replace(self.job, options=trial.candidate.options)
        recipe = BACKENDS[trial.candidate.backend].recipe
        today = recipe(job)
        defaults = {name for name in today.settings if trial.candidate.options.get(name) is None}
        both = defaults & trial.settings.keys()
        if today.read_back:  # The engine has overruled some, but a server's were not unset by it.
            both = {name for name in both if callable(today.serve) and trial.settings[name] is None}
        if any(digest(today.settings[name]) != digest(trial.settings[name]) for name in both):
            return False
        if job.plan and job.plan.sweep.workloads == then.sweep.workloads:
            return True
        old_job = replace(job, plan=then, longest_request_tokens=then.longest_request_tokens)
        return today.settings == recipe(old_job).settings


def _pins(plan: Plan) -> tuple[object, ...]:
    model, tokenizer = plan.model, plan.model.tokenizer
    return model.id, model.commit, tokenizer and tokenizer.commit, plan.sweep.inputs


def _same_gate(plan: Plan, old: EarlierTrial, worker: Worker) -> bool:
    then, space = old.run.plan, worker.job.space
    if not plan.sweep.quality:
        return not then.sweep.quality or old.trial.status != "rejected"
    return (
        then.sweep.quality == plan.sweep.quality
        and then.sweep.goal.allows_errors == plan.sweep.goal.allows_errors
        and (old.space == space or worker.reference(old.space) == worker.reference(space))
    )


def has_same_inputs(plan: Plan, old: EarlierTrial) -> bool:
    """Tells whether it had today's model and requests, whatever its worker was."""
    is_whole = len(old.workloads) == len(plan.sweep.workloads)
    return plan.model.commit is not None and _pins(old.run.plan) == _pins(plan) and is_whole


def is_still_valid(run: Run, old: EarlierTrial, worker: Worker) -> bool:
    plan, trial = run.plan, old.trial
    return (
        has_same_inputs(plan, old)
        and worker.ran(trial)
        and is_listed(plan, trial.candidate)
        # What was rolled back would lead every night, and keep the runner-up from its turn.
        and (trial.candidate == plan.incumbent or not plan.holds(trial.candidate))
        and _same_gate(plan, old, worker)
        and worker.would_repeat(run, trial)
        and worker.configures(trial, old.run.plan)
    )


def conditions_of(run: PastRun) -> tuple[object, ...]:
    """Returns a value that is equal for runs of the same model under the same workloads."""
    return _pins(run.plan), run.plan.sweep.workloads, run.prompts
