"""Decides whether the leader of a run replaces the champion."""

from collections.abc import Callable, Sequence

from enginesweep.core.records import Plan, Promotion, Selection, Trial
from enginesweep.selection.ranking import Standing, gain, rank


def decide(
    plan: Plan,
    trials: Sequence[Trial],
    champion: Promotion | None,
    can_serve: Callable[[Trial], bool],
) -> Selection:
    """Only figures of this run are compared: an old score may come from a quieter night."""
    standings = rank(trials, plan.sweep)
    leader = next((s for s in standings if s.score is not None and can_serve(s.trial)), None)
    if leader is None or leader.score is None:
        return Selection(verdict="no_winner", reason=_why_no_winner(standings))

    name, winner = leader.trial.label, leader.trial.number
    if champion is None and plan.sweep.baseline is None:
        reason = f"{name} is the best, and there is no champion yet."
        return Selection(verdict="promote", winner=winner, reason=reason)

    def leave_to_a_person(why: str) -> Selection:
        reason = f"{name} is the best, but {why}, so a person must decide."
        return Selection(verdict="propose", winner=winner, reason=reason)

    if champion and (champion.model.id, champion.model.commit) != (
        plan.model.id,
        plan.model.commit,
    ):
        return leave_to_a_person("the champion serves another model or revision")
    title = "the champion" if champion else "the baseline"
    incumbent_key = plan.incumbent.key if plan.incumbent else None
    incumbent = next((s for s in standings if s.trial.candidate.key == incumbent_key), None)
    if incumbent is None or not incumbent.levels:
        return leave_to_a_person(f"this run has no trusted measurement of {title}")
    if incumbent is leader:
        return Selection(
            verdict="keep", winner=winner, reason=f"{name}, {title}, is still the best."
        )

    rival = f"{title} ({incumbent.trial.label})"
    if any(level.client_limited for level in incumbent.trial.measurements):
        return leave_to_a_person(f"{rival} was too fast for the load generator at some level")
    if incumbent.score is None:
        reason = f"{name} meets the limits, and {rival} does not: {incumbent.why_not}."
        return Selection(verdict="promote", winner=winner, reason=reason)
    margin = gain(leader.score, incumbent.score, plan.sweep.goal)
    needed = plan.sweep.promote.min_gain
    if margin > needed:
        reason = f"{name} beats {rival} by {margin:.1%}."
        return Selection(verdict="promote", winner=winner, gain=margin, reason=reason)
    reason = f"{name} leads {rival} by {margin:.1%}, and min_gain asks for over {needed:.1%}."
    return Selection(verdict="keep", winner=winner, gain=margin, reason=reason)


def _why_no_winner(standings: Sequence[Standing]) -> str:
    if not standings:
        return "No trial finished."
    first = standings[0]
    if first.score is not None:
        return "The sweep's servers can serve none of the candidates that met the goal."
    if first.levels:
        miss = f"{first.trial.label}: {first.why_not}"
        return f"No candidate met the limits. The nearest miss is {miss}."
    return f"No trial gave a result that can be ranked. {first.trial.label}: {first.why_not}"
