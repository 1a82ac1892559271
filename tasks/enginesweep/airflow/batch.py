"""Runs a slot or a confirmation as an AWS Batch job, whose results come back through the store.

The provider's BatchOperator submits anew on every try, which would pay twice. So this uses its
hook, and looks for the job of an earlier try first.
"""

import contextlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from airflow.providers.amazon.aws.hooks.batch_client import BatchClientHook
from airflow.sdk.exceptions import AirflowNotFoundException
from botocore.exceptions import BotoCoreError, ClientError

from enginesweep.core.config.aws_batch import Batch
from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput, EnginesweepError, Unavailable
from enginesweep.core.records.reuse import Stop
from enginesweep.core.records.run import Link, Pick
from enginesweep.host.processes import cancel
from enginesweep.host.secrets import redact
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.trial.task import give_up
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

_ENDED = ("SUCCEEDED", "FAILED")
_NO_CAPACITY = "no capacity"
_LONGEST_POLL_S = 30
_API_OUTAGE_S = 1800


@contextlib.contextmanager
def _aws_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status in (400, 401, 403, 404) and "Expired" not in str(error):
            raise BadInput(f"AWS Batch refuses: {error} Check the space's 'batch'.") from None
        raise Unavailable(f"AWS Batch failed: {error}") from None
    except BotoCoreError as error:
        raise Unavailable(f"AWS Batch is out of reach: {error}") from None


class Hopeless(Unavailable):
    """A job ran out of time, or never got an instance. Another would only wait as long again."""


def _failure(job_id: str, job: Mapping[str, Any]) -> Unavailable:
    container, status_reason = job.get("container", {}), job.get("statusReason", "")
    known = {"exit status": container.get("exitCode"), "log stream": container.get("logStreamName")}
    details = [status_reason, container.get("reason")]
    details += [f"{name} {value}" for name, value in known.items() if value is not None]
    kind = Hopeless if re.search(f"exceeded timeout|{_NO_CAPACITY}", status_reason) else Unavailable
    why = "; ".join(filter(None, details))
    return kind(f"Batch job {job_id} is {job['status']} and left no result: {why}")


@dataclass(frozen=True)
class Job:
    run: Run
    place: Batch
    subject: str
    """Unique in the run, such as the queue and the slot."""

    @cached_property
    def _client(self) -> Any:
        name = self.place.aws_conn_id
        hook = BatchClientHook(aws_conn_id=name, region_name=self.place.region)
        if name != hook.default_conn_name:
            try:  # The hook would fall back to the worker's own account.
                hook.get_connection(name)
            except AirflowNotFoundException:
                raise BadInput(
                    f"Airflow has no connection '{name}'. Set AIRFLOW_CONN_{name.upper()}, or "
                    "correct the space's 'batch.aws_conn_id'."
                ) from None
        return hook.client

    def _key(self, attempt: int) -> str:
        return self.run.key(f"jobs/{self.subject}/{attempt}.json")

    def _name(self, attempt: int) -> str:
        readable = re.sub(r"[^\w-]", "_", f"{self.run.sweep[:60]}-{self.run.id}", flags=re.ASCII)
        return f"{readable}-{digest(self.run.store.location, self._key(attempt))}"

    def _describe(self, job_id: str) -> dict[str, Any]:
        """Batch forgets a job a week after its end."""
        with _aws_errors():
            jobs = self._client.describe_jobs(jobs=[job_id])["jobs"]
        return dict(jobs[0]) if jobs else {"status": "FAILED", "statusReason": "it is unknown"}

    def _submit(self, attempt: int, command: Sequence[str]) -> str:
        name, store = self._name(attempt), self.run.store
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        env = {"ENGINESWEEP_STORE": store.location, "AWS_DEFAULT_REGION": region}
        with _aws_errors():
            # A try may have died between submitting and storing the id.
            named = [{"name": "JOB_NAME", "values": [name]}]
            listed = self._client.list_jobs(jobQueue=self.place.job_queue, filters=named)
            found = [job for job in listed["jobSummaryList"] if job["jobName"] == name]
            job = (
                found[0]
                if found
                else self._client.submit_job(
                    jobName=name,
                    jobQueue=self.place.job_queue,
                    jobDefinition=self.place.job_definition,
                    containerOverrides={
                        "command": list(command),
                        "environment": [{"name": k, "value": v} for k, v in env.items() if v],
                    },
                    timeout={"attemptDurationSeconds": self.place.timeout_s},
                    retryStrategy={"attempts": 1},  # Airflow does the retrying.
                )
            )
        return store.settle(self._key(attempt), Link(id=job["jobId"])).id

    def _last(self) -> tuple[int, str | None]:
        attempt = max(self.run.store.numbers(self.run.key(f"jobs/{self.subject}")), default=0)
        return attempt, self.run.store.require(self._key(attempt), Link).id if attempt else None

    def terminate(self, why: str) -> None:
        if job_id := self._last()[1]:
            with _aws_errors():
                if self._describe(job_id)["status"] not in _ENDED:
                    self._client.terminate_job(jobId=job_id, reason=why)
                    log.info("Terminated Batch job %s: %s", job_id, why)

    def carry_out(self, command: Sequence[str], is_done: Callable[[], bool]) -> None:
        """Returns once `is_done`. Raises Unavailable if the job ends short of that."""
        attempt, job_id = self._last()
        # The status first: a job stores its result before it ends.
        is_running = job_id is not None and self._describe(job_id)["status"] not in _ENDED
        if not is_running and is_done():
            return
        with cancel.on_cancel(lambda: self.terminate("the Airflow task was cancelled")):
            if job_id and is_running:
                log.info("Attaching to Batch job %s", job_id)
            else:
                with cancel.shield():
                    job_id = self._submit(attempt + 1, command)
                log.info("Submitted Batch job %s to %s", job_id, self.place.job_queue)
            job = self._wait(job_id)
        if not is_done():
            raise _failure(job_id, job)

    def _wait(self, job_id: str) -> dict[str, Any]:
        pause_s, answered_s = 0.5, time.monotonic()
        longest_wait_s = self.run.plan.sweep.timeouts.lease_s
        while True:
            try:
                job, answered_s = self._describe(job_id), time.monotonic()
            except Unavailable:
                if time.monotonic() - answered_s > _API_OUTAGE_S:
                    raise
            else:
                if job["status"] in _ENDED:
                    return job
                waited_s = time.time() - job.get("createdAt", time.time() * 1000) / 1000
                if job["status"] == "RUNNABLE" and waited_s > longest_wait_s:
                    self.terminate(f"{_NO_CAPACITY} within {longest_wait_s:g} s (timeouts.lease_s)")
            time.sleep(pause_s := min(pause_s * 1.5, _LONGEST_POLL_S))


