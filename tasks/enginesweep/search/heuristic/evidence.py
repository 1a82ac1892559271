"""What trials have measured, in the belief's figures, and what the goal makes of it.

All figures are logarithms of times, so that less is better and errors are ratios.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from enginesweep.core import capacity
from enginesweep.core.config.goal import Goal
from enginesweep.core.metrics import LATENCIES
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial
from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.points import Points
from enginesweep.search.heuristic.roofline import Figures, Floats
from enginesweep.search.merit import merit

PACE = "output_tokens_per_s"
"""It enters as seconds a token."""
CACHE = "server_kv_capacity_tokens"
"""Where a server reports it, it shows how many requests have room, also at loads not yet tried."""
_COST = "usd_per_million_tokens"
_HELPFUL = (PACE, "tpot_p50_ms", "ttft_p50_ms", "e2e_p50_ms")
_TAILS = {"min": -1.5, "p90": 1.3, "p95": 1.6, "p99": 2.3}
_SPREAD_OF_REQUESTS = {"ttft": 0.35, "tpot": 0.05, "e2e": 0.08}
_MAX_FIGURES = 420
"""More add little, and the work grows with their cube."""
_BEYOND = 0.05
"""A level's doubt, for each factor of e by which it breaks a limit. Far beyond the limits a server
thrashes, which says little about how it runs within."""
_ROUGH = 0.15
"""The doubt of a level that only stands in for the one that is wanted."""


def family(metric: str) -> str:
    if metric == CACHE:
        return "cache_tokens"
    if metric.startswith("itl_"):
        return "tpot"  # The forecast knows no stalls; the measured levels correct it.
    return first if (first := metric.partition("_")[0]) in LATENCIES else "pace"


def predicted(figures: Figures, metrics: Sequence[str]) -> Floats:
    """Returns the figures as logarithms, with the metrics along a new last axis."""

    def one(metric: str) -> Floats:
        if metric == PACE:
            return -np.log(figures.tokens_per_s)
        if metric == CACHE:
            return np.log(figures.cache_tokens)
        tail = _TAILS.get(metric.split("_")[1], 0) * _SPREAD_OF_REQUESTS[family(metric)]
        seconds: Floats = getattr(figures, f"{family(metric)}_s")
        return np.log(seconds * 1000) + tail

    return np.stack([one(metric) for metric in metrics], axis=-1)


@dataclass(frozen=True)
class Evidence:
    metrics: Sequence[str]
    points: Points
    figures: Floats
    """For each point and metric. NaN for what is not known."""
    doubts: Floats
    """For each point, how far it may mislead, as a standard deviation."""


def _has(measurement: Measurement, metric: str) -> bool:
    return 0 < (measurement.metrics.get(metric) or 0) < math.inf


def _limits(layout: Layout) -> dict[str, float]:
    """Returns the limits that need a forecast. A capacity meets those on latency already."""
    is_auto = all(workload.is_auto for workload in layout.sweep.workloads)
    limits = layout.sweep.goal.limits.items()
    return {n: v for n, v in limits if n != "error_rate" and (n == _COST or not is_auto)}


@dataclass(frozen=True)
class _Level:
    measurement: Measurement
    metrics: dict[str, float]
    """Those that can be trusted."""
    doubt: float = 0


def _as_measured(level: Measurement) -> _Level:
    """An overloaded server shows how much it can serve, and its latencies only show the queue."""
    names = (PACE, CACHE) if level.is_overloaded else level.metrics
    metrics = {name: level.metrics[name] or 0 for name in names if _has(level, name)}
    return _Level(level, metrics, _ROUGH * level.is_overloaded)


def _capacity(levels: Sequence[Measurement], goal: Goal) -> Iterator[_Level]:
    """The level that scored. A search that ended early still shows about where the capacity is."""
    sustained = capacity.sustained(levels, goal)
    if len(sustained) > 1:
        yield from map(_as_measured, capacity.scoring(levels, goal))
    elif sustained:
        yield replace(_as_measured(sustained[0]), doubt=_ROUGH)
    elif levels and _has(lightest := min(levels, key=lambda m: m.request_rate or 0), PACE):
        excess = min(max(capacity.pressure(lightest, goal), 1), 2)
        yield _Level(lightest, {PACE: (lightest.metrics[PACE] or 0) / excess}, 2 * _ROUGH)


def _levels(layout: Layout, trial: Trial) -> list[_Level]:
    """Those nearest to the limits first, since they tell the most."""
    goal, found = layout.sweep.goal, list[tuple[int, _Level]]()
    for workload in layout.sweep.workloads:
        own = [m for m in trial.measurements if m.workload == workload.name]
        usable = [m for m in own if not m.doubts or m.is_overloaded]
        if any(m.is_auto for m in own):
            found += enumerate(_capacity(usable, goal))
        else:
            usable.sort(key=lambda m: -(m.concurrency or m.request_rate or 0))
            found += enumerate(map(_as_measured, usable))
    return [level for _, level in sorted(found, key=lambda entry: entry[0]) if level.metrics]


def _needed(layout: Layout) -> list[str]:
    names = [layout.sweep.goal.metric, *_limits(layout)]
    return list(dict.fromkeys(PACE if family(name) == "pace" else name for name in names))


def gather(
    layout: Layout, fresh: Sequence[Trial], stale: Sequence[Trial], wanted: Sequence[str] = ()
) -> Evidence:
    """Collects the measured levels. A rejected trial counts too, since it still shows a speed."""
    workloads = {workload.name: index for index, workload in enumerate(layout.sweep.workloads)}
    metrics = list(dict.fromkeys([*wanted, *_needed(layout)]))
    found: list[tuple[int, int, int, Trial, _Level]] = []
    starts = itertools.count(1)
    for is_stale, trials in enumerate((fresh, stale)):
        for trial in sorted(trials, key=lambda trial: -merit(layout.sweep, trial))[:_MAX_FIGURES]:
            start, own = next(starts), enumerate(_levels(layout, trial))
            found += [(is_stale, depth // 2, start, trial, level) for depth, level in own]
    found.sort(key=lambda entry: entry[:2])
    is_auto = any(level.measurement.is_auto for *_, level in found)
    for name in () if is_auto else _HELPFUL:
        is_new = family(name) not in map(family, metrics)
        is_implied = family(name) == "e2e" and len(metrics) > 1
        if is_new and not is_implied and any(name in level.metrics for *_, level in found):
            metrics.append(name)
    found = found[: _MAX_FIGURES // len(metrics)]
    if layout.model.shape and any(CACHE in level.metrics for *_, level in found):
        metrics.append(CACHE)
    levels = [level.measurement for *_, level in found]
    rows = layout.rows([trial.candidate for *_, trial, _ in found])
    indices = np.array([workloads[m.workload] for m in levels], dtype=np.intp)
    users = np.array([m.concurrency or m.requests for m in levels], dtype=float)
    at_capacity = np.array([m.is_auto for m in levels], dtype=bool)
    for index in set(indices[at_capacity].tolist()):
        chosen = at_capacity & (indices == index)
        users[chosen] = layout.users_at_capacity(index, rows[chosen])
    rates = [0 if m.is_auto or m.is_overloaded else m.request_rate or 0 for m in levels]
    points = Points(
        rows=rows,
        workloads=indices,
        users=users,
        request_rate=np.array(rates, dtype=float),
        is_stale=np.array([entry[0] for entry in found], dtype=float),
        starts=np.array([entry[2] for entry in found], dtype=np.intp),
    )
    values = [[level.metrics.get(name, math.nan) for name in metrics] for *_, level in found]
    figures = np.log(values).reshape(-1, len(metrics)) * [-1 if n == PACE else 1 for n in metrics]
    if CACHE in metrics:
        _keep_one_cache_size(layout, points, figures[:, -1])
    doubts = np.array([level.doubt for *_, level in found])
    beyond = _beyond(layout, rows, metrics, figures) * ~at_capacity
    return Evidence(metrics, points, figures, np.hypot(doubts, _BEYOND * beyond))


def _keep_one_cache_size(layout: Layout, points: Points, sizes: Floats) -> None:
    """Blanks all but the first reported cache size of each start, since its levels repeat it.

    Without the device's memory, a size cannot be placed, and none is kept.
    """
    has_memory = np.array([bool(hardware.memory_gib) for hardware in layout.hardware])
    stated = np.flatnonzero(~np.isnan(sizes) & has_memory[points.rows[:, 0]])
    firsts = stated[np.unique(points.starts[stated], return_index=True)[1]]
    sizes[~np.isin(np.arange(len(sizes)), firsts)] = np.nan


def _beyond(layout: Layout, rows: Ints, metrics: Sequence[str], figures: Floats) -> Floats:
    """How much further beyond the limits each level is than the nearest of all."""
    _, excess = judge(layout, rows, metrics, figures[:, None, :])
    beyond: Floats = np.nanmax([np.zeros((len(rows), 1)), *excess.values()], axis=0)[:, 0]
    return beyond - beyond.min() if len(beyond) else beyond


def judge(
    layout: Layout, rows: Ints, metrics: Sequence[str], figures: Floats
) -> tuple[Floats, dict[str, Floats]]:
    """Returns the merit of each level, and its excess over each limit.

    The last three axes of `figures` are rows, levels and metrics.
    """
    goal, workloads = layout.sweep.goal, layout.sweep.workloads
    # Known figures have one level a row, of any workload.
    levels = layout.level_workloads[: figures.shape[-2]]
    is_stated = np.array([not workload.is_auto for workload in workloads])[levels]

    def of(metric: str) -> Floats:
        if family(metric) != "pace":
            return figures[..., metrics.index(metric)]
        pace = figures[..., metrics.index(PACE)]
        if metric == _COST:
            return pace + np.log(layout.usd_per_hour(rows) / 3600 * 1e6)[:, None]
        if metric == "requests_per_s":
            lengths: Floats = np.log([workload.output_tokens.mean for workload in workloads])
            return pace + lengths[levels]
        return pace if metric == PACE else pace + np.log(layout.devices(rows))[:, None]

    excess = {
        name: np.where(is_stated | (name == _COST), of(name) - math.log(max(bound, 1e-9)), -1)
        for name, bound in _limits(layout).items()
    }
    return -of(goal.metric), excess


def over_levels(layout: Layout, merits: Floats) -> Floats:
    """Returns the weighted mean, over the workloads, of the best level. It drops the last axis."""
    weights = [workload.weight for workload in layout.sweep.workloads]
    best = [merits[..., layout.level_workloads == n].max(axis=-1) for n in range(len(weights))]
    mean: Floats = np.average(best, axis=0, weights=weights)
    return mean
