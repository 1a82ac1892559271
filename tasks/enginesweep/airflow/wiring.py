"""The tasks of one sweep, joined. The DAG files put them into DAGs.

plan --> slots_<queue> --> trial_<queue> x N --> select
     --> duels_<queue> --> confirm_<queue> x 0 or 1 --> promote --> report

On a launcher's queue, the trials and the confirmation each have a teardown, which ends left jobs.
"""

from datetime import timedelta
from typing import Any

from enginesweep.airflow import queues, tasks
from enginesweep.airflow.approval import HandOver
from enginesweep.airflow.discovery import local_runs
from enginesweep.formats.sweep_file import SweepFile

DAG_DEFAULTS: dict[str, Any] = {
    # With a start date, switching a DAG on would run its last tick at once.
    "catchup": False,
    "max_active_runs": 1,
    "default_args": {
        "queue": queues.in_airflow("cpu"),
        "retries": 2,
        "retry_delay": timedelta(seconds=5),
    },
    "tags": {"enginesweep"},
}
# For about an hour. A short outage must not use up a release's one run, or leave a job running.
_PATIENT: dict[str, Any] = {
    "retries": 10,
    "retry_exponential_backoff": 2,
    "max_retry_delay": timedelta(minutes=15),
}


def patience() -> dict[str, Any]:
    return {} if local_runs() else _PATIENT


def tasks_at_once(file: SweepFile) -> int:
    return file.sweep.search.parallel * len(file.sweep.queues) + 1


def add_sweep(file: SweepFile, *, in_own_dag: bool = True) -> None:
    """Adds the sweep's tasks to the DAG or the task group that is being defined.

    Only in a DAG of our own are the params a trigger of the sweep. Another DAG's are left alone.
    """
    # A task's result is an XComArg here, and the value itself in the task that gets it.
    run: Any = tasks.plan.override(**patience())(str(file.source.path), file.sweep.name, in_own_dag)
    in_group = run.operator.op_kwargs["in_group"] = run.operator.task_group.group_id is not None
    add_run(file, run, names_model=in_group)


def add_run(file: SweepFile, run: Any, *, names_model: bool) -> Any:
    """Adds the tasks that follow a `plan` task, whose result is `run`. Returns the report's."""
    sweep = file.sweep
    selected = tasks.select(run)
    promoted = tasks.promote.override(queue=queues.in_airflow(sweep.promote.queue))(run)
    reported: Any = tasks.report(run, sweep.name)
    for queue in sweep.queues:
        # The task of a launcher's job only looks at it, which any worker can do.
        workers = queues.in_airflow("cpu" if sweep.launcher_of(queue) else queue)
        slots = tasks.slots.override(task_id=f"slots_{queue}")(run, queue)
        trial = tasks.trial.override(
            task_id=f"trial_{queue}", queue=workers, max_active_tis_per_dagrun=sweep.search.parallel
        )
        each = trial.partial(reference=run, queue_name=queue, in_group=names_model)
        (tried := each.expand(slot=slots)) >> selected
        duels = selected >> tasks.duels.override(task_id=f"duels_{queue}")(run, queue)
        confirm = tasks.confirm.override(task_id=f"confirm_{queue}", queue=workers)
        confirmed = confirm.partial(reference=run, queue_name=queue).expand(duel=duels)
        confirmed >> promoted
        steps = {"trial": tried, "confirm": confirmed} if sweep.launcher_of(queue) else {}
        for step, work in steps.items():
            end = tasks.end_jobs.override(task_id=f"end_{step}_jobs_{queue}", **patience())
            ended: Any = end(run, queue, step == "trial", reported.operator.task_id)
            work >> ended.as_teardown(on_failure_fail_dagrun=True)
    if sweep.promote.mode != "propose":
        promoted >> HandOver(task_id="hand_over", reference=run)
    promoted >> reported
    return reported
