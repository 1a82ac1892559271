"""This worker's GPUs, as nvidia-smi reports them."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from enginesweep.core.plural import counted
from enginesweep.host.devices.interface import DeviceProcess, Group, Inventory, NoDevices, ask

VARIABLE = "CUDA_VISIBLE_DEVICES"

_FIELDS = "index,uuid,name,compute_cap,memory.total,memory.used,display_active,driver_version"
_STATUSES = (0, 14, 15, 255)
"""With a corrupted infoROM, a lost GPU or an unknown error, the sound GPUs may still be listed."""
_FAULT = re.compile(r"\[(GPU requires reset|GPU is lost|Unknown Error)\]|ERR!")
_IDLE_MIB = 1536
"""What an idle GPU may show as used: older drivers count their own reserve."""
_WITH_GRACE = re.compile(r"\bG[HB]\d")
"""Linux manages these GPUs' memory, and keeps pages in it that belong to no process."""
_DESKTOP = re.compile(r"(/| )(kwin_\w+|gnome-shell|gnome-remote-desktop-daemon|Xorg|Xwayland)$")


@dataclass(frozen=True)
class _Gpu:
    index: str
    uuid: str
    name: str
    architecture: str
    total_mib: int
    """0 if it is not told: [N/A] where the memory is the host's, or [Insufficient Permissions]."""
    used_mib: int
    has_display: bool
    driver: str
    objection: str | None
    """Why no trial can have it."""


def _query(kind: str, fields: str) -> str:
    arguments = (f"--query-{kind}={fields}", "--format=csv,noheader,nounits")
    return ask("nvidia-smi", *arguments, statuses=_STATUSES)


def _in_mig_mode() -> list[str]:
    """Returns the indices of GPUs in MIG mode.

    It is a query of its own, since a driver may refuse it.
    """
    with suppress(NoDevices):
        return re.findall(r"^(\d+), Enabled", _query("gpu", "index,mig.mode.current"), re.M)
    return []


def _gpu(cells: Sequence[str], divided: Sequence[str]) -> _Gpu:
    index, uuid, name, capability, *memory, display, driver = cells
    total, used = (int(mib) if mib.isdecimal() else 0 for mib in memory)
    objection = None
    if fault := _FAULT.search(" ".join(cells)):
        objection = f"nvidia-smi says {fault[0]}. Reset it, or restart the machine"
    elif not (uuid.startswith("GPU-") and re.fullmatch(r"\d+\.\d+", capability)):
        objection = f"nvidia-smi gives {uuid} and {capability} as its UUID and compute capability"
    elif index in divided:
        objection = f"MIG slices cannot be leased. Turn MIG off with 'nvidia-smi -i {index} -mig 0'"
    architecture = f"sm_{capability.replace('.', '')}"
    return _Gpu(
        index, uuid, name, architecture, total, used, display == "Enabled", driver, objection
    )


def _all_gpus() -> tuple[list[_Gpu], list[str]]:
    """Returns the GPUs, and the warnings and errors that are printed among their rows."""
    output, rows, remarks = _query("gpu", _FIELDS), [], []
    for line in filter(None, map(str.strip, output.splitlines())):
        cells = line.split(", ")
        if cells[0].isdecimal() and len(cells) == len(_FIELDS.split(",")):
            rows.append(cells)
        else:
            remarks.append(f"nvidia-smi says: {line[:200]}")
    if not rows:
        raise NoDevices(f"nvidia-smi lists no GPU. It says: {output.strip()[:200] or 'nothing'}")
    divided = _in_mig_mode()
    return [_gpu(cells, divided) for cells in rows], remarks


def _visible(gpus: Sequence[_Gpu]) -> list[_Gpu]:
    """Returns the GPUs that CUDA_VISIBLE_DEVICES allows.

    nvidia-smi ignores the variable, and CUDA reads it up to the first entry that names no GPU.
    """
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
        raise NoDevices(
            f"{VARIABLE}='{setting}' names none of the {counted(len(gpus), 'GPU')}. {remedy}"
        )
    return [gpu for gpu in gpus if gpu in chosen]


def _occupants(gpus: Sequence[_Gpu]) -> Iterator[DeviceProcess]:
    output = _query("compute-apps", "gpu_uuid,pid,process_name")
    for gpu in gpus:
        processes = re.findall(f"^{re.escape(gpu.uuid)}, (.+?)\\s*$", output, re.M)
        # In a container the processes of the host and of other containers are not listed.
        is_telling = not (processes or gpu.has_display or _WITH_GRACE.search(gpu.name))
        if is_telling and gpu.used_mib > _IDLE_MIB:
            processes = [f"{gpu.used_mib} MiB are taken by one that is not visible from here"]
        # A desktop's compositor is listed among the compute processes.
        for process in (own for own in processes if not _DESKTOP.search(own)):
            pid = re.match(r"(\d+),", process)
            where = f"GPU {gpu.index} ({process})"
            yield DeviceProcess(frozenset([gpu.uuid]), where, int(pid[1]) if pid else None)


def inventory() -> Inventory | None:
    if not shutil.which("nvidia-smi"):
        return None
    listed, remarks = _all_gpus()
    listed = _visible(listed)
    unusable = [f"GPU {gpu.index} is not used: {gpu.objection}." for gpu in listed if gpu.objection]
    if not (visible := [gpu for gpu in listed if not gpu.objection]):
        raise NoDevices(unusable[0])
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
        warnings=[*remarks, *unusable]
        + [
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
