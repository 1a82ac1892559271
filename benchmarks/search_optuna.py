"""Optuna's samplers as strategies, for comparison only.

They get numbers as ordered levels, and the limits as constraints on log(latency / limit). A
proposal that has no row, or has been tried, moves to the nearest untried row, as Optuna is told.
"""

import functools
import math
from collections.abc import Iterator

import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution

from enginesweep.core.config.space import Candidate
from enginesweep.search.interface import SearchState

optuna.logging.set_verbosity(optuna.logging.ERROR)

SAMPLERS = {
    "optuna-tpe": optuna.samplers.TPESampler,
    "optuna-gp": optuna.samplers.GPSampler,
    "optuna-gp-3": functools.partial(optuna.samplers.GPSampler, n_startup_trials=3),
}


class Baseline:
    """One study. Unlike the product's strategies it keeps state, so each replay needs its own."""

    def __init__(self, name: str, seed: int, candidates: list[Candidate]) -> None:
        self._sampler, self._candidates = SAMPLERS[name](seed=seed), candidates
        knobs = [{"hardware": c.hardware, "backend": c.backend} | c.options for c in candidates]
        self._distributions, self._parameters = {}, {c.key: {} for c in candidates}
        for knob in knobs[0]:
            values = sorted({one[knob] for one in knobs})
            if len(values) == 1:
                continue
            is_word = isinstance(values[0], str)
            self._distributions[knob] = (
                CategoricalDistribution(values) if is_word else IntDistribution(0, len(values) - 1)
            )
            for candidate, one in zip(candidates, knobs, strict=True):
                value = one[knob] if is_word else values.index(one[knob])
                self._parameters[candidate.key][knob] = value

    def _distance(self, candidate: Candidate, wanted: dict) -> float:
        return sum(
            value != wanted[knob]
            if isinstance(value, str)
            else abs(value - wanted[knob]) / self._distributions[knob].high
            for knob, value in self._parameters[candidate.key].items()
        )

    def __call__(self, state: SearchState) -> Iterator[Candidate]:
        goal, trials = state.sweep.goal, state.history()
        sign = 1 if goal.maximises else -1
        told = {}
        for trial in trials:
            levels = [
                (
                    [math.log(level.metrics[name] / bound) for name, bound in goal.limits.items()],
                    sign * math.log(level.metrics[goal.metric]),
                )
                for level in trial.measurements
                if not level.doubts
            ]
            if levels:
                told[trial.number] = min(levels, key=lambda one: (max([0, *one[0]]), -one[1]))
        failed = [1.0] * len(goal.limits), min((value for _, value in told.values()), default=0)
        study = optuna.create_study(direction="maximize", sampler=self._sampler)
        for trial in trials:
            excess, value = told.get(trial.number, failed)
            study.add_trial(
                optuna.trial.create_trial(
                    params=self._parameters[trial.candidate.key],
                    distributions=self._distributions,
                    value=value,
                    constraints=dict(zip(goal.limits, excess, strict=True)),
                )
            )
        wanted = study.ask(self._distributions).params
        return iter(sorted(self._candidates, key=lambda one: self._distance(one, wanted)))
