"""The trials of a sweep's earlier runs, put in the terms of today's plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.config.workload import Workload
from enginesweep.core.fields import as_text
from enginesweep.core.records.run import Measurement, Plan, Trial
from enginesweep.store.runs import Run, runs_of

MAX_HINTS = 200
_NOT_TRAFFIC = {"name", "prompts", "concurrency", "request_rate", "requests", "weight"}


@dataclass(frozen=True)
class EarlierTrial:
    """A trial of an earlier run, in the terms of today's plan."""

    run: Run
    trial: Trial
    """With today's candidate, and the measurements of those workloads that are still the same."""
    workloads: dict[str, str]
    """Their old names, by those of today."""
    had_company: bool
    """Whether another candidate of its space worked in that run, so that the worker was sound."""
    space: Space
    """As the file had it then."""


def has_earlier_runs(run: Run) -> bool:
    return any(name != run.id for name in run.store.names(f"sweeps/{run.sweep}/runs"))


def traffic_of(run: Run, workload: Workload) -> tuple[object, ...]:
    prompts = workload.prompts and run.store.get(run.key(f"prompts/{workload.name}.jsonl"))
    return workload.model_dump(exclude=_NOT_TRAFFIC), prompts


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
    wanted = [space.point(0) | own for own in space.priority]
    return (
        candidate == plan.incumbent
        or candidate.options in wanted
        or all(as_text(v) in map(as_text, space.options[n]) for n, v in candidate.options.items())
    )


def renamed(trial: Trial, workloads: dict[str, str]) -> tuple[Measurement, ...]:
    return tuple(
        level.model_copy(update={"workload": name})
        for name, old_name in workloads.items()
        for level in trial.measurements
        if level.workload == old_name
    )


def trials(run: Run, plan: Plan) -> Iterator[EarlierTrial]:
    """Yields the earlier trials, newest first. Another model's count if it has the same shape."""
    wanted = {str(workload.name): traffic_of(run, workload) for workload in plan.sweep.workloads}
    for old in reversed(runs_of(run.store, run.sweep)):
        if old.id == run.id or not (own := old.trials()):
            continue
        model = old.plan.model
        if model.id != plan.model.id and (not model.shape or model.shape != plan.model.shape):
            continue
        had = [(str(w.name), traffic_of(old, w)) for w in old.plan.sweep.workloads]
        workloads = {}
        for name, traffic in wanted.items():
            if same := [old_name for old_name, other in had if other == traffic]:
                workloads[name] = name if name in same else same[0]
        worked = {(trial.candidate.space, trial.status) for trial in own}
        for trial in reversed(own):
            is_a_result = not trial.failure or trial.failure.kind != "unavailable"
            if workloads and is_a_result and (candidate := _today(plan, trial.candidate)):
                today = {"candidate": candidate, "label": plan.sweep.label(candidate)}
                today_trial = trial.model_copy(
                    update=today | {"measurements": renamed(trial, workloads)}
                )
                then = trial.candidate.space
                # What was only built shows that the worker can build, and not that it can serve.
                in_build = trial.failure is not None and trial.failure.stage == "build"
                sound = (then, "ok") in worked or (in_build and (then, "built") in worked)
                yield EarlierTrial(old, today_trial, workloads, sound, old.plan.sweep.spaces[then])


def newest(found: Sequence[EarlierTrial]) -> list[EarlierTrial]:
    newest: dict[str, EarlierTrial] = {}
    for old in found:
        newest.setdefault(old.trial.candidate.key, old)
    return list(newest.values())


def hints(run: Run, plan: Plan) -> list[Trial]:
    """Returns the earlier trials unchecked, for `plan`, which has no worker to check them on."""
    return [old.trial for old in newest(list(trials(run, plan)))][:MAX_HINTS]
