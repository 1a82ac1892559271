"""What the names of servers and accelerators tell the roofline model.

It goes by names, since a `command` space can start any server on any device, and no backend can
say more about those.
"""

import re

from enginesweep.core.hardware import Hardware

_OTHER_VENDORS = re.compile(r"\bMI\d|AMD|Instinct|Radeon|Gaudi|Intel|TPU", re.IGNORECASE)
_COMPILED = re.compile(r"tensorrt|trtllm|neuron")
_NEURON = re.compile(r"neuron|Inferentia|Trainium", re.IGNORECASE)


def is_compiled(program: str) -> bool:
    """Tells whether the server runs an engine that is compiled ahead."""
    return bool(_COMPILED.search(program))


def has_one_length(program: str) -> bool:
    """Tells whether the server pads every request to its context, as a Neuron export does."""
    return bool(_NEURON.search(program))


def has_static_shapes(hardware: Hardware) -> bool:
    """Tells whether the device runs only graphs of fixed sizes, as Neuron chips do."""
    return hardware.family == "neuron" or bool(_NEURON.search(hardware.accelerator or ""))


def is_other_vendor(hardware: Hardware) -> bool:
    """Tells whether the accelerator is known not to run CUDA."""
    return bool(_OTHER_VENDORS.search(hardware.accelerator or "")) or has_static_shapes(hardware)
