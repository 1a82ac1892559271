"""This worker's GPUs, as nvidia-smi reports them."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from enginesweep.host.devices.interface import DeviceProcess, Group, Inventory, NoDevices, ask

VARIABLE = "CUDA_VISIBLE_DEVICES"

_FIELDS = "index,uuid,name,compute_cap,memory.total,memory.used,display_active,driver_version"
_ROW = re.compile(r"^(\d+), (GPU-\S+), (.+), (\d+)\.(\d+), (.+), (.+), (.+), (\S+)\s*$", re.M)
_FORMAT = "--format=csv,noheader,nounits"
_IDLE_MIB = 1536
"""What an idle GPU may show as used: older drivers count their own reserve."""


@dataclass(frozen=True)
class _Gpu:
    index: str
    uuid: str
    name: str
    architecture: str
    total_mib: int
    """0 for a GPU that shares the host's memory, which reports [N/A]."""
    used_mib: int
    has_display: bool
    driver: str


def _all_gpus() -> list[_Gpu]:
    output = ask("nvidia-smi", f"--query-gpu={_FIELDS}", _FORMAT)
    gpus = []
    for index, uuid, name, major, minor, *memory, display, driver in _ROW.findall(output):
        total, used = (int(mib) if mib.isdecimal() else 0 for mib in memory)
        architecture = f"sm_{major}{minor}"
        gpus.append(
            _Gpu(index, uuid, name, architecture, total, used, display == "Enabled", driver)
        )
    if not gpus:
        raise NoDevices(f"nvidia-smi lists no GPU. It says: {output.strip()[:200] or 'nothing'}")
    return gpus


def _visible(gpus: Sequence[_Gpu]) -> list[_Gpu]:
    """nvidia-smi ignores the variable. CUDA reads it up to the first entry that names no GPU."""
    setting = os.environ.get(VARIABLE)
    if setting is None:
        return list(gpus)
    chosen = []
    for word in map(str.strip, setting.split(",")):
        by_uuid = word.startswith("GPU-")
        named = [g for g in gpus if g.index == word or (by_uuid and g.uuid.startswith(word))]
        if len(named) != 1:
            break
        chosen += named
    if not chosen:
        remedy = "MIG slices cannot be leased" if "MIG-" in setting else "Correct it, or unset it"
        raise NoDevices(f"{VARIABLE}='{setting}' names none of the {len(gpus)} GPUs. {remedy}")
    return [gpu for gpu in gpus if gpu in chosen]


def _occupants(gpus: Sequence[_Gpu]) -> Iterator[DeviceProcess]:
    output = ask("nvidia-smi", "--query-compute-apps=gpu_uuid,pid,process_name", _FORMAT)
    for gpu in gpus:
        processes = re.findall(f"^{re.escape(gpu.uuid)}, (.+?)\\s*$", output, re.M)
        # In a container the processes of the host and of other containers are not listed.
        if not processes and gpu.used_mib > _IDLE_MIB and not gpu.has_display:
            processes = [f"{gpu.used_mib} MiB are taken by one that is not visible from here"]
        for process in processes:
            pid = re.match(r"(\d+),", process)
            where = f"GPU {gpu.index} ({process})"
            yield DeviceProcess(frozenset([gpu.uuid]), where, int(pid[1]) if pid else None)


def inventory() -> Inventory | None:
    if not shutil.which("nvidia-smi"):
        return None
    visible = _visible(_all_gpus())
    # Of mixed GPUs the largest kind, since the other is mostly there for a screen.
    best = max(visible, key=lambda gpu: gpu.total_mib)
    gpus = [gpu for gpu in visible if gpu.name == best.name]
    return Inventory(
        family="gpu",
        name=best.name,
        architecture=best.architecture,
        ids=tuple(gpu.uuid for gpu in gpus),
        occupants=list(_occupants(gpus)),
        memory_gib=round(min(gpu.total_mib for gpu in gpus) / 1024, 2) or None,
        driver=best.driver,
        warnings=[
            f"GPU {gpu.index} ({gpu.name}) is not used, because it is not a {best.name}. To use "
            f"it, start another worker with {VARIABLE}={gpu.uuid}."
            for gpu in visible
            if gpu not in gpus
        ],
    )


def groups(ids: Group, count: int) -> list[Group]:
    """Returns neighbours on the bus, which share a switch: 0-3 and 4-7, never 2-5."""
    return [ids[start : start + count] for start in range(0, len(ids) - count + 1, count)]


def spell(group: Group) -> str:
    """Returns the UUIDs, because CUDA, nvidia-smi and containers number GPUs differently."""
    return ",".join(group)


def unspell(value: str) -> Group:
    return tuple(value.split(","))
