"""The `trial` task: build or reuse an engine, serve it, and measure it."""

import logging
from dataclasses import replace

from enginesweep import tracking
from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Places
from enginesweep.core.errors import BadInput, TrialFailure, Unavailable
from enginesweep.core.records import Pick, Trial, now
from enginesweep.host import cancel, devices, models, owners
from enginesweep.host.secrets import redact
from enginesweep.report.progress import trial_line
from enginesweep.steps import building, candidates, measuring
from enginesweep.steps.attempt import Attempt
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


def run_trial(run: Run, pick: Pick, *, last_try: bool = True) -> Trial:
    """Stores and returns the result, which may be a failure.

    Trouble that is not the candidate's raises Unavailable, for Airflow to retry, until `last_try`.
    """
    if (trial := run.trial(pick.number)) is None:
        trial = _attempt(run, pick, last_try)
        for warning in trial.warnings:
            log.warning("%s", warning)
        log.info("%s", trial_line(run.plan, trial))
    tracking.log_progress(run, trial)
    return trial


def _attempt(run: Run, pick: Pick, last_try: bool) -> Trial:
    label = run.plan.sweep.label(pick.candidate)
    begun = Trial(
        number=pick.number, candidate=pick.candidate, label=label, started_at=now(), status="ok"
    )
    with owners.scratch() as artifacts:
        attempt = Attempt(run, begun, artifacts)
        try:
            _work(attempt)
        except TrialFailure as failure:
            attempt.fail(failure)
        except (Unavailable, BadInput) as error:
            if isinstance(error, Unavailable) and not last_try:
                log.warning("%s: %s. Trying again.", label, redact(str(error)).rstrip("."))
                raise
            attempt.fail(TrialFailure("unavailable", str(error)))
        files = sorted(artifacts.iterdir())
        attempt.note(created_at=now(), artifacts=tuple(file.name for file in files))
        with cancel.shield():
            for file in files:
                run.add_artifact(pick.number, file)
            return run.add_trial(attempt.trial)


def _work(attempt: Attempt) -> None:
    plan = attempt.run.plan
    job = candidates.job_of(plan, attempt.trial.candidate)
    backend = BACKENDS[job.space.backend]
    attempt.enter("prepare", "preparing")
    device = devices.probe(job.hardware)
    attempt.note(device=device)
    if job.space.hardware == "local":
        job = replace(job, hardware=job.hardware.model_copy(update={"devices": device.count}))
    toolchain, warnings = backend.find_toolchain(job, device)
    recipe = backend.recipe(job)
    attempt.note(toolchain=toolchain, warnings=tuple(warnings), settings=recipe.settings)
    places = Places(toolchain, str(models.fetch(plan.model, recipe.model_files)))
    with devices.lease(plan.sweep.timeouts.lease_s):
        models.require_unchanged(plan.model)
        if recipe.stages:
            engine_dir = building.engine_folder(attempt, recipe.stages)
            places = replace(places, engine_dir=str(engine_dir))
        measuring.serve_and_measure(attempt, recipe, places, job.hardware)
