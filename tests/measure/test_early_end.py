"""A level ends once more requests would change nothing."""

import math
import random

import pytest

from enginesweep.core.config.goal import Goal
from enginesweep.measure import early_end, metrics
from enginesweep.measure.stream import Sample

STEADY = early_end.Rules(steady_from=5)


def level(rules, seconds, users=4, planned=40, limits=None, error=None, ttft_s=lambda _: 0):
    """Returns how many requests were sent, and why no more. `seconds` takes their position."""
    monitor = early_end.Monitor(rules, Goal(limits=limits or {}), users, planned, metrics.derive)
    free_at, flying, sent = [0.0] * users, {}, 0
    for position, _ in enumerate(monitor.while_needed(range(planned))):
        start_s = free_at.pop(free_at.index(min(free_at)))
        free_at.append(end_s := start_s + seconds(position))
        first_s = start_s + ttft_s(position)
        times = {"sent_s": start_s, "first_token_s": first_s, "last_token_s": end_s}
        flying[position] = Sample(8, 11, **times, ended_s=end_s, events=11, output_tokens=11)
        flying[position].error = error
        for ended in [p for p, sample in flying.items() if sample.ended_s <= min(free_at)]:
            monitor.finish(ended, flying.pop(ended))
        sent += 1
    return sent, monitor.reason


def test_steady_figures_end_it_after_a_whole_wave():
    assert level(STEADY, lambda _: 2) == (8, "steady")
    assert level(early_end.Rules(steady_from=18), lambda _: 2) == (20, "steady")


@pytest.mark.parametrize(
    "case",
    [
        {"seconds": lambda _: 0.05},
        {"seconds": lambda position: 2 * 1.03**position},
        {"seconds": lambda position: random.Random(position).uniform(1, 3)},
        {"seconds": lambda _: 2, "limits": {"e2e_p50_ms": 2100}},
        {"seconds": lambda _: 2, "limits": {"e2e_p99_ms": 9000}},
        {"seconds": lambda _: 2, "limits": {"itl_max_ms": 9000}},
        {"seconds": lambda _: 2, "limits": {"error_rate": 0.1}},
        {"seconds": lambda _: 2, "error": "503"},
    ],
    ids=["short", "slowing", "uneven", "near a limit", "p99", "gaps", "error rate", "errors"],
)
def test_what_more_requests_could_change_runs_to_its_end(case):
    assert level(STEADY, **case) == (40, None)


@pytest.mark.parametrize(("name", "sent"), [("e2e_p95_ms", 8), ("e2e_p50_ms", 24)])
def test_a_miss_ends_it_only_once_the_rest_could_not_make_up_for_it(name, sent):
    assert level(early_end.Rules(), lambda _: 2, limits={name: 1000}) == (sent, "missed")


def test_a_slow_opening_is_no_miss():
    def seconds(position):
        return 9 if position < 12 else 1

    assert level(early_end.Rules(), seconds, limits={"e2e_p50_ms": 2000}) == (40, None)


@pytest.mark.parametrize(("needed", "expected"), [(30, (8, "behind")), (20, (40, None))])
def test_it_ends_when_its_figures_are_of_no_use(needed, expected):
    rules = early_end.Rules(math.inf, lambda figures: figures["output_tokens_per_s"] < needed)
    assert level(rules, lambda _: 2) == expected


@pytest.mark.parametrize("rules", [STEADY, early_end.Rules(is_behind=lambda _: True)])
def test_it_does_not_end_on_a_miss_that_only_its_first_wave_makes(rules):
    def ttft_s(position):
        return 1 if position < 4 else 0.1

    sent, _ = level(rules, lambda _: 4, limits={"ttft_mean_ms": 300}, ttft_s=ttft_s)
    assert sum(map(ttft_s, range(sent))) / sent < 0.3


@pytest.mark.parametrize(
    ("limit_ms", "expected"), [(9000, "behind"), (260, None)], ids=["clear", "near"]
)
def test_a_level_that_only_fills_the_curve_needs_no_requests_for_a_tail(limit_ms, expected):
    rules, limits = early_end.Rules(cannot_score=lambda _: True), {"e2e_p95_ms": limit_ms}
    assert level(rules, lambda _: 0.25, users=2, planned=20, limits=limits)[1] == expected
