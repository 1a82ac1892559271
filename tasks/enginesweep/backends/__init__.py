"""Backends: how a candidate is built and served.

A new one is a module that defines a `Backend` of interface.py, and its line in BACKENDS.
docs/adding-a-backend.md goes through it.
"""

from enginesweep.backends import command
from enginesweep.backends.interface import Backend
from enginesweep.backends.llama_cpp import backend as llama_cpp
from enginesweep.backends.neuron import backend as neuron
from enginesweep.backends.tensorrt_llm import backend as tensorrt_llm

BACKENDS: dict[str, Backend] = {
    "llama-cpp": llama_cpp.BACKEND,
    "tensorrt-llm": tensorrt_llm.BACKEND,
    "neuron": neuron.BACKEND,
    "command": command.BACKEND,
}
