"""The time and the price of each trial and round that a run is expected to make."""

from collections.abc import Iterator, Sequence
from typing import Literal

from enginesweep.backends.interface import Stage
from enginesweep.core import device_time
from enginesweep.core.config.space import Candidate
from enginesweep.core.device_time import Cost, Part
from enginesweep.core.records.run import Plan
from enginesweep.report.estimate import Charge, Instance, Scenario
from enginesweep.steps import recipes
from enginesweep.steps.estimate import assumed_times, trial_times
from enginesweep.steps.estimate.corrections import Corrections, Factor
from enginesweep.steps.estimate.likely_run import Case, Duel, LikelyRun
from enginesweep.steps.estimate.trial_times import LevelTime, TrialTimes
from enginesweep.steps.reuse import earlier_trials
from enginesweep.steps.trial.shortcuts import may_cut_short

_ASSUMED, _BY_DATA_SHEET, _BY_GUESS = Factor(1, 2.5), Factor(1.2, 2), Factor(1.2, 5)
"""For what no run has timed. Data sheets promise a little too much, more often than too little."""
_ON_A_CPU = Factor(3, 5)
"""The typical figures are those of a whole CPU, and a server often gets a few of its cores."""
_LEVELS_OF_A_LOSER = 2
_LEVELS_OF_A_SEARCH_AGAIN = 4

Extent = Literal["ladder", "loser", "round"]
"""How many of its levels a start measures."""


def instances(plan: Plan) -> list[Instance]:
    """One for each space."""
    return [
        Instance(space.hardware, own.accelerator, own.devices, own.usd_per_hour)
        for space, own in zip(plan.sweep.spaces, plan.hardware, strict=True)
    ]


