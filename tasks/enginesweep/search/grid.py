"""`grid`: every candidate, in the order in which the file lists the values."""

from collections.abc import Iterator

from enginesweep.core.space import Candidate, Space
from enginesweep.search.interface import Situation, in_turn


def grid(situation: Situation) -> Iterator[Candidate]:
    return in_turn(_walk(position, space) for position, space in situation.spaces())


def _walk(position: int, space: Space) -> Iterator[Candidate]:
    for index in range(space.size):
        yield Candidate.of(position, space, space.point(index))
