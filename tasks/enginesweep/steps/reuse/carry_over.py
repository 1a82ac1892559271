"""What a run takes over from earlier ones: results that still hold, and hints from the rest."""

import itertools
from collections.abc import Collection, Sequence

from enginesweep.backends import shortlist_rank
from enginesweep.core.config.goal import Goal
from enginesweep.core.records.reuse import Inheritance, Reused
from enginesweep.core.records.run import Plan, Trial
from enginesweep.selection import shortlist
from enginesweep.selection.ranking import ScoredTrial, rank
from enginesweep.steps.reuse import earlier_trials, second_look, stored_levels, validity
from enginesweep.steps.reuse.earlier_trials import EarlierTrial, is_listed
from enginesweep.steps.reuse.validity import Worker
from enginesweep.steps.server_configs import render
from enginesweep.steps.trial import shortcuts
from enginesweep.store import engines
from enginesweep.store.runs import Run


def _for_today(plan: Plan, trial: Trial, then: Goal) -> Trial | None:
    """Returns it with the levels that count today, or None if they are too few."""
    if trial.status != "ok":
        return trial
    return stored_levels.as_whole(plan, trial, then) or stored_levels.as_cut_short(
        plan, trial, then
    )


def _repeats(
    plan: Plan, old: EarlierTrial, newer: EarlierTrial | None, worker: Worker | None
) -> list[Trial]:
    """The rounds of confirmation that a trial has played, until a newer one took its place."""
    trial, found = old.trial, list[Trial]()
    for past in reversed(old.later_runs[len(newer.later_runs) if newer else 0 :]):
        for again in past.repeats:
            if (
                again.candidate.key == trial.candidate.key
                and (worker.ran(again) if worker else again.toolchain == trial.toolchain)
                and again.footprint.items() <= trial.footprint.items()
                and again.engine_key == trial.engine_key
                and validity.conditions_of(past) == validity.conditions_of(old.run)
            ):
                levels = earlier_trials.renamed(again, old.workloads)
                update = {"candidate": trial.candidate, "label": trial.label}
                again = again.model_copy(update=update | {"measurements": levels})
                today = _for_today(plan, again, past.plan.sweep.goal)
                # Without the level that scored, the rest of a round would pass for a miss.
                if today and not (today.cut_short and len(today.measurements) < len(levels)):
                    found.append(today)
    return found


def _with_repeats(
    plan: Plan, own: Sequence[EarlierTrial], worker: Worker
) -> list[tuple[Trial, list[Trial]]]:
    """Those of a candidate's trials that ended as its newest did, each with its rounds."""
    return [
        (old.trial, _repeats(plan, old, newer, worker) if old.trial.status == "ok" else [])
        for newer, old in zip([None, *own], own, strict=False)
        if old.trial.status == own[0].trial.status
    ]


