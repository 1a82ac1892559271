"""Reads the Pod that a space's Kubernetes Jobs start from."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from enginesweep.core.config.kubernetes import Kubernetes
from enginesweep.core.config.space import SECRET_NAME
from enginesweep.core.errors import KeyPath, Problem
from enginesweep.formats import document
from enginesweep.host import secrets, settings

Pod = dict[str, Any]
"""Its `metadata` and its `spec`."""

CONTAINER = "enginesweep"

_PLACE_BY_KIND: dict[str, KeyPath] = {"Pod": (), "PodTemplate": ("template",)}
_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
_SHAPES: dict[KeyPath, type] = {
    ("metadata",): dict,
    ("metadata", "labels"): dict,
    ("metadata", "annotations"): dict,
    ("spec", "nodeSelector"): dict,
    ("spec", "affinity"): dict,
    ("spec", "affinity", "nodeAffinity"): dict,
    _REQUIRED: dict,
    (*_REQUIRED, "nodeSelectorTerms"): list,
    ("spec", "tolerations"): list,
    ("spec", "volumes"): list,
    ("spec", "containers"): list,
    ("spec", "initContainers"): list,
}
"""The types of the parts that a Job adds to. The API server checks the rest."""
_CONTAINER_SHAPES: dict[KeyPath, type] = {
    ("env",): list,
    ("volumeMounts",): list,
    ("resources",): dict,
    ("resources", "limits"): dict,
    ("resources", "requests"): dict,
}
_OF_A_MANIFEST = re.compile(rb'^(apiVersion|spec):|"(apiVersion|spec)"\s*:', re.M)
_OF_A_SWEEP = re.compile(rb'^(model|spaces|from):|"(spaces|from)"\s*:', re.M)
_NAMES_A_FILE = re.compile(r"_(FILE|PATH|CREDENTIALS)$", re.IGNORECASE)
_NO_SECRET = re.compile(r"\d{0,7}|true|false|\$\(\w+\)", re.IGNORECASE)


def is_manifest(file: Path) -> bool:
    """Tells a pod template, or another of Kubernetes's files, from the sweep files beside it."""
    with suppress(OSError), file.open("rb") as content:
        start = content.read(1 << 16) if file.is_file() else b""
        return bool(_OF_A_MANIFEST.search(start)) and not _OF_A_SWEEP.search(start)
    return False


def main_container(pod: Pod) -> dict[str, Any]:
    """Returns the container that runs the trial: the one of our name, or else the first."""
    containers: list[dict[str, Any]] = pod["spec"]["containers"]
    return next((one for one in containers if one.get("name") == CONTAINER), containers[0])


def load(section: Kubernetes, folder: Path, key_variable: str | None = None) -> Pod:
    """Returns the section's pod, with its image. Raises BadInput if it holds a secret.

    `key_variable` is the space's `api_key_env`, which is a secret whatever its name.
    """
    pod: Pod = {"spec": {}}
    if section.pod_template:
        path = settings.resolve(section.pod_template, folder)
        if not path.is_file():
            problem = f"{path} does not exist. Paths start at the sweep file's folder."
            raise Problem(problem, ("pod_template",))
        pod = _read(path, key_variable)
    pod["spec"]["containers"] = pod["spec"].get("containers") or [{}]
    container = main_container(pod)
    container.setdefault("name", CONTAINER)
    container["image"] = section.image or container.get("image")
    if not container["image"]:
        problem = f"its container '{container['name']}' has no image. Give it one, or set 'image'."
        raise Problem(problem, ("pod_template",))
    return {"metadata": pod.get("metadata", {}), "spec": pod["spec"]}


def _read(path: Path, key_variable: str | None) -> Pod:
    source = document.read(path)
    with source.blaming():
        kind = source.data.get("kind", "Pod") if isinstance(source.data, dict) else None
        place = _PLACE_BY_KIND.get(str(kind))
        pod = None if place is None else document.value_at(source.data, place)
        if place is None or not isinstance(pod, dict) or not isinstance(pod.get("spec"), dict):
            raise Problem("is no pod template. Write a Pod or a PodTemplate, with a 'spec'.")
    pod = _as_kubectl_reads(pod)
    with source.blaming(*place):
        _check_shapes(pod, _SHAPES, ())
        for at, container in _containers(pod):
            _check_shapes(container, _CONTAINER_SHAPES, at)
            _refuse_secrets(container, at, key_variable)
    return dict(pod)


def _as_kubectl_reads(data: Any, key: str = "") -> Any:
    """Returns a copy in which a key without a value is absent, and a mode such as 0400 is octal."""
    if isinstance(data, dict):
        return {k: _as_kubectl_reads(value, k) for k, value in data.items() if value is not None}
    if isinstance(data, list):
        return [_as_kubectl_reads(item) for item in data]
    is_octal = key in ("mode", "defaultMode") and re.fullmatch("0o?[0-7]+", str(data))
    return int(str(data), 8) if is_octal else data


def _containers(pod: Pod) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    for key in ("containers", "initContainers"):
        for index, container in enumerate(pod["spec"].get(key, ())):
            yield ("spec", key, index), container


def _check_shapes(data: Any, shapes: dict[KeyPath, type], at: KeyPath) -> None:
    for place, shape in shapes.items():
        value = document.value_at(data, place, shape())
        items = value if isinstance(value, list) else ()
        if not isinstance(value, shape) or not all(isinstance(item, dict) for item in items):
            needed = "a list of mappings" if shape is list else "a mapping"
            raise Problem(f"needs {needed}. Write it as in a Pod.", (*at, *place))


def _refuse_secrets(container: dict[str, Any], at: KeyPath, key_variable: str | None) -> None:
    for index, variable in enumerate(container.get("env", ())):
        name, value = str(variable.get("name")), str(variable.get("value", ""))
        is_path = _NAMES_A_FILE.search(name) and value.startswith("/")
        is_named_so = (SECRET_NAME.search(name) or name == key_variable) and not is_path
        logins = secrets.in_urls(value)
        if any(not _NO_SECRET.fullmatch(text) for text in (*logins, value if is_named_so else "")):
            raise Problem(
                f"{name} looks like a secret, and whoever may list Jobs could read it. Take it "
                "from a Secret, with 'valueFrom.secretKeyRef' or 'envFrom'.",
                (*at, "env", index),
            )
