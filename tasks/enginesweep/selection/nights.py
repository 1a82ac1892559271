"""What a sweep's nights and its ledger say together: the trend, and the gain on the baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from enginesweep.core.metrics import THROUGHPUTS
from enginesweep.core.records.decisions import Regression
from enginesweep.core.records.summary import Change, Figures, Night
from enginesweep.selection.traffic import HOURS_PER_MONTH

COST, RATE = "usd_per_million_tokens", "output_tokens_per_s"
_ROLLBACKS = 8
_REGRESSION_LASTS = timedelta(days=30)
"""After that the team has lived with it, and it is the champion's normal."""


@dataclass(frozen=True)
class Point:
    """The engine that a night left live, also if that took an approval the next morning."""

    run: str
    time: datetime
    label: str
    score: float
    meets_limits: bool
    is_reused: bool
    version: str | None
    has_regression: bool
    promotion: Change | None
    rollback: Change | None
    """On the last point of a champion that was rolled back."""


@dataclass(frozen=True)
class Gain:
    """The champion against the baseline."""

    baseline: str
    measured_at: datetime
    """When the baseline was measured."""
    metric: str
    baseline_score: float
    score: float
    """The champion's, on the scale of that measurement of the baseline."""
    gain: float
    """0.25 for 25% more tokens a second, or a dollar."""
    baseline_meets_limits: bool
    saving: float | None
    """The share of the cost of a token that is saved. None without prices."""
    usd_per_month: float | None
    """The saving on the traffic that keeps one replica of the baseline busy."""


def standing_promotions(changes: Sequence[Change]) -> list[Change]:
    """Returns the champion's entry, and then each that a rollback would bring back."""
    undone = {change.undoes for change in changes}
    return [c for c in reversed(changes) if not c.undoes and c.number not in undone]


def runs_behind_gain(nights: Mapping[str, Night], changes: Sequence[Change]) -> set[str]:
    """Returns the runs of the promotions that the gain may need, now or after a few rollbacks."""
    found: set[str] = set()
    for promotion in standing_promotions(changes):
        found.add(promotion.run)
        if len(found) > _ROLLBACKS and (night := nights.get(promotion.run)) and night.baseline:
            break
    return found


def figures_of(promotion: Change, night: Night) -> Figures | None:
    """Returns what a night has of a promoted engine: as its champion, or as its winner."""
    if night.run == promotion.run:
        both = (one for one in (night.best, night.live) if one)
        return next((one for one in both if one.candidate == promotion.candidate), None)
    return night.live if night.champion == promotion.number else None


def latest_figures(nights: Sequence[Night], changes: Sequence[Change]) -> Figures | None:
    """Returns the last that a run had of the champion, or else of the baseline."""
    champion = next(iter(standing_promotions(changes)), None)
    found = (
        figures_of(champion, night) if champion else None if night.champion else night.live
        for night in reversed(nights)
    )
    return next(filter(None, found), None)


def trend(nights: Sequence[Night], changes: Sequence[Change]) -> list[Point]:
    """Returns a point for each night that has a figure of the champion. Both are oldest first."""
    promotions = {change.run: change for change in changes if not change.undoes}
    rollbacks = {change.undoes: change for change in changes if change.undoes}
    by_number, points = {change.number: change for change in changes}, []
    for night in reversed(nights):
        promotion = promotions.get(night.run)
        figures = figures_of(promotion, night) if promotion else night.live
        following = by_number.get((night.ledger_head or 0) + 1)
        if not promotion and following and night.time < following.time < night.ended_at:
            continue  # What it measured was replaced while it ran.
        if figures and (score := figures.metrics.get(night.metric)):
            rollback = rollbacks.pop(promotion.number if promotion else night.champion or 0, None)
            about = figures.meets_limits, figures.is_reused, figures.version, night.has_regression
            points.append(
                Point(night.run, night.time, figures.label, score, *about, promotion, rollback)
            )
    return points[::-1]


class _Step(NamedTuple):
    """An engine and one before it, as one run measured them."""

    ours: Figures
    theirs: Figures
    time: datetime


def _steps_from_baseline(
    nights: Sequence[Night], promotions: Sequence[Change], metric: str
) -> list[_Step]:
    """Returns the steps from the champion back to the baseline, or none if one is unknown.

    Only figures of one run had the same toolchain and traffic. So the latest run with both the
    champion and the baseline is taken. Without one, each promotion's gain leads back a step.
    """

    def pair(promotion: Change, night: Night, theirs: Figures | None) -> list[_Step]:
        ours = figures_of(promotion, night)
        if ours and theirs and metric in ours.metrics and metric in theirs.metrics:
            return [_Step(ours, theirs, night.time)]
        return []

    steps: list[_Step] = []
    for promotion in promotions:
        for night in reversed(nights):
            if direct := pair(promotion, night, night.baseline):
                return steps + direct
        own = next((night for night in nights if night.run == promotion.run), None)
        if not own or not (step := pair(promotion, own, own.live)):
            return []
        steps += step
    return []


def against_baseline(nights: Sequence[Night], changes: Sequence[Change]) -> Gain | None:
    """Returns None without a champion, or if no run has measured a baseline."""
    metric = nights[-1].metric if nights else ""
    if not (steps := _steps_from_baseline(nights, standing_promotions(changes), metric)):
        return None

    def ratio(name: str) -> float | None:
        product = 1.0
        for ours, theirs, _ in steps:
            if name not in ours.metrics or name not in theirs.metrics:
                return None
            product *= ours.metrics[name] / theirs.metrics[name]
        return product

    baseline, by, cost = steps[-1].theirs, ratio(metric) or 1, ratio(COST)
    usd_per_s = baseline.metrics.get(COST, 0) * baseline.metrics.get(RATE, 0) / 1e6
    return Gain(
        baseline=baseline.label,
        measured_at=baseline.measured_at or steps[-1].time,
        metric=metric,
        baseline_score=baseline.metrics[metric],
        score=baseline.metrics[metric] * by,
        gain=(by if metric in THROUGHPUTS else 1 / by) - 1,
        baseline_meets_limits=baseline.meets_limits,
        saving=cost and 1 - cost,
        usd_per_month=(1 - cost) * usd_per_s * 3600 * HOURS_PER_MONTH if cost else None,
    )


def since_regression(nights: Sequence[Night], champion: int | None) -> Sequence[Night]:
    """Returns the champion's nights from its last regression on, if that is a recent one."""
    own = [night for night in nights if night.champion == champion]
    for place in reversed(range(len(own))):
        if own[place].has_regression and nights[-1].time - own[place].time < _REGRESSION_LASTS:
            return own[place:]
    return []


def has_recovered(regression: Regression, later: Sequence[Night]) -> bool:
    """Tells whether the latest measurement is nearer to the figure before than to that after."""
    fresh = (night.live for night in reversed(later) if night.live and not night.live.is_reused)
    if not (live := next(fresh, None)) or not (value := live.metrics.get(regression.metric)):
        return False
    if regression.after is None:
        return True
    return (value**2 < regression.before * regression.after) == (
        regression.before < regression.after
    )
