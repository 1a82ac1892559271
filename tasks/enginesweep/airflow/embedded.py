"""Runs a sweep's DAG on this machine, in a child process with a private Airflow database.

Beside a scheduler on one database, `dag.test()` runs tasks twice; and it survives SIGINT and
SIGTERM, so that a cancelled run could promote. Hence the private copy and the child. This module is
the supervising side, and does not import Airflow.
"""

import importlib.metadata
import json
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from enginesweep.airflow.discovery import ONLY_FILE_VARIABLE, RUNS_VARIABLE, as_only_file
from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.host import settings
from enginesweep.host.locks import locked
from enginesweep.host.processes import children, ownership

log = logging.getLogger(__name__)

AIRFLOW = (sys.executable, "-P", "-m", "airflow")
# A stopped run has to put back the server configs if it was in the middle of a promotion.
_STOP_DEADLINE_S = 30


def airflow_settings(folder: Path) -> dict[str, str]:
    """Returns a private Airflow's variables, with the user's connections, which sweeps name."""
    connections = {k: v for k, v in os.environ.items() if k.startswith("AIRFLOW_CONN_")}
    return connections | {
        "AIRFLOW_HOME": str(settings.plain_path(folder)),
        "AIRFLOW__CORE__DAGS_FOLDER": str(settings.bundled("dags")),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
    }


def empty_database() -> Path:
    """Returns a migrated database. It is kept, since even an empty migration takes seconds."""
    version = importlib.metadata.version("apache-airflow-core")
    template = settings.cache() / "airflow" / f"{version}.db"
    with locked(template.with_suffix(".lock"), waiting_for="Airflow's set-up", timeout_s=900):
        if not template.exists():
            log.info("Setting up Airflow %s (once)", version)
            with ownership.scratch() as folder:
                arguments = [*AIRFLOW, "db", "migrate"]
                try:
                    children.run(
                        children.Command(arguments, airflow_settings(folder), folder=folder), 900
                    )
                except TrialFailure as error:
                    raise Unavailable(
                        f"Could not set up Airflow: {error}\n{error.log_tail}"
                    ) from None
                draft = template.with_suffix(".draft")
                draft.unlink(missing_ok=True)
                with closing(sqlite3.connect(folder / "airflow.db")) as database:
                    database.execute("VACUUM INTO ?", [str(draft)])
                draft.replace(template)
    return template


def run_dag(file: SweepFile, runs: Mapping[str, str], log_file: Path) -> int:
    """Carries out the planned runs of a file's sweeps, and returns the child's exit status.

    Its progress arrives as records of our own loggers.
    If an exception such as KeyboardInterrupt ends the wait, the child and its children are stopped.
    """
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with ownership.scratch() as folder, log_file.open("ab") as output:
        shutil.copyfile(empty_database(), folder / "airflow.db")
        # The user's own Airflow settings may point at a production database.
        env = {k: v for k, v in os.environ.items() if not k.lstrip("_").startswith("AIRFLOW")}
        env |= airflow_settings(folder) | {RUNS_VARIABLE: json.dumps(dict(runs))}
        env[ONLY_FILE_VARIABLE] = str(as_only_file(file, folder))
        dag_file = "neuron_cache.py" if file.kind == "neuron-cache" else "sweeps.py"
        env |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONUNBUFFERED": "1"}
        reader, writer = os.pipe()
        process = subprocess.Popen(
            # -P, so that a folder called `airflow` or `mlflow` in the user's cwd is not imported.
            [sys.executable, "-P", "-m", f"{__package__}.in_process", dag_file, str(writer)],
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            pass_fds=[writer],
            start_new_session=True,
        )
        os.close(writer)
        try:
            with open(reader, encoding="utf-8") as progress:
                for line in progress:
                    log.log(*json.loads(line))
        finally:
            _stop(process)
    return process.returncode


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Stops the child by closing its input, which the kernel also does if we are killed."""
    try:
        process.communicate(timeout=_STOP_DEADLINE_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    ownership.reap_orphans()
