"""The `report` task: writes a run's HTML report, and keeps the reports and MLflow up to date."""

import logging

from enginesweep import tracking
from enginesweep.backends import shortlist_rank
from enginesweep.core.plural import counted
from enginesweep.core.records.decisions import Outcome
from enginesweep.core.records.summary import Night, Published
from enginesweep.core.result_rows import Setup
from enginesweep.host.secrets import redact
from enginesweep.report import html, spending
from enginesweep.selection import shortlist
from enginesweep.selection.caveats import tool_warnings
from enginesweep.selection.comparison import Comparison, rank_rows
from enginesweep.selection.nights import trend
from enginesweep.steps.compare import run_rows
from enginesweep.steps.publish import summary
from enginesweep.steps.publish.nights import night_of, terms_of
from enginesweep.store import reports, standing
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run, run_ids
from enginesweep.store.snapshot import Snapshot
from enginesweep.store.standing import Standing

log = logging.getLogger(__name__)

_MOST_NIGHTS = 30


def _nights(run: Run, known: tuple[Night, ...]) -> list[Night]:
    """Returns the recent runs with this run's workloads, scored by this run's goal.

    Under other workloads a score would mean something else.
    """
    ids, sweep = run_ids(run.store, run.sweep), run.plan.sweep
    terms, found = terms_of(sweep), []
    alike = {night.run: night for night in known if night.terms == terms}
    for name in ids[: ids.index(run.id) + 1][-_MOST_NIGHTS:]:
        night, earlier = alike.get(name), Run(run.store, run.sweep, name)
        if not night and earlier.exists() and earlier.plan.sweep.workloads == sweep.workloads:
            night = night_of(earlier, sweep, earlier.trials(), earlier.repeats())
        found += [night] if night else []
    return found


def _notes(run: Run) -> list[str]:
    sweep, reused = run.plan.sweep, run.reused()
    notes = [
        f"The {sweep.search.strategy} strategy made {counted(len(run.trial_numbers()), 'trial')} "
        f"in a space of {counted(sweep.size, 'candidate')}."
    ]
    if reused:
        runs = ", ".join(sorted({old.run for old in reused})[-5:])
        notes.append(f"It reused {counted(len(reused), 'trial')} of earlier runs, such as {runs}.")
    notes += [f"The search on queue {stop.queue} ended: {stop.reason}" for stop in run.stops()]
    notes += [
        f"The pick for {entry.quantization} under {entry.workload}: {entry.trial.label}."
        for entry in shortlist.of(run.all_trials(), sweep, shortlist_rank)
    ]
    for number, confirmation in run.confirmations().items():
        if trial := run.trial(number):
            notes.append(f"Measured again, {trial.label}: {confirmation.why}.")
    return notes


def _as_it_stands(outcome: Outcome, now: Standing) -> Outcome:
    """The run's outcome, without the advice that later events have made wrong."""
    update: dict[str, object] = {"diff": redact(outcome.diff), "pull_request": now.pull_request}
    if now.promotion and outcome.decision != "promoted":
        update |= {"reason": now.promotion.reason, "error": None}
    if now.state in ("void", "rejected", "replaced", "rolled_back"):
        update["notes"] = ()
    return outcome.model_copy(update=update)


