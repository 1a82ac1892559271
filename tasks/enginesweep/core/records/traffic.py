"""What a plan pins of a trace, or of production's traffic. It holds figures, and no text."""

from typing import Literal

from pydantic import BaseModel


class TokenCounts(BaseModel, frozen=True):
    mean: float
    p50: float
    p95: float
    max: float


class TrafficSummary(BaseModel, frozen=True):
    requests: int
    span_s: float
    peak_requests_per_s: float
    """In a trace's busiest minute, or in the busiest step of a Prometheus query."""
    input_tokens: TokenCounts
    output_tokens: TokenCounts
    shared_prefix_share: float | None
    """Of the input tokens: what a prefix cache has already. None if the source does not tell."""

    @property
    def requests_per_s(self) -> float:
        return self.requests / self.span_s


class ProductionShape(BaseModel, frozen=True):
    """Production's traffic, as requests are made up for it."""

    source: str
    """A digest of the workload's `prometheus` section."""
    input_tokens: tuple[int, ...]
    output_tokens: tuple[int, ...]
    """Each length stands for as many requests."""
    shared_prefix_share: float
    replica_requests_per_s: float
    """What each replica took at the peak."""


class PinnedTraffic(BaseModel, frozen=True):
    source: Literal["trace", "prometheus"]
    whole: TrafficSummary
    window: TrafficSummary | None = None
    """The part of a trace that is replayed."""
    left_out: dict[str, int] = {}
    """How many of a trace's requests are not replayed, by the reason."""
    shape: ProductionShape | None = None
    """It stays that of an earlier run until the traffic has moved."""
    moved: str | None = None
    """How the traffic has changed, if this run therefore has a new shape."""
