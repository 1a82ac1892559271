"""The trials of a sweep's earlier runs, put in the terms of today's plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.fields import as_text
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.reuse import PastRun
from enginesweep.core.records.run import Plan, Trial
from enginesweep.store.runs import Run, run_ids

MAX_HINTS = 200
_NOT_TRAFFIC = {"name", "prompts", "concurrency", "request_rate", "requests", "weight"}
# These decide only which requests a run stores, and their digest is compared.
_NOT_TRAFFIC |= {"trace", "prometheus", "text", "columns", "time_unit", "window_s"}
_NOT_TRAFFIC |= {"speed", "requests_per_user", "headroom", "private"}


@dataclass(frozen=True)
class EarlierTrial:
    """A trial of an earlier run, in the terms of today's plan."""

    run: PastRun
    trial: Trial
    """With today's candidate, and the measurements of those workloads that are still the same."""
    workloads: dict[str, str]
    """Their old names, by those of today."""
    worker_was_sound: bool
    """Whether another candidate of its space worked in that run."""
    space: Space
    """As the file had it then."""
    later_runs: Sequence[PastRun]
    """Newest first, down to its own run."""


def has_earlier_runs(run: Run) -> bool:
    return any(name != run.id for name in run_ids(run.store, run.sweep))


def traffic_of(plan: Plan, prompts: Mapping[str, str | None]) -> dict[str, tuple[object, ...]]:
    """Returns, for each workload's name, a value that is equal for the same requests."""
    return {
        str(workload.name): (
            workload.model_dump(exclude=_NOT_TRAFFIC),
            prompts.get(str(workload.name)),
        )
        for workload in plan.sweep.workloads
    }


def _today(plan: Plan, old: Candidate) -> Candidate | None:
    """The same candidate in today's file, even if one of its values is no longer listed."""
    alike = []
    for position, space in enumerate(plan.sweep.spaces):
        if old.options.keys() == space.options.keys():
            candidate = Candidate.of(position, space, {n: old.options[n] for n in space.options})
            alike += [candidate] if candidate.key == old.key else []
    if plan.incumbent and plan.incumbent.key == old.key:
        return plan.incumbent
    return max(alike, key=lambda candidate: is_listed(plan, candidate), default=None)


def is_listed(plan: Plan, candidate: Candidate) -> bool:
    space = plan.sweep.spaces[candidate.space]
    wanted = list(map(space.point_with, space.priority))
    written = space.grid.written(candidate.options).items()
    in_lists = all(as_text(v) in map(as_text, space.options[n]) for n, v in written)
    return (
        candidate == plan.incumbent
        or candidate.options in wanted
        or (in_lists and not space.grid.objection(candidate.options))
    )


def renamed(trial: Trial, workloads: dict[str, str]) -> tuple[Measurement, ...]:
    return tuple(
        level.model_copy(update={"workload": name})
        for name, old_name in workloads.items()
        for level in trial.measurements
        if level.workload == old_name
    )


def trials(
    plan: Plan, prompts: Mapping[str, str | None], runs: Sequence[PastRun]
) -> Iterator[EarlierTrial]:
    """Yields the earlier trials, newest first. Another model's count if it has the same shape."""
    wanted = traffic_of(plan, prompts)
    for count, old in enumerate(runs, 1):
        model = old.plan.model
        if model.id != plan.model.id and (not model.shape or model.shape != plan.model.shape):
            continue
        had, workloads, later = traffic_of(old.plan, old.prompts).items(), {}, runs[:count]
        for name, traffic in wanted.items():
            if same := [old_name for old_name, other in had if other == traffic]:
                workloads[name] = name if name in same else same[0]
        for trial in reversed(old.trials):
            if workloads and (candidate := _today(plan, trial.candidate)):
                today = {"candidate": candidate, "label": plan.sweep.label(candidate)}
                today_trial = trial.model_copy(
                    update=today | {"measurements": renamed(trial, workloads)}
                )
                then = trial.candidate.space
                # What was only built shows that the worker can build, and not that it can serve.
                in_build = trial.failure is not None and trial.failure.stage == "build"
                sound = (then, "ok") in old.worked or (in_build and (then, "built") in old.worked)
                space = old.plan.sweep.spaces[then]
                yield EarlierTrial(old, today_trial, workloads, sound, space, later)


def newest(found: Sequence[EarlierTrial]) -> list[EarlierTrial]:
    newest: dict[str, EarlierTrial] = {}
    for old in found:
        newest.setdefault(old.trial.candidate.key, old)
    return list(newest.values())


def hints(found: Sequence[EarlierTrial]) -> list[Trial]:
    """Returns the earlier trials unchecked, for `plan`, which has no worker to check them on."""
    return [old.trial for old in newest(found)][:MAX_HINTS]
