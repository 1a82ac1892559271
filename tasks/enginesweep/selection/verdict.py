"""Decides whether the leader of a run replaces the champion.

An old score may come from a quieter night. So it can make a challenger, but never a champion.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from enginesweep.core.records.decisions import Confirmation, Promotion, RoundsSoFar, Selection
from enginesweep.core.records.run import Plan, Trial
from enginesweep.selection import drawbacks, earlier_rounds, shortlist
from enginesweep.selection.paired_test import MAX_CHALLENGERS
from enginesweep.selection.ranking import ScoredTrial, gain, rank

_OLD_FIGURES = "its figures are from an earlier run"
_MOST_COMPARED = 8
_MOST_NAMED = 3
MAX_FAILED_CHALLENGERS = 4
"""One that crashes or fails the gate uses up none of the run's chances, but it has cost a start."""


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    trials: Sequence[Trial]
    needs_approval: Callable[["Evidence", Trial], str | None]
    """Why the figures alone cannot promote this winner."""
    shortlist_rank: shortlist.Ranker
    champion: Promotion | None = None
    objection: Callable[[Trial], str | None] = lambda _trial: None
    """Why the sweep's servers cannot run it."""
    confirmations: Mapping[int, Confirmation] = field(default_factory=dict)
    """By the challenger's trial number."""
    repeats: Sequence[Trial] = ()
    reused: Collection[int] = ()
    """The numbers of the trials that earlier runs measured."""
    earlier_repeats: Sequence[Trial] = ()
    """Their rounds of confirmation in those runs."""
    trials_due: int | None = None
    """How many trials this run was to make. Default: one a slot."""
    earlier: Mapping[int, RoundsSoFar] = field(default_factory=dict)
    """What challengers have played against what is live in earlier runs, by their numbers."""

    @property
    def title(self) -> str:
        return "the champion" if self.champion else "the baseline"

    def can_serve(self, trial: Trial) -> bool:
        return self.objection(trial) is None

    def has_chances_after(self, lost: Collection[int]) -> bool:
        """Tells whether another challenger may play, once those of these numbers have lost."""
        failed = {again.number for again in self.repeats if again.status != "ok"} & set(lost)
        return len(lost) - len(failed) < MAX_CHALLENGERS and len(failed) < MAX_FAILED_CHALLENGERS

    def needs_the_gate(self, trial: Trial) -> bool:
        """Tells whether this run's quality gate has yet to see it, at all of its loads."""
        return bool(self.plan.sweep.quality and (trial.number in self.reused or trial.cut_short))

    def _so_far(self, trial: Trial) -> list[Trial]:
        """Returns the trial and its earlier rounds. This run's would reorder the challengers."""
        own = (again for again in self.earlier_repeats if again.number == trial.number)
        return [trial, *(again for again in own if again.status == "ok")]

    @functools.cached_property
    def _live(self) -> list[Trial]:
        return [t for t in self.trials if t.status == "ok" and t.candidate == self.plan.incumbent]

    @functools.cached_property
    def flaws(self) -> dict[int, str]:
        """How trials did less of the work than what is live, or else than others, by number."""
        measured = [trial for trial in self.trials if trial.status == "ok"]
        rivals = [self._so_far(trial) for trial in self._live or measured[:_MOST_COMPARED]]
        found = {}
        for trial in measured:
            ours = self._so_far(trial)
            each = (flaw_of(ours, theirs) for theirs in rivals if theirs[0] is not trial)
            if flaw := next(filter(None, each), None):
                found[trial.number] = flaw
        return found

    def concern(self, trial: Trial) -> str | None:
        theirs = self._so_far(self._live[0]) if self._live else []
        return drawbacks.concern(self._so_far(trial), theirs, self.plan.sweep)

    def contenders(self, scored_trials: Sequence[ScoredTrial]) -> list[ScoredTrial]:
        """Returns those that meet the goal, have no flaw, can be served, and are shortlisted."""
        sound = (s for s in scored_trials if s.score and s.trial.number not in self.flaws)
        servable = [s for s in sound if self.can_serve(s.trial)]
        return shortlist.eligible(servable, self.plan, self.shortlist_rank)

    def live(self, scored_trials: Sequence[ScoredTrial]) -> ScoredTrial | None:
        return next((s for s in scored_trials if s.trial.candidate == self.plan.incumbent), None)


