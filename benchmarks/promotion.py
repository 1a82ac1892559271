"""How often the confirmation errs, in a seeded simulation. No figure here is measured.

Each night has one champion and 19 rivals, whose scores carry independent normal noise. The night's
challengers go through the product's own test, with the default settings.
"""

import random
import statistics
from dataclasses import dataclass

from enginesweep.core.config.goal import Goal
from enginesweep.core.config.promote import Promote
from enginesweep.selection import paired_test

CANDIDATES = 20


@dataclass(frozen=True)
class Tally:
    promoted: float
    """The share of nights."""
    without_confirmation: float
    rounds: float
    """A night, on average."""


def simulate(true_gain: float, noise: float, nights: int = 1000, seed: int = 0) -> Tally:
    """One rival is `true_gain` better than the champion, and the others are its equals."""
    generator, settings = random.Random(seed), Promote()
    truth = [1, 1 + true_gain, *[1] * (CANDIDATES - 2)]

    def measure(candidate: int) -> float:
        return truth[candidate] * generator.gauss(1, noise)

    promoted = led = played = 0
    for _ in range(nights):
        scores = [measure(candidate) for candidate in range(CANDIDATES)]
        order = sorted(range(CANDIDATES), key=lambda candidate: -scores[candidate])
        # With a true gain, promoting some other rival does not count as finding it.
        sought = [1] if true_gain else range(1, CANDIDATES)
        led += order[0] in sought and scores[order[0]] / scores[0] - 1 > settings.min_gain
        champion = [scores[0]]
        for challenger in order[: paired_test.MAX_CHALLENGERS]:
            lead = scores[challenger] / statistics.geometric_mean(champion) - 1
            if challenger == 0 or lead <= settings.min_gain:
                break
            rounds: list[paired_test.Round] = []
            ruling = None
            while ruling is None:
                champion.append(measure(0))
                rounds.append((measure(challenger), champion[-1]))
                ruling = paired_test.rule(rounds, Goal(), settings.min_gain, settings.max_rounds)
            played += len(rounds)
            if ruling.result == "wins":
                promoted += challenger in sought
                break
    return Tally(promoted / nights, led / nights, played / nights)


if __name__ == "__main__":
    print("Simulated: 1,000 nights of 20 candidates")
    print("noise  true gain  promoted  without confirmation  rounds a night")
    for noise, true_gain in [
        (0.05, 0),
        (0.05, 0.1),
        (0.05, 0.2),
        (0.01, 0),
        (0.01, 0.05),
        (0.15, 0),
    ]:
        tally = simulate(true_gain, noise)
        print(
            f"{noise:5.0%}  {true_gain:9.0%}  {tally.promoted:8.1%}  "
            f"{tally.without_confirmation:20.1%}  {tally.rounds:14.1f}"
        )
