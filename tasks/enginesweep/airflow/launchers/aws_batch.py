"""The launcher for AWS Batch.

The provider's BatchOperator submits anew on every try, which would pay twice. This uses its hook.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from airflow.providers.amazon.aws.hooks.batch_client import BatchClientHook
from airflow.sdk.exceptions import AirflowNotFoundException
from botocore.exceptions import BotoCoreError, ClientError

from enginesweep.airflow.launchers import job_environment
from enginesweep.core.config.aws_batch import Batch
from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.core.launchers import JobStatus
from enginesweep.store.runs import Run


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


@dataclass(frozen=True)
class AwsBatch:
    run: Run
    queue: str
    slot: int | None
    batch: Batch

    @cached_property
    def _client(self) -> Any:
        name = self.batch.aws_conn_id
        hook = BatchClientHook(aws_conn_id=name, region_name=self.batch.region)
        if name != hook.default_conn_name:
            try:  # The hook would fall back to the worker's own account.
                hook.get_connection(name)
            except AirflowNotFoundException:
                raise BadInput(
                    f"Airflow has no connection '{name}'. Set AIRFLOW_CONN_{name.upper()}, or "
                    "correct the space's 'batch.aws_conn_id'."
                ) from None
        return hook.client

    def find_or_submit(self, name: str, arguments: Sequence[str]) -> str:
        env = job_environment(self.run)
        # Such a queue also orders jobs by a priority, which the job definition need not have.
        share = self.batch.share_identifier
        fair = {"shareIdentifier": share, "schedulingPriorityOverride": 0} if share else {}
        with _aws_errors():
            named = [{"name": "JOB_NAME", "values": [name]}]
            listed = self._client.list_jobs(jobQueue=self.batch.job_queue, filters=named)
            found = next((job for job in listed["jobSummaryList"] if job["jobName"] == name), None)
            job = found or self._client.submit_job(
                jobName=name,
                jobQueue=self.batch.job_queue,
                jobDefinition=self.batch.job_definition,
                containerOverrides={
                    "command": list(arguments),
                    "environment": [{"name": k, "value": v} for k, v in env.items()],
                },
                timeout={"attemptDurationSeconds": self.batch.timeout_s},
                retryStrategy={"attempts": 1},  # Airflow does the retrying.
                **fair,
            )
        return str(job["jobId"])

    def status(self, job_id: str) -> JobStatus:
        with _aws_errors():
            jobs = self._client.describe_jobs(jobs=[job_id])["jobs"]
        # Batch forgets a job a week after its end.
        job: Any = jobs[0] if jobs else {"status": "FAILED", "statusReason": "it is unknown"}
        container, reason = job.get("container", {}), job.get("statusReason", "")
        details = [f"Batch says {job['status']}", reason, container.get("reason")]
        for name, key in (("exit status", "exitCode"), ("log stream", "logStreamName")):
            if container.get(key) is not None:
                details.append(f"{name} {container[key]}")
        is_queued = job["status"] == "RUNNABLE" and "createdAt" in job
        return JobStatus(
            has_ended=job["status"] in ("SUCCEEDED", "FAILED"),
            details="; ".join(filter(None, details)),
            queued_s=time.time() - job["createdAt"] / 1000 if is_queued else 0,
            has_timed_out="exceeded timeout" in reason,  # Batch has no code for it.
        )

    def terminate(self, job_id: str, reason: str) -> None:
        with _aws_errors():
            self._client.terminate_job(jobId=job_id, reason=reason)
