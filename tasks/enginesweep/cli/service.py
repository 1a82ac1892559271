"""The commands that set up and start a deployment. Each returns its exit status."""

import json
import shlex
from pathlib import Path

from enginesweep.cli import terminal
from enginesweep.core.errors import BadInput
from enginesweep.host import settings
from enginesweep.host.secrets import redact
from enginesweep.steps.upkeep import init_folder
from enginesweep.store.objects import Store
from enginesweep.tracking import links


def init(folder: str) -> int:
    with terminal.command(as_json=False):
        made = init_folder.init(Path(folder))
    console, there = terminal.console(), shlex.quote(folder)
    for verb, names in (("Wrote", made.written), ("Kept", made.kept)):
        if names:
            console.print(f"{verb} {', '.join(names)} in {made.folder}")
    console.print(
        f"\nPut your sweep files into {Path(folder, 'sweeps')}. So that all commands find them:\n"
        f"  export ENGINESWEEP_CONFIGS={shlex.quote(str(made.folder))}\n"
        "Start Airflow and MLflow:\n"
        f"  enginesweep up {there}\n"
        "or, with Celery workers (log in as admin, with ADMIN_PASSWORD of .env):\n"
        f"  cd {there} && docker compose up --build --detach"
    )
    return 0


def _mlflow(uri: str) -> str:
    is_web = uri.startswith(("http://", "https://"))
    return f"{links.page(uri)}  (tracking URI {uri})" if is_web else uri


def up(folder: str | None, airflow_port: int | None, mlflow_port: int | None) -> int:
    from enginesweep.airflow import local_service
    from enginesweep.formats import sweep_file

    with terminal.command(as_json=False), terminal.progress():
        configs = settings.absolute(folder, "The folder") if folder else settings.configs()
        if not any((configs / name).is_dir() for name in sweep_file.FOLDERS):
            raise BadInput(f"{configs} has no folder 'sweeps'. Run: enginesweep init {configs}")
        store = Store()
        store.names("sweeps")  # A store that refuses us should say so now, and not at night.
        with local_service.running(configs, airflow_port, mlflow_port) as service:
            password = json.loads(service.password_file.read_bytes())[local_service.USER]
            # Not into a log file or a CI transcript.
            shown = password if terminal.console().is_terminal else f"in {service.password_file}"
            terminal.console().print(
                f"Airflow  {service.airflow_url}  (user {local_service.USER}, password {shown})\n"
                f"MLflow   {_mlflow(redact(service.mlflow_url))}\n"
                f"Configs  {configs}\nStore    {store.location}\nLogs     {service.logs}\n"
                "DAGs start paused: switch one on in Airflow to run it. Ctrl-C stops all."
            )
            service.wait()
    return 0
