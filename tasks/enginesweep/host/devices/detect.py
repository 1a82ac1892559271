"""Finds this worker's devices, and tells whether they suit a space."""

import platform
import re
import socket
from contextlib import suppress
from pathlib import Path

from enginesweep.core.hardware import Device, Family, Hardware
from enginesweep.host.devices import neuron, nvidia
from enginesweep.host.devices.interface import Inventory, NoDevices, Vendor

VENDORS: dict[Family, Vendor] = {"gpu": nvidia, "neuron": neuron}


_VECTOR_FEATURES = ("avx", "avx2", "fma", "f16c", "avx512f", "avx_vnni", "amx_tile", "asimd", "sve")


def _cpu() -> Device:
    cpuinfo = Path("/proc/cpuinfo")
    info = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"^model name\s*: (.+)$", info, re.M)
    flags = re.search(r"^(?:flags|Features)\s*: (.+)$", info, re.M)
    present = flags[1].split() if flags else []
    return Device(
        host=socket.gethostname(),
        family="cpu",
        name=name[1] if name else platform.processor() or platform.machine(),
        architecture=platform.machine(),
        count=1,
        cpu_features=tuple(feature for feature in _VECTOR_FEATURES if feature in present),
    )


def device_of(found: Inventory | None) -> Device:
    if found is None:
        return _cpu()
    facts = {name: getattr(found, name) for name in Device.model_fields.keys() & vars(found)}
    return _cpu().model_copy(update={**facts, "count": len(found.ids)})


def probe() -> Device:
    for vendor in VENDORS.values():
        with suppress(NoDevices):
            if found := vendor.inventory():
                return device_of(found)
    return _cpu()


def mismatch(wanted: Hardware, device: Device) -> str | None:
    if wanted.accelerator is None:
        return None
    if wanted.answers_to(device.name) and device.count >= wanted.devices:
        return None
    return (
        f"the space needs {wanted.devices} x {wanted.accelerator}, but {device.host} has "
        f"{device.count} x {device.name}. Run it on such a worker, or use 'hardware: local'."
    )


def shortage(device: Device, count: int) -> str | None:
    """Says why this worker can never lease so many."""
    if device.family == "cpu" or count <= device.count:
        return None
    return (
        f"it needs {count} devices, but {device.host} has {device.count} x {device.name}. Run it "
        f"on a larger worker, and check {VENDORS[device.family].VARIABLE}."
    )
