"""Ranks candidates by expected gain for their cost, and says when no gain is left to expect."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from enginesweep.core.config.space import Candidate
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
STOP_BELOW = 0.15
"""The gain that a trial must promise, as a share of `min_gain`, if it costs as the leader's did."""
STOP_BELOW_IN_ALL = 0.5
"""The same for the best of all untried candidates. In a large space, many small chances add up."""
MIN_RESULTS = 2
"""One cannot show whether the model is any good here."""
_MOST_RESULTS_NEEDED = 9
COST_WEIGHT = 0.5
"""The power of the cost. Below 1, for a cheap trial that settles little is followed by more."""
NEAR = 0.05
"""A result that ends this far below the best counts for a third of its gain."""
_LEAST_MIN_GAIN = 0.01
_MOST_GAIN = 0.5
"""A draw counts for no more, since the model is linearised and overshoots far from the trials."""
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
        self.generator = np.random.default_rng([state.sweep.search.seed % 2**64, len(state.picked)])
        known = evidence.gather(layout, trials, stale)
        self.belief = Belief(layout, known, constants, self.generator)
        self.chances = SuccessChance(layout, trials, stale)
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
        figures = belief.figures(rows, is_rough=True)
        merits, excess = evidence.judge(layout, rows, belief.metrics, figures)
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

        found = list(itertools.islice(admitted(rows), size - size // 4 * bool(self.leader)))
        if self.leader and self.leader.candidate.space in dict(state.spaces()):
            # A value that has only lost along with another looks poor, and may yet be the best.
            near = pool.neighbours(self.layout, self.layout.rows([self.leader.candidate])[0])
            near = near[np.argsort(-self._promise(near))] if len(near) else near
            found += itertools.islice(admitted(near), size // 4)
        for position, _ in state.spaces():
            missing = 2 - sum(candidate.space == position for candidate in found)
            found += itertools.islice(admitted(rows[rows[:, 0] == position]), max(missing, 0))
        return found

    def _outcomes(self, rows: Ints) -> Floats:
        """The merit of each row in each of many possible worlds."""
        layout, belief = self.layout, self.belief
        points = layout.points(rows)
        # Rare large gains decide when to stop, so it draws as often as it can afford.
        count = _DRAWS * min(max(_SHORTLIST_POINTS // len(points), 1), 4)
        draws = belief.draws(points, count).reshape(count, len(rows), -1, len(belief.metrics))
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
        duration = cost.durations(state, self.trials)
        costs = layout.devices(rows[: len(shortlist)]) * [duration(c) for c in shortlist]
        self._stop_if_converged(outcomes - lead, costs)

        # What is in flight counts as had, so a slot goes where those trials would leave a gain.
        had = flying.max(axis=1, initial=lead)[:, None]
        best = outcomes.max(axis=1, keepdims=True)
        # A gain counts in full where it ends the search, and hardly where much better is left.
        step = (outcomes > had) * np.exp((outcomes - best) / NEAR)
        worth = np.clip((best - had) / NEAR, 0, 1)
        gain = (step * worth).mean(axis=0)
        order = np.argsort(-gain / costs**COST_WEIGHT, kind="stable")
        return [shortlist[index] for index in order]

    def _can_tell_options_apart(self) -> bool:
        """Tells whether there are more results than unknown effects.

        With fewer, a gain and a loss that came in the same trial look like no effect at all.
        Without a data sheet every effect is unknown, and one more result has to check them.
        """
        layout, places = self.layout, ("hardware", "program", "space")
        options = [trait for trait in layout.traits.values() if trait.name not in places]
        if all(map(layout.has_data_sheet, range(len(layout.spaces)))):
            needed = 1 + sum(t.unknowns for t in options if not (t.has_role or t.hunch.any()))
        else:
            needed = 2 + sum(trait.unknowns for trait in options)
        return len(self.trials) + len(self.state.stale) >= min(needed, _MOST_RESULTS_NEEDED)

    def _stop_if_converged(self, gains: Floats, costs: Floats) -> None:
        """Only true gains of `min_gain` count, so neither noise nor a plateau keeps it going."""
        state, sweep = self.state, self.state.sweep
        measured = [trial for trial in self.trials if trial.status == "ok"]
        queues = {sweep.spaces[trial.candidate.space].queue for trial in self.trials}
        is_informed = len(measured) >= MIN_RESULTS and state.queue in queues
        if not (state.may_stop and self.leader and is_informed and self._can_tell_options_apart()):
            return
        usual_cost = self.layout.devices(self.layout.rows([self.leader.candidate]))[0]
        least = max(sweep.promote.min_gain, _LEAST_MIN_GAIN)
        gains = np.minimum(gains, max(_MOST_GAIN, least)) * (gains > least)
        worth = gains / (costs / usual_cost) ** COST_WEIGHT / least
        if worth.mean(axis=0).max() < STOP_BELOW and worth.max(axis=1).mean() < STOP_BELOW_IN_ALL:
            raise Converged(
                f"after {len(self.trials)} results, no untried candidate is worth its trial: the "
                f"most that one is expected to gain on {self.leader.label} is "
                f"{max(gains.mean(axis=0).max(), 0.001):.1%}. 'search.stop_early: false' goes on."
            )
