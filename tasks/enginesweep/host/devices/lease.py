"""Leases devices to a trial, and makes sure that nothing else uses them."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.core.hardware import Device
from enginesweep.core.records.run import Toolchain
from enginesweep.host.devices import wait_queue
from enginesweep.host.devices.detect import VENDORS, shortage
from enginesweep.host.devices.interface import DeviceProcess, Group, Inventory, Vendor
from enginesweep.host.processes import ownership

log = logging.getLogger(__name__)


CONTAINER_RUNNERS = ("docker", "podman", "nerdctl")
_POLL_S = 0.1
_SETTLE_S = 3
"""How long a process that has just ended may still be listed on its device."""
_LOOK_AGAIN_S = 10
"""While others measure, the vendor's program is asked no more often than this."""


def escapes_lease(device: Device, toolchain: Toolchain) -> bool:
    """Tells whether the programs run in a container that is not told which devices are theirs."""
    if device.family == "cpu" or not toolchain.uses_gpus:
        return False
    variable, prefix = VENDORS[device.family].VARIABLE, toolchain.prefix
    passed = {variable, f"--env={variable}", f"-e{variable}", f"-e={variable}", "--env-host"}
    return any(Path(word).name in CONTAINER_RUNNERS for word in prefix) and not passed & {*prefix}


def foreign(found: Inventory, taken: Set[str]) -> list[DeviceProcess]:
    """Returns the processes that no trial's lease accounts for."""
    if wait_queue.WHOLE_HOST[0] in taken:
        return []
    return [occupant for occupant in found.occupants if occupant.ids.isdisjoint(taken)]


def _inventory(vendor: Vendor) -> Inventory:
    if not (found := vendor.inventory()):
        raise Unavailable("The program that lists this worker's devices is gone.")
    return found


def _intruders(vendor: Vendor | None, taken: Set[str]) -> list[DeviceProcess]:
    # A killed trial's lease is free at once, while its server may still be running.
    ownership.reap_orphans()
    return foreign(_inventory(vendor), taken) if vendor else []


def _on(group: Group, occupants: Sequence[DeviceProcess]) -> list[DeviceProcess]:
    return [o for o in occupants if group == wait_queue.WHOLE_HOST or not o.ids.isdisjoint(group)]


def _spoilt(vendor: Vendor, occupant: DeviceProcess, how: str) -> Unavailable:
    return Unavailable(
        f"Another process is using {occupant.description}, which {how} the measurement. Stop it, "
        f"or give this worker other devices with {vendor.VARIABLE}."
    )


def _acquire(
    ticket: wait_queue.Ticket, groups: Sequence[Group], vendor: Vendor | None, timeout_s: float
) -> Group:
    """Waits for a group with no foreign process, for as long as another trial may leave one."""
    began, waited, blocked_since = time.monotonic(), False, None
    looked_at, seen_then = began, None
    while True:
        with ticket.turn() as turn:
            free, now = list(filter(turn.is_free, groups)), time.monotonic()
            if free and ((free, turn.taken) != seen_then or now - looked_at > _LOOK_AGAIN_S):
                intruders = _intruders(vendor, turn.taken)
                usable = [group for group in groups if not _on(group, intruders)]
                if chosen := next((group for group in free if group in usable), None):
                    ticket.take(chosen)
                    return chosen
                ticket.wait_for(usable or groups)
                blocked_since = None if usable else blocked_since or now
                if vendor and blocked_since and now - blocked_since >= min(_SETTLE_S, timeout_s):
                    raise _spoilt(vendor, _on(free[0], intruders)[0], "would spoil")
                looked_at, seen_then = now, ((free, turn.taken) if usable else None)
        if not (free and blocked_since):
            waiting_for = "the device, which another trial holds"
            if time.monotonic() - began > timeout_s:
                raise Unavailable(f"Waited {timeout_s:g} s for {waiting_for}, in vain.")
            if not waited:
                log.info("Waiting for %s", waiting_for)
            waited = True
        time.sleep(_POLL_S)


def _require_alone(ticket: wait_queue.Ticket, group: Group, vendor: Vendor) -> None:
    """Raises Unavailable if a foreign process is on the group.

    Call it only when our children are gone, because in a container a process id does not tell whose
    it is.
    """
    deadline = time.monotonic() + 2 * _SETTLE_S
    while True:
        with ticket.turn() as turn:
            intruders = _on(group, _intruders(vendor, turn.taken))
        if not intruders:
            return
        if time.monotonic() > deadline:
            raise _spoilt(vendor, intruders[0], "began during the trial and may have spoilt")
        time.sleep(_POLL_S)


@contextmanager
def whole_host(timeout_s: float) -> Iterator[None]:
    """Keeps every trial off this host, whatever else is on its devices."""
    with wait_queue.ticket([wait_queue.WHOLE_HOST]) as ticket:
        _acquire(ticket, [wait_queue.WHOLE_HOST], None, timeout_s)
        yield


@contextmanager
def take(
    device: Device, count: int, toolchain: Toolchain, timeout_s: float
) -> Iterator[dict[str, str]]:
    """Keeps every other trial of this host, from any sweep or home, off `count` of its devices.

    Gives the variables that confine a child to them. A count of 0 is for a build that needs none:
    it must still not slow another trial's measurement, so like work on the CPU it takes the host.
    Raises Unavailable if a foreign process is on the devices, before the block or after it.
    """
    vendor = VENDORS.get(device.family) if count and toolchain.uses_gpus else None
    groups = [wait_queue.WHOLE_HOST]
    if vendor:
        ids = _inventory(vendor).ids
        if not (groups := vendor.groups(ids, count)):
            in_a_row = f"it needs {count} devices in a row, which {vendor.VARIABLE} does not leave."
            raise TrialFailure("unavailable", shortage(device, count) or in_a_row)
        first = groups[0]
        if escapes_lease(device, toolchain):
            groups = [wait_queue.WHOLE_HOST]
    with wait_queue.ticket(groups) as ticket:
        group = _acquire(ticket, groups, vendor, timeout_s)
        if not vendor:
            yield {}
            return
        yield {vendor.VARIABLE: vendor.spell(first if group == wait_queue.WHOLE_HOST else group)}
        _require_alone(ticket, group, vendor)


def _descends_from(pid: int, ancestors: Set[int]) -> bool:
    with suppress(psutil.Error):
        return any(parent.pid in ancestors for parent in psutil.Process(pid).parents())
    return False


def watch(device: Device | None, leased: Mapping[str, str]) -> Callable[[], None]:
    """Notes who is on the leased devices now, and gives a check for after each measurement.

    The check raises Unavailable if another process has joined them. The lease itself would miss
    one that leaves again before the trial ends.
    """
    vendor = VENDORS.get(device.family) if device else None
    if not vendor or vendor.VARIABLE not in leased:
        return lambda: None

    def present() -> dict[int, DeviceProcess]:
        found = _inventory(vendor)
        own = vendor.unspell(leased[vendor.VARIABLE])
        # On a Neuron chip that is shared, a newcomer may be the trial on the other core.
        return {o.pid: o for o in found.occupants if o.pid and o.ids <= set(own)}

    known = {os.getpid(), *present()}

    def check() -> None:
        deadline = time.monotonic() + _SETTLE_S
        while new := [
            occupant
            for pid, occupant in present().items()
            if pid not in known and not _descends_from(pid, known)
        ]:
            if time.monotonic() > deadline:
                raise _spoilt(vendor, new[0], "began during the trial and may have spoilt")
            time.sleep(_POLL_S)

    return check
