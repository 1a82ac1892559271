"""What production did in short, equal stretches of time."""

from dataclasses import dataclass, field

LATENCY_SIGNALS = ("ttft", "tpot", "itl", "e2e")
ERRORS = "error_rate"

SLICES_WATCHED = 60
LEAD_IN = 5
"""So many slices come before a window's first, to tell which load has led up to it."""


@dataclass(frozen=True)
class Slice:
    """A stretch of production's load and signals. Without traffic it is empty."""

    load: dict[str, float] = field(default_factory=dict)
    """Of one replica: `requests`, `prompt_tokens`, `output_tokens` and `burst`, where known."""
    signals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each is a sum and a count. A latency sums milliseconds. `error_rate` sums the requests that
    failed, and a limit such as `ttft_p95_ms` those that were surely over it."""
