"""The times that are assumed for builds and starts until a run has timed them.

llama.cpp's follow the quickstart. vLLM's and SGLang's starts follow their users' reports, which
range from 44 to 695 s. The others are guesses at the order of magnitude.
"""

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Recipe, Stage
from enginesweep.core.config.space import Candidate
from enginesweep.core.hardware import Family
from enginesweep.core.records.run import Plan

PREPARING_S = 3
DOWNLOAD_S_A_GB = 8

# Each pair is the seconds for any model, and the further seconds for each GB of its weights.
_BUILDS = {
    ("llama-cpp", "convert"): (3, 12),
    ("llama-cpp", "quantize"): (1, 8),
    ("llama-cpp", "copy"): (1, 2),
    ("tensorrt-llm", "convert"): (60, 4),
    ("tensorrt-llm", "quantize"): (180, 15),
    ("tensorrt-llm", "quantize-hf"): (180, 15),
    ("tensorrt-llm", "build"): (120, 8),
    ("neuron", "export"): (300, 30),
}
_OTHER_BUILDS = {"cpu": (5, 10), "gpu": (120, 10), "neuron": (300, 30)}
_STARTS = {"llama-cpp": (1, 2), "vllm": (60, 3), "sglang": (60, 3)}
_OTHER_STARTS = {"cpu": (5, 2), "gpu": (60, 3), "neuron": (60, 3)}
_SHARE_OF_WARM_UP = 0.1
"""A recipe's `warm_up_s` is a deadline, for the slowest of cold starts."""


def family(plan: Plan, position: int) -> Family:
    """Returns the kind of a space's devices. For `local`, its queue or its backend tells."""
    space = plan.sweep.spaces[position]
    if space.hardware != "local":
        return plan.hardware[position].family
    hints = BACKENDS[space.backend].install_hints
    by_queue: dict[str | None, Family] = {"gpu": "gpu", "trn1": "neuron"}
    return by_queue.get(space.queue) or (hints and hints.family) or "cpu"


def build_s(plan: Plan, candidate: Candidate, stage: Stage, weights_gb: float) -> float:
    other = _OTHER_BUILDS[family(plan, candidate.space)]
    fixed_s, each_s = _BUILDS.get((candidate.backend, stage.name), other)
    return fixed_s + each_s * weights_gb


def start_s(plan: Plan, candidate: Candidate, recipe: Recipe, weights_gb: float) -> float:
    fixed_s, each_s = _STARTS.get(candidate.backend, _OTHER_STARTS[family(plan, candidate.space)])
    return fixed_s + each_s * weights_gb + _SHARE_OF_WARM_UP * recipe.warm_up_s
