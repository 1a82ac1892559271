"""Why the state of the configs, the endpoints or the ledger makes a promotion wait for a person."""

import socket
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from enginesweep.backends import BACKENDS
from enginesweep.core import text
from enginesweep.core.config.space import ENV_PREFIX, Candidate
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import FileChange
from enginesweep.core.records.run import Plan, Trial
from enginesweep.steps.confirm.approval_rules import rejection
from enginesweep.steps.server_configs import render, snapshot, unwritten_options
from enginesweep.store.ledger import Ledger, other_ledgers
from enginesweep.store.runs import Run


def changes_during(run: Run, endpoints: Mapping[int, str]) -> Iterator[str]:
    """Yields what has been done to production since the run began."""
    ledger = Ledger(run.store, run.sweep)
    if ledger.head() != run.plan.ledger_head:
        yield "the champion has changed since this run began"
        return
    # The repair of a promotion that was cut off writes the configs too, and is no edit.
    ours = {}
    if last := ledger.latest():
        is_undone = (ended := ledger.settlement(last.number)) and ended.state == "aborted"
        ours = {c.path: render.fingerprint(c.before if is_undone else c.after) for c in last.files}
    yield from snapshot.changes_since(run, endpoints, ours)


def about_production(
    run: Run, winner: Trial, changes: Sequence[FileChange], endpoints: Mapping[int, str]
) -> Iterator[str]:
    """Yields why the state of the configs, the endpoints or the ledger calls for a person."""
    plan, ledger = run.plan, Ledger(run.store, run.sweep)
    real = [change for change in changes if change.before != change.after]
    hosted = {n: f"the endpoint of {render.written_to(plan)[n].path}" for n in endpoints}
    if unknown := ledger.why_unknown():
        yield unknown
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
    if last_change := ledger.last_change():
        cooldown = timedelta(hours=plan.sweep.promote.cooldown_hours)
        if abs(now() - last_change.created_at) < cooldown:  # Its clock may have been ahead.
            until = last_change.created_at + cooldown
            yield f"the cool-down after the last change lasts until {until:%Y-%m-%d %H:%M} UTC"
        for moved in last_change.endpoints:
            if endpoints.get(moved.server, moved.after) != moved.after:
                yield f"{hosted[moved.server]} has been moved to {endpoints[moved.server]} since"
    for change in real:
        yield from _others_work(run, ledger, change)
    yield from changes_during(run, endpoints)
    yield from unwritten_changes(plan, winner.candidate)


def _lines(content: bytes | None) -> Counter[str]:
    return Counter(text.decode_leniently(content or b"").splitlines())


def _others_work(run: Run, ledger: Ledger, change: FileChange) -> Iterator[str]:
    """Yields how the change would overwrite a hand edit or another sweep's promotion."""
    before, after, began = _lines(change.before), _lines(change.after), run.plan.created_at
    for other in other_ledgers(ledger):
        if (entry := other.champion()) and (theirs := entry.change_of(change.path)):
            written = _lines(theirs.after) - _lines(theirs.before)
            is_same_file = entry.host == socket.gethostname() or written <= before
            if written and is_same_file and began < entry.created_at <= now():
                yield f"the sweep {other.sweep} promoted to {change.path} first"
            elif written <= before and not written <= after:
                yield f"it would overwrite what the sweep {other.sweep} wrote to {change.path}"
    last = ledger.last_change()
    ours = last and last.change_of(change.path)
    if ours and not before - after <= _lines(ours.after):
        yield f"it would overwrite an edit of {change.path} since the last promotion"


def _start(plan: Plan, candidate: Candidate) -> tuple[object, ...]:
    space = plan.sweep.spaces[candidate.space]
    flags = BACKENDS[space.backend].flags
    args = flags and flags.syntax.args_of(space)
    return space.backend, space.settings.get("serve"), args, space.env


def unwritten_changes(plan: Plan, winner: Candidate) -> Iterator[str]:
    """Yields how the servers would still differ from the winner after its promotion."""
    live, named = plan.incumbent, unwritten_options.placeholders_of(plan, winner.backend)
    is_other_model = plan.live_model and plan.live_model.id != plan.model.id
    if (
        is_other_model
        and named is not None
        and not named & {"model", *unwritten_options.ENGINE_NAMES}
    ):
        yield "no server's 'set' names {model} or the engine, so the old model would stay"
    if live is None or not render.written_to(plan):
        return
    if _start(plan, winner) != _start(plan, live):
        own = "its backend, 'serve', 'args' or 'env'"
        yield f"{own} is not that of what is live, and no config holds those"
        return
    unset = dict.fromkeys(n for n in (*live.options, *winner.options) if n.startswith(ENV_PREFIX))
    for name, value in (unset | live.options).items():
        differs = (unset | winner.options).get(name, value) != value
        if differs and unwritten_options.is_left_out(plan, winner, name, value) is not False:
            yield f"no server's 'set' names {{{name}}}, so its old value would stay"
