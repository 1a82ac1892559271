"""Compares a run's measurements of what is live with those of earlier runs."""

from collections.abc import Iterable

from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.decisions import Promotion, Regression
from enginesweep.core.records.run import Plan, Trial
from enginesweep.host.secrets import redact
from enginesweep.report.regression import describe
from enginesweep.selection.champion_regression import movement
from enginesweep.selection.conditions import Measured
from enginesweep.steps.reuse import history
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run


def _starts(trials: Iterable[Trial], keys: set[str]) -> list[Trial]:
    return [trial for trial in trials if trial.candidate.key in keys and trial.status != "built"]


def _was_live(then: Plan, today: Plan, live: Candidate) -> set[str]:
    """The key that it had in an earlier run. An edit of its space has given it another."""
    if not (old := then.incumbent) or then.champion != today.champion:
        return set()
    traits = [(one.backend, one.hardware, one.options) for one in (old, live)]
    return {old.key} if today.champion or traits[0] == traits[1] else set()


def _earlier(run: Run, live: Candidate, champion: Promotion | None) -> list[Measured]:
    """Returns earlier measurements, oldest first. Another model's count only if this has none."""
    keys = {live.key, *([champion.trial.candidate.key] if champion else [])}
    found = []
    for past in reversed(history.load(run)):
        # As a loser it may have missed its best level. A round has the level that decides.
        whole = (*(trial for trial in past.trials if not trial.cut_short), *past.repeats)
        if starts := _starts(whole, keys | _was_live(past.plan, run.plan, live)):
            found.append(Measured(past.plan, past.prompts, starts))
    return [one for one in found if one.plan.model.id == run.plan.model.id] or found


def find(run: Run) -> tuple[Regression | None, tuple[str, ...]]:
    """Returns the run's regression, and notes for its outcome, such as of an improvement."""
    plan, live = run.plan, run.plan.incumbent
    if not live or not (starts := _starts((*run.trials(), *run.repeats()), {live.key})):
        return None, ()
    label, role = starts[0].label, "champion" if plan.champion else "baseline"
    try:
        champion = Ledger(run.store, run.sweep).entry(plan.champion) if plan.champion else None
        earlier = _earlier(run, live, champion)
    except EnginesweepError as error:  # An old record must not hold up tonight's decision.
        return None, (f"The {role} is not compared with earlier runs. {redact(str(error))}",)
    if (move := movement(earlier, Measured(plan, history.prompts_of(run), starts))) is None:
        return None, ()
    text = redact(describe(move, label, role))
    if not move.is_worse:
        return None, (text,)
    own = {"label": label, "role": role, "change": move.after and move.after / move.before - 1}
    return Regression.model_validate(vars(move) | own | {"text": text}), ()
