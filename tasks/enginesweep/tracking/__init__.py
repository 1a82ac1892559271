"""Copies the store into MLflow. The only importer of MLflow.

Nothing is ever read back, so a measurement never depends on MLflow. What could not be logged is
logged by the next call, and nothing is logged twice.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.core.records.run import Trial
from enginesweep.core.result_rows import Row
from enginesweep.host import settings
from enginesweep.host.secrets import redact
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

if TYPE_CHECKING:
    from enginesweep.selection.comparison import Comparison
    from enginesweep.tracking.imports import Imported

log = logging.getLogger(__name__)


def configure_client() -> None:
    """Sets the variables that MLflow reads as it is imported or called, unless the user has."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # Or an outage takes minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # It spoils --json.


@contextmanager
def _reaching_mlflow(consequence: str) -> Iterator[None]:
    configure_client()
    try:
        yield
    except BadInput as error:  # No outage, so waiting for the next run would not help.
        where = redact(settings.tracking_uri())
        raise Unavailable(f"Nothing is logged to MLflow at {where}. {error}") from None
    # MLflow lets through the errors of requests, SQLAlchemy and each artifact store.
    except Exception as error:
        log.debug("MLflow failed", exc_info=True)
        where, why = redact(settings.tracking_uri()), redact(" ".join(str(error).split()))[:300]
        raise Unavailable(f"MLflow at {where} failed. {consequence} {why}") from None


@contextmanager
def _surviving_outages(
    consequence: str = "Results are safe, and the next run logs them.",
) -> Iterator[None]:
    try:
        with _reaching_mlflow(consequence):
            yield
    except Unavailable as error:
        log.warning("%s", error)


def log_progress(run: Run, trial: Trial | None = None) -> None:
    """Logs a trial that has just ended, or else that the run has begun or is resumed."""
    with _surviving_outages():
        from enginesweep.tracking import sweeps

        experiment = sweeps.open_experiment(run.store, run.sweep)
        parent = sweeps.log_trials(experiment, run, [trial] if trial else [])
        if not trial and not run.outcome():
            experiment.reopen(parent)


def log_stopped(run: Run) -> None:
    """Ends a run in MLflow whose tasks have been stopped. Without an outcome, it is KILLED."""
    with _surviving_outages("The run stays open there until a later one ends."):
        from enginesweep.tracking import links, sweeps

        if run.store.folders(links.notes_of(run.sweep)):  # Else MLflow has nothing to end.
            sweeps.log_stopped(sweeps.open_experiment(run.store, run.sweep), run)


def catch_up(store: Store, sweep: str, ending: str | None = None) -> None:
    """Logs all that MLflow lacks of a sweep: runs, trials, reports, and the champion's alias.

    `ending` is the id of a run that has just ended, which may be an old one that was resumed.
    """
    with _surviving_outages():
        from enginesweep.tracking import sweeps

        sweeps.catch_up(sweeps.open_experiment(store, sweep), ending)


def log_rows(store: Store, experiment: str, sheets: Sequence[Sequence[Row]]) -> "Imported":
    """Logs the rows of sheets. That is the whole job here, so an outage raises."""
    with _reaching_mlflow("Import again: it goes on where it stopped."):
        from enginesweep.tracking import imports

        return imports.log_rows(store, experiment, sheets)


def log_comparison(store: Store, experiment: str, comparison: "Comparison", page: str) -> None:
    with _surviving_outages("The report is written, but not logged."):
        from enginesweep.tracking import imports

        address = imports.log_comparison(store, experiment, comparison, page)
        log.info("Logged to MLflow: %s", address or f"the experiment '{experiment}'")
