"""Finds the sweeps of the store, and what is live for each."""

import os
from pathlib import Path

from enginesweep.core.errors import BadInput, suggest
from enginesweep.formats import sweep_file, sweep_mapping
from enginesweep.host import settings
from enginesweep.report.history import Status
from enginesweep.steps.promote.status import status_of
from enginesweep.steps.publish import task as publish_task
from enginesweep.store.ledger import Ledger, all_ledgers
from enginesweep.store.objects import Store
from enginesweep.store.runs import sweep_names


def existing_store() -> Store:
    """Returns the store, or raises BadInput. A mistyped path must not pass for an empty store."""
    if (store := Store.if_present()) is None:
        raise BadInput(
            f"There is no store at {settings.store()}. Run a sweep first, or set "
            "ENGINESWEEP_HOME or ENGINESWEEP_STORE as the workers have them."
        )
    return store


def ledger_of(name: str) -> Ledger:
    store = existing_store()
    if name not in (known := sweep_names(store)):
        remedy = suggest(name, known) if known else "Run one first."
        raise BadInput(f"The store at {store.location} has no sweep '{name}'. {remedy}")
    return Ledger(store, name)


def mirrored(ledger: Ledger) -> Ledger:
    """Puts the reports and MLflow right, after a change or if a kill has left them behind."""
    if not ledger.is_mirrored():
        publish_task.update_reports_and_mlflow(ledger)
    return ledger


def _names(sweep: sweep_mapping.Source, store: Store | None) -> list[str]:
    """Returns the sweeps' names. A text is one, unless it is unknown and looks like a file."""
    if isinstance(sweep, str) and sweep:
        is_file = os.sep in sweep or Path(sweep).suffix.lower() in sweep_file.SUFFIXES
        if not is_file or (store and sweep in sweep_names(store)):
            return [sweep]
    return [file.sweep.name for file in sweep_mapping.load_source(sweep)]


def statuses(sweep: sweep_mapping.Source | None) -> list[Status]:
    """Returns the status of a sweep, of those sweeps of a file that have run, or else of all."""
    store = Store.if_present()
    if sweep is None:
        ledgers = all_ledgers(store) if store else []
    else:
        names, known = _names(sweep, store), sweep_names(store) if store else []
        ledgers = list(map(ledger_of, [name for name in names if name in known] or names[:1]))
    return [status_of(mirrored(ledger)) for ledger in ledgers]
