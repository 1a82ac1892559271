"""An Airflow DAG for each cache config in `$ENGINESWEEP_CONFIGS/neuron-cache`.

Each model is a sweep in a task group of its own, with one mapped trial for each of its entries. The
groups do not depend on each other, so a gated or broken model fails alone.
"""

from collections.abc import Sequence
from pathlib import Path

from airflow.sdk import DAG, TaskGroup

from enginesweep.airflow import trigger, wiring
from enginesweep.airflow.discovery import cache_dag_id, find_sweeps
from enginesweep.formats.sweep_file import SweepFile


def cache_dag(path: Path, files: Sequence[SweepFile]) -> DAG:
    with DAG(
        cache_dag_id(path),
        description=f"Compiles, benchmarks and selects the entries of {path.name}",
        schedule=files[0].sweep.schedule,
        max_active_tasks=sum(map(wiring.tasks_at_once, files)),
        **wiring.DAG_DEFAULTS,
    ) as dag:
        for file in files:
            # A dot separates a group from its tasks.
            group = file.sweep.name.replace(".", "_")
            with TaskGroup(
                group, group_display_name=file.sweep.model, add_suffix_on_collision=True
            ):
                wiring.add_sweep(file)
    trigger.add_form(dag)  # Here a model chooses among those of the file.
    return dag


dags = [cache_dag(path, files) for path, files in find_sweeps("neuron-cache").by_file.items()]
