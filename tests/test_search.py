"""What every strategy promises, and how slots share one out."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from enginesweep.core.model import Model
from enginesweep.search import STRATEGIES
from enginesweep.search.interface import Situation
from enginesweep.steps import candidates

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
SMALL = {"a": [1, 2, 3], "b": ["x", "y"], "fixed": 0}
HUGE = {f"o{n}": list(range(10)) for n in range(24)}


def order(project, strategy, *spaces, seed=0, queue="cpu"):
    sweep = project.write(*spaces, search={"seed": seed}).request().sweep
    return STRATEGIES[strategy](Situation(sweep, Model(id="m"), queue))


@every_strategy
def test_each_candidate_of_the_queue_comes_once(project, strategy):
    spaces = [
        project.space(options=SMALL),
        project.space(queue="gpu"),
        project.space(options={"c": [1, 2]}),
    ]
    found = list(order(project, strategy, *spaces))
    assert len({candidate.key for candidate in found}) == len(found) == 8
    assert {candidate.space for candidate in found} == {0, 2}


@every_strategy
def test_it_is_lazy_and_repeatable_and_starves_no_space(project, strategy):
    spaces = [project.space(options=HUGE), project.space(options=SMALL)]
    first, second = (list(itertools.islice(order(project, strategy, *spaces), 50)) for _ in "12")
    assert first == second
    assert len({candidate.key for candidate in first}) == 50
    assert sum(candidate.space == 1 for candidate in first) == 6


def test_grid_follows_the_file(project):
    found = [
        tuple(c.options.values()) for c in order(project, "grid", project.space(options=SMALL))
    ]
    assert found == list(itertools.product([1, 2, 3], "xy", [0]))


def test_random_reaches_every_order_by_its_seed(project):
    space = project.space(options={"a": [1, 2, 3]})
    orders = {
        tuple(c.options["a"] for c in order(project, "random", space, seed=n)) for n in range(40)
    }
    assert orders == set(itertools.permutations([1, 2, 3]))


def test_slots_that_start_together_pick_apart_and_a_retry_picks_the_same(project):
    run = project.write(project.space(options={"a": list(range(12))})).start()
    with ThreadPoolExecutor(16) as pool:
        picks = list(pool.map(lambda slot: candidates.pick(run, "cpu", slot), range(16)))
    assert sorted(pick.candidate.options["a"] for pick in picks if pick) == list(range(12))
    assert [candidates.pick(run, "cpu", slot) for slot in range(16)] == picks
