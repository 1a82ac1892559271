"""Hardware as a sweep asks for it, and as a worker finds it."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from enginesweep.core.errors import Problem, suggest
from enginesweep.core.fields import Amount, Count, Section, Word, listed

Family = Literal["cpu", "gpu", "neuron"]

PRECISIONS = ("bf16", "int8", "fp8", "fp4")
_BRANDS = ("nvidia", "geforce", "tesla")


def _known_precisions(value: object) -> object:
    for key in value if isinstance(value, dict) else ():
        if key not in PRECISIONS:
            remedy = "Write 'bf16' for it." if key == "fp16" else suggest(key, PRECISIONS)
            raise Problem(f"unknown precision '{key}'. {remedy}", (key,))
    return value


def _sm_number(value: object) -> object:
    if isinstance(value, float) or (type(value) is int and 0 < value < 30):
        raise ValueError(f"needs the digits of sm_89, but got {value}. Write {value * 10:.0f}.")
    return value


def _words(name: str) -> str:
    """Drivers differ in brand words, case and hyphens."""
    return " ".join(word for word in re.findall("[a-z0-9]+", name.lower()) if word not in _BRANDS)


class Hardware(Section):
    """An entry of the catalogue."""

    family: Family
    """The family decides the default queue. An entry without `accelerator` needs it. Default: the
    accelerator's."""
    accelerator: Word | None = None
    """An instance inherits the figures of this entry. A name that is no entry must be among the
    words of the device's name. An entry without one accepts any worker."""
    reported_as: Annotated[tuple[Word, ...], BeforeValidator(listed)] = ()
    """The driver prints one of these names for the device, apart from brand words. A trial refuses
    a worker with another."""
    devices: Count = 1
    """The machine has this many GPUs or NeuronCores."""
    open_count: bool = False
    """The entry is an accelerator in any machine: a replica may take several, and the price is that
    of one. Default: `true` for an accelerator that states no `devices`."""
    usd_per_hour: Amount | None = None
    """An hour of the whole machine costs this much. A new price drops the old date and source, and
    a space's own `usd_per_hour` wins."""
    price_date: Word | None = None
    """The price held on this date."""
    price_source: str | None = None
    """The price comes from this source."""
    memory_gib: Amount | None = None
    """One GPU or NeuronCore has this much memory. A figure that is left out is unknown."""
    bandwidth_gb_s: Amount | None = None
    """One device reads its memory at this speed."""
    tflops: Annotated[dict[str, Amount], BeforeValidator(_known_precisions)] = {}
    """One device has these dense peaks, under `bf16` (which also stands for fp16), `int8`, `fp8`
    and `fp4`."""
    link_gb_s: Amount | None = None
    """One device reaches the others at this speed, in one direction."""
    compute_capability: Annotated[Count | None, BeforeValidator(_sm_number)] = None
    """The GPU has this compute capability, such as 89 for `sm_89`."""
    source: str | None = None
    """The accelerator's figures come from this source."""

    @property
    def default_queue(self) -> str:
        return "trn1" if self.family == "neuron" else self.family

    @property
    def max_devices(self) -> int | None:
        """The most that a replica can take. None if only the worker can tell."""
        return None if self.open_count else self.devices

    def usd_per_replica_hour(self, devices: int) -> float | None:
        """Returns the machine's price, shared among as many whole replicas as fit on it."""
        if self.usd_per_hour and self.open_count:
            return self.usd_per_hour * devices
        return self.usd_per_hour and self.usd_per_hour / max(1, self.devices // devices)

    def answers_to(self, device_name: str) -> bool:
        """Tells whether a device of this name is its accelerator.

        An L4 is neither an L40 nor an L40S.
        """
        if self.reported_as:
            return _words(device_name) in map(_words, self.reported_as)
        return not self.accelerator or f" {_words(self.accelerator)} " in f" {_words(device_name)} "


class Device(BaseModel):
    """What a trial found on its worker."""

    model_config = ConfigDict(frozen=True)

    host: str
    family: Family
    name: str
    architecture: str
    """Part of every engine's key: x86_64, sm_90, trn1."""
    count: int
    cpu_features: tuple[str, ...] = ()
    memory_gib: float | None = None
    """Of one GPU or NeuronCore."""
    driver: str | None = None
    instance_type: str | None = None
    """Of a Neuron host, such as trn1.32xlarge."""
