"""Which accelerators a Job asks for, and on which nodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from enginesweep.core.config.kubernetes import Kubernetes
from enginesweep.core.hardware import Hardware
from enginesweep.formats import catalogue

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_GPU_PRODUCT = "nvidia.com/gpu.product"
"""From NVIDIA's GPU Feature Discovery: the driver's name, with hyphens for its spaces."""
_BRANDS = ("", "NVIDIA ", "NVIDIA GeForce ", "GeForce ", "Tesla ")
_NEURON_CHIPS = "aws.amazon.com/neuron"
_RESOURCES = {"gpu": "nvidia.com/gpu", "neuron": _NEURON_CHIPS}
_CORES_PER_CHIP = {"Inferentia2": 2, "Trainium": 2, "Trainium2": 4, "Trainium3": 4}
"""As the catalogue counts them. Whole chips need no scheduler extension to be kept apart."""


@dataclass(frozen=True)
class Placement:
    devices: dict[str, int] = field(default_factory=dict)
    """By the name of the resource."""
    labels: dict[str, str] = field(default_factory=dict)
    """A node must have all of these."""
    any_of: list[dict[str, Any]] = field(default_factory=list)
    """A node must meet one of these expressions, if there are any."""


def of(section: Kubernetes, hardware: Hardware, needed: Callable[[], int]) -> Placement:
    """Returns a Job's placement. `needed` counts the GPUs or NeuronCores of its candidates.

    A Job takes all those of an instance type, so that no neighbour disturbs its measurement.
    """
    devices = _devices(section, hardware, needed)
    if section.node_selector is not None or section.hardware == "local":
        return Placement(devices, section.node_selector or {})
    if not hardware.open_count:
        return Placement(devices, {_INSTANCE_TYPE: section.hardware})
    return Placement(devices, any_of=_nodes_with(hardware))


def _devices(section: Kubernetes, hardware: Hardware, needed: Callable[[], int]) -> dict[str, int]:
    resource = section.device_resource or _RESOURCES.get(hardware.family)
    if section.devices:
        return {resource or _RESOURCES["gpu"]: section.devices}
    if resource is None:
        return {}
    count = needed() if hardware.open_count else hardware.devices
    if resource != _NEURON_CHIPS:
        return {resource: count}
    if cores := _CORES_PER_CHIP.get(hardware.accelerator or ""):
        return {resource: math.ceil(count / cores)}
    return {"aws.amazon.com/neuroncore": count}


def _nodes_with(accelerator: Hardware) -> list[dict[str, Any]]:
    """Returns expressions that find the accelerator, by NVIDIA's label or by instance type."""
    names = accelerator.reported_as or (accelerator.accelerator or "",)
    products = [(brand + name).replace(" ", "-") for name in names for brand in _BRANDS]
    machines = [
        name
        for name, entry in catalogue.entries().items()
        if not entry.open_count and any(map(accelerator.answers_to, entry.reported_as))
    ]
    labels = {_GPU_PRODUCT: products * (accelerator.family == "gpu"), _INSTANCE_TYPE: machines}
    return [{"key": key, "operator": "In", "values": v} for key, v in labels.items() if v]
