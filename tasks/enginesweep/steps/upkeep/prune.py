"""Keeps the store within a quota."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from pathlib import PurePosixPath

from enginesweep.core.errors import Unavailable
from enginesweep.core.records.base import now
from enginesweep.core.records.engines import Engine
from enginesweep.core.records.run import Plan, Trial
from enginesweep.host import disk
from enginesweep.steps.upkeep import prune_prompts
from enginesweep.store import claims, engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.listing import Entry
from enginesweep.store.objects import Store
from enginesweep.store.pull_requests import PullRequestLog
from enginesweep.store.runs import Run, newest_first, sweep_names

KEEP_ROLLBACKS = 3
_REPORTS_LAST = timedelta(days=30)
_ABANDONED_AFTER = timedelta(days=7)
"""An unfinished run holds on to an engine for this long. After that it would build it again."""


@dataclass(frozen=True)
class StoredEngine:
    engine: Engine
    size_bytes: int
    """Of the files that are there, which after damage is less than the manifest says."""
    used_at: datetime
    kept_because: str | None


@dataclass(frozen=True)
class PruneResult:
    quota_bytes: int | None
    before_bytes: int
    after_bytes: int
    removed: list[StoredEngine]
    kept: list[StoredEngine]
    is_dry_run: bool

    @property
    def is_over_quota(self) -> bool:
        return self.quota_bytes is not None and self.after_bytes > self.quota_bytes

    @property
    def summary(self) -> str:
        freed, left = map(disk.size_text, (self.before_bytes - self.after_bytes, self.after_bytes))
        text = f"Freed {freed}; the store holds {left}."
        if self.is_dry_run:
            text = f"Dry run. It would free {freed}, and leave {left}."
        if self.quota_bytes is None:
            return f"{text} Whole engines go only under a quota: --quota or ENGINESWEEP_QUOTA."
        over = f"That is over the quota of {disk.size_text(self.quota_bytes)}, but all is needed."
        return f"{text} {over}" if self.is_over_quota else text


def _needed_by(store: Store, sweep: str, keep_rollbacks: int) -> Iterator[tuple[Trial | None, str]]:
    """Yields each trial whose engine the sweep needs, and why. The weightiest reason is first."""
    ledger = Ledger(store, sweep)
    for depth, entry in enumerate(islice(ledger.champions(), keep_rollbacks + 1)):
        yield entry.trial, f"for a rollback of {sweep}" if depth else f"live in {sweep}"
    if unsettled := ledger.unsettled():
        yield unsettled.trial, f"being promoted in {sweep}"
    if request := PullRequestLog(store, sweep).active():
        yield request.entry.trial, f"in a pull request of {sweep}"
    for run in newest_first(store, sweep):
        outcome = run.outcome()
        if outcome is None and now() - run.plan.created_at < _ABANDONED_AFTER:
            yield from ((old.trial, f"in use by {sweep}") for old in run.reused())
        if outcome and outcome.winner:
            why = "proposed" if outcome.decision == "proposed" else "the last winner"
            again = [trial for trial in run.repeats() if trial.number == outcome.winner]
            yield from ((t, f"{why} in {sweep}") for t in (run.trial(outcome.winner), *again))
            # A champion that had to be rebuilt would otherwise be rebuilt every night.
            if run.plan.champion and run.plan.ledger_head == ledger.head():
                live = (t for t in run.all_trials() if t.candidate == run.plan.incumbent)
                yield from ((trial, f"the champion of {sweep}") for trial in live)
            return


def _needed(store: Store, keep_rollbacks: int) -> dict[str, str]:
    """Why an engine must stay, by its prefix."""
    reasons: dict[str, str] = {}
    for sweep in sweep_names(store):
        for trial, reason in _needed_by(store, sweep, keep_rollbacks):
            if trial and trial.engine:
                reasons.setdefault(engines.prefix_of(trial.engine), reason)
    return reasons


def _uses(entries: Iterable[Entry]) -> list[Entry]:
    return [e for e in entries if PurePosixPath(e.key).match("engines/*/uses/[!.]*=*")]


def _of_unknown_champions(store: Store, entries: Sequence[Entry]) -> dict[str, str]:
    """Returns, as `_needed` does, all engines of sweeps whose damaged ledger hides what is live."""
    unknown = {name for name in sweep_names(store) if Ledger(store, name).why_unknown()}
    users = {
        entry.key.split("/")[1]: sweep
        for entry in _uses(entries)
        if (sweep := engines.user_of(entry)[0]) in unknown
    }
    keys = {attempt: attempt.split("/")[1] for attempt in _sizes(entries)}
    return {one: f"perhaps live in {users[key]}" for one, key in keys.items() if key in users}


def _user(store: Store, uses: Iterable[Entry]) -> str | None:
    for use in _uses(uses):
        sweep, run = engines.user_of(use)
        if now() - use.modified_at < _ABANDONED_AFTER and not Run(store, sweep, run).outcome():
            return f"in use by {sweep}"
    return None


def _sizes(entries: Iterable[Entry]) -> Counter[str]:
    """The bytes of files that each attempt has, by its prefix."""
    sizes: Counter[str] = Counter()
    for entry in entries:
        parts = entry.key.split("/")
        if parts[0] == "engines" and parts[3:4] == ["files"] and parts[2].isdecimal():
            sizes["/".join(parts[:3])] += entry.size_bytes
    return sizes


def _stored_engines(
    store: Store, entries: Sequence[Entry], needed: Mapping[str, str]
) -> list[StoredEngine]:
    """Returns the store's engines, the longest unused first."""
    stored_engines, sizes, uses = [], _sizes(entries), defaultdict(list)
    for entry in _uses(entries):
        uses[entry.key.split("/")[1]].append(entry)
    for key in {attempt.split("/")[1] for attempt in sizes}:
        for engine in engines.published(store, key):
            # A reference is a few kilobytes, and took an accelerator to make.
            if engine.inputs.get("stage") != "reference":
                prefix = engines.prefix_of(engine)
                used_at = max([engine.created_at, *(use.modified_at for use in uses[key])])
                reason = needed.get(prefix) or _user(store, uses[key])
                stored_engines.append(StoredEngine(engine, sizes[prefix], used_at, reason))
    return sorted(stored_engines, key=lambda stored: stored.used_at)


