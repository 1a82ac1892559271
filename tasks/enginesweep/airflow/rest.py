"""The few calls of a deployed Airflow's REST API that `run --remote` needs."""

import os
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from enginesweep.core.errors import BadInput, Unavailable

_CREDENTIALS = (
    "Set ENGINESWEEP_AIRFLOW_PASSWORD (and ENGINESWEEP_AIRFLOW_USER, if it is not admin), or "
    "ENGINESWEEP_AIRFLOW_TOKEN."
)
_POLL_S = 3
_OUTAGE_S = 1800


class Deployment:
    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise BadInput(f"--remote is '{url}'. Write Airflow's address, as in http://host:8080.")
        self.url, self._token = url.rstrip("/"), os.environ.get("ENGINESWEEP_AIRFLOW_TOKEN")

    def _send(self, method: str, route: str, body: object = None) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            answer = httpx.request(method, self.url + route, json=body, headers=headers, timeout=60)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"Airflow at {self.url} does not answer: {error}") from None
        if answer.is_server_error:
            raise Unavailable(f"Airflow at {self.url} answered HTTP {answer.status_code}.")
        return answer

    def _log_in(self, password: str) -> None:
        user, self._token = os.environ.get("ENGINESWEEP_AIRFLOW_USER") or "admin", None
        answer = self._send("POST", "/auth/token", {"username": user, "password": password})
        self._token = answer.json()["access_token"] if answer.is_success else None

    def call(self, method: str, route: str, body: object = None) -> Any:
        """Returns the answer's JSON, or None if Airflow has no such thing."""
        answer = self._send(method, f"/api/v2{route}", body)
        password = os.environ.get("ENGINESWEEP_AIRFLOW_PASSWORD")
        if answer.status_code in (401, 403) and password:  # A sweep can outlast a token.
            self._log_in(password)
            answer = self._send(method, f"/api/v2{route}", body)
        if answer.status_code in (401, 403):
            raise BadInput(f"Airflow at {self.url} does not let us in. {_CREDENTIALS}")
        if "json" not in answer.headers.get("content-type", ""):
            raise BadInput(f"{self.url} does not answer as Airflow 3 does. Check the address.")
        if answer.is_client_error and answer.status_code != 404:
            raise BadInput(f"Airflow refuses: {answer.json().get('detail')}")
        return answer.json() if answer.is_success else None

    def trigger(self, dag_id: str, conf: Mapping[str, object]) -> str:
        """Returns the route of the new DAG run."""
        route = f"/dags/{quote(dag_id, safe='')}"
        dag = self.call("GET", route)
        if dag is None or dag.get("is_stale"):
            raise BadInput(
                f"Airflow at {self.url} has no DAG '{dag_id}'. Put the sweep file into its config "
                "folder, and see its import errors."
            )
        if dag["is_paused"]:
            raise BadInput(f"'{dag_id}' is paused. Switch it on at {self.url}{route}.")
        started = self.call("POST", f"{route}/dagRuns", {"logical_date": None, "conf": conf})
        return f"{route}/dagRuns/{quote(started['dag_run_id'], safe='')}"

    def wait(self, route: str) -> None:
        answered_s = time.monotonic()
        while True:
            try:
                dag_run, answered_s = self.call("GET", route), time.monotonic()
                if dag_run is None or dag_run["state"] in ("success", "failed"):
                    return
            except Unavailable:
                if time.monotonic() - answered_s > _OUTAGE_S:
                    raise
            time.sleep(_POLL_S)

    def notices(self, route: str) -> list[dict[str, Any]]:
        """Returns what the DAG run's `report` tasks have said: one for each of its sweeps."""
        tasks = self.call("GET", f"{route.partition('/dagRuns')[0]}/tasks")["tasks"]
        reports = [task["task_id"] for task in tasks if task["task_id"].split(".")[-1] == "report"]
        found = [self.call("GET", f"{route}/taskInstances/{r}/xcomEntries/notice") for r in reports]
        return [entry["value"] for entry in found if entry]
