"""What a run's other results let a trial leave out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from enginesweep.backends import devices_of, shortlist_rank
from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.run import Trial
from enginesweep.measure.steadiness import NOTICEABLE
from enginesweep.selection.ranking import ScoredTrial, rank
from enginesweep.selection.verdict import Evidence
from enginesweep.steps.server_configs import render
from enginesweep.steps.trial.score_bounds import load_of
from enginesweep.store.runs import Run


@dataclass(frozen=True)
class Shortcuts:
    """By default there are none: every ladder is climbed from its bottom, with whole levels."""

    ends_levels: bool = False
    """Whether a level may end before its last request."""
    first_loads: Mapping[str, float] = field(default_factory=dict)
    """For each workload, the load that is likely to score."""
    leader: ScoredTrial | None = None
    """The trial ends once it cannot catch this one."""
    live: ScoredTrial | None = None
    """While it might beat this one, it goes on until it has a score, in case the leader falls."""
    earlier: Sequence[Trial] = ()
    """For a round of confirmation: the candidate's trial, and its rounds so far."""
    is_live: bool = False
    knows_real_text: bool = False
    """Whether an earlier start in this run was no slower on real text than on random tokens."""


def is_exhaustive(sweep: Sweep) -> bool:
    return sweep.search.full_ladder or sweep.search.strategy == "grid"


def may_cut_short(sweep: Sweep, candidate: Candidate, settings: Options) -> bool:
    """Tells whether the candidate's trial may end once it cannot catch the leader.

    A shortlist has the best of each group under each workload, and so has no one leader.
    """
    return not (is_exhaustive(sweep) or shortlist_rank(sweep, candidate, settings))


def _loads(scored: ScoredTrial | None) -> dict[str, float]:
    return {level.workload: load_of(level) for level in scored.levels} if scored else {}


def _middle_loads(sweep: Sweep, trial: Trial) -> dict[str, float]:
    """Returns the middle load of each ladder of four or more numbers of users, to begin with.

    The lightest levels take longest, and can end early once a heavier one has scored.
    """
    ladders = {
        str(w.name): sweep.levels(w, trial.settings) for w in sweep.workloads if w.concurrency
    }
    return {
        name: load_of(own[(len(own) - 1) // 2]) for name, own in ladders.items() if len(own) > 3
    }


def leader_of(run: Run, trials: Sequence[Trial], repeats: Sequence[Trial]) -> ScoredTrial | None:
    """Returns the best that nothing known would keep from going live."""
    plan, objection = run.plan, partial(render.objection, run)
    evidence = Evidence(
        plan, trials, lambda *_: None, shortlist_rank, objection=objection, earlier_repeats=repeats
    )
    for scored in evidence.contenders(rank(trials, plan.sweep, repeats)):
        trial = scored.trial
        if not (trial.cut_short or plan.holds(trial.candidate) or evidence.concern(trial)):
            return scored
    return None


def for_trial(run: Run, trial: Trial) -> Shortcuts:
    """Returns those of a trial that is about to be measured, and has its settings."""
    plan, candidate = run.plan, trial.candidate
    if not may_cut_short(plan.sweep, candidate, trial.settings):
        return Shortcuts()
    trials, repeats = run.all_trials(), run.earlier_repeats()
    if candidate == plan.incumbent or not (leader := leader_of(run, trials, repeats)):
        return Shortcuts(True, _middle_loads(plan.sweep, trial))
    known = [scored for scored in rank(trials, plan.sweep, repeats) if scored.score]
    live = next((scored for scored in known if scored.trial.candidate == plan.incumbent), None)

    def unlikeness(scored: ScoredTrial) -> tuple[bool, bool]:
        devices = {devices_of(plan, one) for one in (trial, scored.trial)}
        return len(devices) > 1, scored.trial.candidate.hardware != candidate.hardware

    return Shortcuts(True, _loads(min(known, key=unlikeness)), leader, live)


def for_round(run: Run, trial: Trial) -> Shortcuts:
    """Returns those of a round of confirmation, which begins where the last start scored."""
    sweep = run.plan.sweep
    starts = (run.trial(trial.number), *run.earlier_repeats(), *run.repeats())
    earlier = [one for one in starts if one and one.number == trial.number and one.status == "ok"]
    if sweep.search.full_ladder:
        return Shortcuts()
    if all(start.cut_short for start in earlier):  # It might fail at a load that it has never had.
        return Shortcuts(ends_levels=not is_exhaustive(sweep))
    (last,) = rank(earlier[-1:], sweep)
    timed = (
        m.real_text for t in earlier if t.started_at >= run.plan.created_at for m in t.measurements
    )
    slowdowns = [reading.slowdown for reading in timed if reading]
    return Shortcuts(
        ends_levels=not is_exhaustive(sweep),
        first_loads=_loads(last),
        earlier=earlier,
        is_live=trial.candidate == run.plan.incumbent,
        knows_real_text=bool(slowdowns) and not any(s.exceeds(NOTICEABLE) for s in slowdowns),
    )
