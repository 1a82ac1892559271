"""Notices merged and closed pull requests, and watches production after a promotion.

Each run is one short look, with a task for each queue that promotes.
"""

from datetime import timedelta

from airflow.sdk import DAG

from enginesweep.airflow import service_tasks, wiring
from enginesweep.airflow.discovery import all_sweeps
from enginesweep.airflow.queues import in_airflow

promotes = [file.sweep.promote for file in all_sweeps()]
queues = {promote.queue for promote in promotes if promote.git or promote.watch}
all_queues = sorted(queues | {"cpu"})

with DAG(
    "follow_up",
    description="Follows pull requests, and watches production after a promotion",
    schedule="*/5 * * * *" if queues else None,
    # While it is paused, a bad promotion would stay live and nobody would be told.
    is_paused_upon_creation=False,
    # A queue without workers must not keep the others from their next looks.
    dagrun_timeout=timedelta(hours=1),
    max_active_runs=12 if len(all_queues) > 1 else 1,
    catchup=False,
    tags=wiring.DAG_DEFAULTS["tags"],
) as dag:
    for queue in all_queues:
        # The next look comes soon, so none is retried.
        service_tasks.follow_up.override(
            task_id=f"follow_{queue}", queue=in_airflow(queue), retries=0, max_active_tis_per_dag=1
        )(queue, all_queues)
