"""Waits for a launcher's jobs without holding a worker.

A task looks at its job, and has Airflow start it again later, which uses up no try and needs no
triggerer. Airflow does not count such a task as running, and cannot signal it. So the slots keep to
`parallel` by themselves, and the job of a task that was stopped in between is ended by the queue's
other slots, or by a teardown. Short tasks also suit MWAA, which hands a task out again after 12
hours.

`enginesweep run` has no worker to spare. There a task stays with its job, and a signal ends both.
"""

import logging
import math
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowRescheduleException

from enginesweep.airflow.discovery import local_runs
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.launchers import Launcher
from enginesweep.core.records.run import Pick
from enginesweep.steps.remote_job import task as remote_task
from enginesweep.steps.remote_job.job import (
    CONFIRMATION,
    Job,
    JobStillRunning,
    open_slots,
    subject_of,
)
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

PAUSE_S = 30
"""Between two looks at a job, and for a slot whose turn is next."""
_LONGEST_PAUSE_S = 600
_FINISHED = ("success", "failed", "skipped", "upstream_failed", "removed")
_LEFT = "its Airflow task was stopped"


def states_of(task_id: str) -> dict[str, str | None]:
    """Returns the states of a task of this DAG run. A mapped one's keys end in `_<index>`."""
    ti = get_current_context()["ti"]
    found = ti.get_task_states(dag_id=ti.dag_id, task_ids=[task_id], run_ids=[ti.run_id])
    return dict(found.get(ti.run_id, {}))


def _start_again(after_s: float, why: str) -> NoReturn:
    log.info("%s. The task looks again in %g s.", why, after_s)
    when = datetime.now(UTC) + timedelta(seconds=after_s)
    raise AirflowRescheduleException(when) from None  # type: ignore[no-untyped-call]


@contextmanager
def _waiting(job: Job) -> Iterator[float]:
    """Yields for how long the task may stay with its job."""
    try:
        yield math.inf if local_runs() else 0
    except JobStillRunning as reason:
        # If it was stopped as it submitted, the teardown may have come too early to see the job.
        ti = get_current_context()["ti"]
        if states_of(ti.task_id).get(f"{ti.task_id}_{ti.map_index}") in _FINISHED:
            job.end(_LEFT)
        _start_again(PAUSE_S, str(reason))


def _end(run: Run, launcher: Launcher, queue: str, slots: Set[int]) -> None:
    for slot in sorted(slots):
        Job(run, launcher, subject_of(queue, slot)).end(_LEFT)


def _await_turn(run: Run, launcher: Launcher, queue: str, slot: int) -> None:
    at_work = open_slots(run, queue)  # Before the states, so that each of these tasks had begun.
    states = states_of(get_current_context()["ti"].task_id)
    unfinished = {
        int(k.rpartition("_")[2]) for k, state in states.items() if state not in _FINISHED
    }
    with suppress(EnginesweepError):  # The teardown tries again, and reports it.
        _end(run, launcher, queue, at_work - unfinished)
    if rounds := remote_task.rounds_to_wait(run, queue, slot, unfinished):
        pause_s = min(PAUSE_S * (2 * rounds - 1), _LONGEST_PAUSE_S)
        _start_again(pause_s, "Earlier slots have all the jobs that 'search.parallel' allows")


def trial(run: Run, launcher: Launcher, queue: str, slot: int, *, last_try: bool) -> Pick | None:
    """Returns the slot's pick once it has a result, or None to skip."""
    if not local_runs():
        _await_turn(run, launcher, queue, slot)
    with _waiting(Job(run, launcher, subject_of(queue, slot))) as wait_s:
        return remote_task.trial(run, launcher, queue, slot, last_try=last_try, wait_s=wait_s)


def confirm(run: Run, launcher: Launcher, *, last_try: bool) -> None:
    with _waiting(Job(run, launcher, CONFIRMATION)) as wait_s:
        remote_task.confirm(run, launcher, last_try=last_try, wait_s=wait_s)


def end_left_jobs(run: Run, launcher: Launcher, queue: str, *, of_trials: bool) -> None:
    """Ends the jobs of the queue's slots, or of its confirmation, whose tasks have all finished."""
    if of_trials:
        _end(run, launcher, queue, open_slots(run, queue))
    elif remote_task.has_confirmation(run, queue):
        Job(run, launcher, CONFIRMATION).end(_LEFT)
