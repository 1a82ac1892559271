"""Turns a run's winner, or a rollback, into the sweep's one pull request."""

import itertools
from collections.abc import Sequence

from enginesweep.core.digest import digest
from enginesweep.core.errors import PromotionError
from enginesweep.core.records.base import Record, now
from enginesweep.core.records.decisions import FileChange, Outcome, Promotion
from enginesweep.core.records.pull_requests import PullRequest
from enginesweep.core.records.run import Trial
from enginesweep.host.git import Repository
from enginesweep.report import pull_request as wording
from enginesweep.steps.confirm import approval_rules
from enginesweep.steps.promote import entries, production_rules
from enginesweep.steps.promote.approval_request import case_for
from enginesweep.steps.publish import pull_requests
from enginesweep.steps.server_configs import diffs, render
from enginesweep.store.ledger import Ledger
from enginesweep.store.pull_requests import PullRequestLog
from enginesweep.store.runs import Run, ended_after

_DONE = "offered.json"


def put_up(requests: PullRequestLog, entry: Promotion, text: str) -> PullRequest:
    """Makes the entry the content of the sweep's open request. Needs the turn.

    The open request is updated if it can be, and otherwise closed for a new one.
    """
    assert entry.plan
    git = entry.plan.sweep.promote.git
    assert git
    repository, title = Repository(git), wording.title(entry, requests.sweep)
    parent = repository.base()
    commit = pull_requests.commit_of(repository, parent, entry, title)
    content = {"entry": entry, "title": title, "text": text, "parent": parent, "commit": commit}
    if (old := requests.active()) and old.state != "closing":
        is_same_kind = (old.git, old.entry.undoes) == (git, entry.undoes)
        is_touched = is_same_kind and pull_requests.foreign_head(requests, old)
        is_same = _written(old.entry) == _written(entry)
        stays = is_same or (is_touched and _is_same_engine(old.entry, entry))
        if is_same_kind and (stays or not is_touched):
            update = dict(content)
            if stays and old.state == "open":  # A new commit would cost it its approvals.
                kept = entry.model_copy(update={"files": old.entry.files})
                update |= {"parent": old.parent, "commit": old.commit, "entry": kept}
            old = pull_requests.advance(requests, requests.add(old, state="pushing", **update))
        else:
            kept_note = " Its branch stays, because it has a person's commit." * bool(is_touched)
            old = pull_requests.withdraw(requests, old, f"It gives way to: {title}.{kept_note}")
        if old.state != "withdrawn":
            return old
    serial = requests.next_serial()
    name = requests.sweep.replace(".", "_")
    branch = f"enginesweep/{name}-{serial}-{digest(requests.store.location, entry.run)[:6]}"
    new = PullRequest.model_validate(
        {"serial": serial, "state": "pushing", "git": git, "branch": branch, "begun_at": now()}
        | content
    )
    return pull_requests.advance(requests, requests.add(new))


def _written(entry: Promotion) -> list[FileChange]:
    return [change for change in entry.files if change.before != change.after]


def _is_same_engine(one: Promotion, other: Promotion) -> bool:
    first, second = ((e.trial.candidate.key, e.trial.engine_key, e.model) for e in (one, other))
    return first == second


def _rejection(requests: PullRequestLog, run: Run, winner: Trial) -> str | None:
    """Says who closed this candidate's request, if the champion and the model are the same."""
    head = run.plan.ledger_head or 0
    for old in itertools.takewhile(lambda r: r.entry.number > head, requests.newest_first()):
        is_same = old.entry.trial.candidate.key == winner.candidate.key
        if is_same and old.entry.model == run.plan.model and not old.entry.undoes:
            return old.ending if old.state == "rejected" else None
    return None


def _text(run: Run, entry: Promotion, notes: Sequence[str]) -> str:
    rules = production_rules.about_production(run, entry.trial, entry.files, {})
    cautions = [*(f"Note that {why}." for why in rules), *notes]
    diff = diffs.diff(entry.files)
    return wording.for_promotion(case_for(run, entry.trial, entry.reason, diff, cautions))


def _offer(
    requests: PullRequestLog,
    run: Run,
    winner: Trial,
    changes: Sequence[FileChange],
    outcome: Outcome,
) -> Outcome:
    entry, notes = entries.prepare(run, winner, changes, {}, outcome.reason)
    cautions = [*render.cautions(run, winner, changes), *notes]
    request = put_up(requests, entry, _text(run, entry, cautions))
    if request.state != "open":
        raise PromotionError(f"{request.ending} Run the sweep again.")
    reason = f"{outcome.reason} Merge {request.url} to make it the champion."
    return outcome.model_copy(update={"reason": reason, "pull_request": request.url})


