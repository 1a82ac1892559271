"""The size of a checkpoint's weights, from what is known without reading them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from enginesweep.core.model import Model
from enginesweep.core.model_layers import Config
from enginesweep.core.model_shape import sections

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
"""As transformers prefers them. Each may be split into shards, which an index then lists."""
_SHARD = re.compile(r"(?P<stem>model[^/]*)-\d+-of-(?P<count>\d+)\.safetensors")
_POINTER_BYTES = 1024
"""A smaller file is no weights, but at most Git LFS's pointer to them."""
_BYTES = {"F32": 2, "F16": 2, "BF16": 2, "F8_E4M3": 1, "F8_E5M2": 1}
"""As a server holds them. Integer types are left out, because the Hub counts some unpacked."""
_SPARE = re.compile(r"vision|visual|audio|talker|mtp|nextn|ngram|per_layer_input|tie_word")


@dataclass(frozen=True)
class Listing:
    """What a model's source tells beside its files."""

    file_bytes: Mapping[str, int] = field(default_factory=dict)
    params_by_dtype: Mapping[str, int] = field(default_factory=dict)
    """From the headers of its safetensors files."""


def _stored_bytes(model: Model, listing: Listing, read_json: Callable[[str], Config]) -> int:
    """Returns the size of the weight files, or else what their index states, or 0.

    Files come first, because an index may have been copied from another precision's.
    """
    numbered = [found for name in model.files if (found := _SHARD.fullmatch(name))]
    sizes = [listing.file_bytes.get(found[0], 0) for found in numbered]
    # One whole set of shards needs no index, which takes tens of megabytes for many experts.
    sets = {(found["stem"], int(found["count"])) for found in numbered}
    if [count for _, count in sets] == [len(sizes)] and min(sizes) > _POINTER_BYTES:
        return sum(sizes)
    for name in _WEIGHT_FILES:
        index = read_json(f"{name}.index.json")
        if index or name in model.files:
            shards = set((index.get("weight_map") or {}).values()) or {name}
            sizes = [listing.file_bytes.get(shard, 0) for shard in shards]
            if min(sizes) > _POINTER_BYTES:
                return sum(sizes)
            return int((index.get("metadata") or {}).get("total_size") or 0)
    return 0


def _served_bytes(model: Model, config: Config, stored: int) -> int:
    """Returns the size with float32 weights halved, or 0 if the config cannot be of this file."""
    dtypes = (part.get(key) for part in sections(config) for key in ("dtype", "torch_dtype"))
    stated = set(map(str, filter(None, dtypes)))
    a_weight = stored / model.shape.params if model.shape else None
    if model.is_quantized:
        return 0 if a_weight and 1.9 < a_weight < 2.4 else stored
    is_wide = 3.6 < a_weight < 4.8 if a_weight else not stated or "float32" in stated
    return stored // 2 if is_wide or stated == {"float32"} else stored


def facts(
    model: Model, config: Config, listing: Listing, read_json: Callable[[str], Config]
) -> dict[str, Any]:
    """Returns the fields of `Model` that tell of it. The model has its shape and quantization."""
    try:
        size = _served_bytes(model, config, _stored_bytes(model, listing, read_json))
    except (AttributeError, TypeError, ValueError, OverflowError):
        size = 0  # An index that is of no use here may still be to a server.
    if size <= 0 and _BYTES.keys() >= listing.params_by_dtype.keys():
        size = sum(count * _BYTES[dtype] for dtype, count in listing.params_by_dtype.items())
    parts = sections(config)
    has_spare = len(parts) > 1 or any(_SPARE.search(key) and on for key, on in config.items())
    return {"checkpoint_bytes": size, "has_spare_weights": has_spare} if size > 0 else {}
