"""Replaces the champion: all server configs and the ledger change together, or none does."""

import contextlib
import glob
import logging
import os
import socket
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from enginesweep.core.digest import digest
from enginesweep.core.errors import EnginesweepError, PromotionError
from enginesweep.core.records.decisions import Promotion, Settlement
from enginesweep.core.records.run import Plan, now
from enginesweep.host import settings
from enginesweep.host.files import read_if_present, write_atomically
from enginesweep.host.locks import locked
from enginesweep.host.processes import cancel
from enginesweep.host.secrets import redact
from enginesweep.servers import KINDS
from enginesweep.servers.interface import Target
from enginesweep.steps.confirm.approval_rules import change_of
from enginesweep.steps.promote import reload
from enginesweep.steps.server_configs import render
from enginesweep.store import claims
from enginesweep.store.ledger import Ledger, other_ledgers
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

# An endpoint's update, or the copy of a large engine, can hold the locks for hours.
_LOCK_WAIT_S = 6 * 3600
# A host that was cut off has this long to come back and restore files that only it can reach.
_ABANDONED_AFTER = timedelta(hours=6)


def _real_paths(target: Target) -> set[str]:
    return set(map(os.path.realpath, render.paths(target)))


def _all_paths(plan: Plan) -> set[str]:
    return {path for target in render.written_to(plan).values() for path in _real_paths(target)}


def _plan_of(ledger: Ledger, entry: Promotion) -> Plan:
    return Run(ledger.store, ledger.sweep, entry.run).plan


@contextlib.contextmanager
def exclusive(ledger: Ledger, plan: Plan, *, force: bool = False) -> Iterator[None]:
    """Locks the sweep and its configs, and undoes any promotion to them that was cut off.

    With `force`, it does not wait for the host on which that happened."""
    while True:
        with _alone(ledger, plan, force=force):
            cut_off = [
                (other, _plan_of(other, entry))
                for other in other_ledgers(ledger)
                if (entry := other.unsettled())
                and any(change_of(entry, path) for path in _all_paths(plan))
                and _can_settle_here(other, entry)
            ]
            if not cut_off:
                yield
                return
        with _alone(*cut_off[0]):  # It takes locks of its own, so ours must be free.
            pass


@contextlib.contextmanager
def _alone(ledger: Ledger, plan: Plan, *, force: bool = False) -> Iterator[None]:
    """The file locks keep out this host's other stores, and the turns this store's other hosts."""
    with contextlib.ExitStack() as held:
        for name in sorted(map(digest, {ledger.sweep, *_all_paths(plan)})):
            file = settings.runtime() / "promotions" / f"{name}.lock"
            held.enter_context(
                locked(file, waiting_for="another promotion", timeout_s=_LOCK_WAIT_S)
            )
            held.enter_context(claims.turn(ledger.store, f"promote-{name}", _LOCK_WAIT_S))
        if entry := ledger.unsettled():
            if not force:
                _require_own_or_abandoned(ledger, entry)
            _settle_cut_off(ledger, entry)
        yield


def _can_settle_here(ledger: Ledger, entry: Promotion) -> bool:
    """Another host's entry can be, if it has touched no file, or if what it wrote shows here."""
    is_untouched = not entry.files or not (entry.undoes or ledger.stages_begun(entry.number))
    written = (change for change in entry.files if change.after not in (None, change.before))
    return (
        entry.host == socket.gethostname()
        or is_untouched
        or any(read_if_present(Path(change.path)) == change.after for change in written)
    )


def _require_own_or_abandoned(ledger: Ledger, entry: Promotion) -> None:
    until = entry.created_at + _ABANDONED_AFTER
    if now() < until and not _can_settle_here(ledger, entry):
        raise PromotionError(
            f"Entry {entry.number} was cut off on {entry.host}, whose configs this host does not "
            f"see. Run 'enginesweep status' there, or wait until {until:%Y-%m-%d %H:%M} UTC."
        )


def _settle_cut_off(ledger: Ledger, entry: Promotion) -> None:
    plan = _plan_of(ledger, entry)
    with cancel.shield():
        for path in (Path(change.path).resolve() for change in entry.files):
            for draft in path.parent.glob(f".{glob.escape(path.name)}.????????.tmp"):
                draft.unlink()
        if entry.undoes:
            log.warning("Rollback %d was cut off. Finishing it.", entry.number)
            trouble = _finish_rollback(ledger, plan, entry)
        else:
            log.warning("Promotion %d was cut off. Restoring the configs.", entry.number)
            trouble = _abort(ledger, plan, entry, "cut off")
    for line in trouble:
        log.warning("%s", line)


def repair(ledger: Ledger) -> None:
    """Undoes a promotion of this host that was cut off. One that is under way is waited for."""
    if (entry := ledger.unsettled()) and entry.host == socket.gethostname():
        with _alone(ledger, _plan_of(ledger, entry)):
            pass


def _put(path: str, content: bytes | None) -> None:
    if content is None:
        Path(os.path.realpath(path)).unlink(missing_ok=True)
    else:
        write_atomically(Path(path), content)


def _write(entry: Promotion, paths: Collection[str]) -> None:
    """An earlier server's reload can take minutes, so each file is looked at once more."""
    for change in entry.files:
        found = read_if_present(Path(change.path))
        if os.path.realpath(change.path) in paths and found != change.after:
            if found != change.before:
                raise PromotionError(f"{change.path} was edited during the promotion")
            _put(change.path, change.after)


