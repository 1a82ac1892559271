"""The `trial` task: build or reuse an engine, serve it, measure it, and check its output."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from enginesweep import tracking
from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job, Places
from enginesweep.core.errors import BadInput, TrialFailure, Unavailable
from enginesweep.core.quality import Quality
from enginesweep.core.records import Pick, Reference, Trial, now
from enginesweep.core.space import Candidate
from enginesweep.host import cancel, devices, models, owners
from enginesweep.host.secrets import redact
from enginesweep.report.progress import trial_line
from enginesweep.steps import building, candidates, gate, measuring, reference
from enginesweep.steps.attempt import Attempt
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


def run_trial(run: Run, pick: Pick, *, last_try: bool = True) -> Trial:
    """Stores and returns the result, which may be a failure.

    Trouble that is not the candidate's raises Unavailable, for Airflow to retry, until `last_try`.
    """
    if (trial := run.trial(pick.number)) is None:
        trial = measure_once(run, pick.number, pick.candidate, last_try=last_try)
        with cancel.shield():
            trial = run.add_trial(trial)
        for warning in trial.warnings:
            log.warning("%s", warning)
        log.info("%s", trial_line(run.plan, trial))
    tracking.log_progress(run, trial)
    return trial


def measure_once(
    run: Run, number: int, candidate: Candidate, *, last_try: bool, repeat: str | None = None
) -> Trial:
    """Stores only the artifacts. A `repeat`, to confirm a trial, does without the quality gate."""
    label = run.plan.sweep.label(candidate)
    begun = Trial(number=number, candidate=candidate, label=label, started_at=now(), status="ok")
    place = repeat or f"{number}/{sum(run.plan.slots.values())}"
    with owners.scratch() as artifacts:
        attempt = Attempt(run, begun, artifacts, f"[{place}] {label}")
        try:
            _work(attempt, None if repeat else run.plan.sweep.quality or None)
        except TrialFailure as failure:
            attempt.fail(failure)
        except (Unavailable, BadInput) as error:
            if isinstance(error, Unavailable) and not last_try:
                log.warning("%s: %s. Trying again.", label, redact(str(error)).rstrip("."))
                raise
            attempt.fail(TrialFailure("unavailable", str(error)))
        except Exception as error:
            # Our own fault. It raises while Airflow retries, but must not make the trial vanish.
            if not last_try:
                raise
            log.debug("%s broke off", label, exc_info=True)
            message = f"a fault in enginesweep: {error!r}"
            attempt.fail(TrialFailure("unavailable", message, redact(traceback.format_exc())))
        prefix = f"{repeat.replace(' ', '-')}-" if repeat else ""
        files = {prefix + file.name: file for file in sorted(artifacts.iterdir())}
        for name, file in files.items():
            run.add_artifact(number, name, file)
    attempt.note(created_at=now(), artifacts=tuple(files))
    return attempt.trial


def _work(attempt: Attempt, quality: Quality | None) -> None:
    plan, candidate = attempt.run.plan, attempt.trial.candidate
    job = candidates.job_of(plan, candidate)
    backend = BACKENDS[job.space.backend]
    attempt.enter("prepare", "preparing")
    device = devices.probe(job.hardware)
    attempt.note(device=device)
    if job.space.hardware == "local":
        job = replace(job, hardware=job.hardware.model_copy(update={"devices": device.count}))
    toolchain, warnings = backend.find_toolchain(job, device)
    recipe = backend.recipe(job)
    attempt.note(toolchain=toolchain, warnings=tuple(warnings), settings=recipe.settings)
    models.fetch(plan.model, recipe.model_files)  # Before the lease, which a download would waste.
    with devices.lease(plan.sweep.timeouts.lease_s):
        if device.family == "gpu" and toolchain.uses_gpus:
            devices.require_idle_gpus()
        models.require_unchanged(plan.model)
        source = quality and reference.Source(
            attempt, quality, candidates.reference(plan, candidate)
        )
        expected = None
        if source and not source.is_the_trial:
            expected = source.obtain(lambda: _serve_reference(source, job))
        with _serve(attempt, job) as served:
            check = _gate(source, served, expected) if source else None
            if rejection := measuring.examine(attempt, served, check):
                attempt.note(status="rejected", reason=rejection)


def _gate(
    source: reference.Source, served: measuring.Served, expected: Reference | None
) -> gate.Gate:
    def holding(reference: Reference | None) -> gate.Gate:
        return gate.Gate(
            source.attempt, source.quality, reference, source.label, served.bench, served.connect
        )

    if not source.is_the_trial:
        return holding(expected)
    # If it differs from its own old record, the server has changed in a way that no version shows.
    old = source.from_an_earlier_run()
    if old and holding(old).drift():
        source.discard()
    return holding(source.obtain(lambda: _record(source, served)))


@contextmanager
def _serve(attempt: Attempt, job: Job) -> Iterator[measuring.Served]:
    recipe = BACKENDS[job.space.backend].recipe(job)
    places = Places(attempt.trial.toolchain, str(models.fetch(job.model, recipe.model_files)))
    if recipe.stages:
        places = replace(places, engine_dir=str(building.engine_folder(attempt, recipe.stages)))
    with measuring.serve(attempt, recipe, places, job.hardware) as served:
        yield served


def _record(source: reference.Source, served: measuring.Served) -> Reference:
    source.attempt.enter(source.attempt.stage, "recording the quality reference (once)")
    return gate.record_reference(
        source.attempt.run.plan, source.quality, served.bench, served.connect
    )


def _serve_reference(source: reference.Source, job: Job) -> Reference:
    """In an attempt of its own, so that its engine and logs are not taken for the trial's."""
    owner, job = source.attempt, replace(job, options=source.candidate.options)
    with owners.scratch() as logs:
        aside = Attempt(owner.run, owner.trial, logs, "the quality reference")
        try:
            with _serve(aside, job) as served:
                return _record(source, served)
        finally:
            for file in logs.iterdir():
                file.rename(owner.artifacts / f"reference-{file.name}")
