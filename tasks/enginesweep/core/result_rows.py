"""Measurements from any source in one form, and how a sheet's columns were read."""

from dataclasses import dataclass, field
from typing import Literal

from enginesweep.core.config.space import Options
from enginesweep.core.fields import Scalar
from enginesweep.core.metrics import Metrics

Role = Literal["champion", "former champion", "baseline"]
UNNAMED_MODEL = "unnamed model"

_COMMON_NAMES = {
    "tensor_parallel_size": ("tp", "tp_size", "tensor_parallel", "tensor_parallelism_degree"),
    "pipeline_parallel_size": ("pp", "pp_size", "pipeline_parallel"),
    "data_parallel_size": ("dp", "dp_size", "data_parallel"),
    "max_batch_size": ("max_num_seqs", "batch_size", "max_batch"),
    "max_num_tokens": ("max_num_batched_tokens",),
    "max_seq_len": ("sequence_length", "max_model_len"),
    "quantization": ("quant", "qformat", "quantisation", "quantize"),
}
_COMMON_NAME_OF = {own: common for common, names in _COMMON_NAMES.items() for own in names}
# llama.cpp batches `parallel` requests, and its `batch_size` counts tokens.
_OF_LLAMA_CPP = {"parallel": "max_batch_size", "batch_size": "max_num_tokens"}


def common_name(option: str, backend: str | None = None) -> str:
    """The name under which an option compares with the same thing in other backends."""
    own = _OF_LLAMA_CPP if backend == "llama-cpp" else {}
    return own.get(option) or _COMMON_NAME_OF.get(option, option)


@dataclass(frozen=True)
class Price:
    usd_per_hour: float
    """Of one machine."""
    replicas_per_machine: int
    basis: str
    """Where it comes from, and of when it is."""

    def usd_per_million_tokens(self, tokens_per_s: float | None) -> float | None:
        if not tokens_per_s:
            return None
        return self.usd_per_hour / self.replicas_per_machine / 3600 / tokens_per_s * 1e6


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

    @property
    def load(self) -> str:
        users = f"{self.concurrency} user{'s' * (self.concurrency != 1)}"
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

    def value(self, name: str) -> Scalar:
        """Of a field, or of an option under its own or its common name."""
        if name in LOAD_FIELDS or name in SETUP_FIELDS:
            found: Scalar = getattr(self if name in LOAD_FIELDS else self.setup, name)
            return found
        options, backend = self.setup.options, self.setup.backend
        if name in options:
            return options[name]
        wanted = common_name(name)
        return next((v for own, v in options.items() if common_name(own, backend) == wanted), None)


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
