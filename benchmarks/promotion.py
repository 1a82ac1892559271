"""How often the confirmation errs and what it costs, in a seeded simulation. Nothing is measured.

There are one champion and 19 rivals, whose scores carry independent normal noise. The product's own
code, with its default settings, says who gets rounds, learns the noise, rules and adds rounds up.
"""

import itertools
import random
import statistics
from collections import deque
from dataclasses import dataclass, field

from enginesweep.core.config.goal import Goal
from enginesweep.core.config.promote import Promote
from enginesweep.core.config.search import Search
from enginesweep.core.records.decisions import RoundsSoFar
from enginesweep.selection import earlier_rounds, paired_test
from enginesweep.selection.noise import recent

CANDIDATES = 20
GOAL, SETTINGS, SEARCH = Goal(), Promote(), Search()
SECOND_LOOKS_A_NIGHT = 2


@dataclass(frozen=True)
class Tally:
    promoted: float
    """The share of nights."""
    without_confirmation: float
    rounds: float
    """A night, on average."""


@dataclass
class Sweep:
    """What a sweep's store holds. Candidate 0 is the champion, and 1 has the true gain."""

    generator: random.Random
    true_gain: float
    noise: float
    candidates: int = CANDIDATES
    scores: dict[int, list[float]] = field(default_factory=dict)
    """Of each candidate's newest trial, and then of its rounds."""
    pairs: dict[int, RoundsSoFar | None] = field(default_factory=dict)
    history: deque[tuple[float | None, ...]] = field(default_factory=lambda: deque(maxlen=40))
    """The scores of each side of the past confirmations, newest first."""
    tried_tonight: list[int] = field(default_factory=list)
    rounds: int = 0

    def measure(self, candidate: int) -> float:
        truth = 1 + self.true_gain * (candidate == 1)
        return truth * max(self.generator.gauss(1, self.noise), 0.01)

    def lead(self, candidate: int, *, in_rounds: bool = False) -> float:
        own = self.scores[candidate][in_rounds:] or self.scores[candidate]
        return statistics.geometric_mean(own) / statistics.geometric_mean(self.scores[0]) - 1

    def run_trials(self, candidates: list[int]) -> None:
        self.tried_tonight = candidates
        self.scores |= {candidate: [self.measure(candidate)] for candidate in candidates}
        for rival, so_far in self.pairs.items():
            if so_far and (rival in candidates or 0 in candidates):
                lead = self.lead(rival, in_rounds=True)
                self.pairs[rival] = earlier_rounds.after_a_change(
                    so_far, lead, SETTINGS.min_gain, may_reopen=rival in candidates
                )

    def gets_rounds(self, rival: int) -> bool:
        so_far = self.pairs.get(rival)
        return earlier_rounds.gets_rounds(self.lead(rival), so_far, SETTINGS.min_gain)

    def confirm(self) -> int | None:
        """Plays a night's rounds, and returns the rival that goes live."""
        noise = recent(self.history)
        rivals = sorted(filter(self.gets_rounds, range(1, self.candidates)), key=self.lead)[::-1]
        # A challenger's rounds move the champion's score, so the next is asked about again.
        in_turn = itertools.islice(filter(self.gets_rounds, rivals), paired_test.MAX_CHALLENGERS)
        for place, rival in enumerate(in_turn):
            before, trials = self.pairs.get(rival), (self.scores[rival][0], self.scores[0][0])
            is_first = place == 0 and rival in self.tried_tonight
            known = paired_test.Known(trials, noise, before.log_gains if before else (), is_first)
            rounds: list[paired_test.Round] = []
            ruling = None
            while ruling is None:
                for side in (rival, 0):
                    self.scores[side].append(self.measure(side))
                rounds.append((self.scores[rival][-1], self.scores[0][-1]))
                ruling = paired_test.rule(
                    rounds, GOAL, SETTINGS.min_gain, SETTINGS.max_rounds, known
                )
            self.rounds += len(rounds)
            self.history.extendleft(zip(*rounds, strict=True))
            self.pairs[rival] = earlier_rounds.added_up(
                rounds, GOAL, SETTINGS.min_gain, known, ruling
            )
            if ruling.result == "wins":
                return rival
        return None


