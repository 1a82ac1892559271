"""A trial under way. What it has found so far is kept if a later stage fails."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, Unpack

from enginesweep.backends.interface import Runner
from enginesweep.core.config.space import Options
from enginesweep.core.device_time import Stopwatch
from enginesweep.core.errors import TrialFailure
from enginesweep.core.hardware import Device
from enginesweep.core.records.engines import Engine
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Drift, Failure, RejectionKind, Toolchain, Trial, TrialStage
from enginesweep.host.devices import lease
from enginesweep.host.processes import children
from enginesweep.host.processes.children import Command
from enginesweep.host.secrets import redact
from enginesweep.store.runs import Run

log = logging.getLogger(__name__)


class Rejection(NamedTuple):
    """Why a trial that could be served cannot win."""

    kind: RejectionKind
    reason: str


class Findings(TypedDict, total=False):
    """The fields of a Trial that are filled in while it runs."""

    created_at: datetime
    status: Literal["built", "rejected", "failed"]
    reason: str
    rejection: RejectionKind
    failure: Failure
    device: Device
    toolchain: Toolchain
    footprint: dict[str, str]
    engine_key: str
    engine: Engine
    engine_reused: bool
    build_s: float
    start_s: float
    seconds: dict[str, float]
    settings: Options
    measurements: tuple[Measurement, ...]
    cut_short: str | None
    drift: Drift
    probe_itl_ms: float
    artifacts: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass
class RunningTrial:
    run: Run
    trial: Trial
    artifacts: Path
    """A scratch folder. Its files are stored with the result."""
    title: str
    """How progress lines begin."""
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    stage: TrialStage = "prepare"
    env: Mapping[str, str] = field(default_factory=dict)
    """What confines a child to the leased devices."""
    is_round: bool = False
    """Whether it repeats a trial, to confirm it."""
    leap: tuple[str, float] | None = None
    """The workload and the load being measured, if a lighter one might have ended its ladder."""

    def note(self, **findings: Unpack[Findings]) -> None:
        self.trial = self.trial.model_copy(update=findings)

    def warn(self, *warnings: str) -> None:
        self.note(warnings=(*self.trial.warnings, *map(redact, warnings)))

    @contextmanager
    def leasing(self, count: int) -> Iterator[None]:
        """Leases so many devices for the block. The wait for them is not device time."""
        device, toolchain = self.trial.device, self.trial.toolchain
        assert device
        assert toolchain
        timeout_s = self.run.plan.sweep.timeouts.lease_s
        with ExitStack() as stack:
            with self.stopwatch.timing("waiting"):
                self.env = stack.enter_context(lease.take(device, count, toolchain, timeout_s))
            yield

    def confine(self, command: Command) -> Command:
        return replace(command, env={**self.env, **command.env})

    def runner(self, log_name: str) -> Runner:
        timeout_s, log_file = self.run.plan.sweep.timeouts.build_s, self.artifacts / log_name
        return lambda command: children.run(self.confine(command), timeout_s, log_file)

    def enter(self, stage: TrialStage, doing: str) -> None:
        self.stage = stage
        log.debug("%s: %s", self.title, doing)

    def reject(self, rejection: Rejection) -> None:
        self.note(status="rejected", rejection=rejection.kind, reason=redact(rejection.reason))

    def fail(self, failure: TrialFailure) -> None:
        details = Failure(kind=failure.kind, stage=self.stage, log_tail=failure.log_tail)
        reason = redact(f"{failure.kind.replace('_', ' ')} ({self.stage}): {failure}")
        self.note(status="failed", reason=reason, failure=details)
