"""What trials have measured, in the belief's figures, and what the goal makes of it.

All figures are logarithms of times, so that less is better and errors are ratios.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginesweep.core import capacity
from enginesweep.core.metrics import LATENCIES
from enginesweep.core.records.run import Measurement, Trial
from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.layout import Layout, Points
from enginesweep.search.heuristic.roofline import Figures, Floats
from enginesweep.search.merit import merit

PACE = "output_tokens_per_s"
"""It enters as seconds a token."""
_COST = "usd_per_million_tokens"
_HELPFUL = (PACE, "tpot_p50_ms", "ttft_p50_ms", "e2e_p50_ms")
_TAILS = {"min": -1.5, "p90": 1.3, "p95": 1.6, "p99": 2.3}
_SPREAD_OF_REQUESTS = {"ttft": 0.35, "tpot": 0.05, "e2e": 0.08}
_MAX_POINTS = 256
"""More add little, and the work grows with their cube."""


def family(metric: str) -> str:
    if metric.startswith("itl_"):
        return "tpot"  # The forecast knows no stalls; the measured levels correct it.
    return first if (first := metric.partition("_")[0]) in LATENCIES else "pace"


def predicted(figures: Figures, metrics: Sequence[str]) -> Floats:
    """Returns the figures as logarithms, with the metrics along a new last axis."""

    def one(metric: str) -> Floats:
        if metric == PACE:
            return -np.log(figures.tokens_per_s)
        tail = _TAILS.get(metric.split("_")[1], 0) * _SPREAD_OF_REQUESTS[family(metric)]
        seconds: Floats = getattr(figures, f"{family(metric)}_s")
        return np.log(seconds * 1000) + tail

    return np.stack([one(metric) for metric in metrics], axis=-1)


@dataclass(frozen=True)
class Evidence:
    metrics: Sequence[str]
    points: Points
    figures: Floats
    """For each point and metric."""


def _has(measurement: Measurement, metric: str) -> bool:
    return 0 < (measurement.metrics.get(metric) or 0) < math.inf


def _limits(layout: Layout) -> dict[str, float]:
    """A capacity is inside the limits on latency by its definition, so those need no forecast."""
    is_auto = all(workload.is_auto for workload in layout.sweep.workloads)
    limits = layout.sweep.goal.limits.items()
    return {n: v for n, v in limits if n != "error_rate" and (n == _COST or not is_auto)}


def _levels(layout: Layout, trial: Trial) -> list[Measurement]:
    """Of a search for the capacity, only the level that scored."""
    goal, found = layout.sweep.goal, list[Measurement]()
    for workload in layout.sweep.workloads:
        own = [m for m in trial.measurements if m.workload == workload.name]
        scoring = capacity.scoring(own, goal)
        found += [m for m in scoring if not m.is_auto or capacity.holds(m, goal)]
    return found


def _needed(layout: Layout) -> list[str]:
    names = [layout.sweep.goal.metric, *_limits(layout)]
    return list(dict.fromkeys(PACE if family(name) == "pace" else name for name in names))


def gather(
    layout: Layout, fresh: Sequence[Trial], stale: Sequence[Trial], wanted: Sequence[str] = ()
) -> Evidence:
    """Collects the measured levels. A rejected trial counts too, since it still shows a speed."""
    workloads = {workload.name: index for index, workload in enumerate(layout.sweep.workloads)}
    metrics = list(dict.fromkeys([*wanted, *_needed(layout)]))
    found = []
    for is_stale, trials in enumerate((fresh, stale)):
        for trial in sorted(trials, key=lambda trial: -merit(layout.sweep, trial)):
            usable = [
                m
                for m in _levels(layout, trial)
                if not m.doubts and all(_has(m, n) for n in metrics)
            ]
            # A ladder ends where the limits break, so its last levels tell the most.
            found += [(is_stale, depth // 2, trial, m) for depth, m in enumerate(reversed(usable))]
    found = sorted(found, key=lambda entry: entry[:2])[:_MAX_POINTS]
    levels = [measurement for *_, measurement in found]
    for name in () if any(m.is_auto for m in levels) else _HELPFUL:
        is_new = family(name) not in map(family, metrics)
        is_implied = family(name) == "e2e" and len(metrics) > 1
        if is_new and not is_implied and all(_has(m, name) for m in levels):
            metrics.append(name)
    values = np.array([[m.metrics[name] for name in metrics] for m in levels], dtype=float)
    signs = [-1 if name == PACE else 1 for name in metrics]
    rows = layout.rows([trial.candidate for _, _, trial, _ in found])
    indices = np.array([workloads[m.workload] for m in levels], dtype=np.intp)
    users = np.array([m.concurrency or m.requests for m in levels], dtype=float)
    is_auto = np.array([m.is_auto for m in levels], dtype=bool)
    for index in set(indices[is_auto].tolist()):
        own = is_auto & (indices == index)
        users[own] = layout.users_at_capacity(index, rows[own])
    points = Points(
        rows=rows,
        workloads=indices,
        users=users,
        request_rate=np.array([m.request_rate or 0 for m in levels], dtype=float) * ~is_auto,
        is_stale=np.array([entry[0] for entry in found], dtype=float),
    )
    return Evidence(metrics, points, np.log(values.reshape(-1, len(metrics))) * signs)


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
