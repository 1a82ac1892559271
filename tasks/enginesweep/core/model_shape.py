"""The sizes of a decoder, which decide what it needs of a device."""

import re
from collections import Counter

from pydantic import BaseModel, ConfigDict

from enginesweep.core import model_layers
from enginesweep.core.fields import Count
from enginesweep.core.model_layers import Config, first

_TIED = re.compile(r"cohere2?|gpt2|gpt_bigcode|starcoder2|lfm2.*|.*gemma.*")
"""The model types that tie their embeddings unless config.json says otherwise."""
_OLD_NAMES = {
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
}
_DEFAULTS = {
    "gemma3_text": {
        "vocab_size": 262_208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "sliding_window": 4096,
    }
}
"""By model type, those of transformers' defaults that a published `text_config` leaves out."""
_TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")
_NO_DECODER = ("is_encoder_decoder", "type_vocab_size")  # The second is of BERT and its kin.

# New designs come with new keys. One with such a word, unless it is read or is known to take
# nothing away, makes the figure unsure.
_ABOUT_WEIGHTS = re.compile(r"expert|moe|mlp|ffn|layer|block|shar|hybrid|pattern|lora|rank|loop")
_ABOUT_CACHE = re.compile(
    r"kv|key_value|cache|window|swa|slid|local|chunk|attn|attention|layer|block|hybrid|pattern"
    r"|compress|linear|recurr|latent|group|(^|_)cla(_|$)"
)
_HARMLESS = re.compile(
    r"bias|drop|norm|(^|_)(act|activation|eps|coef|alpha|scale|scaling|multiplier|dtype)(_|$)"
    r"|rope|softcap|rout(er|ing)|loss|top_?k|^_|^output_|token_i|mtp|nextn|^index|sink|gate"
    r"|time_step|scalar|temperature|fp32|implementation|per_layer_input"
    r"|^(use_cache|max_window_layers|num_hash_layers|n_group"
    r"|num_expert_group|num_beam_groups|chunk_size|chunk_size_feed_forward|attention_k_eq_v"
    r"|use_bidirectional_attention|use_double_wide_mlp|moe_shared_expert_overlap"
    r"|attn_res_block_size|sparse_attention_config|linear_conv_kernel_dim|mamba_.*"
    r"|layer_switch|order_of_interleaved_layers)$"
)


class CacheLayers(BaseModel):
    """Layers that keep the same in the KV cache."""

    model_config = ConfigDict(frozen=True)

    layers: Count
    kv_heads: Count
    head_dim: Count
    window: Count | None = None
    """The most tokens that they keep of a request. None for all."""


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
    cache: tuple[CacheLayers, ...] = ()
    """Empty if every layer keeps every token, with `kv_heads` and `head_dim`."""
    is_params_sure: bool = True
    """False if the config has keys that may make the model smaller, and that are not understood.
    The figure then steers the search, but excludes nothing."""
    is_cache_sure: bool = True
    """The same for the KV cache."""

    @property
    def cache_layers(self) -> tuple[CacheLayers, ...]:
        return self.cache or (
            CacheLayers(layers=self.layers, kv_heads=self.kv_heads, head_dim=self.head_dim),
        )

    @property
    def expert_params(self) -> float:
        """The weights of all routed experts."""
        idle = max(self.experts - self.experts_per_token, 1)
        return (self.params - self.active_params) / idle * self.experts

    def least_cache_values(self, tokens: int, tensor_parallel: int = 1) -> int:
        """Returns the numbers that a request of this length keeps on each device, or 0 if unsure.

        A KV head cannot be split, so with more devices than heads each has a copy of one.
        """
        return self.is_cache_sure * sum(
            2
            * own.layers
            * max(1, own.kv_heads // tensor_parallel)
            * own.head_dim
            * min(tokens, own.window or tokens)
            for own in self.cache_layers
        )


def sections(config: Config) -> list[Config]:
    """Returns the config, and then the sections that lead to a multimodal model's text part."""
    inner = next(filter(None, map(config.get, _TEXT_SECTIONS)), None)
    return [config, *sections(inner)] if inner else [config]


def _unknown_keys(config: Config, about: re.Pattern[str]) -> list[str]:
    named = (key for key, value in config.items() if value and about.search(key))
    return [key for key in named if key not in model_layers.KEYS and not _HARMLESS.search(key)]


def _shape(config: Config) -> Shape:
    layers, usual = model_layers.layers_of(config), model_layers.attention_of(config)
    hidden, vocab = first(config, "hidden_size"), first(config, "vocab_size")
    is_tied = config.get("tie_word_embeddings", _TIED.fullmatch(str(config.get("model_type"))))
    always = vocab * hidden * (1 if is_tied else 2) + sum(layer.weights for layer in layers)
    expert = sum(layer.expert_weights for layer in layers)
    experts = first(config, *model_layers.EXPERTS) if expert else 1
    per_token = first(config, *model_layers.EXPERTS_PER_TOKEN) if expert else 1
    caches = Counter((c.kv_heads, c.head_dim, c.window) for one in layers if (c := one.cache))
    ((kv_heads, head_dim, _), _), *_ = caches.most_common()
    is_plain = caches == {(usual.kv_heads, usual.head_dim, None): len(layers)}
    ffn = first(config, *model_layers.EXPERT_WIDTH) if expert else model_layers.dense_width(config)
    return Shape(
        layers=len(layers),
        hidden=hidden,
        heads=first(config, "num_attention_heads"),
        kv_heads=kv_heads,
        head_dim=head_dim,
        ffn=ffn or (4 * hidden if config.get("block_configs") else 0),
        vocab=vocab,
        experts=experts,
        experts_per_token=per_token or 1,
        params=always + experts * expert,
        active_params=always + (per_token or 1) * expert,
        dtype=config.get("dtype") or config.get("torch_dtype"),
        cache=tuple(
            CacheLayers(layers=count, kv_heads=heads, head_dim=size, window=window)
            for (heads, size, window), count in caches.items()
            if not is_plain
        ),
        is_params_sure=not _unknown_keys(config, _ABOUT_WEIGHTS),
        is_cache_sure=not _unknown_keys(config, _ABOUT_CACHE),
    )


def shape_of(config: Config) -> Shape | None:
    """Returns the shape in a Hugging Face config.json. Of a multimodal model, the text part.

    None unless it is a decoder whose layers can be told apart, of which some have a KV cache.
    """
    try:
        text = {key: config[key] for key in ("dtype", "torch_dtype") if key in config}
        own = sections(config)[-1]
        own = {**_DEFAULTS.get(str(own.get("model_type")), {}), **own}
        text |= {key: value for key, value in own.items() if value is not None}
        text = {_OLD_NAMES.get(key, key): value for key, value in text.items()}
        return None if any(map(text.get, _NO_DECODER)) else _shape(text)
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError):
        return None
