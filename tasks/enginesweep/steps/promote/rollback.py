"""Going back to the champion before. It needs only its ledger entry: no Airflow, MLflow or Hub."""

import itertools
import re
import socket
from collections.abc import Sequence

from enginesweep.core import text
from enginesweep.core.errors import EnginesweepError, PromotionError
from enginesweep.core.records.base import FORMAT_VERSION, now
from enginesweep.core.records.decisions import EndpointChange, FileChange, Placement, Promotion
from enginesweep.core.records.run import Plan
from enginesweep.host import settings, three_way_merge
from enginesweep.host.git import Repository
from enginesweep.report import pull_request as wording
from enginesweep.servers import local_files
from enginesweep.steps.promote import propose, repair, transaction
from enginesweep.steps.publish import pull_requests
from enginesweep.steps.server_configs import diffs, engine_copies, render
from enginesweep.store import engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.pull_requests import PullRequestLog

_CHANGED = "The champion has just changed. See 'enginesweep history'."
_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)
"""A path that means the same in every format, with quotes or without."""


def roll_back(
    ledger: Ledger, *, force: bool = False, only: int | None = None, why: str = ""
) -> tuple[Promotion, list[str]]:
    """Undoes the last promotion. Returns the rollback, and any trouble that servers had.

    If that promotion, or its rollback, was cut off, then ending it is all that this does. If it
    came by pull request, this opens the revert, and the ledger gets the rollback with its merge.
    With `only`, no other entry is undone. `why` is added to the rollback's reason.
    """
    if PullRequestLog(ledger.store, ledger.sweep).active():
        pull_requests.follow(ledger)  # What is live depends on whether it has been merged.
    # Before any wait for a lock, so that it undoes what its user saw, or nothing.
    pending, undone = repair.unfinished(ledger), ledger.champion()
    if repaired := repair.repair(ledger, force=force, last_resort=True):
        entry = repaired.entry
        if not entry.undoes:
            files = [FileChange(path=f.path, before=f.after, after=f.before) for f in entry.files]
            entry = _reverse(entry, entry.number, files, ledger.champion())
        return entry, repaired.trouble
    if pending and not pending.undoes and ledger.head() == pending.number:
        undone = pending
    elif pending and repair.has_failed_live(ledger, pending):
        raise PromotionError(f"The promotion of {pending.trial.label} has just undone itself.")
    if undone is None:
        if unknown := ledger.why_unknown():
            raise PromotionError(f"{unknown}. Restore it, or undo the diff in the run's report.")
        raise PromotionError(f"'{ledger.sweep}' has no promotion to undo.")
    if only not in (None, undone.number):
        raise PromotionError(_CHANGED)
    if undone.pull_request:
        return _open_revert(ledger, undone, why, force=force), []
    plan = repair.plan_of(ledger, undone)
    with repair.exclusive(ledger, plan, force=force, last_resort=True):
        number, champions = ledger.next_number(), list(itertools.islice(ledger.champions(), 2))
        if champions[:1] != [undone]:
            raise PromotionError(_CHANGED)
        written = [_in_todays_home(plan, change) for change in undone.files]
        if force:
            local_files.empty_if_oversized(change.path for change in written)
        files = [
            FileChange(path=one.path, before=render.content_now(plan, one), after=one.before)
            for one in written
        ]
        if not force:
            # A watch takes the files' content as proof, since a restart may rename its worker.
            is_here = only is not None and [f.before for f in files] == [w.after for w in written]
            _require_unedited(ledger, plan, undone, files, is_here=is_here)
        entry = _restoring(ledger, champions, number, files, why, force=force)
        return entry, transaction.commit_rollback(ledger, plan, entry)


def _restoring(
    ledger: Ledger,
    champions: Sequence[Promotion],
    number: int,
    files: Sequence[FileChange],
    why: str,
    *,
    force: bool,
) -> Promotion:
    """Returns the rollback from the first champion to the second, whose engine is then there."""
    previous = champions[1] if len(champions) > 1 else None
    entry = _reverse(champions[0], number, files, previous)
    entry = entry.model_copy(update={"reason": f"{entry.reason} {why}".strip()})
    try:
        return _with_its_engine(ledger, entry, previous) if previous else entry
    except (EnginesweepError, OSError) as error:
        if not force:
            raise PromotionError(f"{error} Restore it, or add --force.") from None
    return entry


def _open_revert(ledger: Ledger, undone: Promotion, why: str, *, force: bool) -> Promotion:
    """Opens or refreshes the request that takes the promotion out, and keeps all later edits."""
    git = repair.plan_of(ledger, undone).sweep.promote.git
    requests = PullRequestLog(ledger.store, ledger.sweep)
    assert git
    with requests.turn():
        pull_requests.follow_in_turn(requests)
        number, champions = ledger.next_number(), list(itertools.islice(ledger.champions(), 2))
        if champions[:1] != [undone]:
            raise PromotionError(_CHANGED)
        repository, files = Repository(git), []
        commit = repository.fetch()
        for written in undone.files:
            found = repository.read(written.path)
            reverted, is_clean = three_way_merge.merge(found, written.after, written.before)
            if not (is_clean or force):
                raise PromotionError(
                    f"{written.path} has been edited where the promotion changed it:\n"
                    f"{diffs.edit_since(written, found)}\nAdd --force to revert those lines anyway."
                )
            files.append(FileChange(path=written.path, before=found, after=reverted))
        entry = _restoring(ledger, champions, number, files, why, force=force)
        if all(change.before == change.after for change in entry.files):  # A person was faster.
            done = entry.model_copy(update={"pull_request": f"{git.url} at {commit}"})
            return pull_requests.record(ledger, done)
        body = wording.for_rollback(entry, undone, diffs.diff(entry.files))
        request = propose.put_up(requests, entry, body)
        if request.state != "open":
            raise PromotionError(f"{request.ending} See 'enginesweep history'.")
        return entry.model_copy(update={"pull_request": request.url})


