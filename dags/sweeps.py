"""An Airflow DAG for each sweep file in `$ENGINESWEEP_CONFIGS/sweeps`.

plan --> slots_<queue> --> trial_<queue> x N --> select
     --> duels_<queue> --> confirm_<queue> x 0 or 1 --> promote --> report
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Param

from enginesweep.airflow import tasks
from enginesweep.airflow.discovery import dag_id, find_sweeps
from enginesweep.core.digest import digest
from enginesweep.formats.sweep_file import SweepFile, default_name


def sweep_dag(file: SweepFile) -> DAG:
    sweep = file.sweep
    with DAG(
        dag_id(sweep.name),
        description=f"Keeps {sweep.model} on its best engine",
        schedule=sweep.schedule,
        start_date=datetime(2026, 1, 1, tzinfo=UTC),
        catchup=False,
        max_active_runs=1,
        max_active_tasks=sweep.search.parallel * len(sweep.queues) + 1,
        default_args={"queue": "cpu", "retries": 2, "retry_delay": timedelta(seconds=5)},
        tags={"enginesweep"},
        params={
            "model": Param(None, "A Hub id, optionally id@revision.", type=["null", "string"]),
            "max_trials": Param(None, "This run's budget.", type=["null", "integer"], minimum=1),
            "run": Param(
                None,
                "The id of an unfinished run, to resume it.",
                type=["null", "string"],
                pattern=r"^\d{8}-\d{6}-[0-9a-f]{6}$",
            ),
        },
    ) as dag:
        # A task's result is an XComArg here, and the value itself in the task that gets it.
        run: Any = tasks.plan(str(file.source.path))
        selected = tasks.select(run)
        promoted = tasks.promote.override(queue=sweep.promote.queue)(run)
        for queue in sweep.queues:
            slots = tasks.slots.override(task_id=f"slots_{queue}")(run, queue)
            trial = tasks.trial.override(
                task_id=f"trial_{queue}",
                queue=queue,
                max_active_tis_per_dagrun=sweep.search.parallel,
            )
            trial.partial(reference=run, queue_name=queue).expand(slot=slots) >> selected
            duels = selected >> tasks.duels.override(task_id=f"duels_{queue}")(run, queue)
            confirm = tasks.confirm.override(task_id=f"confirm_{queue}", queue=queue)
            confirm.partial(reference=run).expand(duel=duels) >> promoted
        promoted >> tasks.report(run)
    return dag


def broken_dag(path: Path, message: str) -> DAG:
    """Raising would take the other sweeps down, and silence would hide that a nightly has ended."""
    name = f"broken_{default_name(path)}_{digest(str(path))[:6]}"
    with DAG(name, schedule=None, description=message, tags={"enginesweep", "broken"}) as dag:
        tasks.broken.override(queue="cpu")(f"{{% raw %}}{message}{{% endraw %}}")
    return dag


sweep_files, broken_files = find_sweeps()
dags = [*map(sweep_dag, sweep_files), *(broken_dag(*pair) for pair in broken_files.items())]
