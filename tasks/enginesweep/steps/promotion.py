"""The `select` and `promote` tasks, and applying a proposal later."""

import difflib
import hashlib
import logging
import socket
from collections.abc import Sequence
from pathlib import Path

from enginesweep.core import text
from enginesweep.core.errors import BadInput, EnginesweepError, PromotionError
from enginesweep.core.records import FileChange, Outcome, Promotion, Selection, Trial
from enginesweep.host import cancel
from enginesweep.host.files import read_if_present
from enginesweep.host.secrets import redact
from enginesweep.selection.verdict import decide
from enginesweep.servers import KINDS
from enginesweep.servers.interface import Release
from enginesweep.steps import transaction
from enginesweep.store import engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, runs_of

log = logging.getLogger(__name__)

_REHEARSAL_S = 900


def _release(run: Run, trial: Trial) -> Release:
    folder = engines.folder_of(run.store, trial.engine) if trial.engine else None
    return Release(
        sweep=run.sweep,
        backend=trial.candidate.backend,
        hardware=trial.candidate.hardware,
        model=run.plan.model,
        settings=trial.settings,
        engine_dir=folder,
        engine_file=folder / trial.engine.files[0].name if folder and trial.engine else None,
        toolchain=trial.toolchain,
    )


def _can_serve(run: Run, trial: Trial) -> bool:
    release, servers = _release(run, trial), run.plan.sweep.promote.servers
    return not any(KINDS[s.kind].objection(s, release.backend, release.values()) for s in servers)


def select(run: Run) -> Selection:
    if selection := run.selection():
        return selection
    plan = run.plan
    champion = Ledger(run.store, run.sweep).entry(plan.champion) if plan.champion else None
    selection = decide(plan, run.trials(), champion, lambda trial: _can_serve(run, trial))
    with cancel.shield():
        return run.add_selection(selection)


def _changes(run: Run, trial: Trial) -> list[FileChange]:
    changes: dict[Path, FileChange] = {}
    for server in run.plan.sweep.promote.servers:
        path = transaction.target(run.plan, server)
        earlier = changes.get(path.resolve())  # Two servers may have their keys in one file.
        try:
            before = earlier.before if earlier else read_if_present(path)
            current = earlier.after if earlier else before
            after = KINDS[server.kind].render(server, current, _release(run, trial))
        except (BadInput, OSError) as error:
            raise PromotionError(f"Cannot edit {path}: {error}") from None
        changes[path.resolve()] = FileChange(path=str(path), before=before, after=after)
    return list(changes.values())


def _diff(changes: Sequence[FileChange]) -> str:
    """Without context, because the lines around ours may hold the user's secrets."""
    lines: list[str] = []
    for change in changes:
        old, new = (
            text.decode(c or b"", change.path).splitlines() for c in (change.before, change.after)
        )
        old_name = "/dev/null" if change.before is None else change.path
        lines += difflib.unified_diff(old, new, old_name, change.path, n=0, lineterm="")
    return redact("\n".join(lines))


def _fingerprints(changes: Sequence[FileChange]) -> dict[str, str | None]:
    return {
        change.path: None if change.before is None else hashlib.sha256(change.before).hexdigest()
        for change in changes
    }


def _apply(run: Run, trial: Trial, changes: Sequence[FileChange], reason: str) -> list[str]:
    """Call it inside `transaction.exclusive`. Returns notes for the report."""
    plan, ledger = run.plan, Ledger(run.store, run.sweep)
    # Read first: if another promotion slips in after this, it takes our number and we lose.
    latest, champion = ledger.latest(), ledger.champion()
    if (champion.number if champion else None) != plan.champion:
        raise PromotionError("The champion has changed since this run began. Run the sweep again.")
    if trial.engine and not engines.is_intact(run.store, trial.engine, thorough=True):
        raise PromotionError("The engine has changed since it was measured. Run the sweep again.")
    notes = []
    after = {Path(change.path).resolve(): change.after for change in changes}
    for server in plan.sweep.promote.servers:
        config = after[transaction.target(plan, server).resolve()]
        try:
            notes += KINDS[server.kind].rehearse(server, config, _release(run, trial), _REHEARSAL_S)
        except EnginesweepError as error:
            raise PromotionError(f"The new {server.path} does not work: {error}") from None
    space = plan.sweep.spaces[trial.candidate.space]
    promotion = Promotion(
        number=latest.number + 1 if latest else 1,
        run=run.id,
        host=socket.gethostname(),
        model=plan.model,
        space_key=space.key,
        space_name=space.name,
        trial=trial,
        reason=reason,
        files=tuple(changes),
    )
    transaction.commit(ledger, plan, promotion)
    return notes


