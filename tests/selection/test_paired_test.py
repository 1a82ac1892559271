"""The sequential test on made-up scores, and its error rates in the simulation."""

import math
import re
import runpy

import pytest

from enginesweep.core.config.goal import Goal
from enginesweep.selection.noise import Noise
from enginesweep.selection.paired_test import Known, rule
from support.project import ROOT

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/promotion.py"))


def result(rounds, goal=None, min_gain=0.03, max_rounds=10, **known):
    ruling = rule(rounds, goal or Goal(), min_gain, max_rounds, Known(**known))
    return ruling and ruling.result


def usually(stdev):
    return Noise(30 * stdev**2, 30)


@pytest.mark.parametrize(
    ("trials", "rounds", "expected"),
    [
        ((900, 100), [(900, 100)], None),
        ((122, 101), [(120, 100), (121, 99)], "wins"),
        ((150, 90), [(120, 100), (121, 99)], None),
        ((105, 100), [(105, 100)] * 2, None),
        ((105, 100), [(105, 100)] * 3, "wins"),
        ((110, 100), [(102, 100)] * 2, "loses"),
        ((130, 100), [(130, 100), (90, 100)] * 5, "loses"),
        ((200, 100), [(200, 100), (None, 100)], "loses"),
        # Near a limit, it scores at one load level or at the next.
        ((400, 100), [(210, 100), (400, 100)], "wins"),
        # The machine's speed changes from round to round, for both sides.
        ((110, 100), [(55, 50), (220, 200), (110, 100)], "wins"),
    ],
)
def test_a_gain_must_exceed_both_noise_and_min_gain(trials, rounds, expected):
    assert result(rounds, trials=trials) == expected


def test_lower_is_better_for_latency_and_a_wide_lead_must_still_exceed_min_gain():
    assert result([(10, 20)] * 2, Goal(objective="latency")) == "wins"
    assert result([(20, 10)] * 2, Goal(objective="latency")) == "loses"
    assert result([(20, 10)] * 2, min_gain=1.5) == "loses"


@pytest.mark.parametrize(
    ("rounds", "are_clear", "expected"),
    [
        ([(50, None)] * 2, True, "wins"),
        ([(50, None)] * 2, False, None),
        ([(50, None)] * 3, False, "wins"),
        ([(200, 100), (200, None)], True, "wins"),
        ([(50, None), (50, 100), (50, None)], True, None),
    ],
)
def test_a_rival_that_only_just_breaks_a_limit_must_do_so_thrice(rounds, are_clear, expected):
    assert result(rounds, trials=(200, None), misses_are_clear=are_clear) == expected


def test_a_known_noise_saves_rounds_while_the_new_ones_agree_with_it():
    steady = [(108, 100), (109, 101)]
    assert result(steady, trials=(108, 99)) is None
    assert result(steady, trials=(108, 99), noise=usually(0.01)) == "wins"
    assert result(steady, trials=(114, 95), noise=usually(0.01)) is None
    noisy = [(112, 100), (120, 96), (116, 104)]
    assert result(noisy, trials=(122, 98)) is None
    assert result(noisy, trials=(122, 98), noise=usually(0.04)) == "wins"


def test_earlier_rounds_add_to_a_gain_but_never_stand_in_for_it():
    earlier = [math.log(1.05) + deviation for deviation in (0.06, -0.06) * 15]
    assert result([(108, 100), (102, 100)]) is None
    assert result([(108, 100), (102, 100)], earlier=earlier) == "wins"
    assert result([(108, 100)], earlier=earlier) is None
    assert result([(104, 100), (100, 100)] * 5, earlier=earlier) == "loses"


def test_a_ruling_that_lacked_rounds_names_a_number_that_is_enough():
    rounds = [(116, 100), (98, 100)] * 50
    why = rule(rounds[:4], Goal(), 0.03, 4).why
    enough = int(re.search(r"raise 'promote.max_rounds' to about (\d+)", why)[1])
    results = (result(rounds[:count], max_rounds=enough) for count in range(1, enough + 1))
    assert next(filter(None, results)) == "wins"
    assert "raise" not in rule([(90, 100)] * 2, Goal(), 0.03, 4).why


def test_equals_rarely_promote_and_cost_little_and_a_real_gain_is_found():
    simulate = SIMULATION["simulate"]
    equals = simulate(true_gain=0, noise=0.05)
    assert equals.promoted <= 0.01
    assert equals.rounds <= 4.5
    assert simulate(true_gain=0, noise=0.15, history=1 / 3).promoted <= 0.01
    assert simulate(true_gain=0.1, noise=0.05, history=None).promoted >= 0.4
    assert simulate(true_gain=0.2, noise=0.05, history=None).promoted >= 0.95


def test_a_rival_whose_score_jumps_at_a_limit_loses_to_one_that_beats_its_luck():
    rounds, trials = [(100, 76), (101, 51)], (99, 50)
    jumping = Known(trials=trials)
    assert rule(rounds, Goal(), 0.03, 10, jumping) is None
    steady = Known(trials=trials, with_luck=[75, 76, 75])
    assert rule(rounds, Goal(), 0.03, 10, steady).result == "wins"
    as_good = Known(trials=trials, with_luck=[99, 98, 100])
    assert rule(rounds, Goal(), 0.03, 10, as_good) is None
