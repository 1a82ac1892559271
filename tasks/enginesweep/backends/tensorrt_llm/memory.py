"""The least GPU memory that a candidate needs. Activations and recurrent states are left out, so
that nothing is excluded that could fit."""

from enginesweep.backends.tensorrt_llm.effective import Case
from enginesweep.core.model import bits_in_name

_GIB = 1 << 30


def _bits(precision: str | None) -> int | None:
    """Returns a format's bits, or None if it is not quantized.

    One that names none counts as four.
    """
    return None if precision in (None, "full_prec") else bits_in_name(str(precision)) or 4


def shortage(c: Case) -> str | None:
    """Says why a GPU cannot hold its share of the weights and one request's KV cache, if so."""
    if not c.memory_gib:
        return None
    model, plain_bits = c.model, 32 if getattr(c, "dtype", None) == "float32" else 16
    weights = model.least_weight_bytes(_bits(c.qformat) or plain_bits)
    if getattr(c, "weight_streaming", False):
        weights *= c.gpu_weights_percent
    weights_gib = weights / (c.tp_size * c.pp_size) / _GIB
    if weights_gib >= c.memory_gib:
        return f"the weights need {weights_gib:.1f} GiB on each GPU, which has {c.memory_gib:g}"
    if not model.shape:
        return None
    tokens = min(c.request_tokens, getattr(c, "max_attention_window", None) or c.request_tokens)
    values = model.shape.least_cache_values(tokens, c.attention_tp) / c.pp_size
    cache_bits = _bits(c.kv_cache_dtype or model.kv_cache_quantization) or plain_bits
    cache_gib = values * cache_bits / 8 / _GIB
    left_gib = (c.memory_gib - weights_gib) * c.kv_cache_free_gpu_mem_fraction
    if cache_gib <= left_gib:
        return None
    return (
        f"the weights leave {left_gib:.1f} GiB of each GPU for the KV cache, and one request of "
        f"{c.workload} needs {cache_gib:.1f}"
    )
