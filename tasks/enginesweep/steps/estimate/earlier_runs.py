"""What the store says of a run that has not begun: the results and engines that it will reuse.

A worker decides that, and `plan` has none. So it takes the next worker to be like the last.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Stage
from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.digest import digest
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.base import now
from enginesweep.core.records.reuse import Inheritance, PastRun
from enginesweep.core.records.run import Plan, Trial
from enginesweep.steps import recipes
from enginesweep.steps.reuse import carry_over
from enginesweep.steps.reuse.earlier_trials import EarlierTrial
from enginesweep.steps.reuse.validity import Worker
from enginesweep.steps.trial import build
from enginesweep.steps.trial.quality_reference import ReferenceSource
from enginesweep.steps.trial.running_trial import RunningTrial
from enginesweep.store import engines
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, newest_first, sweep_names

_MOST_OTHER_SWEEPS = 16


def program_key(space: Space) -> str:
    """Returns a key that is equal for spaces with the same server program on the same hardware."""
    program = BACKENDS[space.backend].program(space) if space.backend in BACKENDS else None
    return digest(space.backend, program, space.hardware, space.hardware == "local" and space.queue)


def as_past_run(run: Run) -> PastRun:
    """Returns its trials so far, which are all that an estimate learns from."""
    trials = tuple(run.trials())
    return PastRun(
        id=run.id, plan=run.plan, prompts={}, trials=trials, worked=(), repeats=(), rejection=None
    )


@dataclass(frozen=True)
class EarlierRuns:
    plan: Plan
    store: Store | None
    past: Sequence[PastRun]
    """The sweep's own, newest first."""
    found: Sequence[EarlierTrial]
    """Their trials in the terms of the plan."""

    @functools.cached_property
    def _run(self) -> Run:
        assert self.store, "Only a store has earlier trials."
        run = Run(self.store, self.plan.sweep.name, self.plan.run)
        vars(run)["plan"] = self.plan  # It is never stored.
        return run

    def _of_other_sweeps(self) -> Iterator[PastRun]:
        """The last run of each that has the same model. Engines are shared among sweeps."""
        if self.store is None:
            return
        others = (name for name in sweep_names(self.store) if name != self.plan.sweep.name)
        for name in itertools.islice(others, _MOST_OTHER_SWEEPS):
            try:
                run = next(newest_first(self.store, name), None)
                if run and run.plan.model.id == self.plan.model.id:
                    yield as_past_run(run)
            except EnginesweepError:
                continue  # Such as one of a later release, which must not keep this from planning.

    @functools.cached_property
    def runs(self) -> Sequence[PastRun]:
        """Those to learn from: the sweep's own, or before its first run those of other sweeps."""
        return self.past or list(self._of_other_sweeps())

    @functools.cached_property
    def _last_trials(self) -> dict[int, Trial]:
        """For each space, the newest that has found a device and a toolchain."""
        by_key: dict[str, Trial] = {}
        for past in self.runs:
            keys = [(space.key, program_key(space)) for space in past.plan.sweep.spaces]
            for trial in reversed(past.trials):
                for key in keys[trial.candidate.space] if trial.toolchain and trial.device else ():
                    by_key.setdefault(key, trial)
        spaces = enumerate(self.plan.sweep.spaces if by_key else ())
        each = ((n, by_key.get(space.key) or by_key.get(program_key(space))) for n, space in spaces)
        return {position: trial for position, trial in each if trial}

    def _as_it_would_begin(self, candidate: Candidate) -> Trial | None:
        last = self._last_trials.get(candidate.space)
        return last and last.model_copy(update={"candidate": candidate, "started_at": now()})

    @functools.cached_property
    def inheritances(self) -> list[Inheritance]:
        plan, judged = self.plan, []
        for position, last in self._last_trials.items() if plan.sweep.search.reuse else ():
            own = (o.trial.candidate for o in self.found if o.trial.candidate.space == position)
            if example := next((one for one in own if not recipes.objection(plan, one)), None):
                assert last.device
                assert last.toolchain
                job = recipes.job_of(plan, example, last.device)
                worker = Worker(job, last.device, last.toolchain)
                judged += [
                    carry_over.sort_earlier_trials(self._run, position, worker, self.found, ())
                ]
        return judged

    @functools.cached_property
    def _engine_keys(self) -> set[str]:
        return set(self._run.store.folders("engines"))

    def has_engine(self, candidate: Candidate, stages: Sequence[Stage]) -> bool:
        """Tells whether the store has what the last of these stages leaves."""
        if not (trial := self._as_it_would_begin(candidate)):
            return False
        key = build.engine_key(self.plan.model, trial, stages)
        return key in self._engine_keys and any(engines.published(self._run.store, key))

    def has_reference(self, reference: Candidate) -> bool:
        trial, quality = self._as_it_would_begin(reference), self.plan.sweep.quality
        if not (trial and quality):
            return False
        running = RunningTrial(self._run, trial, Path(), "")
        return ReferenceSource(running, quality, reference).is_stored

    def has_model(self) -> bool:
        """Tells whether the workers are likely to have the model's files."""
        model = self.plan.model
        pins = ((past.plan.model.id, past.plan.model.commit) for past in self.runs if past.trials)
        return bool(model.folder) or (model.id, model.commit) in pins
