"""Model shapes, from config.json and from the shipped table."""

import json

import pytest

from enginesweep.core.errors import Problem
from enginesweep.core.model import Model
from enginesweep.core.model_shape import shape_of
from enginesweep.models import known_shapes

# In billions, as commonly quoted.
PARAMETERS = {
    "meta-llama/Llama-2-7b-hf": 6.74,
    "meta-llama/Llama-2-13b-chat-hf": 13.02,
    "meta-llama/Llama-2-70b-hf": 68.98,
    "codellama/CodeLlama-34b-Instruct-hf": 33.74,
    "meta-llama/Meta-Llama-3.1-8B": 8.03,
    "meta-llama/Llama-3.2-1B": 1.24,
    "meta-llama/Llama-3.2-3B-Instruct": 3.21,
    "meta-llama/Llama-3.3-70B-Instruct@main": 70.55,
    "meta-llama/Llama-3.1-405B": 405.85,
    "deepseek-ai/DeepSeek-R1-Distill-Llama-8B": 8.03,
    "TinyLlama/TinyLlama-1.1B-Chat-v1.0": 1.10,
    "google/gemma-2b": 2.51,
    "google/gemma-7b-it": 8.54,
    "google/gemma-2-2b": 2.61,
    "google/gemma-2-9b-it": 9.24,
    "google/gemma-2-27b": 27.23,
    "mistralai/Mistral-7B-Instruct-v0.3": 7.25,
    "mistralai/Mistral-Nemo-Base-2407": 12.25,
    "mistralai/Mixtral-8x7B-Instruct-v0.1": 46.70,
    "mistralai/Mixtral-8x22B-v0.1": 140.6,
    "microsoft/phi-2": 2.78,
    "bigcode/starcoder2-7b": 7.17,
    "Qwen/Qwen2.5-0.5B-Instruct": 0.494,
    "Qwen/Qwen2.5-1.5B": 1.54,
    "Qwen/Qwen2.5-3B": 3.09,
    "Qwen/Qwen2.5-7B": 7.62,
    "Qwen/Qwen2.5-14B": 14.77,
    "Qwen/Qwen2.5-32B": 32.76,
    "Qwen/Qwen2.5-72B": 72.71,
    "Qwen/Qwen3-8B": 8.19,
    "Qwen/Qwen3-32B": 32.76,
}


def test_the_table_gives_the_published_sizes():
    found = {name: known_shapes.complete(Model(id=name)).shape.params / 1e9 for name in PARAMETERS}
    assert found == pytest.approx(PARAMETERS, rel=0.005)


def test_every_architecture_of_the_schema_has_a_shape(shared):
    schemas = json.loads((shared / "inputs/tensorrt-cloud-sweep.openapi.json").read_text())
    strategy = schemas["components"]["schemas"]["TRTLLMSearchStrategyConfig"]
    wanted = strategy["properties"]["model_architecture"]["known_architectures"]
    assert len(wanted) == 43
    assert set(wanted) <= set(known_shapes.names())
    for name in known_shapes.names():
        model = known_shapes.complete(Model(id="acme/tuned"), name)
        assert model.shape.heads % model.shape.kv_heads == 0
        assert model.architecture.lower() == f"{model.model_type}forcausallm"


def test_spellings_of_one_name_have_one_shape():
    for name in known_shapes.names():
        assert known_shapes.config_of(f"{name.upper()}-Instruct") == known_shapes.config_of(name)


@pytest.mark.parametrize(
    "name",
    [
        "acme/Llama-3.1-8B",
        "meta-llama/Llama-3.1-405B-FP8",
        "meta-llama/Llama-3.2-11B-Vision",
        "Qwen/Qwen2.5-7B-Instruct-AWQ",
        "Qwen/Qwen2.5-7B-Instruct-1M",
        "/models/meta-llama/Llama-3.1-8B",
    ],
)
def test_a_model_that_only_sounds_alike_stays_unknown(name):
    assert known_shapes.complete(Model(id=name)) == Model(id=name)


def test_what_was_read_from_the_model_wins_over_the_table():
    small = shape_of(known_shapes.config_of("meta-llama/llama-3.2-1b"))
    read = Model(id="meta-llama/Llama-3.1-8B", shape=small)
    assert known_shapes.complete(read, "meta-llama/llama-3.1-70b") == read
    partly = known_shapes.complete(Model(id="meta-llama/Llama-3.1-8B", context_tokens=512))
    assert (partly.context_tokens, partly.vocab_size) == (512, 128256)
    with pytest.raises(Problem, match=r"Did you mean 'meta-llama/llama-3\.1-8b'"):
        known_shapes.complete(read, "meta-lama/llama-3.1-8b")


def sizes(layers, hidden, heads, ffn, vocab, **more):
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "intermediate_size": ffn,
        "vocab_size": vocab,
        **more,
    }


DEEPSEEK_V3 = sizes(61, 7168, 128, 18432, 129280, first_k_dense_replace=3) | {
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
MAVERICK = sizes(48, 5120, 40, 8192, 202048, model_type="llama4_text", num_key_value_heads=8) | {
    "intermediate_size_mlp": 16384,
    "interleave_moe_layer_step": 2,
    "num_local_experts": 128,
}
GPT_2 = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257}


@pytest.mark.parametrize(
    ("config", "billions", "active"),
    [(DEEPSEEK_V3, 671, 37), ({"text_config": MAVERICK}, 400, 17), (GPT_2, 0.124, 0.124)],
)
def test_other_designs_have_their_published_sizes(config, billions, active):
    shape = shape_of(config)
    found = (shape.params / 1e9, shape.active_params / 1e9)
    assert found == pytest.approx((billions, active), rel=0.02)


def test_latent_attention_has_its_small_cache():
    shape = shape_of(DEEPSEEK_V3)
    assert 2 * shape.kv_heads * shape.head_dim == 512 + 64


@pytest.mark.parametrize(
    "change",
    [
        {"type_vocab_size": 2},
        {"mamba_d_state": 16},
        {"num_attention_heads": 0},
        {"hidden_size": "4096"},
        {"intermediate_size": [11008, 5504]},
        {"intermediate_size": None},
        {"text_config": "none"},
    ],
)
def test_what_is_no_plain_decoder_has_no_shape(change):
    config = sizes(32, 4096, 32, 11008, 32000)
    assert shape_of(config)
    assert shape_of(config | change) is None
