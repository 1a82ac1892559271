"""What a trial measured at one load level."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from enginesweep.core.config.workload import level_name
from enginesweep.core.metrics import Metrics
from enginesweep.core.records.base import Part

DoubtKind = Literal[
    "errors",
    "reply_length",
    "prompt_length",
    "cache",
    "client_limited",
    "overloaded",
    "unsteady",
    "too_short",
]
"""Why a level's figures cannot be ranked."""
EarlyEnd = Literal["missed", "steady", "behind"]
"""Why a level needed no more requests: it had broken a limit for certain, its figures had settled,
or they were far below the leader's or those of its trial's best level."""


class Slowdown(Part):
    """How many times as long the same requests took as before, by their medians."""

    ttft: float = 1
    tpot: float = 1
    e2e: float = 1

    @staticmethod
    def least(slowdowns: Sequence["Slowdown"]) -> "Slowdown":
        return min(slowdowns, key=lambda slowdown: slowdown._severity)

    @property
    def _severity(self) -> float:
        """Returns the worst of the three factors, with TTFT and TPOT discounted.

        The two parts of a request's time vary more than their sum, so they count for less.
        """
        return float(max(self.e2e, self.tpot ** (2 / 3), self.ttft ** (1 / 3)))

    def exceeds(self, factor: float) -> bool:
        return self._severity > factor

    def describe(self) -> str:
        return (
            f"{self.e2e:.1f} times as long ({self.ttft:.1f} times to the first token, and "
            f"{self.tpot:.1f} times for each further one)"
        )


class ReplyText(NamedTuple):
    """One measured reply, seen through windows of 16 tokens. Each figure is from 0 to 1."""

    least_variety: float
    """The distinct words for each token, in the window that has the fewest."""
    last_variety: float
    unfamiliar: float
    """The share of the last window's words that are in the opening of no reply of the level."""


class RealText(Part):
    """A level's first requests, sent again with plain English in place of random tokens."""

    slowdown: Slowdown
    replies: tuple[ReplyText, ...] = ()


class Measurement(Part):
    """One candidate under one workload at one load level."""

    workload: str
    concurrency: int | None
    request_rate: float | None
    requests: int
    duration_s: float
    metrics: Metrics
    measured_by: str
    api: str
    """The route and kind of prompt that the server accepted."""
    token_source: Literal["usage", "tokenizer"] | None
    target_input_tokens_mean: float | None
    input_tokens_mean: float | None
    """As the server counted them."""
    output_tokens_mean: float | None
    client_limited: bool = False
    doubts: tuple[str, ...] = ()
    """Why these figures cannot be ranked. Empty if they can."""
    doubt_kinds: tuple[DoubtKind, ...] = ()
    """One for each doubt. Empty in records of format 1, and for a vendor's own doubts."""
    input_tokens_max: int | None = None
    template_tokens: int = 0
    """What the server adds to each prompt: a start token, or a chat template."""
    pause_ms: float | None = None
    """A quarter of the streams had a gap between two events of at least this length."""
    slowdown: Slowdown | None = None
    """At the level's end. It is measured only if the level seemed to get slower."""
    real_text: RealText | None = None
    """Only the best level of a synthetic workload has it."""
    replies: tuple[ReplyText, ...] = ()
    stopping: Literal["forced", "normal"] = "forced"
    """With `normal`, replies ended by themselves, and the workload's length was only their cap."""
    output_tokens_p50: float | None = None
    output_tokens_stdev: float | None = None
    speed: float | None = None
    """Of a trace: the multiple of its recorded pace."""
    is_auto: bool = False
    """Whether it is a step in the search for the capacity."""
    send_delay_p99_ms: float | None = None
    """How long after their time the requests of an open loop left."""
    goodput_limits: dict[str, float] = {}
    """The limits by which `goodput_requests_per_s` was counted."""
    ended_early: EarlyEnd | None = None
    planned_requests: int | None = None
    """How many it would have had, if it ended early."""

    @property
    def level(self) -> str:
        return level_name(self.concurrency, self.request_rate, self.speed)

    @property
    def is_overloaded(self) -> bool:
        """Whether requests came faster than it served them, and nothing else is in doubt."""
        return self.doubt_kinds == ("overloaded",)

    @property
    def users(self) -> int:
        """The most requests open at once. At a rate, by Little's law with the slow ones' time."""
        slow_s = (self.metrics.get("e2e_p99_ms") or self.metrics.get("e2e_mean_ms") or 0) / 1000
        others = math.ceil((self.request_rate or 0) * slow_s)
        return self.concurrency or min(self.requests, others + 1)
