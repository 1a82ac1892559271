"""The estimate of the noise between starts."""

import math
import random

import pytest

from enginesweep.selection.noise import Noise, between_starts


def test_candidates_of_any_speed_show_the_noise_that_they_share():
    generator = random.Random(0)
    groups = [[10.0 * n * generator.lognormvariate(0, 0.05) for _ in "ab"] for n in range(1, 501)]
    noise = between_starts(groups)
    assert (noise.stdev, noise.degrees) == (pytest.approx(0.05, rel=0.1), 500)
    assert noise.capped(10).degrees == 10
    assert noise.capped(10).stdev == pytest.approx(noise.stdev)


def test_single_scores_and_misses_tell_nothing():
    noise = between_starts([[100], [None, 50], []])
    assert (noise, noise.stdev, noise.margin(0.01)) == (Noise(), None, math.inf)


def test_the_margin_is_that_of_students_table():
    assert Noise(10 * 0.05**2, 10).margin(0.025, 2, 2) == pytest.approx(2.228 * 0.05, rel=1e-3)
