"""The jobs of one slot or confirmation: submitting, attaching, waiting and ending.

A task may stop waiting at any time, and a later one goes on. So all that they share is in the
store: `jobs/` has the id of each attempt, and `open-jobs/` notes the attempt whose end no task has
seen yet. That note comes before the job, so that no job exists of which the store knows nothing.
"""

import contextlib
import logging
import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel, ValidationError

from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput, EnginesweepError, FailureKind, Unavailable
from enginesweep.core.launchers import JobStatus, Launcher
from enginesweep.core.records.pins import Link
from enginesweep.host.processes import cancel
from enginesweep.host.secrets import redact
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

CONFIRMATION = "confirm"
"""The subject of the confirmation's jobs."""

_OPEN = "open-jobs"
_LONGEST_POLL_S = 10
_API_OUTAGE_S = 1800


class JobNotRetryable(Unavailable):
    """Another job would end the same way: out of time or memory, or without hardware or image."""

    def __init__(self, message: str, failure: FailureKind) -> None:
        super().__init__(message)
        self.failure: FailureKind = failure


class JobStillRunning(Exception):
    """The caller's time to wait is up. The job goes on, and the next call attaches to it."""


class _Note(BaseModel):
    attempt: int
    is_wanted: bool = True
    """False for a job that was terminated, and that is only waited for until it has gone."""
    silent_since: float | None = None
    """When the provider stopped answering."""


def subject_of(queue: str, slot: int) -> str:
    return f"trial-{queue}-{slot}"


def open_slots(run: Run, queue: str) -> set[int]:
    """Returns the queue's slots that may have a job at work."""
    found = (name.rpartition("-") for name in run.store.names(run.key(_OPEN)))
    return {int(slot) for start, _, slot in found if start == f"trial-{queue}"}


@dataclass(frozen=True)
class Job:
    run: Run
    launcher: Launcher
    subject: str
    """Unique in the run."""
    wait_s: float = math.inf

    def _key(self, attempt: int) -> str:
        return self.run.key(f"jobs/{self.subject}/{attempt}.json")

    @property
    def _note_key(self) -> str:
        return self.run.key(f"{_OPEN}/{self.subject}")

    def _note(self) -> _Note | None:
        if (content := self.run.store.get(self._note_key)) is None:
            return None
        try:
            return _Note.model_validate_json(content)
        except ValidationError:
            return _Note(attempt=self._last_attempt() or 1)

    def _write(self, note: _Note) -> None:
        with cancel.shield():
            self.run.store.put(self._note_key, note.model_dump_json().encode())

    def _last_attempt(self) -> int:
        return max(self.run.store.numbers(self.run.key(f"jobs/{self.subject}")), default=0)

    def _id(self, attempt: int, arguments: Sequence[str]) -> str:
        """Returns the id of the attempt's job, which is submitted if there is none."""
        run, key = self.run, self._key(attempt)
        if link := run.store.read(key, Link):
            return link.id
        # The name finds the job again if a try dies between submitting and storing the id.
        readable = re.sub(r"[^\w-]", "_", f"{run.sweep[:60]}-{run.id}", flags=re.ASCII)
        name = f"{readable}-{digest(run.store.location, key)}"
        return run.store.settle(key, Link(id=self.launcher.find_or_submit(name, arguments))).id

    def end(self, why: str) -> None:
        """Terminates the open attempt's job, if there is one."""
        if (note := self._note()) is None:
            return
        job_id = None
        # With no stored id, only submitting can find the job. If that is refused, there is none.
        with contextlib.suppress(BadInput):
            job_id = self._id(note.attempt, ["enginesweep", "--help"])
        if job_id and not self._has_ended(job_id):
            self.launcher.terminate(job_id, why)
            log.info("Terminated job %s: %s", job_id, why)
        self.run.store.delete(self._note_key)

    def _has_ended(self, job_id: str) -> bool:
        try:
            return self.launcher.status(job_id).has_ended
        except EnginesweepError:
            return False  # The right to end it may be there, though the right to look is not.

    def carry_out(self, words: list[str], is_done: Callable[[], bool], last_try: bool) -> None:
        """Runs `enginesweep job` until `is_done`. Raises Unavailable if it ends short of that."""
        arguments = ["enginesweep", "job", words[0], self.run.sweep, self.run.id, *words[1:]]
        try:
            with cancel.on_cancel(lambda: self.end("the Airflow task was cancelled")):
                self._attach_or_submit([*arguments, *["--last-try"] * last_try], is_done)
        except JobStillRunning:
            raise
        except BaseException as error:
            if last_try or isinstance(error, BadInput):  # No later try will attach to the job.
                with contextlib.suppress(EnginesweepError):
                    self.end("its Airflow task has failed")
            raise

    def _attach_or_submit(self, arguments: Sequence[str], is_done: Callable[[], bool]) -> None:
        deadline_s, note = time.monotonic() + self.wait_s, self._note()
        if note is None and (last := self._last_attempt()):
            note = _Note(attempt=last, is_wanted=False)
            self._write(note)
        if note and not note.is_wanted:  # So that two never run at once.
            self._wait(self._id(note.attempt, arguments), note, deadline_s)
        verb = "Attaching to"
        if not (note and note.is_wanted):
            if is_done():
                return
            verb, note = "Submitted", _Note(attempt=note.attempt + 1 if note else 1)
            self._write(note)
        with cancel.shield():
            job_id = self._id(note.attempt, arguments)
        log.info("%s job %s", verb, job_id)
        status = self._wait(job_id, note, deadline_s)
        if not is_done():
            problem = redact(f"Job {job_id} left no result: {status.details}")
            if status.would_recur or status.has_timed_out:
                raise JobNotRetryable(problem, status.failure)
            log.warning("%s", problem)
            raise Unavailable(problem)

    def _wait(self, job_id: str, note: _Note, deadline_s: float) -> JobStatus:
        """Returns the last status of a job that has ended, or that is stuck and was terminated."""
        pause_s, said = 0.5, None
        while True:
            status = self._look(job_id, note)
            if status and (status.has_ended or status.is_stuck):
                with cancel.shield():
                    if not status.has_ended:
                        self.launcher.terminate(job_id, status.details[:250])
                    self.run.store.delete(self._note_key)
                return status
            if status and status.details != said:
                log.info("Job %s: %s", job_id, redact(said := status.details))
            if time.monotonic() >= deadline_s:
                raise JobStillRunning(f"Job {job_id} has not ended")
            time.sleep(pause_s := min(pause_s * 1.5, _LONGEST_POLL_S))

    def _look(self, job_id: str, note: _Note) -> JobStatus | None:
        """Returns the job's status, or None in an outage that has not lasted too long."""
        try:
            status = self.launcher.status(job_id)
        except Unavailable as error:
            if note.silent_since is None:
                log.warning("%s", redact(str(error)))
                self._write_silence(note, time.time())
            elif time.time() - note.silent_since > _API_OUTAGE_S:
                self._write_silence(note, None)
                raise
            return None
        if note.silent_since is not None:
            self._write_silence(note, None)
        longest_s = self.run.plan.sweep.timeouts.lease_s
        if status.queued_s > longest_s and not status.has_ended:
            why = f"no capacity within {longest_s:g} s (timeouts.lease_s); {status.details}"
            return replace(status, details=why, is_stuck=True, would_recur=True)
        return status

    def _write_silence(self, note: _Note, since: float | None) -> None:
        note.silent_since = since
        self._write(note)
