"""How many devices a replica should take, and how the model is split among them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from enginesweep.core.auto_options import Advice, Suggestion
from enginesweep.core.fields import as_text
from enginesweep.core.model_shape import Shape
from enginesweep.core.option_roles import PARALLEL_SIZES
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.search.auto.situation import GIB, Situation
from enginesweep.search.heuristic import meaning

_GPUS_IN_A_MACHINE = 8
_POWERS_OF_TWO = (1, 2, 4, 8, 16, 32, 64)
_MOST_SIZES = 4
_OF_A_REPLICA = ("throughput", "capacity")
"""The objectives that count a whole replica's speed, whatever it costs."""
_LEAST_SHARD_BYTES = GIB
"""Below this, a device spends longer on exchanging results than it saves on reading weights."""
_PCIE_GB_S = 64
_USERS_A_RANK = 8
"""With fewer, ranks that serve requests of their own mostly wait for each other."""
_FP8_BLOCK = 128
_WHY_OWN_REQUESTS = (
    "Under this load, each device can serve its own requests, with no copy of the others' KV cache."
)


def most_devices(s: Situation) -> int:
    if s.hardware is None or s.is_cpu:
        return 1
    usual = _GPUS_IN_A_MACHINE if s.is_gpu else _POWERS_OF_TWO[-1]
    return s.hardware.max_devices or usual


def _live(s: Situation, role: Role) -> int:
    return int(meaning.number((s.live or {}).get(role)) or 1)


def _is_split_anew(s: Situation, role: Role) -> bool:
    """Tells whether `auto` chooses this parallel size anew.

    Data parallel ranks of a dense model are whole copies of it, so the baseline's number stays.
    """
    is_split = role != Role.DATA_PARALLEL or _shares_experts(s)
    return is_split and s.is_gpu and s.is_open(role) and s.is_open(Role.TENSOR_PARALLEL)


def _stated(s: Situation, role: Role) -> list[int]:
    """Returns the sizes that the file sets, or the baseline's if that stays."""
    values = s.given.get(role) or [1 if _is_split_anew(s, role) else _live(s, role)]
    return [int(meaning.number(value) or 1) for value in values]


def _tensor_sizes(s: Situation) -> list[int]:
    def divides(size: int) -> bool:
        if (shape := s.model.shape) is None:
            return True
        return shape.heads % size == 0 and 0 in (shape.kv_heads % size, size % shape.kv_heads)

    own = [int(str(size)) for size in s.offers[Role.TENSOR_PARALLEL].values]
    most = most_devices(s) // math.prod(min(_stated(s, role)) for role in PARALLEL_SIZES[1:])
    sizes = own or list(filter(divides, _POWERS_OF_TWO))
    return [size for size in sizes if size <= most] or sizes[:1]


def _stages(s: Situation) -> int:
    return max(_stated(s, Role.PIPELINE_PARALLEL))


def _shares_experts(s: Situation) -> bool:
    """Tells whether data parallel ranks divide the experts, for lack of a switch that does."""
    is_moe = s.model.shape is not None and s.model.shape.experts > 1
    return is_moe and Role.ATTENTION_DATA_PARALLEL not in s.offers


def _holders(s: Situation) -> int:
    """Returns how many groups of tensor parallel ranks share one copy of the weights."""
    return _stages(s) * (max(_stated(s, Role.DATA_PARALLEL)) if _shares_experts(s) else 1)


def possible_devices(s: Situation) -> list[int]:
    """Returns each number of devices that one copy of the weights can be spread over."""
    if Role.TENSOR_PARALLEL not in s.offers:
        return [s.hardware.devices if s.hardware else 1]
    if not s.is_open(Role.TENSOR_PARALLEL):
        return sorted(size * _holders(s) for size in _stated(s, Role.TENSOR_PARALLEL))
    return [size * _holders(s) for size in _tensor_sizes(s)]


def devices_to_try(s: Situation, weights: Sequence[float]) -> list[int]:
    """Returns those of `possible_devices` that can win, for weights of these sizes."""
    possible = possible_devices(s)
    if not s.is_open(Role.TENSOR_PARALLEL):
        return possible
    if not s.memory_bytes:
        is_known = s.hardware and s.hardware.max_devices
        return possible[-_MOST_SIZES:] if is_known else possible[:2]
    fitting = [n for n in possible if s.fits(min(weights), n)] or possible[-1:]
    # The gate's reference has the widest weights, so a size that holds them must be among these.
    plain = next((n for n in fitting if s.fits(max(weights), n)), fitting[-1])
    roomy = next((n for n in fitting if n >= plain and s.fits_load(max(weights), n)), fitting[-1])
    is_hurried = s.wants_latency or s.has_limit("ttft", "tpot", "itl", "e2e")
    uses_machine = s.wants_latency or s.goal.objective in _OF_A_REPLICA
    if uses_machine and s.hardware and s.hardware.max_devices:
        most = most_devices(s)
    else:
        most = fitting[fitting.index(roomy) :][: 3 if is_hurried else 2][-1]
    most = min(most, max(roomy, int(max(weights) / _LEAST_SHARD_BYTES)))
    sizes = [n for n in fitting if n <= most] or fitting[:1]
    return sizes[-_MOST_SIZES:] if uses_machine else sizes[:_MOST_SIZES]


