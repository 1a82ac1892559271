"""Plans and runs the sweeps of one file or mapping. It prints nothing, and logs its progress."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from enginesweep.airflow import embedded
from enginesweep.core.errors import BadInput, EnginesweepError, Interrupted
from enginesweep.core.plural import counted
from enginesweep.formats import sweep_file, sweep_mapping
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.host import settings
from enginesweep.host.locks import locked
from enginesweep.host.secrets import redact
from enginesweep.report import preview as preview_report
from enginesweep.report import results as results_report
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.plan.request import Request
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Loaded:
    """The sweeps of a file, and what the caller has changed."""

    files: list[SweepFile]
    model: str | None
    max_trials: int | None

    @property
    def requests(self) -> list[Request]:
        return [Request.of_file(file, self.model, self.max_trials) for file in self.files]

    def single(self, function_for_all: str) -> Self:
        """Returns itself, if it is one sweep."""
        sweep_mapping.only_one(self.files, f"Choose one with 'model', or call {function_for_all}.")
        return self


@dataclass(frozen=True)
class BySweep(Generic[T]):
    """The results and the errors by the sweep's name. A model fails alone, unless all do."""

    requests: Sequence[Request]
    done: dict[str, T]
    errors: dict[str, str]

    def as_json(self, of_done: Callable[[T], dict[str, Any]], **empty: object) -> list[Any]:
        """`empty` has the fields of a sweep that failed before it had a plan."""

        def entry(request: Request) -> dict[str, Any]:
            sweep = request.sweep
            if (error := self.errors.get(sweep.name)) is None:
                return of_done(self.done[sweep.name])
            failure = {"error": error, "warnings": [*request.warnings, error]}
            return {"name": sweep.name, "model": sweep.model, **empty, **failure}

        return list(map(entry, self.requests))


@dataclass(frozen=True)
class Ended:
    results: results_report.Results
    output: dict[str, str]
    """Where the sweep's `output` went, or the `error` that kept it from there."""

    @property
    def failed(self) -> bool:
        return self.results.failed or "error" in self.output


def load(
    source: sweep_mapping.Source,
    model: str | os.PathLike[str] | None = None,
    max_trials: int | None = None,
) -> Loaded:
    if isinstance(model, os.PathLike):
        model = os.path.abspath(model)  # Or `org/name` could be taken for a Hub id.
    if model is not None and not (isinstance(model, str) and model.strip()):
        raise BadInput(f"model: needs a Hub id or a path, but got {model!r}.")
    sweep_mapping.check_max_trials(max_trials)
    return Loaded(sweep_file.of_model(sweep_mapping.load_source(source), model), model, max_trials)


def _each(requests: Sequence[Request], work: Callable[[Request], T]) -> BySweep[T]:
    done, errors = {}, {}
    for request in requests:
        try:
            done[request.sweep.name] = work(request)
        except EnginesweepError as error:
            errors[request.sweep.name] = error
    messages = {name: redact(str(error)) for name, error in errors.items()}
    if not done:
        all_bad = all(isinstance(error, BadInput) for error in errors.values())
        raise (BadInput if all_bad else EnginesweepError)("\n".join(messages.values()))
    return BySweep(requests, done, messages)


def plan(loaded: Loaded) -> BySweep[preview_report.Preview]:
    from enginesweep.steps.plan.preview import preview  # It loads NumPy, which `run` need not.

    return _each(loaded.requests, preview)


def plans_as_json(planned: BySweep[preview_report.Preview]) -> list[Any]:
    return planned.as_json(
        preview_report.as_json, total=0, excluded=[], candidates=[], estimate=None
    )


def run(
    loaded: Loaded, on_start: Callable[[Sequence[Run]], None] = lambda _runs: None
) -> BySweep[Ended]:
    """Runs the sweeps' DAG to its end. An interruption's notes say what is left.

    `on_start` gets the runs once they are planned.
    """
    from enginesweep.steps.promote import repair  # `plan` starts sooner without it.

    with ExitStack() as locks:
        store = Store()

        def start(request: Request) -> Run:
            name, timeout_s = request.sweep.name, request.sweep.timeouts.lease_s
            # Otherwise a second `run` would take the first's plan for an interrupted one.
            lock = settings.home() / "locks" / f"{name}.lock"
            locks.enter_context(
                locked(lock, waiting_for=f"another run of {name}", timeout_s=timeout_s)
            )
            repair.repair_own(Ledger(store, name))
            # Planned here and not in the DAG, so that bad input is refused before Airflow loads.
            return plan_task.resume_or_start(store, request)

        begun = _each(loaded.requests, start)
        on_start(runs := list(begun.done.values()))
        log_file = _execute(runs, loaded.files[0])
        ended = _each(
            [request for request in begun.requests if request.sweep.name in begun.done],
            lambda request: _ended(begun.done[request.sweep.name], log_file),
        )
    for warning in (warning for one in ended.done.values() for warning in one.results.warnings):
        log.warning("%s", warning)
    return replace(ended, requests=begun.requests, errors=begun.errors | ended.errors)


def runs_as_json(ran: BySweep[Ended]) -> list[Any]:
    def of_ended(one: Ended) -> dict[str, Any]:
        return results_report.as_json(one.results) | one.output

    return ran.as_json(of_ended, decision="no_winner", winner=None, trials=[])


def _execute(runs: Sequence[Run], file: SweepFile) -> Path:
    """Returns Airflow's log."""
    from enginesweep import tracking

    log_file = settings.home() / "logs" / runs[0].sweep / f"{runs[0].id}.log"
    for run in runs:
        model, total = run.plan.model, sum(run.plan.slots.values())
        log.info("%s: %s at %.18s, trials: %d", run.sweep, model.id, model.commit, total)
        for warning in run.plan.warnings:
            log.warning("%s", warning)
    log.info("Airflow's log: %s", log_file)
    log.debug("Starting the DAG")
    try:
        status = embedded.run_dag(file, {run.sweep: run.id for run in runs}, log_file)
        if status in (130, 143) and not all(run.outcome() for run in runs):
            raise Interrupted(status - 128)
    except KeyboardInterrupt as interruption:
        for run in runs:
            left = _what_is_left(run)
            interruption.add_note(f"\n{run.sweep}: {left}" if len(runs) > 1 else left)
            tracking.log_stopped(run)
        raise
    for run in runs:
        if not run.outcome():
            tracking.log_stopped(run)
    return log_file


def _ended(run: Run, log_file: Path) -> Ended:
    from enginesweep.steps.publish import ngc_upload

    if (outcome := run.outcome()) is None:
        raise EnginesweepError(f"The DAG broke off; {log_file} says why. {_what_is_left(run)}")
    output = {}
    if run.plan.sweep.output is not None:
        done = ngc_upload.delivered(run)
        output = {"output": done.address} if done else {"error": ngc_upload.failure(run)}
    return Ended(results_report.Results(run, outcome, log_file), output)


def _what_is_left(run: Run) -> str:
    champion = Ledger(run.store, run.sweep).champion()
    if champion and champion.run == run.id:
        return f"{champion.trial.label} had already been promoted."
    if run.outcome():
        return "The run had already ended, and promoted nothing."
    done, total = len(run.trial_numbers()), sum(run.plan.slots.values())
    progress = f"{done} of {counted(total, 'trial')} {'is' if total == 1 else 'are'} done"
    return f"Nothing was promoted. {progress}; the same command resumes."
