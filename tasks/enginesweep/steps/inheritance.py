"""What a run takes over from earlier ones: results that still hold, and hints from the rest."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job
from enginesweep.core.fields import as_text
from enginesweep.core.hardware import Device
from enginesweep.core.history import Inheritance, Reused
from enginesweep.core.records import UNKNOWN_VERSION, Measurement, Plan, Toolchain, Trial, now
from enginesweep.core.space import Candidate, Space
from enginesweep.core.workload import Workload
from enginesweep.selection import picks
from enginesweep.selection.ranking import rank, stand
from enginesweep.steps import building, configs, footprint, ladder
from enginesweep.steps.attempt import Attempt
from enginesweep.store import engines
from enginesweep.store.runs import Run, runs_of

MAX_HINTS = 200
MAX_AGE_WITHOUT_VERSION = timedelta(days=7)
"""A server can change behind the same command, as a container's `latest` does."""
_NOT_TRAFFIC = {"name", "prompts", "concurrency", "request_rate", "requests", "weight"}


@dataclass(frozen=True)
class Earlier:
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


def _traffic(run: Run, workload: Workload) -> tuple[object, ...]:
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
    return max(alike, key=lambda candidate: _is_listed(plan, candidate), default=None)


def _is_listed(plan: Plan, candidate: Candidate) -> bool:
    space = plan.sweep.spaces[candidate.space]
    wanted = [space.point(0) | own for own in space.priority]
    return (
        candidate == plan.incumbent
        or candidate.options in wanted
        or all(as_text(v) in map(as_text, space.options[n]) for n, v in candidate.options.items())
    )


def _renamed(trial: Trial, workloads: dict[str, str]) -> tuple[Measurement, ...]:
    return tuple(
        level.model_copy(update={"workload": name})
        for name, old_name in workloads.items()
        for level in trial.measurements
        if level.workload == old_name
    )


def earlier(run: Run, plan: Plan) -> Iterator[Earlier]:
    """Newest first. Another model's trials count if it has the same shape."""
    wanted = {str(workload.name): _traffic(run, workload) for workload in plan.sweep.workloads}
    for old in reversed(runs_of(run.store, run.sweep)):
        if old.id == run.id or not (trials := old.trials()):
            continue
        model = old.plan.model
        if model.id != plan.model.id and (not model.shape or model.shape != plan.model.shape):
            continue
        had = [(str(w.name), _traffic(old, w)) for w in old.plan.sweep.workloads]
        workloads = {}
        for name, traffic in wanted.items():
            if same := [old_name for old_name, other in had if other == traffic]:
                workloads[name] = name if name in same else same[0]
        worked = {(trial.candidate.space, trial.status) for trial in trials}
        for trial in reversed(trials) if workloads else ():
            is_a_result = not trial.failure or trial.failure.kind != "unavailable"
            if is_a_result and (candidate := _today(plan, trial.candidate)):
                today = {"candidate": candidate, "label": plan.sweep.label(candidate)}
                today_trial = trial.model_copy(
                    update=today | {"measurements": _renamed(trial, workloads)}
                )
                then = trial.candidate.space
                # What was only built shows that the worker can build, and not that it can serve.
                in_build = trial.failure is not None and trial.failure.stage == "build"
                sound = (then, "ok") in worked or (in_build and (then, "built") in worked)
                yield Earlier(old, today_trial, workloads, sound, old.plan.sweep.spaces[then])


def _allows_errors(plan: Plan) -> bool:
    """Without a limit on them, one failed request or probe rejects a trial."""
    return "error_rate" in plan.sweep.goal.limits


def _levels_needed(plan: Plan, trial: Trial) -> tuple[Measurement, ...] | None:
    """What a trial of today would measure. None if some of that is missing, or rests on less."""
    sweep, kept = plan.sweep, []
    for workload in sweep.workloads:
        own = (m for m in trial.measurements if m.workload == workload.name)
        measured = {(m.concurrency, m.request_rate): m for m in own}
        for level in sweep.levels(workload, trial.settings):
            found = measured.get((level.concurrency, level.request_rate))
            if found is None or found.requests < level.requests:
                return None
            if found.metrics.get("error_rate") and not _allows_errors(plan):
                return None
            kept.append(_repriced(plan, trial, found))
            if ladder.ends(sweep, found):
                break
    return tuple(kept)


def _repriced(plan: Plan, trial: Trial, level: Measurement) -> Measurement:
    metrics, hardware = level.metrics, plan.hardware_of(trial.candidate, trial.device)
    rate, share = metrics.get("output_tokens_per_s"), metrics.get("output_tokens_per_s_per_device")
    if not rate or not share:
        return level
    price = hardware.usd_per_replica_hour(round(rate / share))
    cost = None if price is None else price / 3600 / rate * 1e6
    return level.model_copy(update={"metrics": metrics | {"usd_per_million_tokens": cost}})


