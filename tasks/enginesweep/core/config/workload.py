"""Token lengths and load."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

from enginesweep.core.config.traffic import Columns, PrometheusTraffic, TimeUnit
from enginesweep.core.errors import Problem
from enginesweep.core.fields import (
    Amount,
    Count,
    Integer,
    Name,
    Number,
    Scalar,
    Section,
    as_text,
    listed,
)
from enginesweep.core.option_roles import LEVEL_OPTIONS, requests_at_once

# Warm-up sends every prompt length once, which is affordable only for a limited number of them.
MAX_DISTINCT_LENGTHS = 32
MAX_WORKLOADS = 32
MAX_LEVELS = 64
MAX_USERS = 50_000
MAX_RATE = 10_000
AUTO_REQUESTS = 384
"""A level of a search for the capacity has about so many, unless they would take too long."""
_SOURCES = ("input_tokens", "prompts", "trace", "prometheus")


class Lengths(Section):
    """A normal distribution of token counts."""

    mean: Annotated[Count, Field(le=10_000_000)]
    """The lengths have this mean."""
    stdev: Annotated[Number, Field(ge=0, le=10_000_000)] = 0
    """The lengths follow a normal distribution with this standard deviation."""

    def spread(self, count: int) -> list[int]:
        """Returns `count` lengths with this mean and deviation, in rising order.

        They are quantiles and not random draws, so every candidate does the same work and the
        longest is known before anything is built. None is below one token.
        """
        steps = min(count, MAX_DISTINCT_LENGTHS)
        if steps == 1 or self.stdev == 0:
            return [self.mean] * count
        quantiles = [statistics.NormalDist().inv_cdf((step + 0.5) / steps) for step in range(steps)]
        scores = [quantiles[int((index + 0.5) * steps / count)] for index in range(count)]
        centre, scale = statistics.fmean(scores), self.stdev / statistics.pstdev(scores)
        return [max(1, round(self.mean + (score - centre) * scale)) for score in scores]


def _lengths(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError(
            f"needs one number or {{mean, stdev}}, but got {value}. Add a workload for each length."
        )
    return value if isinstance(value, dict | Lengths) else {"mean": value}


TokenCount = Annotated[Lengths, BeforeValidator(_lengths, json_schema_input_type=Count | Lengths)]
_USERS: TypeAdapter[int] = TypeAdapter(Annotated[Count, Field(le=MAX_USERS)])


def _users(value: Any) -> int | str:
    return str(value) if value in LEVEL_OPTIONS else _USERS.validate_python(value)


_Users = Annotated[
    int | str, PlainValidator(_users, json_schema_input_type=Count | Literal[LEVEL_OPTIONS])
]
_Concurrencies = Annotated[tuple[_Users, ...], Field(min_length=1, max_length=MAX_LEVELS)]
_Rates = Annotated[
    tuple[Annotated[Amount, Field(le=MAX_RATE)], ...], Field(min_length=1, max_length=MAX_LEVELS)
]
_Pace = Annotated[
    tuple[float, ...] | Literal["auto"],
    PlainValidator(
        lambda value: value if value == "auto" else _RATES.validate_python(listed(value)),
        json_schema_input_type=Amount | _Rates | Literal["auto"],
    ),
    PlainSerializer(lambda value: value),
]
_RATES: TypeAdapter[tuple[float, ...]] = TypeAdapter(_Rates)


def _newer_key(default: Any = None) -> Any:
    """A key that a dump leaves out at its default, so that older sweeps keep their digests."""
    return Field(default=default, exclude_if=lambda value: value == default)


@dataclass(frozen=True)
class Level:
    """One load level: a closed loop with `concurrency` users, or arrivals at `request_rate`."""

    requests: int
    concurrency: int | None = None
    request_rate: float | None = None
    is_auto: bool = False
    """Whether it is a step in the search for the capacity."""


def level_name(
    concurrency: int | None, request_rate: float | None, speed: float | None = None
) -> str:
    """Returns `c8` for eight users, `r2.5` for a rate, and `x2` for a trace at twice its pace."""
    if speed:
        return f"x{speed:.4g}"
    return f"c{concurrency}" if concurrency else f"r{request_rate:g}"


_FOR_TRACES = ("trace",), "Remove it, or replay the file as a 'trace'."
_HAS_A_PACE = (
    ("input_tokens", "prompts", "prometheus"),
    "Set its pace with 'speed', or send the file's requests as 'prompts'.",
)
_ONLY_WITH = {
    "speed": _FOR_TRACES,
    "window_s": _FOR_TRACES,
    "time_unit": _FOR_TRACES,
    "columns": (("trace", "prompts"), "Remove it."),
    "concurrency": _HAS_A_PACE,
    "request_rate": _HAS_A_PACE,
    "headroom": (("trace", "prometheus"), "Remove it: only real traffic has a peak."),
    "output_tokens": (_SOURCES[:3], "Remove it: production's replies give the lengths."),
    "shared_prefix_tokens": (
        ("input_tokens",),
        "It applies to synthetic prompts only. Remove it: your own prompts share what they really "
        "share.",
    ),
}
"""The sources of requests that a key goes with, and the remedy for the others."""


class Workload(Section):
    """Token lengths and load."""

    name: Name | None = None
    """Tables and metric names show this name. Default: `w1`, `w2` and so on."""
    input_tokens: TokenCount | None = None
    """Synthetic prompts have this length. A workload has exactly one of `input_tokens`, `prompts`,
    `trace` and `prometheus`."""
    prompts: str | None = None
    """The requests come from this file of your own prompts."""
    trace: str | None = _newer_key()
    """This request log is replayed: each request at its own time, with its own lengths."""
    prometheus: PrometheusTraffic | None = _newer_key()
    """Production's metrics shape the workload anew in each run."""
    columns: Columns | None = _newer_key()
    """This section gives a log's own names for its fields. A dot leads into a nested object, as in
    `meta.time`."""
    time_unit: TimeUnit | None = _newer_key()
    """A trace's times count in this unit. Default: by its format, or by the size of the numbers."""
    window_s: Amount | None = _newer_key()
    """A trace's replay lasts this many seconds at its lowest speed. Default: 120."""
    text: str | None = _newer_key()
    """Passages from this file of your documents fill the prompts of which only the length is known,
    in place of random tokens."""
    private: bool = _newer_key(True)
    """A server's log and errors are kept out of the store once it has had your text. `false`
    keeps them, for finding a fault."""
    output_tokens: TokenCount = Lengths(mean=1024)
    """Replies have this length. A workload with `input_tokens` must state it. Default: each
    request's own, else at most 1,024."""
    stopping: Literal["auto", "forced", "normal"] = _newer_key("auto")
    """`forced` demands replies of `output_tokens`, and `normal` makes that length a cap. `auto`
    forces it where the server can."""
    shared_prefix_tokens: Annotated[Integer, Field(ge=0)] = 0
    """All synthetic prompts have this many of their input tokens in common."""
    concurrency: (
        Annotated[
            _Concurrencies, BeforeValidator(listed, json_schema_input_type=_Users | _Concurrencies)
        ]
        | None
    ) = None
    """This many users each send a request as soon as their last one ends. A list is a ladder of
    load levels. A level may name the batch size option, as in `[1, batch_size]`, and then stands
    for each candidate's own value. Every space then needs that option, with whole numbers from 1 to
    50,000. With `input_tokens` or `prompts`, give this key or `request_rate`."""
    request_rate: _Pace | None = None
    """This many requests a second come as Poisson arrivals. A list is a ladder, and `auto` finds
    the highest rate that holds."""
    speed: _Pace | None = _newer_key()
    """A trace is replayed at this multiple of its recorded pace. A list is a ladder, and `auto`
    finds the highest speed that holds. Default: 1."""
    headroom: Annotated[Number, Field(ge=0, le=10)] = _newer_key(0.2)
    """The replicas are counted for the traffic's peak and this share more."""
    requests: Annotated[Count, Field(le=1_000_000)] | None = None
    """Each level measures this many requests. The number is raised, with a warning, to that of the
    users and to what the goal's percentiles need: 10 for p90, 20 for p95 and 100 for p99. Default:
    `requests_per_user` for each user, or 30 s of arrivals; at least 20."""
    requests_per_user: Annotated[Count, Field(le=1000)] = _newer_key(5)
    """Without `requests`, a level has this many for each user. Conversations of more than two turns
    raise it to three times their mean number of turns."""
    weight: Amount = 1
    """The workload has this weight in the score."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("concurrency", "request_rate", "speed"):
            if isinstance(ladder := getattr(self, key), tuple) and len(set(ladder)) < len(ladder):
                raise Problem(f"{list(ladder)} names a level twice. Remove one.", (key,))
        return self

    def check_as_written(self) -> None:
        """Raises Problem for keys that do not go together.

        A plan's workload may have them, since it gets its lengths and rates from its traffic.
        """
        sources = [key for key in _SOURCES if getattr(self, key) is not None]
        if len(sources) != 1:
            raise Problem(
                "needs either 'input_tokens' or 'prompts', or else 'trace' or 'prometheus'. Give "
                "exactly one of them."
            )
        (source,) = sources
        for key, (allowed, remedy) in _ONLY_WITH.items():
            if self.states(key) and source not in allowed:
                raise Problem(f"does not go with '{source}'. {remedy}", (key,))
        if source == "input_tokens" and not self.states("output_tokens"):
            raise Problem("the key 'output_tokens' is missing. Add it.")
        loads = (self.concurrency is not None) + (self.request_rate is not None)
        if loads > 1 or (not loads and source in ("input_tokens", "prompts")):
            raise Problem("needs either 'concurrency' or 'request_rate'. Give exactly one of them.")

    def states(self, key: str) -> bool:
        """Tells whether the sweep file gives this key a value."""
        return key in self.model_fields_set and getattr(self, key) not in (None, 0)

    @property
    def is_auto(self) -> bool:
        """Whether its trials search for the capacity."""
        return "auto" in (self.request_rate, self.speed)

    @property
    def speeds(self) -> tuple[float, ...]:
        """A trace's stated multiples of its pace. Empty for `auto`."""
        return () if self.speed == "auto" else self.speed or (1,)

    @property
    def has_own_requests(self) -> bool:
        """Whether a run stores a `RequestLog` for it."""
        return any(
            key is not None for key in (self.prompts, self.trace, self.prometheus, self.text)
        )

    @property
    def named_levels(self) -> list[str]:
        """The options whose values are load levels."""
        return [level for level in self.concurrency or () if isinstance(level, str)]

    def why_no_level(self, name: str, value: Scalar) -> str | None:
        """Says why an option's value cannot be a load level, if the workload takes it for one."""
        is_users = str(value).isdecimal() and 0 < int(str(value)) <= MAX_USERS
        if is_users or value is None or name not in self.named_levels:
            return None
        return (
            f"the workload {self.name} takes {name} for its number of users, and {as_text(value)} "
            f"is no whole number from 1 to {MAX_USERS:,}"
        )

    def levels(self, settings: Mapping[str, Scalar], samples_needed: int = 1) -> list[Level]:
        """The ladder, rising. Each level has enough requests for its users and percentiles."""

        def requests(default: int, users: int) -> int:
            return max(self.requests or max(default, 20), users, samples_needed)

        if self.concurrency:
            users = [
                n if isinstance(n, int) else min(requests_at_once(settings, n), MAX_USERS)
                for n in self.concurrency
            ]
            return [
                Level(requests(self.requests_per_user * n, n), concurrency=n)
                for n in sorted(set(users))
            ]
        if self.request_rate == "auto":  # Only a trial can tell. This stands for all that it may.
            return [Level(requests(AUTO_REQUESTS, 1), request_rate=MAX_RATE, is_auto=True)]
        rates = sorted(self.request_rate or ())
        return [Level(requests(math.ceil(30 * rate), 1), request_rate=rate) for rate in rates]
