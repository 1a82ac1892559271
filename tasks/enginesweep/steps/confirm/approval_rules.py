"""Why a promotion that the figures call for must wait for a person."""

import os
import socket
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from enginesweep.core import text
from enginesweep.core.records.decisions import FileChange, Promotion, Refusal
from enginesweep.core.records.run import Trial, now
from enginesweep.steps.server_configs import render, unwritten_options
from enginesweep.store.ledger import Ledger, freeze_of, other_ledgers
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, runs_of


def frozen(store: Store) -> str | None:
    """Not even an approval gets past this one."""
    if (freeze := freeze_of(store)) is None:
        return None
    why = f" ({freeze.reason})" if freeze.reason else ""
    return f"Promotions are frozen{why}, until 'enginesweep unfreeze'."


def rejection(run: Run, winner: Trial) -> str | None:
    """A person's no to a candidate holds for as long as the champion and the model do."""
    for earlier in reversed(runs_of(run.store, run.sweep)):
        refusal = run.store.read(earlier.key("refusal.json"), Refusal)
        if refusal and (outcome := earlier.outcome()):
            then, refused = earlier.plan, earlier.trial(outcome.winner or 0)
            is_same = refused and refused.candidate.key == winner.candidate.key
            if is_same and (then.champion, then.model) == (run.plan.champion, run.plan.model):
                return f"{refusal.by} rejected it in run {earlier.id}"
    return None


def reasons(
    run: Run, winner: Trial, changes: Sequence[FileChange], endpoints: Mapping[int, str]
) -> Iterator[str]:
    plan, ledger = run.plan, Ledger(run.store, run.sweep)
    real = [change for change in changes if change.before != change.after]
    hosted = {n: f"the endpoint of {render.written_to(plan)[n].path}" for n in endpoints}
    if not plan.champion and not plan.sweep.baseline:
        for name in (*(change.path for change in real if change.before), *hosted.values()):
            yield f"{name} is already there, and the sweep has no 'baseline' that says what it runs"
    if rejected := rejection(run, winner):
        yield rejected
    # A hold names options. But the fault may lie in the engine, which other candidates share.
    live = ledger.champion()
    if winner.engine_key and not (live and live.trial.engine_key == winner.engine_key):
        for hold in ledger.holds():
            if hold.trial.engine_key == winner.engine_key:
                yield f"its engine is that of {hold.trial.label}, which was rolled back"
    last = ledger.latest()
    ended = ledger.settlement(last.number) if last else None
    # Trying every night would disturb production twice a night.
    if last and ended and ended.server_failed and last.trial.candidate.key == winner.candidate.key:
        yield f"its last promotion was undone, because {ended.reason}"
    if last_change := next(reversed(ledger.committed()), None):
        until = last_change.created_at + timedelta(hours=plan.sweep.promote.cooldown_hours)
        if plan.sweep.promote.cooldown_hours and now() < until:
            yield f"the cool-down after the last change lasts until {until:%Y-%m-%d %H:%M} UTC"
        for moved in last_change.endpoints:
            if endpoints.get(moved.server, moved.after) != moved.after:
                yield f"{hosted[moved.server]} has been moved to {endpoints[moved.server]} since"
    for change in real:
        yield from _others_work(run, ledger, change)
    yield from unwritten_options.of_winner(plan, winner.candidate)


def _lines(content: bytes | None) -> Counter[str]:
    return Counter(text.decode_leniently(content or b"").splitlines())


def change_of(entry: Promotion | None, path: str) -> FileChange | None:
    """What an entry did to a file. Another host may have meant a file of its own by that path."""
    files = entry.files if entry else ()
    return next((f for f in files if os.path.realpath(f.path) == os.path.realpath(path)), None)


def _others_work(run: Run, ledger: Ledger, change: FileChange) -> Iterator[str]:
    """What is live may then be something that this run has not measured."""
    before, after, began = _lines(change.before), _lines(change.after), run.plan.created_at
    for other in other_ledgers(ledger):
        if (entry := other.champion()) and (theirs := change_of(entry, change.path)):
            written = _lines(theirs.after) - _lines(theirs.before)
            is_same_file = entry.host == socket.gethostname() or written <= before
            if written and is_same_file and entry.created_at > began:
                yield f"the sweep {other.sweep} promoted to {change.path} first"
            elif written <= before and not written <= after:
                yield f"it would overwrite what the sweep {other.sweep} wrote to {change.path}"
    ours = change_of(next(reversed(ledger.committed()), None), change.path)
    if ours and not before - after <= _lines(ours.after):
        yield f"it would overwrite an edit of {change.path} since the last promotion"
    # A rollback, or the repair of a promotion that was cut off, has touched the file too.
    latest = change_of(ledger.latest(), change.path)
    is_ours = latest and change.before in (latest.before, latest.after)
    if change.before and not is_ours and os.path.getmtime(change.path) > began.timestamp():
        yield f"{change.path} has been edited since this run began"
