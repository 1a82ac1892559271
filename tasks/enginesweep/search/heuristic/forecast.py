"""The figures that the belief expects of candidates, for `plan` to show."""

from collections.abc import Sequence

import numpy as np

from enginesweep.core.config.space import Candidate
from enginesweep.search.heuristic import evidence, failures
from enginesweep.search.heuristic.belief import Belief
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.roofline import Constants
from enginesweep.search.interface import SearchState
from enginesweep.search.prediction import Forecast, PredictedLevel

_SHOWN = (evidence.PACE, "ttft_p50_ms", "tpot_p50_ms")
_MISSED = 100.0
"""More than any difference in merit."""


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def forecasts(state: SearchState, candidates: Sequence[Candidate]) -> list[Forecast]:
    stale = state.stale
    layout = Layout(state, [*candidates, *(trial.candidate for trial in stale)])
    known = evidence.gather(layout, stale, (), _SHOWN)
    belief, rows = Belief(layout, known, Constants()), layout.rows(candidates)
    figures = belief.rough_figures(rows)
    merits, excess = evidence.judge(layout, rows, belief.metrics, figures)
    worst = np.max([np.zeros_like(merits), *excess.values()], axis=0)
    merits = np.where(worst > 0, -_MISSED - worst, merits)
    works = failures.SuccessChance(layout, (), stale).of_success(rows) > 0.5
    promise = evidence.over_levels(layout, merits) - 2 * _MISSED * ~works
    memory_gib = failures.memory(layout, rows).busy / 2**30
    points = layout.points(rows)
    users, rates = (loads.reshape(merits.shape) for loads in (points.users, points.request_rate))

    def level(row: int, workload: int) -> PredictedLevel:
        best = np.where(layout.level_workloads == workload, merits[row], -np.inf).argmax()
        pace_s, ttft_ms, tpot_ms = np.exp(figures[row, best, : len(_SHOWN)])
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
        )

    measured, found = set(known.points.rows[:, 0].tolist()), []
    for row, candidate in enumerate(candidates):
        has_basis = layout.has_data_sheet(candidate.space) or candidate.space in measured
        levels = tuple(level(row, n) for n in range(len(layout.sweep.workloads)) if has_basis)
        gib = _rounded(memory_gib[row]) if state.model.shape else None
        found.append(Forecast(candidate, gib, levels, float(promise[row])))
    return found
