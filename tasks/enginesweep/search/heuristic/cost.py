"""What a trial of a candidate would cost: the devices that it holds, and for how long."""

import statistics
from collections.abc import Callable, Sequence

from enginesweep.core.config.space import Candidate
from enginesweep.core.records.run import Trial
from enginesweep.search.interface import SearchState

_UNMEASURED_BUILD = 2.0
"""A build against the rest of a trial, until one has been timed."""


def durations(state: SearchState, trials: Sequence[Trial]) -> Callable[[Candidate], float]:
    """Returns a trial's time, where 1 is that of restarting an engine that is there already."""
    failed = {t.candidate.key for t in trials if t.failure and t.engine is None}
    built = {
        stage
        for candidate in state.picked
        if candidate.key not in failed
        for stage in state.stages(candidate)
    }
    ratios: dict[str, list[float]] = {}
    for trial in (*trials, *state.stale):
        rest_s = (trial.created_at - trial.started_at).total_seconds() - trial.build_s
        if trial.build_s and trial.measurements and rest_s > 0:
            ratios.setdefault(trial.candidate.backend, []).append(trial.build_s / rest_s)
    build = {backend: statistics.median(found) for backend, found in ratios.items()}

    def duration(candidate: Candidate) -> float:
        stages = state.stages(candidate)
        new = sum(stage not in built for stage in stages) / max(len(stages), 1)
        return 1 + new * build.get(candidate.backend, _UNMEASURED_BUILD)

    return duration
