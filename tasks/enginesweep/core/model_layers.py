"""Reads a Hugging Face config.json into its layers: the weights and the KV cache of each.

Where a config can be read in two ways, the smaller reading is taken, because too large a size makes
`plan` exclude what works. A layer of an unknown kind counts as empty. What is no decoder, or has a
layout that is not understood, raises TypeError or ValueError.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

Config = Mapping[str, Any]

EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
EXPERTS_PER_TOKEN = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "top_k_experts",
    "experts_per_token",
    "moe_top_k",
    "moe_topk",
    "moe_k",
)
EXPERT_WIDTH = ("moe_intermediate_size", "expert_intermediate_size", "intermediate_size")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "num_attention_groups", "num_query_groups")
_DENSE_WIDTH = (
    "intermediate_size_mlp",
    "dense_intermediate_size",
    "prefix_dense_intermediate_size",
    "intermediate_size",
)
_SHARED_WIDTH = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
)
_SHARED_EXPERTS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_FIRST_SPARSE_LAYER = ("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
_SPARSE_STEP = (
    "interleave_moe_layer_step",
    "decoder_sparse_step",
    "expert_layer_period",
    "moe_layer_interval",
    "moe_layer_freq",
)
_MOE_SWITCHES = ("enable_moe_block", "is_moe", "use_moe")
_WINDOW = ("sliding_window", "sliding_window_size", "attention_chunk_size", "window_size")
_FULL_STEP = ("full_attention_interval", "attn_layer_period", "layer_group_size")
KEYS = frozenset(
    (
        *(*EXPERTS, *EXPERTS_PER_TOKEN, *EXPERT_WIDTH, *_DENSE_WIDTH, *_SHARED_WIDTH),
        *(*_SHARED_EXPERTS, *_FIRST_SPARSE_LAYER, *_SPARSE_STEP, *_KV_HEADS, *_WINDOW, *_FULL_STEP),
        *("num_hidden_layers", "num_attention_heads", "kv_channels", "num_global_key_value_heads"),
        *("kv_lora_rank", "q_lora_rank", "o_lora_rank", "o_groups", "num_kv_shared_layers"),
        *("swa_num_attention_heads", "swa_num_key_value_heads", "swa_head_dim", "swa_v_head_dim"),
        *("use_sliding_window", "sliding_window_pattern", "hybrid_layer_pattern", "layer_types"),
        *("hybrid_override_pattern", "layers_block_type", "block_configs", "attn_type_list"),
        *("attn_layer_indices", "attn_layer_offset", "full_attn_idxs", "linear_attn_config"),
        *("linear_num_key_heads", "linear_key_head_dim", "n_groups"),
        *("linear_num_value_heads", "linear_value_head_dim", "attention_head_dim"),
        *(*_MOE_SWITCHES, "mlp_layer_types", "mlp_only_layers", "moe_layers_enum"),
        *("moe_layers", "expert_layer_offset", "moe_latent_size", "routed_expert_hidden_size"),
    )
)
"""The keys about layers that this module understands."""
_STATE_KEYS = re.compile(r"mamba|ssm_|^linear_(num|attn)|^lru_|^conv_L_cache|^hybrid_override")
_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
_WINDOWED = ("sliding_attention", "chunked_attention")
_FULL = ("full_attention", "attention", "deepseek_sparse_attention", "indexed_attention")
_WITH_STATE = ("mamba", "linear_attention")
_MOST_LAYERS = 10_000

# What config.json leaves unsaid, because transformers knows it of the model type.
_UNGATED = {
    "gpt2",
    "gpt_bigcode",
    "gpt_neox",
    "gptj",
    "nemotron",
    "nemotron_h",
    "phi",
    "starcoder2",
}
_UNGATED_ACTIVATION = re.compile("gelu|relu|xielu")
_FULL_ATTENTION_EVERY = {"gemma2": 2, "gemma3_text": 6, "llama4_text": 4, "qwen3_next": 4}


@dataclass(frozen=True)
class Attention:
    kv_heads: int
    head_dim: int
    """Half of what a token leaves in the cache of one KV head."""
    weights: int
    window: int | None = None


@dataclass(frozen=True)
class Layer:
    cache: Attention | None
    """None if it keeps nothing for each token."""
    weights: int
    """Without the routed experts."""
    expert_weights: int
    """Of one routed expert. 0 if it has none."""


def first(config: Config, *keys: str) -> int:
    """Returns the first of the keys' whole numbers that is set, or 0."""
    value = next((config[key] for key in keys if config.get(key)), 0)
    if type(value) is not int:
        raise TypeError
    return value


