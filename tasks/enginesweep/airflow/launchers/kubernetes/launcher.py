"""Submits, watches and deletes the Jobs of a space. A job's id is `namespace/name`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from enginesweep.airflow.launchers import job_environment
from enginesweep.airflow.launchers.kubernetes import manifest, placement, status
from enginesweep.core.config.kubernetes import Kubernetes
from enginesweep.core.errors import BadInput
from enginesweep.core.launchers import JobStatus
from enginesweep.formats import pod_template
from enginesweep.steps.remote_job import job_size
from enginesweep.store.runs import Run

if TYPE_CHECKING:
    from enginesweep.airflow.launchers.kubernetes.cluster import Cluster


@dataclass(frozen=True)
class KubernetesJobs:
    run: Run
    queue: str
    slot: int | None
    section: Kubernetes

    @cached_property
    def _cluster(self) -> "Cluster":
        try:
            from enginesweep.airflow.launchers.kubernetes.cluster import Cluster
        except ImportError as error:
            raise BadInput(
                f"A space with 'kubernetes' needs Airflow's provider for it ({error}). Install "
                "enginesweep[kubernetes] on the workers of the queue cpu."
            ) from None
        return Cluster(self.section)

    def find_or_submit(self, name: str, arguments: Sequence[str]) -> str:
        run, plan, section = self.run, self.run.plan, self.section
        position, space = next(p for p in enumerate(plan.sweep.spaces) if p[1].queue == self.queue)
        pod = pod_template.load(section, Path(plan.folder), space.api_key_env)
        needed = partial(job_size.devices, run, self.queue, self.slot)
        job = manifest.job(
            name := manifest.job_name(name),
            pod,
            placement.of(section, plan.hardware[position], needed),
            arguments=arguments,
            env=job_environment(run),
            labels={
                "app.kubernetes.io/managed-by": "enginesweep",
                "enginesweep/sweep": manifest.label_value(run.sweep),
                "enginesweep/run": manifest.label_value(run.id),
            },
            timeout_s=section.timeout_s,
            queued_s=math.ceil(plan.sweep.timeouts.lease_s),
        )
        namespace = section.namespace or pod["metadata"].get("namespace")
        namespace = str(namespace or self._cluster.default_namespace)
        # A quota is checked before the name, so a Job that fills it would be refused and not found.
        if self._cluster.job(namespace, name) is None:
            self._cluster.create_job(namespace, job)
        return f"{namespace}/{name}"

    def status(self, job_id: str) -> JobStatus:
        job = self._cluster.job(*job_id.split("/"))
        pods = self._cluster.pods_of(job) if job else []
        # A Job that was suspended and resumed has had several.
        pod = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
        return status.of(job, pod, self._cluster.warnings, self.section.start_s)

    def terminate(self, job_id: str, reason: str) -> None:
        self._cluster.delete_job(*job_id.split("/"))
