"""Which trial a mapped task stands for. The task and its links in the UI both go by this."""

from enginesweep.core.records.reuse import Reused
from enginesweep.store.runs import Run


def reused_in(run: Run, queue: str, slot: int) -> Reused | None:
    """Returns the earlier result that a slot shows, once the search has ended without it."""
    if (stop := run.stop(queue)) is None or stop.kind == "error":
        return None
    spaces, busy = run.plan.sweep.spaces, {p.slot for p in run.picks() if p.queue == queue}
    idle = [one for one in range(run.plan.slots[queue]) if one not in busy]
    reused = [old for old in run.reused() if spaces[old.trial.candidate.space].queue == queue]
    return dict(zip(idle, reused, strict=False)).get(slot)


def number_in(run: Run, queue: str, slot: int) -> int | None:
    """Returns the number under which the run ranks the slot's trial."""
    if pick := run.pick_of(queue, slot):
        return pick.number
    return old.trial.number if (old := reused_in(run, queue, slot)) else None


def measured_in(run: Run, queue: str, slot: int) -> tuple[Run, int] | None:
    """Returns the run that has the logs and samples of the slot's trial, and its number there."""
    if pick := run.pick_of(queue, slot):
        return run, pick.number
    old = reused_in(run, queue, slot)
    return (Run(run.store, run.sweep, old.run), old.number) if old else None
