"""This worker's NeuronCores, as neuron-ls reports them."""

import json
import os
import re
import shutil
import time
from pathlib import Path

from pydantic import BaseModel, PositiveInt, TypeAdapter

from enginesweep.core.errors import Unavailable
from enginesweep.host import settings
from enginesweep.host.devices.interface import DeviceProcess, Group, Inventory, NoDevices, ask
from enginesweep.host.locks import locked

VARIABLE = "NEURON_RT_VISIBLE_CORES"

_TOOLS = "/opt/aws/neuron/bin"
"""Where AWS installs them. It is on a login shell's PATH, but often not on a service's."""
_DEVICE_FILES = Path("/dev")
_PAUSES_S = (0.2, 1.0)
"""Before each further try of neuron-ls."""
_INSTANCE_TYPE = r"\b(?:inf|trn)\d\w*\.\w+"
_ACCELERATORS = {"inf1": "Inferentia", "inf2": "Inferentia2", "trn1": "Trainium"}


class _Process(BaseModel):
    pid: int
    command: str = ""


class _Chip(BaseModel):
    neuron_device: int
    nc_count: PositiveInt
    memory_size: int = 0
    neuron_processes: list[_Process] | None = None
    neuroncore_ids: list[int] | None = None
    """Only newer versions print this, and `instance_type`."""
    instance_type: str = ""


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _chips(program: str) -> list[_Chip]:
    output = ask(program, "--json-output")
    start = re.search(r"^\[\s*[{\]]", output, re.M)  # Log lines may come before and after it.
    try:
        listed, _ = json.JSONDecoder().raw_decode(output, start.start() if start else 0)
        chips = TypeAdapter(list[_Chip]).validate_python(listed)
    except ValueError:
        raise NoDevices(f"neuron-ls printed no list of devices: {output.strip()[:200]}") from None
    if not chips:
        raise NoDevices("neuron-ls lists no device")
    return sorted(chips, key=lambda chip: chip.neuron_device)


def _instance_type(program: str, chip: _Chip) -> str:
    firmware = _read("/sys/devices/virtual/dmi/id/product_name")
    found = re.search(_INSTANCE_TYPE, f"{chip.instance_type} {firmware}")
    if not (found := found or re.search(_INSTANCE_TYPE, ask(program))):
        raise NoDevices("neuron-ls does not name the instance type. Update aws-neuronx-tools")
    return found[0]


def _listing(program: str) -> tuple[list[_Chip], str]:
    """Returns the chips and the instance type.

    Before SDK 2.28, neuron-ls fails beside another call.
    """
    pauses_s = list(_PAUSES_S)
    while True:
        try:
            with locked(
                settings.runtime() / "neuron-ls.lock", waiting_for="neuron-ls", timeout_s=600
            ):
                chips = _chips(program)
                return chips, _instance_type(program, chips[0])
        except NoDevices as error:
            if pauses_s:
                time.sleep(pauses_s.pop(0))  # The other call may be a monitor's, and not ours.
            elif any(_DEVICE_FILES.glob("neuron[0-9]*")):
                # As a CPU host it would compile every engine, and measure none.
                raise Unavailable(f"This host has Neuron devices, but {error}") from None
            else:
                raise


def _visible(cores: list[int]) -> list[int]:
    if not (setting := os.environ.get(VARIABLE, "").strip()):
        return cores
    spans = [re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part) for part in setting.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    chosen = [core for core in cores if any(core in span for span in ranges)]
    if not chosen or not all(spans):
        raise NoDevices(
            f"{VARIABLE}='{setting}' is no range of this host's NeuronCores. Write one within "
            f"{cores[0]}-{cores[-1]}, or unset it"
        )
    return chosen


def inventory() -> Inventory | None:
    if not (program := shutil.which("neuron-ls") or shutil.which("neuron-ls", path=_TOOLS)):
        return None
    chips, instance_type = _listing(program)
    cores: list[int] = []
    occupants = []
    for chip in chips:
        own = chip.neuroncore_ids or range(len(cores), len(cores) + chip.nc_count)
        cores += own
        for process in chip.neuron_processes or ():
            where = f"Neuron device {chip.neuron_device} ({process.pid}, {process.command})"
            occupants.append(DeviceProcess(frozenset(map(str, own)), where, process.pid))
    ids = tuple(map(str, _visible(cores)))
    generation = instance_type[:4]
    return Inventory(
        family="neuron",
        name=_ACCELERATORS.get(generation) or generation.replace("trn", "Trainium"),
        architecture=instance_type.split(".")[0],
        ids=ids,
        occupants=[occupant for occupant in occupants if not occupant.ids.isdisjoint(ids)],
        memory_gib=round(chips[0].memory_size / chips[0].nc_count / 2**30, 2) or None,
        driver=_read("/sys/module/neuron/version") or None,
        instance_type=instance_type,
    )


def groups(ids: Group, count: int) -> list[Group]:
    """Returns ranges of cores. One that starts at a multiple of its size is wired together."""
    windows = [ids[start : start + count] for start in range(len(ids) - count + 1)]
    ranges = [group for group in windows if int(group[-1]) - int(group[0]) == count - 1]
    return [group for group in ranges if int(group[0]) % count == 0] or ranges


def spell(group: Group) -> str:
    """Returns a range and never a list, which optimum-neuron would count as one core."""
    return group[0] if len(group) == 1 else f"{group[0]}-{group[-1]}"


def unspell(value: str) -> Group:
    first, _, last = value.partition("-")
    return tuple(map(str, range(int(first), int(last or first) + 1)))
