"""The `poll` task: finds releases on the Hub, and stores each before anything is triggered."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from enginesweep.backends import BACKENDS
from enginesweep.core.config.on_release import matches
from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput, Problem, Unavailable
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.host import settings
from enginesweep.models import hub, hub_releases
from enginesweep.store.objects import Store
from enginesweep.store.releases import RUN_ID_PREFIX, Catalogue, ReleaseLog, SeenCommit

log = logging.getLogger(__name__)


@dataclass
class Poll:
    """One look at the Hub. Sweeps that watch the same thing share one request."""

    store: Store
    heads: dict[str, hub_releases.Head] = field(default_factory=dict)
    listings: dict[str, list[str]] = field(default_factory=dict)
    is_limited: bool = False

    @contextmanager
    def _surviving(self, subject: str) -> Iterator[None]:
        """Turns the Hub's errors into a warning. Nothing is stored, so the next poll retries."""
        try:
            yield
        except (Problem, Unavailable) as error:
            self.is_limited |= isinstance(error, hub.RateLimited)
            log.warning("%s is left for the next poll: %s", subject, error)

    def _each(self, subjects: list[str], check: Callable[[str], None]) -> None:
        for subject in subjects:
            if not self.is_limited:  # Asking on would only prolong it.
                with self._surviving(subject):
                    check(subject)

    def _head(self, reference: str) -> hub_releases.Head:
        if reference not in self.heads:
            self.heads[reference] = hub_releases.head(reference)
        return self.heads[reference]

    def _record_head(self, seen_log: ReleaseLog, reference: str, *, first_is_release: bool) -> None:
        head, earlier = self._head(reference), seen_log.seen_commits(reference)
        is_release = earlier[-1].content != head.content if earlier else first_is_release
        if any(seen.commit == head.commit for seen in earlier) or (
            is_release and not head.is_whole
        ):
            return
        repo = reference.partition("@")[0]
        if is_release:
            hub_releases.require_access(repo, head)  # Else its one run would be spent on a refusal.
        seen_commit = SeenCommit(
            model=repo, commit=head.commit, content=head.content, is_release=is_release
        )
        seen_log.add_seen_commit(reference, seen_commit)

    def _new_repos(self, seen_log: ReleaseLog, pattern: str, own_model: str) -> None:
        if pattern not in self.listings:
            self.listings[pattern] = hub_releases.repos(pattern)
        found = self.listings[pattern]
        known = {
            *seen_log.catalogue(Catalogue(pattern=pattern, repos=tuple(found))).repos,
            own_model,
        }
        new = [repo for repo in found if repo not in known and not seen_log.seen_commits(repo)]
        self._each(new, lambda repo: self._record_head(seen_log, repo, first_is_release=True))

    def look(self, file: SweepFile) -> list[SeenCommit]:
        """The sweep's releases that still need their run, those of earlier polls included."""
        sweep, seen_log = file.sweep, ReleaseLog(self.store, file.sweep.name)
        if sweep.on_release.revisions and is_on_hub(file):
            self._each(
                [sweep.model], lambda own: self._record_head(seen_log, own, first_is_release=False)
            )
        own_model = sweep.model.partition("@")[0]
        patterns = list(sweep.on_release.new_repos)
        self._each(patterns, lambda pattern: self._new_repos(seen_log, pattern, own_model))
        return seen_log.unstarted()


def is_on_hub(file: SweepFile) -> bool:
    model = file.sweep.model
    is_local = settings.resolve(model, file.folder).exists()
    return bool(hub.REFERENCE.fullmatch(model)) and not is_local


def for_repo(file: SweepFile, model: str | None, dag_run_id: str) -> SweepFile:
    """Returns the sweep for a model. A repo that matches a pattern gets one that only proposes."""
    sweep, repo = file.sweep, (model or "").partition("@")[0]
    if not repo or repo.lower() == sweep.model.partition("@")[0].lower():
        return file
    if not any(matches(pattern, repo) for pattern in sweep.on_release.new_repos):
        # A release can wait in a paused DAG while the file changes. Nobody chose its model.
        if dag_run_id.startswith(RUN_ID_PREFIX):
            raise BadInput(
                f"{repo} was released, but is neither the model of {sweep.name} now, nor matches "
                "its 'on_release'. To sweep it all the same, trigger a run with that model."
            )
        return file
    name = f"{sweep.name}.{repo.replace('/', '--')}"
    name = name if len(name) <= 100 else f"{name[:91]}-{digest(name)[:8]}"
    apart = {
        "name": name,
        "promote": sweep.promote.model_copy(update={"mode": "propose"}),
        "output": None,
        # These two describe the sweep's own model.
        "inputs": sweep.inputs.model_copy(update={"tokenizer": None, "architecture": None}),
        "spaces": tuple(
            space.model_copy(update={"publish": False})
            if "publish" in BACKENDS[space.backend].Settings.model_fields
            else space
            for space in sweep.spaces
        ),
    }
    return replace(file, sweep=sweep.model_copy(update=apart))
