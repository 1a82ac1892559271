"""The checks of the worker itself: driver, devices and disks."""

import os
from collections.abc import Iterator
from pathlib import Path

from enginesweep.core.errors import BadInput, EnginesweepError, Unavailable
from enginesweep.core.hardware import Device
from enginesweep.formats import catalogue
from enginesweep.host import disk, settings
from enginesweep.host.devices import detect, lease, wait_queue
from enginesweep.host.devices.interface import Inventory
from enginesweep.host.processes import ownership
from enginesweep.report.doctor import Check
from enginesweep.steps.doctor import driver
from enginesweep.store.objects import Store

_LOW_BYTES = 5 * 10**9


def _accelerators(found: Inventory, device: Device, leased: set[str]) -> Iterator[Check]:
    yield driver.check(found)
    unit = " NeuronCores" if found.family == "neuron" else ""
    facts = [found.instance_type or found.architecture]
    facts += [f"{found.memory_gib:g} GiB each"] if found.memory_gib else []
    yield Check("devices", "ok", f"{device.count} x {found.name}{unit} ({', '.join(facts)})")
    for warning in found.warnings:
        yield Check("devices", "warning", warning)
    try:
        if sheet := catalogue.sheet_for(device):
            yield Check("catalogue", "ok", f"It is listed as {sheet.accelerator}.")
        else:
            remedy = "Add it to your hardware.yaml, or use 'hardware: local'."
            yield Check("catalogue", "warning", f"No entry is reported as {found.name}. {remedy}")
    except BadInput as error:
        yield Check("catalogue", "failed", str(error))
    intruders = lease.foreign(found, leased)
    for intruder in intruders:
        remedy = f"Stop it, or leave that device out of {detect.VENDORS[found.family].VARIABLE}."
        yield Check(
            "processes",
            "failed",
            f"Another process is using {intruder.description}, which blocks measurement. {remedy}",
        )
    if not intruders:
        yield Check("processes", "ok", "Only trials are running." if leased else "All are idle.")


def check_devices() -> tuple[Device, list[Check]]:
    """Returns the device and its checks, which tell why a vendor's program finds nothing."""
    ownership.reap_orphans()  # As a trial would: what a killed one left is not foreign.
    troubles = []
    for vendor in detect.VENDORS.values():
        try:
            with wait_queue.taken_devices() as leased:
                found = vendor.inventory()
        except Unavailable as error:
            troubles.append(Check("driver", "failed", f"{str(error).rstrip('.')}."))
            continue
        if found:
            device = detect.device_of(found)
            return device, list(_accelerators(found, device, set(leased)))
    device = detect.device_of(None)
    cpu = f"{device.name} ({', '.join([device.architecture, *device.cpu_features])})"
    absent = Check("driver", "skipped", "Neither nvidia-smi nor neuron-ls is installed.")
    return device, [*(troubles or [absent]), Check("devices", "ok", f"The CPU alone: {cpu}")]


def check_store() -> Iterator[Check]:
    """Checks that a bucket can be read. A folder is checked with the disks."""
    if isinstance(location := settings.store(), str):
        try:
            Store().names("sweeps")
        except EnginesweepError as error:
            yield Check("store", "failed", str(error))
        else:
            yield Check("store", "ok", f"{location} can be read.")


def _folders() -> dict[str, Path]:
    from huggingface_hub import constants

    store = settings.store()
    return {
        "engines": store if isinstance(store, Path) else settings.home(),
        "models": Path(constants.HF_HUB_CACHE).absolute(),
        "toolchains": settings.cache(),
        "logs": settings.home(),
        "scratch": settings.runtime(),
    }


def check_disks(needed_bytes: dict[str, int]) -> Iterator[Check]:
    """Checks each file system. `needed_bytes` has estimates for `engines` and `models`."""
    disks: dict[int, dict[str, Path]] = {}
    for purpose, folder in _folders().items():
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
            disks.setdefault(nearest.stat().st_dev, {})[purpose] = nearest
        else:
            problem = f"{folder}, for {purpose}, cannot be written."
            yield Check("disk", "failed", f"{problem} Correct {nearest} or the setting.")
    for folders in disks.values():
        folder = next(iter(folders.values()))
        free_bytes, reserve = disk.free_bytes(folder), settings.min_free_bytes()
        wanted = sum(needed_bytes.get(purpose, 0) for purpose in folders)
        free = f"{disk.size_text(free_bytes)} are free at {folder}, for {', '.join(folders)}."
        remedy = "Make room, as with 'enginesweep prune'."
        if free_bytes < reserve:
            rule = f"ENGINESWEEP_MIN_FREE is {disk.size_text(reserve)}."
            yield Check("disk", "failed", f"{free} {rule} {remedy}")
        elif free_bytes < wanted + reserve:
            estimate = f"A first trial may need {disk.size_text(wanted)}, by the model's size."
            yield Check("disk", "warning", f"{free} {estimate} {remedy}")
        elif free_bytes < _LOW_BYTES:
            yield Check("disk", "warning", f"{free} That is too little for most models.")
        else:
            yield Check("disk", "ok", free)
