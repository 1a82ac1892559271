"""Makes the ledger entry of a promotion, and puts in place what its configs name."""

import logging
import socket
from collections.abc import Sequence

from enginesweep.core.errors import BadInput, PromotionError
from enginesweep.core.records.decisions import FileChange, Promotion
from enginesweep.core.records.run import Trial
from enginesweep.models import resolve
from enginesweep.steps.confirm import approval_rules
from enginesweep.steps.server_configs import render
from enginesweep.store import engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


def prepare(
    run: Run, trial: Trial, changes: Sequence[FileChange], endpoints: dict[int, str], reason: str
) -> tuple[Promotion, list[str]]:
    """Returns the entry and notes for the report. Nothing that is live changes yet."""
    plan = run.plan
    # Read first: if another promotion slips in after this, it takes our number and we lose.
    number = Ledger(run.store, run.sweep).next_number()
    _require_open(run)
    if trial.engine:
        log.debug("Promoting %s: checking its engine, and putting it in place", trial.label)
    if trial.engine and not engines.is_intact(run.store, trial.engine, thorough=True):
        raise PromotionError("The engine has changed since it was measured. Run the sweep again.")
    try:
        resolve.require_unchanged(plan.model)
    except (BadInput, OSError) as error:
        raise PromotionError(str(error)) from None
    placed = render.place(run, trial, changes)
    notes = render.rehearse(run, trial, changes)
    space = plan.sweep.spaces[trial.candidate.space]
    promotion = Promotion(
        number=number,
        run=run.id,
        host=socket.gethostname(),
        model=plan.model,
        space_key=space.key,
        space_name=space.name,
        trial=trial,
        reason=reason,
        files=tuple(changes),
        endpoints=tuple(render.prepare_endpoints(run, trial, changes, endpoints)),
        placed=placed,
        expected=render.expected(run, trial),
        plan=plan,
    )
    _require_open(run)  # Copying an engine can take an hour.
    return promotion, notes


def _require_open(run: Run) -> None:
    if Ledger(run.store, run.sweep).head() != run.plan.ledger_head:
        raise PromotionError("The champion has changed since this run began. Run the sweep again.")
    if frozen := approval_rules.frozen(run.store):
        raise PromotionError(frozen)
