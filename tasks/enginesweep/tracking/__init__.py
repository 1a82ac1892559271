"""Copies the store into MLflow. The only importer of MLflow.

Nothing is ever read back, so a measurement never depends on MLflow. What could not be logged is
logged by the next call, and nothing is logged twice.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from enginesweep.core.records import Trial
from enginesweep.host import settings
from enginesweep.host.secrets import redact
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


@contextmanager
def _surviving_outages() -> Iterator[None]:
    # MLflow reads these as it is imported or called. By default it waits for minutes in an outage.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    try:
        yield
    # MLflow lets through the errors of requests, SQLAlchemy and each artifact store.
    except Exception as error:
        log.debug("MLflow failed", exc_info=True)
        where, why = redact(settings.tracking_uri()), redact(" ".join(str(error).split()))[:300]
        log.warning(
            "MLflow at %s failed. Results are safe, and the next run logs them. %s", where, why
        )


def log_progress(run: Run, trial: Trial | None = None) -> None:
    """The run's parent, and a trial that has just ended."""
    with _surviving_outages():
        from enginesweep.tracking.experiment import Experiment

        experiment = Experiment.open(run.store, run.sweep)
        experiment.log_trials(run, [trial] if trial else [])


def catch_up(store: Store, sweep: str) -> None:
    """All that MLflow lacks of a sweep: runs, trials, decisions, and the champion's alias."""
    with _surviving_outages():
        from enginesweep.tracking.experiment import Experiment

        Experiment.open(store, sweep).catch_up()
