"""Takes a proposal that has become void out of Airflow's Required Actions.

A sweep's next run does so at once. A command such as `promote` cannot reach Airflow, so a task
beside each waiting approval also looks at the store now and then.
"""

import itertools
import logging
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import comms, task_runner

if TYPE_CHECKING:
    from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

DAG_ID, APPROVAL, WITHDRAW = "promotions", "approval", "withdraw_if_void"
WAITING = "awaiting_input"
_EARLIER_RUNS = 8
_SHORTEST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=30), timedelta(minutes=5)


def dag_run_id(run: "Run") -> str:
    """Returns the id of a proposal's run of `promotions`. It is fixed, so a retry asks once."""
    return f"{run.sweep}__{run.id}"


def approval_states(dag_run_ids: list[str]) -> dict[str, str | None]:
    ti = get_current_context()["ti"]
    found = ti.get_task_states(dag_id=DAG_ID, task_ids=[APPROVAL], run_ids=dag_run_ids)
    return {name: states.get(APPROVAL) for name, states in found.items()}


def skip(task_id: str) -> None:
    """Skips a waiting task of this DAG run, if any. Airflow's own `skip` ends its caller."""
    task_runner.SUPERVISOR_COMMS.send(comms.SkipDownstreamTasks(tasks=[task_id]))


def withdraw_earlier(run: "Run") -> None:
    """Clears the waiting approvals that this run has made void. Each starts anew, and skips."""
    from enginesweep.steps.promote.task import why_void
    from enginesweep.store.runs import newest_first

    others = (other for other in newest_first(run.store, run.sweep) if other.id != run.id)
    earlier = {
        dag_run_id(other): other
        for other in itertools.islice(others, _EARLIER_RUNS)
        if (outcome := other.outcome()) and outcome.decision == "proposed"
    }
    try:
        for name, state in approval_states(list(earlier)).items() if earlier else ():
            if state == WAITING and (why := why_void(earlier[name])):
                log.info("Withdrawing the proposal of run %s. %s", earlier[name].id, why)
                again = comms.TriggerDagRun(dag_id=DAG_ID, run_id=name, reset_dag_run=True)
                task_runner.SUPERVISOR_COMMS.send(again)
    except AirflowRuntimeError as error:  # It must not cost the run its report.
        log.warning("An earlier proposal could not be withdrawn: %s", error)


def next_look(asked_at: datetime) -> datetime:
    """Returns when to check again. The pauses grow, since each check takes a core for seconds."""
    now = datetime.now(UTC)
    return now + min(max((now - asked_at) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
