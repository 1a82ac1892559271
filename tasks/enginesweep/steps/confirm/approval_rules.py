"""Why a promotion that the figures call for must wait for a person."""

import os
import socket
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from enginesweep.backends import BACKENDS
from enginesweep.core import text
from enginesweep.core.config.space import Candidate
from enginesweep.core.fields import as_text
from enginesweep.core.option_roles import PRECISIONS, usual_role
from enginesweep.core.records.decisions import FileChange, Refusal
from enginesweep.core.records.run import Plan, Trial, now
from enginesweep.selection.verdict import Evidence, same_workers
from enginesweep.steps.server_configs import render, unwritten_options
from enginesweep.store.ledger import Ledger, freeze_of, other_ledgers
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, runs_of


def about_figures(evidence: Evidence, winner: Trial) -> str | None:
    """Says why the figures alone cannot justify the change, if they cannot."""
    plan, trials = evidence.plan, evidence.trials
    quality, drift = plan.sweep.quality, winner.drift
    lone_rouge = drift and drift.rouge1 is not None and drift.reference_rouge1 is None
    if quality and (drift is None or (lone_rouge and quality.min_rouge1 is None)):
        return "its output could not be compared with the reference's"
    if plan.sweep.promote.approve_new_model and plan.is_new_model:
        return "what is live serves another model or revision"
    # A candidate that crashes is a result. One that never got its chance is not.
    own = [trial for trial in trials if trial.number not in evidence.reused]
    tried = sum(not trial.failure or trial.failure.kind != "unavailable" for trial in own)
    due = sum(plan.slots.values()) if evidence.trials_due is None else evidence.trials_due
    if 2 * tried < due:
        return f"only {tried} of {due} trials could be tried"
    if (live := next((t for t in trials if t.candidate == plan.incumbent), None)) is None:
        return None
    if unfair := _unfair(evidence, winner, live):
        return unfair
    if plan.sweep.promote.approve_new_runtime and _runtime(winner) != _runtime(live):
        return f"it runs on {_runtime(winner)}, and what is live on {_runtime(live)}"
    change = _new_precision(plan, winner, live)
    if plan.sweep.promote.approve_new_quantization and change:
        return f"its quantization is new ({change})"
    return None


def _unfair(evidence: Evidence, winner: Trial, live: Trial) -> str | None:
    """Why beating this trial does not show that the winner beats what is deployed."""
    plan, champion = evidence.plan, evidence.champion
    if not same_workers(plan, winner, live):
        return "it runs on other hardware than what is live"
    if (ours := _measured_by(winner)) != (theirs := _measured_by(live)):
        return f"it was measured by {ours}, and what is live by {theirs}"
    promoted_with = champion.trial.toolchain if champion else None
    if promoted_with and live.toolchain and promoted_with.version != live.toolchain.version:
        return "the champion's toolchain is gone, and it was measured with the new one"
    if champion and winner.number != live.number:
        then = champion.space_key, champion.trial.footprint.get("server")
        if then != (plan.sweep.spaces[live.candidate.space].key, live.footprint.get("server")):
            return (
                "the champion's space, or a file or program that it runs, has changed since its "
                "promotion, so it was not measured as it is deployed"
            )
    measured = [live, *(again for again in evidence.repeats if again.number == live.number)]
    if any(level.client_limited for trial in measured for level in trial.measurements):
        return "what is live was too fast for the load generator at some level"
    return None


def _measured_by(trial: Trial) -> str:
    return " and ".join(sorted({level.measured_by for level in trial.measurements}))


def _runtime(trial: Trial) -> str:
    toolchain = trial.toolchain
    return f"{toolchain.name} {toolchain.version}".strip() if toolchain else trial.candidate.backend


def _new_precision(plan: Plan, winner: Trial, live: Trial) -> str:
    spaces = [plan.sweep.spaces[trial.candidate.space] for trial in (live, winner)]
    roles = ChainMap(*(dict(BACKENDS[space.backend].roles(space)) for space in spaces))
    old, new = (trial.candidate.options | trial.settings for trial in (live, winner))
    return ", ".join(
        f"{name}: {as_text(old.get(name))} to {as_text(new.get(name))}"
        for name in old | new
        if (roles.get(name) or usual_role(name)) in PRECISIONS and old.get(name) != new.get(name)
    )


def frozen(store: Store) -> str | None:
    """Says why all promotions are frozen, if they are. Not even an approval gets past this."""
    if (freeze := freeze_of(store)) is None:
        return None
    why = f" ({freeze.reason})" if freeze.reason else ""
    return f"Promotions are frozen{why}, until 'enginesweep unfreeze'."


def rejection(run: Run, winner: Trial) -> str | None:
    """Says who rejected this candidate, if the champion and the model are still the same."""
    for earlier in reversed(runs_of(run.store, run.sweep)):
        refusal = run.store.read(earlier.key("refusal.json"), Refusal)
        if refusal and (outcome := earlier.outcome()):
            then, refused = earlier.plan, earlier.trial(outcome.winner or 0)
            is_same = refused and refused.candidate.key == winner.candidate.key
            if is_same and (then.champion, then.model) == (run.plan.champion, run.plan.model):
                return f"{refusal.by} rejected it in run {earlier.id}"
    return None


def about_production(
    run: Run, winner: Trial, changes: Sequence[FileChange], endpoints: Mapping[int, str]
) -> Iterator[str]:
    """Yields why the state of the configs, the endpoints or the ledger calls for a person."""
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
    yield from unwritten_changes(plan, winner.candidate)


def _lines(content: bytes | None) -> Counter[str]:
    return Counter(text.decode_leniently(content or b"").splitlines())


def _others_work(run: Run, ledger: Ledger, change: FileChange) -> Iterator[str]:
    """What is live may then be something that this run has not measured."""
    before, after, began = _lines(change.before), _lines(change.after), run.plan.created_at
    for other in other_ledgers(ledger):
        if (entry := other.champion()) and (theirs := entry.change_of(change.path)):
            written = _lines(theirs.after) - _lines(theirs.before)
            is_same_file = entry.host == socket.gethostname() or written <= before
            if written and is_same_file and entry.created_at > began:
                yield f"the sweep {other.sweep} promoted to {change.path} first"
            elif written <= before and not written <= after:
                yield f"it would overwrite what the sweep {other.sweep} wrote to {change.path}"
    last = next(reversed(ledger.committed()), None)
    ours = last and last.change_of(change.path)
    if ours and not before - after <= _lines(ours.after):
        yield f"it would overwrite an edit of {change.path} since the last promotion"
    # A rollback, or the repair of a promotion that was cut off, has touched the file too.
    latest = (entry := ledger.latest()) and entry.change_of(change.path)
    is_ours = latest and change.before in (latest.before, latest.after)
    if change.before and not is_ours and os.path.getmtime(change.path) > began.timestamp():
        yield f"{change.path} has been edited since this run began"


def _start(plan: Plan, candidate: Candidate) -> tuple[object, ...]:
    space = plan.sweep.spaces[candidate.space]
    return space.backend, space.settings.get("serve"), space.env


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
        yield "its backend, 'serve' or 'env' is not that of what is live, and no config holds those"
        return
    for name, value in live.options.items():
        differs = winner.options.get(name, value) != value
        if differs and unwritten_options.is_left_out(plan, winner, name, value) is not False:
            yield f"no server's 'set' names {{{name}}}, so its old value would stay"
