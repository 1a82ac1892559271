"""Ends a promotion or a rollback that was cut off, before anything else touches its configs."""

import contextlib
import itertools
import logging
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from enginesweep.core.config.promote import Promote, Server
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import EnginesweepError, PromotionError
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Promotion, Settlement
from enginesweep.core.records.run import Plan
from enginesweep.host.processes import cancel
from enginesweep.steps.promote import locks, transaction
from enginesweep.steps.server_configs import render
from enginesweep.steps.server_configs.engine_copies import KEPT_CHAMPIONS
from enginesweep.store import unrecorded_rollbacks
from enginesweep.store.ledger import Ledger, other_ledgers
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

# A host that was cut off has this long to come back and restore files that only it can reach.
_ABANDONED_AFTER = timedelta(hours=6)


@dataclass(frozen=True)
class Repaired:
    """An entry that had been cut off while production still had what it was to replace."""

    entry: Promotion
    trouble: list[str]


def plan_of(ledger: Ledger, entry: Promotion) -> Plan:
    """Returns the entry's plan. If that is lost, its configs count as files with no server."""
    if entry.plan:
        return entry.plan
    if (run := Run(ledger.store, ledger.sweep, entry.run)).exists():
        return run.plan
    log.warning("The plan of run %s is lost, so reload its servers yourself.", entry.run)
    servers = tuple(Server(kind="file", path=change.path) for change in entry.files)
    sweep = Sweep.model_construct(
        name=ledger.sweep, spaces=(), workloads=(), promote=Promote(servers=servers)
    )
    return Plan.model_construct(sweep=sweep, folder="/", model=entry.model)


@contextlib.contextmanager
def exclusive(
    ledger: Ledger, plan: Plan, *, force: bool = False, last_resort: bool = False
) -> Iterator[None]:
    """Locks the sweep and its configs, and repairs whatever sweep was cut off while writing them.

    With `force`, it does not wait for the host on which that happened. As a `last_resort`, it goes
    on though the store takes no writes.
    """
    others = other_ledgers(ledger)
    while True:
        with locks.acquired(ledger, plan, last_resort=last_resort):
            _repair(ledger, force=force, last_resort=last_resort)
            cut_off = (o for o in others if _has_cut_off_write(o, plan, last_resort))
            if not (other := next(cut_off, None)):
                yield
                return
        others.remove(other)
        repair(other, last_resort=last_resort)  # It takes locks of its own, so ours must be free.


def _has_cut_off_write(other: Ledger, plan: Plan, last_resort: bool) -> bool:
    with contextlib.suppress(*[EnginesweepError] if last_resort else ()):
        entry = other.unsettled()
        is_shared = entry and any(map(entry.change_of, locks.config_paths(plan)))
        return bool(entry and is_shared and _can_settle_here(other, entry))
    return False


def unfinished(ledger: Ledger) -> Promotion | None:
    """Returns the entry that is under way or was cut off, unless only its record is lacking."""
    entry = ledger.unsettled()
    is_done = entry and any(rollback.number >= entry.number for rollback in ledger.unrecorded())
    return None if is_done else entry


def has_failed_live(ledger: Ledger, entry: Promotion) -> bool:
    """Tells whether a promotion reached a server, and was then undone by its own process."""
    ended = ledger.settlement(entry.number)
    is_aborted = ended and ended.state == "aborted" and not ended.was_cut_off
    return bool(is_aborted and ledger.stages_begun(entry.number))


def repair(ledger: Ledger, *, force: bool = False, last_resort: bool = False) -> Repaired | None:
    """Undoes a promotion or finishes a rollback that was cut off, and records those that wait.

    One that is under way is waited for.
    """
    if not (entry := ledger.unsettled() or next(iter(ledger.unrecorded()), None)):
        return None
    with locks.acquired(ledger, plan_of(ledger, entry), last_resort=last_resort):
        return _repair(ledger, force=force, last_resort=last_resort)


