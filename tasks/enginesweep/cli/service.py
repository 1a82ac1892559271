"""The commands that set up, start and tidy a deployment. Each returns its exit status."""

import json
import shlex
from pathlib import Path
from typing import Any

from enginesweep.cli import terminal
from enginesweep.core.errors import BadInput
from enginesweep.host import disk, settings
from enginesweep.host.secrets import redact
from enginesweep.steps import pruning, scaffold
from enginesweep.store.objects import Store


def init(folder: str) -> int:
    with terminal.command(as_json=False):
        made = scaffold.init(Path(folder))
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


def up(folder: str | None, airflow_port: int | None, mlflow_port: int | None) -> int:
    from enginesweep.airflow import local_service

    with terminal.command(as_json=False), terminal.progress():
        configs = settings.absolute(folder, "The folder") if folder else settings.configs()
        if not any((configs / name).is_dir() for name in ("sweeps", "neuron-cache")):
            raise BadInput(f"{configs} has no folder 'sweeps'. Run: enginesweep init {configs}")
        store = Store()
        store.names("sweeps")  # A store that refuses us should say so now, and not at night.
        with local_service.running(configs, airflow_port, mlflow_port) as service:
            password = json.loads(service.password_file.read_bytes())[local_service.USER]
            # Not into a log file or a CI transcript.
            shown = password if terminal.console().is_terminal else f"in {service.password_file}"
            terminal.console().print(
                f"Airflow  {service.airflow_url}  (user {local_service.USER}, password {shown})\n"
                f"MLflow   {redact(service.mlflow_url)}\n"
                f"Configs  {configs}\nStore    {store.location}\nLogs     {service.logs}\n"
                "DAGs start paused: switch one on in Airflow to run it. Ctrl-C stops all."
            )
            service.wait()
    return 0


def _holding_as_json(holding: pruning.Holding) -> dict[str, Any]:
    engine = holding.engine
    described = {"key": engine.key, "model": engine.inputs.get("model")}
    use = {"used_at": holding.used_at, "spared_as": holding.spared_as}
    return described | {"size_bytes": engine.size_bytes} | use


def prune(quota: str | None, keep_rollbacks: int | None, *, dry_run: bool, as_json: bool) -> int:
    with terminal.command(as_json=as_json), terminal.progress():
        quota_bytes = disk.parse_size(quota, "--quota") if quota else settings.quota_bytes()
        depth = pruning.KEEP_ROLLBACKS if keep_rollbacks is None else keep_rollbacks
        done = pruning.prune(Store(), quota_bytes, depth, dry_run=dry_run)
    if as_json:
        sizes = {
            name: getattr(done, name) for name in ("quota_bytes", "before_bytes", "after_bytes")
        }
        removed, kept = (list(map(_holding_as_json, some)) for some in (done.removed, done.kept))
        terminal.print_json(sizes | {"dry_run": dry_run, "removed": removed, "kept": kept})
    else:
        console = terminal.console()
        verbs = [(holding, "would go" if dry_run else "removed") for holding in done.removed]
        verbs += [(held, f"spared: {held.spared_as}") for held in done.kept if held.spared_as]
        for holding, verb in verbs:
            engine, size = holding.engine, disk.size_text(holding.engine.size_bytes)
            console.print(f"{engine.key}  {size:>9}  {engine.inputs.get('model')}  {verb}")
        console.print(f"{'Dry run. ' if dry_run else ''}{done.summary}")
    return 1 if done.is_over_quota else 0
