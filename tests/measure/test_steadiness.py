"""Backlogs and slowdowns, on queues that are simulated."""

import random

import pytest

from enginesweep.core.config.workload import Workload
from enginesweep.core.records.measurements import Measurement, Slowdown
from enginesweep.measure import arrivals, steadiness
from enginesweep.measure.replay import Replay
from enginesweep.measure.stream import Sample

RATE = 10


def sample(sent_s, first_s, end_s):
    times = {"first_token_s": first_s, "last_token_s": end_s, "ended_s": end_s}
    counts = {"events": 11, "chars": 44, "first_burst_events": 1, "output_tokens": 11}
    return Sample(None, 11, sent_s, **times, **counts)


def queue(count, busy, slots, seed, pause=None):
    """Poisson arrivals at so many slots, which together can serve RATE / busy requests a second."""
    free_s, samples, noise = [0] * slots, [], random.Random(seed)
    for sent_s in arrivals.poisson(count, RATE, seed):
        start_s = max(sent_s, min(free_s))
        if pause and pause[0] <= start_s < pause[1]:
            start_s = pause[1]
        end_s = start_s + slots * busy / RATE * noise.lognormvariate(0, 0.1)
        free_s[free_s.index(min(free_s))] = end_s
        samples.append(sample(sent_s, start_s + 0.005, end_s))
    return samples


def share_behind(*shape, **keys):
    found = [steadiness.falls_behind(queue(*shape, seed, **keys), RATE) for seed in range(200)]
    return sum(map(bool, found)) / len(found)


@pytest.mark.parametrize("slots", [1, 8])
@pytest.mark.parametrize(("count", "busy"), [(10, 0.5), (25, 0.6), (60, 0.7), (300, 0.85)])
def test_bursts_at_a_server_that_keeps_up_are_no_backlog(count, busy, slots):
    assert share_behind(count, busy, slots) <= 0.01


@pytest.mark.parametrize(
    ("count", "busy", "slots"), [(12, 2.5, 1), (25, 1.7, 1), (60, 1.4, 4), (300, 1.2, 32)]
)
def test_a_growing_queue_is_found(count, busy, slots):
    assert share_behind(count, busy, slots) >= 0.97


def test_one_pause_near_the_end_is_no_backlog():
    assert share_behind(60, 0.3, 1, pause=(4.5, 6)) <= 0.01


@pytest.mark.parametrize(
    ("served", "quickest_ms", "is_behind"),
    [(9, 500, False), (5.6, 500, True), (5.6, 20_000, False)],
)
def test_a_vendors_summary_shows_a_large_shortfall(served, quickest_ms, is_behind):
    metrics = {"requests_per_s": served, "e2e_min_ms": quickest_ms}
    level = Measurement.model_construct(request_rate=RATE, requests=300, metrics=metrics)
    workload = Workload(input_tokens=32, output_tokens=32, request_rate=RATE)
    assert bool(steadiness.overran(level, workload)) == is_behind


def batch(decode_s):
    return [sample(0, 0.05, 0.05 + decode_s) for _ in range(4)]


@pytest.mark.parametrize(
    ("replays_s", "is_unsteady"),
    [
        ([1], False),
        ([3, 1], False),
        ([3, 3, 1], False),
        ([1.3, 1.4, 9], False),
        ([1.4, 2, 3], True),
    ],
)
def test_only_a_slowdown_that_lasts_counts(monkeypatch, replays_s, is_unsteady):
    monkeypatch.setattr(Replay, "_again", lambda _: batch(replays_s.pop(0)))
    found = Replay(None, None, batch(1), None).lasting_slowdown()
    assert (found.exceeds(steadiness.UNSTEADY), replays_s) == (is_unsteady, [])


def test_a_queue_that_fills_in_the_first_wave_costs_no_replay():
    first = [sample(0, n, n + 1) for n in range(4)]
    later = [sample(n - 3, n, n + 1) for n in range(4, 12)]
    assert not steadiness.seems_to_slow_down([], first + later, 4)
    assert steadiness.seems_to_slow_down([], batch(1) + batch(1) + batch(1.4), 4)


def test_the_first_wave_is_held_against_the_warm_up():
    assert steadiness.seems_to_slow_down(batch(1), batch(2), 4)
    assert steadiness.seems_to_slow_down(batch(1), batch(2) + batch(2.2), 4)
    assert not steadiness.seems_to_slow_down(batch(2), batch(2), 4)


def test_the_first_token_alone_can_be_a_slowdown():
    assert Slowdown(ttft=4).exceeds(1.5)
    assert not Slowdown(ttft=3).exceeds(1.5)
