"""Chooses the load levels with which a trial finds the highest rate that the server sustains.

It is a pure function of the levels so far, so a later run can tell whether they are enough.
"""

import itertools
import math
import statistics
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
from enginesweep.core.records.measurements import Measurement

MOST_LEVELS = 12
_AIM, _NEAR = 0.98, 0.96
"""Shares of the estimated capacity: where a level is put, and from where one is good enough."""
_CLOSE, _IN_SIGHT = 1.07, 1.25
"""Factors from the level that scores to a miss. A close one ends the search whatever the estimate,
and no estimate ends it without one in sight."""
_TELLING = (0.4, 6)
"""Further from its limit, a latency says little of where that is reached."""
_USUAL_SLOPE = 2.5
_BESIDE = 0.995
_SPARE = 0.33
_AT_LIMIT = 0.7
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
    if not miss.is_overloaded or not (served := miss.metrics.get("requests_per_s")):
        return _rate(miss)
    first_batch = min(0.25, served * _service_s(miss) / miss.requests)  # It began without a wait.
    return min(_rate(miss), served * (1 - first_batch * (served < 0.9 * _rate(miss))))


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


def _estimate(measured: Sequence[Measurement], goal: Goal) -> float | None:
    """Returns the rate at which the limits are reached, on a line through the logarithms.

    It goes by medians, so that one lucky or unlucky level does not move it.
    """
    pressures = [(m, capacity.pressure(m, goal)) for m in measured]
    inside = [pressure for m, pressure in pressures if capacity.keeps_up(m, goal)]
    if inside and max(inside) <= _TELLING[0]:
        return None  # The latency is flat up to a sharp bend, so no line leads there.
    # Under a backlog, a wait grows with the level's length. Only a small excess is the rate's.
    pressures = [(m, p) for m, p in pressures if not m.is_overloaded or 1 < p < _TELLING[1] / 2]
    points = [
        (math.log(_rate(m)), math.log(p)) for m, p in pressures if _TELLING[0] < p < _TELLING[1]
    ]
    if not (nearest := sorted(points, key=lambda point: abs(point[1]))[:3]):
        return None
    pairs = itertools.combinations(points, 2)
    slopes = [(y - b) / (x - a) for (a, b), (x, y) in pairs if abs(x - a) > math.log(_CLOSE)]
    slope = min(8, max(0.8, statistics.median(slopes or [_USUAL_SLOPE])))
    roots = [x - y / slope for x, y in nearest]
    return math.exp(roots[0] if len(roots) < 3 else statistics.median(roots))


def _up(passed: Sequence[Measurement], goal: Goal, estimate: float | None) -> float:
    """Returns the next rate while none has missed.

    It aims high: an overshoot costs no more than a level that passes, and tells more.
    """
    top, rate = passed[-1], _rate(passed[-1])
    if estimate and capacity.pressure(top, goal) > _AT_LIMIT:
        return max(1.05 * estimate, rate * 1.1 ** len(passed) ** 2)
    one_at_a_time = 1 / max(_service_s(top), 1e-3)
    return max(rate * (4 if len(passed) > 1 and not estimate else 2), one_at_a_time)


def at_most(measured: Sequence[Measurement], goal: Goal) -> float:
    """Returns a rate above which the capacity cannot lie."""
    top = max(map(_rate, capacity.sustained(measured, goal)), default=0)
    misses = (
        m for m in measured if m.is_overloaded or (not m.doubts and not capacity.keeps_up(m, goal))
    )
    # The first level is short, so its miss is less sure.
    bounds = [_bound(m) * (_CLOSE if m is measured[0] else 1) for m in misses if _rate(m) > top]
    return max(top, min(bounds, default=math.inf))


def next_rate(measured: Sequence[Measurement], goal: Goal) -> float | None:
    """Returns the rate to measure next, or None once the capacity is known or there is none."""
    last, passed, estimate = (
        measured[-1],
        capacity.sustained(measured, goal),
        _estimate(measured, goal),
    )
    unclear = [m for m in measured if m.doubt_kinds == ("too_short",)]
    unclear = [m for m in unclear if capacity.pressure(m, goal) <= 1]
    stalled = [m for m in measured if m.client_limited]
    unclear += stalled if len(stalled) == 1 else []  # Only a second shows the client's limit.
    second, top = [0, 0, *map(_rate, passed)][-2:]
    misses = [m for m in measured if m not in (*passed, *unclear) and _rate(m) > second]
    if not (miss := min(misses, key=_bound, default=None)):
        if last in unclear or not passed:
            return min(_rate(last) * 1.1, last.requests / max(_service_s(last), 1e-3))
        return None if second * _CLOSE >= MAX_RATE else _up(passed, goal, estimate)
    if not passed and _is_hopeless(miss, goal):
        return None
    # The first level is short, so its miss is less sure.
    bound = _bound(miss) * (_CLOSE if miss is measured[0] and len(measured) > 1 else 1)
    if estimate is None and not miss.is_overloaded:
        estimate = (
            max(math.sqrt(top * bound), bound * _NEAR * (bound < top * _IN_SIGHT)) or bound / 2
        )
    elif estimate is None:
        # The more requests run at once, the nearer to all that it can do a queue begins to form.
        spare = _SPARE / math.sqrt(max(1, bound * _service_s(miss)))
        has_room = capacity.pressure(miss, goal) > 1 and top < _NEAR * (1 - spare) * bound
        estimate = bound * (1 - spare * has_room)
    # The heaviest level that passed is believed until a lighter one misses.
    estimate = min(max(estimate, top if top < bound else second), bound)
    is_near = second >= _NEAR * estimate and capacity.pressure(passed[-1], goal) > _AT_LIMIT
    if bound <= second * (_IN_SIGHT if is_near else _CLOSE):
        return None
    if top >= _NEAR * estimate and bound > top * _IN_SIGHT:
        return min(math.sqrt(top * bound), top * (_IN_SIGHT - 0.05))
    witness = top * _BESIDE if top < bound <= top * _BESIDE * _CLOSE else 0
    return witness or float(max(_AIM * estimate, second**0.7 * bound**0.3, bound / 4))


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
    # In a fuller batch, a request takes longer.
    service_s = _service_s(nearest) * math.sqrt(max(1, rate / _rate(nearest))) if nearest else 0
    lasting = rate * _REQUEST_TIMES * service_s
    if workload.trace:  # Its conversations may need longer than a request does.
        spans_s = (m.requests / _rate(m) for m in measured if "too_short" in m.doubt_kinds)
        lasting = max(lasting, 4 * rate * max(spans_s, default=0))
    count = max(workload.requests or usual, min(lasting, _MOST_REQUESTS), goal.samples_needed)
    # Whole passes through a trace's window, or through the lengths, so all levels have one mix.
    step = (workload.trace and workload.requests) or MAX_DISTINCT_LENGTHS
    return Level(step * math.ceil(count / step), request_rate=rate, is_auto=True)


def next_level(workload: Workload, goal: Goal, measured: Sequence[Measurement]) -> Level | None:
    """Returns the level after those measured, of which there is at least one."""
    rate = next_rate(measured, goal) if len(measured) < MOST_LEVELS else None
    return level_at(rate, workload, goal, measured) if rate else None
