"""Reads optimum-neuron's inference-cache-config files: `{model id: [entry, ...]}`.

Each model becomes a sweep, and each entry a space with one candidate.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

from enginesweep.backends.neuron import exporting, instances, options
from enginesweep.core.config.quality import ANSWER_TOKENS, SHORT_PROBE_TOKENS
from enginesweep.core.config.space import MAX_SPACES, Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.digest import digest
from enginesweep.core.errors import KeyPath, Problem, nearest, suggest
from enginesweep.core.model import Model
from enginesweep.formats import catalogue
from enginesweep.formats.document import Document
from enginesweep.formats.foreign import Translation
from enginesweep.models import known_shapes

_SCHEDULE = "0 2 * * *"
_SPELLINGS = {"num_cores": "tensor_parallel_size", "dtype": "torch_dtype"}
_KEYS = (*options.Choices.model_fields, *_SPELLINGS, "instance_type")
_SHORT_NAMES = {
    "batch_size": "b",
    "sequence_length": "s",
    "tensor_parallel_size": "tp",
    "height": "h",
    "width": "w",
    "num_images_per_prompt": "n",
}
_WHY_IDLE = {
    "auto_cast_type": "since optimum-neuron 0.4.1, the dtype comes from the model's config.json",
    "torch_dtype": "the dtype comes from the model's config.json",
}
_LONGEST_NAME = 100
_MOST_OUTPUT_TOKENS = 256
_PROBE_TOKENS = SHORT_PROBE_TOKENS + ANSWER_TOKENS


@dataclass(frozen=True)
class _Entry:
    index: int
    options: Options
    family: str
    may_be_served: bool
    """False for what is plainly no decoder. Without a task, only the model can tell."""
    hardware: str

    @property
    def cores(self) -> int:
        return int(self.options.get("tensor_parallel_size") or 1)

    @property
    def length(self) -> int | None:
        return int(self.options.get("sequence_length") or 0) or None

    @property
    def cached_tokens(self) -> int:
        return int(self.options["batch_size"] or 1) * (self.length or 1)

    @property
    def name(self) -> str:
        sizes = [
            f"{short}{self.options[k]}" for k, short in _SHORT_NAMES.items() if k in self.options
        ]
        others = [str(value) for key, value in self.options.items() if key not in _SHORT_NAMES]
        return "-".join([*sizes, *others, *([self.family] if self.family != "trn1" else [])])


def recognises(data: Any) -> bool:
    if not isinstance(data, dict) or not data:
        return False
    if {key.lower() for key in data} & {*Sweep.model_fields, "from"}:
        return False
    entries = [e for v in data.values() for e in (v if isinstance(v, list) else [v])]
    return all("/" in key for key in data) or any(
        isinstance(entry, dict) and entry.keys() & {*options.SHAPE, "num_cores"}
        for entry in entries
    )


def translate(source: Document, name: str) -> list[Translation]:
    translations: dict[str, tuple[str, Translation]] = {}
    with source.blaming():
        if not isinstance(source.data, dict) or not source.data:
            raise Problem('lists no model. Write {"org/model": [{"batch_size": 1, ...}]}.')
    for model in source.data:
        if model != "$schema":
            translation = _sweep(source, model, _sweep_name(name, model))
            # The Hub takes no notice of case.
            first, _ = translations.setdefault(
                translation.data["name"].lower(), (model, translation)
            )
            if first != model:
                problem = f"duplicate of '{first}' on line {source.lines[first,]}. Merge the two."
                with source.blaming(model):
                    raise Problem(problem)
    return [translation for _, translation in translations.values()]


def _sweep_name(file_name: str, model: str) -> str:
    """Names a model's sweep after the file and the model.

    It depends on no other model, so that a sweep keeps its history when the file grows.
    """
    name = re.sub(r"[^A-Za-z0-9_.-]+", "--", f"{file_name}.{model.strip('./')}").lstrip("_.-")
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}-{digest(name)[:8]}"


def _sweep(source: Document, model: str, name: str) -> Translation:
    listed = source.data[model]
    with source.blaming(model):
        if not exporting.PLAIN.fullmatch(model):
            raise Problem(f"is not a plain model id: {exporting.PLAIN_RULE}. Correct it.")
        if not isinstance(listed, list) or not listed:
            raise Problem('needs a list of entries, such as [{"batch_size": 1, ...}]. Write one.')
        if len(listed) > MAX_SPACES:
            raise Problem(f"has more than the limit of {MAX_SPACES} entries. List fewer.")
    entries: dict[str, _Entry] = {}
    warnings: list[str] = []
    for index in range(len(listed)):
        entry = _entry(source, model, index, warnings)
        if (alike := entries.setdefault(entry.name, entry)) is not entry:
            warnings.append(
                f"The entries of {model} on lines {source.lines[model, alike.index]} and "
                f"{source.lines[model, index]} give the same engine, so {entry.name} runs once."
            )
    kept = list(entries.values())
    served = [entry for entry in kept if entry.may_be_served]
    shortest = min((entry.length for entry in served if entry.length), default=512 if served else 0)
    if served and shortest < _PROBE_TOKENS:
        warnings.append(
            f"The quality gate is off for {model}: its probes need {_PROBE_TOKENS} tokens, and an "
            f"entry has a sequence_length of {shortest}."
        )
    priced = all(catalogue.entries()[entry.hardware].usd_per_hour for entry in kept)
    if served and not priced:
        warnings.append(
            f"The entries of {model} are ranked by throughput per NeuronCore, because the "
            "catalogue has no price for one of their instances."
        )
    data = {
        "name": name,
        "model": model,
        "spaces": [_space(entry, kept) for entry in kept],
        "workloads": [_workload(shortest)],
        "goal": {"objective": "cost" if priced else "throughput_per_device"},
        "search": {"strategy": "grid"},
        "quality": shortest >= _PROBE_TOKENS,
        "schedule": _SCHEDULE,
    }
    places: dict[KeyPath, KeyPath] = {("spaces", at): (model, e.index) for at, e in enumerate(kept)}
    places |= {(key,): (model,) for key in data}
    return Translation(data, tuple(dict.fromkeys(warnings)), places)


def _options(source: Document, model: str, index: int, warnings: list[str]) -> Options:
    """Returns an entry's options, in today's spelling and the backend's order."""
    written = {k: v for k, v in source.data[model][index].items() if v is not None}
    chosen: Options = {}
    for key, value in written.items():
        name = _SPELLINGS.get(key, key)
        if name in options.Choices.model_fields:
            with source.blaming(model, index, key):
                chosen[name] = getattr(options.Choices.model_validate({name: value}), name)
        elif key not in _KEYS:
            with source.blaming(model, index, key):
                # optimum-neuron's own tool would ignore it, and compile a shape nobody asked for.
                if (meant := nearest(key, _KEYS)) and meant not in written:
                    raise Problem(f"unknown key '{key}'. {suggest(key, _KEYS)}")
            warnings.append(f"'{key}' does nothing: optimum-neuron has never read such a key.")
    for loser, winner in (("num_cores", "tensor_parallel_size"), ("torch_dtype", "dtype")):
        if loser in written and winner in written:
            name = _SPELLINGS.get(winner, winner)
            chosen[name] = getattr(options.Choices.model_validate({name: written[winner]}), name)
            warnings.append(f"'{loser}' does nothing beside '{winner}'.")
    return {name: chosen[name] for name in options.Choices.model_fields if name in chosen}