def _reverse(
    undone: Promotion, number: int, files: Sequence[FileChange], previous: Promotion | None
) -> Promotion:
    endpoints = tuple(
        EndpointChange(server=moved.server, before=moved.after, after=moved.before)
        for moved in undone.endpoints
    )
    left, back_to = undone.trial.label, previous.trial.label if previous else "what was live before"
    if previous and previous.model.commit != undone.model.commit:
        left += f" on {undone.model.id} at {undone.model.commit}"
        back_to += f" on {previous.model.id} at {previous.model.commit}"
    return undone.model_copy(
        update={
            "format_version": FORMAT_VERSION,
            "number": number,
            "created_at": now(),
            "host": socket.gethostname(),
            "undoes": undone.number,
            "pull_request": None,
            "reason": f"From {left} back to {back_to}.",
            "files": tuple(files),
            "endpoints": endpoints,
            "placed": previous.placed if previous else (),
            "expected": previous.expected if previous else {},
        }
    )


def _in_todays_home(plan: Plan, change: FileChange) -> FileChange:
    """Returns the change with today's path, since a config under `{home}` moves with the home."""
    targets, home = render.written_to(plan).values(), settings.home()
    paths = [path for target in targets for path in render.paths(target)]
    if change.path not in map(str, paths):
        for path in paths:
            if path.is_relative_to(home) and change.path.endswith(f"/{path.relative_to(home)}"):
                return change.model_copy(update={"path": str(path)})
    return change


def _require_unedited(
    ledger: Ledger, plan: Plan, undone: Promotion, files: list[FileChange], *, is_here: bool
) -> None:
    if undone.files and undone.host != socket.gethostname() and not is_here:
        raise PromotionError(
            f"The promotion wrote {undone.files[0].path} on {undone.host}. Run the rollback "
            "there, or add --force if this host has the same files."
        )
    moves = list(zip(undone.placed, (ledger.last_change() or undone).placed, strict=False))
    for written, found in zip(undone.files, files, strict=True):
        followed = written.after  # A rollback since then may have mended an engine's path.
        for old, new in moves:
            followed = followed and followed.replace(old.folder.encode(), new.folder.encode())
        if found.before not in (written.after, written.before, followed):
            edit = diffs.edit_since(written, found.before)
            raise PromotionError(
                f"{found.path} has been changed since, by hand or by another sweep, and this edit "
                f"would be lost:\n{edit}\nAdd --force to go back anyway, and then "
                "make the edit again. The ledger keeps today's content."
            )
    live = render.live_endpoints(plan)
    for moved in undone.endpoints:
        if live.get(moved.server) not in (moved.before, moved.after):
            raise PromotionError(
                f"The endpoint has been moved from {moved.after} to {live.get(moved.server)} "
                f"since. Add --force to go back to {moved.before} anyway."
            )


def _restored_text(entry: Promotion) -> str:
    return "".join(text.decode_leniently(file.after or b"") for file in entry.files)


def _with_its_engine(ledger: Ledger, entry: Promotion, previous: Promotion) -> Promotion:
    """Makes sure that all is there which the restored configs name.

    A copy that is gone is made again, and an engine that has moved with the store is followed.
    """
    store, engine = ledger.store, previous.trial.engine
    for placement in previous.placed:
        if engine_copies.is_whole(placement, previous):
            continue
        if placement.is_copy:
            engine_copies.place(placement, store, engine, previous.model)
        elif engine_copies.is_named(placement, _restored_text(entry)):
            if not engine or not engines.is_intact(store, engine):
                raise PromotionError(f"The earlier engine is not whole in {placement.folder}.")
            entry = _following(entry, placement, str(engines.folder_of(store, engine)))
    return entry


def _following(entry: Promotion, old: Placement, folder: str) -> Promotion:
    def moved(change: FileChange) -> FileChange:
        after = change.after and change.after.replace(old.folder.encode(), folder.encode())
        return change.model_copy(update={"after": after})

    new = old.model_copy(update={"folder": folder, "seen_as": folder})
    placed = tuple(new if one == old else one for one in entry.placed)
    if _PLAIN_PATH.fullmatch(folder):
        entry = entry.model_copy(update={"files": tuple(map(moved, entry.files))})
    if folder not in _restored_text(entry):
        raise PromotionError(f"The earlier engine has moved from {old.folder} to {folder}.")
    expected = {url: said.replace(old.folder, folder) for url, said in entry.expected.items()}
    return entry.model_copy(update={"placed": placed, "expected": expected})
