"""What a sweep has seen on the Hub, under `releases/<sweep>/`."""

import re
from dataclasses import dataclass

from enginesweep.core.digest import digest
from enginesweep.core.records.base import Record
from enginesweep.store.objects import Store

RUN_ID_PREFIX = "release__"


class Catalogue(Record):
    """The repos that matched a pattern when it was first polled. They are not releases."""

    pattern: str
    repos: tuple[str, ...]


class SeenCommit(Record):
    """A commit of a model, as a poll found it."""

    model: str
    commit: str
    content: str
    is_release: bool

    @property
    def dag_run_id(self) -> str:
        """Names the release's run. Airflow refuses a second with this id, so it runs once."""
        return f"{RUN_ID_PREFIX}{self.model.replace('/', '--')[:170]}__{self.commit}"


@dataclass(frozen=True)
class ReleaseLog:
    store: Store
    sweep: str

    def _key(self, name: str) -> str:
        return f"releases/{self.sweep}/{name}"

    def catalogue(self, found: Catalogue) -> Catalogue:
        """Stores the pattern's first listing, and returns the first that was ever stored."""
        return self.store.settle(self._key(f"patterns/{digest(found.pattern)}.json"), found)

    def _seen_commits(self, folder: str) -> list[SeenCommit]:
        prefix = self._key(f"models/{folder}")
        keys = (f"{prefix}/{number:06}.json" for number in self.store.numbers(prefix))
        return [seen for key in keys if (seen := self.store.read(key, SeenCommit))]

    def seen_commits(self, reference: str) -> list[SeenCommit]:
        """Returns the commits that polls have found of a model, oldest first."""
        return self._seen_commits(digest(reference))

    def add_seen_commit(self, reference: str, seen_commit: SeenCommit) -> None:
        """Stores a commit. Of two polls at once one wins, and the next sees the other's."""
        prefix = self._key(f"models/{digest(reference)}")
        last = max(self.store.numbers(prefix), default=0)
        newest = self.store.read(f"{prefix}/{last:06}.json", SeenCommit)
        if newest is None or newest.commit != seen_commit.commit:
            self.store.create(f"{prefix}/{last + 1:06}.json", seen_commit)

    def note_started(self, dag_run_id: str) -> None:
        if re.fullmatch(rf"{RUN_ID_PREFIX}[\w.-]+", dag_run_id):
            self.store.create(self._key(f"started/{digest(dag_run_id)}.json"), Record())

    def unstarted(self) -> list[SeenCommit]:
        """Returns the releases whose run has not begun, be it not yet triggered or still queued."""
        started = set(self.store.names(self._key("started")))
        seen = (
            s for name in self.store.folders(self._key("models")) for s in self._seen_commits(name)
        )
        due = (s for s in seen if s.is_release and f"{digest(s.dag_run_id)}.json" not in started)
        return sorted(due, key=lambda seen_commit: seen_commit.created_at)