def flaw_of(ours: Sequence[Trial], theirs: Sequence[Trial]) -> str | None:
    """Says how a candidate did less of the work. Each side is a trial, and then its rounds.

    Only all together may have enough replies to tell, but an old trial may hide what is new.
    """
    return drawbacks.flaw(ours, theirs) or drawbacks.flaw(ours[1:], theirs[1:] or theirs)


def same_workers(plan: Plan, *trials: Trial) -> bool:
    spaces = [plan.sweep.spaces[trial.candidate.space] for trial in trials]
    return len({(space.queue, space.hardware) for space in spaces}) == 1


def decide(evidence: Evidence) -> Selection:
    """Returns the verdict. If that is `confirm`, ask again with the confirmation added."""
    sweep = evidence.plan.sweep
    # Without this run's rounds, so that the challengers keep their order during the rounds.
    scored_trials = rank(evidence.trials, sweep, evidence.earlier_repeats)
    contenders = evidence.contenders(scored_trials)
    if not contenders and (reason := _only_built(evidence.trials)):
        return Selection(verdict="keep", reason=reason)
    live = evidence.live(scored_trials)
    contenders, concerns = _past_concerns(evidence, contenders, live)
    ahead = itertools.takewhile(lambda s: s not in contenders[:1] and s.score, scored_trials)
    flawed = [
        f"{s.trial.label} cannot win: {evidence.flaws[s.trial.number]}."
        for s in ahead
        if s.trial.number in evidence.flaws
    ][:_MOST_NAMED]
    if not contenders:
        reason = " ".join(flawed) or _why_no_winner(evidence, scored_trials)
        return Selection(verdict="no_winner", reason=reason)
    selection = _among(evidence, contenders, live)
    is_unforced = any(s.trial.stopped_normally for s in (contenders[0], live) if s)
    caveats = ["Replies were measured with normal stopping."] if is_unforced else []
    reason = " ".join([*flawed, *concerns[:_MOST_NAMED], selection.reason, *caveats])
    return selection.model_copy(update={"reason": reason})


def _past_concerns(
    evidence: Evidence, contenders: list[ScoredTrial], live: ScoredTrial | None
) -> tuple[list[ScoredTrial], list[str]]:
    """Leaders that would wait for a person give way to one that would not, if it too is a gain."""
    sweep, passed_over = evidence.plan.sweep, list[str]()
    to_beat = live.score if live else None
    for place, scored in enumerate(contenders):
        lead = _lead(evidence.plan, scored, to_beat)
        if scored is live or (lead is not None and lead <= sweep.promote.min_gain):
            break
        if (concern := evidence.concern(scored.trial)) is None:
            return contenders[place:], passed_over
        passed_over.append(f"{scored.trial.label} is passed over: {concern}.")
    return contenders, []


def _among(
    evidence: Evidence, contenders: Sequence[ScoredTrial], live: ScoredTrial | None
) -> Selection:
    sweep = evidence.plan.sweep
    if evidence.champion is None and sweep.baseline is None:
        return _without_comparison(
            evidence, contenders, "{} is the best, and there is no champion yet.".format
        )
    if live is None or not live.is_known:
        why = f": {live.why_not}".rstrip(".") if live else ""
        doubt = f"this run has no trusted measurement of {evidence.title}{why}"
        return _without_comparison(evidence, contenders, "{} is the best.".format, doubt)
    return _challenge(evidence, contenders, live)