@dataclass(frozen=True)
class Worker:
    """What a trial of one space would find here today."""

    job: Job
    device: Device
    toolchain: Toolchain

    def ran(self, trial: Trial) -> bool:
        """Whether the trial had the same. Another host of the same kind will do."""
        device = trial.device and trial.device.model_copy(update={"host": self.device.host})
        is_unsure = self.toolchain.version == UNKNOWN_VERSION
        if is_unsure and now() - trial.started_at > MAX_AGE_WITHOUT_VERSION:
            return False
        return (device, trial.toolchain) == (self.device, self.toolchain)

    def would_repeat(self, run: Run, trial: Trial) -> bool:
        """Whether it would build, serve and check the same, which after an edit it would not."""
        backend, job = BACKENDS[trial.candidate.backend], self.job
        job = replace(job, options=trial.candidate.options)
        if backend.objection(job):
            return False
        recipe = backend.recipe(job)
        files = footprint.of(job, recipe, self.toolchain, run.plan.sweep.quality or None)
        if not files.items() <= trial.footprint.items():
            return False
        if not trial.engine_key or not recipe.stages:
            return True
        again = Attempt(run, trial, Path(), trial.label)
        return trial.engine_key == building.engine_key(again, recipe.stages)

    def reference(self, space: Space) -> str:
        """The key of what the gate compares with. The order of a space's values can change it."""
        job = replace(self.job, space=space)
        return Candidate.of(0, space, BACKENDS[space.backend].reference(job) | space.reference).key

    def configures(self, trial: Trial, then: Plan) -> bool:
        """Whether it would give the same settings. Some follow the workloads, as a context does."""
        job = replace(self.job, options=trial.candidate.options)
        if job.plan and job.plan.sweep.workloads == then.sweep.workloads:
            return True
        old_job = replace(job, plan=then, longest_request_tokens=then.longest_request_tokens)
        recipe = BACKENDS[trial.candidate.backend].recipe
        return recipe(job).settings == recipe(old_job).settings


def _pins(plan: Plan) -> tuple[object, ...]:
    model, tokenizer = plan.model, plan.model.tokenizer
    return model.id, model.commit, tokenizer and tokenizer.commit, plan.sweep.inputs


def _same_gate(plan: Plan, old: Earlier, worker: Worker) -> bool:
    then, space = old.run.plan, worker.job.space
    if not plan.sweep.quality:
        return not then.sweep.quality or old.trial.status != "rejected"
    return (
        then.sweep.quality == plan.sweep.quality
        and _allows_errors(then) == _allows_errors(plan)
        and (old.space == space or worker.reference(old.space) == worker.reference(space))
    )


def _same_terms(run: Run, old: Earlier, worker: Worker) -> bool:
    plan, trial = run.plan, old.trial
    return (
        plan.model.commit is not None
        and _pins(old.run.plan) == _pins(plan)
        and len(old.workloads) == len(plan.sweep.workloads)
        and worker.ran(trial)
        and _is_listed(plan, trial.candidate)
        # What was rolled back would lead every night, and keep the runner-up from its turn.
        and (trial.candidate == plan.incumbent or not plan.holds(trial.candidate))
        and _same_gate(plan, old, worker)
        and worker.would_repeat(run, trial)
        and worker.configures(trial, old.run.plan)
    )


def _is_settled(plan: Plan, alike: Sequence[Earlier]) -> bool:
    """Whether trying again would end the same way. Much that fails can be mended overnight.

    `alike` are a candidate's trials that ended as its newest did, which comes first.
    """
    old, times = alike[0], len(alike)
    trial, then = old.trial, old.run.plan.sweep
    if trial.status in ("ok", "built"):
        is_unchecked = trial.status == "ok" and plan.sweep.quality and trial.drift is None
        return not is_unchecked or times > 1
    same_load = (then.workloads, then.goal.limits) == (plan.sweep.workloads, plan.sweep.goal.limits)
    if not any(one.had_company for one in alike) or trial.candidate == plan.incumbent:
        return False
    if trial.failure:
        timed_out = trial.failure.kind == "timed_out" and then.timeouts != plan.sweep.timeouts
        return same_load and not timed_out and (trial.failure.kind == "out_of_memory" or times > 1)
    if not trial.measurements:
        return True  # The gate refused it before any load.
    return same_load and (times > 1 or not any(level.doubts for level in trial.measurements))


def _setting(run: Run) -> tuple[object, ...]:
    workloads = run.plan.sweep.workloads
    return _pins(run.plan), workloads, [_traffic(run, workload) for workload in workloads]


