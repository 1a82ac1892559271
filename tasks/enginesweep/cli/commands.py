"""The commands that plan and run a sweep. Each returns its exit status."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import typer

from enginesweep.airflow import embedded
from enginesweep.cli import terminal
from enginesweep.core.errors import BadInput, EnginesweepError
from enginesweep.core.plural import counted
from enginesweep.formats import sweep_file
from enginesweep.host import settings
from enginesweep.host.locks import locked
from enginesweep.host.processes import cancel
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


def _load(file: str, model: str | None) -> list[sweep_file.SweepFile]:
    return sweep_file.of_model(sweep_file.load_all(sweep_file.locate(file)), model)


def _each(
    requests: Sequence[Request], work: Callable[[Request], T]
) -> tuple[dict[str, T], dict[str, str]]:
    """The results and the errors by sweep. A model fails alone, unless all of them do."""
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
    return done, messages


def _print_json(
    requests: Sequence[Request],
    done: Mapping[str, dict[str, Any]],
    errors: Mapping[str, str],
    **empty: object,
) -> None:
    """`empty` has the fields of a sweep that failed before it had a plan."""

    def entry(request: Request) -> dict[str, Any]:
        sweep = request.sweep
        if (error := errors.get(sweep.name)) is None:
            return done[sweep.name]
        failure = {"error": error, "warnings": [*request.warnings, error]}
        return {"name": sweep.name, "model": sweep.model, **empty, **failure}

    terminal.print_json({"sweeps": [entry(request) for request in requests]})


def _show_errors(errors: Mapping[str, str]) -> None:
    for name, error in errors.items():
        terminal.console(stderr=True).print(f"\n{name} cannot run: {error}", style="red")


def plan(file: str, model: str | None, max_trials: int | None, *, as_json: bool) -> int:
    from enginesweep.steps.plan.preview import (
        preview,  # It loads NumPy, which `run` can do without.
    )

    with terminal.command(as_json=as_json):
        requests = [Request.of_file(one, model, max_trials) for one in _load(file, model)]
        previews, errors = _each(requests, preview)
    if as_json:
        done = {name: preview_report.as_json(shown) for name, shown in previews.items()}
        _print_json(requests, done, errors, total=0, excluded=[], candidates=[])
    else:
        for position, shown in enumerate(previews.values()):
            if position:
                terminal.console().print()
            preview_report.show(shown, terminal.console())
    _show_errors(errors)
    return 0


def run(file: str, model: str | None, max_trials: int | None, *, as_json: bool) -> int:
    from enginesweep.steps.promote import repair  # `plan` starts sooner without it.

    with terminal.command(as_json=as_json), terminal.progress(), ExitStack() as locks:
        files, store = _load(file, model), Store()
        requests = [Request.of_file(one, model, max_trials) for one in files]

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

        runs, errors = _each(requests, start)
        log_file = _execute(list(runs.values()), files[0])
        ended, lost = _each(
            [request for request in requests if request.sweep.name in runs],
            lambda request: _results(runs[request.sweep.name], log_file),
        )
        errors |= lost
        for warning in (warning for results in ended.values() for warning in results.warnings):
            log.warning("%s", warning)
        outputs = {name: _output_of(results.run) for name, results in ended.items()}
    failed = bool(errors) or any(results.failed for results in ended.values())
    failed |= any("error" in output for output in outputs.values())
    if as_json:
        done = {name: results_report.as_json(one) | outputs[name] for name, one in ended.items()}
        _print_json(requests, done, errors, decision="no_winner", winner=None, trials=[])
    else:
        for results in ended.values():
            results_report.show(results, terminal.console())
            for key, text in outputs[results.run.sweep].items():
                terminal.console().print(f"{key.capitalize()}: {text}")
        results_report.show_next_steps(list(ended.values()), terminal.console())
        for results in ended.values():
            failed |= bool(_ask_for_approval(results))
    _show_errors(errors)
    return 1 if failed else 0


def _output_of(run: Run) -> dict[str, str]:
    """Where the sweep's `output` went, or why it did not."""
    if run.plan.sweep.output is None:
        return {}
    from enginesweep.steps.publish import ngc_upload

    done = ngc_upload.delivered(run)
    return {"output": done.address} if done else {"error": ngc_upload.failure(run)}


def job(step: str, sweep: str, run_id: str, queue: str, slot: int, *, last_try: bool) -> int:
    """Carries out one slot or confirmation. The task that waits for it logs to MLflow."""
    from enginesweep.steps.confirm import task as confirm_task
    from enginesweep.steps.pick import task as pick_task
    from enginesweep.steps.trial import task as trial_task

    with terminal.command(as_json=False), terminal.progress():
        cancel.cancel_on_signals()
        run = Run(Store(wait_s=settings.store_wait_s()), sweep, run_id)
        if step == "confirm":
            confirm_task.confirm(run, last_try=last_try)
        elif pick := pick_task.pick(run, queue, slot, last_try=last_try):
            trial_task.measure_and_store(run, pick, last_try=last_try)
    return 0


def _ask_for_approval(results: results_report.Results) -> int:
    from enginesweep.cli import production

    sweep = results.plan.sweep
    asks = sweep.promote.mode == "approve" and sys.stdin.isatty()
    if not asks or results.outcome.decision != "proposed":
        return 0
    with terminal.command(as_json=False):
        approved = typer.confirm(f"\nApply the proposal for {sweep.name} now?")
    return production.promote(sweep.name, as_json=False) if approved else 0


def _execute(runs: Sequence[Run], file: sweep_file.SweepFile) -> Path:
    """Returns Airflow's log."""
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
            raise terminal.Interrupted(status - 128)
    except terminal.Interrupted as interruption:
        for run in runs:
            left = _what_is_left(run)
            interruption.add_note(f"\n{run.sweep}: {left}" if len(runs) > 1 else left)
        raise
    return log_file


def _results(run: Run, log_file: Path) -> results_report.Results:
    if (outcome := run.outcome()) is None:
        raise EnginesweepError(f"The DAG broke off; {log_file} says why. {_what_is_left(run)}")
    return results_report.Results(run, outcome, log_file)


def _what_is_left(run: Run) -> str:
    champion = Ledger(run.store, run.sweep).champion()
    if champion and champion.run == run.id:
        return f"{champion.trial.label} had already been promoted."
    if run.outcome():
        return "The run had already ended, and promoted nothing."
    done, total = len(run.trial_numbers()), sum(run.plan.slots.values())
    progress = f"{done} of {counted(total, 'trial')} {'is' if total == 1 else 'are'} done"
    return f"Nothing was promoted. {progress}; the same command resumes."