def _without_comparison(
    evidence: Evidence,
    contenders: Sequence[ScoredTrial],
    claim: Callable[[str], str],
    doubt: str | None = None,
) -> Selection:
    """Picks a winner with no champion to beat. An old leader must still show that it works."""
    plan, lost = evidence.plan, dict[int, str]()
    for leader in contenders:
        trial = leader.trial
        reason = " ".join([*lost.values(), claim(trial.label)])
        confirmation = evidence.confirmations.get(trial.number)
        can_play = evidence.has_chances_after(lost) and same_workers(
            plan, trial, contenders[0].trial
        )
        is_only_proposed = doubt or plan.sweep.promote.mode == "propose"
        if confirmation and confirmation.result == "loses":
            lost[trial.number] = f"{trial.label} led, but {confirmation.why}."
        elif trial.cut_short and not confirmation:  # It might fail at a load that it has never had.
            if can_play:
                return Selection(verdict="confirm", winner=trial.number, reason=reason)
        elif confirmation or trial.number not in evidence.reused:
            return _change(evidence, leader, reason, doubt=doubt)
        elif not evidence.needs_the_gate(trial) and (is_only_proposed or not can_play):
            return _change(evidence, leader, reason, doubt=doubt or _OLD_FIGURES)
        elif can_play:
            return Selection(verdict="confirm", winner=trial.number, reason=reason)
        else:
            break
    return Selection(verdict="no_winner", reason=" ".join(lost.values()))


def _challengers(
    evidence: Evidence, contenders: Sequence[ScoredTrial], live: ScoredTrial
) -> list[ScoredTrial]:
    """Those that get rounds, best first, and all on the workers of the first."""
    plan, found = evidence.plan, list[ScoredTrial]()
    for scored in contenders:
        lead, so_far = _lead(plan, scored, live.score), evidence.earlier.get(scored.trial.number)
        if scored is live or (found and not same_workers(plan, scored.trial, found[0].trial)):
            continue
        if earlier_rounds.gets_rounds(lead, so_far, plan.sweep.promote.min_gain):
            found.append(scored)
    # Rounds move the champion's score, which must not hide the ruling on one that has played.
    return sorted(found, key=lambda scored: scored.trial.number not in evidence.confirmations)


def _lead(plan: Plan, scored: ScoredTrial, to_beat: float | None) -> float | None:
    return gain(scored.score, to_beat, plan.sweep.goal) if scored.score and to_beat else None


def _challenge(
    evidence: Evidence, contenders: Sequence[ScoredTrial], live: ScoredTrial
) -> Selection:
    """Tries the challengers against what is live, best first. The leader may have been lucky."""
    plan, needed = evidence.plan, evidence.plan.sweep.promote.min_gain
    live_name, to_beat = f"{evidence.title} ({live.trial.label})", live.score
    reasons: dict[int, str] = {}
    margin = None
    for challenger in _challengers(evidence, contenders, live):
        if not evidence.has_chances_after(reasons):
            break
        name, number = challenger.trial.label, challenger.trial.number
        lead, so_far = _lead(plan, challenger, to_beat), evidence.earlier.get(number)
        leads = lead is None or lead > needed
        claim = f"{name} {'leads' if leads else 'may be better than'} {live_name}."
        if (confirmation := evidence.confirmations.get(number)) is None:
            if not earlier_rounds.gets_rounds(lead, so_far, needed):
                continue
            return Selection(
                verdict="confirm", winner=number, rival=live.trial.number, gain=lead, reason=claim
            )
        if confirmation.result == "wins":
            reason = f"{name} beats {live_name}: {confirmation.why}."
            return _change(evidence, challenger, reason, confirmation.gain)
        if confirmation.result == "unopposed":
            return _change(evidence, challenger, claim, lead, confirmation.why)
        reasons[number] = (
            f"{name} {'challenged' if so_far else 'led'} {live_name}, but {confirmation.why}."
        )
        margin = confirmation.gain
        (pooled,) = rank([live.trial], plan.sweep, [*evidence.earlier_repeats, *evidence.repeats])
        to_beat = pooled.score or to_beat
    if not reasons:
        return _unchallenged(evidence, contenders[0], live)
    return _keep(evidence, live, " ".join(reasons.values()), margin)


