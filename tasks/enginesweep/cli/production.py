"""The commands that show or change what is live. Each returns its exit status."""

import logging
import os
import sys
from collections.abc import Sequence

from enginesweep.airflow import embedded
from enginesweep.api.status import existing_store, ledger_of, mirrored, statuses
from enginesweep.cli import terminal
from enginesweep.core.errors import PromotionError
from enginesweep.core.notification import WEBHOOK_VARIABLE
from enginesweep.core.records.decisions import Freeze
from enginesweep.formats import notifiers_file
from enginesweep.host import settings
from enginesweep.host.processes import cancel, children, ownership
from enginesweep.report import history as report
from enginesweep.report.results import show_diff, show_outcome
from enginesweep.steps.promote import follow_up, locks
from enginesweep.steps.promote import repair as repair_step
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.promote.status import needed_repairs, status_of, watch_of
from enginesweep.steps.publish import pull_requests
from enginesweep.steps.publish import task as publish_task
from enginesweep.steps.server_configs import diffs
from enginesweep.store.ledger import all_ledgers, freeze_of, set_freeze
from enginesweep.store.objects import Store

log = logging.getLogger(__name__)


def promote(name: str, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        cancel.cancel_on_signals()  # So that a signal in the middle puts the configs back.
        ledger = ledger_of(name)
        try:
            repair_step.repair_own(ledger)
            outcome = promote_task.apply_latest(ledger.store, name)
        finally:
            publish_task.update_reports_and_mlflow(ledger)
    if as_json:
        shown = outcome.model_dump(include={"decision", "reason", "diff", "notes", "pull_request"})
        terminal.print_json({"sweeps": [{"name": name, **shown}]})
    else:
        show_outcome(outcome, terminal.console())
    return 0


def rollback(name: str, *, force: bool, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        cancel.cancel_on_signals()
        ledger = ledger_of(name)
        entry, trouble = roll_back(ledger, force=force)
        diff = diffs.diff(entry.files)
        waits = bool((live := ledger.champion()) and live.number == entry.undoes)
        if not as_json:
            console = terminal.console()
            done = f"Merge {entry.pull_request} to roll back." if waits else "Rolled back."
            console.print(f"{done} {entry.reason}", style="bold yellow" if waits else "bold green")
            show_diff(diff, console)
            if any(held.undoes == entry.undoes for held in ledger.holds()):
                console.print(f"What was rolled back is held until: enginesweep unhold {name}")
        mirrored(ledger)
        if trouble:
            raise PromotionError(" ".join(["The configs are restored.", *trouble]))
    if as_json:
        shown = {"name": name, "diff": diff, "awaits_merge": waits}
        terminal.print_json({"sweeps": [shown | report.promotion_as_json(entry)]})
    return 0


def repair(name: str | None, *, force: bool) -> int:
    with terminal.command(as_json=False), terminal.progress():
        cancel.cancel_on_signals()
        for ledger in [ledger_of(name)] if name else all_ledgers(existing_store()):
            repaired = repair_step.repair(ledger, force=force)
            pull_requests.follow_or_warn(ledger)
            mirrored(ledger)
            if repaired and repaired.trouble:
                raise PromotionError(" ".join(["The configs are restored.", *repaired.trouble]))
    terminal.console().print("No promotion or rollback is left unfinished.")
    return 0


def status(name: str | None, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        store, found = Store.if_present(), statuses(name)
        freeze = freeze_of(store) if store else None
    if as_json:
        terminal.print_json(
            {"frozen": bool(freeze), "sweeps": list(map(report.status_as_json, found))}
        )
        return 0
    console = terminal.console()
    if freeze:
        console.print(f"Promotions are frozen. {freeze.reason or ''}", style="bold yellow")
    if not found:
        console.print(f"No sweep has run in {settings.store()}. Try: enginesweep run quickstart")
    for sweep in found:
        report.show_status(sweep, console)
    return 0


def follow(name: str | None, *, as_json: bool) -> int:
    """Does once what the DAG `follow_up` does, and shows the status."""
    with terminal.command(as_json=as_json), terminal.progress():
        cancel.cancel_on_signals()
        ledgers = [ledger_of(name)] if name else all_ledgers(existing_store())
        trouble = [follow_up.follow_up(ledger) for ledger in ledgers]
        _notify([ledger.sweep for ledger in ledgers if follow_up.news(ledger)])
        found = list(zip(map(status_of, ledgers), trouble, strict=True))
    if as_json:
        shown = [report.status_as_json(one) | {"errors": errors} for one, errors in found]
        terminal.print_json({"sweeps": shown})
    for one, errors in () if as_json else found:
        report.show_status(one, terminal.console())
        for error in errors:
            terminal.console(stderr=True).print(f"Error: {error}", style="red")
    return int(any(trouble))


def _notify(sweeps: Sequence[str]) -> None:
    """Sends the sweeps' news. A shell without notifiers leaves that to the scheduler."""
    if sweeps and (os.environ.get(WEBHOOK_VARIABLE) or notifiers_file.load(settings.configs())):
        with ownership.scratch() as folder:
            arguments = [sys.executable, "-P", "-m", "enginesweep.airflow.notifiers", *sweeps]
            children.run(children.Command(arguments, embedded.airflow_settings(folder)), 900)


def history(name: str, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        ledger = mirrored(ledger_of(name))
        is_idle = not locks.is_promoting(ledger)
        entries = [
            report.Entry(entry, ledger.settlement(entry.number), is_idle, watch_of(ledger, entry))
            for entry in ledger.entries()
        ]
        for problem in needed_repairs(ledger):
            log.warning("%s", problem)
    if as_json:
        shown = list(map(report.entry_as_json, entries))
        terminal.print_json({"sweeps": [{"name": name, "entries": shown}]})
    else:
        report.show_history(entries, terminal.console())
    return 0


def unhold(name: str) -> int:
    with terminal.command(as_json=False), terminal.progress():
        ledger = ledger_of(name)
        if ledger.unrecorded():
            raise PromotionError(" ".join(needed_repairs(ledger)))
        for entry in (held := ledger.holds()):
            ledger.lift_hold(entry)
    labels = ", ".join(entry.trial.label for entry in held)
    terminal.console().print(f"May win again: {labels}" if held else "Nothing is held.")
    return 0


def freeze(*, frozen: bool, reason: str | None = None) -> int:
    with terminal.command(as_json=False):
        set_freeze(store := existing_store(), Freeze(frozen=frozen, reason=reason))
    state = "frozen: runs only propose" if frozen else "allowed"
    terminal.console().print(f"In {store.location}, promotions are {state}.")
    return 0
