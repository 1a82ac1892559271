"""The direction that the physics gives each option before any trial."""

import json

import pytest

from enginesweep.search.heuristic.forecast import forecasts
from support.searches import LARGE, MIXTRAL, of, predicted, state

SMALL = LARGE.model_copy(update={"params": 10**9, "active_params": 10**9, "hidden": 1024})
MANY_EXPERTS = MIXTRAL.model_copy(update={"experts": 128, "experts_per_token": 8, "ffn": 768})


def tpots(options, users, shape=LARGE, backend="vllm", tokens=256):
    load = {"concurrency": users, "input_tokens": 16, "output_tokens": tokens}
    return [one.levels[0].tpot_ms for one in predicted(options, load, shape, backend)]


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("sglang", {"speculative_algorithm": [None, "EAGLE3"]}),
        ("vllm", {"speculative_config": [None, json.dumps({"num_speculative_tokens": 4})]}),
        ("vllm", {"speculative_config.method": [None, "eagle"]}),
    ],
)
def test_speculation_pays_for_few_users_and_costs_for_many(backend, options):
    plain, drafted = tpots(options, 1, backend=backend)
    assert drafted < 0.7 * plain
    plain, drafted = tpots(options, 1024, backend=backend)
    assert drafted > plain


def test_drafts_have_a_best_length_and_looked_up_ones_gain_less():
    lengths = [json.dumps({"method": "eagle", "num_speculative_tokens": n}) for n in (1, 4, 32)]
    short, middle, long = tpots({"speculative_config": lengths}, 8)
    assert middle < min(short, long)
    plain, ngram, eagle = tpots({"speculative_config.method": [None, "ngram", "eagle"]}, 1)
    assert plain > ngram > eagle


def test_expert_parallelism_pays_only_once_a_batch_uses_most_experts():
    options = {"enable_expert_parallel": [False, True]}
    sliced, whole = tpots(options, 2, MANY_EXPERTS)
    assert sliced < whole
    sliced, whole = tpots(options, 128, MANY_EXPERTS)
    assert sliced > whole
    assert len(set(tpots(options, 128))) == 1  # A dense model has none.


def test_attention_ranks_stop_the_copying_of_a_latent_cache():
    latent = MIXTRAL.model_copy(update={"kv_heads": 1, "head_dim": 288})
    load = {"concurrency": 512, "input_tokens": 16_000, "output_tokens": 4000}
    copied, split = predicted({"attn_dp_size": [1, 8]}, load, latent, "sglang")
    assert split.levels[0].output_tokens_per_s > 1.5 * copied.levels[0].output_tokens_per_s


def test_eager_mode_costs_a_small_model_most():
    options = {"tensor_parallel_size": 2, "enforce_eager": [False, True]}
    (small, small_eager), (large, large_eager) = (tpots(options, 1, s) for s in (SMALL, LARGE))
    assert small_eager / small > 3 > 1.5 > large_eager / large > 1


def test_a_neuron_engine_pays_for_its_whole_batch_and_length():
    options = {"tensor_parallel_size": 8, "batch_size": [1, 32], "sequence_length": [1024, 8192]}
    start = state(options, shape=LARGE, backend="neuron", workload={"concurrency": 1})
    sizes = [(1, 1024), (32, 8192), (1, 8192)]
    candidates = [
        of(start, tensor_parallel_size=8, batch_size=n, sequence_length=length)
        for n, length in sizes
    ]
    snug, large, long = forecasts(start, candidates)
    assert large.levels[0].tpot_ms > 1.3 * snug.levels[0].tpot_ms
    assert long.levels[0].ttft_ms > 4 * snug.levels[0].ttft_ms
    assert large.memory_gib - long.memory_gib == pytest.approx(31 * 8192 * 40 / 2**20, abs=0.2)