def _repeats(plan: Plan, found: Sequence[Earlier], worker: Worker) -> dict[str, list[Trial]]:
    """The rounds of confirmation that candidates have played since their trials, by candidate."""
    origins = {old.trial.candidate.key: old for old in found}
    repeats: dict[str, list[Trial]] = {key: [] for key in origins}
    first = min((old.run.id for old in found), default=None)
    for run in runs_of(found[0].run.store, found[0].run.sweep) if first else ():
        for again in run.repeats() if first and run.id >= first else ():
            old = origins.get(again.candidate.key)
            if old and run.id >= old.run.id and again.status == "ok" and worker.ran(again):
                same_files = again.footprint.items() <= old.trial.footprint.items()
                same_engine = again.engine_key == old.trial.engine_key
                if same_files and same_engine and _setting(run) == _setting(old.run):
                    update = {"candidate": old.trial.candidate, "label": old.trial.label}
                    levels = _renamed(again, old.workloads)
                    again = again.model_copy(update=update | {"measurements": levels})
                    if needed := _levels_needed(plan, again):
                        kept = again.model_copy(update={"measurements": needed})
                        repeats[again.candidate.key].append(kept)
    return repeats


def judge(
    run: Run, position: int, worker: Worker, found: Sequence[Earlier], picked: Collection[str]
) -> Inheritance:
    """Sorts one space's earlier trials. Of each candidate, the newest on today's terms decides."""
    plan = run.plan
    own = [old for old in found if old.trial.candidate.space == position]
    current = [old for old in own if _same_terms(run, old, worker)]
    alike: dict[tuple[str, str], list[Earlier]] = {}
    for old in current:
        alike.setdefault((old.trial.candidate.key, old.trial.status), []).append(old)
    holding, unsettled = [], []
    # A build alone is no measurement. If it has a slot to itself, the store is simply asked again.
    all_get_slots = plan.sweep.search.strategy == "grid" and not plan.has_untried
    for old in _newest(current):
        trial, key = old.trial, old.trial.candidate.key
        levels = _levels_needed(plan, trial) if trial.status == "ok" else trial.measurements
        if key in picked or levels is None:
            continue
        if trial.status == "built" and (all_get_slots or is_gone(run, trial)):
            continue
        if _is_settled(plan, alike[key, trial.status]):
            holding.append(replace(old, trial=trial.model_copy(update={"measurements": levels})))
        elif trial.status != "ok":
            unsettled.append(trial)

    repeats, reused = _repeats(plan, holding, worker), []
    for index, old in enumerate(reversed(holding)):
        # Spaces are judged apart, on their own workers, so their numbers interleave.
        number = {"number": sum(plan.slots.values()) + 1 + position + index * len(plan.hardware)}
        again = tuple(trial.model_copy(update=number) for trial in repeats[old.trial.candidate.key])
        trial = old.trial.model_copy(update=number)
        reused.append(Reused(trial=trial, run=old.run.id, number=old.trial.number, repeats=again))
    reused = _with_a_leader_in_store(run, _with_a_sound_incumbent(run, reused))
    taken = {old.trial.candidate.key for old in reused} | {t.candidate.key for t in unsettled}
    stale = [old.trial for old in _newest(own) if old.trial.candidate.key not in taken]
    return Inheritance(
        reused=tuple(reused), stale=tuple(stale[:MAX_HINTS]), unsettled=tuple(unsettled)
    )


def _newest(found: Sequence[Earlier]) -> list[Earlier]:
    newest: dict[str, Earlier] = {}
    for old in found:
        newest.setdefault(old.trial.candidate.key, old)
    return list(newest.values())


def hints(run: Run, plan: Plan) -> list[Trial]:
    """For where there is no worker to judge them on."""
    return [old.trial for old in _newest(list(earlier(run, plan)))][:MAX_HINTS]


def is_gone(run: Run, trial: Trial) -> bool:
    """Whether its engine has been pruned or damaged. Nothing is fetched from a bucket."""
    store, engine = run.store, trial.engine
    return engine is not None and not (
        engines.is_stored(store, engine) and (store.is_remote or engines.is_intact(store, engine))
    )


def _with_a_sound_incumbent(run: Run, reused: list[Reused]) -> list[Reused]:
    """What is live is tried again if its engine is gone, or if a round has contradicted its trial.

    One missed limit would otherwise count against it every night, and start new rounds.
    """

    def is_in_doubt(old: Reused) -> bool:
        (pooled,) = rank([old.trial], run.plan.sweep, old.repeats)
        is_contradicted = pooled.score is None and stand(old.trial, run.plan.sweep).score
        return bool(is_contradicted) or is_gone(run, old.trial)

    return [o for o in reused if o.trial.candidate != run.plan.incumbent or not is_in_doubt(o)]


def _with_a_leader_in_store(run: Run, reused: list[Reused]) -> list[Reused]:
    """A leader whose engine has been pruned could not be promoted, so it is tried again."""
    plan, repeats = run.plan, [again for old in reused for again in old.repeats]
    contenders = [
        standing
        for standing in rank([old.trial for old in reused], plan.sweep, repeats)
        if standing.score is not None and configs.can_serve(run, standing.trial)
    ]
    for standing in picks.eligible(contenders, plan.sweep, plan.incumbent):
        if not is_gone(run, standing.trial):
            break
        reused = [old for old in reused if old.trial.number != standing.trial.number]
    return reused
