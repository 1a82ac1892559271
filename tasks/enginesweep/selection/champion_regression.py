"""Whether what is live has moved from its own earlier figures, by more than the noise.

The earlier runs are gone through in order. Each that had other conditions, or moved, begins a new
stretch, and tonight is compared with the last stretch. So one move is news only once.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from enginesweep.core.config.goal import Goal
from enginesweep.core.metrics import THROUGHPUTS
from enginesweep.core.records.decisions import Difference
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import TRANSIENT_REJECTIONS, Trial
from enginesweep.selection import noise
from enginesweep.selection.conditions import Measured, differences
from enginesweep.selection.ranking import ScoredTrial, mean_over_workloads, score_trial

# The noise that is assumed until starts have shown theirs, and for how many starts that counts.
_USUAL_STDEV, _LATENCY_STDEV, _ASSUMED_STARTS = 0.04, 0.15, 6
# Most nights nothing has changed, and a false alarm must be rare. After a change, a move is likely.
_RISK, _RISK_AFTER_A_CHANGE = 0.001, 0.025
_SMALLEST = math.log(1.05)
_SHARE_OF_LIMIT = 0.1
"""A latency that moves by less of its limit matters to nobody, even if it doubles."""
_REQUEST_TIME = "e2e_p50_ms"
"""At a fixed rate, a slower server still has the same throughput and cost."""

_Values = Callable[[Measured], list[float]]


@dataclass(frozen=True)
class Move:
    metric: str
    before: float
    after: float | None
    noise: float
    earlier_run: str
    changed: Sequence[Difference]
    problem: str | None = None

    @property
    def is_worse(self) -> bool:
        return self.after is None or (self.after < self.before) == (self.metric in THROUGHPUTS)


def _scored(one: Measured, goal: Goal) -> list[ScoredTrial]:
    """Those starts that have figures, under today's goal and their own run's workloads."""
    sweep = one.plan.sweep.model_copy(update={"goal": goal})
    return [scored for start in one.starts if (scored := score_trial(start, sweep)).levels]


def _scores(goal: Goal, one: Measured) -> list[float]:
    sweep = one.plan.sweep
    means = (mean_over_workloads(s.levels, sweep, goal.metric) for s in _scored(one, goal))
    return [mean for mean in means if mean]


def _at_load(level: Measurement, metric: str, one: Measured) -> list[float]:
    return [
        value
        for start in one.starts
        for own in (start.measurements if start.status == "ok" else ())
        if (own.workload, own.level) == (level.workload, level.level)
        and (own.is_overloaded or not own.doubts)
        and (value := own.metrics.get(metric))
    ]


def _move(series: Sequence[Measured], metric: str, values: _Values, stdev: float) -> Move | None:
    """Returns how the last of the series has moved, if it has."""
    ended = noise.Noise(stdev**2 * _ASSUMED_STARTS, _ASSUMED_STARTS)
    stretch: list[float] = []
    last: Measured | None = None
    for one in series:
        if not (own := values(one)):
            continue
        if last:
            changed = differences(last, one)
            known = ended + noise.between_starts([stretch, own])
            risk = _RISK_AFTER_A_CHANGE if changed else _RISK
            margin = max(known.margin(risk, len(own), len(stretch)), _SMALLEST)
            before, after = statistics.median(stretch), statistics.median(own)
            has_moved = abs(math.log(after / before)) > margin
            if has_moved and one is series[-1]:
                share = -math.expm1(-margin) if metric in THROUGHPUTS else math.expm1(margin)
                return Move(metric, before, after, share, last.plan.run, changed)
            if changed or has_moved:
                ended, stretch = ended + noise.between_starts([stretch]), []
        stretch, last = [*stretch, *own], one
    return None


def _moves_at(level: Measurement, series: Sequence[Measured], goal: Goal) -> list[Move]:
    """Returns what has moved at one load. A latency counts sooner if it has crossed its limit."""
    found = []
    for metric in dict.fromkeys([*goal.metrics, _REQUEST_TIME]):
        values, limit = partial(_at_load, level, metric), goal.limits.get(metric)
        sides = level.metrics.get(metric) or 0, statistics.median(values(series[-1]) or [0])
        has_crossed = limit is not None and min(sides) <= limit < max(sides)
        is_steady = has_crossed or metric == goal.metric
        if is_steady or abs(sides[1] - sides[0]) > _SHARE_OF_LIMIT * (limit or 0):
            found.append(
                _move(series, metric, values, _USUAL_STDEV if is_steady else _LATENCY_STDEV)
            )
    return [move for move in found if move]


def _fault(trial: Trial, *, after_a_change: bool) -> str | None:
    """Says why a start has no figures, unless the worker or the moment may be to blame."""
    if trial.failure:
        return None if trial.failure.kind == "unavailable" else trial.reason
    is_transient = trial.rejection in TRANSIENT_REJECTIONS
    counts = not is_transient or (after_a_change and trial.rejected_for_errors)
    return trial.reason if trial.status == "rejected" and counts else None


def _breakdown(last: Measured, since: Sequence[Measured], goal: Goal) -> Move | None:
    """Reports a new failure of what is live. `since` are the runs in which it had no figures."""

    def fault(one: Measured) -> str | None:
        is_changed = bool(differences(last, one))
        return next(filter(None, (_fault(t, after_a_change=is_changed) for t in one.starts)), None)

    *earlier, tonight = since
    if any(map(fault, earlier)) or not (why := fault(tonight)):
        return None
    before, changed = statistics.median(_scores(goal, last)), differences(last, tonight)
    return Move(goal.metric, before, None, 0, last.plan.run, changed, why)


def movement(earlier: Sequence[Measured], tonight: Measured) -> Move | None:
    """Returns the move that matters most: for the worse before the better, and the score first.

    `earlier` is oldest first.
    """
    goal, series = tonight.plan.sweep.goal, [*earlier, tonight]
    places = [place for place, one in enumerate(earlier) if _scores(goal, one)]
    if not places:
        return None
    last = earlier[places[-1]]
    if not (scored := _scored(tonight, goal)):
        return _breakdown(last, series[places[-1] + 1 :], goal)
    levels = [level for level in _scored(last, goal)[0].levels if not level.is_auto]
    alike = [move for level in levels for move in _moves_at(level, series, goal)]
    score = _move(series, goal.metric, partial(_scores, goal), _USUAL_STDEV)
    # A level that lies at a limit counts on one night and not on the next, and the score jumps.
    is_comparable = levels and all(_at_load(level, goal.metric, tonight) for level in levels)
    if score and is_comparable and not score.changed:
        score = score if any(move.is_worse == score.is_worse for move in alike) else None
    worse = [move for move in alike if move.is_worse and move.metric != goal.metric]
    move = score if score and (score.is_worse or not worse) else next(iter(worse), None)
    if move and not any(one.score for one in scored):
        return replace(move, problem=scored[-1].why_not)
    return move
