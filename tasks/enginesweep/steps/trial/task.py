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
from enginesweep.backends.interface import CommandContext, Job, VendorBenchmark
from enginesweep.core.config.quality import Quality
from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import BadInput, EnginesweepError, FailureKind, TrialFailure
from enginesweep.core.records.base import now
from enginesweep.core.records.references import Reference
from enginesweep.core.records.run import Pick, Trial
from enginesweep.host import api_keys
from enginesweep.host.devices import detect
from enginesweep.host.processes import cancel, ownership
from enginesweep.host.processes.children import Command
from enginesweep.host.secrets import redact
from enginesweep.models import resolve
from enginesweep.report.progress import trial_line
from enginesweep.steps import recipes
from enginesweep.steps.trial import (
    build,
    disk_space,
    load_test,
    preflight,
    quality_gate,
    quality_reference,
    read_back,
    restart,
    shortcuts,
    vendor_benchmark,
)
from enginesweep.steps.trial.running_trial import Rejection, RunningTrial
from enginesweep.steps.trial.shortcuts import Shortcuts
from enginesweep.store import claims
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


def run_trial(run: Run, pick: Pick, *, last_try: bool = True) -> Trial:
    trial = measure_and_store(run, pick, last_try=last_try)
    tracking.log_progress(run, trial)
    return trial


def measure_and_store(run: Run, pick: Pick, *, last_try: bool) -> Trial:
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
    if reused.engine and (publish := recipes.recipe(run.plan, reused.candidate).publish):
        with ownership.scratch() as folder:
            running = RunningTrial(run, reused, folder, reused.label)
            context = CommandContext(reused.toolchain, work_dir=str(folder))
            for warning in publish(context, partial(_upload, running)):
                log.warning("%s", redact(warning))


def give_up(run: Run, pick: Pick, why: str, kind: FailureKind = "unavailable") -> None:
    """Stores a failure for a trial that was to run elsewhere, and has left no result."""
    with ownership.scratch() as artifacts, cancel.shield():
        running = _begin(run, pick.number, pick.candidate, artifacts)
        running.fail(TrialFailure(kind, why))
        run.add_trial(running.trial)


def _begin(
    run: Run, number: int, candidate: Candidate, artifacts: Path, place: str | None = None
) -> RunningTrial:
    label = run.plan.sweep.label(candidate)
    begun = Trial(number=number, candidate=candidate, label=label, started_at=now(), status="ok")
    place = place or f"{number}/{sum(run.plan.slots.values())}"
    return RunningTrial(run, begun, artifacts, f"[{place}] {label}")


def measure_once(
    run: Run,
    number: int,
    candidate: Candidate,
    *,
    last_try: bool,
    repeat: str | None = None,
    gate: bool = False,
) -> Trial:
    """Measures a candidate, and stores only the artifacts.

    A `repeat`, to confirm a trial, goes through the quality gate only with `gate`. Its measured
    requests are checked in any case.
    """
    with ownership.scratch() as artifacts, disk_space.keeping_cached():
        running = _begin(run, number, candidate, artifacts, repeat)
        label, running.is_round = running.trial.label, bool(repeat)
        try:
            _work(running, (run.plan.sweep.quality or None) if gate or not repeat else None)
        except TrialFailure as failure:
            running.fail(failure)
        except EnginesweepError as error:
            if not (last_try or isinstance(error, BadInput)):
                log.warning("%s: %s. Trying again.", label, redact(str(error)).rstrip("."))
                raise
            running.fail(TrialFailure("unavailable", str(error)))
        except Exception as error:
            # Our own fault. It raises while Airflow retries, but must not make the trial vanish.
            if not last_try:
                raise
            log.debug("%s broke off", label, exc_info=True)
            message = f"a fault in enginesweep: {error!r}"
            running.fail(TrialFailure("unavailable", message, redact(traceback.format_exc())))
        prefix = f"{repeat.replace(' ', '-')}-" if repeat else ""
        files = {prefix + file.name: file for file in sorted(artifacts.iterdir())}
        for name, file in files.items():
            run.add_artifact(number, name, file)
    running.note(seconds=dict(running.stopwatch.seconds))
    running.note(created_at=now(), artifacts=tuple(files))
    return running.trial


def _work(running: RunningTrial, quality: Quality | None) -> None:
    plan, candidate = running.run.plan, running.trial.candidate
    running.enter("prepare", "preparing")
    api_keys.hide_all(plan.sweep)
    device = detect.probe()
    running.note(device=device)
    job, backend = recipes.job_of(plan, candidate, device), BACKENDS[candidate.backend]
    recipe = backend.recipe(job)
    # Figures from other hardware would get the wrong price.
    unfit = detect.mismatch(job.hardware, device)
    if unfit and not recipe.obstacle:
        raise TrialFailure("unavailable", unfit)
    unfit = (recipe.obstacle and recipe.obstacle(device)) or unfit
    toolchain, warnings = backend.find_toolchain(job, device)
    running.note(toolchain=toolchain, settings=recipe.settings)
    running.warn(*warnings)
    if backend.toolchain_objection and (why := backend.toolchain_objection(job, toolchain)):
        raise TrialFailure("invalid", why)
    running.note(footprint=recipes.digests_of_scripts(job, recipe, toolchain, quality))
    if callable(recipe.serve) and not unfit:
        api_keys.of_space(job.space)  # Before a build, which would be in vain without it.
    if quality and recipe.serve and not unfit:
        quality_gate.require_evaluator(plan, quality)
    preflight.before_build(running, recipe, will_serve=bool(recipe.serve and not unfit))
    build.fetch_inputs(running, recipe.stages)  # Before the lease, which a download would waste.
    if unfit or recipe.serve is None:
        with _leased(running, 0), _built(running, job, to_serve=False):
            running.note(status="built", reason=unfit or "It has nothing to benchmark.")
        return
    resolve.fetch(job.checkpoint, recipe.model_files)
    if isinstance(recipe.serve, VendorBenchmark):
        price = job.hardware.usd_per_replica_hour(recipe.devices)
        with _leased(running, recipe.devices), _built(running, job) as context:
            rejection = vendor_benchmark.examine(running, recipe.serve, context, price, quality)
    else:
        rejection = _examine_server(running, job, recipe.devices, quality)
    if rejection:
        running.reject(rejection)


