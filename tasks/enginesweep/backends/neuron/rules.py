"""Why a candidate is known to fail. optimum-cli checks none of this before it compiles."""

from enginesweep.backends.interface import Job
from enginesweep.backends.neuron import instances, options
from enginesweep.backends.neuron.instances import Chip
from enginesweep.backends.neuron.options import Export
from enginesweep.core.hardware import Device
from enginesweep.core.plural import counted


def _checks(job: Job, rule: str) -> bool:
    return rule not in job.space.settings.get("skip_checks", ())


def _possible_chips(job: Job) -> list[Chip]:
    """Returns the hardware's chip, or for `local` every chip of the target."""
    if named := instances.chip_of(job.hardware):
        return [named]
    return [c for c in instances.CHIPS if job.space.settings.get("target") in (None, c.target)]


def _model_objection(job: Job, export: Export) -> str | None:
    model, length = job.model, export.sequence_length or 0
    if export.kind == "diffusion" and not {"height", "width"} <= export.flags.keys():
        return "a diffusion model needs height and width"
    if export.kind != "decoder":
        return None
    if _checks(job, "model_type") and model.model_type not in (None, *options.DECODER_TYPES):
        return (
            f"optimum-neuron cannot export a decoder of type {model.model_type}, only "
            f"{', '.join(options.DECODER_TYPES)}"
        )
    if model.context_tokens and length > model.context_tokens:
        return f"sequence_length {length} is above the model's context of {model.context_tokens}"
    if length < job.longest_request_tokens:
        return f"sequence_length is {length}, and a request needs {job.longest_request_tokens}"
    return None


def _chip_objection(job: Job, export: Export, chip: Chip) -> str | None:
    cores, shape = export.cores, job.model.shape
    if _checks(job, "tensor_parallel") and (reason := instances.topology_objection(chip, cores)):
        return reason
    if not shape or export.kind != "decoder":
        return None
    if _checks(job, "kv_heads") and (reason := instances.kv_heads_objection(shape, cores)):
        return reason
    if not (_checks(job, "memory") and shape.is_params_sure and shape.is_cache_sure):
        return None
    needed = instances.core_memory_gib(shape, export.batch_size, export.sequence_length or 0, cores)
    capacity = job.hardware.memory_gib or chip.core_memory_gib
    if needed <= instances.USABLE_MEMORY * capacity:
        return None
    heads = instances.padded_heads(shape, cores)
    padding = f", with {shape.heads}/{shape.kv_heads} heads padded to {heads[0]}/{heads[1]}"
    return (
        f"weights and KV cache need {needed:.1f} GiB of memory on each of {cores} cores"
        f"{padding if heads != (shape.heads, shape.kv_heads) else ''}, and at most "
        f"{instances.USABLE_MEMORY * capacity:.1f} of {capacity:g} GiB are usable"
    )


def objection(job: Job) -> str | None:
    export = options.export_of(job)
    if reason := _model_objection(job, export):
        return reason
    most = None if job.space.hardware == "local" else job.hardware.max_devices
    if most and export.cores > most:
        where = job.space.hardware
        return (
            f"tensor_parallel_size is {export.cores}, and {where} has {counted(most, 'NeuronCore')}"
        )
    reasons = {chip: _chip_objection(job, export, chip) for chip in _possible_chips(job)}
    # A chip that has the topology has the more telling reason.
    telling = (r for c, r in reasons.items() if export.cores in c.tensor_parallel_sizes)
    return next(telling, next(iter(reasons.values()))) if all(reasons.values()) else None


def obstacle(job: Job, export: Export, target: str, device: Device) -> str | None:
    """Says why this worker, which can compile the engine, cannot serve it."""
    if export.kind != "decoder":
        return f"Compiled for {target}. {export.kind.capitalize()} models are not benchmarked."
    chip = instances.chip_in(device)
    if chip is None:
        unknown = f"optimum-neuron does not know {device.name} ({device.architecture})"
        why: str | None = unknown if device.family == "neuron" else "it has no NeuronCores"
    elif chip.target != target:
        why = f"it has {chip.name}"
    elif device.count < export.cores:
        why = f"it has {counted(device.count, 'NeuronCore')}, and the engine needs {export.cores}"
    else:
        why = _chip_objection(job, export, chip)
    return why and f"Compiled for {target}, but {device.host} cannot serve it: {why}."
