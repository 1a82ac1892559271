"""The commands that plan and run a sweep. Each returns its exit status."""

import sys
from collections.abc import Mapping

import typer

from enginesweep.api import sweeps
from enginesweep.cli import terminal
from enginesweep.host import settings
from enginesweep.host.processes import cancel
from enginesweep.report import estimate as estimate_report
from enginesweep.report import preview as preview_report
from enginesweep.report import results as results_report
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run


def _show_errors(errors: Mapping[str, str]) -> None:
    for name, error in errors.items():
        terminal.console(stderr=True).print(f"\n{name} cannot run: {error}", style="red")


def plan(file: str, model: str | None, max_trials: int | None, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json):
        planned = sweeps.plan(sweeps.load(file, model, max_trials))
    estimates = {name: shown.estimate for name, shown in planned.done.items()}
    if as_json:
        total = estimate_report.as_json(estimate_report.total(estimates, planned.errors))
        terminal.print_json({"sweeps": sweeps.plans_as_json(planned), "estimate": total})
    else:
        for position, shown in enumerate(planned.done.values()):
            if position:
                terminal.console().print()
            preview_report.show(shown, terminal.console())
        if len(planned.requests) > 1:
            estimate_report.show_total(estimates, planned.errors, terminal.console())
    _show_errors(planned.errors)
    return 0


def run(file: str, model: str | None, max_trials: int | None, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress() as shown:
        ran = sweeps.run(sweeps.load(file, model, max_trials), shown.count_down)
    ended = list(ran.done.values())
    failed = bool(ran.errors) or any(one.failed for one in ended)
    if as_json:
        terminal.print_json({"sweeps": sweeps.runs_as_json(ran)})
    else:
        for one in ended:
            results_report.show(one.results, terminal.console())
            for key, text in one.output.items():
                terminal.console().print(f"{key.capitalize()}: {text}")
        results_report.show_next_steps([one.results for one in ended], terminal.console())
        if terminal.console().is_terminal:  # There the decision has scrolled out of sight.
            for one in ended:
                results_report.show_gain(one.results, terminal.console())
        for one in ended:
            failed |= bool(_ask_for_approval(one.results))
    _show_errors(ran.errors)
    return 1 if failed else 0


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
    """Offers to apply the run's proposal if a person can answer, and returns the exit status."""
    from enginesweep.cli import production

    sweep = results.plan.sweep
    asks = sweep.promote.mode == "approve" and sys.stdin.isatty()
    if not asks or results.outcome.decision != "proposed":
        return 0
    with terminal.command(as_json=False):
        approved = typer.confirm(f"\nApply the proposal for {sweep.name} now?")
    return production.promote(sweep.name, as_json=False) if approved else 0