def simulate(
    true_gain: float,
    noise: float,
    nights: int = 1000,
    seed: int = 0,
    *,
    history: float | None = 1,
    candidates: int = CANDIDATES,
) -> Tally:
    """Plays nights that each have new candidates. One is `true_gain` better than the champion.

    Before each, the store has the rounds of other nights, whose noise was `history` times this
    one's. With None, each is a first run.
    """
    generator, everyone = random.Random(seed), list(range(candidates))
    past = Sweep(generator, 0, noise * (history or 0))
    # With a true gain, promoting some other rival does not count as finding it.
    sought = [1] if true_gain else everyone[1:]
    promoted = led = played = 0
    for night in range(nights):
        for _ in range((1 if night else 10) if history else 0):
            past.pairs.clear()
            past.run_trials(list(range(CANDIDATES)))
            past.confirm()
        sweep = Sweep(generator, true_gain, noise, candidates, history=past.history.copy())
        sweep.run_trials(everyone)
        leader = max(everyone, key=lambda candidate: sweep.scores[candidate][0])
        led += leader in sought and sweep.gets_rounds(leader)
        promoted += sweep.confirm() in sought
        played += sweep.rounds
    return Tally(promoted / nights, led / nights, played / nights)


@dataclass(frozen=True)
class Life:
    """The nights of one sweep, until its first promotion."""

    rounds: list[int]
    """Of each night."""
    winner: int | None


def live(true_gain: float, noise: float, nights: int, seed: int) -> Life:
    """Plays one sweep from its first run. Trials are reused until a second look is due."""
    sweep, rounds = Sweep(random.Random(seed), true_gain, noise), list[int]()
    lasts = dict.fromkeys(range(1, CANDIDATES), SEARCH.max_age_days)
    due = dict(lasts)
    for night in range(nights):
        old = [rival for rival in due if due[rival] <= night][:SECOND_LOOKS_A_NIGHT]
        for rival in old:
            lasts[rival] = min(2 * lasts[rival], 16 * SEARCH.max_age_days)
            due[rival] = night + lasts[rival]
        champion = [] if night % SEARCH.champion_max_age_days else [0]
        sweep.run_trials(old + champion if night else list(range(CANDIDATES)))
        sweep.rounds = 0
        winner = sweep.confirm()
        rounds.append(sweep.rounds)
        if winner:
            return Life(rounds, winner)
    return Life(rounds, None)


def _nights(count: int = 4000) -> None:
    print(f"Simulated: {count:,} nights of {CANDIDATES} new candidates")
    print("noise  history  true gain  promoted  without confirmation  rounds a night")
    for noise, history, true_gain in [
        *[(0.05, 1, true_gain) for true_gain in (0, 0.1, 0.2)],
        (0.15, 1 / 3, 0),
        (0.05, 1 / 3, 0),
        (0.1, 1 / 2, 0),
        *[(0.05, None, true_gain) for true_gain in (0, 0.1, 0.2)],
        (0.01, None, 0),
        (0.01, None, 0.05),
        (0.15, None, 0),
    ]:
        tally = simulate(true_gain, noise, count, history=history)
        said = f"{noise * history:.1%}" if history else "none"
        print(
            f"{noise:5.0%}  {said:>7}  {true_gain:9.0%}  {tally.promoted:8.1%}  "
            f"{tally.without_confirmation:20.1%}  {tally.rounds:14.1f}"
        )


def _first_runs(count: int = 1000) -> None:
    print(f"\nSimulated: rounds of {count:,} first runs with one rival, and the share promoted")
    gains = (0.1, 0.2, 0.5, 2)
    print("noise" + "".join(f"{f'gain {true_gain:.0%}':>13}" for true_gain in gains))
    for noise in (0.01, 0.03, 0.05):
        tallies = (simulate(g, noise, count, history=None, candidates=2) for g in gains)
        print(f"{noise:5.0%}" + "".join(f"{t.rounds:7.1f}{t.promoted:6.0%}" for t in tallies))


def _months(count: int = 500, ends: tuple[int, ...] = (30, 90, 180)) -> None:
    print(f"\nSimulated: {count} sweeps that reuse their trials. Promoted by then, rounds a night")
    print("noise  true gain" + "".join(f"{f'night {end}':>14}" for end in ends))
    for noise, true_gain in [(0.05, 0), (0.05, 0.05), (0.02, 0), (0.02, 0.05), (0.15, 0)]:
        lives = [live(true_gain, noise, ends[-1], seed) for seed in range(count)]
        found = [life for life in lives if life.winner and (life.winner == 1 or not true_gain)]
        cells = []
        for start, end in itertools.pairwise((0, *ends)):
            rounds = [played for life in lives for played in life.rounds[start:end]]
            share = sum(len(life.rounds) <= end for life in found) / count
            cells.append(f"{share:9.1%}{statistics.fmean(rounds or [0]):5.1f}")
        print(f"{noise:5.0%}  {true_gain:9.0%}" + "".join(cells))


if __name__ == "__main__":
    _nights()
    _first_runs()
    _months()