def _act(run: Run, selection: Selection, outcome: Outcome) -> Outcome:
    ledger = Ledger(run.store, run.sweep)
    champion, winner = ledger.champion(), run.trial(selection.winner or 0)
    if champion and champion.run == run.id:  # An earlier try got this far.
        return outcome.model_copy(update={"decision": "promoted", "diff": _diff(champion.files)})
    if selection.verdict == "keep" and champion:
        return outcome.model_copy(update={"notes": _drift(run, champion)})
    if winner is None or selection.verdict == "keep":
        return outcome
    changes = _changes(run, winner)
    outcome = outcome.model_copy(update={"diff": _diff(changes), "files": _fingerprints(changes)})
    if selection.verdict == "propose" or run.plan.sweep.promote.mode != "apply":
        return outcome
    log.debug("Promoting %s", winner.label)
    try:
        notes = _apply(run, winner, changes, selection.reason)
    except PromotionError as error:
        return outcome.model_copy(update={"error": str(error)})
    return outcome.model_copy(update={"decision": "promoted", "notes": tuple(notes)})


def _drift(run: Run, champion: Promotion) -> tuple[str, ...]:
    """Keeping the champion means little if the configs no longer name it."""
    if not _can_serve(run, champion.trial):
        return ()
    return tuple(
        f"{change.path} does not hold the champion's settings. 'enginesweep promote {run.sweep}' "
        "writes them."
        for change in _changes(run, champion.trial)
        if change.after != change.before
    )


def promote(run: Run) -> Outcome:
    """Acts on the selection as the sweep's mode allows, and ends the run."""
    if outcome := run.outcome():
        return outcome
    selection = select(run)
    undone = {"keep": "kept", "no_winner": "no_winner"}.get(selection.verdict, "proposed")
    outcome = Outcome.model_validate(
        {"decision": undone, **selection.model_dump(include={"reason", "winner", "gain"})}
    )
    try:
        with transaction.exclusive(Ledger(run.store, run.sweep), run.plan):
            outcome = _act(run, selection, outcome)
    except PromotionError as error:
        outcome = outcome.model_copy(update={"error": str(error)})
    with cancel.shield():
        return run.add_outcome(outcome)


def apply_latest(store: Store, sweep: str) -> Outcome:
    """Applies the last finished run's proposal, or writes a kept champion's configs again."""
    finished = [(run, outcome) for run in runs_of(store, sweep) if (outcome := run.outcome())]
    if not finished:
        known = ", ".join(store.names("sweeps")) or "none"
        raise BadInput(
            f"'{sweep}' has no finished run. Run it first. Sweeps in the store: {known}."
        )
    run, outcome = finished[-1]
    ledger = Ledger(store, sweep)
    with transaction.exclusive(ledger, run.plan):
        champion = ledger.champion()
        if champion and champion.run == run.id:
            raise PromotionError(
                f"Nothing to apply: {champion.trial.label} is already the champion."
            )
        if outcome.decision == "proposed" and (trial := run.trial(outcome.winner or 0)):
            changes, reason = _changes(run, trial), f"Approved: {outcome.reason}"
            if outcome.files and _fingerprints(changes) != outcome.files:
                raise PromotionError(
                    "A config has been edited since the proposal. Run the sweep again."
                )
        elif outcome.decision == "kept" and champion and _drift(run, champion):
            incumbent = run.plan.incumbent
            trial = next(t for t in run.trials() if t.candidate == incumbent)
            changes, reason = (
                _changes(run, trial),
                f"{trial.label}, the champion, is written again.",
            )
        else:
            raise PromotionError(
                f"Nothing to apply. The last run of '{sweep}' found: {outcome.reason}"
            )
        notes = _apply(run, trial, changes, reason)
    return Outcome(
        decision="promoted",
        reason=reason,
        winner=trial.number,
        diff=_diff(changes),
        notes=tuple(notes),
    )
