"""The commands that plan and run a sweep. Each returns its exit status."""

import logging
import sys

import typer

from enginesweep.airflow import embedded
from enginesweep.cli import terminal
from enginesweep.core.errors import EnginesweepError
from enginesweep.formats import sweep_file
from enginesweep.host import settings
from enginesweep.host.locks import locked
from enginesweep.report import preview as preview_report
from enginesweep.report import results as results_report
from enginesweep.steps import planning
from enginesweep.steps.preview import preview
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


def plan(file: str, model: str | None, max_trials: int | None, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json):
        shown = preview(
            planning.Request(sweep_file.load(sweep_file.locate(file)), model, max_trials)
        )
    if as_json:
        terminal.print_json({"sweeps": [preview_report.as_json(shown)]})
    else:
        preview_report.show(shown, terminal.console())
    return 0


def run(file: str, model: str | None, max_trials: int | None, *, as_json: bool) -> int:
    from enginesweep.cli import production  # These load aiohttp, which `plan` can do without.
    from enginesweep.steps import transaction

    with terminal.command(as_json=as_json), terminal.progress():
        request = planning.Request(sweep_file.load(sweep_file.locate(file)), model, max_trials)
        name, store = request.sweep.name, Store()
        # Otherwise a second `run` would take the first's plan for an interrupted one.
        lock = settings.home() / "locks" / f"{name}.lock"
        with locked(
            lock, waiting_for=f"another run of {name}", timeout_s=request.sweep.timeouts.lease_s
        ):
            transaction.repair(Ledger(store, name))
            # Planned here and not in the DAG, so that bad input is refused before Airflow loads.
            results = _execute(planning.resume_or_start(store, request), request)
        for warning in results.warnings:
            log.warning("%s", warning)
    if as_json:
        terminal.print_json({"sweeps": [results_report.as_json(results)]})
    else:
        results_report.show(results, terminal.console())
        asks = results.plan.sweep.promote.mode == "approve" and sys.stdin.isatty()
        if asks and results.outcome.decision == "proposed":
            with terminal.command(as_json=False):
                approved = typer.confirm("\nApply the proposal now?")
            return production.promote(name, as_json=False) if approved else 0
    return 1 if results.outcome.failed else 0


def _execute(run: Run, request: planning.Request) -> results_report.Results:
    model, total = run.plan.model, sum(run.plan.slots.values())
    log_file = settings.home() / "logs" / run.sweep / f"{run.id}.log"
    log.info("%s: %s at %.18s, trials: %d", run.sweep, model.id, model.commit, total)
    log.info("Airflow's log: %s", log_file)
    for warning in run.plan.warnings:
        log.warning("%s", warning)
    log.debug("Starting the DAG")
    try:
        status = embedded.run_dag(request.file.source.path, run.id, log_file)
        if status in (130, 143) and run.outcome() is None:
            raise terminal.Interrupted(status - 128)
    except terminal.Interrupted as interruption:
        interruption.add_note(_what_is_left(run))
        raise
    if (outcome := run.outcome()) is None:
        raise EnginesweepError(f"The DAG broke off; {log_file} says why. {_what_is_left(run)}")
    return results_report.Results(
        run.plan, run.trials(), run.repeats(), outcome, run.store.path(run.key("")), log_file
    )


def _what_is_left(run: Run) -> str:
    champion = Ledger(run.store, run.sweep).champion()
    if champion and champion.run == run.id:
        return f"{champion.trial.label} had already been promoted."
    if run.outcome():
        return "The run had already ended, and promoted nothing."
    done, total = len(run.trial_numbers()), sum(run.plan.slots.values())
    return f"Nothing was promoted. {done} of {total} trials are done; the same command resumes."
