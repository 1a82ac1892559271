"""How long the parts of a trial take by the data sheets, before any earlier run corrects them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from enginesweep.backends.interface import Recipe, VendorBenchmark
from enginesweep.core.config.space import Candidate
from enginesweep.core.config.workload import AUTO_REQUESTS, Workload
from enginesweep.core.hardware import Hardware
from enginesweep.core.model_shape import Shape
from enginesweep.core.records.run import Plan
from enginesweep.measure import drift, probes
from enginesweep.search.heuristic.forecast import forecasts
from enginesweep.search.heuristic.layout import TYPICAL_SHAPE, data_sheet
from enginesweep.search.prediction import PredictedLevel
from enginesweep.steps import recipes
from enginesweep.steps.candidates import order
from enginesweep.steps.estimate import assumed_times

_MOST_PREDICTIONS = 600
"""Of candidates at levels. Beyond that, neighbours in the order of trying share their speeds."""
_AUTO_LEVELS = 6
_AUTO_LEVEL_S = (15, 180)
_REQUEST_TIMES = 8
_ANSWER_TOKENS = 16
_POSITIONS_AN_OPENING = 16
_SUMMARIES_S = 60
_SHARE_OF_MEMORY = 1 / 3
"""What the weights of a model of unknown size are taken to fill."""


@dataclass(frozen=True)
class LevelTime:
    predicted: PredictedLevel
    seconds: float
    """With its warm-up."""
    wave_s: float
    """Of one request of each user."""
    paced_s: float = 0
    """The part of `seconds` that the arrivals set, whatever the server's speed."""


def _shape(plan: Plan, candidate: Candidate) -> Shape:
    """The model's, or else a typical one of about its size."""
    if plan.model.shape:
        return plan.model.shape
    memory_gib = plan.hardware[candidate.space].memory_gib or 0
    by_memory = memory_gib * 2**30 * recipes.recipe(plan, candidate).devices * _SHARE_OF_MEMORY
    params = int((plan.model.checkpoint_bytes or by_memory) / 2) or TYPICAL_SHAPE.params
    return TYPICAL_SHAPE.model_copy(update={"params": params, "active_params": params})


def has_data_sheet(hardware: Hardware) -> bool:
    return bool(hardware.bandwidth_gb_s and "bf16" in hardware.tflops)


def _with_data_sheet(plan: Plan, position: int) -> Hardware:
    hardware = plan.hardware[position].model_copy(
        update={"family": assumed_times.family(plan, position)}
    )
    sheet = data_sheet(hardware, plan.model, "")
    tflops = {"bf16": sheet["flops_16"] / 1e12, **hardware.tflops}
    figures = {"bandwidth_gb_s": sheet["bytes_per_s"] / 1e9, "tflops": tflops}
    return hardware.model_copy(update=figures)


def _each_level(workload: Workload) -> list[Workload]:
    """A forecast has one level for each workload, so each level becomes a workload."""
    if workload.is_auto:
        return [workload]
    key = "concurrency" if workload.concurrency else "request_rate"
    return [workload.model_copy(update={key: (level,)}) for level in getattr(workload, key)]


