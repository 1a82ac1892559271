"""What has become of a run's decision, by the records that came after it.

An outcome is written once. Its report and its MLflow run go by this, so that they tell the present.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from enginesweep.core.digest import digest
from enginesweep.core.records.base import Record
from enginesweep.core.records.decisions import Outcome, Promotion, Refusal, Withdrawal
from enginesweep.core.records.summary import Published
from enginesweep.store.ledger import Ledger
from enginesweep.store.pull_requests import PullRequestLog
from enginesweep.store.runs import Run, ended_after, run_ids

State = Literal[
    "promoted", "proposed", "kept", "no_winner", "rejected", "void", "replaced", "rolled_back"
]

_OPEN_RUNS = 3
"""Only so recent a run can have its proposal answered or voided while the ledger stands still."""
_KEPT_CURRENT = 30


@dataclass(frozen=True)
class Standing:
    state: State
    """`replaced` and `rolled_back` are said of the engine that the run promoted or kept."""
    since: str = ""
    """What has happened since the run, in sentences."""
    promotion: Promotion | None = None
    """The run's own."""
    pull_request: str | None = None
    incumbent_is_live: bool = True
    """Whether what was live when the run began is live now."""

    @property
    def stamp(self) -> str:
        """Returns a digest of the standing, which is empty while nothing has happened."""
        return digest(self.state, self.since, self.incumbent_is_live) if self.since else ""


def _on(record: Record) -> str:
    return f"on {record.created_at:%Y-%m-%d %H:%M} UTC"


def _fate(
    ledger: Ledger, number: int | None, later: Sequence[Promotion]
) -> tuple[State | None, str]:
    """What the later entries did to one champion, which for None is the baseline."""
    if rollback := next((entry for entry in later if number and entry.undoes == number), None):
        return "rolled_back", f"It was rolled back {_on(rollback)}. {rollback.reason}"
    undone = {entry.undoes for entry in later}
    if heir := next((e for e in later if not e.undoes and e.number not in undone), None):
        old = ledger.entry(number) if number else None
        if old and (old.trial.candidate.key, old.model) == (heir.trial.candidate.key, heir.model):
            return _fate(ledger, heir.number, later[later.index(heir) + 1 :])  # Written again.
        return "replaced", f"It was replaced {_on(heir)} by {heir.trial.label}, of run {heir.run}."
    return None, f"It is live again, after a rollback {_on(later[-1])}." if later else ""


def _of_promotion(
    ledger: Ledger, outcome: Outcome, own: Promotion, later: Sequence[Promotion]
) -> Standing:
    state, fate = _fate(ledger, own.number, later)
    by = f", approved by {own.approver}" if own.approver else ""
    is_news = fate or outcome.decision != "promoted"
    is_watched = own.plan and own.plan.sweep.promote.watch
    said = [
        f"It went live {_on(own)}{by}." if is_news else "",
        ledger.watch_summary(own.number) if is_watched else "",
        fate,
    ]
    return Standing(state or "promoted", " ".join(filter(None, said)), own, own.pull_request)


def _of_proposal(run: Run, outcome: Outcome, later: Sequence[Promotion]) -> Standing:
    requests = PullRequestLog(run.store, run.sweep).recent() if run.plan.sweep.promote.git else []
    request = next((r for r in requests if r.entry.run == run.id and not r.entry.undoes), None)
    url = (request and request.url) or outcome.pull_request
    if request and request.state == "open" and not later:
        since = "" if url == outcome.pull_request else "Its pull request has been opened."
        return Standing("proposed", since, pull_request=url)
    refusal = run.store.read(key := run.key("refusal.json"), Refusal)
    if refusal or key in run.store.damaged:
        who = f" by {refusal.by} {_on(refusal)}" if refusal else ""
        return Standing("rejected", f"The proposal was rejected{who}.", pull_request=url)
    if ended_after(run):
        why = "a newer run has ended."
    elif later:
        why = f"the champion changed {_on(later[0])}."
    elif request and request.state in ("withdrawn", "merged"):
        why = f"its pull request has ended. {request.ending}"
    elif withdrawal := run.store.read(run.key("withdrawal.json"), Withdrawal):
        why = f"{withdrawal.path} has been edited."
    else:
        return Standing("proposed", pull_request=url)
    return Standing("void", f"The proposal can no longer be applied, since {why}", pull_request=url)


def of(run: Run, outcome: Outcome) -> Standing:
    plan, ledger = run.plan, Ledger(run.store, run.sweep)
    newer = itertools.takewhile(lambda e: e.number > (plan.ledger_head or 0), ledger.committed())
    later = [*reversed(list(newer)), *ledger.unrecorded()]
    state, fate = _fate(ledger, plan.champion, later)
    if own := next((entry for entry in later if entry.run == run.id and not entry.undoes), None):
        found = _of_promotion(ledger, outcome, own, later[later.index(own) + 1 :])
    elif outcome.decision == "proposed":
        found = _of_proposal(run, outcome, later)
    elif outcome.decision == "kept" and (plan.champion or plan.incumbent):
        found = Standing(state or "kept", fate)
    else:
        found = Standing(outcome.decision)
    return replace(found, incumbent_is_live=state is None)


def _may_have_changed(ledger: Ledger, ids: Sequence[str], told: Published) -> list[str]:
    changes = itertools.takewhile(lambda e: e.number > (told.ledger_head or 0), ledger.committed())
    # However old the run of a promotion is, it is told of that promotion's end.
    runs = [
        entry.run for entry in (*itertools.islice(changes, _KEPT_CURRENT), *ledger.unrecorded())
    ]
    # The champion's watch may end at any time, and the one before it may just have been replaced.
    champions = [entry.run for entry in itertools.islice(ledger.champions(), len(runs) + 1)]
    recent = ids[-(_KEPT_CURRENT if runs else _OPEN_RUNS) :]
    return list(dict.fromkeys([*reversed(recent), *runs, *champions]))


def untold(ledger: Ledger, told: Published) -> Iterator[tuple[Run, Outcome, Standing]]:
    """Yields the recent runs whose standing is not the one that `told` has, newest first."""
    for name in _may_have_changed(ledger, run_ids(ledger.store, ledger.sweep), told):
        run = Run(ledger.store, ledger.sweep, name)
        if run.exists() and (outcome := run.outcome()):
            standing = of(run, outcome)
            if standing.stamp != told.stamps.get(name, ""):
                yield run, outcome, standing