def sort_earlier_trials(
    run: Run, position: int, worker: Worker, found: Sequence[EarlierTrial], picked: Collection[str]
) -> Inheritance:
    """Sorts one space's earlier trials. Of each candidate, the newest on today's terms decides."""
    plan = run.plan
    own = [old for old in found if old.trial.candidate.space == position]
    current: dict[str, list[EarlierTrial]] = {}
    for old in own:
        if validity.is_still_valid(run, old, worker):
            current.setdefault(old.trial.candidate.key, []).append(old)
    others_work = any(trials[0].trial.status == "ok" for trials in current.values())
    valid, unsettled = [], []
    # A build alone is no measurement. If it has a slot to itself, the store is simply asked again.
    all_get_slots = plan.sweep.search.strategy == "grid" and not plan.has_untried
    for key, trials in current.items():
        trial = _for_today(plan, trials[0].trial, trials[0].run.plan.sweep.goal)
        if key in picked or trial is None:
            continue
        if trial.status == "built" and (all_get_slots or is_gone(run, trial)):
            continue
        alike = [old for old in trials if old.trial.status == trial.status]
        if second_look.is_settled(plan, alike, others_work):
            valid.append(trial)
        elif trial.status != "ok":
            unsettled.append(trial)

    # Spaces are judged apart, on their own workers, so their numbers interleave.
    numbers = itertools.count(sum(plan.slots.values()) + 1 + position, len(plan.hardware))
    results, before = [], {}
    for trial, number in zip(reversed(valid), numbers, strict=False):
        origin, *_ = trials = current[trial.candidate.key]
        (_, repeats), *before[number] = _with_repeats(plan, trials, worker)
        trial, *repeats = (one.model_copy(update={"number": number}) for one in (trial, *repeats))
        result = Reused(
            trial=trial, run=origin.run.id, number=origin.trial.number, repeats=(*repeats,)
        )
        results.append(result)
    results = _still_behind(
        run, results, [old for old in found if old.trial.candidate.space != position]
    )
    leader, reused = next((scored.trial for scored in _contenders(plan, results)), None), []
    for result in results:
        trial = result.trial
        is_due = second_look.is_due(plan, [(trial, result.repeats), *before[trial.number]], leader)
        # What is live waits for no spare slot, since all else is judged by it.
        if trial.candidate != plan.incumbent or not (is_due or is_gone(run, trial)):
            reused.append(result.model_copy(update={"second_look": is_due}))
    reused = _with_a_leader_in_store(run, reused)
    taken = {old.trial.candidate.key for old in reused} | {t.candidate.key for t in unsettled}
    stale = [
        old.trial for old in earlier_trials.newest(own) if old.trial.candidate.key not in taken
    ]
    return Inheritance(
        reused=tuple(reused),
        stale=tuple(stale[: earlier_trials.MAX_HINTS]),
        unsettled=tuple(unsettled),
        warnings=tuple(run.store.damaged.values()),
    )


def _still_behind(
    run: Run, results: list[Reused], elsewhere: Sequence[EarlierTrial]
) -> list[Reused]:
    """Leaves out those that were cut short for a leader who is no longer that far ahead.

    The leader may be of another space, whose own worker has yet to say if its result still holds.
    """
    plan = run.plan
    if not any(old.trial.cut_short for old in results):
        return results
    trials = [old.trial for old in results]
    repeats = [again for old in results for again in old.repeats]
    for number, old in enumerate(earlier_trials.newest(elsewhere), 1):
        counts = validity.has_same_inputs(plan, old) and is_listed(plan, old.trial.candidate)
        if counts and (trial := _for_today(plan, old.trial, old.run.plan.sweep.goal)):
            starts = (trial, *_repeats(plan, old, None, None))
            trial, *rounds = (one.model_copy(update={"number": -number}) for one in starts)
            trials.append(trial)
            repeats += rounds
    leader = shortcuts.leader_of(run, trials, repeats)
    return [
        old
        for old in results
        if not old.trial.cut_short or stored_levels.is_still_behind(plan, old.trial, leader)
    ]


def is_gone(run: Run, trial: Trial) -> bool:
    """Tells whether its engine has been pruned or damaged. Nothing is fetched from a bucket."""
    store, engine = run.store, trial.engine
    return engine is not None and not (
        engines.is_stored(store, engine) and (store.is_remote or engines.is_intact(store, engine))
    )


def _contenders(plan: Plan, reused: Sequence[Reused]) -> list[ScoredTrial]:
    repeats = [again for old in reused for again in old.repeats]
    return [s for s in rank([old.trial for old in reused], plan.sweep, repeats) if s.score]


def _with_a_leader_in_store(run: Run, reused: list[Reused]) -> list[Reused]:
    """Leaves out leaders whose engines are gone, so that they are built and tried again."""
    contenders = [s for s in _contenders(run.plan, reused) if render.can_serve(run, s.trial)]
    for scored in shortlist.eligible(contenders, run.plan, shortlist_rank):
        if not is_gone(run, scored.trial):
            break
        reused = [old for old in reused if old.trial.number != scored.trial.number]
    return reused
