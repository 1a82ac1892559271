"""The records of a run: its plan, its trials, and the engines and references that they use."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.config.workload import level_name
from enginesweep.core.errors import FailureKind
from enginesweep.core.hardware import Device, Hardware
from enginesweep.core.metrics import Metrics
from enginesweep.core.model import CHECKPOINT_OPTION, Model
from enginesweep.core.records.traffic import PinnedTraffic

FORMAT_VERSION = 2
UNKNOWN_VERSION = "unknown"
"""Of the toolchain of a `command` space without `version`."""

TrialStage = Literal["prepare", "build", "start", "measure"]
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
RejectionKind = Literal[DoubtKind, "probe_errors", "quality", "evaluator", "settings"]
PASSING_REJECTIONS: tuple[RejectionKind, ...] = (
    "errors",
    "probe_errors",
    "client_limited",
    "unsteady",
)
"""Those that a mishap can cause, such as one 503 or a slow spell of the machine."""


def now() -> datetime:
    return datetime.now(UTC)


class Part(BaseModel):
    """A value that is stored only inside a record."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Record(Part):
    """A value that is stored under a key of its own. A bare one only marks a fact."""

    format_version: int = FORMAT_VERSION
    created_at: datetime = Field(default_factory=now)


class Plan(Record):
    """All that a run depends on, pinned when it starts."""

    run: str
    sweep: Sweep
    folder: str
    """The sweep file's folder, where its relative paths start."""
    fingerprint: str
    """Of the sweep and the local files that it names. A run resumes only while it is the same."""
    origin: Literal["command_line", "scheduler"]
    budget_of_trigger: tuple[str, ...] = ()
    """The keys of `search` whose values a trigger gave, and the sweep file has not."""
    model: Model
    hardware: tuple[Hardware, ...]
    """For each space."""
    prompt_tokens: dict[str, int]
    """The longest prompt of each workload."""
    longest_request_tokens: int
    slots: dict[str, int]
    """The number of trials on each queue."""
    has_untried: bool = False
    """Whether the budget leaves viable candidates out."""
    champion: int | None
    """The ledger entry that is live."""
    live_model: Model | None = None
    """What the champion or the baseline serves."""
    ledger_head: int | None
    """The last committed entry. Any later one voids this run's decision."""
    held: tuple[Candidate, ...] = ()
    """What was rolled back, and must not win again."""
    incumbent: Candidate | None
    """The champion or else the baseline, to be measured first. None if it cannot be."""
    warnings: tuple[str, ...] = ()
    checkpoints: dict[str, Model] = {}
    """The other checkpoints of the model, by the value of the option that names them."""
    reasons: dict[int, dict[str, str]] = {}
    """For each space that was written with `auto`: why it has an option, or why it has not."""
    traffic: dict[str, PinnedTraffic] = {}
    """For each workload with a `trace` or `prometheus`."""
    real_text_workloads: tuple[str, ...] = ()
    """Those whose prompts are the user's text, and not random tokens."""
    predicted_rates: dict[int, dict[str, float]] = {}
    """Where each space begins its search for a workload's capacity, if a data sheet tells."""

    def name_of_budget(self, key: str) -> str:
        """Names a key of `search` as whoever set it wrote it."""
        return f"the trigger's '{key}'" if key in self.budget_of_trigger else f"'search.{key}'"

    def other_checkpoint(self, options: Options) -> Model | None:
        """Returns what a candidate serves in place of the sweep's model, if anything."""
        return self.checkpoints.get(str(options.get(CHECKPOINT_OPTION)))

    @property
    def synthetic_workloads(self) -> list[str]:
        names = (str(workload.name) for workload in self.sweep.workloads)
        return [name for name in names if name not in self.real_text_workloads]

    @property
    def is_new_model(self) -> bool:
        """Whether what is live serves another model or revision."""
        live = self.live_model or self.model
        return (live.id, live.commit) != (self.model.id, self.model.commit)

    def hardware_of(self, candidate: Candidate, device: Device | None) -> Hardware:
        """Returns the candidate's hardware. `local` has as many devices as the worker."""
        hardware = self.hardware[candidate.space]
        if device and candidate.hardware == "local":
            return hardware.model_copy(update={"devices": device.count})
        return hardware

    def holds(self, candidate: Candidate) -> bool:
        """Tells whether a rollback has banned it, even if its space gained or lost an option."""

        def matches(held: Candidate) -> bool:
            fewer, more = sorted((held.options.items(), candidate.options.items()), key=len)
            where = [(c.space, c.backend, c.hardware) for c in (held, candidate)]
            return held.key == candidate.key or (
                where[0] == where[1] and len(fewer) > 0 and fewer <= more
            )

        return any(map(matches, self.held))


