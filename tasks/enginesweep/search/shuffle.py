"""`random`: every candidate, in an order that the seed decides."""

import random
from collections.abc import Iterator

from enginesweep.core.space import Candidate, Space
from enginesweep.search.interface import Situation, in_turn


def shuffled(situation: Situation) -> Iterator[Candidate]:
    seed = situation.sweep.search.seed
    return in_turn(draw(position, space, seed) for position, space in situation.spaces())


def draw(position: int, space: Space, seed: int) -> Iterator[Candidate]:
    """A Fisher-Yates shuffle that stores only its swaps, so memory grows with the draws alone."""
    generator = random.Random(f"{seed}/{position}")
    size = space.size
    moved: dict[int, int] = {}
    for drawn in range(size):
        chosen = generator.randrange(drawn, size)
        index = moved.get(chosen, chosen)
        moved[chosen] = moved.pop(drawn, drawn)
        yield Candidate.of(position, space, space.point(index))
