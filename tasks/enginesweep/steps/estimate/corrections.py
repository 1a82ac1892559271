"""Factors that correct the assumed times: what earlier trials took, against what they should."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import ValidationError

from enginesweep.backends import BACKENDS
from enginesweep.core import device_time
from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.reuse import PastRun
from enginesweep.core.records.run import Plan, Trial
from enginesweep.steps import recipes
from enginesweep.steps.estimate import assumed_times
from enginesweep.steps.estimate.earlier_runs import program_key
from enginesweep.steps.estimate.likely_run import Case
from enginesweep.steps.estimate.trial_times import LevelTime, TrialTimes

_MOST_RUNS = 8
_ENOUGH_TRIALS = 64
_BY_THE_LOAD = ("measuring", "quality_gate")
_SAME_CANDIDATE, _SAME_PROGRAM, _OTHER_WORK = 1.3, 1.6, 2.0
"""How far off a corrected time may be. The last is after a change of the model or the workloads."""


class Factor(NamedTuple):
    expected: float
    spread: float
    """The low case is so many times less, and the high case so many times more."""

    def at(self, case: Case) -> float:
        return self.expected * self.spread**case


def _nearest(ladder: Sequence[LevelTime], level: Measurement) -> LevelTime:
    load = level.concurrency or level.request_rate or 1

    def distance(own: LevelTime) -> float:
        return abs(math.log((own.predicted.concurrency or own.predicted.request_rate or 1) / load))

    return min(ladder, key=distance)


def _ratios(times: TrialTimes, trial: Trial) -> Iterator[tuple[str, float]]:
    """Yields an activity or a stage of the build, and how many times as long as assumed it took."""
    plan, candidate, took = times.plan, trial.candidate, device_time.activities(trial)
    stages = times.recipe(candidate).stages
    if trial.engine and stages:
        each_s = [
            assumed_times.build_s(plan, candidate, stage, times.weights_gb) for stage in stages
        ]
        yield f"build {stages[-1].name}", trial.engine.build_s / each_s[-1]
        if (before_s := trial.build_s - trial.engine.build_s) > 0.001 and stages[:-1]:
            yield from ((f"build {s.name}", before_s / sum(each_s[:-1])) for s in stages[:-1])
    if trial.start_s:
        yield "starts", took["starts"] / times.start_s(candidate)
    if trial.status != "ok" or not trial.measurements:
        return  # It did not get through the rest.
    levels = [
        [_nearest(ladder, level) for level in trial.measurements if level.workload == own.name]
        for own, ladder in zip(plan.sweep.workloads, times.ladders(candidate), strict=True)
    ]
    yield "measuring", took["measuring"] / times.measuring_s(candidate, levels)
    if trial.seconds:
        yield "other", took["other"] / assumed_times.PREPARING_S
    if took["quality_gate"] and plan.sweep.quality:
        yield "quality_gate", took["quality_gate"] / times.gate_s(candidate)


class Corrections:
    def __init__(self, plan: Plan, runs: Sequence[PastRun]) -> None:
        """Learns from the newest of these runs that tried the plan's programs and hardware."""
        self._programs = list(map(program_key, plan.sweep.spaces))
        self._ratios: dict[tuple[str, str, bool], list[float]] = defaultdict(list)
        self.trials = used = 0
        for past in runs:
            if used == _MOST_RUNS or self.trials >= _ENOUGH_TRIALS:
                break
            # A backend may no longer take the options of a stored plan.
            with suppress(EnginesweepError, ValidationError):
                used += self._learn(plan, past)

    def _learn(self, today: Plan, past: PastRun) -> bool:
        plan, programs = past.plan, list(map(program_key, past.plan.sweep.spaces))
        if not all(space.backend in BACKENDS for space in plan.sweep.spaces):
            return False
        trials = [
            trial
            for trial in past.trials[-_ENOUGH_TRIALS:]
            if programs[trial.candidate.space] in self._programs
            and (trial.engine or trial.start_s or trial.measurements)
            and not recipes.backend_objection(plan, trial.candidate)
        ]
        if not trials:
            return False
        times = TrialTimes(plan, [trial.candidate for trial in trials])
        is_same_model = plan.model.id == today.model.id
        is_same_load = plan.sweep.workloads == today.sweep.workloads
        for trial in trials:
            for what, ratio in _ratios(times, trial):
                is_alike = is_same_model and (is_same_load or what not in _BY_THE_LOAD)
                for key in (trial.candidate.key, programs[trial.candidate.space]):
                    self._ratios[what, key, is_alike].append(ratio)
        self.trials += len(trials)
        return True

    def of(self, what: str, candidate: Candidate) -> Factor | None:
        """Goes by the candidate's own trials, or else by those of its program on its hardware."""
        program = self._programs[candidate.space]
        for key, is_alike, spread in (
            (candidate.key, True, _SAME_CANDIDATE),
            (program, True, _SAME_PROGRAM),
            (program, False, _OTHER_WORK),
        ):
            ratios = self._ratios.get((what, key, is_alike), [])
            # One trial's preparation may have had the downloads, which do not come again.
            is_a_one_off = what == "other" and (key != program or len(ratios) == 1)
            if ratios and not is_a_one_off:
                middle = statistics.median_low if what == "other" else statistics.median
                return Factor(middle(ratios), spread)
        if what == "quality_gate" and (by_speed := self.of("measuring", candidate)):
            return Factor(by_speed.expected, _OTHER_WORK)
        return None
