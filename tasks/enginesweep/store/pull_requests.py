"""A sweep's pull requests, under `sweeps/<name>/pull-requests/<serial>/<step>.json`."""

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from enginesweep.core.digest import digest
from enginesweep.core.errors import Unavailable
from enginesweep.core.records.base import now
from enginesweep.core.records.pull_requests import PullRequest
from enginesweep.store import claims
from enginesweep.store.objects import Store

_RECENT = 5
_WAIT_S = 1800


@dataclass(frozen=True)
class PullRequestLog:
    store: Store
    sweep: str

    @property
    def _prefix(self) -> str:
        return f"sweeps/{self.sweep}/pull-requests"

    def turn(self) -> AbstractContextManager[None]:
        """Keeps out every other worker that would change the sweep's requests."""
        return claims.turn(self.store, f"pull-request-{digest(self.sweep)}", _WAIT_S)

    def next_serial(self) -> int:
        return max(self.store.numbers(self._prefix), default=0) + 1

    def steps(self, serial: int) -> Iterator[PullRequest]:
        """Yields a request's steps, newest first. A damaged one is left out."""
        folder = f"{self._prefix}/{serial:06}"
        keys = (f"{folder}/{step:04}.json" for step in reversed(self.store.numbers(folder)))
        return filter(None, (self.store.read(key, PullRequest) for key in keys))

    def newest_first(self) -> Iterator[PullRequest]:
        """Yields the last step of each request."""
        serials = reversed(self.store.numbers(self._prefix))
        return filter(None, (next(self.steps(serial), None) for serial in serials))

    def recent(self) -> list[PullRequest]:
        return list(itertools.islice(self.newest_first(), _RECENT))

    def active(self) -> PullRequest | None:
        return next((request for request in self.recent() if request.is_active), None)

    def add(self, request: PullRequest, **changes: object) -> PullRequest:
        """Stores and returns the request's next step."""
        step = request.model_copy(update=changes | {"created_at": now()})
        folder = f"{self._prefix}/{step.serial:06}"
        number = max(self.store.numbers(folder), default=0) + 1
        if not self.store.create(f"{folder}/{number:04}.json", step):
            raise Unavailable("Another worker has just changed the pull request. Try again.")
        return step
