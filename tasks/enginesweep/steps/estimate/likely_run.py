"""Predicts which trials a run makes, and which candidates it confirms."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from enginesweep.core.config.space import Candidate
from enginesweep.core.records.decisions import RoundsSoFar
from enginesweep.core.records.run import Plan, Trial
from enginesweep.search import STRATEGIES
from enginesweep.search.heuristic.strategy import MIN_RESULTS
from enginesweep.search.interface import Converged
from enginesweep.search.prediction import Forecast
from enginesweep.selection.earlier_rounds import gets_rounds
from enginesweep.selection.paired_test import FEWEST_ROUNDS
from enginesweep.selection.ranking import ScoredTrial, gain, rank
from enginesweep.steps.candidates import order
from enginesweep.steps.estimate.earlier_runs import EarlierRuns
from enginesweep.steps.reuse import earlier_trials

_USUAL_TRIALS = 5
"""The trials after which `heuristic` usually stops, in a space of a few options."""
_FEW_OPTIONS = 3
_TRIALS_AN_OPTION = 0.75
_LONG_SEARCH = 2.5
_LONG_CONFIRMATION = 3


class Case(IntEnum):
    """An estimate has three: a short and quick run, the expected one, and a long and slow one."""

    LOW = -1
    EXPECTED = 0
    HIGH = 1


class Duel(NamedTuple):
    """A confirmation."""

    sides: Sequence[Candidate] = ()
    rounds: int = 0
    has_gate: bool = False
    """Whether the challenger is a reused result, which passes the quality gate again."""


@dataclass(frozen=True)
class LikelyRun:
    plan: Plan
    listed: Sequence[Candidate]
    """The viable candidates, each queue's in the order of trying."""
    earlier: EarlierRuns
    forecasts: Mapping[str, Forecast]
    reused: Sequence[Trial]
    trials: Mapping[Case, Sequence[Candidate]]
    """In the order of trying, and before any budget ends the search."""

    def _known(self, tried: Sequence[Candidate]) -> tuple[list[Trial], list[Candidate]]:
        """Returns the results that the run is likely to rank, and the candidates without one."""
        keys = {candidate.key for candidate in tried}
        last = [old.trial for old in earlier_trials.newest(self.earlier.found)]
        known = [trial for trial in last if trial.candidate.key in keys]
        measured = {trial.candidate.key for trial in known}
        known += [trial for trial in self.reused if trial.candidate.key not in keys]
        return known, [candidate for candidate in tried if candidate.key not in measured]

    def _so_far(self, challenger: Trial, live: Trial) -> RoundsSoFar | None:
        """The rounds that these very trials have played under today's goal."""
        runs = (past for past in self.earlier.past if past.plan.sweep.goal == self.plan.sweep.goal)
        pairs = (so_far for past in runs for so_far in past.pairs)
        times = challenger.started_at, live.started_at
        return next((so_far for so_far in pairs if so_far.trials_started_at == times), None)

    def _challenger(
        self, scored: Sequence[ScoredTrial], tried: Sequence[Candidate]
    ) -> Candidate | None:
        """The best known result that would get rounds against what is live."""
        sweep = self.plan.sweep
        live = next((one for one in scored if one.trial.candidate == self.plan.incumbent), None)
        for one in (other for other in scored if other is not live):
            lead = so_far = None
            if live and live.score and one.score:
                lead = gain(one.score, live.score, sweep.goal)
                so_far = (
                    None if one.trial.candidate in tried else self._so_far(one.trial, live.trial)
                )
            if gets_rounds(lead, so_far, sweep.promote.min_gain):
                return one.trial.candidate
        return None

    def duel(self, tried: Sequence[Candidate], case: Case) -> Duel:
        """Returns the confirmation that is likely to follow these trials."""
        sweep, live = self.plan.sweep, self.plan.incumbent
        known, unknown = self._known(tried)
        repeats = [r for part in self.earlier.inheritances for o in part.reused for r in o.repeats]
        scored = [one for one in rank(known, sweep, repeats) if one.score]
        leader = scored[0].trial.candidate if scored else None
        is_reused = leader is not None and leader not in tried
        if live is None:
            is_due = is_reused and (sweep.quality or sweep.promote.mode != "propose")
            return Duel([leader], 1, bool(sweep.quality)) if leader and is_due else Duel()

        # What has been measured before may still come out ahead by chance.
        contenders = [c for c in (tried if case is Case.HIGH else unknown) if c != live]
        if challenger := self._challenger(scored, tried):
            is_reused = challenger not in tried
        elif contenders and case is not Case.LOW:
            challenger, is_reused = max(contenders, key=self._promise), False
        else:
            return Duel()
        has_gate = is_reused and bool(sweep.quality)
        has_won = is_reused and any(again.candidate == challenger for again in repeats)
        is_proposed = has_won and live not in tried and sweep.promote.mode != "apply"
        if is_proposed and case is not Case.HIGH:
            return Duel([challenger], int(has_gate), has_gate)  # The proposal is only repeated.
        spaces = [sweep.spaces[one.space] for one in (challenger, live)]
        is_present = len({(space.queue, space.hardware) for space in spaces}) == 1
        most = min(_LONG_CONFIRMATION * FEWEST_ROUNDS, sweep.promote.max_rounds)
        rounds = most if case is Case.HIGH else FEWEST_ROUNDS
        return Duel([challenger, live] if is_present else [challenger], rounds, has_gate)

    def _promise(self, candidate: Candidate) -> float:
        forecast = self.forecasts.get(candidate.key)
        return forecast.promise if forecast else -math.inf


