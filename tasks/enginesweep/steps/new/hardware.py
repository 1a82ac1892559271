"""Tells a deployment's hardware from what it asks of a node, or else from this machine."""

import re
from collections.abc import Iterable

from enginesweep.core.errors import BadInput, suggest
from enginesweep.formats import catalogue
from enginesweep.formats.deployments.deployment import Deployment
from enginesweep.host.devices import detect

_OF_HARDWARE = re.compile(r"instance|accelerator|gpu|product", re.IGNORECASE)
# The names of GKE and of Karpenter, where they are not the catalogue's in another letter case.
_CLOUD_NAMES = {"tesla-a100": "A100-40GB", "h100-80gb": "H100", "h100-mega-80gb": "H100"}
_CLOUD_NAMES |= {"h200-141gb": "H200", "rtx-pro-6000": "RTXPRO6000"}


def _entry(value: str) -> str | None:
    entries, plain = catalogue.entries(), value.lower().removeprefix("nvidia-")
    by_lower_case = {name.lower(): name for name in entries} | _CLOUD_NAMES
    if name := by_lower_case.get(plain) or by_lower_case.get(plain.removeprefix("tesla-")):
        return name
    sheets = [n for n, one in entries.items() if one.accelerator == n and one.answers_to(value)]
    # The narrowest: A100-40GB, and not A100, which stands for both sizes.
    return min(sheets, key=lambda name: len(entries[name].reported_as), default=None)


def _of_labels(labels: Iterable[tuple[str, str]]) -> str | None:
    """Returns the entry that node labels name, preferring an instance type to an accelerator."""
    named = filter(None, (_entry(value) for key, value in labels if _OF_HARDWARE.search(key)))
    return min(named, key=lambda name: catalogue.entries()[name].open_count, default=None)


def choose(given: str | None, deployment: Deployment) -> str:
    """Returns an entry of the catalogue, or `local`. A guess goes into the deployment's notes."""
    if given:
        if given not in (known := ["local", *catalogue.entries()]):
            raise BadInput(f"--hardware: unknown hardware '{given}'. {suggest(given, known)}")
        return given
    launch, remedy = deployment.launch, "If production has other hardware, change 'hardware'."
    if launch and (name := _of_labels(launch.labels)):
        deployment.notes.append(f"The hardware is {name}, by the labels that a node must have.")
        return name
    if name := _entry(detect.probe().name):
        deployment.notes.append(f"The hardware is {name}, as on this machine. {remedy}")
        return name
    if launch and launch.accelerators:
        remedy = "The file does not say which accelerator it gets. Name it under 'hardware'."
    deployment.notes.append(f"The hardware is 'local': whatever runs the sweep. {remedy}")
    return "local"