@contextmanager
def _leased(running: RunningTrial, count: int) -> Iterator[None]:
    trial, plan = running.trial, running.run.plan
    with running.leasing(count):
        resolve.require_unchanged(plan.other_checkpoint(trial.candidate.options) or plan.model)
        yield


def _examine_server(
    running: RunningTrial, job: Job, count: int, quality: Quality | None
) -> Rejection | None:
    plan, candidate = running.run.plan, running.trial.candidate
    source = quality and quality_reference.ReferenceSource(
        running, quality, recipes.reference(plan, candidate)
    )
    expected = None
    if source and not source.is_the_trial:
        with running.stopwatch.timing("reference"):
            expected = _obtain_reference(source, job)
    recipe = BACKENDS[job.space.backend].recipe(job)
    with _leased(running, count), _built(running, job) as context:

        def examine(known: Shortcuts) -> Rejection | None:
            with load_test.serve(running, recipe, context, job.hardware) as served:
                if not_as_asked := read_back.check(running, job, served.server):
                    return not_as_asked
                check = _gate(source, served, expected) if source else None
                return load_test.examine(running, served, check, known)

        find = shortcuts.for_round if running.is_round else shortcuts.for_trial
        return restart.examine_fairly(running, examine, find(running.run, running.trial))


def _gate(
    source: quality_reference.ReferenceSource,
    served: load_test.RunningServer,
    expected: Reference | None,
) -> quality_gate.Gate:
    def against(reference: Reference | None) -> quality_gate.Gate:
        return quality_gate.Gate(
            source.running, source.quality, reference, source.label, served.bench, served.connect
        )

    if not source.is_the_trial:
        return against(expected)
    # If it differs from its own old record, the server has changed in a way that no version shows.
    with source.running.stopwatch.timing("reference"):
        old = source.from_an_earlier_run()
        if old and against(old).has_drifted():
            source.discard()
        return against(source.obtain(lambda: _record(source, served)))


@contextmanager
def _built(running: RunningTrial, job: Job, *, to_serve: bool = True) -> Iterator[CommandContext]:
    recipe = BACKENDS[job.space.backend].recipe(job)
    with ownership.scratch() as work_dir:
        model_dir = resolve.fetch(job.checkpoint, recipe.model_files if to_serve else ())
        context = CommandContext(running.trial.toolchain, str(model_dir), work_dir=str(work_dir))
        if recipe.stages:
            with running.stopwatch.timing("builds"):
                engine_dir = build.engine_folder(running, recipe.stages)
            context = replace(context, engine_dir=str(engine_dir))
        if recipe.read_back:
            running.note(settings=recipe.settings | recipe.read_back(context))
        if recipe.publish:
            running.warn(*recipe.publish(context, partial(_upload, running)))
        yield context


def _upload(running: RunningTrial, command: Command) -> str:
    """Runs an upload, one at a time over all workers, since uploads to one repository clash."""
    with claims.turn(running.run.store, "publish", running.run.plan.sweep.timeouts.build_s):
        return running.runner("publish.log")(command)


@contextmanager
def _serve(running: RunningTrial, job: Job) -> Iterator[load_test.RunningServer]:
    recipe = BACKENDS[job.space.backend].recipe(job)
    with (
        _built(running, job) as context,
        load_test.serve(running, recipe, context, job.hardware) as served,
    ):
        yield served


def _record(
    source: quality_reference.ReferenceSource, served: load_test.RunningServer
) -> Reference:
    source.running.enter(source.running.stage, "recording the quality reference (once)")
    return quality_gate.record_reference(
        source.running.run.plan, source.quality, served.bench, served.connect
    )


def _obtain_reference(source: quality_reference.ReferenceSource, job: Job) -> Reference | None:
    """Returns the quality reference, which it records first if the store lacks it.

    That is an attempt of its own, so that its engine and logs are not taken for the trial's.
    """
    owner, job = source.running, replace(job, options=source.candidate.options)

    def record() -> Reference:
        with _serve(aside, job) as served:
            return _record(source, served)

    with ownership.scratch() as logs, ExitStack() as stack:
        aside = RunningTrial(owner.run, owner.trial, logs, "the quality reference")
        # The lease before the claim, as in every trial: the other order could deadlock.
        if not source.is_stored:
            recipe = BACKENDS[job.space.backend].recipe(job)
            resolve.fetch(job.checkpoint, recipe.model_files)  # Not while it holds a device.
            stack.enter_context(_leased(owner, recipe.devices))  # The wait is the owner's.
            aside.env = owner.env
        try:
            return source.obtain(record)
        finally:
            for file in logs.iterdir():
                file.rename(owner.artifacts / f"reference-{file.name}")
