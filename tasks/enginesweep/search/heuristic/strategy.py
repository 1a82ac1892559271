"""Ranks candidates by expected gain for their cost, and says when no gain is left to expect."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from enginesweep.core.config.space import Candidate
from enginesweep.core.plural import counted
from enginesweep.core.records.run import Trial
from enginesweep.search.heuristic import cost, evidence, pool
from enginesweep.search.heuristic.belief import Belief
from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.failures import SuccessChance
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.roofline import Constants, Floats
from enginesweep.search.interface import Converged, SearchState
from enginesweep.search.merit import merit
from enginesweep.search.shuffle import shuffled

CONSTANTS = Constants()
STOP_BELOW = 0.05
"""The chance that any untried candidate beats the leader by `min_gain`."""
MIN_RESULTS = 3
"""Fewer cannot show whether the model is any good here."""
COST_WEIGHT = 0.5
"""The power of the cost. Below 1, for a cheap trial that settles little is followed by more."""
NEAR = 0.05
"""A result that ends this far below the best counts for a third of its gain."""
_DRAWS = 512
_SHORTLIST_POINTS = 640
_SHORTLIST = 160
_MAX_REFUSALS = 4000
_MISSED = -100.0
"""Below every real merit. A miss is that less its excess, so that the nearest is still the best."""


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def heuristic(state: SearchState, constants: Constants = CONSTANTS) -> Iterator[Candidate]:
    seen = {candidate.key for candidate in state.picked}
    # The matrices are small, so more threads would only spin, on cores that trials measure with.
    with _thread_pools().limit(limits=1):
        ranked = _Search(state, constants).ranked() if state.spaces() else iter(())
    for candidate in itertools.chain(ranked, shuffled(state)):
        if candidate.key not in seen:
            seen.add(candidate.key)
            yield candidate


class _Search:
    def __init__(self, state: SearchState, constants: Constants) -> None:
        self.state, stale = state, state.stale
        self.trials = trials = state.history()
        candidates = [trial.candidate for trial in (*trials, *stale)]
        self.layout = layout = Layout(state, [*candidates, *state.picked])
        self.belief = Belief(layout, evidence.gather(layout, trials, stale), constants)
        self.chances = SuccessChance(layout, trials, stale)
        self.generator = np.random.default_rng([state.sweep.search.seed % 2**64, len(state.picked)])
        self.best_first = sorted(trials, key=lambda trial: -merit(layout.sweep, trial))
        scored = (t for t in self.best_first if merit(layout.sweep, t) > -math.inf)
        self.leader: Trial | None = next(filter(state.can_win, scored), None)

    def ranked(self) -> Iterator[Candidate]:
        state, layout = self.state, self.layout
        tried = layout.rows([trial.candidate for trial in (*self.best_first, *state.stale)])
        positions = [position for position, _ in state.spaces()]
        rows = pool.promising(layout, positions, self._promise, tried, self.generator)
        shortlist = self._shortlist(rows)
        return itertools.chain(shortlist and self._by_gain(shortlist), map(layout.candidate, rows))

    def _promise(self, rows: Ints) -> Floats:
        layout, belief = self.layout, self.belief
        merits, excess = evidence.judge(layout, rows, belief.metrics, belief.rough_figures(rows))
        for metric, over in excess.items():
            # The time to the first token is the hardest to predict, so it gets more slack.
            slope, slack = (1.5, 0.2) if evidence.family(metric) == "ttft" else (4, 0.05)
            merits = merits - slope * np.maximum(over - slack, 0)
        hope = belief.novelty(rows) + 0.3 * np.log(self.chances.of_success(rows))
        return evidence.over_levels(layout, merits) + hope

    def _shortlist(self, rows: Ints) -> list[Candidate]:
        """The most promising, and the best few of each space, which a large one would crowd out."""
        state, levels = self.state, len(self.layout.level_workloads)
        size = max(min(_SHORTLIST, _SHORTLIST_POINTS // levels), 16)
        seen = {candidate.key for candidate in state.picked}
        refusals = itertools.count()

        def admitted(among: Ints) -> Iterator[Candidate]:
            for candidate in map(self.layout.candidate, among):
                if candidate.key not in seen:
                    seen.add(candidate.key)
                    if state.admits(candidate):
                        yield candidate
                    elif next(refusals) >= _MAX_REFUSALS:
                        return

        found = list(itertools.islice(admitted(rows), size))
        for position, _ in state.spaces():
            missing = 2 - sum(candidate.space == position for candidate in found)
            found += itertools.islice(admitted(rows[rows[:, 0] == position]), max(missing, 0))
        return found

    def _outcomes(self, rows: Ints) -> Floats:
        """The merit of each row in each of many possible worlds."""
        layout, belief = self.layout, self.belief
        draws = belief.draws(rows, _DRAWS, self.generator)
        merits, excess = evidence.judge(layout, rows, belief.metrics, draws)
        worst = np.max([np.zeros_like(merits), *excess.values()], axis=0)
        found = evidence.over_levels(layout, np.where(worst > 0, -np.inf, merits))
        found = np.where(found > -np.inf, found, _MISSED + evidence.over_levels(layout, -worst))
        # Failures share their causes, so a world is kind to all risky candidates or to none.
        works = self.generator.random((len(found), 1)) < self.chances.of_success(rows)
        return np.where(works, found, 2 * _MISSED)

    def _by_gain(self, shortlist: Sequence[Candidate]) -> list[Candidate]:
        state, layout = self.state, self.layout
        finished = {trial.candidate.key for trial in self.trials}
        in_flight = [c for c in state.picked if c.key not in finished][-_SHORTLIST // 4 :]
        rows = layout.rows([*shortlist, *in_flight])
        outcomes, flying = np.hsplit(self._outcomes(rows), [len(shortlist)])
        lead = merit(layout.sweep, self.leader) if self.leader else 1.5 * _MISSED
        self._stop_if_converged(outcomes, lead)

        # What is in flight counts as had, so a slot goes where those trials would leave a gain.
        had = flying.max(axis=1, initial=lead)[:, None]
        best = outcomes.max(axis=1, keepdims=True)
        # A gain counts in full where it ends the search, and hardly where much better is left.
        step = (outcomes > had) * np.exp((outcomes - best) / NEAR)
        worth = np.clip((best - had) / NEAR, 0, 1)
        gain = (step * worth).mean(axis=0)
        duration = cost.durations(state, self.trials)
        costs = layout.devices(rows[: len(shortlist)]) * [duration(c) for c in shortlist]
        order = np.argsort(-gain / costs**COST_WEIGHT, kind="stable")
        return [shortlist[index] for index in order]

    def _stop_if_converged(self, outcomes: Floats, lead: float) -> None:
        state, sweep = self.state, self.state.sweep
        measured = [trial for trial in self.trials if trial.status == "ok"]
        queues = {sweep.spaces[trial.candidate.space].queue for trial in self.trials}
        is_informed = len(measured) >= MIN_RESULTS and state.queue in queues
        if not (state.may_stop and self.leader and is_informed):
            return
        chance = np.mean(outcomes.max(axis=1) > lead + math.log1p(sweep.promote.min_gain))
        if chance < STOP_BELOW:
            raise Converged(
                f"after {counted(len(self.trials), 'result')}, "
                "the chance that an untried candidate beats "
                f"{self.leader.label} by {sweep.promote.min_gain * 100:g}% is put at "
                f"{max(chance, 0.01):.0%} or less. 'search.stop_early: false' goes on."
            )
