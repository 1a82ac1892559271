"""What the model, the workloads and the devices rule out, whichever server it is."""

from collections.abc import Iterator

from enginesweep.backends.server_flags.server import Case
from enginesweep.core.model import bits_in_name

_GIB = 1 << 30
_MAY_OFFLOAD = {"offload_group_size", "config"}
"""The flags with which some weights may stay off the GPU. A config file can hold any flag."""


def heads_do_not_divide(case: Case, ranks: int) -> str | None:
    """Says why attention cannot be split among so many devices, if it cannot."""
    if (shape := case.job.checkpoint.shape) is None:
        return None
    if shape.heads % ranks:
        return f"the model's {shape.heads} attention heads cannot be split among {ranks} devices"
    if shape.kv_heads % ranks and ranks % shape.kv_heads:
        return f"the model's {shape.kv_heads} KV heads cannot be split among {ranks} devices"
    return None


def needs_several_machines(case: Case) -> str | None:
    return "it needs several machines, and a trial has one" if case.count("nnodes") > 1 else None


def is_dense(case: Case) -> bool:
    """Tells whether the model is known to have no experts."""
    shape = case.job.checkpoint.shape
    return bool(shape and shape.is_params_sure and shape.experts == 1)


def wrong_checkpoint_format(case: Case, need_a_checkpoint: tuple[str, ...]) -> Iterator[str]:
    """Says why the checkpoint does not suit `quantization`.

    The server cannot apply the methods in `need_a_checkpoint` itself as it loads the weights.
    """
    method, model = case.text("quantization"), case.job.checkpoint
    if method.startswith(need_a_checkpoint) and model.commit and not model.is_quantized:
        yield f"quantization {method} needs a checkpoint in that format. Name one as 'model'"
    if method == "fp8" and (model.weight_bits or 8) < 8:
        yield f"quantization fp8 is not the format of {model.id}"


def is_older_than(case: Case, compute_capability: int) -> bool:
    return (case.job.hardware.compute_capability or compute_capability) < compute_capability


def cache_bytes(case: Case, tokens: int, attention_ranks: int, stages: int) -> float:
    """Returns the least KV cache that a request takes on each device, or 0 if that is unknown."""
    model = case.job.checkpoint
    named = case.text("kv_cache_dtype") or model.kv_cache_quantization or ""
    is_plain = not named or named.endswith(("16", "32"))
    bits = 16 if is_plain else bits_in_name(named) or 2
    values = model.shape.least_cache_values(tokens, attention_ranks) if model.shape else 0
    return values * bits / 8 / stages


def memory_shortage(
    case: Case, share: float, devices: int, cache: float, request: str
) -> str | None:
    """Says why a GPU cannot hold its part of the weights and a request's `cache`, if it cannot.

    Activations and graphs are left out, so that nothing is excluded that could fit.
    """
    hardware, method = case.job.hardware, case.text("quantization")
    may_offload = case.number("cpu_offload_gb") or case.flags.keys() & _MAY_OFFLOAD
    if hardware.family != "gpu" or not hardware.memory_gib or may_offload:
        return None
    bits = (bits_in_name(method) or 4) if method else None
    weights_gib = case.job.checkpoint.least_weight_bytes(bits) / devices / _GIB
    usable_gib = hardware.memory_gib * share
    if weights_gib >= usable_gib:
        return f"the weights need {weights_gib:.1f} GiB on each GPU, which gives {usable_gib:.1f}"
    if weights_gib + cache / _GIB > usable_gib:
        return (
            f"the weights leave {usable_gib - weights_gib:.1f} GiB of each GPU for the KV cache, "
            f"and {request} needs {cache / _GIB:.1f}"
        )
    return None
