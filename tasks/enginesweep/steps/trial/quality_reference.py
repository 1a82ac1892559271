"""The reference that the quality gate compares with. It is stored like an engine, so it is made
once for all trials and all later runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from enginesweep.core.config.quality import Quality
from enginesweep.core.config.space import Candidate
from enginesweep.core.digest import digest
from enginesweep.core.errors import TrialFailure
from enginesweep.core.records.engines import Engine
from enginesweep.core.records.references import Reference, ReferenceFailure
from enginesweep.host.processes import cancel
from enginesweep.host.secrets import redact
from enginesweep.steps.trial import quality_gate
from enginesweep.steps.trial.running_trial import RunningTrial
from enginesweep.store import engines, objects

_FILE = "reference.json"


@dataclass(frozen=True)
class ReferenceSource:
    running: RunningTrial
    """The trial that needs it."""
    quality: Quality
    candidate: Candidate
    """The reference's."""

    @property
    def _inputs(self) -> dict[str, object]:
        plan, trial = self.running.run.plan, self.running.trial
        return quality_gate.reference_inputs(plan, self.quality) | {
            "stage": "reference",
            "model": plan.model.id,
            "commit": plan.model.commit,
            "tokenizer": plan.model.tokenizer and plan.model.tokenizer.commit,
            "candidate": self.candidate.key,
            "toolchain": trial.toolchain and trial.toolchain.version,
            "architecture": trial.device and trial.device.architecture,
        }

    @property
    def label(self) -> str:
        return self.running.run.plan.sweep.label(self.candidate)

    @property
    def is_the_trial(self) -> bool:
        return self.candidate.key == self.running.trial.candidate.key

    @property
    def is_stored(self) -> bool:
        return self._find() is not None

    def _read(self, stored: Engine) -> Reference:
        file = engines.folder_of(self.running.run.store, stored) / _FILE
        return objects.parse(file.read_bytes(), Reference, str(file))

    def _find(self) -> Engine | None:
        return engines.find(self.running.run.store, engines.key_of(self._inputs))

    def from_an_earlier_run(self) -> Reference | None:
        stored = self._find()
        if stored is None or stored.created_at > self.running.run.plan.created_at:
            return None
        return self._read(stored)

    def discard(self) -> None:
        if stored := self._find():
            reason = "the server answers differently now"
            engines.retire(self.running.run.store, engines.prefix_of(stored), reason)

    def obtain(self, record: Callable[[], Reference]) -> Reference | None:
        """Returns the reference, or None with a warning. A failure is not repeated in a run."""
        run = self.running.run
        failure_key = run.key(f"references/{digest(self._inputs)}.json")

        def build(folder: Path) -> None:
            (folder / _FILE).write_text(record().model_dump_json(), encoding="utf-8")

        if (recorded := run.store.read(failure_key, ReferenceFailure)) is None:
            try:
                wait_s = run.plan.sweep.timeouts.build_s
                stored, _ = engines.find_or_build(run.store, self._inputs, build, wait_s)
                return self._read(stored)
            except TrialFailure as failure:
                with cancel.shield():
                    recorded = run.store.settle(
                        failure_key, ReferenceFailure(reason=redact(str(failure)))
                    )
        warning = (
            f"The quality reference ({self.label}) failed, so drift is "
            f"not measured. Give the space a 'reference' that works. {recorded.reason}"
        )
        self.running.warn(warning)
        return None