def _why_sizes(s: Situation, devices: Sequence[int], weights: Sequence[float]) -> str:
    if most_devices(s) == 1:
        return "The machine has one device."
    if not s.memory_bytes:
        return "What fits is not known, so trials will tell."
    span = " to ".join(dict.fromkeys(f"{w / GIB:.3g}" for w in (min(weights), max(weights))))
    need = f"{span} GiB of weights on devices of {s.memory_bytes / GIB:.3g} GiB"
    if not s.fits(min(weights), devices[-1]):
        return f"Even the largest size leaves little or no room, with {need}."
    if len(devices) > 1:
        return f"These divide the model and hold {need}. More devices are faster, fewer cheaper."
    if possible_devices(s)[-1] > devices[0]:
        return f"This holds {need}, and so small a model gains nothing from more."
    return f"No other size both divides the model and holds {need}."


def _is_busy(s: Situation, ranks: int) -> bool:
    return s.batch_is_load or s.users >= _USERS_A_RANK * ranks


def _with_data_ranks(s: Situation, tensor: Suggestion, sizes: list[int]) -> Advice | None:
    """Suggests data parallel ranks in place of tensor ones, or copies that fill the machine."""
    if not s.is_open(Role.DATA_PARALLEL) or s.wants_latency:
        return None
    tp, dp, machine = tensor.name, s.offers[Role.DATA_PARALLEL].name, most_devices(s)
    is_dense = s.model.shape is None or s.model.shape.experts == 1
    if _shares_experts(s):
        counts, why = [n for n in sizes if n > 1 and _is_busy(s, n)], _WHY_OWN_REQUESTS
        rule = f"{tp} in {sizes} if {dp} == 1 else {tp} == 1"
        tensor = replace(tensor, values=sorted({1, *sizes}))
    elif s.goal.objective in _OF_A_REPLICA and s.hardware and s.hardware.max_devices and is_dense:
        counts = sorted(machine // n for n in sizes if 2 <= machine // n <= (s.users or machine))
        why = f"Copies of the model can fill the {machine} devices without exchanging results."
        rule = f"{dp} == 1 or {dp} == {machine} // {tp}"
    else:
        return None
    data = Suggestion(dp, [1, *counts], why, [rule])
    return {Role.TENSOR_PARALLEL: tensor, Role.DATA_PARALLEL: data} if counts else None


def _with_stages(s: Situation, tensor: Suggestion, sizes: list[int], least: float) -> Advice | None:
    """Suggests a pipeline where tensor parallelism alone is too small or has no fast link."""
    if not s.is_open(Role.PIPELINE_PARALLEL):
        return None
    tp, pp = tensor.name, s.offers[Role.PIPELINE_PARALLEL].name
    counts = range(1, most_devices(s) // sizes[-1] + 1)
    needed = next((n for n in counts if s.fits(least, n * sizes[-1])), None)
    if needed and needed > 1:
        tensor = replace(tensor, why="No larger size divides the model's heads.")
        stages = Suggestion(pp, [needed], "The weights fit only if the layers are split too.")
    elif needed and sizes[0] > 1 and s.hardware and 0 < (s.hardware.link_gb_s or 0) <= _PCIE_GB_S:
        tensor = replace(tensor, values=sorted({*sizes, *(n // 2 for n in sizes)}))
        why = "These GPUs have no NVLink, and a pipeline exchanges less than tensor parallelism."
        stages = Suggestion(pp, [1, 2], why, [f"{tp} * {pp} in {sizes}"])
    else:
        return None
    return {Role.TENSOR_PARALLEL: tensor, Role.PIPELINE_PARALLEL: stages}


def _splits(s: Situation, devices: list[int], weights: Sequence[float]) -> Advice:
    """Returns the tensor parallel sizes, and at most one other way to use the same devices."""
    name, sizes = s.offers[Role.TENSOR_PARALLEL].name, [n // _holders(s) for n in devices]
    if s.hardware is None or s.is_cpu:
        why = "The worker's devices are not known here. Name 'hardware' to have sizes tried."
        return {Role.TENSOR_PARALLEL: Suggestion(name, (), "" if s.hardware else why)}
    tensor = Suggestion(name, sizes, _why_sizes(s, devices, weights))
    other = None
    if s.is_gpu and all(_stated(s, role) == [1] for role in PARALLEL_SIZES[1:]):
        other = _with_data_ranks(s, tensor, sizes) if s.fits(min(weights), sizes[-1]) else None
        other = other or _with_stages(s, tensor, sizes, min(weights))
    why = "The baseline's size, and none, since tensor parallelism alone may do better."
    deployed = {
        role: Suggestion(s.offers[role].name, [1, _live(s, role)], why)
        for role in PARALLEL_SIZES[1:]
        if _is_split_anew(s, role) and _live(s, role) > 1
    }
    return {Role.TENSOR_PARALLEL: tensor, **deployed, **(other or {})}


def _switch(s: Situation, role: Role, sizes: Sequence[int], why: str) -> Suggestion:
    """Suggests off and on for a role that needs several tensor parallel ranks.

    A backend may write the number of those ranks for on.
    """
    offer, tp = s.offers[role], s.offers[Role.TENSOR_PARALLEL].name
    off, on = offer.values
    if len(sizes) == 1 and on == f"{{{tp}}}":  # The size may be no option, but one of `args`.
        on = sizes[0]
    rules = [f"{tp} > 1 or {offer.name} == {as_text(off)}"] if 1 in sizes and sizes[1:] else []
    return Suggestion(offer.name, [off, on], why, rules)


def _expert_parallel(
    s: Situation, shape: Shape, sizes: Sequence[int], splits: Advice
) -> Suggestion:
    offer, tp = s.offers[Role.EXPERT_PARALLEL], s.offers[Role.TENSOR_PARALLEL].name
    data = splits.get(Role.DATA_PARALLEL) if _shares_experts(s) else None
    has_ranks = data or (_shares_experts(s) and max(_stated(s, Role.DATA_PARALLEL)) > 1)
    if max(sizes) == 1 and not has_ranks:
        return Suggestion(offer.name, (), "One device has all experts.")
    why = f"Each device can hold some of the {shape.experts} experts whole."
    found = _switch(s, Role.EXPERT_PARALLEL, sizes, why)
    off = offer.values[0]
    is_on = offer.name if off is False else f"{offer.name} != {as_text(off)}"
    rules = [] if has_ranks else [*found.require]
    if data:
        rules += [f"{is_on} or {data.name} == 1", f"{tp} * {data.name} > 1 or not {is_on}"]
    # FP8 checkpoints scale blocks of weights, and a slice of an expert must be whole blocks.
    uneven = [n for n in sizes if n > 1 and shape.ffn % (n * _FP8_BLOCK)]
    if uneven and splits and (s.model.quantization or "").startswith("FP8"):
        rules.append(f"{tp} < {min(uneven)} or {is_on}")
    return replace(found, require=rules)


def rules_of_fit(s: Situation, formats: Suggestion, found: Advice) -> list[str]:
    """Returns rules that keep each format to the numbers of devices that hold it.

    A backend excludes only what cannot possibly fit, and leaves no room for activations."""
    if not (tensor := found.get(Role.TENSOR_PARALLEL)) or not tensor.values:
        return []
    roles = PARALLEL_SIZES if _shares_experts(s) else PARALLEL_SIZES[:2]
    factors = [found[role] for role in roles if role in found]
    devices = " * ".join(factor.name for factor in factors)
    rows = itertools.product(*(factor.values for factor in factors))
    counts = sorted({math.prod(int(str(size)) for size in row) for row in rows})
    rules = []
    for one in formats.values:
        if least := next((n for n in counts if s.fits(s.weight_bytes(one), n * _holders(s))), None):
            spelt = repr(one) if isinstance(one, str) else as_text(one)
            rules.append(f"{devices} >= {least} or {formats.name} != {spelt}")
    return rules


def advise(s: Situation, devices: list[int], weights: Sequence[float]) -> Advice:
    """Returns a suggestion for each open role that splits the model among these devices."""
    found = dict(_splits(s, devices, weights)) if s.is_open(Role.TENSOR_PARALLEL) else {}
    if not s.is_gpu or not (shape := s.model.shape) or shape.experts == 1:
        return found
    tensor = found.get(Role.TENSOR_PARALLEL)
    sizes = [int(str(n)) for n in tensor.values] if tensor else _stated(s, Role.TENSOR_PARALLEL)
    if s.is_open(Role.EXPERT_PARALLEL):
        found[Role.EXPERT_PARALLEL] = _expert_parallel(s, shape, sizes, found)
    if s.is_open(role := Role.ATTENTION_DATA_PARALLEL) and max(sizes) > 1:
        if s.wants_latency or not _is_busy(s, min(n for n in sizes if n > 1)):
            why = "It pays only in throughput, and with many users for each device."
            found[role] = Suggestion(s.offers[role].name, (), why)
        else:
            found[role] = _switch(s, role, sizes, _WHY_OWN_REQUESTS)
    return found