def repair_own(ledger: Ledger) -> None:
    """Repairs what this host has left. A failure is a warning, since only a promotion needs it."""
    if not (entry := ledger.unsettled()) or entry.host == socket.gethostname():
        try:
            repair(ledger)
        except EnginesweepError as error:
            log.warning("%s", error)


def _repair(ledger: Ledger, *, force: bool, last_resort: bool) -> Repaired | None:
    waiting, repaired = ledger.unrecorded(), None
    with cancel.shield(), contextlib.suppress(*locks.CANNOT_WRITE if last_resort else ()):
        if entry := ledger.unsettled():
            if not unfinished(ledger):
                # The configs were put right then, and only the store could not be told.
                state = "committed" if entry.undoes else "aborted"
                ledger.settle(entry.number, Settlement.model_validate({"state": state}))
            else:
                if not force:
                    _require_own_or_abandoned(ledger, entry)
                repaired = _settle_cut_off(ledger, entry, force)
        for rollback in waiting:
            _record(ledger, rollback)
        for champion in itertools.islice(ledger.champions(), KEPT_CHAMPIONS):
            if champion.format_version > 1:
                break
            ledger.copy_intent(champion.number)  # The first release made no copy.
    return repaired


def _record(ledger: Ledger, rollback: Promotion) -> None:
    later = (entry for entry in ledger.committed() if entry.number >= rollback.number)
    if all(entry.undoes != rollback.undoes for entry in later):
        entry = rollback.model_copy(update={"number": ledger.next_number()})
        if not ledger.begin(entry):
            raise PromotionError("Another promotion came first.")
        ledger.settle(entry.number, Settlement(state="committed"))
        log.info("The rollback of entry %d is recorded now.", rollback.undoes)
    unrecorded_rollbacks.remove(ledger.store, ledger.sweep, rollback)


def _shows_here(plan: Plan, entry: Promotion) -> bool:
    written = (change for change in entry.files if change.after not in (None, change.before))
    return any(render.content_now(plan, change) == change.after for change in written)


def _can_settle_here(ledger: Ledger, entry: Promotion) -> bool:
    """Tells whether the entry is this host's, has touched no file, or wrote what shows here."""
    is_untouched = not entry.files or not (entry.undoes or ledger.stages_begun(entry.number))
    is_own = entry.host == socket.gethostname()
    return is_own or is_untouched or _shows_here(plan_of(ledger, entry), entry)


def _require_own_or_abandoned(ledger: Ledger, entry: Promotion) -> None:
    is_recent = abs(now() - entry.created_at) < _ABANDONED_AFTER  # Its clock may have been ahead.
    if is_recent and not _can_settle_here(ledger, entry):
        raise PromotionError(
            f"Entry {entry.number} was cut off on {entry.host}, whose configs this host does not "
            f"see. Run 'enginesweep repair {ledger.sweep}' there, or wait until "
            f"{entry.created_at + _ABANDONED_AFTER:%Y-%m-%d %H:%M} UTC."
        )


def _settle_cut_off(ledger: Ledger, entry: Promotion, force: bool) -> Repaired | None:
    plan = plan_of(ledger, entry)
    if entry.undoes:
        log.warning("Rollback %d was cut off. Finishing it.", entry.number)
        return Repaired(entry, _warned(transaction.finish_rollback(ledger, plan, entry)))
    log.warning("Promotion %d was cut off. Restoring the configs.", entry.number)
    # An earlier repair may have restored the files, and died before the servers read them.
    may_run = entry.host == socket.gethostname() and ledger.stages_begun(entry.number) and not force
    was_live = may_run or _shows_here(plan, entry)
    trouble = _warned(transaction.abort(ledger, plan, entry, "cut off", was_cut_off=True))
    return Repaired(entry, trouble) if was_live else None


def _warned(trouble: list[str]) -> list[str]:
    for line in trouble:
        log.warning("%s", line)
    return trouble