def _restore(entry: Promotion, *, back: bool) -> list[str]:
    """A file with any other content has been switched already, or edited by hand since."""
    trouble = []
    for change in entry.files:
        old, new = (change.after, change.before) if back else (change.before, change.after)
        found = read_if_present(Path(change.path))
        if found == old != new:
            _put(change.path, new)
        elif found != new:
            trouble.append(f"{change.path} has been edited meanwhile, and is left as it is.")
    return trouble


def _evidence(
    target: Target, wanted: Promotion | None, other: Promotion | None
) -> reload.ReloadEvidence:
    ours, theirs = ({p.seen_as for p in e.placed} if e else set() for e in (wanted, other))
    expected = wanted.expected.get(target.address) if wanted else None
    return reload.ReloadEvidence(expected, sorted(theirs - ours))


def _move_endpoint(entry: Promotion, position: int, target: Target, *, back: bool) -> None:
    for moved in entry.endpoints:
        if moved.server == position and (endpoint := KINDS[target.server.kind].endpoint):
            endpoint.switch(target, moved.before if back else moved.after)


def commit(ledger: Ledger, plan: Plan, entry: Promotion) -> list[str]:
    """Call it inside `exclusive`. Returns notes. A promotion that fails is undone, and raises.

    A rollback is the last resort, so it stands even if a server then has trouble. That is returned.
    """
    with cancel.shield():
        for change in entry.files:
            if read_if_present(Path(change.path)) != change.before:
                raise PromotionError(f"{change.path} was edited during the promotion.")
        if not ledger.begin(entry):
            raise PromotionError("Another promotion came first.")
        if entry.undoes:
            return _finish_rollback(ledger, plan, entry)
        try:
            notes = list(_switch_in_turn(ledger, plan, entry))
        except (EnginesweepError, OSError) as error:
            reason = redact(str(error)).rstrip(".")
            trouble = _abort(ledger, plan, entry, reason, server_failed=not cancel.requested())
            message = " ".join([f"{reason}. The configs are as they were.", *trouble])
            raise PromotionError(message) from None
        except Exception as error:  # Our own fault. It must not leave an unchecked config live.
            _abort(ledger, plan, entry, _fault(error), server_failed=True)
            raise
        if ledger.settle(entry.number, Settlement(state="committed")).state == "aborted":
            # Our heartbeat did not reach the store for a while.
            trouble = _abort(ledger, plan, entry, "cut off")
            undone = "Another host took this promotion for cut off. The configs are as they were."
            raise PromotionError(" ".join([undone, *trouble]))
    return notes


def _switch_in_turn(ledger: Ledger, plan: Plan, entry: Promotion) -> Iterator[str]:
    """One server at a time, so that a bad engine takes down no more than one."""
    changed = {os.path.realpath(c.path) for c in entry.files if c.before != c.after}
    for stage, (position, target) in enumerate(render.written_to(plan).items()):
        evidence, paths = _evidence(target, entry, ledger.champion()), _real_paths(target)
        if paths & changed:
            evidence = replace(evidence, old_listeners=reload.listeners(target))
        ledger.note_stage(entry.number, stage)
        _write(entry, paths)
        _move_endpoint(entry, position, target, back=False)
        reload.run_command(target, plan.sweep.timeouts.reload_s, cancellable=True)
        notes = reload.check(plan, target, evidence)
        yield from notes if paths & changed else ()
        reload.require_not_cancelled()


def _finish_rollback(ledger: Ledger, plan: Plan, entry: Promotion) -> list[str]:
    trouble = _restore(entry, back=False)
    for position, target in render.written_to(plan).items():
        evidence = _evidence(target, entry, ledger.champion())
        trouble += _reload_restored(plan, entry, position, target, evidence)
    ledger.settle(entry.number, Settlement(state="committed", reason=" ".join(trouble) or None))
    return trouble


def _abort(
    ledger: Ledger, plan: Plan, entry: Promotion, reason: str, *, server_failed: bool = False
) -> list[str]:
    """Returns what went wrong in going back, if anything did."""
    trouble = _restore(entry, back=True)
    # Also if nothing was left to restore: an earlier repair may have died before this step.
    for position, target in list(render.written_to(plan).items())[
        : ledger.stages_begun(entry.number)
    ]:
        trouble += _reload_restored(
            plan, entry, position, target, _evidence(target, ledger.champion(), entry)
        )
    why = " ".join([reason + "." * bool(trouble), *trouble]).rstrip(".")
    ledger.settle(
        entry.number, Settlement(state="aborted", reason=why, server_failed=server_failed)
    )
    return trouble


def _reload_restored(
    plan: Plan, entry: Promotion, position: int, target: Target, evidence: reload.ReloadEvidence
) -> list[str]:
    """Has a server read its restored config. A failure must not keep the others from theirs."""
    try:
        _move_endpoint(entry, position, target, back=not entry.undoes)
        reload.run_command(target, plan.sweep.timeouts.reload_s, cancellable=False)
        if not cancel.requested() and all(render.on_disk(target).values()):
            reload.check(plan, target, evidence)
    except (EnginesweepError, OSError) as error:
        return [f"Check the server: after that, {redact(str(error)).rstrip('.')}."]
    except Exception as error:
        log.debug("Cannot check %s", target.path, exc_info=True)
        return [f"Check the server: after that, {_fault(error)}."]
    return []


def _fault(error: Exception) -> str:
    return redact(f"enginesweep had a fault: {error!r}")
