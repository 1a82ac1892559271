"""The `kubernetes` section of a space: its trials run as Jobs on a cluster."""

import re
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from enginesweep.core.config.launcher import LauncherSettings
from enginesweep.core.digest import digest
from enginesweep.core.errors import Problem
from enginesweep.core.fields import Count, Word

_Word = Annotated[Word, Field(pattern=r"^\S+$")]


class Kubernetes(LauncherSettings):
    """Where a space's trials and its confirmation run as Jobs."""

    key: ClassVar[str] = "kubernetes"
    reach_warning: ClassVar[str] = (
        "runs on Kubernetes, whose Jobs must reach the store and the model. Use Amazon's S3 and a "
        "Hub model, unless the pod template leads to them."
    )

    namespace: Annotated[Word, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] | None = None
    """Default: the pod template's, else the connection's, else `default`."""
    pod_template: Annotated[Word, Field(min_length=1)] | None = None
    """A file with a Pod that each Job starts from. The path starts at the sweep file's folder."""
    image: _Word | None = None
    """It has enginesweep and the toolchain. Default: the pod template's."""
    node_selector: dict[str, Word] | None = None
    """The labels of the nodes that have the hardware. Default: its instance type or product."""
    devices: Count | None = None
    """How many accelerators a Job asks for. Default: the machine's, or what a candidate needs."""
    device_resource: Annotated[Word, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    """What the cluster calls them. Default: nvidia.com/gpu or aws.amazon.com/neuron."""
    kubernetes_conn_id: _Word = "kubernetes_default"
    """The Airflow connection. Without one, the worker's service account or kubeconfig is used."""
    context: _Word | None = None
    """Of the kubeconfig. Default: the connection's, else the current one."""
    timeout_s: Count = 24 * 3600
    """For each Job, from when a node takes it. The wait for a node has `timeouts.lease_s`."""
    start_s: Count = 1800
    """From when a node takes a Job until its container runs, which includes pulling the image."""
    hardware: SkipJsonSchema[str] = "local"
    """The space's, filled in by the reader. All Jobs of a queue go to one type of node."""

    @model_validator(mode="after")
    def _check_image(self) -> Self:
        if not (self.image or self.pod_template):
            raise Problem("needs an 'image' or a 'pod_template'. Add one.")
        return self

    @property
    def default_queue(self) -> str:
        # Without the tag, for the queue is part of the key of a candidate on `hardware: local`.
        repository = re.sub(r"(:[^/@]*)?(@.*)?$", "", self.image or "")
        place = self.model_dump(exclude={"image", "timeout_s", "start_s"}, exclude_defaults=True)
        hardware = re.sub(r"[^\w.-]", "-", self.hardware[:60], flags=re.ASCII)
        return f"k8s-{hardware}-{digest(repository, place)[:4]}"