def _unchallenged(evidence: Evidence, leader: ScoredTrial, live: ScoredTrial) -> Selection:
    name, needed = leader.trial.label, evidence.plan.sweep.promote.min_gain
    if leader is live:
        return _keep(evidence, live, f"{name}, {evidence.title}, is still the best.")
    lead, why = _lead(evidence.plan, leader, live.score), f"and min_gain asks for over {needed:.1%}"
    if (lead or 0) > needed:
        why = f"but {earlier_rounds.describe(evidence.earlier[leader.trial.number])}"
    reason = f"{name} leads {evidence.title} ({live.trial.label}) by {lead:.1%}, {why}."
    return _keep(evidence, live, reason, lead)


def _keep(evidence: Evidence, live: ScoredTrial, reason: str, by: float | None = None) -> Selection:
    repeats = [*evidence.earlier_repeats, *evidence.repeats]
    (live,) = rank([live.trial], evidence.plan.sweep, repeats)
    if live.score and evidence.plan.is_new_model and evidence.can_serve(live.trial):
        claim = f"The options of {evidence.title} ({{}}) suit the new model."
        return _without_comparison(evidence, [live], claim.format)
    if live.why_not:
        reason += f" Mind that {evidence.title} now breaks the limits: {live.why_not}."
    pooled = rank(evidence.trials, evidence.plan.sweep, repeats)
    best = next(iter(evidence.contenders(pooled)), None)
    if best is None:
        return Selection(verdict="no_winner", reason=reason)
    return Selection(verdict="keep", winner=best.trial.number, gain=by, reason=reason)


def _change(
    evidence: Evidence,
    to: ScoredTrial,
    reason: str,
    by: float | None = None,
    doubt: str | None = None,
) -> Selection:
    if evidence.plan.holds(to.trial.candidate):
        reason = f"{to.trial.label} was rolled back on this model, and is held."
        return Selection(verdict="keep", winner=to.trial.number, reason=reason)
    doubt = doubt or evidence.needs_approval(evidence, to.trial)
    if (confirmation := evidence.confirmations.get(to.trial.number)) and confirmation.run:
        reason += f" It was confirmed in run {confirmation.run}."
        doubt = doubt or _OLD_FIGURES
    return Selection(
        verdict="propose" if doubt else "promote",
        winner=to.trial.number,
        gain=by,
        reason=f"{reason} It needs approval: {doubt}." if doubt else reason,
    )


def _only_built(trials: Sequence[Trial]) -> str | None:
    """Says that the run only built engines, if so. Such a run succeeds without a winner."""
    if not trials or any(trial.status != "built" for trial in trials):
        return None
    why = f" {trials[0].label}: {trials[0].reason}" if trials[0].reason else ""
    return f"Every trial built its engine and none served it, so there is nothing to promote.{why}"


def _why_no_winner(evidence: Evidence, scored_trials: Sequence[ScoredTrial]) -> str:
    if not scored_trials:
        return "No trial finished."
    first = next((s for s in scored_trials if s.trial.status != "built"), scored_trials[0])
    if first.score is not None:
        why = f"The best is {first.trial.label}, and {evidence.objection(first.trial)}."
        return f"The sweep's servers can serve none of the candidates that met the goal. {why}"
    if first.levels:
        miss = f"{first.trial.label}: {first.why_not}"
        return f"No candidate met the limits. The nearest miss is {miss}."
    return f"No trial gave a result that can be ranked. {first.trial.label}: {first.why_not}"
