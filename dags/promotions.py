"""The Airflow DAG in which proposals wait for a person. A sweep's run starts it.

approval --> route --> apply_<queue>
withdraw_if_void
"""

from airflow.sdk import DAG, Param

from enginesweep.airflow import approval, wiring, withdrawal
from enginesweep.airflow.discovery import all_sweeps
from enginesweep.airflow.queues import in_airflow
from enginesweep.core.fields import NAME_PATTERN

queues = {"cpu"} | {file.sweep.promote.queue for file in all_sweeps()}

with DAG(
    approval.DAG_ID,
    description="Asks for approval of a sweep's proposal, and applies it",
    schedule=None,
    # It has no schedule, and while it is paused nobody would be asked.
    is_paused_upon_creation=False,
    params={
        "sweep": Param("name", "The sweep's name.", type="string", pattern=NAME_PATTERN),
        "run": Param("id", "The run that made the proposal.", type="string", pattern=NAME_PATTERN),
    },
    max_active_runs=256,  # Each waiting proposal is a run.
    default_args=wiring.DAG_DEFAULTS["default_args"],
    tags=wiring.DAG_DEFAULTS["tags"],
) as dag:
    asked = approval.Approval(task_id=withdrawal.APPROVAL, ignore_downstream_trigger_rules=True)
    approval.withdraw_if_void()
    routed = asked >> approval.route()
    for queue in sorted(queues):
        apply = approval.apply.override(task_id=approval.apply_id(queue), queue=in_airflow(queue))
        routed >> apply(asked.output)
