"""Makes a Job out of the user's pod template."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

from enginesweep.airflow.launchers.kubernetes.placement import Placement
from enginesweep.core.digest import digest
from enginesweep.formats.pod_template import Pod, main_container

_KEPT_S = 24 * 3600
"""For how long an ended Job stays, with its log. It holds no device."""
_UNDISTURBED = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_OF_A_SERVER = ("args", "livenessProbe", "readinessProbe", "startupProbe", "restartPolicy")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def job_name(name: str) -> str:
    """Returns a name that Kubernetes takes, and that is as unique as the given one."""
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return f"{readable}-{digest(name)[:16]}"


def label_value(text: str) -> str:
    return re.sub(r"[^\w.-]", "-", text, flags=re.ASCII)[:63].strip("_.-")


def job(
    name: str,
    template: Pod,
    placement: Placement,
    *,
    arguments: Sequence[str],
    env: Mapping[str, str],
    labels: Mapping[str, str],
    timeout_s: int,
    queued_s: int,
) -> dict[str, Any]:
    """Returns a Job that runs `arguments` once, and ends in time even if nobody watches it."""
    pod = copy.deepcopy(template)
    spec, own = pod["spec"], pod["metadata"]
    _set_command(main_container(pod), arguments, env)
    _place(spec, placement)
    _ask_for_devices(pod, placement.devices)
    spec |= {"restartPolicy": "Never", "activeDeadlineSeconds": timeout_s}
    spec.setdefault("enableServiceLinks", False)  # A Service called vllm would set VLLM_PORT.
    labels = own.get("labels", {}) | dict(labels)  # Also on the Job, where Kueue reads them.
    metadata = {"labels": labels, "annotations": _UNDISTURBED | own.get("annotations", {})}
    # An evicted pod may be gone before we look. With this rule its Job still tells.
    disrupted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,  # Airflow does the retrying.
            "podFailurePolicy": {"rules": [disrupted]},
            "activeDeadlineSeconds": queued_s + timeout_s,
            "ttlSecondsAfterFinished": _KEPT_S,
            "template": {"metadata": metadata, "spec": spec},
        },
    }


def _literal(text: str) -> str:
    """Escapes `$`, since the kubelet expands $(NAME) in a command and in a variable."""
    return text.replace("$", "$$")


def _set_command(
    container: dict[str, Any], arguments: Sequence[str], env: Mapping[str, str]
) -> None:
    for key in _OF_A_SERVER:
        container.pop(key, None)
    container["command"] = list(map(_literal, arguments))
    # The end of the log is then in the pod's status, and we need no right to read logs.
    container["terminationMessagePolicy"] = "FallbackToLogsOnError"
    own = container.get("env", [])
    named = {variable.get("name") for variable in own}
    ours = [{"name": key, "value": _literal(env[key])} for key in env if key not in named]
    container["env"] = [*ours, *own]


def _place(spec: dict[str, Any], placement: Placement) -> None:
    if placement.labels:
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | placement.labels
    if placement.any_of:
        affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        # A node must meet one of the terms, and every expression of that term.
        terms = affinity.get(_REQUIRED, {}).get("nodeSelectorTerms") or [{}]
        affinity[_REQUIRED] = {
            "nodeSelectorTerms": [
                term | {"matchExpressions": [*term.get("matchExpressions", ()), expression]}
                for term in terms
                for expression in placement.any_of
            ]
        }


def _ask_for_devices(pod: Pod, devices: Mapping[str, int]) -> None:
    spec, container = pod["spec"], main_container(pod)
    for resource, count in devices.items():
        resources = container.setdefault("resources", {})
        # NeuronCores and whole chips are the same hardware under several names.
        name = re.sub(r"(?<=/neuron)(core|device)$", "", resource)
        for amounts in (resources.setdefault("limits", {}), resources.setdefault("requests", {})):
            for same in (name, f"{name}core", f"{name}device"):
                amounts.pop(same, None)
            amounts[resource] = str(count)
        toleration = {"key": name, "operator": "Exists", "effect": "NoSchedule"}
        spec.setdefault("tolerations", []).append(toleration)
    mounts = container.get("volumeMounts", [])
    has_own = spec.get("hostIPC") or any(mount.get("mountPath") == "/dev/shm" for mount in mounts)
    if devices and not has_own:  # A container's 64 MB are too few for parallel ranks.
        volume = {"name": "enginesweep-shm"}
        container["volumeMounts"] = [*mounts, volume | {"mountPath": "/dev/shm"}]
        spec["volumes"] = [*spec.get("volumes", ()), volume | {"emptyDir": {"medium": "Memory"}}]
