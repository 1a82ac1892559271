"""Adds to Airflow's UI the Engines page, a tab with a run's report, and links to MLflow.

Every task process loads this file. So it imports nothing that a task would not have anyway, and
the work is imported when the API server first needs it.
"""

import sys
import threading
from typing import Any

from airflow.listeners import hookimpl
from airflow.sdk import BaseOperatorLink, conf
from airflow.sdk.plugins_manager import AirflowPlugin

_PREFIX = "/enginesweep"


class MlflowLink(BaseOperatorLink):
    """Found as the page opens, so a trial that MLflow got only after an outage has it too."""

    name = "MLflow run"

    @property
    def operators(self) -> list[Any]:  # type: ignore[override]
        from airflow.providers.standard.decorators.python import _PythonDecoratedOperator

        return [_PythonDecoratedOperator]

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        from enginesweep.airflow import pages

        return pages.mlflow_run(ti_key.dag_id, ti_key.run_id, ti_key.task_id, ti_key.map_index)


class ReportLink(MlflowLink):
    name = "Trial in the report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        from enginesweep.airflow import pages

        task = ti_key.dag_id, ti_key.run_id, ti_key.task_id, ti_key.map_index
        return (route := pages.trial_in_report(*task)) and _root() + _PREFIX + route


class StoppedRuns:
    """Hears that a person has marked a DAG run as failed or successful."""

    @hookimpl
    def on_dag_run_failed(self, dag_run: Any) -> None:
        # The scheduler calls this too, for runs that have ended by themselves.
        if "airflow.api_fastapi.core_api.routes.public.dag_run" in sys.modules:
            from enginesweep.airflow import pages

            ids = dag_run.dag_id, dag_run.run_id  # The request does not wait for MLflow.
            threading.Thread(target=pages.end_in_mlflow, args=ids, daemon=True).start()

    @hookimpl
    def on_dag_run_success(self, dag_run: Any) -> None:
        self.on_dag_run_failed(dag_run)


async def _pages(scope: Any, receive: Any, send: Any) -> None:
    from enginesweep.airflow import pages

    await pages.app(scope, receive, send)


def _root() -> str:
    """The path under which a proxy serves Airflow."""
    address = conf.get("api", "base_url", fallback="").partition("://")[2]
    return address[address.find("/") :].rstrip("/") if "/" in address else ""


class Plugin(AirflowPlugin):
    name = "enginesweep"
    operator_extra_links = [MlflowLink(), ReportLink()]
    listeners = [StoppedRuns()]
    fastapi_apps = [{"name": "enginesweep", "app": _pages, "url_prefix": _PREFIX}]
    external_views = [
        {
            "name": "Engines",
            "destination": "nav",
            "nav_top_level": True,
            "url_route": "engines",
            "href": _root() + _PREFIX + "/engines",
        },
        {
            "name": "Engine report",
            "destination": "dag_run",
            "url_route": "engine-report",
            "href": _root() + _PREFIX + "/report?dag_id={DAG_ID}&run_id={RUN_ID}",
        },
    ]
