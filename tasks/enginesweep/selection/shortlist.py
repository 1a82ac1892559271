"""The shortlist of the spaces whose backend has one. Users know its entries as picks.

For each group and workload it has the best trial, among the most preferred of those that worked.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Plan, Trial
from enginesweep.core.shortlist import ShortlistRank
from enginesweep.selection.ranking import ScoredTrial, score_trial

Ranker = Callable[[Sweep, Candidate, Options], ShortlistRank | None]
"""Asks the candidate's backend, as `backends.shortlist_rank` does."""


@dataclass(frozen=True)
class ShortlistEntry:
    quantization: str
    """The rank's group, under the name that the JSON output and MLflow have for it."""
    preference: int
    workload: str
    trial: Trial
    level: Measurement
    score: float
    """The objective's metric at that level."""


def of(trials: Iterable[Trial], sweep: Sweep, ranker: Ranker) -> list[ShortlistEntry]:
    """Returns the entries in the order of the workloads, and within each the best first."""
    sign = -1 if sweep.goal.maximises else 1
    ranked = [(t, rank) for t in trials if (rank := ranker(sweep, t.candidate, t.settings))]
    entries = []
    for workload in sweep.workloads:
        alone = sweep.model_copy(update={"workloads": (workload,)})
        groups: dict[str, list[ShortlistEntry]] = {}
        for trial, rank in ranked:
            if score := (scored := score_trial(trial, alone)).score:
                entry = ShortlistEntry(*rank, str(workload.name), trial, scored.levels[0], score)
                groups.setdefault(rank.group, []).append(entry)
        best = (
            min(group, key=lambda one: (one.preference, sign * one.score, one.trial.number))
            for group in groups.values()
        )
        entries += sorted(best, key=lambda entry: sign * entry.score)
    return entries


def eligible(contenders: Sequence[ScoredTrial], plan: Plan, ranker: Ranker) -> list[ScoredTrial]:
    """Returns those that may win: the shortlist, all of other spaces, and what is live."""
    listed = {entry.trial.number for entry in of((s.trial for s in contenders), plan.sweep, ranker)}
    return [
        scored
        for scored in contenders
        if scored.trial.number in listed
        or scored.trial.candidate == plan.incumbent
        or not ranker(plan.sweep, scored.trial.candidate, scored.trial.settings)
    ]
