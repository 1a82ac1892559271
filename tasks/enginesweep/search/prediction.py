"""Predicted figures. They are shown and steer the search, but are never stored or ranked."""

from dataclasses import dataclass

from enginesweep.core.config.space import Candidate

Range = tuple[float, float]
"""The 10th and 90th percentile of what a trial would measure."""


@dataclass(frozen=True)
class PredictedLevel:
    workload: str
    concurrency: int | None
    request_rate: float | None
    output_tokens_per_s: float
    ttft_ms: float
    tpot_ms: float
    meets_limits: bool
    output_tokens_per_s_range: Range | None = None
    ttft_ms_range: Range | None = None
    tpot_ms_range: Range | None = None


@dataclass(frozen=True)
class Forecast:
    candidate: Candidate
    memory_gib: float | None
    """What one device needs at the heaviest load. None if the model's shape is unknown."""
    levels: tuple[PredictedLevel, ...]
    """For each workload, the level that would score. Empty if there is nothing to go by."""
    promise: float
    """Orders forecasts by the goal: more is better."""

    def has_speed(self) -> bool:
        return bool(self.levels)