def page(run: Run) -> str:
    """Returns a run's HTML report as things stand now, also before the run has ended."""
    plan, outcome, goal = run.plan, run.outcome(), run.plan.sweep.goal
    now = standing.of(run, outcome) if outcome else None
    own = run_rows.of_run(run, run.sweep, goal)
    own.mark(plan.incumbent, "champion" if plan.champion else "baseline")
    if plan.champion and now and not now.incumbent_is_live:
        own.mark(plan.incumbent, "former champion")
    trials = {setup: scored.trial for setup, scored in own.scored_trials.items()}
    confirmations, objections = run.confirmations(), dict[Setup, str]()
    eligible = shortlist.eligible(list(own.scored_trials.values()), plan, shortlist_rank)
    may_win = {scored.trial.number for scored in eligible}
    for setup, trial in trials.items():
        if plan.holds(trial.candidate):
            objections[setup] = "it was rolled back, and is held"
        elif (again := confirmations.get(trial.number)) and again.result == "loses":
            objections[setup] = f"measured again, {again.why}"
        elif own.scored_trials[setup].score and trial.number not in may_win:
            objections[setup] = "it is not the pick of its quantization"
    winner = next((s for s, t in trials.items() if outcome and t.number == outcome.winner), None)
    rankings = [rank_rows(plan.model.id, own.rows, goal, own.scored_trials)]
    warnings = [*plan.warnings, *(text for trial in run.trials() for text in trial.warnings)]
    warnings += [text for part in run.inheritances() for text in part.warnings]
    warnings = list(dict.fromkeys([*warnings, *tool_warnings(rankings[0])]))
    # The nights that it has no time for are read below, and only as many as the chart has.
    known = summary.current(Ledger(run.store, run.sweep), deadline_s=0).summary
    nights = _nights(run, known.nights)
    details = html.RunDetails(
        plan,
        _as_it_stands(outcome, now) if outcome and now else None,
        now,
        winner,
        objections,
        nights,
        trend(nights, known.changes),
        _notes(run),
        list(own.scored_trials.values()),
        numbers={setup: trial.number for setup, trial in trials.items()},
        spent=spending.of_run(run),
    )
    return html.of_run(Comparison(goal, rankings, [run.sweep], warnings=warnings), details)


def current_page(run: Run) -> str:
    """Returns the stored report if it tells the present, and otherwise draws it."""
    run = Run(Snapshot(run.store), run.sweep, run.id)
    told, outcome = reports.told(run.store, run.sweep), run.outcome()
    is_current = outcome and standing.of(run, outcome).stamp == told.stamps.get(run.id, "")
    return (reports.read(run) if is_current else None) or page(run)


def update_reports(ledger: Ledger) -> bool:
    """Writes those stored reports again that events have outdated, and tells whether any had.

    A failure is only a warning: production has changed by now, and the next call tries again.
    """
    try:
        ledger = Ledger(Snapshot(store := ledger.store), ledger.sweep)
        told, head = reports.told(store, ledger.sweep), ledger.head()
        stamps = dict(told.stamps)
        for run, _, now in standing.untold(ledger, told):
            if reports.exists(run):  # One that has been pruned stays so.
                reports.write(run, page(run))
            stamps[run.id] = now.stamp
        if (head, stamps) != (told.ledger_head, told.stamps):
            reports.note_told(store, ledger.sweep, Published(ledger_head=head, stamps=stamps))
    except Exception as error:  # A stored run may need a plugin that is gone.
        log.debug("Cannot update the reports", exc_info=True)
        log.warning("The reports of %s are not up to date: %s", ledger.sweep, redact(str(error)))
        return False
    return stamps != told.stamps


def update_reports_and_mlflow(ledger: Ledger) -> None:
    """Brings the reports and MLflow up to date with an approval, a rejection or a rollback."""
    if update_reports(ledger) or not ledger.is_mirrored():
        tracking.catch_up(ledger.store, ledger.sweep)


def publish(run: Run) -> None:
    """Stores the report, and brings MLflow up to date whatever became of that."""
    ledger = Ledger(run.store, run.sweep)
    try:
        summary.current(ledger, ending=run.id)
        update_reports(ledger)
        if run.outcome():
            reports.write(run, page(run))
    finally:
        tracking.catch_up(run.store, run.sweep, run.id)


def publish_again(run: Run) -> None:
    """Brings the reports and MLflow up to date with what has followed a run that may be lost."""
    update_reports(Ledger(run.store, run.sweep))
    if run.exists() and run.outcome():
        reports.write(run, page(run))
    tracking.catch_up(run.store, run.sweep)
