"""Keeps `sweeps/<name>/summary.json`, so that a status costs the same however old its sweep is.

Each run adds itself as it ends. A reader adds what the file lacks, so it is never out of date.
"""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from enginesweep.backends import devices_of
from enginesweep.core import device_time
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.run import Plan, Trial
from enginesweep.core.records.summary import Summary
from enginesweep.selection.nights import runs_behind_gain, standing_promotions
from enginesweep.steps.compare import pricing
from enginesweep.steps.publish.nights import changes_after, night_of
from enginesweep.store import digests
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run, run_ids

log = logging.getLogger(__name__)

NIGHTS = 60
_MAY_GO_ON = 3
"""An unfinished run is read again while it is among so many of the newest."""


@dataclass(frozen=True)
class Current:
    summary: Summary
    uncounted_runs: int
    """The older ones for which there was no time."""


def _key(ledger: Ledger) -> str:
    return f"sweeps/{ledger.sweep}/summary.json"


def _devices(plan: Plan, trial: Trial) -> int:
    try:
        return pricing.measured_devices(trial) or devices_of(plan, trial)
    except (EnginesweepError, KeyError, OSError):  # This host may lack its backend or its files.
        return 1


def _spent(plan: Plan, trials: Sequence[Trial]) -> tuple[float, float | None]:
    cost = device_time.total(
        device_time.Cost.of(
            device_time.seconds(trial),
            plan.hardware_of(trial.candidate, trial.device),
            _devices(plan, trial),
        )
        for trial in trials
    )
    return cost.device_hours, cost.usd


def current(ledger: Ledger, *, ending: str | None = None, deadline_s: float = math.inf) -> Current:
    """Returns the summary with all that has happened since it was stored.

    It is stored again for `ending`, a run that has just ended, or if it lacked many. Past the
    deadline, which is on the monotonic clock, no run is read but the newest that it lacks.
    """
    store, ids = ledger.store, run_ids(ledger.store, ledger.sweep)
    stored = digests.read(store, _key(ledger), Summary)
    again = {ending, *(name for name in ids[-_MAY_GO_ON:] if name in stored.unfinished)}
    due = [name for name in ids if name in again or name not in stored.spent]
    changes = [*stored.changes]
    changes += changes_after(ledger, changes[-1].number if changes else 0)
    if not due:
        return Current(stored.model_copy(update={"changes": tuple(changes)}), 0)
    spent, unfinished = dict(stored.spent), set(stored.unfinished)
    nights, done = {night.run: night for night in stored.nights}, 0
    wanted = {*ids[-NIGHTS:], *(change.run for change in standing_promotions(changes))}
    for name in reversed(due):
        if done and time.monotonic() > deadline_s:
            break
        run, done = Run(store, ledger.sweep, name), done + 1
        unfinished.add(name)
        spent[name] = 0, 0
        if run.exists():
            has_ended = run.outcome()  # Before the trials, so that none of an ended run is missed.
            own, rounds = run.trials(), run.repeats()
            spent[name] = _spent(run.plan, [*own, *rounds])
            unfinished -= {name} if has_ended else set()
            if name in wanted and (night := night_of(run, run.plan.sweep, own, rounds)):
                nights[name] = night
    wanted = {*ids[-NIGHTS:], *runs_behind_gain(nights, changes)}
    summary = Summary(
        spent=spent,
        unfinished=tuple(name for name in ids[-_MAY_GO_ON:] if name in unfinished),
        nights=tuple(nights[name] for name in ids if name in wanted and name in nights),
        changes=tuple(changes),
    )
    if ending or done > _MAY_GO_ON:
        try:
            digests.write(store, _key(ledger), summary)
        except EnginesweepError as error:  # A reader may have no right to write.
            log.debug("The summary is not stored: %s", error)
    return Current(summary, len(due) - done)
