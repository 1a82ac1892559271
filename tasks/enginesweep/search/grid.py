"""`grid`: every candidate, in the order in which the file lists the values."""

from collections.abc import Iterator

from enginesweep.core.config.space import Candidate, Space
from enginesweep.search.interface import SearchState, in_turn


def grid(state: SearchState) -> Iterator[Candidate]:
    return in_turn(_walk(position, space) for position, space in state.spaces())


def _walk(position: int, space: Space) -> Iterator[Candidate]:
    for index in range(space.size):
        yield Candidate.of(position, space, space.point(index))
