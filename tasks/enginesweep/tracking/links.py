"""Addresses in MLflow's UI. They come from the store's notes, so MLflow is not even imported."""

import os
import re

from enginesweep.core.records.pins import Link
from enginesweep.host import settings
from enginesweep.store.runs import Run
from enginesweep.tracking import service

URL_VARIABLE = "ENGINESWEEP_MLFLOW_URL"
"""Where browsers reach MLflow, if not where the workers do."""


def notes_of(sweep: str) -> str:
    return f"sweeps/{sweep}/mlflow"


def page(server: str, route: str = "experiments") -> str:
    """Returns a page of a server's UI, with the menu for runs. The default one is for traces."""
    return f"{server.rstrip('/')}/#/{route}?workflowType=machine_learning"


def address(experiment: str, run: str | None = None) -> str | None:
    """Returns an experiment's or a run's address, or None if the server's is unknown."""
    uri = settings.tracking_uri()
    # A URI such as databricks://team names a profile, whose host only Databricks' client knows.
    host = os.environ.get("DATABRICKS_HOST", "") if uri == "databricks" else uri
    base = os.environ.get(URL_VARIABLE) or host
    if not base.startswith(("http://", "https://")):
        return None
    base = re.sub(r"(?<=://)[^/]*@", "", base).rstrip("/")
    if service.is_databricks(uri):
        return f"{base}/ml/experiments/{experiment}" + (f"/runs/{run}" if run else "")
    return page(base, f"experiments/{experiment}/runs" + (f"/{run}" if run else ""))


def of_run(run: Run, trial: int | None = None) -> str | None:
    """Returns the address of a run or one of its trials, or None while MLflow lacks it."""
    store, notes, found = run.store, notes_of(run.sweep), []
    record = f"{run.id}/{trial}" if trial else run.id
    for identity in store.folders(notes):
        experiment = store.read(f"{notes}/{identity}/experiment.json", Link)
        link = store.read(f"{notes}/{identity}/runs/{record}.json", Link)
        if experiment and link:
            found.append((experiment.created_at, experiment.id, link.id))
    # Several MLflows may have had this store. The last to meet it is the one in use.
    return address(*max(found)[1:]) if found else None
