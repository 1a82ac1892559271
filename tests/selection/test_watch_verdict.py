"""The verdict on production's slices."""

import numpy as np
import pytest

from enginesweep.core.production_slices import Slice
from enginesweep.selection.watch_verdict import Terms, foreseen, judge
from support.decided_runs import _level

TERMS = Terms({"ttft_p95_ms": 500}, 0.2, {})


def slices(count, seed, rate=100, slower=1, failing=0.001, late=0.01, ttft_ms=None):
    """Latency grows with the load, as on a server that batches."""
    random, found = np.random.default_rng(seed), []
    for requests in random.poisson(rate, count + 5):
        tpot_ms = slower * (10 + rate / 10) * random.lognormal(0, 0.05)
        signals = {"tpot": tpot_ms, "ttft": ttft_ms or 10 * tpot_ms}
        signals = {name: (mean * requests, requests) for name, mean in signals.items()}
        for name, share in (("error_rate", failing), ("ttft_p95_ms", late)):
            signals[name] = random.binomial(requests, share), requests
        found.append(Slice({"requests": requests}, signals if requests else {}))
    return found


@pytest.mark.parametrize(
    ("after", "result", "words"),
    [
        ({}, "sound", "no worse at like load"),
        ({"slower": 1.3}, "worse", "the time per token went from"),
        ({"slower": 1.08}, "sound", "no worse"),
        ({"failing": 0.05}, "worse", "the share that failed"),
        ({"late": 0.2}, "worse", "over ttft_p95_ms <= 500"),
        ({"rate": 200, "late": 0.3}, "no_verdict", "It breaks ttft_p95_ms <= 500, but"),
        ({"rate": 0}, "no_verdict", "no traffic after the promotion"),
        ({"rate": 75, "slower": 0.8, "ttft_ms": 40_000}, "worse", "the time to the first token"),
        ({"rate": 105, "ttft_ms": 40_000}, "no_verdict", "too little data"),
    ],
)
def test_the_verdict(after, result, words):
    verdict = judge(slices(240, 1), slices(60, 2, **after), TERMS, is_final=True)
    assert (verdict.result, words in verdict.reason) == (result, True), verdict.reason


def test_more_traffic_is_judged_by_the_day_before():
    before = slices(60, 1, rate=200) + slices(180, 2)
    found = [judge(before, slices(60, 3, 200, x), TERMS, is_final=True) for x in (1, 1.3)]
    assert [verdict.result for verdict in found] == ["sound", "worse"]


def test_a_few_requests_give_no_verdict():
    verdict = judge(slices(240, 1, rate=1), slices(60, 2, rate=1, slower=3), TERMS, is_final=True)
    assert "too little data" in verdict.reason


def test_a_limit_that_was_broken_before_is_not_the_promotions_fault():
    verdict = judge(slices(240, 1, late=0.2), slices(60, 2, late=0.2), TERMS, is_final=True)
    assert (verdict.result, "It breaks" in verdict.reason) == ("sound", True)


def test_latency_that_the_run_traded_away_is_allowed_within_the_limits():
    before, after, traded = slices(240, 1), slices(60, 2, slower=1.4), {"tpot": 1.4, "ttft": 1.4}
    found = [
        judge(before, after, Terms(TERMS.limits | limits, 0.2, traded), is_final=True).result
        for limits in ({}, {"tpot_mean_ms": 25})
    ]
    assert found == ["sound", "worse"]


@pytest.mark.parametrize(
    ("is_auto", "rate", "expected"),
    [(True, 10.4, 1.5), (True, 20, None), (False, 10, 1.5), (False, 10.4, None)],
)
def test_a_slowdown_is_foreseen_from_levels_of_like_load(is_auto, rate, expected):
    def level(rate, tpot_ms):
        load = {"concurrency": None, "request_rate": rate, "is_auto": is_auto}
        return _level(tpot_ms).model_copy(update=load)

    live = [level(5, 10), level(9, 15), level(10, 20)]
    found = foreseen([level(rate, 30), level(40, 90)], live)
    assert found.get("tpot") == pytest.approx(expected)


def test_only_a_gross_regression_is_acted_on_early():
    mild, gross = (
        judge(slices(240, 1), slices(15, 2, slower=x), TERMS, is_final=False) for x in (1.3, 2)
    )
    assert (mild, gross.result) == (None, "worse")
