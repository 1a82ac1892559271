"""The `select` and `confirm` tasks: find the leader, and measure it against the champion."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from enginesweep.backends import shortlist_rank
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.decisions import Confirmation, Round, RoundsSoFar, Selection
from enginesweep.core.records.run import Plan, Trial
from enginesweep.host.processes import cancel
from enginesweep.report.progress import figure
from enginesweep.selection import earlier_rounds, paired_test
from enginesweep.selection.noise import Noise
from enginesweep.selection.ranking import ScoredTrial, score_trial
from enginesweep.selection.verdict import Evidence, decide, flaw_of, same_workers
from enginesweep.steps.candidates import budget
from enginesweep.steps.confirm import approval_rules, past_rounds
from enginesweep.steps.reuse import carry_over, second_look
from enginesweep.steps.server_configs import render
from enginesweep.steps.trial.task import measure_once
from enginesweep.store.ledger import Ledger
from enginesweep.store.runs import Run, last_finished

log = logging.getLogger(__name__)

_ROUNDS_LAST_DAYS = 7


def _evidence(run: Run, numbers: Sequence[int], earlier: Mapping[int, RoundsSoFar]) -> Evidence:
    champion = Ledger(run.store, run.sweep).entry(run.plan.champion or 0)
    trials = [trial for trial in run.all_trials() if trial.number in numbers]
    # A round would build such an engine anew, and no quality gate would have seen that one.
    gone = {old.trial.number for old in run.reused() if carry_over.is_gone(run, old.trial)}

    def objection(trial: Trial) -> str | None:
        lost = "its engine is no longer in the store" if trial.number in gone else None
        return render.objection(run, trial) or lost

    return Evidence(
        run.plan,
        trials,
        approval_rules.about_figures,
        shortlist_rank,
        champion,
        objection,
        run.confirmations(),
        run.repeats(),
        reused={reused.trial.number for reused in run.reused()},
        earlier_repeats=run.earlier_repeats(),
        trials_due=run.trials_due(),
        earlier=earlier,
    )


def _terms(plan: Plan) -> tuple[object, ...]:
    """What a ruling depends on, beyond the two trials. The hardware has the prices."""
    sweep = plan.sweep
    return plan.ledger_head, plan.hardware, sweep.workloads, sweep.goal, sweep.promote.min_gain


def _earlier_win(run: Run, evidence: Evidence, due: Selection) -> Confirmation | None:
    """The last run's ruling on the same two trials, if they would only be proposed again."""
    if due.rival is None:
        return None
    last, outcome = last_finished(run.store, run.sweep) or (None, None)
    if not last or not outcome or outcome.decision != "proposed":
        return None
    pair = [trial for trial in evidence.trials if trial.number in (due.winner, due.rival)]
    then = [
        trial
        for trial in last.all_trials()
        if trial.number == outcome.winner or trial.candidate == last.plan.incumbent
    ]
    ours, theirs = ({(t.candidate.key, t.started_at) for t in trials} for trials in (pair, then))
    won = last.confirmations().get(outcome.winner or 0)
    if (
        not won
        or won.result != "wins"
        or second_look.days_since(won.created_at) > _ROUNDS_LAST_DAYS
    ):
        return None
    if ours != theirs or _terms(last.plan) != _terms(run.plan):
        return None
    (challenger,) = (trial for trial in pair if trial.number == due.winner)
    if_won = {challenger.number: won.model_copy(update={"run": None})}
    could_go_live = (
        run.plan.sweep.promote.mode == "apply"
        and decide(replace(evidence, confirmations=if_won)).verdict == "promote"
        and not approval_rules.frozen(run.store)
        and not approval_rules.rejection(run, challenger)
    )
    return None if could_go_live else won.model_copy(update={"run": won.run or last.id})


