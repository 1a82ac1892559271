"""Brings a sweep's pull requests, the forge and the ledger into agreement.

What is to happen on the forge is stored first. `advance` then looks at the forge and does what is
left, so it can be killed at any point and called again, on any host.
"""

import contextlib
import itertools
import logging
import time
from datetime import timedelta

from enginesweep.core.config.git import Git
from enginesweep.core.errors import BadInput, EnginesweepError, PromotionError, Unavailable
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Promotion, Settlement
from enginesweep.core.records.pull_requests import PullRequest
from enginesweep.host.forges import forge_of
from enginesweep.host.forges.interface import NotFound, RateLimited, Seen
from enginesweep.host.git import PushRefused, Repository
from enginesweep.report import pull_request as wording
from enginesweep.steps.publish import task as publish_task
from enginesweep.steps.server_configs import render
from enginesweep.store.ledger import Ledger, freeze_of
from enginesweep.store.pull_requests import PullRequestLog
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

_FROZEN = "Promotions are frozen."
_MAY_REOPEN_FOR = timedelta(days=30)
_PAUSES_S = (1, 3)
"""Before each further try, which gets past one bad gateway or a lost answer."""


def follow_or_warn(ledger: Ledger) -> None:
    """Calls `follow`, and only warns if that fails. A run can measure without the forge."""
    try:
        follow(ledger)
    except EnginesweepError as error:
        log.warning("The sweep's pull request is not up to date. %s", error)


def follow(ledger: Ledger) -> None:
    """Records what people have done with the sweep's requests, and finishes what was cut off."""
    requests = PullRequestLog(ledger.store, ledger.sweep)
    if any(map(_may_change, requests.recent())):
        with requests.turn():
            follow_in_turn(requests)


def _may_change(request: PullRequest) -> bool:
    is_closed = request.state in ("withdrawn", "rejected") and request.number is not None
    return request.is_active or (is_closed and now() - request.created_at < _MAY_REOPEN_FOR)


def follow_in_turn(requests: PullRequestLog) -> None:
    for request in filter(_may_change, reversed(requests.recent())):
        # A closed one is only looked at in case it was reopened. Its repository may be gone.
        with contextlib.suppress(*() if request.is_active else (EnginesweepError,)):
            advance(requests, request)
    head = Ledger(requests.store, requests.sweep).head() or 0
    for position, request in enumerate(r for r in requests.recent() if r.is_active):
        if position:
            withdraw(requests, request, "The sweep has a newer pull request.")
        elif head >= request.entry.number:
            withdraw(requests, request, "The champion has changed since this was measured.")
        elif _is_frozen(requests, request):
            withdraw(requests, request, _FROZEN)


def move_to(requests: PullRequestLog, git: Git) -> None:
    """Keeps an open request from blocking the sweep once `git` has been edited. Needs the turn."""
    if (request := requests.active()) is None or request.git == git:
        return
    if (request.git.url, request.git.branch) == (git.url, git.branch):
        requests.add(request, git=git)
        return
    try:
        advance(requests, request)
    except BadInput as error:
        why = f"{request.name} is out of reach since 'git' has changed. Close it yourself. {error}"
        log.warning("%s", why)
        requests.add(next(requests.steps(request.serial)), state="withdrawn", ending=why)


def _is_frozen(requests: PullRequestLog, request: PullRequest) -> bool:
    return not request.entry.undoes and freeze_of(requests.store) is not None


def withdraw(requests: PullRequestLog, request: PullRequest, why: str) -> PullRequest:
    """Closes the request with the reason. That is no rejection."""
    return advance(requests, requests.add(request, state="closing", ending=why))


def commit_of(repository: Repository, parent: str, entry: Promotion, title: str) -> str:
    files = {change.path: change.after for change in entry.files if change.after != change.before}
    return repository.commit(parent, files, f"{title}\n\nRun {entry.run}.\n", entry.created_at)


def foreign_head(requests: PullRequestLog, request: PullRequest) -> str | None:
    """Returns the branch's commit if a person has made it."""
    head = Repository(request.git).head(request.branch)
    is_ours = head is None or any(step.commit == head for step in requests.steps(request.serial))
    return None if is_ours else head


def advance(requests: PullRequestLog, request: PullRequest) -> PullRequest:
    """Takes the request as far as it can go now, and returns its last step. Needs the turn."""
    for pause_s in _PAUSES_S if request.is_active else ():
        try:
            return _advance(requests, request)
        except RateLimited:
            raise
        except Unavailable as error:
            log.debug("Trying again: %s", error)
            time.sleep(pause_s)
            request = next(requests.steps(request.serial))
    return _advance(requests, request)


def _advance(requests: PullRequestLog, request: PullRequest) -> PullRequest:
    forge = forge_of(request.git)
    if request.number:
        try:
            seen: Seen | None = forge.get(request.number)
        except NotFound:
            if not request.is_active or forge.find(request.branch, request.begun_at):
                raise
            # The token can list the requests, and ours is not among them.
            state = "withdrawn" if request.state == "closing" else "rejected"
            ending = f"{request.url} was deleted."
            return requests.add(_shown(requests, request), state=state, ending=ending, number=None)
    elif seen := forge.find(request.branch, request.begun_at):
        request = requests.add(request, number=seen.number, url=seen.url)
    if seen is None or seen.state == "open":
        if request.state == "closing":
            return _close(requests, request, seen)
        if request.state == "pushing":
            return _push(requests, request, seen)
    return _settle(requests, request, seen) if seen else request


