"""What `heuristic` concludes from trials: of options, noise, failures and partial results."""

import random
from dataclasses import replace

import numpy as np
import pytest

from enginesweep.core.config.space import Space
from enginesweep.search.heuristic import evidence, pool
from enginesweep.search.heuristic.belief import Belief
from enginesweep.search.heuristic.failures import SuccessChance
from enginesweep.search.heuristic.forecast import forecasts
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.roofline import Constants
from enginesweep.search.heuristic.strategy import heuristic
from support.searches import LARGE, best, of, result, search, state

WORDS = {name: ["x", "y", "z"] for name in "abcd"}


def start_with(options, **keys):
    return state(options | {"tp_size": 4}, shape=LARGE, backend="sglang", **keys)


def lettered(start, letters):
    """The candidate whose options a, b, c and d have these values."""
    return of(start, **dict(zip(WORDS, letters, strict=True)), tp_size=4)


def with_level(trial, metrics=None, **changes):
    (level,) = trial.measurements
    changed = level.model_copy(update={"metrics": level.metrics | (metrics or {})} | changes)
    return trial.model_copy(update={"measurements": (changed,)})


def belief_of(start, trials):
    layout = Layout(start)
    return Belief(
        layout, evidence.gather(layout, trials, ()), Constants(), np.random.default_rng(0)
    )


def size_of(belief, name):
    """The draws of an effect's size."""
    return belief._sizes[:, [effect.name for effect in belief._effects].index(name)]


def level_of(start, trials, candidate):
    return forecasts(replace(start, stale=trials), [candidate])[0].levels[0]


def test_a_loss_is_put_down_to_one_of_two_changes_and_not_half_to_each():
    start = start_with(WORDS)
    times = {"xxxx": 30, "yyxx": 75, "xxyy": 30}
    belief = belief_of(start, [result(lettered(start, key), ms) for key, ms in times.items()])
    points = belief.layout.points(belief.layout.rows([lettered(start, "yxxx")]))
    tpot_ms = np.exp(belief.draws(points, 512)[:, 0, belief.metrics.index("tpot_p50_ms")])
    assert min(np.mean(tpot_ms < 36), np.mean(tpot_ms > 62)) > 0.15


def test_the_leaders_neighbours_keep_to_the_rules_and_to_the_listed_values():
    start = start_with({"a": [1, 2, 3], "b": [1, 2]})
    space = Space(**start.sweep.spaces[0].model_dump(exclude_defaults=True), require=["a >= b"])
    start = replace(start, sweep=start.sweep.model_copy(update={"spaces": [space]}))

    def neighbours(**options):
        layout = Layout(start, [leader := of(start, **options, tp_size=4)])
        found = map(layout.options, pool.neighbours(layout, layout.rows([leader])[0]))
        return {(one["a"], one["b"]) for one in found}

    assert neighbours(a=2, b=2) == {(3, 2), (2, 1)}
    assert neighbours(a=9, b=1) == {(1, 1), (2, 1), (3, 1)}


def test_one_option_that_matters_enormously_leaves_the_others_small():
    start = start_with(WORDS)
    keys = ("xxxx", "yxxx", "xyyy", "xzzz", "yzyx", "xyxz")
    trials = [result(lettered(start, key), 120 if key[0] == "y" else 30) for key in keys]
    belief = belief_of(start, trials)
    assert size_of(belief, "option a").mean() > 0.4
    assert max(size_of(belief, f"option {name}").mean() for name in "bcd") < 0.04


@pytest.mark.parametrize("noise", [0, 0.03])
def test_a_plateau_ends_the_search(noise):
    luck = random.Random(0)
    trials = search(
        start_with(WORDS), lambda **_: 30 * luck.lognormvariate(0, noise), 20, may_stop=True
    )
    assert 3 <= len(trials) <= 10  # of 81


@pytest.mark.parametrize("shape", [LARGE, None])
def test_the_search_goes_on_until_it_can_tell_unknown_options_apart(shape):
    options = {name: [1, 2, 3, 4] for name in "abc"} | ({"tp_size": 4} if shape else {})
    start = state(options, shape=shape, backend="sglang")
    for name, value in ("a", 3), ("b", 2), ("c", 3):

        def tpot_ms(name=name, value=value, **options):
            return 24 if options[name] == value else 30

        assert best(start, search(start, tpot_ms, 20, may_stop=True))[name] == value


def test_the_noise_between_starts_is_learned():
    def learned(noise):
        start, luck = start_with(WORDS), random.Random(0)
        times = (30 * luck.lognormvariate(0, noise) for _ in range(12))
        trials = [result(lettered(start, "xxxx"), ms) for ms in times]
        return np.median(size_of(belief_of(start, trials), "noise"))

    assert (learned(0.002), learned(0.06)) == (0.005, 0.06)


