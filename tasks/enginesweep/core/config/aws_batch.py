"""The `batch` section of a space: hardware on demand, from AWS Batch."""

from typing import Annotated, ClassVar

from pydantic import Field

from enginesweep.core.config.launcher import LauncherSettings
from enginesweep.core.digest import digest
from enginesweep.core.fields import Count, Word


class Batch(LauncherSettings):
    """Where a space's trials and its confirmation run as jobs."""

    key: ClassVar[str] = "batch"
    reach_warning: ClassVar[str] = (
        "runs on AWS Batch, whose jobs must reach the store and the model. Use Amazon's S3 and a "
        "Hub model, unless the job definition leads to them."
    )

    job_queue: Annotated[Word, Field(pattern=r"^[\w:/-]+$")]
    """Jobs go to the queue of this name or ARN. Give each instance type a queue of its own."""
    job_definition: Annotated[Word, Field(pattern=r"^[\w:/-]+$")]
    """Jobs use the definition of this name or ARN. It asks for the devices, and its image has
    enginesweep and the toolchain."""
    share_identifier: Annotated[Word, Field(pattern=r"^[A-Za-z0-9_-]{1,255}\*?$")] | None = None
    """Jobs get the lowest priority within this share. A queue with a fair-share policy needs one,
    and any other refuses it."""
    region: Word | None = None
    """The queue is in this region. Default: the connection's."""
    aws_conn_id: Word = "aws_default"
    """Jobs are submitted through this Airflow connection, such as one from `AIRFLOW_CONN_<ID>`. Any
    but the default must exist. If that one does not, the worker's own credentials are used."""
    timeout_s: Annotated[Count, Field(ge=60)] = 24 * 3600
    """A job may run for this many seconds from its start. The wait for capacity ends after
    `timeouts.lease_s`."""

    @property
    def default_queue(self) -> str:
        name = self.job_queue.rpartition("/")[2].replace(":", "-")
        return f"batch-{name[:60]}-{digest(self.job_definition, self.region)[:4]}"
