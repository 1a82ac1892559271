"""What every strategy promises, and how slots share one out."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from ruamel.yaml import YAML

from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import BadInput
from enginesweep.core.model import Model
from enginesweep.core.records.base import now
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Failure, Trial
from enginesweep.search import STRATEGIES
from enginesweep.search.interface import SearchState
from enginesweep.search.vizier import strategy as vizier
from enginesweep.steps.candidates.order import describe
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.pick import task as pick_task
from support import pages

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
SMALL = {"a": [1, 2, 3], "b": ["x", "y"], "fixed": 0}
HUGE = {f"o{n}": list(range(10)) for n in range(24)}


@pytest.fixture(autouse=True)
def _viziers_designer(monkeypatch):
    """A real suggestion takes seconds. test_vizier.py asks for some."""

    def first_values(study):
        json.dumps(study, allow_nan=False)
        return {name: values[0] for name, values in study["parameters"].items()}

    monkeypatch.setattr(vizier, "_ask", first_values)


def state(project, *spaces, seed=0, queue="cpu"):
    sweep = project.write(*spaces, search={"seed": seed}).request().sweep
    return SearchState(sweep, Model(id="m"), queue, descriptions=list(map(describe, sweep.spaces)))


def order(project, strategy, *spaces, **keys):
    return STRATEGIES[strategy](state(project, *spaces, **keys))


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
    if strategy in ("grid", "random"):  # The others share their trials out by the results.
        assert sum(candidate.space == 1 for candidate in first) == 6


@every_strategy
def test_a_space_without_options_has_one_candidate_and_another_queue_none(project, strategy):
    assert [c.options for c in order(project, strategy, project.space())] == [{}]
    assert list(order(project, strategy, project.space(), queue="gpu")) == []


@every_strategy
def test_no_history_makes_it_lose_an_untried_candidate(project, strategy):
    start = state(project, project.space(options=SMALL), project.space(queue="gpu"))
    space, other = start.sweep.spaces
    listed = [Candidate.of(0, space, space.point(index)) for index in range(space.size)]
    unlisted = Candidate.of(0, space, {"a": 99, "b": "z", "fixed": 0})  # As a champion may be.
    out_of_memory = {"status": "failed", "failure": Failure(kind="out_of_memory", stage="start")}
    trials = [
        measured(1, unlisted, 100),
        measured(2, Candidate.of(1, other, {}), 200),
        measured(3, listed[0], None),
        measured(4, listed[1], 0).model_copy(update={"status": "rejected"}),
        measured(5, listed[2], 1).model_copy(update=out_of_memory | {"measurements": ()}),
    ]
    picked = [*(trial.candidate for trial in trials), listed[3]]  # The last is under way.
    later = replace(start, picked=picked, history=lambda: trials, stale=[measured(6, listed[4], 9)])
    first, second = (list(STRATEGIES[strategy](later)) for _ in "12")
    assert first == second
    assert sorted(c.key for c in first if c not in picked) == sorted(c.key for c in listed[4:])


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


@every_strategy
def test_slots_that_start_together_pick_apart_and_a_retry_picks_the_same(project, strategy):
    space = project.space(options={"a": list(range(12))})
    run = project.write(space, search={"strategy": strategy}).start()
    with ThreadPoolExecutor(16) as pool:
        picks = list(pool.map(lambda slot: pick_task.pick(run, "cpu", slot), range(16)))
    assert sorted(pick.candidate.options["a"] for pick in picks if pick) == list(range(12))
    assert [pick_task.pick(run, "cpu", slot) for slot in range(16)] == picks


def test_the_documented_search_stops_at_its_device_hours(project):
    search = YAML(typ="safe").load(pages.example("search.md", "max_device_hours"))["search"]
    run = project.write(project.by_speed(list(range(1, 21))), search=search).start()
    assert run.plan.slots == {"cpu": 16}
    finish(run, 0, hours=12)
    assert (pick_task.pick(run, "cpu", 1), run.stop("cpu").kind) == (None, "budget")


def test_heuristic_is_the_default(project):
    assert project.write(search={}).request().sweep.search.strategy == "heuristic"


def finish(run, slot, hours):
    pick = pick_task.pick(run, "cpu", slot)
    began = now() - timedelta(hours=hours)
    known = {"number": pick.number, "candidate": pick.candidate, "label": ""}
    run.add_trial(Trial(**known, started_at=began, status="failed"))


@pytest.mark.parametrize(
    ("budget", "words"),
    [({"max_device_hours": 3}, "taken 4 device-hours"), ({"max_usd": 8}, "cost $10")],
)
def test_a_spent_budget_skips_the_remaining_slots(project, budget, words):
    # Two replicas of two GPUs fit on the machine, so one costs $5 an hour.
    space = project.by_speed(
        [1, 2, 3, 4], hardware="g6e.12xlarge", devices=2, usd_per_hour=10, queue="cpu"
    )
    run = project.write(space, search={"strategy": "grid", **budget}).start()
    finish(run, 0, hours=1)
    finish(run, 1, hours=1)
    assert [pick_task.pick(run, "cpu", slot) for slot in (2, 3)] == [None, None]
    assert (run.stop("cpu").kind, run.trials_due()) == ("budget", 2)
    assert words in run.stop("cpu").reason
    assert pick_task.pick(run, "cpu", 1).number == 2


def test_a_trial_under_way_counts_against_the_budget(project):
    search = {"strategy": "grid", "max_device_hours": 1.5}
    run = project.write(project.by_speed([1, 2, 3]), search=search).start()
    finish(run, 0, hours=1)
    assert pick_task.pick(run, "cpu", 1)
    assert pick_task.pick(run, "cpu", 2) is None


def measured(number, candidate, rate, **keys):
    """A trial that took an hour."""
    unknown = {
        name: None for name, field in Measurement.model_fields.items() if field.is_required()
    }
    stated = {"workload": "w1", "concurrency": 2, "requests": 6, "duration_s": 1, "api": "test"}
    stated |= {"metrics": {"output_tokens_per_s": rate}, "measured_by": "test"}
    known = {"number": number, "candidate": candidate, "label": "", "status": "ok"}
    began = now() - timedelta(hours=1)
    return Trial(**known | keys, started_at=began, measurements=[Measurement(**unknown | stated)])


def two_trials(project, hours, second_rate, **keys):
    space = project.by_speed([1, 2, 3], baseline={"tpot": 1}, devices=1)
    run = project.write(space, search={"strategy": "grid", "max_device_hours": hours}).start()
    for slot, rate in enumerate((100, second_rate)):
        pick = pick_task.pick(run, "cpu", slot)
        run.add_trial(measured(pick.number, pick.candidate, rate, **keys))
    return run


@pytest.mark.parametrize(
    ("hours", "second_rate", "goes_on"), [(7.9, 101, True), (7.9, 150, False), (8.1, 150, True)]
)
def test_a_budget_sets_aside_three_rounds_for_a_challenger(project, hours, second_rate, goes_on):
    run = two_trials(project, hours, second_rate)
    assert bool(pick_task.pick(run, "cpu", 2)) == goes_on
    assert goes_on or "confirming the leader" in run.stop("cpu").reason


def test_a_budget_sets_nothing_aside_for_the_gate_that_rounds_skip(project):
    run = two_trials(project, 5.1, 150, seconds={"measuring": 1800, "quality_gate": 1800})
    assert pick_task.pick(run, "cpu", 2)


@pytest.mark.parametrize(("hours", "rounds"), [(1.5, 3), (11, 5), (99, 10)])
def test_a_budget_ends_a_confirmation_that_stays_unclear(project, monkeypatch, hours, rounds):
    run, noisy = two_trials(project, hours, 150), itertools.cycle([320, 105])

    def measure_once(_run, number, candidate, **_):
        return measured(number, candidate, 100 if number == 1 else next(noisy))

    monkeypatch.setattr(confirm_task, "measure_once", measure_once)
    confirm_task.confirm(run)
    verdict = confirm_task.current(run)
    assert (verdict.verdict, len(run.repeats())) == ("keep", 2 * rounds)
    assert ("the budget ended its confirmation" in verdict.reason) == (rounds < 10)
    assert ("Raise that" if rounds < 10 else "raise 'promote.max_rounds'") in verdict.reason


def test_a_dollar_budget_needs_prices(project):
    with pytest.raises(BadInput, match=r"search.max_usd: needs a price .* spaces\[0\] has none"):
        project.write(search={"max_usd": 5}).preview()


@pytest.mark.parametrize(
    ("limits", "full_ladder", "levels"),
    [
        ({"tpot_p50_ms": 0.5}, False, [1]),
        ({"tpot_p50_ms": 0.5}, True, [1, 2]),
        ({"usd_per_million_tokens": 1e-6}, False, [1, 2]),
    ],
)
def test_a_ladder_ends_at_a_broken_limit_that_more_load_cannot_mend(
    project, limits, full_ladder, levels
):
    project.write(
        project.by_speed([3], usd_per_hour=1),
        workload={"concurrency": [1, 2], "requests": 3},
        goal={"limits": limits},
        search={"full_ladder": full_ladder},
    )
    (trial,) = project.run_trials(project.start()).trials()
    assert [level.concurrency for level in trial.measurements] == levels
