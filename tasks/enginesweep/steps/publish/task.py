"""Writes a run's HTML report from its records."""

import itertools

from enginesweep import tracking
from enginesweep.backends import shortlist_rank
from enginesweep.core.records.decisions import Outcome
from enginesweep.core.records.run import Plan, Trial
from enginesweep.core.result_rows import Setup
from enginesweep.host.secrets import redact
from enginesweep.report import html, spending
from enginesweep.report.charts import Night
from enginesweep.selection import shortlist
from enginesweep.selection.caveats import tool_warnings
from enginesweep.selection.comparison import Comparison, rank_rows
from enginesweep.selection.ranking import score_trial
from enginesweep.steps.compare import run_rows
from enginesweep.store import reports
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run, run_ids

_MOST_NIGHTS = 30


def _incumbents_trial(run: Run) -> Trial | None:
    """It is the first of its queue, so a long run is not read to its end."""
    numbers = run.trial_numbers() if run.plan.incumbent else ()
    trials = (trial for number in numbers if (trial := run.trial(number)))
    return next((trial for trial in trials if trial.candidate == run.plan.incumbent), None)


def _night(run: Run, today: Plan) -> Night | None:
    """Scored by today's goal. Under other workloads a score would mean something else."""
    if not (outcome := run.outcome()) or run.plan.sweep.workloads != today.sweep.workloads:
        return None

    def scored(trial: Trial | None) -> tuple[str, float] | None:
        if trial is None:
            return None
        if score := score_trial(trial, today.sweep).score:
            return trial.label, score
        # Without the limits, for a champion that got slow must stay in sight.
        free = today.sweep.goal.model_copy(update={"limits": {}})
        score = score_trial(trial, today.sweep.model_copy(update={"goal": free})).score
        return (f"{trial.label} (breaks a limit)", score) if score else None

    best = run.trial(outcome.winner) if outcome.winner else None
    return Night(
        run.plan.created_at, outcome.decision, scored(_incumbents_trial(run)), scored(best)
    )


def _nights(run: Run) -> list[Night]:
    ids = run_ids(run.store, run.sweep)
    runs = (
        Run(run.store, run.sweep, name) for name in ids[: ids.index(run.id) + 1][-_MOST_NIGHTS:]
    )
    nights = (_night(earlier, run.plan) for earlier in runs if earlier.exists())
    return [night for night in nights if night]


def _notes(run: Run) -> list[str]:
    sweep, reused = run.plan.sweep, run.reused()
    notes = [
        f"The {sweep.search.strategy} strategy made {len(run.trial_numbers())} trials in a space "
        f"of {sweep.size:,} candidates."
    ]
    if reused:
        runs = ", ".join(sorted({old.run for old in reused})[-5:])
        notes.append(f"{len(reused)} more are reused from earlier runs, such as {runs}.")
    notes += [f"The search on queue {stop.queue} ended: {stop.reason}" for stop in run.stops()]
    notes += [
        f"The pick for {entry.quantization} under {entry.workload}: {entry.trial.label}."
        for entry in shortlist.of(run.all_trials(), sweep, shortlist_rank)
    ]
    for number, confirmation in run.confirmations().items():
        if trial := run.trial(number):
            notes.append(f"Measured again, {trial.label}: {confirmation.why}.")
    return notes


def _as_it_stands(run: Run) -> Outcome | None:
    """The run's outcome, with what has followed: a merge, and the verdict of the watch."""
    outcome, ledger = run.outcome(), Ledger(run.store, run.sweep)
    if outcome and (run.plan.sweep.promote.git or run.plan.sweep.promote.watch):
        head = run.plan.ledger_head or 0
        for entry in itertools.takewhile(lambda entry: entry.number > head, ledger.committed()):
            if entry.run == run.id and not entry.undoes:
                notes = (*outcome.notes, *filter(None, [ledger.watch_summary(entry.number)]))
                now = {"decision": "promoted", "reason": entry.reason, "error": None}
                return outcome.model_copy(update=now | {"notes": notes})
    return outcome


def page(run: Run) -> str:
    """Returns a run's HTML report, also before the run has ended."""
    plan, outcome, goal = run.plan, _as_it_stands(run), run.plan.sweep.goal
    own = run_rows.of_run(run, run.sweep, goal)
    own.mark(plan.incumbent, "champion" if plan.champion else "baseline")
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
    if winner and outcome and outcome.decision == "promoted":
        for setup in trials.keys() - {winner}:
            setup.role = "former champion" if setup.role == "champion" else setup.role
    rankings = [rank_rows(plan.model.id, own.rows, goal, own.scored_trials)]
    warnings = [*plan.warnings, *(text for trial in run.trials() for text in trial.warnings)]
    warnings += [text for part in run.inheritances() for text in part.warnings]
    warnings = list(dict.fromkeys([*warnings, *tool_warnings(rankings[0])]))
    if outcome:
        outcome = outcome.model_copy(update={"diff": redact(outcome.diff)})
    details = html.RunDetails(
        plan,
        outcome,
        winner,
        objections,
        _nights(run),
        _notes(run),
        list(own.scored_trials.values()),
        numbers={setup: trial.number for setup, trial in trials.items()},
        spent=spending.of_run(run),
    )
    return html.of_run(Comparison(goal, rankings, [run.sweep], warnings=warnings), details)


def publish(run: Run) -> None:
    """Stores the report, and brings MLflow up to date whatever became of that."""
    try:
        if run.outcome():
            reports.write(run, page(run))
    finally:
        tracking.catch_up(run.store, run.sweep, run.id)


def publish_again(run: Run) -> None:
    """Brings the report and MLflow up to date with what has followed a run that may be lost."""
    if run.exists() and run.outcome():
        reports.write(run, page(run))
    tracking.catch_up(run.store, run.sweep)