def _shown(requests: PullRequestLog, request: PullRequest) -> PullRequest:
    """The last step that reached the forge."""
    return next((s for s in requests.steps(request.serial) if s.state == "open"), request)


def _push(requests: PullRequestLog, request: PullRequest, seen: Seen | None) -> PullRequest:
    if _is_frozen(requests, request):
        return withdraw(requests, request, _FROZEN)
    forge, repository = forge_of(request.git), Repository(request.git)
    if (head := repository.head(request.branch)) != request.commit:
        steps = list(requests.steps(request.serial))
        if head is None or head in {step.commit for step in steps}:
            repository.fetch()
            commit = commit_of(repository, request.parent, request.entry, request.title)
            if commit != request.commit:  # Another git has written it otherwise.
                request = requests.add(request, commit=commit)
            try:
                repository.push(request.branch, commit, replaces=head)
            except PushRefused as error:
                if seen is None:
                    raise
                return withdraw(requests, request, f"Its branch cannot be updated. {error}")
        elif next((s for s in steps if s.state == "open"), request).commit != request.commit:
            why = "Its branch has a person's commit, which stays there, and the winner has changed."
            return withdraw(requests, request, why)
    if seen is None:
        seen = forge.create(request.branch, request.title, request.text)
    elif (seen := forge.get(seen.number)).state == "open":  # It may have been merged meanwhile.
        seen = forge.edit(seen.number, request.title, request.text)
    if seen.state != "open":
        return _settle(requests, request, seen)
    return requests.add(request, state="open", number=seen.number, url=seen.url)


def _close(requests: PullRequestLog, request: PullRequest, seen: Seen | None) -> PullRequest:
    if seen:
        shown = _shown(requests, request)
        text = wording.as_closed(shown.text, request.ending)
        seen = forge_of(request.git).edit(seen.number, shown.title, text, close=True)
        if seen.state == "merged":
            return _settle(requests, request, seen)
    with contextlib.suppress(EnginesweepError):  # A branch that is left does no harm.
        repository = Repository(request.git)
        head = repository.head(request.branch)
        if any(step.commit == head for step in requests.steps(request.serial)):
            repository.base()
            repository.push(request.branch, None, replaces=head)
    return requests.add(request, state="withdrawn")


def _settle(requests: PullRequestLog, request: PullRequest, seen: Seen) -> PullRequest:
    """Records the state in which the forge has the request."""
    by = seen.ended_by or "a reviewer"
    if seen.state == "merged":
        return _merged(requests, request, seen, by)
    if seen.state == "open":
        return request if request.is_active else requests.add(request, state="open", ending="")
    if request.state == "closing":
        return _close(requests, request, None)
    if not request.is_active:
        return request
    # What was rejected is what the reviewer saw, and not an update that never reached the forge.
    shown = _shown(requests, request)
    if not shown.entry.undoes:
        Run(requests.store, requests.sweep, shown.entry.run).add_refusal(by)
    return requests.add(shown, state="rejected", ending=f"{seen.url} was closed by {by}.")


def _is_deployed(requests: PullRequestLog, entry: Promotion) -> bool:
    """Whether the deployed branch has the promotion's settings, or has lost the rollback's."""
    assert entry.plan
    if all(render.content_now(entry.plan, change) == change.after for change in entry.files):
        return True
    if not (run := Run(requests.store, requests.sweep, entry.run)).exists():
        return False
    with contextlib.suppress(PromotionError):
        has_it = all(c.before == c.after for c in render.changes(run, entry.trial))
        return has_it != bool(entry.undoes)
    return False


def _merged(requests: PullRequestLog, request: PullRequest, seen: Seen, by: str) -> PullRequest:
    """Records a merge, and which of the request's steps it deployed.

    It goes by the files, since a squash or a rebase leaves none of our commits in the branch.
    """
    Repository(request.git).fetch()
    steps = list(requests.steps(request.serial)) if seen.base == request.git.branch else []
    deployed = (step for step in steps if _is_deployed(requests, step.entry))
    untouched = (step for step in steps if step.commit == seen.head)
    if (merged := next(itertools.chain(deployed, untouched), None)) is None:
        why = (
            f"{seen.url} was merged, but {request.git.branch} does not have the settings that were "
            "measured. The ledger is unchanged, and may no longer say what is live."
        )
        log.warning("%s", why)
        return requests.add(request, state="merged", ending=why)
    ending = f"{seen.url} was merged by {by}."
    update = {
        "pull_request": seen.url,
        "approved_by": by,
        "reason": f"{merged.entry.reason} {ending}",
        "created_at": min(seen.merged_at or now(), now()),
    }
    entry = record(Ledger(requests.store, requests.sweep), merged.entry.model_copy(update=update))
    log.info("%s", ending)
    return requests.add(request, state="merged", entry=entry, ending=ending)


def record(ledger: Ledger, entry: Promotion) -> Promotion:
    """Adds what the deployed branch has taken to the ledger, once, and tells MLflow."""
    since = itertools.takewhile(lambda later: later.number >= entry.number, ledger.committed())
    if not (found := next((e for e in since if e.pull_request == entry.pull_request), None)):
        if cut_off := ledger.unsettled():
            raise PromotionError(
                f"Entry {cut_off.number} is unfinished. Run 'enginesweep repair {ledger.sweep}'."
            )
        found = entry.model_copy(update={"number": ledger.next_number()})
        if not ledger.begin(found):
            raise Unavailable("Another promotion came first.")
    ledger.settle(found.number, Settlement(state="committed"))
    publish_task.publish_again(Run(ledger.store, ledger.sweep, found.run))
    return found
