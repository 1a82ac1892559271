"""The times that are assumed for builds and starts until a run has timed them."""

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import AssumedTime, Recipe, Stage
from enginesweep.core.config.space import Candidate
from enginesweep.core.hardware import Family
from enginesweep.core.records.run import Plan

PREPARING_S = 3
DOWNLOAD_S_A_GB = 8

# Guesses at the order of magnitude, for a backend that names no time of its own.
_BUILDS = {"cpu": AssumedTime(5, 10), "gpu": AssumedTime(120, 10), "neuron": AssumedTime(300, 30)}
_STARTS = {"cpu": AssumedTime(5, 2), "gpu": AssumedTime(60, 3), "neuron": AssumedTime(60, 3)}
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
    fixed_s, each_s = stage.assumed_time or _BUILDS[family(plan, candidate.space)]
    return fixed_s + each_s * weights_gb


def start_s(plan: Plan, candidate: Candidate, recipe: Recipe, weights_gb: float) -> float:
    fixed_s, each_s = recipe.assumed_start or _STARTS[family(plan, candidate.space)]
    return fixed_s + each_s * weights_gb + _SHARE_OF_WARM_UP * recipe.warm_up_s
