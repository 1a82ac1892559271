"""How a checkpoint comes quantized, in the spellings of the tools that write one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from enginesweep.core.model import bits_in_name
from enginesweep.core.model_layers import Config
from enginesweep.core.model_shape import sections

_SECTIONS = ("quantization", "quantization_config", "compression_config")
_COUNTS = ("num_bits", "bits", "w_bit", "weight_bits", "nbits")
_NAMES = ("quant_algo", "quant_method", "moe_quant_algo", "expert_dtype", "dtype", "torch_dtype")
_NOT_OF_WEIGHTS = ("activation", "input", "output", "kv_cache", "scale")


def _widths(section: Config) -> Iterator[float]:
    """Yields every width in bits that is stated for some weights: by layer, by group or for all."""
    for key, value in section.items():
        if isinstance(value, Mapping):
            if "." in key or not any(word in key for word in _NOT_OF_WEIGHTS):
                yield from _widths(value)
        elif key in _COUNTS and type(value) in (int, float) and value > 0:
            yield value
        elif (key in _NAMES or (key.startswith("load_in_") and value is True)) and (
            bits := bits_in_name(f"{key if value is True else value}")
        ):
            yield bits


def _cache_format(section: Config) -> str | None:
    scheme = section.get("kv_cache_quant_algo") or section.get("kv_cache_scheme")
    if isinstance(scheme, Mapping):
        bits, is_float = scheme.get("num_bits", 8), scheme.get("type") == "float"
        return f"{('NVFP' if bits == 4 else 'FP') if is_float else 'INT'}{bits}"
    return str(scheme).upper() if scheme else None


def _first(values: Sequence[Any]) -> Any:
    return next(filter(None, values), None)


def facts(config: Config, model_optimizer: Config) -> dict[str, Any]:
    """Returns the fields of `Model` that tell of it, from config.json and hf_quant_config.json."""
    parts = sections(config)
    named = [part.get(key) for part in (model_optimizer, *parts) for key in _SECTIONS]
    stated = [section for section in (*named, model_optimizer) if isinstance(section, Mapping)]
    name = _first([s.get("quant_algo") or s.get("quant_method") for s in stated])
    widths = [width for section in stated for width in _widths(section)]
    if widths or not name:  # Under an unknown method, narrower weights than these may remain.
        beside = ({key: part[key] for key in _NAMES if key in part} for part in parts)
        widths += [width for section in beside for width in _widths(section)]
    return {
        "quantization": str(name).upper() if name else None,
        "weight_bits": min(widths, default=None),
        "kv_cache_quantization": _first(list(map(_cache_format, stated))),
    }
