"""What a run takes over from earlier ones: results that still hold, and hints from the rest."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from enginesweep.backends import shortlist_rank
from enginesweep.core.records.reuse import Inheritance, Reused
from enginesweep.core.records.run import Plan, Trial
from enginesweep.selection import shortlist
from enginesweep.selection.ranking import rank, score_trial
from enginesweep.steps.reuse import earlier_trials, validity
from enginesweep.steps.reuse.earlier_trials import EarlierTrial
from enginesweep.steps.reuse.validity import Worker
from enginesweep.steps.server_configs import render
from enginesweep.store import engines
from enginesweep.store.runs import Run, runs_of


def _is_settled(plan: Plan, alike: Sequence[EarlierTrial]) -> bool:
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


def _repeats(plan: Plan, found: Sequence[EarlierTrial], worker: Worker) -> dict[str, list[Trial]]:
    """The rounds of confirmation that candidates have played since their trials, by candidate."""
    origins = {old.trial.candidate.key: old for old in found}
    repeats: dict[str, list[Trial]] = {key: [] for key in origins}
    if not found:
        return repeats
    first = min((old.run for old in found), key=lambda run: run.id)
    for run in (run for run in runs_of(first.store, first.sweep) if run.id >= first.id):
        for again in run.repeats():
            old = origins.get(again.candidate.key)
            if old and run.id >= old.run.id and again.status == "ok" and worker.ran(again):
                same_files = again.footprint.items() <= old.trial.footprint.items()
                same_engine = again.engine_key == old.trial.engine_key
                if (
                    same_files
                    and same_engine
                    and validity.conditions_of(run) == validity.conditions_of(old.run)
                ):
                    update = {"candidate": old.trial.candidate, "label": old.trial.label}
                    levels = earlier_trials.renamed(again, old.workloads)
                    again = again.model_copy(update=update | {"measurements": levels})
                    if needed := validity.levels_needed(plan, again):
                        kept = again.model_copy(update={"measurements": needed})
                        repeats[again.candidate.key].append(kept)
    return repeats


def sort_earlier_trials(
    run: Run, position: int, worker: Worker, found: Sequence[EarlierTrial], picked: Collection[str]
) -> Inheritance:
    """Sorts one space's earlier trials. Of each candidate, the newest on today's terms decides."""
    plan = run.plan
    own = [old for old in found if old.trial.candidate.space == position]
    current = [old for old in own if validity.is_still_valid(run, old, worker)]
    alike: dict[tuple[str, str], list[EarlierTrial]] = {}
    for old in current:
        alike.setdefault((old.trial.candidate.key, old.trial.status), []).append(old)
    valid, unsettled = [], []
    # A build alone is no measurement. If it has a slot to itself, the store is simply asked again.
    all_get_slots = plan.sweep.search.strategy == "grid" and not plan.has_untried
    for old in earlier_trials.newest(current):
        trial, key = old.trial, old.trial.candidate.key
        levels = validity.levels_needed(plan, trial) if trial.status == "ok" else trial.measurements
        if key in picked or levels is None:
            continue
        if trial.status == "built" and (all_get_slots or is_gone(run, trial)):
            continue
        if _is_settled(plan, alike[key, trial.status]):
            valid.append(replace(old, trial=trial.model_copy(update={"measurements": levels})))
        elif trial.status != "ok":
            unsettled.append(trial)

    repeats, reused = _repeats(plan, valid, worker), []
    for index, old in enumerate(reversed(valid)):
        # Spaces are judged apart, on their own workers, so their numbers interleave.
        number = {"number": sum(plan.slots.values()) + 1 + position + index * len(plan.hardware)}
        again = tuple(trial.model_copy(update=number) for trial in repeats[old.trial.candidate.key])
        trial = old.trial.model_copy(update=number)
        reused.append(Reused(trial=trial, run=old.run.id, number=old.trial.number, repeats=again))
    reused = _with_a_leader_in_store(run, _with_a_sound_incumbent(run, reused))
    taken = {old.trial.candidate.key for old in reused} | {t.candidate.key for t in unsettled}
    stale = [
        old.trial for old in earlier_trials.newest(own) if old.trial.candidate.key not in taken
    ]
    return Inheritance(
        reused=tuple(reused),
        stale=tuple(stale[: earlier_trials.MAX_HINTS]),
        unsettled=tuple(unsettled),
    )


def is_gone(run: Run, trial: Trial) -> bool:
    """Tells whether its engine has been pruned or damaged. Nothing is fetched from a bucket."""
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
        is_contradicted = pooled.score is None and score_trial(old.trial, run.plan.sweep).score
        return bool(is_contradicted) or is_gone(run, old.trial)

    return [o for o in reused if o.trial.candidate != run.plan.incumbent or not is_in_doubt(o)]


def _with_a_leader_in_store(run: Run, reused: list[Reused]) -> list[Reused]:
    """A leader whose engine has been pruned could not be promoted, so it is tried again."""
    plan, repeats = run.plan, [again for old in reused for again in old.repeats]
    contenders = [
        scored
        for scored in rank([old.trial for old in reused], plan.sweep, repeats)
        if scored.score is not None and render.can_serve(run, scored.trial)
    ]
    for scored in shortlist.eligible(contenders, plan, shortlist_rank):
        if not is_gone(run, scored.trial):
            break
        reused = [old for old in reused if old.trial.number != scored.trial.number]
    return reused
