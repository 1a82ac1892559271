"""What comes after a run: the fate of its pull request, the watch, and the news of both."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from enginesweep.core.errors import EnginesweepError
from enginesweep.core.notification import Notice, Status
from enginesweep.core.records.base import Record
from enginesweep.core.records.decisions import Promotion
from enginesweep.core.records.pull_requests import PullRequest
from enginesweep.host.secrets import redact
from enginesweep.steps.promote import propose, watch
from enginesweep.steps.publish import pull_requests
from enginesweep.steps.publish import task as publish_task
from enginesweep.store.ledger import Ledger
from enginesweep.store.pull_requests import PullRequestLog
from enginesweep.store.runs import last_finished


def _offer_again(ledger: Ledger) -> None:
    if (latest := last_finished(ledger.store, ledger.sweep)) and propose.is_due(*latest):
        propose.after_run(*latest)


def follow_up(ledger: Ledger) -> list[str]:
    """Does all that is due for a sweep, waits for nothing, and returns what went wrong.

    The forge's outage does not keep the watch from its work, nor the other way round.
    """
    trouble = []
    for step in (pull_requests.follow, watch.look, _offer_again):
        try:
            step(ledger)
        except EnginesweepError as error:
            trouble.append(redact(str(error)))
    publish_task.update_reports_and_mlflow(ledger)
    return list(dict.fromkeys(trouble))


def queue_of(ledger: Ledger) -> str | None:
    """Returns the queue whose workers follow up on the sweep, or None if it never needs that."""
    plans = [entry.plan for entry in ledger.recent_promotions()]
    if latest := last_finished(ledger.store, ledger.sweep):
        plans.append(latest[0].plan)
    plans += [r.entry.plan for r in PullRequestLog(ledger.store, ledger.sweep).recent()]
    promotes = (plan.sweep.promote for plan in plans if plan)
    return next((promote.queue for promote in promotes if promote.git or promote.watch), None)


@dataclass(frozen=True)
class News:
    """A notice that nobody has been sent. It stays news until it is marked as told."""

    ledger: Ledger
    name: str
    notice: Notice

    @property
    def _key(self) -> str:
        return f"sweeps/{self.ledger.sweep}/told/{self.name}.json"

    def is_told(self) -> bool:
        return self.ledger.store.has(self._key)

    def mark_told(self) -> None:
        with contextlib.suppress(EnginesweepError):  # At worst, it is then sent twice.
            self.ledger.store.create(self._key, Record())


def _notice(
    ledger: Ledger, entry: Promotion, status: Status, decision: str, reason: str, url: str | None
) -> Notice:
    model = entry.model
    about = entry.run, model.id, model.commit, decision
    return Notice(status, ledger.sweep, reason, *about, pull_request=url)


def _of_request(ledger: Ledger, request: PullRequest) -> Notice | None:
    entry, url = request.entry, request.url
    if request.state == "merged" and entry.pull_request:
        decision = "rolled_back" if entry.undoes else "promoted"
        return _notice(ledger, entry, "promoted", decision, entry.reason, url)
    if request.state == "merged":
        return _notice(ledger, entry, "broken", "kept", request.ending, url)
    if request.state == "rejected":
        return _notice(ledger, entry, "kept", "rejected", request.ending, url)
    if request.state == "open" and not entry.undoes:
        # The run has told of it, unless it could not open it.
        run, outcome = last_finished(ledger.store, ledger.sweep) or (None, None)
        if run and outcome and run.id == entry.run and outcome.forge_failed:
            reason = f"{entry.reason} Merge {url} to make it the champion."
            return _notice(ledger, entry, "awaiting_approval", "proposed", reason, url)
    return None


def _all_news(ledger: Ledger) -> Iterator[News]:
    for request in reversed(PullRequestLog(ledger.store, ledger.sweep).recent()):
        if notice := _of_request(ledger, request):
            yield News(ledger, f"pull-request-{request.serial}-{request.state}", notice)
    for entry in reversed(ledger.recent_promotions()):
        if verdict := ledger.verdict(entry.number):
            status: Status = "broken" if verdict.result == "worse" else "kept"
            reason = f"{entry.trial.label}: {ledger.watch_summary(entry.number)}"
            notice = _notice(ledger, entry, status, verdict.result, reason, entry.pull_request)
            yield News(ledger, ledger.watch_stage(entry.number), notice)


def news(ledger: Ledger) -> list[News]:
    """Returns the merges, rejections and verdicts that nobody has been told of, oldest first."""
    return [one for one in _all_news(ledger) if not one.is_told()]