def _is_left_over(store: Store, attempt: str) -> bool:
    """Whether nobody will use its files: those of a dead builder, or of an interrupted prune."""
    if claims.is_alive(store, attempt):  # First, for a builder publishes before it lets go.
        return False
    if store.read(f"{attempt}/manifest.json", Engine) is None:
        return True
    uses = f"{attempt.rpartition('/')[0]}/uses"
    return engines.is_retired(store, attempt) and not _user(store, store.entries(uses))


def _reports(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    """Returns the HTML reports that can be drawn again from their records, the oldest first."""
    found = [e for e in entries if PurePosixPath(e.key).match("sweeps/*/runs/*/report.html")]
    found.sort(key=lambda entry: entry.modified_at)
    return [e for e in found if store.read(str(PurePosixPath(e.key).with_name("plan.json")), Plan)]


def _remove(store: Store, engine: Engine, keep_rollbacks: int) -> bool:
    """Removes the engine, unless a run has just begun to use it. Tells whether it did.

    A run notes its use and then looks for the retirement, so one of us sees the other.
    """
    prefix = engines.prefix_of(engine)
    _retire_if_possible(store, prefix, "pruned")
    uses = store.entries(f"engines/{engine.key}/uses")
    if _user(store, uses) or prefix in _needed(store, keep_rollbacks):
        store.delete(f"{prefix}/retired.json")
        return False
    _void(store, prefix, "pruned")
    return True


def prune_store(
    store: Store,
    quota_bytes: int | None,
    keep_rollbacks: int = KEEP_ROLLBACKS,
    *,
    all_prompts: bool = False,
    dry_run: bool = False,
) -> PruneResult:
    """Removes engines, and then reports, until the store fits. Records and logs always stay."""
    with ExitStack() as stack:
        if not dry_run:
            _take_turn_if_possible(store, stack)
        # All is read before anything goes, so that a record that cannot be read costs nothing.
        entries, needed = store.entries(), _needed(store, keep_rollbacks)
        needed = _of_unknown_champions(store, entries) | needed
        sizes, stored_engines = _sizes(entries), _stored_engines(store, entries, needed)
        leftovers = [one for one in sizes if one not in needed and _is_left_over(store, one)]
        reports = _reports(store, entries)
        old_files = [entry for entry in reports if now() - entry.modified_at > _REPORTS_LAST]
        old_files += (
            prune_prompts.every(entries) if all_prompts else prune_prompts.unused(store, entries)
        )

        before_bytes = sum(entry.size_bytes for entry in entries)
        size_bytes = before_bytes - sum(sizes[attempt] for attempt in leftovers)
        size_bytes -= sum(entry.size_bytes for entry in old_files)
        if not dry_run:
            for attempt in leftovers:
                _void(store, attempt, "its builder is gone")
            store.delete(*(entry.key for entry in old_files))
        if not all_prompts:
            size_bytes -= prune_prompts.share_copies(store, entries, dry_run=dry_run)
        removed, kept = [], []
        for stored in stored_engines:
            due = quota_bytes is not None and size_bytes > quota_bytes and not stored.kept_because
            if due and (dry_run or _remove(store, stored.engine, keep_rollbacks)):
                size_bytes -= stored.size_bytes
                removed.append(stored)
            else:
                kept.append(stored)
        for report in (entry for entry in reports if entry not in old_files):
            if quota_bytes is not None and size_bytes > quota_bytes:
                size_bytes -= report.size_bytes
                store.delete(*() if dry_run else [report.key])
    if store.is_remote and not dry_run:
        _drop_orphaned_copies(store)
    return PruneResult(quota_bytes, before_bytes, size_bytes, removed, kept, dry_run)


def _take_turn_if_possible(store: Store, stack: ExitStack) -> None:
    """Waits for other prunes, unless the disk is too full for a claim and needs this one."""
    try:
        stack.enter_context(claims.turn(store, "prune", wait_s=3600))
    except (Unavailable, OSError) as error:
        if store.is_remote or isinstance(error, claims.StillTaken):
            raise


def _retire_if_possible(store: Store, attempt: str, reason: str) -> None:
    """Retires an attempt, unless the disk is full. No run can then use or publish it either."""
    with suppress(*() if store.is_remote else [Unavailable]):
        engines.retire(store, attempt, reason)


def _void(store: Store, attempt: str, reason: str) -> None:
    """Retires an attempt and deletes its files. A builder that is alive then publishes nothing."""
    _retire_if_possible(store, attempt, reason)
    store.delete_folder(f"{attempt}/files")
    _retire_if_possible(store, attempt, reason)  # There may be room only now.


def _drop_orphaned_copies(store: Store) -> None:
    """Removes from this worker's cache the engines whose files have left the bucket."""
    for folder in store.root.glob("engines/*/*/files"):
        attempt = folder.parent.relative_to(store.root).as_posix()
        if not claims.is_alive(store, attempt) and not store.entries(f"{attempt}/files"):
            shutil.rmtree(folder, ignore_errors=True)