def _revert_waits(requests: PullRequestLog) -> str | None:
    if (active := requests.active()) and active.entry.undoes:
        return f"{active.name} reverts the champion, and must be merged or closed first."
    return None


def _showing(outcome: Outcome, changes: Sequence[FileChange]) -> Outcome:
    return outcome.model_copy(update={"diff": diffs.diff(changes)})


def _saying(outcome: Outcome, why: str) -> Outcome:
    return outcome.model_copy(update={"reason": f"{outcome.reason} {why}"})


def after_run(run: Run, outcome: Outcome) -> Outcome:
    """Opens, updates or closes the sweep's request as the run's decision asks."""
    git, requests = run.plan.sweep.promote.git, PullRequestLog(run.store, run.sweep)
    assert git
    with requests.turn():
        pull_requests.move_to(requests, git)
        pull_requests.follow_in_turn(requests)
        outcome = _act(requests, run, outcome)
        run.store.create(run.key(_DONE), Record())
    return outcome


def is_due(run: Run, outcome: Outcome) -> bool:
    """Tells whether a finished run's decision has yet to reach the forge, as after an outage."""
    is_owed = run.plan.sweep.promote.git and outcome.forge_failed
    return bool(is_owed and not run.store.has(run.key(_DONE)))


def _act(requests: PullRequestLog, run: Run, outcome: Outcome) -> Outcome:
    plan, ledger = run.plan, Ledger(run.store, run.sweep)
    assert plan.sweep.promote.git
    if (champion := ledger.champion()) and champion.run == run.id:  # Merged since an earlier try.
        done = {"decision": "promoted", "pull_request": champion.pull_request}
        return _showing(outcome.model_copy(update=done), champion.files)
    if ledger.head() != plan.ledger_head or ended_after(run):
        why = "The champion has changed or a newer run has ended, so no pull request follows."
        return _saying(outcome, why)
    if winner := run.trial(outcome.winner or 0) if outcome.decision == "proposed" else None:
        Repository(plan.sweep.promote.git).fetch()
    changes = render.changes(run, winner) if winner else []
    outcome = _showing(outcome, changes)
    if waits := _revert_waits(requests):
        return _saying(outcome, waits)
    if winner:
        if not (why_not := _why_not(requests, run, winner, changes)):
            return _offer(requests, run, winner, changes, outcome)
        outcome = _saying(outcome, why_not)
    if active := requests.active():
        closed = pull_requests.withdraw(requests, active, f"Run {run.id} found: {outcome.reason}")
        note = f"{closed.name} is {closed.state}."
        outcome = outcome.model_copy(update={"notes": (*outcome.notes, note)})
    return outcome


def _why_not(
    requests: PullRequestLog, run: Run, winner: Trial, changes: Sequence[FileChange]
) -> str | None:
    command = f"'enginesweep promote {run.sweep}'"
    if frozen := approval_rules.frozen(run.store):
        return frozen
    if all(change.before == change.after for change in changes):
        return f"No file of the repository would change. {command} records it as the champion."
    if rejected := _rejection(requests, run, winner):
        return f"It was rejected: {rejected} {command} opens another pull request."
    if run.plan.sweep.promote.mode == "propose":
        return f"{command} opens its pull request."
    return None


def on_request(run: Run, trial: Trial, reason: str) -> Outcome:
    """Opens the request that a person asks for, with `enginesweep promote`."""
    git, requests = run.plan.sweep.promote.git, PullRequestLog(run.store, run.sweep)
    assert git
    with requests.turn():
        pull_requests.follow_in_turn(requests)
        if waits := _revert_waits(requests):
            raise PromotionError(waits)
        commit, changes = Repository(git).fetch(), render.changes(run, trial)
        outcome = Outcome(decision="proposed", reason=reason, winner=trial.number)
        if any(change.before != change.after for change in changes):
            return _offer(requests, run, trial, changes, _showing(outcome, changes))
        entry, _ = entries.prepare(run, trial, changes, {}, f"{reason} {git.branch} has it.")
        found = entry.model_copy(update={"pull_request": f"{git.url} at {commit}"})
        pull_requests.record(Ledger(run.store, run.sweep), found)
        return outcome.model_copy(update={"decision": "promoted", "reason": entry.reason})
