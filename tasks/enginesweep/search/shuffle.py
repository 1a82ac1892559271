"""`random`: every candidate, in an order that the seed decides."""

import random
from collections.abc import Iterator

from enginesweep.core.config.space import Candidate, Space
from enginesweep.search.interface import SearchState, in_turn


def shuffled(state: SearchState) -> Iterator[Candidate]:
    seed = state.sweep.search.seed
    return in_turn(draw(position, space, seed) for position, space in state.spaces())


def draw(position: int, space: Space, seed: int) -> Iterator[Candidate]:
    """Yields a space's candidates by a Fisher-Yates shuffle, which stores only its swaps."""
    generator = random.Random(f"{seed}/{position}")
    size = space.size
    moved: dict[int, int] = {}
    for drawn in range(size):
        chosen = generator.randrange(drawn, size)
        index = moved.get(chosen, chosen)
        moved[chosen] = moved.pop(drawn, drawn)
        yield Candidate.of(position, space, space.point(index))