def select(run: Run) -> Selection:
    """Stores and returns the first verdict. A trial that ends later takes no part."""
    if selection := run.selection():
        return selection
    numbers = tuple(trial.number for trial in run.all_trials())
    evidence = _evidence(run, numbers, {})
    earlier = past_rounds.standings(run, evidence)
    selection = decide(evidence := replace(evidence, earlier=earlier))
    needs_no_worker = selection.verdict == "confirm" and not run.plan.sweep.quality
    if needs_no_worker and (won := _earlier_win(run, evidence, selection)):
        run.add_confirmation(selection.winner or 0, won)
        selection = decide(_evidence(run, numbers, earlier))
    with cancel.shield():
        return run.add_selection(
            selection.model_copy(update={"trials": numbers, "earlier": earlier})
        )


def current(run: Run) -> Selection:
    """Returns the verdict with all confirmations so far."""
    first = select(run)
    return decide(_evidence(run, first.trials, first.earlier))


def queue_to_confirm(run: Run) -> str | None:
    """Returns the leader's queue, if it has to be confirmed."""
    selection = select(run)
    leader = run.trial(selection.winner or 0) if selection.verdict == "confirm" else None
    return run.plan.sweep.spaces[leader.candidate.space].queue if leader else None


def confirm(run: Run, *, last_try: bool = True) -> None:
    """Plays rounds until the verdict is final. A challenger may begin with the quality gate."""
    numbers, earlier = (first := select(run)).trials, first.earlier
    while (selection := decide(evidence := _evidence(run, numbers, earlier))).verdict == "confirm":
        trials = {trial.number: trial for trial in evidence.trials}
        challenger, live = trials[selection.winner or 0], trials.get(selection.rival or 0)
        # A repeated proposal can be approved, so its winner passes the gate again, alone.
        won = _earlier_win(run, evidence, selection)
        has_led = selection.gain is None or selection.gain > run.plan.sweep.promote.min_gain
        is_assured = has_led and not evidence.confirmations
        confirmation = _run_rounds(
            run, evidence, challenger, None if won else live, last_try, is_assured=is_assured
        )
        if won and confirmation.result == "wins":
            confirmation = won
        with cancel.shield():
            run.add_confirmation(challenger.number, confirmation)


def _run_rounds(
    run: Run,
    evidence: Evidence,
    challenger: Trial,
    live: Trial | None,
    last_try: bool,
    *,
    is_assured: bool,
) -> Confirmation:
    """Measures the pair again and again, until the result is clear. Finished rounds are kept."""
    sweep, scores = run.plan.sweep, list[paired_test.Round]()
    goal, min_gain = sweep.goal, sweep.promote.min_gain
    live_here = live if live and same_workers(run.plan, challenger, live) else None
    own_starts, live_starts = [challenger], [live] if live else []
    before, gate = evidence.earlier.get(challenger.number), evidence.needs_the_gate(challenger)
    is_runner_up = any(other.gain is not None for other in evidence.confirmations.values())
    in_trials = score_trial(challenger, sweep).score, score_trial(live or challenger, sweep).score
    known = paired_test.Known(
        # A score that was cut short may be far below its rounds', which would pass for noise.
        trials=None if challenger.cut_short else in_trials,
        noise=past_rounds.noise_for(run, challenger) if live else Noise(),
        earlier=before.log_gains if before else (),
        is_first_in_line=not is_runner_up and challenger.number not in evidence.reused,
    )
    ruling, adds_up = None, live_here is not None
    while ruling is None:
        number = len(scores) + 1
        if (played := run.round(challenger.number, number)) is None:
            is_set_aside = is_assured and number <= paired_test.ASSURED_ROUNDS
            if not is_set_aside and (why := budget.no_more_rounds(run)):
                ruling = Confirmation(result="loses", why=why)
                break
            played = _measure_round(
                run, number, challenger, live_here, last_try, gate and number == 1
            )
        again = played.challenger
        ours, theirs = score_trial(again, sweep), score_trial(played.rival or live or again, sweep)
        mishap = _mishap(run.plan, challenger, again)
        against = f", against {figure(theirs.score)}" if live and not mishap else ""
        log.info("[round %d] %s: %s%s", number, challenger.label, figure(ours.score), against)
        own_starts.append(again)
        live_starts += [played.rival] if played.rival else []
        if not mishap and (unopposed := _without_comparison(live, theirs)):
            return unopposed
        if why := mishap or flaw_of(own_starts, live_starts):
            closed = None
            if before and live:  # Left open, it would play every night.
                closed = before.model_copy(update={"is_open": False})
                closed = past_rounds.stamped(run, closed, before, challenger, live)
            return Confirmation(result="loses", why=why, so_far=closed)
        if past_rounds.device_of(again) != past_rounds.device_of(challenger):
            known, adds_up = replace(known, noise=Noise(), earlier=()), False
        scores.append((ours.score, theirs.score))
        misses = (score_trial(trial, sweep).excess for trial in live_starts)
        are_clear = all(excess >= paired_test.CLEAR_MISS for excess in misses if excess)
        with_luck = [_score_with_luck(trial, sweep) for trial in live_starts] if live_here else []
        known = replace(known, misses_are_clear=are_clear, with_luck=with_luck)
        ruling = paired_test.rule(scores, goal, min_gain, sweep.promote.max_rounds, known)
    so_far = earlier_rounds.added_up(scores, goal, min_gain, known, ruling) if scores else None
    if not (so_far and live_here and adds_up):
        return ruling
    goes_on = ruling.result == "loses" and so_far.is_open and sweep.search.reuse
    why = f"{ruling.why}. Later runs add to these rounds" if goes_on else ruling.why
    so_far = past_rounds.stamped(run, so_far, before, challenger, live_here)
    return ruling.model_copy(update={"why": why, "so_far": so_far})


