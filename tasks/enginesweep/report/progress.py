"""The line that announces a finished trial."""

from enginesweep.core.records.run import Plan, Trial
from enginesweep.selection.ranking import score_trial


def figure(value: float | None) -> str:
    """Formats a number with three significant digits, and a large one with no exponent."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def trial_outcome(plan: Plan, trial: Trial) -> str:
    """Returns its score, or why it has none."""
    scored = score_trial(trial, plan.sweep)
    if scored.score is not None:
        result = f"{figure(scored.score)} {plan.sweep.goal.metric}"
    else:
        result = f"{'misses the goal' if trial.status == 'ok' else trial.status}: {scored.why_not}"
    if trial.cut_short:
        result = f"{result if scored.score else 'no score'}, cut short: {trial.cut_short}"
    return result


def trial_line(plan: Plan, trial: Trial) -> str:
    place = f"[{trial.number}/{sum(plan.slots.values())}]"
    return f"{place} {trial.label}: {trial_outcome(plan, trial)}"