class Pick(Record):
    """A slot's claim on a candidate, made before it starts work."""

    number: int
    queue: str
    slot: int
    candidate: Candidate


class Toolchain(Part):
    """The programs that built and served a trial."""

    name: str
    version: str
    """Part of every engine's key."""
    prefix: tuple[str, ...] = ()
    """Words that go before each command, such as `docker run ...`."""
    folder: str | None = None
    cpu_features: tuple[str, ...] = ()
    """The instruction sets that it was compiled for."""
    uses_gpus: bool = True
    target: str | None = None
    """The architecture that a cross-compiler builds for. It replaces the device's in the key."""
    switches: tuple[tuple[str, str], ...] = ()
    """By a server's help: each flag that takes no value, with its opposite or else "". They are
    stored because a promotion writes flags on a host that need not have the server."""
    list_flags: tuple[str, ...] = ()
    """Likewise, the flags that take several words."""


class EngineFile(Part):
    name: str
    size_bytes: int
    sha256: str
    modified_ns: int
    executable: bool = False


class Engine(Record):
    """The manifest of a finished build. It is published last, so an engine is whole or absent."""

    key: str
    attempt: int
    inputs: dict[str, object]
    """What the key is a digest of."""
    files: tuple[EngineFile, ...]
    empty_folders: tuple[str, ...] = ()
    """Which a copy must have too, such as a Triton model's version folder."""
    build_s: float
    facts: Options = {}
    """What the build found out, such as its peak memory or a cache hit. Names carry units."""

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)

    @property
    def digests(self) -> dict[str, str]:
        return {file.name: file.sha256 for file in self.files}


class Claim(Record):
    """A worker's claim on one attempt, such as to build an engine."""

    host: str
    owner: str
    runtime: str | None = None
    """Stands for the runtime folder in which the owner can be looked up."""


class Retirement(Record):
    """An engine's files are gone, or not to be trusted."""

    reason: str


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


class Drift(Part):
    positions: int
    kl: float | None
    """The mean KL divergence from the reference. None without log-probabilities."""
    agreement: float | None
    rouge1: float | None = None
    """For an engine that is checked by summaries, in place of the two figures above."""
    reference_rouge1: float | None = None


class Failure(Part):
    kind: FailureKind
    stage: TrialStage
    log_tail: str = ""


class Trial(Record):
    """The result of one pick. An interruption is never a result."""

    number: int
    candidate: Candidate
    label: str
    started_at: datetime
    status: Literal["ok", "built", "rejected", "failed"]
    reason: str | None = None
    rejection: RejectionKind | None = None
    """What kind of reason rejected it. None in records of format 1."""
    failure: Failure | None = None
    device: Device | None = None
    toolchain: Toolchain | None = None
    footprint: dict[str, str] = {}
    """Digests of the user's scripts and configs that its server and its evaluator ran with."""
    engine_key: str | None = None
    engine: Engine | None = None
    engine_reused: bool = False
    build_s: float = 0
    """What this trial spent on building."""
    start_s: float | None = None
    seconds: dict[str, float] = {}
    """How long it spent on each `device_time.Activity`. Empty in older records."""
    settings: Options = {}
    """The options with the backend's defaults filled in: what was really in force."""
    measurements: tuple[Measurement, ...] = ()
    cut_short: str | None = None
    """Why it lacks some levels, or has only a rough score. Under another goal it may be better."""
    drift: Drift | None = None
    probe_itl_ms: float | None = None
    """The gap between events in the answers to the gate's short probes: their lower median."""
    artifacts: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def stopped_normally(self) -> bool:
        """Whether the length of some measured replies was not forced."""
        return any(level.stopping == "normal" for level in self.measurements)

    @property
    def version(self) -> str | None:
        """Its toolchain's, if that is known."""
        version = self.toolchain.version if self.toolchain else None
        return None if version == UNKNOWN_VERSION else version

    @property
    def rejected_for_errors(self) -> bool:
        """Whether requests or probes got no answer, which says nothing about its output."""
        return self.rejection in ("errors", "probe_errors")


class Pin(Record):
    """What a model's reference meant when its source last answered, or when a baseline began."""

    model: Model


class Mirror(Record):
    """What a model's URL last sent this host."""

    etag: str | None
    commit: str


class Link(Record):
    """The id of something that is kept elsewhere: an MLflow run, a job, or a set of prompts."""

    id: str
