"""Tells from a Job and its pod whether it waits, works or has ended, and why.

Kubernetes would wait for ever for an image or a sidecar, while the pod holds its accelerators. Such
a Job is reported as stuck, and the caller deletes it.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any

from enginesweep.core.launchers import JobStatus
from enginesweep.formats.pod_template import main_container
from enginesweep.host.secrets import excerpt, tail

Object = dict[str, Any]
Warnings = Callable[[Object], list[Object]]

_RETRIED_S = 60
"""For how long the kubelet may try again. Its pauses begin at 10 seconds, and double."""
_TRIES = 3
"""How often it must have failed. One pull may take minutes, and shows the last one's error."""
_NODE_LOST_S = 300
"""A pod that outlives its grace period by so long is on a node that no longer answers."""
_NO_IMAGE = "its image cannot be pulled", "Check the image's name and the pod's imagePullSecrets"
_NO_CONTAINER = "its container cannot be made", "Check the pod template, and the Secrets it names"
_NEVER_RETRIED = ("InvalidImageName", "ErrImageNeverPull")
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable")
_OBSTACLES = {
    **dict.fromkeys((*_NEVER_RETRIED, *_PULL_ERRORS, "SignatureValidationFailed"), _NO_IMAGE),
    **dict.fromkeys(("CreateContainerConfigError", "CreateContainerError"), _NO_CONTAINER),
}
"""The kubelet's reasons for a waiting container, each with its meaning and its remedy."""


def of(job: Object | None, pod: Object | None, warnings: Warnings, start_s: float) -> JobStatus:
    """Returns the Job's status. `warnings` looks up events, for causes that only those tell."""
    if job is None:
        return JobStatus(True, "it was deleted")
    if deleted_at := job["metadata"].get("deletionTimestamp"):
        grace_s = job["spec"]["template"]["spec"].get("terminationGracePeriodSeconds", 0)
        return JobStatus(_age_s(deleted_at) > grace_s + _NODE_LOST_S, "it was deleted")
    if _condition(job, "Complete"):
        return JobStatus(True, "it completed")
    if _condition(job, "Failed"):
        return _ending(job, pod)
    # Until its controller says that a Job has ended, it may get another pod.
    queued_s = _age_s(job["metadata"]["creationTimestamp"])
    if job["spec"].get("suspend"):
        return JobStatus(False, "it is suspended until its queue admits it", queued_s=queued_s)
    if pod is None:
        return _without_pod(job, warnings, queued_s)
    if pod["status"]["phase"] in ("Succeeded", "Failed"):
        return JobStatus(False, "it is ending")
    if deleted_at := pod["metadata"].get("deletionTimestamp"):
        return replace(
            _ending(job, pod), has_ended=False, is_stuck=_age_s(deleted_at) > _NODE_LOST_S
        )
    if not pod["spec"].get("nodeName"):
        refusal = _condition(pod, "PodScheduled", "False")
        why = f"unschedulable: {_said(refusal)}" if refusal else "it waits for the scheduler"
        return JobStatus(False, why, queued_s=queued_s)
    state = _main_state(job, pod)
    if "terminated" in state:
        # Another container goes on. Sidecars that Kubernetes knows as such get a moment to end.
        is_stuck = _age_s(state["terminated"].get("finishedAt")) > _RETRIED_S
        return replace(_ending(job, pod), has_ended=False, is_stuck=is_stuck)
    if "running" in state:
        return JobStatus(False, f"it runs on the node {pod['spec']['nodeName']}")
    return _starting(pod, warnings, start_s)


def _age_s(timestamp: str | None) -> float:
    return time.time() - datetime.fromisoformat(timestamp).timestamp() if timestamp else 0


def _condition(subject: Object, kind: str, status: str = "True") -> Object:
    conditions = subject.get("status", {}).get("conditions") or ()
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), {})


def _said(part: Object) -> str:
    return excerpt(part.get("message") or part.get("reason") or "", 600).strip().rstrip(".")


def _containers(pod: Object) -> list[Object]:
    status = pod["status"]
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _main_state(job: Object, pod: Object) -> Object:
    name = main_container(job["spec"]["template"])["name"]  # A webhook may have added others.
    return next((one["state"] for one in _containers(pod) if one["name"] == name), {})


