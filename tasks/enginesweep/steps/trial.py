"""The `trial` task: build or reuse an engine, serve it, measure it, and check its output."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from enginesweep import tracking
from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job, Places, Tool
from enginesweep.core.errors import BadInput, EnginesweepError, TrialFailure
from enginesweep.core.quality import Quality
from enginesweep.core.records import Pick, Reference, Trial, now
from enginesweep.core.space import Candidate
from enginesweep.host import cancel, devices, models, owners
from enginesweep.host.children import Command
from enginesweep.host.secrets import redact
from enginesweep.report.progress import trial_line
from enginesweep.steps import (
    building,
    candidates,
    footprint,
    gate,
    measuring,
    reference,
    room,
    tooling,
)
from enginesweep.steps.attempt import Attempt
from enginesweep.store import claims
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


def run_trial(run: Run, pick: Pick, *, last_try: bool = True) -> Trial:
    trial = settle(run, pick, last_try=last_try)
    tracking.log_progress(run, trial)
    return trial


def settle(run: Run, pick: Pick, *, last_try: bool) -> Trial:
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
    return trial


def publish_again(run: Run, reused: Trial) -> None:
    """Makes up for an upload that an earlier run left undone, and takes no device for it."""
    if publish := candidates.recipe(run.plan, reused.candidate).publish:
        with owners.scratch() as folder:
            attempt = Attempt(run, reused, folder, reused.label)
            places = Places(reused.toolchain, work_dir=str(folder))
            for warning in publish(places, partial(_upload, attempt)) if reused.engine else ():
                log.warning("%s", redact(warning))


def give_up(run: Run, pick: Pick, why: str) -> None:
    """Stores a failure for a trial that was to run elsewhere, and has left no result."""
    with owners.scratch() as artifacts, cancel.shield():
        attempt = _begin(run, pick.number, pick.candidate, artifacts)
        attempt.fail(TrialFailure("unavailable", why))
        run.add_trial(attempt.trial)


def _begin(
    run: Run, number: int, candidate: Candidate, artifacts: Path, place: str | None = None
) -> Attempt:
    label = run.plan.sweep.label(candidate)
    begun = Trial(number=number, candidate=candidate, label=label, started_at=now(), status="ok")
    place = place or f"{number}/{sum(run.plan.slots.values())}"
    return Attempt(run, begun, artifacts, f"[{place}] {label}")


def measure_once(
    run: Run, number: int, candidate: Candidate, *, last_try: bool, repeat: str | None = None
) -> Trial:
    """Stores only the artifacts. A `repeat`, to confirm a trial, does without the quality gate."""
    with owners.scratch() as artifacts, room.holding_engines():
        attempt = _begin(run, number, candidate, artifacts, repeat)
        label = attempt.trial.label
        try:
            _work(attempt, None if repeat else run.plan.sweep.quality or None)
        except TrialFailure as failure:
            attempt.fail(failure)
        except EnginesweepError as error:
            if not (last_try or isinstance(error, BadInput)):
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
    attempt.enter("prepare", "preparing")
    device = devices.probe()
    attempt.note(device=device)
    job, backend = candidates.job_of(plan, candidate, device), BACKENDS[candidate.backend]
    recipe = backend.recipe(job)
    # Figures from other hardware would get the wrong price.
    unfit = devices.mismatch(job.hardware, device)
    if unfit and not recipe.obstacle:
        raise TrialFailure("unavailable", unfit)
    unfit = (recipe.obstacle and recipe.obstacle(device)) or unfit
    toolchain, warnings = backend.find_toolchain(job, device)
    attempt.note(toolchain=toolchain, settings=recipe.settings)
    attempt.warn(*warnings)
    attempt.note(footprint=footprint.of(job, recipe, toolchain, quality))
    if quality and recipe.serve and not unfit:
        gate.require_evaluator(plan, quality)
    building.fetch_inputs(attempt, recipe.stages)  # Before the lease, which a download would waste.
    if unfit or recipe.serve is None:
        with _leased(attempt, 0), _built(attempt, job, to_serve=False):
            attempt.note(status="built", reason=unfit or "It has nothing to benchmark.")
        return
    models.fetch(plan.model, recipe.model_files)
    if isinstance(recipe.serve, Tool):
        price = job.hardware.usd_per_replica_hour(recipe.devices)
        with _leased(attempt, recipe.devices), _built(attempt, job) as places:
            rejection = tooling.examine(attempt, recipe.serve, places, price, quality)
    else:
        rejection = _examine_server(attempt, job, recipe.devices, quality)
    if rejection:
        attempt.reject(rejection)


@contextmanager
def _leased(attempt: Attempt, count: int) -> Iterator[None]:
    trial, plan = attempt.trial, attempt.run.plan
    assert trial.device
    assert trial.toolchain
    with devices.lease(trial.device, count, trial.toolchain, plan.sweep.timeouts.lease_s) as env:
        attempt.env = env
        models.require_unchanged(plan.model)
        yield


def _examine_server(attempt: Attempt, job: Job, count: int, quality: Quality | None) -> str | None:
    plan, candidate = attempt.run.plan, attempt.trial.candidate
    source = quality and reference.Source(attempt, quality, candidates.reference(plan, candidate))
    expected = None
    if source and not source.is_the_trial:
        expected = _obtain_reference(source, job)
    with _leased(attempt, count), _serve(attempt, job) as served:
        check = _gate(source, served, expected) if source else None
        return measuring.examine(attempt, served, check)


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
def _built(attempt: Attempt, job: Job, *, to_serve: bool = True) -> Iterator[Places]:
    recipe = BACKENDS[job.space.backend].recipe(job)
    with owners.scratch() as work_dir:
        model_dir = models.fetch(job.model, recipe.model_files if to_serve else ())
        places = Places(attempt.trial.toolchain, str(model_dir), work_dir=str(work_dir))
        if recipe.stages:
            engine_dir = building.engine_folder(attempt, recipe.stages)
            places = replace(places, engine_dir=str(engine_dir))
        if recipe.read_back:
            attempt.note(settings=recipe.settings | recipe.read_back(places))
        if recipe.publish:
            attempt.warn(*recipe.publish(places, partial(_upload, attempt)))
        yield places


def _upload(attempt: Attempt, command: Command) -> str:
    """One at a time over all workers, since uploads to one repository would clash."""
    with claims.turn(attempt.run.store, "publish", attempt.run.plan.sweep.timeouts.build_s):
        return attempt.runner("publish.log")(command)


@contextmanager
def _serve(attempt: Attempt, job: Job) -> Iterator[measuring.Served]:
    recipe = BACKENDS[job.space.backend].recipe(job)
    with (
        _built(attempt, job) as places,
        measuring.serve(attempt, recipe, places, job.hardware) as served,
    ):
        yield served


def _record(source: reference.Source, served: measuring.Served) -> Reference:
    source.attempt.enter(source.attempt.stage, "recording the quality reference (once)")
    return gate.record_reference(
        source.attempt.run.plan, source.quality, served.bench, served.connect
    )


def _obtain_reference(source: reference.Source, job: Job) -> Reference | None:
    """In an attempt of its own, so that its engine and logs are not taken for the trial's."""
    owner, job = source.attempt, replace(job, options=source.candidate.options)

    def record() -> Reference:
        with _serve(aside, job) as served:
            return _record(source, served)

    with owners.scratch() as logs, ExitStack() as held:
        aside = Attempt(owner.run, owner.trial, logs, "the quality reference")
        # The lease before the claim, as in every trial: the other order could deadlock.
        if not source.is_stored:
            held.enter_context(_leased(aside, BACKENDS[job.space.backend].recipe(job).devices))
        try:
            return source.obtain(record)
        finally:
            for file in logs.iterdir():
                file.rename(owner.artifacts / f"reference-{file.name}")
