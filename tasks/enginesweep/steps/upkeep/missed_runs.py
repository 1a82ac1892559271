"""Finds scheduled runs that never began, and so left no failure behind."""

import itertools
from datetime import datetime, timedelta

from croniter import croniter

from enginesweep.core.records.base import now
from enginesweep.store.objects import Store
from enginesweep.store.runs import newest_first

_GRACE = timedelta(hours=2)
_RUNS_READ = 10
"""After so many runs from the command line, a sweep no longer counts as a scheduler's."""


def missed_run(store: Store, sweep: str, schedule: str | None = None) -> datetime | None:
    """Returns when the first run was due that has not begun, if a scheduler runs the sweep.

    `schedule` is that of today's file. Default: that of the last run.
    """
    plans = (run.plan for run in itertools.islice(newest_first(store, sweep), _RUNS_READ))
    newest = next(plans, None)
    schedule = schedule or (newest.sweep.schedule if newest else None)
    if newest is None or schedule is None or not croniter.is_valid(schedule):
        return None
    # One that a wrong clock has dated in the future would hide every missed night until then.
    begun = (plan for plan in itertools.chain([newest], plans) if plan.created_at <= now())
    if (last := next((plan for plan in begun if plan.origin == "scheduler"), None)) is None:
        return None
    due: datetime = croniter(schedule, last.created_at).get_next(datetime)
    return due if now() > due + _GRACE else None