def test_an_option_that_speeds_up_prefill_is_expected_to_help_where_prompts_are_long():
    start = start_with({"kernel": ["x", "y"]}, workload={"concurrency": 1, "input_tokens": 4000})
    short = start.sweep.workloads[0]
    lengths = short.input_tokens.model_copy(update={"mean": 64_000})
    long = short.model_copy(update={"name": "long", "input_tokens": lengths})
    start = replace(start, sweep=start.sweep.model_copy(update={"workloads": (short, long)}))
    slow, fast = (of(start, kernel=kernel, tp_size=4) for kernel in "xy")
    trials = []
    for candidate, ttft_ms in (slow, 1000), (fast, 350):
        metrics = {"ttft_p50_ms": ttft_ms, "output_tokens_per_s": 256_000 / (ttft_ms + 255 * 22)}
        trials.append(with_level(result(candidate, 22, users=1), metrics))
    before, after = (one.levels for one in forecasts(replace(start, stale=trials), [slow, fast]))
    assert after[0].output_tokens_per_s < 1.15 * before[0].output_tokens_per_s
    assert after[1].output_tokens_per_s > 1.5 * before[1].output_tokens_per_s
    assert after[1].tpot_ms == pytest.approx(before[1].tpot_ms, rel=0.05)


def test_a_switch_is_first_tried_the_way_that_usually_is_faster():
    options = {"fuse": [False, True], "disable_overlap": [True, False], "env.FAST": ["0", "1"]}
    first = next(heuristic(start_with(options | {"threads": [2, 4, 8]})))
    assert [*first.options.values()] == [True, False, "1", 8, 4]


def chances(start, outcomes, wanted):
    layout = Layout(start)
    trials = [result(lettered(start, key), outcome) for key, outcome in outcomes.items()]
    rows = layout.rows([lettered(start, key) for key in wanted])
    return SuccessChance(layout, trials, ()).of_success(rows)


def test_values_that_only_failed_together_share_one_suspicion():
    outcomes = {"xxxx": 30, "xxyy": 30} | dict.fromkeys(("yyxx", "yyyx", "yyxy"), "crashed")
    one, other, both = chances(start_with(WORDS), outcomes, ["yxxx", "xyxx", "yyyy"])
    assert (one, other) == pytest.approx((0.5, 0.5), abs=0.12)
    assert both < 0.1


def test_a_value_is_cleared_once_another_explains_its_failure():
    outcomes = {"xxxx": 30} | dict.fromkeys(("yyxx", "yxxx"), "crashed")
    cleared, guilty = chances(start_with(WORDS), outcomes, ["xyxx", "yzxx"])
    assert cleared > 0.85 > 0.15 > guilty


def test_errors_under_a_heavy_load_alone_are_no_failure():
    goal, ladder = {"limits": {"error_rate": 0.01}}, {"concurrency": [4, 16, 64]}
    start = start_with(WORDS, goal=goal, workload=ladder)
    layout, candidate = Layout(start), lettered(start, "xxxx")

    def chance(users):
        trial = with_level(result(candidate, 30, users), {"error_rate": 0.2})
        return SuccessChance(layout, [trial], ()).of_success(layout.rows([candidate]))[0]

    assert chance(64) > 0.95 > 0.2 > chance(4)


def test_one_level_beyond_the_limits_tells_of_the_levels_below_it():
    goal, ladder = {"limits": {"tpot_p50_ms": 45}}, {"concurrency": [1, 8, 64]}
    start = start_with(WORDS, goal=goal, workload=ladder)
    candidate = lettered(start, "xxxx")
    assert level_of(start, [], candidate).concurrency == 64
    level = level_of(start, [result(candidate, 55, users=64)], candidate)
    assert (level.concurrency, level.meets_limits) == (8, True)


@pytest.mark.parametrize(
    ("workload", "changes"),
    [({"request_rate": [1, 40]}, {}), ({"request_rate": "auto"}, {"is_auto": True})],
)
def test_a_single_overloaded_level_shows_what_a_server_can_do(workload, changes):
    start = start_with(WORDS, workload=workload, goal={"limits": {"tpot_p50_ms": 500}})
    candidate = lettered(start, "xxxx")
    load = {"concurrency": None, "request_rate": 40, "requests": 400}
    doubts = {"doubts": ("overloaded",), "doubt_kinds": ("overloaded",)}
    slow, fast = (
        with_level(result(candidate, 30), {"output_tokens_per_s": rate}, **load | doubts | changes)
        for rate in (100, 6000)
    )
    rates = [level_of(start, [trial], candidate).output_tokens_per_s for trial in (slow, fast)]
    assert rates[0] < 200 < rates[1]


def test_a_reported_cache_size_tells_of_loads_that_were_not_tried():
    start = start_with({"kv_cache_dtype": ["auto", "fp8"]}, workload={"concurrency": 128})
    wide, narrow = (of(start, kv_cache_dtype=name, tp_size=4) for name in ("auto", "fp8"))
    light = result(wide, 22, users=4)
    cramped = with_level(light, {"server_kv_capacity_tokens": 32 * 768})

    def rates(trial):
        return [level_of(start, [trial], one).output_tokens_per_s for one in (wide, narrow)]

    (roomy, roomy_fp8), (tight, tight_fp8) = rates(light), rates(cramped)
    assert tight < 0.6 * roomy
    assert roomy_fp8 / roomy < 1.15 < 1.4 < tight_fp8 / tight


def test_a_range_narrows_around_what_was_measured():
    start = start_with(WORDS)
    tried, untried = lettered(start, "xxxx"), lettered(start, "yxxx")
    widths = []
    for trials, candidate in (
        ([], tried),
        ([result(tried, 30)], untried),
        ([result(tried, 30)], tried),
    ):
        low, high = level_of(start, trials, candidate).tpot_ms_range
        widths.append(high / low)
    assert low < 30 < high
    assert widths[0] > widths[1] > 1.2 > widths[2]