def attention_of(config: Config) -> Attention:
    hidden, heads = first(config, "hidden_size"), first(config, "num_attention_heads")
    rank = first(config, "q_lora_rank")
    if latent := first(config, "kv_lora_rank"):
        rotary, plain = first(config, "qk_rope_head_dim"), first(config, "qk_nope_head_dim")
        value = first(config, "v_head_dim")
        queries = hidden * rank + (rank or hidden) * heads * (plain + rotary)
        keys_and_values = hidden * (latent + rotary) + latent * heads * (plain + value)
        weights = queries + keys_and_values + heads * value * hidden
        return Attention(1, (latent + rotary) // 2, weights)
    kv_heads = 1 if config.get("multi_query") else first(config, *_KV_HEADS) or heads
    key = (
        first(config, "head_dim", "head_size", "kv_channels", "attention_head_dim")
        or hidden // heads
    )
    value = first(config, "v_head_dim") or key
    queries = hidden * rank + (rank or hidden) * heads * key
    output = heads * value * hidden
    if narrow := first(config, "o_lora_rank"):
        output = narrow * (heads * value + (first(config, "o_groups") or 1) * hidden)
    weights = queries + hidden * kv_heads * (key + value) + output
    return Attention(kv_heads, (key + value) // 2, weights)


def _window(config: Config) -> int | None:
    if config.get("use_sliding_window") is False:
        return None
    return max(first(config, *_WINDOW), 0) or None


def _attention_in(config: Config, kind: str) -> Attention:
    """Returns the attention of a kind of layer.

    Layers with a window and those without may have heads of their own.
    """
    if kind in _WINDOWED:
        own = {key.removeprefix("swa_"): v for key, v in config.items() if key.startswith("swa_")}
        return replace(attention_of({**config, **own}), window=_window(config))
    own = {key.replace("global_", ""): v for key, v in config.items() if "global_" in key and v}
    return attention_of({**config, **own})


def _state_weights(config: Config) -> int:
    """The large matrices of a Mamba or linear attention layer."""
    hidden = first(config, "hidden_size")
    keys = first(config, "linear_num_key_heads") * first(config, "linear_key_head_dim")
    if values := first(config, "linear_num_value_heads") * first(config, "linear_value_head_dim"):
        return hidden * (2 * keys + 3 * values)
    if linear := config.get("linear_attn_config"):
        return 4 * hidden * first(linear, "num_heads") * first(linear, "head_dim")
    inner = first(config, "mamba_num_heads") * first(config, "mamba_head_dim")
    state = first(config, "n_groups") * first(config, "ssm_state_size")
    return hidden * (3 * (inner or first(config, "mamba_expand") * hidden) + 2 * state)


def _kinds(config: Config) -> list[str]:
    """Returns the kind of each layer, in the words of `layer_types` and `layers_block_type`."""
    count = first(config, "num_hidden_layers")
    if not 0 <= count <= _MOST_LAYERS:
        raise ValueError
    if pattern := config.get("hybrid_override_pattern"):
        return [_LETTERS.get(letter, letter) for letter in pattern]
    if listed := config.get("layers_block_type") or config.get("layer_types"):
        return [str(kind) for kind in listed][: count or None]  # Draft layers may follow.
    if flags := config.get("hybrid_layer_pattern"):
        return ["sliding_attention" if flag else "attention" for flag in flags]
    if flags := config.get("attn_type_list"):
        return ["attention" if flag == 1 else "linear_attention" for flag in flags]
    full = config.get("attn_layer_indices") or config.get("full_attn_idxs")
    if linear := config.get("linear_attn_config"):
        full = [number - 1 for number in linear["full_attn_layers"]]
    step = first(config, *_FULL_STEP)
    has_state = any(_STATE_KEYS.search(key) and value for key, value in config.items())
    usual_step = _FULL_ATTENTION_EVERY.get(str(config.get("model_type")), 0)
    if full or step or has_state:
        other = "linear_attention"
    elif _window(config):
        other, pattern = "sliding_attention", config.get("sliding_window_pattern")
        step = len(pattern) if isinstance(pattern, str) else int(pattern or 0)
    else:
        return ["attention"] * count
    if not full and (step := step or usual_step):
        full = range(step - 1, count, step)
    return ["attention" if index in (full or ()) else other for index in range(count)]


def _has_experts(config: Config, index: int) -> bool:
    if first(config, *EXPERTS) < 2 or any(config.get(key) is False for key in _MOE_SWITCHES):
        return False
    if isinstance(kinds := config.get("mlp_layer_types"), list):
        return bool(kinds[index] != "dense")
    if isinstance(flags := config.get("moe_layer_freq"), list):
        return bool(flags[index])
    if (listed := config.get("moe_layers") or config.get("moe_layers_enum")) is not None:
        return str(index) in re.findall(r"\d+", str(listed))
    return (
        index >= first(config, *_FIRST_SPARSE_LAYER)
        and index not in (config.get("mlp_only_layers") or ())
        and (index + 1) % (first(config, *_SPARSE_STEP) or 1) == 0
    )


def _matrices(config: Config) -> int:
    """3 in a gated feed-forward block, else 2. Few but Gemma gate with anything but SiLU."""
    kind = str(config.get("model_type"))
    names = ("mlp_hidden_act", "hidden_act", "activation_function")
    activation = str(next(filter(None, map(config.get, names)), ""))
    is_ungated = kind in _UNGATED or _UNGATED_ACTIVATION.match(activation)
    return 2 if is_ungated and "gemma" not in kind else 3


def dense_width(config: Config) -> int:
    usual = 4 * first(config, "hidden_size") if config.get("model_type") in _UNGATED else 0
    # The first Qwen states the width of its gate and its up projection together.
    halves = 2 if config.get("model_type") == "qwen" else 1
    return first(config, *_DENSE_WIDTH) // halves or usual


def _feed_forward(config: Config, *, is_sparse: bool) -> tuple[int, int]:
    """The weights that every token passes through, and those of one routed expert."""
    matrices, hidden = _matrices(config), first(config, "hidden_size")
    if not is_sparse:
        return matrices * hidden * dense_width(config), 0
    width = first(config, *EXPERT_WIDTH)
    count = 1 if config.get("model_type") == "llama4_text" else first(config, *_SHARED_EXPERTS)
    shared = first(config, *_SHARED_WIDTH) or count * width
    if config.get("enable_moe_block"):  # The experts stand beside the dense block.
        shared = dense_width(config)
    latent = first(config, "moe_latent_size", "routed_expert_hidden_size")
    return hidden * (matrices * shared + 2 * latent), matrices * (latent or hidden) * width


def _searched_layer(config: Config, block: Config) -> Layer:
    """An entry of `block_configs`, which architecture search has shaped on its own."""
    hidden, own, ffn = first(config, "hidden_size"), block["attention"], block["ffn"]
    attention, weights = None, 0
    if not (own.get("no_op") or own.get("replace_with_linear") or own.get("mamba")):
        heads = first(config, "num_attention_heads")
        kv_heads = first(own, "num_key_value_heads") or heads // first(own, "n_heads_in_group")
        attention = attention_of({**config, "num_key_value_heads": kv_heads})
        attention = replace(attention, window=first(own, "window_length") or None)
        weights = attention.weights
    if not (ffn.get("no_op") or ffn.get("replace_with_linear")):
        width = first(ffn, "intermediate_size") or int(2 * ffn["ffn_mult"] * hidden / 3)
        weights += _matrices(config) * hidden * width
    return Layer(attention, weights, 0)


def layers_of(config: Config) -> list[Layer]:
    if blocks := config.get("block_configs"):
        return [_searched_layer(config, block) for block in blocks]
    kinds, layers = _kinds(config), []
    # In such a list a layer is either attention, or state, or a feed-forward block.
    is_split = "hybrid_override_pattern" in config or bool({"mlp", "moe"}.intersection(kinds))
    with_own_cache = len(kinds) - first(config, "num_kv_shared_layers")
    for index, kind in enumerate(kinds):
        attention = _attention_in(config, kind) if kind in (*_FULL, *_WINDOWED) else None
        mixer = _state_weights(config) if kind in _WITH_STATE else 0
        always, expert = 0, 0
        if kind in ("mlp", "moe") or not is_split:
            is_sparse = kind == "moe" if is_split else _has_experts(config, index)
            always, expert = _feed_forward(config, is_sparse=is_sparse)
        weights = always + (attention.weights if attention else mixer)
        layers.append(Layer(attention if index < with_own_cache else None, weights, expert))
    return layers
