"""Chooses the load levels with which a trial finds the highest rate that holds.

It is a pure function of the levels so far, so a later run can tell whether they are enough.
"""

import math
from collections.abc import Sequence

from enginesweep.core import capacity
from enginesweep.core.config.goal import Goal
from enginesweep.core.config.workload import (
    AUTO_REQUESTS,
    MAX_DISTINCT_LENGTHS,
    MAX_RATE,
    Level,
    Workload,
)
from enginesweep.core.records.run import Measurement

MOST_LEVELS = 12
_CLOSE = 1.1
"""The search ends once the level that scores is within this factor of one that misses."""
_BESIDE = 0.985
"""How far below a level that held its second witness is measured."""
_SHORT_REQUESTS = 96
_SHORT_S, _FULL_S = (5, 30), (15, 180)
"""The least and the most seconds of arrivals, for a level that only explores and for the others."""
_REQUEST_TIMES = 8
"""A level lasts so many times as long as a request, or a batch could hide the backlog."""
_MOST_REQUESTS = 20_000


def _rate(level: Measurement) -> float:
    return level.request_rate or 0


def _bound(miss: Measurement) -> float:
    """Returns the rate that a miss shows to be too much. A backlog shows what the server can do."""
    served = miss.metrics.get("requests_per_s") if miss.is_overloaded else None
    return min(_rate(miss), served or math.inf)


def _service_s(level: Measurement) -> float:
    """Returns a request's time without its wait in the queue."""
    e2e, ttft, least = (
        level.metrics.get(n) or 0 for n in ("e2e_mean_ms", "ttft_mean_ms", "ttft_min_ms")
    )
    return (e2e - ttft + least) / 1000


def _is_hopeless(miss: Measurement, goal: Goal) -> bool:
    """Tells whether its requests were mostly alone, so that a lighter load would be no quicker."""
    at_once = _rate(miss) * _service_s(miss)
    quickest = ((f"{name.partition('_')[0]}_min_ms", bound) for name, bound in goal.limits.items())
    all_slow = any((miss.metrics.get(name) or 0) > bound for name, bound in quickest)
    return at_once < (1.5 if all_slow else 0.1)


def _up(top: Measurement, goal: Goal, steps: int) -> float:
    """An overshoot costs no more than a level that holds, and tells more."""
    if capacity.pressure(top, goal) > 0.7 and steps < 3:
        return _rate(top) * (1.08 if steps == 1 else 1.4)
    one_at_a_time = 1 / max(_service_s(top), 1e-3)
    return max(_rate(top) * (2 if steps == 1 else 4), one_at_a_time)


def _down(miss: Measurement, goal: Goal) -> float:
    pressure = capacity.pressure(miss, goal)
    if miss.is_overloaded:
        return _bound(miss) * (0.8 if pressure > 1 else 0.96)
    return _rate(miss) * min(0.93, max(0.4, (pressure or 1) ** -0.4))


def _between(top: Measurement, miss: Measurement, goal: Goal) -> float:
    """Aims just inside the limit, on a line through the logarithms of rate and pressure."""
    low, high = capacity.pressure(top, goal), capacity.pressure(miss, goal)
    ratio = _bound(miss) / _rate(top)
    if miss.is_overloaded and low < 0.5 and _down(miss, goal) > _rate(top) * 1.05:
        return _down(miss, goal)
    share = math.log(low) / math.log(low / high) if low and high > 1 else 0.5
    return float(_rate(top) * ratio ** min(0.8, max(0.4, share)))


def next_rate(measured: Sequence[Measurement], goal: Goal) -> float | None:
    """Returns the rate to measure next, or None once the capacity is known or there is none."""
    last, held = measured[-1], capacity.held(measured, goal)
    unclear = [m for m in measured if m.doubt_kinds == ("too_short",)]
    unclear = [m for m in unclear if capacity.pressure(m, goal) <= 1]
    misses = [m for m in measured if m not in held and m not in unclear]
    if last in unclear:
        return min(_rate(last), last.requests / max(_service_s(last), 1e-3)) * _BESIDE
    if not held:
        lightest = min(misses, key=_bound)
        return None if _is_hopeless(lightest, goal) else _down(lightest, goal)
    top, second = held[-1], _rate(held[-2]) if len(held) > 1 else 0
    above = [miss for miss in misses if _rate(miss) > second]
    if not (miss := min(above, key=_bound, default=None)):
        if _rate(top) < MAX_RATE:
            return _up(top, goal, len(held))
        return None if second * _CLOSE >= MAX_RATE else _rate(top) * _BESIDE
    if _bound(miss) <= second * _CLOSE:
        return None
    if _bound(miss) <= _rate(top):  # One of the two was luck. What holds below both counts.
        return max(_down(miss, goal), math.sqrt(second * _bound(miss)))
    if _bound(miss) <= _rate(top) * _BESIDE * _CLOSE:
        return _rate(top) * _BESIDE
    return _between(top, miss, goal)


def level_at(rate: float, workload: Workload, goal: Goal, measured: Sequence[Measurement]) -> Level:
    """Returns a level of about this rate. One that is far from those before it is short."""
    rate, taken = float(f"{min(rate, MAX_RATE):.4g}"), set(map(_rate, measured))
    while rate in taken:  # A level is known by its rate.
        rate = float(f"{rate * 0.995:.4g}")
    explores = not measured or rate > 1.5 * max(taken)
    wanted, (least_s, most_s) = (
        (_SHORT_REQUESTS, _SHORT_S) if explores else (AUTO_REQUESTS, _FULL_S)
    )
    # The first rate may be far too high, and all that is sent has to be served.
    usual = min(max(wanted, rate * least_s * bool(measured)), rate * most_s)
    nearest = min(measured, key=lambda level: abs(math.log(_rate(level) / rate)), default=None)
    lasting = rate * _REQUEST_TIMES * _service_s(nearest) if nearest else 0
    count = max(workload.requests or usual, min(lasting, _MOST_REQUESTS), goal.samples_needed)
    # Whole passes through a trace's window, or through the lengths, so all levels have one mix.
    step = (workload.trace and workload.requests) or MAX_DISTINCT_LENGTHS
    return Level(step * math.ceil(count / step), request_rate=rate, is_auto=True)


def next_level(workload: Workload, goal: Goal, measured: Sequence[Measurement]) -> Level | None:
    """Returns the level after those measured, of which there is at least one."""
    rate = next_rate(measured, goal) if len(measured) < MOST_LEVELS else None
    return level_at(rate, workload, goal, measured) if rate else None
