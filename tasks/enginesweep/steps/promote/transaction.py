"""Replaces the champion: all server configs and the ledger change together, or none does."""

import logging
import os
from collections.abc import Iterator, Mapping

from enginesweep.core.errors import EnginesweepError, PromotionError
from enginesweep.core.records.decisions import FileChange, Promotion, Settlement
from enginesweep.core.records.run import Plan
from enginesweep.host.processes import cancel
from enginesweep.host.secrets import redact
from enginesweep.servers import rollout_of
from enginesweep.servers.interface import Target
from enginesweep.steps.promote import reload
from enginesweep.steps.promote.locks import CANNOT_WRITE
from enginesweep.steps.server_configs import render
from enginesweep.store import unrecorded_rollbacks
from enginesweep.store.ledger import Ledger

log = logging.getLogger(__name__)


class NotRestored(PromotionError):
    """A config could not be put back. Its entry stays open, so that `repair` tries again."""


def _restore(plan: Plan, entry: Promotion) -> list[str]:
    """Puts back the files from before a promotion, which for a rollback's entry are its `after`."""
    trouble, failures = [], []
    for change in entry.files:
        if entry.undoes:
            change = FileChange(path=change.path, before=change.after, after=change.before)
        target = render.server_of(plan, change)
        try:
            if not rollout_of(target).revert(target, change):
                trouble.append(f"{change.path} has been edited meanwhile, and is left as it is.")
        except (EnginesweepError, OSError) as error:
            failures.append(f"{str(error).rstrip('.')}.")
    if failures:
        raise NotRestored(" ".join(failures))
    return trouble


def _version(entry: Promotion, position: int, *, back: bool) -> str | None:
    own = (moved for moved in entry.endpoints if moved.server == position)
    return next((moved.before if back else moved.after for moved in own), None)


def _before(entry: Promotion) -> dict[str, bytes | None]:
    return {change.path: change.before for change in entry.files}


def _evidence(
    target: Target,
    wanted: Promotion | None,
    other: Promotion | None,
    replaced: Mapping[str, bytes | None],
) -> reload.ReloadEvidence:
    """Returns what would prove the reload. `replaced` has what each config held before it."""
    by_real_path = {os.path.realpath(path): content for path, content in replaced.items()}
    old_files = {
        path: by_real_path[real]
        for path in render.paths(target)
        if (real := os.path.realpath(path)) in by_real_path
    }
    ours, theirs = ({p.seen_as for p in e.placed} if e else set() for e in (wanted, other))
    expected = wanted.expected.get(target.address) if wanted else None
    return reload.ReloadEvidence(expected, sorted(theirs - ours), old_files=old_files)


def _begin(ledger: Ledger, plan: Plan, entry: Promotion) -> None:
    for change in entry.files:
        if render.content_now(plan, change) != change.before:
            raise PromotionError(f"{change.path} was edited during the promotion.")
    if not ledger.begin(entry):
        raise PromotionError("Another promotion came first.")


def commit(ledger: Ledger, plan: Plan, entry: Promotion) -> list[str]:
    """Carries out a promotion under its locks, and returns notes, or undoes it and raises."""
    with cancel.shield():
        _begin(ledger, plan, entry)
        try:
            notes = list(_switch_in_turn(ledger, plan, entry))
        except (EnginesweepError, OSError) as error:
            reason = redact(str(error)).rstrip(".")
            trouble = abort(ledger, plan, entry, reason, server_failed=not cancel.requested())
            message = " ".join([f"{reason}. The configs are as they were.", *trouble])
            raise PromotionError(message) from None
        except Exception as error:  # Our own fault. It must not leave an unchecked config live.
            abort(ledger, plan, entry, _fault(error), server_failed=True)
            raise
        try:
            settled = ledger.settle(entry.number, Settlement(state="committed"))
            why = "Another host took this promotion for cut off."  # It saw no heartbeat.
        except CANNOT_WRITE as error:
            # If the store cannot even be read, it may have the settlement, and `repair` finds out.
            settled, why = (
                ledger.settlement(entry.number) or Settlement(state="aborted"),
                str(error),
            )
        if settled.state == "aborted":
            trouble = abort(ledger, plan, entry, "cut off")
            raise PromotionError(" ".join([why, "The configs are as they were.", *trouble]))
    return notes