def _entry(source: Document, model: str, index: int, warnings: list[str]) -> _Entry:
    written = source.data[model][index]
    with source.blaming(model, index):
        if not isinstance(written, dict):
            raise Problem(f'needs an entry such as {{"batch_size": 1, ...}}, but got {written!r}.')
        chosen = _options(source, model, index, warnings)
        task, has_image = chosen.get("task"), bool(chosen.keys() & {"height", "width"})
        is_decoder = task == options.DECODER_TASK or (
            not task and not has_image and "tensor_parallel_size" in chosen
        )
        for key in ("batch_size", *(["sequence_length"] if is_decoder else [])):
            if key not in chosen:
                raise Problem(f"the key '{key}' is missing. Add it.")
        family = _family(written.get("instance_type"))
    if is_decoder:
        for key in [key for key in chosen if key not in options.SHAPE]:
            del chosen[key]
            if key != "task":
                why = f": {_WHY_IDLE[key]}" if key in _WHY_IDLE else ""
                warnings.append(f"'{key}' no longer does anything for a decoder{why}.")
        if task:
            chosen["task"] = task
    may_be_served = is_decoder or not (task or has_image or "auto_cast" in chosen)
    cores = int(chosen.get("tensor_parallel_size") or 1)
    fitting = _instances_for(model, family, cores)
    own = [name for name in fitting if _is_of(name, family)]
    hardware = (own or fitting or [instances.BY_FAMILY[family].largest_instance])[0]
    entry = _Entry(index, chosen, family, may_be_served, hardware)
    if fitting and not own:
        warnings.append(
            f"{model} {entry.name}: tensor parallel {cores} compiles for "
            f"{instances.BY_FAMILY[family].target} but loads only on {' or '.join(fitting)}. Any "
            "other worker builds it without serving it, and then it cannot be promoted."
        )
    return entry