def _usual_trials(plan: Plan, queue: str, earlier: EarlierRuns) -> int:
    """How many trials `heuristic` needs from scratch. Earlier runs of the same spaces tell."""
    own = [space for space in plan.sweep.spaces if space.queue == queue]
    needed = [0]
    for past in earlier.past:
        sweep, search = past.plan.sweep, past.plan.sweep.search
        is_free = search.stop_early and not (search.max_device_hours or search.max_usd)
        if is_free and search.strategy == "heuristic" and sweep.spaces == plan.sweep.spaces:
            count = sum(sweep.spaces[trial.candidate.space].queue == queue for trial in past.trials)
            needed += [count] if MIN_RESULTS <= count < past.plan.slots.get(queue, 0) else []
    options = max(len(space.swept) for space in own) + (len(own) > 1)
    return max(needed) or _USUAL_TRIALS + round(_TRIALS_AN_OPTION * max(options - _FEW_OPTIONS, 0))


def _has_converged(plan: Plan, queue: str, reused: Sequence[Trial], hints: Sequence[Trial]) -> bool:
    """Asks the strategy what the run's first slot will ask it."""
    state = replace(
        order.initial_state(plan, queue),
        picked=[trial.candidate for trial in reused],
        history=lambda: reused,
        stale=hints,
        may_stop=True,
    )
    try:
        next(STRATEGIES["heuristic"](state), None)
    except Converged:
        return True
    return False


def _on_queue(
    plan: Plan, queue: str, listed: Sequence[Candidate], earlier: EarlierRuns
) -> dict[Case, list[Candidate]]:
    sweep, slots, parts = plan.sweep, plan.slots[queue], earlier.inheritances

    def is_here(candidate: Candidate) -> bool:
        return sweep.spaces[candidate.space].queue == queue

    reused = [old.trial for part in parts for old in part.reused]
    taken = {trial.candidate.key for trial in reused}
    own = list(filter(is_here, listed))
    new = [candidate for candidate in own if candidate.key not in taken]
    # The list stops at a thousand, and those that it lacks are taken to be like its last.
    new += new[-1:] * (slots - len(own))
    due = [old.trial.candidate for part in parts for old in part.reused if old.second_look]
    second_looks = list(filter(is_here, due))[: sweep.search.max_second_looks]
    counts = dict.fromkeys(Case, slots)
    if sweep.search.strategy == "heuristic" and sweep.search.stop_early and new:
        first = [candidate for candidate in order.first(plan, queue) if candidate in new]
        usual, had = _usual_trials(plan, queue, earlier), sum(is_here(t.candidate) for t in reused)
        left = max(usual - had, 1)
        counts = {
            Case.LOW: max(MIN_RESULTS - had, 1),
            Case.EXPECTED: left,
            Case.HIGH: math.ceil(_LONG_SEARCH * max(left, 2)),
        }
        hints = [trial for part in parts for trial in (*part.unsettled, *part.stale)]
        if had >= MIN_RESULTS and _has_converged(plan, queue, reused, hints):
            # A result that is measured again may change its mind.
            counts = {Case.LOW: 0, Case.EXPECTED: 0, Case.HIGH: 2 * bool(first or second_looks)}
        counts = {case: max(count, len(first)) for case, count in counts.items()}
    return {case: [*new[:count], *second_looks][:slots] for case, count in counts.items()}


def predict(
    plan: Plan, listed: Sequence[Candidate], forecasts: Mapping[str, Forecast], earlier: EarlierRuns
) -> LikelyRun:
    queues = [_on_queue(plan, queue, listed, earlier) for queue in plan.slots]
    trials = {
        case: [
            one for turn in itertools.zip_longest(*(q[case] for q in queues)) for one in turn if one
        ]
        for case in Case
    }
    reused = [old.trial for part in earlier.inheritances for old in part.reused]
    return LikelyRun(plan, listed, earlier, forecasts, reused, trials)