def _score_with_luck(trial: Trial, sweep: Sweep) -> float | None:
    """Returns its score if only a clear miss of a limit counted."""
    limits = {name: bound * paired_test.CLEAR_MISS for name, bound in sweep.goal.limits.items()}
    goal = sweep.goal.model_copy(update={"limits": limits})
    return score_trial(trial, sweep.model_copy(update={"goal": goal})).score


def _mishap(plan: Plan, challenger: Trial, again: Trial) -> str | None:
    """Says why a challenger loses by this measurement, whatever the champion does."""
    scored = score_trial(again, plan.sweep)
    if not scored.is_known:
        return f"it failed when measured again: {scored.why_not}"
    if (again.toolchain, again.engine_key) != (challenger.toolchain, challenger.engine_key):
        return "its toolchain has changed since its trial"
    if _digests(again) != _digests(challenger):
        return "its engine was built again since its trial"
    return None if scored.score else f"it broke the limits when measured again: {scored.why_not}"


def _without_comparison(live: Trial | None, theirs: ScoredTrial) -> Confirmation | None:
    """Returns the ruling on a sound challenger that has nothing to be compared with."""
    if live is None:
        return Confirmation(result="wins", why="it still meets the goal")
    if not theirs.is_known:
        why = f"what is live failed when measured again: {theirs.why_not}"
        return Confirmation(result="unopposed", why=why)
    if theirs.trial.toolchain != live.toolchain:
        why = "the toolchain of what is live has changed since its trial"
        return Confirmation(result="unopposed", why=why)
    return None


def _digests(trial: Trial) -> dict[str, str]:
    return trial.engine.digests if trial.engine else {}


def _measure_round(
    run: Run, number: int, challenger: Trial, live: Trial | None, last_try: bool, gate: bool
) -> Round:
    """Measures and stores a round. Each goes first in turn, so that drift favours neither."""
    order = [trial for trial in (challenger, live) if trial][:: 1 if number % 2 else -1]
    repeat = f"round {number} of trial {challenger.number}"
    again: dict[int, Trial] = {}
    for trial in order:
        again[trial.number] = measure_once(
            run,
            trial.number,
            trial.candidate,
            last_try=last_try,
            repeat=repeat,
            gate=gate and trial is challenger,
        )
        if trial is challenger and _mishap(run.plan, challenger, again[trial.number]):
            break  # It has lost, so the champion's turn would be wasted.
    played = Round(
        challenger=again[challenger.number], rival=again.get(live.number) if live else None
    )
    with cancel.shield():
        return run.add_round(number, played)
