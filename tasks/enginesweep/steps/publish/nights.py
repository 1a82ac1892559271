"""Boils a finished run down to the few figures that trends are drawn from."""

import itertools
import statistics
from collections.abc import Sequence

from enginesweep.core.config.space import Candidate
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.digest import digest
from enginesweep.core.records.run import Trial
from enginesweep.core.records.summary import Change, Figures, Night
from enginesweep.selection.nights import COST, RATE
from enginesweep.selection.ranking import mean_over_workloads, score_trial
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run


def terms_of(sweep: Sweep) -> str:
    return digest(sweep.model_dump(mode="json", include={"goal", "workloads"}))


def _figures(starts: Sequence[Trial], sweep: Sweep, *, is_reused: bool) -> Figures | None:
    """Pools a candidate's measurements, or returns None if it has none.

    One that breaks the limits has its nearest miss, since a slow champion must stay in sight.
    """
    measured = [scored for start in starts if (scored := score_trial(start, sweep)).levels]
    if not (counting := [scored for scored in measured if scored.score] or measured):
        return None
    metrics, trial = {}, counting[-1].trial
    for name in dict.fromkeys([*sweep.goal.metrics, RATE, COST, "e2e_p50_ms"]):
        means = (mean_over_workloads(scored.levels, sweep, name) for scored in counting)
        if values := [mean for mean in means if mean]:
            metrics[name] = float(f"{statistics.geometric_mean(values):.9g}")
    return Figures(
        candidate=trial.candidate.key,
        label=trial.label,
        metrics=metrics,
        meets_limits=all(scored.score for scored in measured),
        is_reused=is_reused,
        version=trial.version,
        measured_at=trial.created_at,
    )


def night_of(run: Run, sweep: Sweep, own: Sequence[Trial], rounds: Sequence[Trial]) -> Night | None:
    """Returns a finished run as `sweep` scores it. `own` and `rounds` are its measurements."""
    if not (outcome := run.outcome()):
        return None
    plan, reused = run.plan, run.reused()

    def figures(candidate: Candidate | None) -> Figures | None:
        key = candidate and candidate.key
        if starts := [trial for trial in (*own, *rounds) if trial.candidate.key == key]:
            return _figures(starts, sweep, is_reused=False)
        old = next((old for old in reused if old.trial.candidate.key == key), None)
        return _figures([old.trial, *old.repeats], sweep, is_reused=True) if old else None

    trials, baseline = [*own, *(old.trial for old in reused)], plan.sweep.baseline
    if baseline and any(t.cut_short and t.candidate.key == baseline.key for t in trials):
        baseline = None  # It may have missed its best level, which would flatter the champion.
    winner = next((trial.candidate for trial in trials if trial.number == outcome.winner), None)
    return Night(
        run=run.id,
        time=plan.created_at,
        ended_at=outcome.created_at,
        decision=outcome.decision,
        metric=sweep.goal.metric,
        terms=terms_of(sweep),
        champion=plan.champion,
        ledger_head=plan.ledger_head,
        live=figures(plan.incumbent),
        best=figures(winner),
        baseline=figures(baseline),
        has_regression=outcome.regression is not None,
    )


def changes_after(ledger: Ledger, number: int) -> list[Change]:
    """Returns the committed entries with a higher number, oldest first."""
    newer = itertools.takewhile(lambda entry: entry.number > number, ledger.committed())
    return [
        Change(
            number=entry.number,
            time=entry.created_at,
            run=entry.run,
            candidate=entry.trial.candidate.key,
            label=entry.trial.label,
            undoes=entry.undoes,
            approved_by=entry.approver,
        )
        for entry in reversed(list(newer))
    ]