def _without_pod(job: Object, warnings: Warnings, age_s: float) -> JobStatus:
    if any(job["status"].get(count) for count in ("active", "failed", "succeeded")):
        return JobStatus(False, "it is ending")
    if not (refusals := warnings(job)):
        return JobStatus(False, "it has no pod yet", queued_s=age_s)
    why = f"its pod is refused: {_said(refusals[-1])}"
    # Kubernetes has no code for it. Other Jobs may make room.
    over_quota = [event for event in refusals if "exceeded quota" in event.get("message", "")]
    if refusals[-1] in over_quota:
        return JobStatus(False, why, queued_s=age_s)
    # The wait for a queue or for quota does not count.
    waits = (job["status"].get("startTime"), *(event.get("lastTimestamp") for event in over_quota))
    refused_s = min([age_s, *map(_age_s, filter(None, waits))])
    return JobStatus(False, why, is_stuck=refused_s > _RETRIED_S, would_recur=True)


def _failed_tries(events: list[Object]) -> int:
    """Counts the kubelet's failed tries, without the pauses that it also reports as errors."""
    errors = (event for event in events if event.get("message", "").startswith("Error: "))
    return sum(e.get("count", 1) for e in errors if e["message"] != "Error: ImagePullBackOff")


def _starting(pod: Object, warnings: Warnings, limit_s: float) -> JobStatus:
    bound_at = _condition(pod, "PodScheduled").get("lastTransitionTime")
    age_s = _age_s(pod["status"].get("startTime") or bound_at)
    for container in _containers(pod):
        waiting = container["state"].get("waiting", {})
        if obstacle := _OBSTACLES.get(waiting.get("reason")):
            meaning, remedy = obstacle
            is_stuck = (
                waiting["reason"] in _NEVER_RETRIED
                or age_s > limit_s
                or (age_s >= _RETRIED_S and _failed_tries(warnings(pod)) >= _TRIES)
            )
            why = f"{meaning} ({waiting['reason']}): {_said(waiting)}. {remedy}"
            return JobStatus(False, why, is_stuck=is_stuck, would_recur=True)
    if age_s <= limit_s:
        return JobStatus(False, f"it starts on the node {pod['spec']['nodeName']}")
    on_node = [event for event in warnings(pod) if event.get("reason") != "FailedScheduling"]
    cause = _said(on_node[-1]) if on_node else "Kubernetes gives no reason"
    why = f"it did not start within {limit_s:g} s (kubernetes.start_s): {cause}"
    return JobStatus(False, why, is_stuck=True, would_recur=True)


def _ending(job: Object, pod: Object | None) -> JobStatus:
    """Returns why a Job ended. Causes are checked first: an evicted container is killed too."""
    verdict = _condition(job, "Failed") or _condition(job, "FailureTarget")
    pod = pod or {"status": {}}
    status = pod["status"]
    if "DeadlineExceeded" in (status.get("reason"), verdict.get("reason")):
        limit = "kubernetes.timeout_s" + (
            "" if status.get("startTime") else " and timeouts.lease_s"
        )
        return JobStatus(True, f"it ran out of time ({limit})", has_timed_out=True)
    disruption = _condition(pod, "DisruptionTarget")
    if (
        status.get("reason") == "Evicted"
        or disruption
        or verdict.get("reason") == "PodFailurePolicy"
    ):
        cause = _said(disruption or status) or "its node was drained or lost, or it was preempted"
        return JobStatus(True, f"it was evicted: {cause}")
    main = _main_state(job, pod).get("terminated")
    others = (one["state"].get("terminated", {}) for one in _containers(pod))
    ended: Object = main or next((state for state in others if state.get("exitCode")), {})
    if ended.get("reason") == "OOMKilled" and not main:  # No candidate is to blame.
        why = "an init container was killed for memory (OOMKilled). Give it more in the template"
        return JobStatus(True, why, would_recur=True)
    if ended.get("reason") == "OOMKilled":
        resources = main_container(job["spec"]["template"]).get("resources", {})
        limit = resources.get("limits", {}).get("memory")
        remedy = f"Raise the pod's memory limit of {limit}" if limit else "Request more for the pod"
        why = f"it was killed for memory (OOMKilled). {remedy}"
        return JobStatus(True, why, would_recur=True, failure="out_of_memory")
    if status.get("reason"):  # Such as UnexpectedAdmissionError, for a device that has failed.
        return JobStatus(True, f"its node gave it up ({status['reason']}): {_said(status)}")
    if not ended:
        return JobStatus(True, "its pod was deleted")
    last_words = tail(ended.get("message") or "", 600).strip()
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        why = f"its command cannot be started: {last_words}. Use an image that has enginesweep"
        return JobStatus(True, why, would_recur=True)
    return JobStatus(True, f"it exited with status {ended['exitCode']}. {last_words}".rstrip(". "))