def _family(written: object) -> str:
    family = "trn1" if written is None else str(written).strip().lower()
    if family not in instances.BY_FAMILY:
        remedy = suggest(family.partition(".")[0], instances.BY_FAMILY)
        raise Problem(f"{written!r} is not an instance family. {remedy}", ("instance_type",))
    return family


def _is_of(instance: str, family: str) -> bool:
    """Tells whether the instance has the family's chip.

    trn1n has one size only, so any Trainium instance stands for it.
    """
    return instances.chip_of(catalogue.entries()[instance]) == instances.BY_FAMILY[family]


def _instances_for(model: str, family: str, cores: int) -> list[str]:
    """All that can load an engine compiled for the family, the smallest first."""
    shape = known_shapes.complete(Model(id=model)).shape
    weights_gib = instances.weights_gib(shape) if shape else 0
    fitting = {
        name: (hardware.devices, not name.startswith(f"{family}."), hardware.usd_per_hour or 0)
        for name, hardware in catalogue.entries().items()
        if (chip := instances.chip_of(hardware))
        and name.partition(".")[0] in chip.families
        and chip.target == instances.BY_FAMILY[family].target
        and cores in chip.tensor_parallel_sizes
        and cores <= hardware.devices
        and weights_gib < instances.SMALL_HOSTS_GIB.get(name, math.inf)
    }
    return sorted(fitting, key=fitting.__getitem__)


def _space(entry: _Entry, entries: list[_Entry]) -> dict[str, Any]:
    # An earlier entry that needs no more memory is built by then, and loads if this one does.
    reference = next(
        other
        for other in entries
        if (other.hardware, other.cores) == (entry.hardware, entry.cores)
        and other.options.keys() == entry.options.keys()
        and other.may_be_served == entry.may_be_served
        and other.cached_tokens <= entry.cached_tokens
        and (other.length or 0) <= (entry.length or 0)  # A longer one may exceed the context.
    )
    space = {"backend": "neuron", "name": entry.name, "hardware": entry.hardware}
    compared = entry.may_be_served and reference is not entry
    return space | {"options": entry.options, "reference": reference.options if compared else {}}


def _workload(shortest: int) -> dict[str, Any]:
    """One for all entries, which could not be compared otherwise. It fits the shortest.

    At 4096 tokens it is 1536 in and 256 out, close to optimum-neuron's own benchmark.
    """
    return {
        "input_tokens": max(1, shortest * 3 // 8),
        "output_tokens": max(2, min(shortest // 16, _MOST_OUTPUT_TOKENS)),
        "concurrency": [1, "batch_size"],
    }
