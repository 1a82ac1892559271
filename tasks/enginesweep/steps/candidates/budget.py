"""What a run has cost, against its budgets of device-hours and dollars."""

from collections.abc import Sequence

from enginesweep.backends import devices_of
from enginesweep.core import device_time
from enginesweep.core.records.run import Trial
from enginesweep.selection.paired_test import ASSURED_ROUNDS
from enginesweep.selection.ranking import gain, rank, score_trial
from enginesweep.selection.verdict import same_workers
from enginesweep.steps.server_configs import render
from enginesweep.store.runs import Run


def _has_budget(run: Run) -> bool:
    search = run.plan.sweep.search
    return bool(search.max_device_hours or search.max_usd)


def _to_confirm(run: Run) -> list[Trial]:
    """Returns the trials that each round would measure again, if the search ended now."""
    plan, sweep = run.plan, run.plan.sweep
    scored_trials = rank(run.all_trials(), sweep, run.earlier_repeats())
    live = next((s for s in scored_trials if s.trial.candidate == plan.incumbent), None)
    leader = next((s for s in scored_trials if s.score and render.can_serve(run, s.trial)), None)
    if not (live and live.is_known and leader and leader.score) or leader is live:
        return []
    if live.score and gain(leader.score, live.score, sweep.goal) <= sweep.promote.min_gain:
        return []
    is_present = same_workers(plan, leader.trial, live.trial)
    return [leader.trial, live.trial] if is_present else [leader.trial]


def _round_seconds(run: Run, trial: Trial) -> float:
    """Estimates a round of confirmation from the trial.

    A round builds nothing, and mostly has no gate and only the levels that score.
    """
    sweep, took = run.plan.sweep, device_time.activities(trial)
    scoring = score_trial(trial, sweep).levels
    others = (m for m in trial.measurements if m not in scoring and not m.is_auto)
    others_s = 0 if sweep.search.full_ladder else sum(level.duration_s for level in others)
    whole_s = device_time.seconds(trial)
    return max(whole_s - trial.build_s - took["quality_gate"] - took["reference"] - others_s, 0)


def _overrun(run: Run, spans: Sequence[tuple[Trial, float]], counted: str) -> str | None:
    """Says which budget is spent, if any.

    `spans` are trials, each with the seconds for which its devices count.
    """
    plan, search = run.plan, run.plan.sweep.search
    cost = device_time.total(
        device_time.Cost.of(seconds, plan.hardware_of(t.candidate, t.device), devices_of(plan, t))
        for t, seconds in spans
    )
    device_hours, usd = cost.device_hours, cost.usd or 0
    if search.max_device_hours and device_hours >= search.max_device_hours:
        return (
            f"taken {device_hours:.3g} device-hours{counted}, and "
            f"{plan.name_of_budget('max_device_hours')} is {search.max_device_hours:g}"
        )
    if search.max_usd and usd >= search.max_usd:
        return (
            f"cost ${usd:.3g}{counted}, and {plan.name_of_budget('max_usd')} is {search.max_usd:g}"
        )
    return None


def exhausted(run: Run, picks: int) -> str | None:
    """Says why no further trial may start. One under way counts as the mean of the finished.

    The first rounds of confirmation are set aside, for without them a leader is of no use.
    """
    if not _has_budget(run) or not (trials := run.trials()):
        return None
    spans = [(trial, device_time.seconds(trial) * picks / len(trials)) for trial in trials]
    rounds = [(t, _round_seconds(run, t) * ASSURED_ROUNDS) for t in _to_confirm(run)]
    estimates = ["those under way"] if picks != len(trials) else []
    estimates += ["confirming the leader"] if rounds else []
    counted = f", with an estimate for {' and for '.join(estimates)}" if estimates else ""
    overrun = _overrun(run, [*spans, *rounds], counted)
    return overrun and f"the budget is spent. Trials have {overrun}."


def no_more_rounds(run: Run) -> str | None:
    """Says why no round of confirmation may start, beyond those that were set aside."""
    if not _has_budget(run):
        return None
    spans = [(trial, device_time.seconds(trial)) for trial in (*run.trials(), *run.repeats())]
    overrun = _overrun(run, spans, "")
    why = f"the budget ended its confirmation: trials and rounds have {overrun}"
    return overrun and f"{why}. Raise that for more rounds"
