"""The records of the reference that the quality gate compares a trial with."""

from enginesweep.core.records.base import Part, Record


class Reply(Part):
    """The answer to a quality probe."""

    probe: int
    pieces: tuple[str, ...]
    stopped: bool
    """By itself, and not at the length cap."""
    error: str | None = None
    itl_ms: float | None = None
    """The mean gap between its events."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Position(Part):
    """What a server takes for the next token after a prefix."""

    prefix: str
    token: str
    logprobs: dict[str, float] | None


class Reference(Record):
    """What the unquantized model says."""

    replies: dict[str, tuple[Reply, ...]]
    positions: tuple[Position, ...]
    chat_positions: tuple[Position, ...] = ()
    """The same prefixes on the chat route, if only that gives log-probabilities."""
    chat_takes_ids: bool = False


class CachedText(Record):
    """What a vendor's benchmark has worked out once, such as the unquantized model's score."""

    text: str


class ReferenceFailure(Record):
    """Why a run has no reference."""

    reason: str
