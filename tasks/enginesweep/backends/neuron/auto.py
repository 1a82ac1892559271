"""How neuron spells `options: auto`. Every candidate is a compilation, so it offers little."""

from collections.abc import Iterator
from dataclasses import replace

from enginesweep.backends.interface import AutoOptions, Job
from enginesweep.backends.neuron import instances, options, rules
from enginesweep.core.auto_options import Advice, Offer, Offers, Suggestion, power_of_two
from enginesweep.core.errors import Problem
from enginesweep.core.option_roles import OptionRole as Role

_SHORTEST_SEQUENCE = 1024
_USEFUL_BATCH = 4
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)
"""The cache configs of optimum-neuron go no higher."""


def _sequence_length(job: Job) -> int:
    """Returns the deployed length, unless the workloads or the model need another."""
    is_stated = job.space.baseline is not None or "sequence_length" in job.options
    stated = options.export_of(job).sequence_length if is_stated else None
    length = stated or 0
    if length < job.longest_request_tokens:
        length = max(power_of_two(job.longest_request_tokens), _SHORTEST_SEQUENCE)
    return min(length, job.model.context_tokens or length)


def _chip(job: Job) -> instances.Chip:
    """Returns the hardware's chip, or else the one that the target is named after."""
    target = job.space.settings.get("target") or "trn1"
    return instances.chip_of(job.hardware) or instances.BY_FAMILY[target]


def _loads(job: Job, cores: int, batch_size: int = 1) -> bool:
    shape = dict(zip(options.SHAPE, (batch_size, _sequence_length(job), cores), strict=True))
    hardware = job.hardware.model_copy(update={"accelerator": _chip(job).name})
    return not rules.objection(replace(job, options=job.options | shape, hardware=hardware))


def _cores(job: Job) -> list[int]:
    """Returns the sizes that load. An unknown chip gets only the smallest, or the deployed one."""
    chip = instances.chip_of(job.hardware)
    sizes = _chip(job).tensor_parallel_sizes
    loading = [cores for cores in sizes if _loads(job, cores, 1 if chip else _USEFUL_BATCH)]
    if not chip and isinstance(stated := job.options.get("tensor_parallel_size"), int):
        loading = [stated] if _loads(job, stated) else loading
    within = [cores for cores in sizes if chip and cores <= job.hardware.devices]
    return (loading if chip else loading[:1]) or within[-1:] or [1]


def _offers(job: Job) -> Offers:
    if (kind := options.export_of(job).kind) != "decoder":
        raise Problem(
            f"'auto' is for models that generate text, and {job.model.id} is exported as "
            f"{'an' if kind == 'encoder' else 'a'} {kind} model. List its options."
        )
    cores = _cores(job)
    batches = [size for size in _BATCH_SIZES if _loads(job, cores[-1], size)] or [1]
    return {
        Role.TENSOR_PARALLEL: Offer("tensor_parallel_size", cores),
        Role.BATCH_SIZE: Offer("batch_size", batches, reserved_tokens=_sequence_length(job)),
    }


def _extras(job: Job, _: Advice) -> Iterator[Suggestion]:
    if not instances.chip_of(job.hardware):
        why = "The fewest cores that hold the model. Name 'hardware' to have more tried."
        yield Suggestion("tensor_parallel_size", _cores(job), why)
    why = (
        f"The longest request has {job.longest_request_tokens:,} tokens. The length is compiled "
        "in, and the server refuses longer ones."
    )
    yield Suggestion("sequence_length", [_sequence_length(job)], why)


AUTO = AutoOptions(offers=_offers, extras=_extras)
