"""`heuristic`, on made-up landscapes whose best is known."""

import itertools
import math
from dataclasses import replace
from datetime import timedelta

import pytest

from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.model_shape import shape_of
from enginesweep.models import known_shapes
from enginesweep.search.heuristic import meaning
from enginesweep.search.heuristic.forecast import forecasts
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.strategy import heuristic
from enginesweep.search.interface import Converged
from enginesweep.search.merit import merit
from enginesweep.selection.ranking import score_trial
from enginesweep.steps.candidates.order import describe
from support.searches import LARGE, MIXTRAL, after, best, of, predicted, result, search, state


@pytest.mark.parametrize(
    ("backend", "tensor", "batch"),
    [
        ("tensorrt-llm", "tp_size", "max_batch_size"),
        ("neuron", "tensor_parallel_size", "batch_size"),
    ],
)
def test_the_first_pick_fits_the_memory_and_holds_the_load(backend, tensor, batch):
    goal = {"objective": "throughput_per_device"}
    options = {tensor: [1, 4, 16], batch: [1, 2, 32]}
    first = next(heuristic(state(options, shape=LARGE, backend=backend, goal=goal)))
    assert first.options == {tensor: 4, batch: 32}


def test_options_are_known_by_their_meaning():
    serve = ["/opt/vllm", "--max-num-seqs", "{n}", "--tensor-parallel-size=4", "--seed", "{s}"]
    space = Space(backend="command", serve=serve, options={"n": [1, 2], "s": [1, 2]}, devices=4)
    assert meaning.sources(space, describe(space)) == {
        "batch_size": meaning.Source(option="n"),
        "tensor_parallel": meaning.Source(value="4"),
        "devices": meaning.Source(value=4),
    }
    llama = Space(backend="llama-cpp", options={"batch_size": [512, 2048]})
    assert meaning.sources(llama, describe(llama))["batch_size"] == meaning.Source(value=4)
    names = ["Q4_K_M", "IQ2_S", "bfloat16", "fp8_e5m2", "int4_awq", "int8_sq", "nvfp4", "auto"]
    assert list(map(meaning.precision, names)) == [
        (4.5, "bf16"), (2.5, "bf16"), (16, "bf16"), (8, "fp8"), (4.25, "bf16"), (8, "int8"),
        (4.5, "fp4"), None,
    ]  # fmt: skip


def test_it_finds_the_edge_of_a_limit_on_hardware_with_no_data_sheet():
    start = state(
        {"max_batch_size": [2**n for n in range(11)]},
        workload={"concurrency": "max_batch_size"},
        goal={"limits": {"tpot_p50_ms": 500}},
    )
    trials = search(start, lambda max_batch_size: 200 + 4 * max_batch_size, 5)
    assert best(start, trials) == {"max_batch_size": 64}


def bowl(a, b, mode):
    return 10 * (1 + 0.03 * (a - 6) ** 2) * (1 + 0.05 * abs(b - 2)) * (1 if mode == "y" else 1.3)


BOWL = {"a": list(range(10)), "b": list(range(8)), "mode": ["x", "y", "z"]}


def test_it_learns_options_that_the_physics_does_not_know_and_then_stops():
    start = state(BOWL)
    trials = search(start, bowl, 60, may_stop=True)
    assert len(trials) < 40  # of 240
    assert bowl(**best(start, trials)) <= 10.3
    with pytest.raises(Converged, match="the most that one is expected to gain on x is 0"):
        next(heuristic(after(start, trials, may_stop=True)))
    assert next(heuristic(after(start, trials)))
    assert next(heuristic(after(start, trials, may_stop=True, can_win=lambda _: False)))


def test_it_climbs_a_space_that_is_too_big_to_list():
    start = state({f"o{n}": list(range(10)) for n in range(9)})
    trials = search(start, lambda o0, o1, o2, **_: 10 * math.exp(0.05 * (o0 + o1 + o2)), 20)
    assert sum(best(start, trials)[name] for name in ("o0", "o1", "o2")) <= 1


def test_a_slower_old_revision_still_points_at_the_best():
    start = state(BOWL)
    old = search(start, lambda **options: 2 * bowl(**options), 25)
    assert bowl(**next(heuristic(replace(start, stale=old))).options) <= 10.6


@pytest.mark.parametrize("fate", ["rejected", "crashed"])
def test_a_value_that_fails_is_given_up(fate):
    options = {"qformat": ["full_prec", "fp8", "int4_awq"], "x": list(range(8)), "tp_size": 4}
    trials = search(
        state(options, shape=LARGE),
        lambda qformat, **_: 30 if qformat == "full_prec" else fate,
        8,
    )
    assert trials[0].status != "ok"
    assert sum(trial.status != "ok" for trial in trials) <= 5


def test_what_needs_more_memory_than_a_failure_comes_last():
    start = state({"max_batch_size": [8, 16, 32, 64, 128], "tp_size": 4}, shape=LARGE,
                      workload={"concurrency": "max_batch_size"})  # fmt: skip
    trials = [
        result(of(start, max_batch_size=8, tp_size=4), 20, users=8),
        result(of(start, max_batch_size=32, tp_size=4), "out_of_memory"),
    ]
    assert next(heuristic(after(start, trials))).options["max_batch_size"] == 16


