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
    """The Jobs run in this namespace. Default: the pod template's, else the connection's, else
    `default`."""
    pod_template: Annotated[Word, Field(min_length=1)] | None = None
    """Each Job starts from the Pod or PodTemplate in this file. The path starts at the sweep file's
    folder."""
    image: _Word | None = None
    """This image has enginesweep and the toolchain. Either this key or the pod template must name
    one. Default: the pod template's."""
    node_selector: dict[str, Word] | None = None
    """The nodes that have the hardware carry these labels. `{}` leaves the choice to the pod
    template. Default: the hardware's instance type or product."""
    devices: Count | None = None
    """A Job asks for this many accelerators. Default: all of the machine's, or what the candidate
    needs."""
    device_resource: Annotated[Word, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    """The cluster calls its accelerators by this name. Default: `nvidia.com/gpu` or
    `aws.amazon.com/neuron`."""
    kubernetes_conn_id: _Word = "kubernetes_default"
    """Jobs are created through this Airflow connection, such as one from `AIRFLOW_CONN_<ID>`. Any
    but the default must exist. If that one does not, the worker's service account or kubeconfig is
    used."""
    context: _Word | None = None
    """This context of the kubeconfig is used. Name it if the current one may change during a run.
    On a worker that is itself a pod, the connection must then name the kubeconfig. Default: the
    connection's, else the current one."""
    timeout_s: Count = 24 * 3600
    """A Job may run for this many seconds from when a node takes it. The wait for a node ends after
    `timeouts.lease_s`."""
    start_s: Count = 1800
    """A Job's container must run within this many seconds of when a node takes it, which includes
    pulling the image."""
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