def _switch_in_turn(ledger: Ledger, plan: Plan, entry: Promotion) -> Iterator[str]:
    """Writes, reloads and checks one server at a time, so a bad engine takes down only one."""
    changed = {os.path.realpath(c.path) for c in entry.files if c.before != c.after}
    for stage, (position, target) in enumerate(render.written_to(plan).items()):
        evidence = _evidence(target, entry, ledger.champion(), _before(entry))
        paths = render.real_paths(target)
        if paths & changed:
            evidence = reload.with_old_server(target, evidence)
        ledger.note_stage(entry.number, stage)
        own = [change for change in entry.files if os.path.realpath(change.path) in paths]
        rollout_of(target).apply(target, own, _version(entry, position, back=False))
        reload.run_command(target, plan.sweep.timeouts.reload_s, cancellable=True)
        notes = reload.check(plan, target, evidence)
        yield from notes if paths & changed else ()
        reload.require_not_cancelled()


def abort(
    ledger: Ledger,
    plan: Plan,
    entry: Promotion,
    reason: str,
    *,
    server_failed: bool = False,
    was_cut_off: bool = False,
) -> list[str]:
    """Undoes a promotion that is not committed. Returns what went wrong in going back."""
    try:
        trouble = _restore(plan, entry)
    except NotRestored as error:
        raise NotRestored(f"{reason}. {error} {_remedy(ledger)}") from None
    # Also if nothing was left to restore: an earlier repair may have died before this step.
    begun = list(render.written_to(plan).items())[: ledger.stages_begun(entry.number)]
    for position, target in begun:
        evidence = _evidence(
            target, ledger.champion(), entry, {c.path: c.after for c in entry.files}
        )
        trouble += _reload_restored(plan, entry, position, target, evidence)
    why = " ".join([f"{reason}.", *trouble]).rstrip(".")
    settlement = Settlement(
        state="aborted", reason=why, server_failed=server_failed, was_cut_off=was_cut_off
    )
    _settle_if_possible(ledger, entry, settlement)
    return trouble


def _remedy(ledger: Ledger) -> str:
    return f"Mend that, and run 'enginesweep repair {ledger.sweep}'."


def _settle_if_possible(ledger: Ledger, entry: Promotion, settlement: Settlement) -> bool:
    """Records how the entry ended, or returns False. The configs are right either way."""
    try:
        ledger.settle(entry.number, settlement)
    except CANNOT_WRITE as error:
        log.warning("%s", error)
        return False
    return True


def commit_rollback(ledger: Ledger, plan: Plan, entry: Promotion) -> list[str]:
    """Carries out a rollback under its locks, and returns any trouble that servers had.

    It is the last resort, so it stands in spite of such trouble, and needs no write to the store.
    """
    with cancel.shield():
        try:
            _begin(ledger, plan, entry)
        except CANNOT_WRITE as error:
            log.warning("%s", error)
            trouble = _go_back(ledger, plan, entry)
            _record_later(ledger, entry)
            return trouble
        return finish_rollback(ledger, plan, entry)


def finish_rollback(ledger: Ledger, plan: Plan, entry: Promotion) -> list[str]:
    """Carries out a rollback whose intent is stored. One that can write no file is given up."""
    try:
        trouble = _go_back(ledger, plan, entry)
    except NotRestored as error:
        if any(render.content_now(plan, change) != change.before for change in entry.files):
            raise NotRestored(f"{error} {_remedy(ledger)}") from None
        _settle_if_possible(ledger, entry, Settlement(state="aborted", reason=str(error)))
        raise PromotionError(f"{error} Nothing was rolled back.") from None
    settlement = Settlement(state="committed", reason=" ".join(trouble) or None)
    if not _settle_if_possible(ledger, entry, settlement):
        _record_later(ledger, entry)
    return trouble


def _go_back(ledger: Ledger, plan: Plan, entry: Promotion) -> list[str]:
    trouble = _restore(plan, entry)
    for position, target in render.written_to(plan).items():
        evidence = _evidence(target, entry, ledger.champion(), _before(entry))
        trouble += _reload_restored(plan, entry, position, target, evidence)
    return trouble


def _record_later(ledger: Ledger, entry: Promotion) -> None:
    is_kept = unrecorded_rollbacks.add(ledger.store, ledger.sweep, entry)
    log.warning(
        "The rollback is done, but not recorded. Once the store takes writes, run "
        "'enginesweep %s %s' on this host.",
        "repair" if is_kept else "rollback",
        ledger.sweep,
    )


def _reload_restored(
    plan: Plan, entry: Promotion, position: int, target: Target, evidence: reload.ReloadEvidence
) -> list[str]:
    """Has a server read its restored config. A failure must not keep the others from theirs."""
    reload.recall_passwords(plan)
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
