"""The sizes of a decoder, which decide what it needs of a device."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from enginesweep.core.fields import Count

Config = Mapping[str, Any]

# What config.json leaves unsaid, because transformers knows it of the model type.
_UNGATED = {"gpt2", "gpt_bigcode", "gpt_neox", "gptj", "nemotron", "phi", "starcoder2"}
_TIED = {"cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_bigcode", "starcoder2"}
_OLD_NAMES = {
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
}
_NO_PLAIN_DECODER = (
    "is_encoder_decoder",
    "type_vocab_size",  # BERT and its kin
    "block_configs",
    "hybrid_override_pattern",
    "linear_num_key_heads",
    "mamba_d_state",
)


class Shape(BaseModel):
    model_config = ConfigDict(frozen=True)

    layers: Count
    hidden: Count
    heads: Count
    kv_heads: Count
    head_dim: Count
    """With latent attention, half of what a token leaves in a layer's cache; `kv_heads` is 1."""
    ffn: Count
    """The width of the feed-forward block; of one expert, if there are several."""
    vocab: Count
    experts: Count = 1
    experts_per_token: Count = 1
    params: Count
    active_params: Count
    """The weights that one token passes through."""
    dtype: str | None = None
    """Of the checkpoint: bfloat16, float16 or float32."""


def _first(config: Config, *keys: str) -> int:
    """0 if none of them is set."""
    value = next((config[key] for key in keys if config.get(key)), 0)
    if type(value) is not int:
        raise TypeError
    return value


def _attention(config: Config, hidden: int, heads: int) -> tuple[int, int, int]:
    """The KV heads, their size, and the weights of one layer."""
    if latent := _first(config, "kv_lora_rank"):
        rotary, plain = _first(config, "qk_rope_head_dim"), _first(config, "qk_nope_head_dim")
        value, rank = _first(config, "v_head_dim"), _first(config, "q_lora_rank")
        queries = hidden * rank + (rank or hidden) * heads * (plain + rotary)
        keys_and_values = hidden * (latent + rotary) + latent * heads * (plain + value)
        return 1, (latent + rotary) // 2, queries + keys_and_values + heads * value * hidden
    kv_heads = 1 if config.get("multi_query") else _first(config, "num_key_value_heads") or heads
    head_dim = _first(config, "head_dim", "head_size") or hidden // heads
    return kv_heads, head_dim, 2 * hidden * head_dim * (heads + kv_heads)


def _shape(config: Config) -> Shape:
    kind = config.get("model_type")
    layers, hidden = _first(config, "num_hidden_layers"), _first(config, "hidden_size")
    heads, vocab = _first(config, "num_attention_heads"), _first(config, "vocab_size")
    kv_heads, head_dim, attention = _attention(config, hidden, heads)
    ffn = _first(config, "moe_intermediate_size", "intermediate_size")
    ffn = ffn or (4 * hidden if kind in _UNGATED else 0)
    experts = _first(config, "num_local_experts", "num_experts", "n_routed_experts") or 1
    per_token = _first(config, "num_experts_per_tok") or 1
    # Some mixtures have layers without experts, and experts that every token passes through.
    sparse_layers = layers - _first(config, "first_k_dense_replace")
    sparse_layers //= _first(config, "interleave_moe_layer_step", "decoder_sparse_step") or 1
    shared_experts = 1 if kind == "llama4_text" else _first(config, "n_shared_experts")
    always = sparse_layers * (
        shared_experts * ffn + _first(config, "shared_expert_intermediate_size")
    ) + (layers - sparse_layers) * _first(config, "intermediate_size_mlp", "intermediate_size")
    embeddings = vocab * hidden * (1 if config.get("tie_word_embeddings", kind in _TIED) else 2)

    def weights(routed_experts: int) -> int:
        width = always + sparse_layers * ffn * routed_experts
        return embeddings + layers * attention + (2 if kind in _UNGATED else 3) * hidden * width

    return Shape(
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        ffn=ffn,
        vocab=vocab,
        experts=experts,
        experts_per_token=per_token,
        params=weights(experts),
        active_params=weights(per_token),
        dtype=config.get("dtype") or config.get("torch_dtype"),
    )


def shape_of(config: Config) -> Shape | None:
    """Returns the shape in a Hugging Face config.json. Of a multimodal model, the text part.

    None unless it is a decoder with attention in every layer: a wrong size would make `plan`
    exclude candidates that work.
    """
    try:
        text = {key: config.get(key) for key in ("dtype", "torch_dtype")}
        text |= config.get("text_config") or config
        text = {_OLD_NAMES.get(key, key): value for key, value in text.items()} | text
        return None if any(map(text.get, _NO_PLAIN_DECODER)) else _shape(text)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