def _command(run: Run, step: str, *flags: str, last_try: bool) -> list[str]:
    return ["enginesweep", "job", step, run.sweep, run.id, *flags, *["--last-try"] * last_try]


@contextlib.contextmanager
def _never_abandoned(job: Job, last_try: bool) -> Iterator[None]:
    """If no later try will attach to the job, it must not run on."""
    try:
        yield
    except BaseException as error:
        if last_try or isinstance(error, BadInput):
            with contextlib.suppress(EnginesweepError):
                job.terminate("its Airflow task has failed")
        raise


def trial(run: Run, place: Batch, queue: str, slot: int, *, last_try: bool) -> Pick | None:
    """Has a job carry out the slot. Returns its pick, which then has a result, or None to skip."""

    def own_pick() -> Pick | None:
        return next(
            (pick for pick in run.picks() if (pick.queue, pick.slot) == (queue, slot)), None
        )

    def is_done() -> bool:
        pick = own_pick()
        return (run.trial(pick.number) if pick else run.stop(queue)) is not None

    # The first pick of a queue looks at its hardware. Later ones need no instance to say "enough".
    if not pick_task.needs_worker(run, queue):
        pick_task.pick(run, queue, slot, last_try=last_try)
    job = Job(run, place, f"trial-{queue}-{slot}")
    command = _command(run, "trial", f"--queue={queue}", f"--slot={slot}", last_try=last_try)
    try:
        with _never_abandoned(job, last_try):
            job.carry_out(command, is_done)
    except (BadInput, Unavailable) as error:
        if not (last_try or isinstance(error, BadInput | Hopeless)):
            raise
        if pick := own_pick():
            give_up(run, pick, str(error))
        ours = (t for t in run.trials() if run.plan.sweep.spaces[t.candidate.space].queue == queue)
        # Only a job finds a device. If none ever did, each further slot would pay to meet the same.
        if not pick or isinstance(error, BadInput) or not any(trial.device for trial in ours):
            run.add_stop(Stop(queue=queue, kind="error", reason=redact(str(error))))
    return own_pick()


def confirm(run: Run, place: Batch, *, last_try: bool) -> None:
    job = Job(run, place, "confirm")
    command = _command(run, "confirm", last_try=last_try)
    try:
        with _never_abandoned(job, last_try):
            job.carry_out(command, lambda: confirm_task.current(run).verdict != "confirm")
    except Hopeless as error:
        raise BadInput(str(error)) from None  # Which Airflow does not retry.
