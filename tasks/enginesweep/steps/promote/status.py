"""What is live, what it has gained and cost, and what needs repair. It waits for no lock."""

import math
import socket
from collections.abc import Iterator
from pathlib import Path

from enginesweep.core.errors import BadInput
from enginesweep.core.records.decisions import FileChange, Promotion
from enginesweep.core.records.summary import Summary
from enginesweep.report.history import OpenRegression, Status, Tuning, WatchState
from enginesweep.selection import nights
from enginesweep.servers import local_files
from enginesweep.steps.promote import locks, watch
from enginesweep.steps.promote.repair import unfinished
from enginesweep.steps.promote.task import why_void
from enginesweep.steps.publish import summary
from enginesweep.steps.upkeep.missed_runs import missed_run
from enginesweep.store import standing
from enginesweep.store.ledger import Ledger
from enginesweep.store.pull_requests import PullRequestLog
from enginesweep.store.runs import Run, last_finished
from enginesweep.store.snapshot import Snapshot


def _made_here(ledger: Ledger) -> Promotion | None:
    """The last change, if this host can see its files."""
    last = ledger.last_change()
    return last if last and last.host == socket.gethostname() and not last.pull_request else None


def needed_repairs(ledger: Ledger) -> Iterator[str]:
    """Yields what is wrong with production or the ledger, each with the command that mends it."""
    name = ledger.sweep
    if (entry := unfinished(ledger)) and not locks.is_promoting(ledger):
        what, does = ("Rollback", "finishes") if entry.undoes else ("Promotion", "undoes")
        yield (
            f"{what} {entry.number} of {entry.trial.label} was cut off, so the servers may be on "
            f"either side of it. 'enginesweep repair {name}' on {entry.host} {does} it."
        )
    for rollback in ledger.unrecorded():
        yield (
            f"The rollback of {rollback.trial.label} is done, but the store could not take it. "
            f"'enginesweep repair {name}' records it."
        )
    if unknown := ledger.why_unknown():
        yield f"{unknown}. Restore it, or run the sweep and 'enginesweep promote {name}'."
    last = _made_here(ledger)
    for placed in last.placed if last else ():
        if not all(Path(placed.folder, file).is_file() for file in placed.files):
            yield (
                f"The configs name {placed.folder}, which is gone or not whole. Restore it, or "
                f"run the sweep and 'enginesweep promote {name}'."
            )


def _is_edited(change: FileChange) -> bool:
    try:
        return local_files.read(Path(change.path)) != change.after
    except (BadInput, OSError):
        return True


def watch_of(ledger: Ledger, entry: Promotion) -> WatchState | None:
    """Returns how the watch of a committed promotion stands, if it has one."""
    settled = ledger.settlement(entry.number)
    if entry.undoes or not (settled and settled.state == "committed"):
        return None
    if (times := watch.window(ledger, entry)) is None:
        return None
    if verdict := ledger.verdict(entry.number):
        return WatchState(verdict.result, ledger.watch_summary(entry.number) or "", verdict.figures)
    reason = (
        f"Production is watched until {times[1]:%Y-%m-%d %H:%M} UTC, or longer after a late "
        f"rollout. The DAG follow_up or 'enginesweep follow {ledger.sweep}' gives the verdict."
    )
    return WatchState("watching", reason, {})


def _open_regression(ledger: Ledger, known: Summary) -> OpenRegression | None:
    """The last one of what is live, until its figures have come back."""
    champion = ledger.champion()
    if not (since := nights.since_regression(known.nights, champion.number if champion else None)):
        return None
    outcome = Run(ledger.store, ledger.sweep, since[0].run).outcome()
    if not (outcome and outcome.regression) or nights.has_recovered(outcome.regression, since[1:]):
        return None
    return OpenRegression(since[0].run, outcome.created_at, outcome.regression)


def _tuning(current: summary.Current) -> Tuning:
    spent = current.summary.spent.values()
    is_priced = any(usd for _, usd in spent)
    return Tuning(
        runs=len(spent),
        device_hours=sum(hours for hours, _ in spent),
        usd=sum(usd or 0 for _, usd in spent) if is_priced else None,
        unpriced_device_hours=sum(hours for hours, usd in spent if usd is None),
        uncounted_runs=current.uncounted_runs,
    )


def status_of(ledger: Ledger, *, deadline_s: float = math.inf) -> Status:
    """Returns the sweep's status. The deadline is that of `summary.current`."""
    if not isinstance(ledger.store, Snapshot):
        ledger = Ledger(Snapshot(ledger.store), ledger.sweep)
    store, last = ledger.store, _made_here(ledger)
    current = summary.current(ledger, deadline_s=deadline_s)
    known, champion = current.summary, ledger.champion()
    run, outcome = last_finished(store, ledger.sweep) or (None, None)
    now = standing.of(run, outcome) if run and outcome else None
    is_open = bool(run and now and now.state == "proposed" and not why_void(run))
    proposed = next(
        (n.best for n in known.nights[-1:] if is_open and run and n.run == run.id), None
    )
    metric = known.nights[-1].metric if known.nights else None
    recent = [night for night in known.nights[-summary.NIGHTS :] if night.metric == metric]
    request = PullRequestLog(store, ledger.sweep).active()
    promoted = next((entry for entry in ledger.committed() if not entry.undoes), None)
    # While its revert is open, nothing can be promoted.
    reverting = [request.entry] if request and request.entry.undoes else []
    return Status(
        sweep=ledger.sweep,
        champion=champion,
        last_change=ledger.last_change(),
        last_run=(run.id, outcome) if run and outcome else None,
        proposal_open=is_open,
        missed_run=missed_run(store, ledger.sweep),
        held=[*ledger.holds(), *reverting],
        pull_request=request,
        watch=watch_of(ledger, promoted) if promoted else None,
        edited=[change.path for change in (last.files if last else ()) if _is_edited(change)],
        needs_repair=list(needed_repairs(ledger)),
        damaged=[store.uri(key) for key in store.damaged],
        metric=metric,
        measured=nights.latest_figures(known.nights, known.changes),
        against_baseline=nights.against_baseline(known.nights, known.changes),
        tuning=_tuning(current),
        proposal=proposed.label if proposed else None,
        regression=_open_regression(ledger, known),
        trend=nights.trend(recent, known.changes),
        last_run_standing=now,
    )
