"""The least GPU memory that a candidate needs. Activations and scales are left out, so that nothing
is excluded that could fit."""

from enginesweep.backends.tensorrt_llm.effective import Case

_GIB = 1 << 30
_BITS = {"fp8": 8, "int8": 8, "int8_sq": 8, "int8_wo": 8}


def _bytes(precision: str | None, unquantized: int) -> float:
    """Of a format that is not ours, only that it takes at least four bits is known."""
    return unquantized if precision in (None, "full_prec") else _BITS.get(str(precision), 4) / 8


def shortage(c: Case) -> str | None:
    """Says why a GPU cannot hold its share of the weights and one request's KV cache, if so."""
    if not (c.shape and c.memory_gib):
        return None
    shape, plain = c.shape, 4 if c.dtype == "float32" else 2
    embedding = min(shape.vocab * shape.hidden, shape.params)
    weights = (shape.params - embedding) * _bytes(c.qformat, plain) + embedding * plain
    if getattr(c, "weight_streaming", False):
        weights *= c.gpu_weights_percent
    weights_gib = weights / (c.tp_size * c.pp_size) / _GIB
    if weights_gib >= c.memory_gib:
        return f"the weights need {weights_gib:.1f} GiB on each GPU, which has {c.memory_gib:g}"
    if (c.architecture or "").startswith("Deepseek"):
        return None  # Its KV cache is compressed, and far smaller than its heads suggest.
    tokens = min(c.request_tokens, getattr(c, "max_attention_window", None) or c.request_tokens)
    heads = max(1, shape.kv_heads // c.attention_tp)
    values = 2 * shape.layers / c.pp_size * heads * shape.head_dim * tokens
    cache_gib = values * _bytes(c.kv_cache_dtype, plain) / _GIB
    left_gib = (c.memory_gib - weights_gib) * c.kv_cache_free_gpu_mem_fraction
    if cache_gib <= left_gib:
        return None
    return (
        f"the weights leave {left_gib:.1f} GiB of each GPU for the KV cache, and one request of "
        f"{c.workload} needs {cache_gib:.1f}"
    )
