"""Backends: how a candidate is built and served.

A new one is a module that defines a `Backend` of interface.py, and a line here or an entry point.
docs/development/adding-a-backend.md goes through it.
"""

from enginesweep.backends import command
from enginesweep.backends.interface import Backend, Job
from enginesweep.backends.llama_cpp import backend as llama_cpp
from enginesweep.backends.neuron import backend as neuron
from enginesweep.backends.sglang import backend as sglang
from enginesweep.backends.tensorrt_llm import backend as tensorrt_llm
from enginesweep.backends.vllm import backend as vllm
from enginesweep.core import option_roles
from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.run import Plan, Trial
from enginesweep.core.registry import Registry
from enginesweep.core.shortlist import ShortlistRank

_BUILT_IN: dict[str, Backend] = {
    "llama-cpp": llama_cpp.BACKEND,
    "tensorrt-llm": tensorrt_llm.BACKEND,
    "neuron": neuron.BACKEND,
    "vllm": vllm.BACKEND,
    "sglang": sglang.BACKEND,
    "command": command.BACKEND,
}
BACKENDS = Registry("backend", "enginesweep.backends", Backend, _BUILT_IN)


def common_name(option: str, backend: str | None) -> str:
    """Returns the name under which an option compares with the same thing in other backends."""
    own = BACKENDS[backend].common_names if backend and backend in BACKENDS else {}
    return own.get(option) or option_roles.common_name(option)


def devices_of(plan: Plan, trial: Trial) -> int:
    """Returns the GPUs or NeuronCores that one replica of the trial's candidate takes."""
    job = Job.of(plan, trial.candidate, trial.device)
    return BACKENDS[trial.candidate.backend].recipe(job).devices


def shortlist_rank(sweep: Sweep, candidate: Candidate, settings: Options) -> ShortlistRank | None:
    """Returns None unless the candidate's space lets only a shortlist of its trials win."""
    space = sweep.spaces[candidate.space]
    backend = BACKENDS.get(space.backend)  # A stored run's plugin may be gone.
    return backend.shortlist(space, settings, sweep.goal) if backend else None
