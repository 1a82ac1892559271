"""The shipped shapes of well-known models, for when a model's config.json is out of reach."""

import functools
from typing import Any

import yaml

from enginesweep.core.errors import Problem, suggest
from enginesweep.core.model import Model
from enginesweep.core.model_shape import shape_of
from enginesweep.host import settings

_CONFIG_KEYS = {
    "type": "model_type",
    "dtype": "torch_dtype",
    "vocab": "vocab_size",
    "context": "max_position_embeddings",
    "window": "sliding_window",
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "ffn": "intermediate_size",
    "experts": "num_local_experts",
    "experts_per_token": "num_experts_per_tok",
    "tied": "tie_word_embeddings",
}
_SAME_SHAPE = {"instruct", "chat", "it", "base", "hf", "meta"}
"""Words of a name that leave the sizes as they are. FP8, AWQ or 1M would not."""
_SAME_OWNER = {"codellama": "meta-llama"}


@functools.cache
def _table() -> dict[str, dict[str, Any]]:
    content = (settings.bundled("include/configs") / "shapes.yaml").read_bytes()
    return dict(yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def _stem(name: str) -> tuple[str, ...]:
    owner, _, model = name.lower().partition("@")[0].partition("/")
    return _SAME_OWNER.get(owner, owner), *(w for w in model.split("-") if w not in _SAME_SHAPE)


def names() -> list[str]:
    return list(_table())


def entry_for(model_id: str) -> str | None:
    """Returns the entry that a Hub id is a spelling of.

    Another owner's model is never guessed at.
    """
    if model_id.lower() in _table():
        return model_id.lower()
    return next((name for name in _table() if _stem(name) == _stem(model_id)), None)


def config_of(name: str) -> dict[str, Any]:
    """Returns what the table knows of that model's config.json."""
    if not (known := entry_for(name)):
        raise Problem(
            f"unknown architecture '{name}'. {suggest(name, names())}", ("inputs", "architecture")
        )
    entry = _table()[known]
    config = {_CONFIG_KEYS[key]: value for key, value in entry.items() if key != "class"}
    return {"architectures": [entry["class"]], **config}


def complete(model: Model, architecture: str | None = None) -> Model:
    """Fills in what is unknown of a model with no shape, from `architecture` or else its id."""
    if not (name := architecture or entry_for(model.id)):
        return model
    config = config_of(name)  # Even if it is not needed today, a misspelling is refused today.
    if model.shape:
        return model
    listed = {
        "shape": shape_of(config),
        "architecture": config["architectures"][0],
        "model_type": config["model_type"],
        "context_tokens": config["max_position_embeddings"],
        "vocab_size": config["vocab_size"],
    }
    return model.model_copy(update={key: getattr(model, key) or listed[key] for key in listed})
