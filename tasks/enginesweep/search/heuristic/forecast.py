"""The figures that the belief expects of candidates, for `plan` to show."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from enginesweep.core.config.space import Candidate
from enginesweep.search.heuristic import evidence, failures
from enginesweep.search.heuristic.belief import Belief
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.points import Points
from enginesweep.search.heuristic.roofline import Constants, Floats
from enginesweep.search.interface import SearchState
from enginesweep.search.prediction import Forecast, PredictedLevel

_SHOWN = (evidence.PACE, "ttft_p50_ms", "tpot_p50_ms")
_MISSED = 100.0
"""More than any difference in merit."""
_WIDENING = np.array([1.6, 1.3, 1.6])
"""Of the belief's range for each figure that is shown, since real servers have surprises that it
knows nothing of. It was chosen with `benchmarks/search_ranges.py`."""
_DRAWS = 512
_POINTS_AT_ONCE = 200


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _spreads(belief: Belief, points: Points) -> Floats:
    """Half the width of the range that holds 8 results in 10, by point and metric."""
    # Each is a new start of a server, with its own noise.
    points = replace(points, starts=2**32 + np.arange(len(points)))
    parts = (points[n : n + _POINTS_AT_ONCE] for n in range(0, len(points), _POINTS_AT_ONCE))
    ends = (np.quantile(belief.draws(part, _DRAWS), [0.1, 0.9], axis=0) for part in parts)
    widths = [high - low for low, high in ends]
    spreads: Floats = _WIDENING * np.concatenate(widths)[:, : len(_SHOWN)] / 2
    return spreads


def forecasts(state: SearchState, candidates: Sequence[Candidate]) -> list[Forecast]:
    stale = state.stale
    layout = Layout(state, [*candidates, *(trial.candidate for trial in stale)])
    known = evidence.gather(layout, stale, (), _SHOWN)
    belief = Belief(layout, known, Constants(), np.random.default_rng(0))
    rows = layout.rows(candidates)
    figures = belief.figures(rows)
    merits, excess = evidence.judge(layout, rows, belief.metrics, figures)
    worst = np.max([np.zeros_like(merits), *excess.values()], axis=0)
    merits = np.where(worst > 0, -_MISSED - worst, merits)
    works = failures.SuccessChance(layout, (), stale).of_success(rows) > 0.5
    promise = evidence.over_levels(layout, merits) - 2 * _MISSED * ~works
    memory_gib = failures.memory(layout, rows).busy / 2**30
    points = layout.points(rows)
    users, rates = (loads.reshape(merits.shape) for loads in (points.users, points.request_rate))
    is_own = layout.level_workloads == np.arange(len(layout.sweep.workloads))[:, None]
    scoring = np.where(is_own, merits[:, None, :], -np.inf).argmax(axis=-1)
    shown = points[(scoring + np.arange(len(rows))[:, None] * merits.shape[1]).ravel()]
    spreads = _spreads(belief, shown).reshape(*scoring.shape, -1)

    def level(row: int, workload: int) -> PredictedLevel:
        best = scoring[row, workload]
        pace_s, ttft_ms, tpot_ms = np.exp(figures[row, best, : len(_SHOWN)])
        factors = np.exp(spreads[row, workload])
        tokens_range, ttft_range, tpot_range = (
            (_rounded(value / factor), _rounded(value * factor))
            for value, factor in zip((1 / pace_s, ttft_ms, tpot_ms), factors, strict=True)
        )
        own, rate = layout.sweep.workloads[workload], float(rates[row, best])
        rate = _rounded(1 / pace_s / own.output_tokens.mean) if own.is_auto else rate
        return PredictedLevel(
            workload=str(own.name),
            concurrency=None if rate else int(users[row, best]),
            request_rate=rate or None,
            output_tokens_per_s=_rounded(1 / pace_s),
            ttft_ms=_rounded(ttft_ms),
            tpot_ms=_rounded(tpot_ms),
            meets_limits=bool(works[row] and worst[row, best] <= 0),
            output_tokens_per_s_range=tokens_range,
            ttft_ms_range=ttft_range,
            tpot_ms_range=tpot_range,
        )

    measured, found = set(known.points.rows[:, 0].tolist()), []
    for row, candidate in enumerate(candidates):
        has_basis = layout.has_data_sheet(candidate.space) or candidate.space in measured
        levels = tuple(level(row, n) for n in range(len(layout.sweep.workloads)) if has_basis)
        gib = _rounded(memory_gib[row]) if state.model.shape else None
        found.append(Forecast(candidate, gib, levels, float(promise[row])))
    return found
