"""Measurements from any source in one form, and how a sheet's columns were read."""

from dataclasses import dataclass, field
from typing import Literal

from enginesweep.core.config.space import Options
from enginesweep.core.metrics import Metrics, usd_per_million_tokens

Role = Literal["champion", "former champion", "baseline"]
UNNAMED_MODEL = "unnamed model"
UNSTATED_TOOL = "an unstated tool"
SAME_LENGTH = 1.1
"""Token counts within this ratio are one workload: tools report the means that they counted."""


@dataclass(frozen=True)
class Price:
    usd_per_hour: float
    """Of one machine."""
    replicas_per_machine: int
    basis: str
    """Where it comes from, and of when it is."""

    def usd_per_million_tokens(self, tokens_per_s: float | None) -> float | None:
        return usd_per_million_tokens(self.usd_per_hour / self.replicas_per_machine, tokens_per_s)


@dataclass(eq=False, slots=True)
class Setup:
    """What was measured: a trial's candidate, or what the rows of a sheet have in common."""

    source: str
    origin: Literal["measured", "imported"]
    """Only what enginesweep measured itself can be promoted."""
    model: str
    label: str
    backend: str | None
    hardware: str | None
    options: Options
    measured_by: str
    devices: int | None = None
    """Of one replica."""
    price: Price | None = None
    role: Role | None = None
    """For what is live, or was when its run began."""
    is_cut_short: bool = False
    """Whether its trial ended once it could not catch the leader under its own sweep's goal."""
    stopped_normally: bool = False
    """Whether its replies ended by themselves, so that a row's `output_tokens` is only a cap."""
    version: str | None = None
    """Of the toolchain that built and served a trial."""

    @property
    def traits(self) -> tuple[object, ...]:
        """All that its source says of it. Equal traits may still hide what no column tells."""
        names = self.model, self.hardware, self.backend, self.measured_by, self.devices
        return *names, frozenset(self.options.items())


@dataclass(eq=False, slots=True)
class Row:
    """A setup under one workload at one load level."""

    setup: Setup
    metrics: Metrics
    """A name that is missing is unknown, as is None."""
    concurrency: int | None = None
    request_rate: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    requests: int | None = None
    doubt: str | None = None
    """Why these figures cannot be ranked."""
    line: int | None = None
    """In its sheet."""
    repeats: tuple["Row", ...] = ()
    """The rows that it pools, if there are several."""

    def is_at_load_of(self, other: "Row") -> bool:
        """Tells whether both have the same load, and token counts that make one workload."""
        if (self.concurrency, self.request_rate) != (other.concurrency, other.request_rate):
            return False
        sides = (self.input_tokens, other.input_tokens), (self.output_tokens, other.output_tokens)
        return all(max(a or 0, b or 0) <= SAME_LENGTH * min(a or 0, b or 0) for a, b in sides)

    def spread(self, metric: str) -> tuple[float, float] | None:
        """Returns the lowest and the highest value among its repeats."""
        values = [value for row in self.repeats if (value := row.metrics.get(metric)) is not None]
        return (min(values), max(values)) if values else None

    @property
    def load(self) -> str:
        users = "1 user" if self.concurrency == 1 else f"{self.concurrency} users"
        rate = f"{self.request_rate:g} requests/s" if self.request_rate else ""
        return ", ".join(filter(None, [users if self.concurrency else "", rate]))

    @property
    def name(self) -> str:
        return f"{self.setup.label} at {self.load}" if self.load else self.setup.label

    @property
    def workload(self) -> str:
        sides = ((self.input_tokens, "input"), (self.output_tokens, "output"))
        known = " and ".join(f"{count:.0f} {side}" for count, side in sides if count is not None)
        return f"{known} tokens" if known else "unstated token counts"


LOAD_FIELDS = ("concurrency", "request_rate", "input_tokens", "output_tokens", "requests")
SETUP_FIELDS = ("source", "origin", "model", "backend", "hardware", "measured_by", "devices")


@dataclass(frozen=True)
class ColumnReading:
    """What a column was read as."""

    header: str
    meaning: str
    """A field, a metric, `option:<name>` or `ignore`."""
    remark: str = ""


@dataclass
class Sheet:
    """One table of someone else's results."""

    name: str
    rows: list[Row]
    readings: list[ColumnReading]
    warnings: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    """What a tool recorded alike for all rows. It is an option where another sheet's differs."""
    run_number: str | None = None
    """Of its first row, if a column numbers repeats."""