class Pricing:
    """Prices trials and rounds by the assumed times, as earlier runs have corrected them."""

    def __init__(self, likely: LikelyRun, candidates: Sequence[Candidate]) -> None:
        self.likely, self.plan, self.earlier = likely, likely.plan, likely.earlier
        self.times = TrialTimes(self.plan, candidates)
        self.corrections = Corrections(self.plan, self.earlier.runs)
        self._instances = instances(self.plan)
        self._stored: dict[str, bool] = {}
        self._references: dict[int, tuple[Candidate, bool]] = {}
        self._ended_early = {
            old.trial.candidate.key: old.trial
            for old in earlier_trials.newest(self.earlier.found)
            if old.trial.status in ("rejected", "built")
            or (old.trial.failure and old.worker_was_sound)
        }

    def _factor(self, what: str, candidate: Candidate, case: Case) -> float:
        plan, unknown = self.plan, _ASSUMED
        if what in ("measuring", "quality_gate"):
            has_sheet = trial_times.has_data_sheet(plan.hardware[candidate.space])
            guess = _ON_A_CPU if assumed_times.family(plan, candidate.space) == "cpu" else _BY_GUESS
            unknown = _BY_DATA_SHEET if has_sheet and plan.model.shape else guess
        elif not (plan.model.shape or plan.model.checkpoint_bytes):
            unknown = _BY_GUESS
        return (self.corrections.of(what, candidate) or unknown).at(case)

    def _charge(self, candidate: Candidate, part: Part, seconds: float) -> Charge:
        hardware = self.plan.hardware[candidate.space]
        devices = self.times.recipe(candidate).devices
        cost = Cost.of(seconds, hardware, devices)
        replicas = 1 if hardware.open_count else max(1, hardware.devices // devices)
        idle = replicas / min(replicas, self.plan.sweep.search.parallel)
        instance = self._instances[candidate.space]
        return Charge(instance, part, seconds, cost, cost.usd and cost.usd * idle)

    def _to_build(self, candidate: Candidate, built: set[str]) -> list[Stage]:
        """The stages after the last that is there already. They are added to `built`."""
        stages, missing = self.times.recipe(candidate).stages, list[Stage]()
        for count, key in reversed(list(enumerate(recipes.stage_digests(candidate, stages), 1))):
            if key not in self._stored:
                self._stored[key] = self.earlier.has_engine(candidate, stages[:count])
            if key in built or self._stored[key]:
                break
            built.add(key)
            missing.append(stages[count - 1])
        return missing

    def _build_s(self, candidate: Candidate, stages: Sequence[Stage], case: Case) -> float:
        return sum(
            assumed_times.build_s(self.plan, candidate, stage, self.times.weights_gb)
            * self._factor(f"build {stage.name}", candidate, case)
            for stage in stages
        )

    def _levels(self, candidate: Candidate, extent: Extent, case: Case) -> list[list[LevelTime]]:
        sweep, found = self.plan.sweep, []
        forecast = self.likely.forecasts.get(candidate.key)
        scoring = {level.workload: level for level in (forecast.levels if forecast else ())}
        for workload, ladder in zip(sweep.workloads, self.times.ladders(candidate), strict=True):
            loads = [(one.predicted.concurrency, one.predicted.request_rate) for one in ladder]
            best = scoring.get(str(workload.name))
            load = best and (best.concurrency, best.request_rate)
            at = loads.index(load) if load in loads and not workload.is_auto else len(ladder) - 1
            if extent == "round":  # A capacity is searched for anew, though from near by.
                found.append(
                    ladder[:_LEVELS_OF_A_SEARCH_AGAIN] if workload.is_auto else [ladder[at]]
                )
            elif extent == "loser":
                first = min(at, max(len(ladder) - _LEVELS_OF_A_LOSER, 0))
                found.append(ladder[first : first + _LEVELS_OF_A_LOSER])
            else:
                # A ladder ends at the first level that breaks a limit, if the forecast is right.
                ends = sweep.goal.load_limits and not sweep.search.full_ladder
                found.append(ladder[: at + 2] if ends and case is not Case.HIGH else ladder)
        return found

    def _measuring_s(self, candidate: Candidate, extent: Extent, case: Case) -> float:
        levels = self._levels(candidate, extent, case)
        seconds = self.times.measuring_s(candidate, levels)
        # A guess at the speed says nothing of the time that arrivals take.
        is_guess = self.corrections.of("measuring", candidate) is None
        paced_s = min(sum(level.paced_s for own in levels for level in own), seconds) * is_guess
        return paced_s + (seconds - paced_s) * self._factor("measuring", candidate, case)

    def _start_s(self, candidate: Candidate, case: Case) -> float:
        has_server = callable(self.times.recipe(candidate).serve)
        return self.times.start_s(candidate) * self._factor("starts", candidate, case) * has_server

    def _gate_s(self, candidate: Candidate, case: Case) -> float:
        return self.times.gate_s(candidate) * self._factor("quality_gate", candidate, case)

    def _reference(self, candidate: Candidate, built: set[str], case: Case) -> tuple[float, int]:
        """The seconds and the builds that it takes to record the gate's reference, once."""
        if candidate.space not in self._references:
            own = recipes.reference(self.plan, candidate)
            self._references[candidate.space] = own, self.earlier.has_reference(own)
        reference, is_stored = self._references[candidate.space]
        if is_stored or reference.key in built:
            return 0, 0
        built.add(reference.key)
        if reference.key == candidate.key or recipes.backend_objection(self.plan, reference):
            return self._gate_s(candidate, case), 0
        stages = self._to_build(reference, built)
        serving_s = self._start_s(candidate, case) + self._gate_s(candidate, case)
        return self._build_s(reference, stages, case) + serving_s, bool(stages)

    def trial(self, candidate: Candidate, results: int, built: set[str], case: Case) -> Scenario:
        """Prices a trial that comes after so many `results`.

        `built` has the keys of what the run has made or fetched by then, and gets the trial's.
        """
        sweep, recipe = self.plan.sweep, self.times.recipe(candidate)
        serve = recipe.serve
        reference_s, builds = 0.0, 0
        if callable(serve) and sweep.quality:
            reference_s, builds = self._reference(candidate, built, case)
        stages = self._to_build(candidate, built)
        seconds: dict[Part, float] = {"builds": self._build_s(candidate, stages, case)}
        seconds["other"] = assumed_times.PREPARING_S * self._factor("other", candidate, case)
        if (old := self._ended_early.get(candidate.key)) and case is not Case.HIGH:
            took = device_time.activities(old)
            seconds |= {part: took[part] for part in ("starts", "measuring", "quality_gate")}
        elif serve:
            # Of results in no order, the n-th is the best so far once in n times.
            leads = (0, 1, 2)[case + 1] / (results + 1)
            may_cut = (
                callable(serve) and results and may_cut_short(sweep, candidate, recipe.settings)
            )
            leads = min(leads, 1) if may_cut else 1
            whole_s, short_s = (self._measuring_s(candidate, e, case) for e in ("ladder", "loser"))
            seconds["measuring"] = leads * whole_s + (1 - leads) * min(short_s, whole_s)
            seconds["starts"] = self._start_s(candidate, case)
            seconds["quality_gate"] = self._gate_s(candidate, case)
        seconds["quality_gate"] = seconds.get("quality_gate", 0) + reference_s
        if case is not Case.LOW and "model" not in built and not self.earlier.has_model():
            built.add("model")
            download_s = assumed_times.DOWNLOAD_S_A_GB * self.times.weights_gb
            seconds["other"] += download_s * _ASSUMED.at(case)
        charges = [self._charge(candidate, part, own) for part, own in seconds.items()]
        return Scenario(charges, trials=1, builds=builds + bool(stages))

    def rounds(self, duel: Duel, case: Case) -> Iterator[Scenario]:
        sides = [side for side in duel.sides if self.times.recipe(side).serve]
        extent: Extent = "ladder" if self.plan.sweep.search.full_ladder else "round"
        for number in range(duel.rounds if sides else 0):
            charges = []
            for side in sides:
                seconds = self._start_s(side, case) + self._measuring_s(side, extent, case)
                seconds += assumed_times.PREPARING_S * self._factor("other", side, case)
                is_gated = duel.has_gate and not number and side is sides[0]
                seconds += self._gate_s(side, case) if is_gated else 0
                charges.append(self._charge(side, "confirmation", seconds))
            yield Scenario(charges, rounds=1)
