"""Releases and servers, for testing a kind of server config without a sweep."""

from dataclasses import replace
from pathlib import Path

from enginesweep.backends.tensorrt_llm import options
from enginesweep.core.config.promote import Server
from enginesweep.core.hardware import Hardware
from enginesweep.core.model import Model
from enginesweep.servers import KINDS
from enginesweep.servers.interface import DeployableCandidate, Target
from enginesweep.steps.server_configs import compatibility

NEURON = {"batch_size": 4, "sequence_length": 4096, "tensor_parallel_size": 8}
NEURON |= {"task": "text-generation", "optimum_neuron_version": "0.4.5"}
GRPS = """\
models:
- {name: m, version: 1.0.0, inferer_args: {gpt_model_path: /old/}}
dag: {nodes: [{model: m-1.0.0}]}
"""


def release(backend, settings, *, engine=True, **fields):
    places = {"engine_dir": Path("/e"), "engine_file": Path("/e/m.gguf")} if engine else {}
    plain = DeployableCandidate("chat", backend, "local", Model(id="org/m"), settings, **places)
    return replace(plain, tokenizer_dir=Path("/s/chat/tokenizer-1"), **fields)


def compiled(*, fields=None, **settings):
    """A TensorRT engine. Every setting must be an option of the backend."""
    chosen = options.Choices(**({"max_batch_size": 64, "max_seq_len": 4096} | settings))
    return release("tensorrt-llm", chosen.model_dump() | {"recipe": "engine"}, **(fields or {}))


def target(kind, path, **keys):
    return Target(Server(kind=kind, path=str(path), **keys), "chat", Path("/nowhere/configs"))


def render(kind, path, before, new, **keys):
    """For a server with one file."""
    own = target(kind, path, **keys)
    return KINDS[kind].config.render(own, {own.path: before}, new)[own.path]


def objection(kind, new, ground=None, **keys):
    found = compatibility.why_cannot_serve(
        target(kind, "a", **keys), new, ground or compatibility.MeasuredOn(Hardware(family="gpu"))
    )
    return found and found.reason
