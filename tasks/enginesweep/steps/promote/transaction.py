"""Replaces the champion: all server configs and the ledger change together, or none does."""

import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from enginesweep.core.digest import digest
from enginesweep.core.errors import EnginesweepError, PromotionError
from enginesweep.core.records.decisions import FileChange, Promotion, Settlement
from enginesweep.core.records.run import Plan, now
from enginesweep.host import settings
from enginesweep.host.locks import locked
from enginesweep.host.processes import cancel
from enginesweep.host.secrets import redact
from enginesweep.servers import rollout_of
from enginesweep.servers.interface import Target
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


def _all_paths(plan: Plan) -> set[str]:
    return {
        path for target in render.written_to(plan).values() for path in render.real_paths(target)
    }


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
                and any(entry.change_of(path) for path in _all_paths(plan))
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
    plan = _plan_of(ledger, entry)
    return (
        entry.host == socket.gethostname()
        or is_untouched
        or any(render.content_now(plan, change) == change.after for change in written)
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


def _restore(plan: Plan, entry: Promotion) -> list[str]:
    """Puts back the files from before a promotion, which for a rollback's entry are its `after`."""
    trouble = []
    for change in entry.files:
        if entry.undoes:
            change = FileChange(path=change.path, before=change.after, after=change.before)
        target = render.server_of(plan, change)
        if not rollout_of(target).revert(target, change):
            trouble.append(f"{change.path} has been edited meanwhile, and is left as it is.")
    return trouble


def _version(entry: Promotion, position: int, *, back: bool) -> str | None:
    own = (moved for moved in entry.endpoints if moved.server == position)
    return next((moved.before if back else moved.after for moved in own), None)


def _evidence(
    target: Target, wanted: Promotion | None, other: Promotion | None
) -> reload.ReloadEvidence:
    ours, theirs = ({p.seen_as for p in e.placed} if e else set() for e in (wanted, other))
    expected = wanted.expected.get(target.address) if wanted else None
    return reload.ReloadEvidence(expected, sorted(theirs - ours))


def commit(ledger: Ledger, plan: Plan, entry: Promotion) -> list[str]:
    """Carries out the entry inside `exclusive`, and returns notes. A failure is undone, and raises.

    A rollback is the last resort, so it stands even if a server then has trouble. That is returned.
    """
    with cancel.shield():
        for change in entry.files:
            if render.content_now(plan, change) != change.before:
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
        evidence, paths = _evidence(target, entry, ledger.champion()), render.real_paths(target)
        if paths & changed:
            evidence = replace(evidence, old_listeners=reload.listeners(target))
        ledger.note_stage(entry.number, stage)
        own = [change for change in entry.files if os.path.realpath(change.path) in paths]
        rollout_of(target).apply(target, own, _version(entry, position, back=False))
        reload.run_command(target, plan.sweep.timeouts.reload_s, cancellable=True)
        notes = reload.check(plan, target, evidence)
        yield from notes if paths & changed else ()
        reload.require_not_cancelled()


def _finish_rollback(ledger: Ledger, plan: Plan, entry: Promotion) -> list[str]:
    trouble = _restore(plan, entry)
    for position, target in render.written_to(plan).items():
        evidence = _evidence(target, entry, ledger.champion())
        trouble += _reload_restored(plan, entry, position, target, evidence)
    ledger.settle(entry.number, Settlement(state="committed", reason=" ".join(trouble) or None))
    return trouble


def _abort(
    ledger: Ledger, plan: Plan, entry: Promotion, reason: str, *, server_failed: bool = False
) -> list[str]:
    """Returns what went wrong in going back, if anything did."""
    trouble = _restore(plan, entry)
    # Also if nothing was left to restore: an earlier repair may have died before this step.
    for position, target in list(render.written_to(plan).items())[
        : ledger.stages_begun(entry.number)
    ]:
        trouble += _reload_restored(
            plan, entry, position, target, _evidence(target, ledger.champion(), entry)
        )
    why = " ".join([f"{reason}.", *trouble]).rstrip(".")
    ledger.settle(
        entry.number, Settlement(state="aborted", reason=why, server_failed=server_failed)
    )
    return trouble


def _reload_restored(
    plan: Plan, entry: Promotion, position: int, target: Target, evidence: reload.ReloadEvidence
) -> list[str]:
    """Has a server read its restored config. A failure must not keep the others from theirs."""
    try:
        rollout_of(target).apply(target, (), _version(entry, position, back=not entry.undoes))
        reload.run_command(target, plan.sweep.timeouts.reload_s, cancellable=False)
        if not cancel.requested() and all(render.current_files(target).values()):
            reload.check(plan, target, evidence)
    except (EnginesweepError, OSError) as error:
        return [f"Check the server: after that, {redact(str(error)).rstrip('.')}."]
    except Exception as error:
        log.debug("Cannot check %s", target.path, exc_info=True)
        return [f"Check the server: after that, {_fault(error)}."]
    return []


def _fault(error: Exception) -> str:
    return redact(f"enginesweep had a fault: {error!r}")
