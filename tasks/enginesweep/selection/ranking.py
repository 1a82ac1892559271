"""Scores trials by the goal."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from enginesweep.core import capacity
from enginesweep.core.config.goal import Goal
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.metrics import Metrics
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial


@dataclass(frozen=True)
class ScoredTrial:
    """Where a trial stands under a goal."""

    trial: Trial
    score: float | None
    """In the unit of the objective's metric. None if the trial cannot win."""
    levels: tuple[Measurement, ...] = ()
    """For each workload, the level that scored, or else came nearest to the limits."""
    why_not: str | None = None
    excess: float = math.inf
    """The worst ratio of a metric to its limit, among those levels. It ranks the near misses."""
    is_known: bool = False
    """Whether every figure that the goal needs was measured, so that a miss is a real one."""
    samples: int = 1
    """How many measurements the score is the geometric mean of."""


def _excesses(metrics: Metrics, goal: Goal) -> dict[str, float]:
    """For each broken limit, the ratio of the metric to it. Unknown counts as broken."""
    broken = {}
    for name, bound in goal.limits.items():
        value = metrics.get(name)
        if value is None or not value <= bound:
            broken[name] = value / bound if value and value > bound > 0 else math.inf
    return broken


def objective(metrics: Metrics, goal: Goal) -> float | None:
    value = metrics.get(goal.metric)
    return value if value is not None and 0 < value < math.inf else None


def describe_miss(metrics: Metrics, goal: Goal) -> str:
    misses = []
    for name in _excesses(metrics, goal):
        shown = "unknown" if (value := metrics.get(name)) is None else f"{value:.6g}"
        misses.append(f"{name} is {shown}, and the limit is {goal.limits[name]:g}")
    return "; ".join(misses) or f"{goal.metric} is unknown"


def badness(metrics: Metrics, goal: Goal) -> tuple[float, float]:
    """Orders load levels, best first. The first figure is the excess, 0 within the limits."""
    if (value := objective(metrics, goal)) is None:
        return math.inf, math.inf
    broken = _excesses(metrics, goal)
    return max(broken.values()) if broken else 0.0, -value if goal.maximises else value


def _level_badness(level: Measurement, goal: Goal) -> tuple[float, float]:
    """Returns a level's `badness`. An overloaded one misses by the ratio of offered to served."""
    excess, value = badness(level.metrics, goal)
    if level.is_overloaded:
        behind = (level.request_rate or 0) / (level.metrics.get("requests_per_s") or math.inf)
        excess = max(excess, behind, 1)
    return excess, value


def _is_rankable(level: Measurement) -> bool:
    return not level.doubts or level.is_overloaded


def best_level(levels: Sequence[Measurement], goal: Goal) -> tuple[Measurement, float]:
    """Returns the best level that meets the goal and 0, or else the nearest miss and its excess."""
    best = min(
        filter(_is_rankable, capacity.scoring(levels, goal)),
        key=lambda level: _level_badness(level, goal),
    )
    return best, _level_badness(best, goal)[0]


def score_trial(trial: Trial, sweep: Sweep) -> ScoredTrial:
    """Scores a trial by the weighted geometric mean of its best level under each workload."""
    if trial.status != "ok":
        return ScoredTrial(trial, None, why_not=trial.reason)
    goal = sweep.goal
    chosen = []
    for workload in sweep.workloads:
        own = [m for m in trial.measurements if m.workload == workload.name]
        if not any(map(_is_rankable, capacity.scoring(own, goal))):
            lacking = f"no trusted measurement under {workload.name}"
            return ScoredTrial(trial, None, why_not=(not own and trial.cut_short) or lacking)
        chosen.append(best_level(own, goal))
    levels = tuple(level for level, _ in chosen)
    worst, excess = max(chosen, key=lambda pair: pair[1])
    if excess:
        known = all(
            level.metrics.get(name) is not None for level in levels for name in goal.metrics
        )
        miss = worst.doubts[0] if worst.is_overloaded else describe_miss(worst.metrics, goal)
        why_not = f"{miss} ({worst.workload} at {worst.level})"
        why_not += ". It was cut short, and a lighter load may do" if trial.cut_short else ""
        return ScoredTrial(trial, None, levels, why_not, excess, known)
    score = mean_over_workloads(levels, sweep, goal.metric)
    return ScoredTrial(trial, score, levels, excess=0, is_known=True)


def mean_over_workloads(levels: Sequence[Measurement], sweep: Sweep, metric: str) -> float | None:
    """Returns a metric as a score would weigh it, from one level of each workload."""
    values = [level.metrics.get(metric) or 0 for level in levels]
    if len(values) != len(sweep.workloads) or not all(0 < value < math.inf for value in values):
        return None
    weights = [workload.weight for workload in sweep.workloads]
    mean = math.exp(statistics.fmean(map(math.log, values), weights))
    return values[0] if len(values) == 1 else mean


def _pool(first: ScoredTrial, repeats: Sequence[ScoredTrial]) -> ScoredTrial:
    """Scores a trial together with its repeats, so that one lucky score does not stay on top."""
    if missed := next((repeat for repeat in repeats if repeat.score is None), None):
        why = f"when measured again: {missed.why_not}"
        return replace(first, score=None, why_not=why, excess=missed.excess)
    if first.score is None or not repeats:
        return first
    scores = [first.score, *(repeat.score or 0 for repeat in repeats)]
    return replace(first, score=statistics.geometric_mean(scores), samples=len(scores))


def rank(trials: Iterable[Trial], sweep: Sweep, repeats: Sequence[Trial] = ()) -> list[ScoredTrial]:
    """Orders trials: the best, the near misses, then the rest. A tie goes to the earlier."""
    sign = -1 if sweep.goal.maximises else 1

    def order(scored: ScoredTrial) -> tuple[float, ...]:
        score = sign * (scored.score or 0)
        return scored.excess, not scored.levels, score, scored.trial.number

    def pooled(trial: Trial) -> ScoredTrial:
        own = [score_trial(repeat, sweep) for repeat in repeats if repeat.number == trial.number]
        return _pool(score_trial(trial, sweep), own)

    return sorted(map(pooled, trials), key=order)


def gain(challenger: float, champion: float, goal: Goal) -> float:
    """Returns how much better the challenger is: 0.25 for 25% more tokens a second, or a dollar."""
    return (challenger / champion if goal.maximises else champion / challenger) - 1
