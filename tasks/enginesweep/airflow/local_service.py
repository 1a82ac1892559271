"""Airflow and MLflow with their UIs on this machine, for `enginesweep up`.

`airflow standalone` opens log servers on every interface, so the components are started one by
one. This module supervises them, and does not import Airflow.
"""

import importlib.metadata
import importlib.util
import json
import logging
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from enginesweep.airflow import embedded
from enginesweep.core.errors import BadInput, EnginesweepError, Unavailable
from enginesweep.host import http, settings
from enginesweep.host.files import write_atomically
from enginesweep.host.locks import locked
from enginesweep.host.processes import children, ownership, ports
from enginesweep.host.processes.children import Child, Command
from enginesweep.host.processes.ports import LOOPBACK
from enginesweep.tracking.links import URL_VARIABLE
from enginesweep.tracking.service import is_served, opening_database

log = logging.getLogger(__name__)

USER = "admin"
_START_DEADLINE_S = 600
_TWO_WEEKS_S = 14 * 24 * 3600


@dataclass(frozen=True)
class Service:
    airflow_url: str
    mlflow_url: str
    password_file: Path
    logs: Path
    components: Mapping[str, Child]

    def require_running(self) -> None:
        for name, child in self.components.items():
            if (status := child.exit_status()) is not None:
                raise EnginesweepError(f"{name} has ended: {child.death(status)}\nSee {self.logs}.")

    def await_ready(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_DEADLINE_S
        while not is_ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise Unavailable(f"Not ready after {_START_DEADLINE_S} s. See {self.logs}.")
            time.sleep(0.5)

    def wait(self) -> None:
        """Returns only by an exception: a signal's, or that of a component which has ended."""
        while True:
            self.require_running()
            time.sleep(1)


def _secret_file(path: Path, content: object) -> Path:
    if not path.exists():
        write_atomically(path, json.dumps(content).encode())
    return path


def _airflow_env(folder: Path, url: str, password_file: Path) -> dict[str, str]:
    made = {name: secrets.token_hex(64) for name in ("jwt", "api")}
    keys = json.loads(_secret_file(folder / "keys.json", made).read_bytes())
    return embedded.airflow_settings(folder) | {
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__CORE__PARALLELISM": "4",  # Each is a process, and SQLite has one writer.
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "True",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(
            settings.plain_path(password_file)
        ),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__API__SECRET_KEY": keys["api"],
        "AIRFLOW__API_AUTH__JWT_SECRET": keys["jwt"],
        # Parsing shares the cores with measurements.
        "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "90",
        "AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS": "60",  # A build can starve the API server.
        "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": str(_TWO_WEEKS_S),
    }


def _port(wanted: int | None, usual: int, flag: str, of_the_other: int | None) -> int:
    if (port := wanted or usual) != of_the_other and ports.is_free(port):
        return port
    if wanted:
        raise BadInput(f"{flag}: port {wanted} is taken. Choose another, or leave the flag out.")
    return ports.free_port()


def _answer(url: str) -> bytes | None:
    with suppress(httpx.HTTPError), http.client(5, use_proxy=False) as client:
        return client.get(url).raise_for_status().content
    return None


def _airflow_is_ready(url: str) -> bool:
    health = json.loads(_answer(f"{url}/api/v2/monitor/health") or "{}")
    parts = ("metadatabase", "scheduler", "dag_processor", "triggerer")
    return all(health.get(part, {}).get("status") == "healthy" for part in parts)


def _migrate(folder: Path, env: Mapping[str, str]) -> None:
    template, stamp = embedded.empty_database(), folder / "migrated"
    if not (folder / "airflow.db").exists():
        shutil.copyfile(template, folder / "airflow.db.draft")
        (folder / "airflow.db.draft").replace(folder / "airflow.db")
    elif not stamp.exists() or stamp.read_text() != template.stem:
        log.info("Migrating Airflow's database to %s", template.stem)
        children.run(Command([*embedded.AIRFLOW, "db", "migrate"], env), 900)
    stamp.write_text(template.stem)


def _mlflow_server(port: int) -> Command:
    if importlib.util.find_spec("flask") is None or importlib.util.find_spec("pyarrow") is None:
        release = importlib.metadata.version("mlflow-skinny")
        raise BadInput(
            f"MLflow's UI is not installed. Add it with 'pip install mlflow=={release}' "
            "(in a checkout: 'make up'), or set MLFLOW_TRACKING_URI to a server."
        )
    (settings.home() / "mlflow").mkdir(exist_ok=True)
    arguments = [sys.executable, "-P", "-m", "mlflow", "server", "--host", LOOPBACK]
    arguments += ["--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    arguments += ["--backend-store-uri", settings.tracking_uri()]
    arguments += ["--default-artifact-root", (settings.home() / "mlflow/artifacts").as_uri()]
    env = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Command(arguments, env, folder=settings.home())


@contextmanager
def running(configs: Path, airflow_port: int | None, mlflow_port: int | None) -> Iterator[Service]:
    """Enters once both UIs answer, and leaves no process behind."""
    folder, logs = settings.home() / "airflow", settings.home() / "logs" / "up"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    logs.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / "up.lock", waiting_for="'up'", timeout_s=0))
        except Unavailable:
            raise BadInput(f"'enginesweep up' is already running on {settings.home()}.") from None
        ownership.reap_orphans()  # Of an `up` that was killed, which would still hold the ports.
        stack.callback(ownership.reap_orphans)  # Of the tasks that are about to be ended.

        airflow_port = _port(airflow_port, 8080, "--airflow-port", mlflow_port)
        airflow_url, mlflow_url = f"http://{LOOPBACK}:{airflow_port}", settings.tracking_uri()
        commands = {}
        if not is_served(mlflow_url):
            mlflow_port = _port(mlflow_port, 5000, "--mlflow-port", airflow_port)
            mlflow_url = f"http://{LOOPBACK}:{mlflow_port}"
            commands["mlflow"] = _mlflow_server(mlflow_port)
        passwords = _secret_file(folder / "passwords.json", {USER: secrets.token_urlsafe(18)})
        env = _airflow_env(folder, airflow_url, passwords) | settings.for_tasks(configs)
        if "mlflow" in commands:
            env[URL_VARIABLE] = mlflow_url
        _migrate(folder, env)
        for name, *flags in (
            ["api-server", "--host", LOOPBACK, "--port", str(airflow_port), "--workers", "1"],
            ["dag-processor"],
            ["scheduler", "--skip-serve-logs"],
            # No task of ours defers. But without one, Airflow's first page shows a fault.
            ["triggerer", "--skip-serve-logs"],
        ):
            commands[name] = Command([*embedded.AIRFLOW, name, *flags], env, folder=folder)

        log.info("Starting %s", ", ".join(commands))
        components: dict[str, Child] = {}
        service = Service(airflow_url, mlflow_url, passwords, logs, components)

        def start(name: str) -> None:
            child = children.running(commands.pop(name), output_file=logs / f"{name}.log")
            components[name] = stack.enter_context(child)

        for name in [name for name in commands if name != "mlflow"]:
            start(name)
        if "mlflow" in commands:
            with opening_database():  # The server creates it, if no run has.
                start("mlflow")
                service.await_ready(lambda: _answer(f"{mlflow_url}/health"))
        service.await_ready(lambda: _airflow_is_ready(airflow_url))
        yield service