def test_a_restart_is_preferred_to_a_build_that_promises_as_much():
    start = state({"plugin": ["a", "b", "c"], "mode": ["x", "y", "z"]})
    first = result(of(start, plugin="a", mode="x"), 10)
    first = first.model_copy(
        update={"build_s": 3000, "started_at": first.created_at - timedelta(seconds=3100)}
    )
    for built, kept in ("plugin", "a"), ("mode", "x"):
        stages = {"stages": lambda candidate, built=built: [candidate.options[built]]}
        assert next(heuristic(after(start, [first], **stages))).options[built] == kept


def test_slots_in_flight_spread_out():
    start, picked = state({"a": list("pqrs"), "b": list("pqrs"), "c": list("pqrs")}), []
    for _ in range(3):
        picked.append(next(heuristic(replace(start, picked=picked))))
    for one, other in itertools.combinations(picked, 2):
        assert len(one.options.items() & other.options.items()) <= 1


def test_a_large_space_does_not_hide_a_better_small_one():
    start = state({f"o{n}": list(range(10)) for n in range(12)}, {"only": [1, 2]})
    trials = search(start, lambda only=None, **_: 10 if only else 20, 12)
    assert "only" in best(start, trials)


def test_predictions_obey_the_roofline():
    options = {"qformat": ["full_prec", "fp8"], "tp_size": 4}
    start = state(options, shape=LARGE, workload={"concurrency": 1})
    wide, narrow = forecasts(start, [of(start, qformat=q, tp_size=4) for q in options["qformat"]])
    reading_ms = 140e9 / 4 / 3000e9 * 1000
    assert reading_ms < wide.levels[0].tpot_ms < 2 * reading_ms
    assert narrow.levels[0].tpot_ms < wide.levels[0].tpot_ms
    assert wide.memory_gib - narrow.memory_gib == pytest.approx(70e9 / 4 / 2**30, abs=0.2)


def test_arrivals_are_served_until_the_server_is_full():
    def predicted(rate):
        start = state({"tp_size": 4}, shape=LARGE, workload={"request_rate": rate})
        return forecasts(start, [of(start, tp_size=4)])[0].levels[0]

    light, flood = predicted(1), predicted(200)
    assert light.output_tokens_per_s == 256
    assert flood.output_tokens_per_s < 200 * 256 / 2
    assert flood.ttft_ms > 10 * light.ttft_ms


@pytest.mark.parametrize("objective", ["throughput", "latency"])
def test_merit_orders_trials_as_the_ranking_does(objective):
    start = state({"a": 1}, goal={"objective": objective, "limits": {"ttft_p50_ms": 60}})
    for outcome in (10, 12, 13, "crashed"):
        trial = result(of(start, a=1), outcome)
        score = score_trial(trial, start.sweep).score
        expected = math.log(score) if score else math.inf
        assert abs(merit(start.sweep, trial)) == pytest.approx(expected)


def test_two_containerised_servers_are_two_programs():
    spaces = [
        Space(backend="command", serve=["docker", "run", "--rm", image], queue="gpu")
        for image in ("vllm/vllm-openai:v1", "vllm/vllm-openai:v2", "lmsysorg/sglang:v1")
    ]
    start = state({})
    sweep = start.sweep.model_copy(update={"spaces": spaces})
    layout = Layout(replace(start, sweep=sweep, hardware=(), descriptions=[*map(describe, spaces)]))
    rows = layout.rows([Candidate.of(n, space, {}) for n, space in enumerate(spaces)])
    assert layout.traits["program"].codes(rows).tolist() == [0, 0, 1]


def test_with_attention_dp_the_batch_size_holds_for_each_rank():
    options = {"max_batch_size": 32, "enable_attention_dp": [False, True]}
    whole, each = predicted(options, {"concurrency": 256})
    assert each.levels[0].ttft_ms < whole.levels[0].ttft_ms / 5  # Nobody waits for a place.
    assert each.memory_gib > whole.memory_gib
    filled = predicted(options, {"concurrency": "max_batch_size"})
    assert [one.levels[0].concurrency for one in filled] == [32, 256]


@pytest.mark.parametrize(
    ("option", "slower", "faster"),
    [
        ("cuda_graph_mode", False, True),
        ("cuda_graph_max_batch_size", 64, 256),
        ("cuda_graph_padding", False, True),
        ("stream_interval", 1, 10),
        ("num_postprocess_workers", 0, 4),
    ],
)
def test_a_serving_knob_has_a_first_guess_that_trials_overrule(option, slower, faster):
    options, load = {"max_batch_size": 256, option: [slower, faster]}, {"concurrency": 200}
    first, second = predicted(options, load)
    assert first.levels[0].tpot_ms > second.levels[0].tpot_ms
    trait = Layout(state(options, shape=MIXTRAL, workload=load)).traits[f"option {option}"]
    assert not trait.is_physical


def test_a_window_bounds_the_predicted_cache():
    config = known_shapes.config_of("mistralai/mixtral-8x7b-v0.1")
    load = {"concurrency": 64, "input_tokens": 32768 - 256}
    (full,) = predicted({}, load)
    (windowed,) = predicted({}, load, shape_of(config | {"sliding_window": 4096}))
    assert full.memory_gib - windowed.memory_gib == pytest.approx(32 - 4, abs=0.2)
