"""`enginesweep run --remote`: triggers a sweep on a deployed Airflow, and waits for its end."""

import logging
import re
from typing import Any

from enginesweep.airflow import discovery
from enginesweep.airflow.rest import Deployment
from enginesweep.cli import terminal
from enginesweep.core.errors import BadInput, EnginesweepError
from enginesweep.core.fields import NAME_PATTERN
from enginesweep.formats import sweep_file
from enginesweep.report import results as results_report
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


def _dag_ids(file: str, model: str | None) -> list[str]:
    """Returns the DAGs to trigger. A name will do, since the deployment has its own file."""
    try:
        path = sweep_file.locate(file)
    except BadInput:
        if not re.fullmatch(NAME_PATTERN, file) or file.lower().endswith(sweep_file.SUFFIXES):
            raise
        return [discovery.dag_id(file)]
    if "neuron-cache" in path.absolute().parts:
        return [discovery.cache_dag_id(path)]
    files = sweep_file.of_model(sweep_file.load_all(path), model)
    return [discovery.dag_id(one.sweep.name) for one in files]


def _results(notice: dict[str, Any]) -> results_report.Results | None:
    """Returns the run's results, or None if this machine lacks the deployment's store."""
    store = Store.if_present()
    run = store and notice["run"] and Run(store, notice["sweep"], notice["run"])
    outcome = run.outcome() if run else None
    return results_report.Results(run, outcome, None) if run and outcome else None


def _as_json(notice: dict[str, Any]) -> dict[str, Any]:
    if results := _results(notice):
        return results_report.as_json(results) | {"url": notice["url"]}
    known = {name: notice[name] for name in ("model", "commit", "run", "reason", "url")}
    error = notice["reason"] if notice["status"] == "broken" else None
    ended = {"decision": notice["decision"] or "no_winner", "error": error}
    warning = "The trials are not listed: ENGINESWEEP_STORE is not the deployment's store."
    unknown = {"winner": None, "trials": [], "warnings": [warning] if notice["run"] else []}
    return {"name": notice["sweep"]} | known | ended | unknown


def run(file: str, url: str, model: str | None, max_trials: int | None, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        deployment, dag_ids = Deployment(url), _dag_ids(file, model)
        conf = {
            key: value for key, value in {"model": model, "max_trials": max_trials}.items() if value
        }
        routes, notices = [deployment.trigger(dag_id, conf) for dag_id in dag_ids], []
        for route in routes:
            page = deployment.url + route.replace("/dagRuns/", "/runs/")
            log.info("Waiting for %s. It goes on if you stop this command.", page)
            deployment.wait(route)
            if not (said := deployment.notices(route)):
                raise EnginesweepError(f"The run was stopped before its report. See {page}.")
            notices += said
        if as_json:
            terminal.print_json({"sweeps": list(map(_as_json, notices))})
        for notice in () if as_json else notices:
            if results := _results(notice):
                results_report.show(results, terminal.console())
            else:
                terminal.console().print(notice["text"])
    return 1 if any(notice["status"] == "broken" for notice in notices) else 0
