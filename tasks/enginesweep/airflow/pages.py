"""What the plugin serves in Airflow's API server: the Engines page, reports and links to MLflow."""

import html
import logging
import re
from typing import Any
from urllib.parse import urlencode

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.models.dagrun import DagRun
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from fastapi import BackgroundTasks, Depends, FastAPI
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from enginesweep import tracking
from enginesweep.airflow import slots, sweep_access, withdrawal
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.fields import NAME_PATTERN
from enginesweep.host.secrets import redact
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, run_ids, sweep_names
from enginesweep.tracking import links

log = logging.getLogger(__name__)

_TRIAL_TASK = re.compile(r"(?P<group>.*?\.)??trial_(?P<queue>.+)")
# The page is on Airflow's origin. In a sandbox it has none, and cannot act as the user.
_SANDBOX = {"Content-Security-Policy": "sandbox allow-scripts allow-downloads"}
# A link from a sandbox would come without the login's cookie. So this page has no scripts instead.
_NO_SCRIPTS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}

app = FastAPI(openapi_url=None)


def _runs(dag_id: str, run_id: str) -> dict[str, Run]:
    """Returns a DAG run's runs by task group prefix. An approval has its proposal's run."""
    query = select(XComModel.task_id, XComModel.value).where(
        XComModel.dag_id == dag_id, XComModel.run_id == run_id, sweep_access.IS_PLAN_RESULT
    )
    with create_session() as session:
        references: list[Any] = list(session.execute(query).all())
        if dag_id == withdrawal.DAG_ID:
            asked = select(DagRun.conf).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id)
            references = [("plan", session.scalar(asked))]
    runs = {}
    for task_id, value in references:
        names = [value.get(key) for key in ("sweep", "run")] if isinstance(value, dict) else [None]
        if all(isinstance(name, str) and re.fullmatch(NAME_PATTERN, name) for name in names):
            runs[task_id.removesuffix("plan")] = Run(Store(), *map(str, names))
    return runs


def mlflow_run(dag_id: str, run_id: str, task_id: str, slot: int) -> str:
    """Returns a trial task's address in MLflow, or nothing while MLflow lacks the trial."""
    if not (task := _TRIAL_TASK.fullmatch(task_id)):
        return ""
    try:
        run = _runs(dag_id, run_id).get(task["group"] or "")
        if run and (measured := slots.measured_in(run, task["queue"], slot)):
            return links.of_run(*measured) or ""
    except EnginesweepError as error:  # It must not take the task's page down.
        log.warning("No link to MLflow: %s", redact(str(error)))
    return ""


def trial_in_report(dag_id: str, run_id: str, task_id: str, slot: int) -> str:
    """Returns the route of a trial task's row in the report, or nothing for any other task."""
    if not (task := _TRIAL_TASK.fullmatch(task_id)):
        return ""
    try:
        if run := _runs(dag_id, run_id).get(group := task["group"] or ""):
            number = slots.number_in(run, task["queue"], slot)
            query = urlencode({"dag_id": dag_id, "run_id": run_id, "group": group})
            return f"/report?{query}" + (f"#trial-{number}" if number else "")
    except EnginesweepError as error:
        log.warning("No link to the report: %s", redact(str(error)))
    return ""


def end_in_mlflow(dag_id: str, run_id: str) -> None:
    """Ends the runs of a DAG run that a person has stopped, since no task is left to do that."""
    try:
        for run in _runs(dag_id, run_id).values() if dag_id != withdrawal.DAG_ID else ():
            tracking.log_stopped(run)
    except EnginesweepError as error:
        log.warning("The stopped run stays open in MLflow: %s", redact(str(error)))


def _message_page(markup: str, status: int = 200) -> HTMLResponse:
    style = "font: 15px/1.8 system-ui, sans-serif; padding: 16px"
    head = '<meta name="color-scheme" content="light dark">'
    return HTMLResponse(f'<!doctype html>{head}<body style="{style}">{markup}</body>', status)


@app.get("/report", dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.RUN))])
def report(
    dag_id: str, run_id: str, sweep: str | None = None, group: str | None = None
) -> HTMLResponse:
    """Serves a run's report to those who may read the DAG's runs, also before its end."""
    from enginesweep.steps.publish import task as publish_task

    try:
        runs = {
            own: run
            for own, run in sorted(_runs(dag_id, run_id).items())
            if sweep in (None, run.sweep) and group in (None, own)
        }
        if len(runs) > 1:  # By group, since a DAG may have one sweep twice.
            query = {"dag_id": dag_id, "run_id": run_id}
            items = (
                f'<li><a href="?{html.escape(urlencode(query | {"group": own}))}">'
                f"{html.escape(own.rstrip('.'))}</a></li>"
                for own in runs
            )
            return _message_page(f"This run has a report for each sweep:<ul>{''.join(items)}</ul>")
        if (run := next(iter(runs.values()), None)) is None or not run.exists():
            return _message_page("There is no report: this run has not planned a sweep.", 404)
        return HTMLResponse(publish_task.current_page(run), headers=_SANDBOX)
    except EnginesweepError as error:
        return _message_page(html.escape(redact(str(error))), 503)


@app.get("/engines")
def engines(user: GetUserDep, background: BackgroundTasks) -> HTMLResponse:
    """Serves the Engines page, with the sweeps whose DAGs the user may read."""
    from enginesweep.report import engines_page
    from enginesweep.steps.promote import overview

    try:
        store = Store.if_present()
        access = sweep_access.of(user, sweep_names(store) if store else [])
        found = overview.of(store, list(access.dags)) if store else engines_page.Overview()
    except EnginesweepError as error:
        return _message_page(html.escape(redact(str(error))), 503)
    if store and (behind := [one.sweep for one in found.sweeps if one.tuning.uncounted_runs]):
        background.add_task(overview.count_all_runs, store, behind)
    return HTMLResponse(engines_page.page(found, access.never_run), headers=_NO_SCRIPTS)


@app.get("/sweep-report")
def sweep_report(user: GetUserDep, sweep: str, run: str) -> HTMLResponse:
    """Serves the reports that the Engines page links to, also of runs from the command line."""
    from enginesweep.steps.publish import task as publish_task

    try:
        store = Store.if_present()
        is_known = store and sweep in sweep_names(store) and run in run_ids(store, sweep)
        if not (store and is_known and sweep_access.may_read_runs(user, sweep)):
            return _message_page("There is no such report, or you may not read it.", 404)
        return HTMLResponse(publish_task.current_page(Run(store, sweep, run)), headers=_SANDBOX)
    except EnginesweepError as error:
        return _message_page(html.escape(redact(str(error))), 503)
