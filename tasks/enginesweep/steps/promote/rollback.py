"""Going back to the champion before. It needs only the store: no Airflow, MLflow or Hub."""

import socket

from enginesweep.core import text
from enginesweep.core.errors import EnginesweepError, PromotionError
from enginesweep.core.records.decisions import EndpointChange, FileChange, Promotion
from enginesweep.core.records.run import Plan, now
from enginesweep.steps.promote import transaction
from enginesweep.steps.server_configs import engine_copies, render
from enginesweep.store import engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run


def roll_back(ledger: Ledger, *, force: bool = False) -> tuple[Promotion, list[str]]:
    """Undoes the last promotion. Returns the new entry, and any trouble that servers had."""
    if (undone := ledger.champion()) is None:
        raise PromotionError(f"'{ledger.sweep}' has no promotion to undo.")
    plan = Run(ledger.store, ledger.sweep, undone.run).plan
    with transaction.exclusive(ledger, plan, force=force):
        number, champions = ledger.next_number(), ledger.champions()
        if champions[-1:] != [undone]:
            raise PromotionError("The champion has just changed. See 'enginesweep history'.")
        files = [
            FileChange(path=file.path, before=render.content_now(plan, file), after=file.before)
            for file in undone.files
        ]
        previous = champions[-2] if len(champions) > 1 else None
        if not force:
            _require_unedited(plan, undone, files)
        if previous:
            _require_engine(ledger, previous, files, force=force)
        endpoints = tuple(
            EndpointChange(server=moved.server, before=moved.after, after=moved.before)
            for moved in undone.endpoints
        )
        back_to = previous.trial.label if previous else "what was live before"
        entry = undone.model_copy(
            update={
                "number": number,
                "created_at": now(),
                "host": socket.gethostname(),
                "undoes": undone.number,
                "reason": f"From {undone.trial.label} back to {back_to}.",
                "files": tuple(files),
                "endpoints": endpoints,
                "placed": previous.placed if previous else (),
                "expected": previous.expected if previous else {},
            }
        )
        return entry, transaction.commit(ledger, plan, entry)


def _require_unedited(plan: Plan, undone: Promotion, files: list[FileChange]) -> None:
    if undone.files and undone.host != socket.gethostname():
        raise PromotionError(
            f"The promotion wrote {undone.files[0].path} on {undone.host}. Run the rollback "
            "there, or add --force if this host has the same files."
        )
    for written, found in zip(undone.files, files, strict=True):
        if found.before not in (written.after, written.before):
            edit = FileChange(path=found.path, before=written.after, after=found.before)
            raise PromotionError(
                f"{found.path} has been changed since, by hand or by another sweep, and this edit "
                f"would be lost:\n{render.diff([edit])}\nAdd --force to go back anyway, and then "
                "make the edit again. The ledger keeps today's content."
            )
    live = render.live_endpoints(plan)
    for moved in undone.endpoints:
        if live[moved.server] not in (moved.before, moved.after):
            raise PromotionError(
                f"The endpoint has been moved from {moved.after} to {live[moved.server]} since. "
                f"Add --force to go back to {moved.before} anyway."
            )


def _require_engine(
    ledger: Ledger, previous: Promotion, files: list[FileChange], *, force: bool
) -> None:
    """A copy that is gone is made again, if the store still has its engine."""
    store, engine = ledger.store, previous.trial.engine
    restored = "".join(text.decode_leniently(file.after or b"") for file in files)
    try:
        for copy in engine_copies.damaged(previous):
            engine_copies.place(copy, store, engine, previous.model)
        if (
            engine
            and str(folder := engines.folder_of(store, engine)) in restored
            and not engines.is_intact(store, engine)
        ):
            raise PromotionError(f"The earlier engine is not whole in {folder}.")
    except (EnginesweepError, OSError) as error:
        if not force:
            raise PromotionError(f"{error} Restore it, or add --force.") from None
