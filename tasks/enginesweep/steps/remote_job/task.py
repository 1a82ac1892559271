"""What the tasks of a slot and of a confirmation do when a launcher's job does their work."""

import math
from collections.abc import Set
from functools import partial

from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.core.launchers import Launcher
from enginesweep.core.records.reuse import Stop
from enginesweep.core.records.run import Pick
from enginesweep.host.secrets import redact
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.remote_job.job import (
    CONFIRMATION,
    Job,
    JobNotRetryable,
    open_slots,
    subject_of,
)
from enginesweep.steps.trial.task import give_up
from enginesweep.store.runs import Run


def _is_done(run: Run, queue: str, slot: int) -> bool:
    pick = run.pick_of(queue, slot)
    return (run.trial(pick.number) if pick else run.stop(queue)) is not None


def rounds_to_wait(run: Run, queue: str, slot: int, unfinished: Set[int]) -> int:
    """Returns 0 if the slot may work, or else how many jobs in a row must end before that.

    Slots take their turns by number, `parallel` at a time, so they need no lock to agree.
    """
    at_work = open_slots(run, queue)
    if slot in at_work or _is_done(run, queue, slot):
        return 0
    ahead = [other for other in unfinished if other < slot or other in at_work]
    return len(ahead) // run.plan.sweep.search.parallel


def trial(
    run: Run, launcher: Launcher, queue: str, slot: int, *, last_try: bool, wait_s: float = math.inf
) -> Pick | None:
    """Has a job carry out the slot. Returns its pick, which then has a result, or None to skip.

    Raises JobStillRunning after `wait_s`.
    """
    is_done = partial(_is_done, run, queue, slot)
    # The first pick of a queue looks at its hardware. Later ones need no instance to say "enough".
    if not pick_task.needs_worker(run, queue):
        pick_task.pick(run, queue, slot, last_try=last_try)
    job = Job(run, launcher, subject_of(queue, slot), wait_s)
    try:
        job.carry_out(["trial", f"--queue={queue}", f"--slot={slot}"], is_done, last_try)
    except (BadInput, Unavailable) as error:
        if not (last_try or isinstance(error, BadInput | JobNotRetryable)):
            raise
        failure = error.failure if isinstance(error, JobNotRetryable) else "unavailable"
        if pick := run.pick_of(queue, slot):
            give_up(run, pick, str(error), failure)
        ours = (t for t in run.trials() if run.plan.sweep.spaces[t.candidate.space].queue == queue)
        # Only a job finds a device. If none ever did, each further slot would pay to meet the same.
        has_run = failure != "unavailable" or any(trial.device for trial in ours)
        if not pick or isinstance(error, BadInput) or not has_run:
            run.add_stop(Stop(queue=queue, kind="error", reason=redact(str(error))))
    return run.pick_of(queue, slot)


def has_confirmation(run: Run, queue: str) -> bool:
    """Tells whether the run has got as far as a confirmation, and on this queue."""
    return run.selection() is not None and confirm_task.queue_to_confirm(run) == queue


def confirm(run: Run, launcher: Launcher, *, last_try: bool, wait_s: float = math.inf) -> None:
    """Has a job confirm the run's leader. Raises JobStillRunning after `wait_s`."""
    job = Job(run, launcher, CONFIRMATION, wait_s)
    try:
        job.carry_out(["confirm"], lambda: confirm_task.current(run).verdict != "confirm", last_try)
    except JobNotRetryable as error:
        raise BadInput(str(error)) from None  # Which Airflow does not retry.
