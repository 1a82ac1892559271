"""What a strategy sees, and what it promises."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from enginesweep.core.model import Model
from enginesweep.core.records import Trial
from enginesweep.core.space import Candidate, Space
from enginesweep.core.sweep import Sweep


@dataclass(frozen=True)
class Situation:
    sweep: Sweep
    model: Model
    queue: str
    """The queue of the slot that asks."""
    picked: Sequence[Candidate] = ()
    """Every candidate claimed so far, on any queue, finished or not."""
    history: Callable[[], Sequence[Trial]] = tuple
    """The finished trials. A function, so that only the strategies that learn pay for reading."""

    def spaces(self) -> list[tuple[int, Space]]:
        """The spaces that the slot can work on, each with its position in the sweep."""
        return [pair for pair in enumerate(self.sweep.spaces) if pair[1].queue == self.queue]


Strategy = Callable[[Situation], Iterator[Candidate]]
"""Yields candidates of the slot's queue, the most wanted first, each at most once.

It is pure: the same situation gives the same order. It is lazy: a space may have 10^12 points.
The caller skips what was picked before or cannot work. When it ends, the slot skips.
"""


def in_turn(streams: Iterable[Iterator[Candidate]]) -> Iterator[Candidate]:
    """One from each stream in turn, so that a large space cannot starve a small one."""
    waiting = deque(streams)
    while waiting:
        stream = waiting.popleft()
        if (candidate := next(stream, None)) is not None:
            yield candidate
            waiting.append(stream)