class TrialTimes:
    def __init__(self, plan: Plan, candidates: Sequence[Candidate]) -> None:
        """Answers for these candidates, of which there is at least one."""
        self.plan, self._candidates = plan, candidates
        self._shape = _shape(plan, candidates[0])
        self.weights_gb = (plan.model.checkpoint_bytes or 2 * self._shape.params) / 1e9
        self._recipes: dict[str, Recipe] = {}
        self._ladders: dict[str, list[list[LevelTime]]] = {}

    def recipe(self, candidate: Candidate) -> Recipe:
        if candidate.key not in self._recipes:
            self._recipes[candidate.key] = recipes.recipe(self.plan, candidate)
        return self._recipes[candidate.key]

    @functools.cached_property
    def _speeds(self) -> dict[str, Sequence[PredictedLevel]]:
        plan = self.plan
        levels = tuple(one for workload in plan.sweep.workloads for one in _each_level(workload))
        state = replace(
            order.initial_state(plan, plan.sweep.queues[0]),
            sweep=plan.sweep.model_copy(update={"workloads": levels}),
            model=plan.model.model_copy(update={"shape": self._shape}),
            hardware=[_with_data_sheet(plan, position) for position in range(len(plan.hardware))],
        )
        step = math.ceil(len(self._candidates) * len(levels) / _MOST_PREDICTIONS)
        by_space = sorted(self._candidates, key=lambda candidate: candidate.space)
        found = forecasts(state, by_space[::step])
        return {one.key: found[index // step].levels for index, one in enumerate(by_space)}

    def _level_time(self, workload: Workload, level: PredictedLevel) -> LevelTime:
        tokens, needed = workload.output_tokens.mean, self.plan.sweep.goal.samples_needed
        each_s = tokens / level.output_tokens_per_s
        request_s = (level.ttft_ms + level.tpot_ms * (tokens - 1)) / 1000
        if workload.is_auto:
            usual_s = min(max(AUTO_REQUESTS * each_s, _AUTO_LEVEL_S[0]), _AUTO_LEVEL_S[1])
            stated_s = (workload.requests or 0) * each_s
            load_s = max(stated_s or usual_s, _REQUEST_TIMES * request_s, needed * each_s)
            return LevelTime(level, load_s + 3 * request_s, request_s, _AUTO_LEVEL_S[0])
        load = {"concurrency": level.concurrency and (level.concurrency,)}
        rates = {"request_rate": level.request_rate and (level.request_rate,)}
        (planned,) = workload.model_copy(update=load | rates).levels({}, needed)
        if level.concurrency:
            wave_s = level.concurrency * each_s
            return LevelTime(level, planned.requests * each_s + wave_s, wave_s)
        # The warm-up sends one request and then a batch, and the last reply has to be waited for.
        served_s = min(request_s, level.tpot_ms * tokens / 500)  # Without a backlog's wait.
        paced_s = planned.requests / (planned.request_rate or 1)
        load_s = max(paced_s, planned.requests * each_s)
        return LevelTime(level, load_s + 3 * served_s, served_s, paced_s)

    def ladders(self, candidate: Candidate) -> list[list[LevelTime]]:
        """Returns each workload's levels, rising. A search for the capacity has several alike."""
        if candidate.key not in self._ladders:
            found = []
            for workload in self.plan.sweep.workloads:
                own = {
                    level.concurrency or level.request_rate or 0: self._level_time(workload, level)
                    for level in self._speeds[candidate.key]
                    if level.workload == workload.name
                }
                ladder = [own[load] for load in sorted(own)]
                found.append(ladder * _AUTO_LEVELS if workload.is_auto else ladder)
            self._ladders[candidate.key] = found
        return self._ladders[candidate.key]

    def start_s(self, candidate: Candidate) -> float:
        return assumed_times.start_s(self.plan, candidate, self.recipe(candidate), self.weights_gb)

    def measuring_s(self, candidate: Candidate, levels: Sequence[Sequence[LevelTime]]) -> float:
        """Returns the time for these levels of each workload."""
        seconds = sum(level.seconds for own in levels for level in own)
        if isinstance(self.recipe(candidate).serve, VendorBenchmark):  # It loads for each level.
            return seconds + self.start_s(candidate) / 2 * sum(map(len, levels))
        synthetic = self.plan.synthetic_workloads
        # The best level's first requests are sent again in plain English.
        last = (own[-1] for own in levels if own)
        return seconds + sum(one.wave_s for one in last if one.predicted.workload in synthetic)

    def gate_s(self, candidate: Candidate) -> float:
        if not (quality := self.plan.sweep.quality):
            return 0
        if isinstance(self.recipe(candidate).serve, VendorBenchmark):
            return self.start_s(candidate) + _SUMMARIES_S
        ladders, own = self.ladders(candidate), len(quality.prompts)
        step_s = min(ladder[0].predicted.tpot_ms for ladder in ladders) / 1000
        # A short prompt takes about as long as a few steps.
        steps = (len(drift.OPENINGS) + own) * _POSITIONS_AN_OPENING * 3
        steps += (len(probes.QUESTIONS) + own) * (3 + _ANSWER_TOKENS)
        loaded_s = 0.0
        for workload, ladder in zip(self.plan.sweep.workloads, ladders, strict=True):
            # Two waves of short answers at the heaviest load, which are mostly their prompts.
            short = min(1, 0.25 + _ANSWER_TOKENS / workload.output_tokens.mean)
            loaded_s += 2 * ladder[-1].wave_s * short
        return steps * step_s + loaded_s
