"""What a strategy sees, and what it promises."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from enginesweep.core.config.space import Candidate, Options, Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.hardware import Hardware
from enginesweep.core.model import Model
from enginesweep.core.option_roles import Roles
from enginesweep.core.records.run import Trial


@dataclass(frozen=True)
class SpaceDescription:
    """What a backend says of a space. `Backend` explains each field."""

    roles: Roles
    implied_settings: Options
    program: str


@dataclass(frozen=True)
class SearchState:
    sweep: Sweep
    model: Model
    queue: str
    """The queue of the slot that asks."""
    picked: Sequence[Candidate] = ()
    """Every candidate claimed or reused so far, on any queue, finished or not."""
    history: Callable[[], Sequence[Trial]] = tuple
    """The finished trials. A function, so that only the strategies that learn pay for reading."""
    stale: Sequence[Trial] = ()
    """From another revision, toolchain or device. They are hints, and may be tried again."""
    hardware: Sequence[Hardware] = ()
    """The data sheet of each space."""
    descriptions: Sequence[SpaceDescription] = ()
    """Of each space. The `heuristic` strategy needs them."""
    prompt_tokens: Mapping[str, int] = field(default_factory=dict)
    """For the workloads that have prompts of their own."""
    admits: Callable[[Candidate], bool] = lambda _candidate: True
    """False for what the caller would skip. It is too slow to ask about a whole space."""
    stages: Callable[[Candidate], Sequence[str]] = lambda _candidate: ()
    """A key for each step of an admitted candidate's build. Equal keys are built once."""
    can_win: Callable[[Trial], bool] = lambda _trial: True
    """False for a result that could not be promoted, however good."""
    may_stop: bool = False
    """Whether the strategy may raise Converged."""

    def spaces(self) -> list[tuple[int, Space]]:
        """Returns the spaces that the slot can work on, each with its position in the sweep."""
        return [pair for pair in enumerate(self.sweep.spaces) if pair[1].queue == self.queue]


class Converged(Exception):
    """More trials are not worth their cost. The message says why, for the report."""


Strategy = Callable[[SearchState], Iterator[Candidate]]
"""Yields candidates of the slot's queue, the most wanted first, each at most once.

It is pure: the same situation gives the same order. It is lazy: a space may have 10^12 points.
The caller skips what was picked before or cannot work. When it ends, the slot skips. Before
its first candidate it may raise Converged, or Unavailable if a program that it needs fails.
"""


def in_turn(streams: Iterable[Iterator[Candidate]]) -> Iterator[Candidate]:
    """Yields one from each stream in turn, so that a large space cannot starve a small one."""
    waiting = deque(streams)
    while waiting:
        stream = waiting.popleft()
        if (candidate := next(stream, None)) is not None:
            yield candidate
            waiting.append(stream)
