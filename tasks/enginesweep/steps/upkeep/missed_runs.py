"""A night that never ran leaves no failure behind, so it has to be looked for."""

from datetime import datetime, timedelta

from croniter import croniter

from enginesweep.core.records.run import now
from enginesweep.store.objects import Store
from enginesweep.store.runs import runs_of

_GRACE = timedelta(hours=2)


def missed_run(store: Store, sweep: str, schedule: str | None = None) -> datetime | None:
    """Returns when the first run was due that has not begun, if a scheduler runs the sweep.

    `schedule` is that of today's file. Default: that of the last run.
    """
    runs = runs_of(store, sweep)
    last = next((run.plan for run in reversed(runs) if run.plan.origin == "scheduler"), None)
    schedule = schedule or (runs[-1].plan.sweep.schedule if last else None)
    if last is None or schedule is None or not croniter.is_valid(schedule):
        return None
    due: datetime = croniter(schedule, last.created_at).get_next(datetime)
    return due if now() > due + _GRACE else None
