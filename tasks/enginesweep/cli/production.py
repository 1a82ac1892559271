"""The commands that show or change what is live. Each returns its exit status."""

import socket
from pathlib import Path

from enginesweep import tracking
from enginesweep.cli import terminal
from enginesweep.core.errors import BadInput, PromotionError, suggest
from enginesweep.core.records.decisions import Freeze
from enginesweep.host import settings
from enginesweep.host.files import read_if_present
from enginesweep.host.processes import cancel
from enginesweep.report import history as report
from enginesweep.report.results import show_diff, show_outcome
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote import transaction
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.server_configs import render
from enginesweep.steps.upkeep.missed_runs import missed_run
from enginesweep.store.ledger import Ledger, freeze_of, set_freeze
from enginesweep.store.objects import Store
from enginesweep.store.runs import last_finished


def _store() -> Store:
    """A mistyped ENGINESWEEP_STORE must not pass for an empty store, or take a freeze."""
    if (store := Store.if_present()) is None:
        raise BadInput(
            f"There is no store at {settings.store()}. Run a sweep first, or set "
            "ENGINESWEEP_HOME or ENGINESWEEP_STORE as the workers have them."
        )
    return store


def _ledger(name: str, *, mirror: bool = False) -> Ledger:
    """With any promotion that was cut off undone first, and if asked, MLflow's alias put right."""
    store = _store()
    if name not in (known := store.names("sweeps")):
        remedy = suggest(name, known) if known else "Run one first."
        raise BadInput(f"The store at {store.location} has no sweep '{name}'. {remedy}")
    ledger = Ledger(store, name)
    transaction.repair(ledger)
    if mirror and not ledger.is_mirrored():
        tracking.catch_up(store, name)
    return ledger


def promote(name: str, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        cancel.cancel_on_signals()  # So that a signal in the middle puts the configs back.
        store = _ledger(name).store
        try:
            outcome = promote_task.apply_latest(store, name)
        finally:
            if not Ledger(store, name).is_mirrored():
                tracking.catch_up(store, name)
    if as_json:
        shown = outcome.model_dump(include={"decision", "reason", "diff", "notes"})
        terminal.print_json({"sweeps": [{"name": name, **shown}]})
    else:
        show_outcome(outcome, terminal.console())
    return 0


def rollback(name: str, *, force: bool, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        cancel.cancel_on_signals()
        ledger = _ledger(name)
        entry, trouble = roll_back(ledger, force=force)
        diff = render.diff(entry.files)
        if not as_json:
            console = terminal.console()
            console.print(f"Rolled back. {entry.reason}", style="bold green")
            show_diff(diff, console)
            console.print(f"{entry.trial.label} is held until: enginesweep unhold {name}")
        tracking.catch_up(ledger.store, name)
        if trouble:
            raise PromotionError(" ".join(["The configs are restored.", *trouble]))
    if as_json:
        terminal.print_json(
            {"sweeps": [{"name": name, "diff": diff, **report.promotion_as_json(entry)}]}
        )
    return 0


def _status(ledger: Ledger) -> report.Status:
    last_change = next(reversed(ledger.committed()), None)
    here = last_change.files if last_change and last_change.host == socket.gethostname() else ()
    run, outcome = last_finished(ledger.store, ledger.sweep) or (None, None)
    return report.Status(
        sweep=ledger.sweep,
        champion=ledger.champion(),
        last_change=last_change,
        last_run=(run.id, outcome) if run and outcome else None,
        proposal_open=bool(run and not promote_task.why_void(run)),
        missed_run=missed_run(ledger.store, ledger.sweep),
        held=ledger.holds(),
        edited=[file.path for file in here if read_if_present(Path(file.path)) != file.after],
    )


def status(name: str | None, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        store = Store.if_present()
        names = [name] if name else store.names("sweeps") if store else []
        found = [_status(_ledger(sweep, mirror=True)) for sweep in names]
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


def history(name: str, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        ledger = _ledger(name, mirror=True)
        entries = [
            report.Entry(entry, ledger.settlement(entry.number)) for entry in ledger.entries()
        ]
    if as_json:
        shown = list(map(report.entry_as_json, entries))
        terminal.print_json({"sweeps": [{"name": name, "entries": shown}]})
    else:
        report.show_history(entries, terminal.console())
    return 0


def unhold(name: str) -> int:
    with terminal.command(as_json=False), terminal.progress():
        ledger = _ledger(name)
        for entry in (held := ledger.holds()):
            ledger.lift_hold(entry)
    labels = ", ".join(entry.trial.label for entry in held)
    terminal.console().print(f"May win again: {labels}" if held else "Nothing is held.")
    return 0


def freeze(*, frozen: bool, reason: str | None = None) -> int:
    with terminal.command(as_json=False):
        set_freeze(store := _store(), Freeze(frozen=frozen, reason=reason))
    state = "frozen: runs only propose" if frozen else "allowed"
    terminal.console().print(f"In {store.location}, promotions are {state}.")
    return 0
