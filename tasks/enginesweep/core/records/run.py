"""The records of a run: its plan, its picks and its trials."""

from datetime import datetime
from typing import Literal

from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import FailureKind
from enginesweep.core.hardware import Device, Hardware
from enginesweep.core.model import CHECKPOINT_OPTION, Model
from enginesweep.core.records.base import Part, Record
from enginesweep.core.records.engines import Engine
from enginesweep.core.records.measurements import DoubtKind, Measurement
from enginesweep.core.records.traffic import PinnedTraffic

UNKNOWN_VERSION = "unknown"
"""Of the toolchain of a `command` space without `version`."""
TrialStage = Literal["prepare", "build", "start", "measure"]
RejectionKind = Literal[DoubtKind, "probe_errors", "quality", "evaluator", "settings"]
TRANSIENT_REJECTIONS: tuple[RejectionKind, ...] = (
    "errors",
    "probe_errors",
    "client_limited",
    "unsteady",
)
"""Those that a mishap can cause, such as one 503 or a slow spell of the machine."""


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
