"""A run's trials as rows, with their scores under a goal."""

from collections.abc import Sequence
from dataclasses import dataclass

from enginesweep.core.config.goal import Goal
from enginesweep.core.config.space import Candidate
from enginesweep.core.hardware import Hardware
from enginesweep.core.records.run import Plan, Trial
from enginesweep.core.result_rows import Price, Role, Row, Setup
from enginesweep.selection.ranking import ScoredTrial, rank
from enginesweep.steps.compare import pricing
from enginesweep.store.runs import Run


@dataclass(frozen=True)
class RunRows:
    rows: list[Row]
    scored_trials: dict[Setup, ScoredTrial]

    def mark(self, live: Candidate | None, role: Role) -> None:
        for setup, scored in self.scored_trials.items():
            if live and live.key == scored.trial.candidate.key:
                setup.role = role


def _rows(plan: Plan, setup: Setup, trial: Trial) -> list[Row]:
    """Returns a row for each level, or one without figures if the trial measured nothing."""
    fault = None if trial.status == "ok" else f"{trial.status}: {trial.reason or 'not served here'}"
    workloads = {workload.name: workload for workload in plan.sweep.workloads}
    rows = []
    for measurement in trial.measurements:
        workload = workloads[measurement.workload]
        stated = workload.input_tokens.mean if workload.input_tokens else None
        rows.append(
            Row(
                setup,
                measurement.metrics,
                measurement.concurrency,
                measurement.request_rate,
                stated or measurement.input_tokens_mean,
                workload.output_tokens.mean,
                measurement.requests,
                doubt=fault or "; ".join(measurement.doubts) or None,
            )
        )
    return rows or [Row(setup, {}, doubt=fault or "nothing was measured")]


def of_run(
    run: Run, source: str, goal: Goal, prices: Sequence[tuple[Hardware, str | None]] = ()
) -> RunRows:
    """Returns a run's rows. `prices` replaces each space's planned hardware and price basis."""
    plan = run.plan

    def price(trial: Trial) -> Price | None:
        space = trial.candidate.space
        hardware, basis = prices[space] if prices else (plan.hardware[space], None)
        return pricing.price_of(hardware, pricing.measured_devices(trial), basis)

    def repriced(trial: Trial) -> Trial:
        levels = tuple(pricing.repriced(level, price(trial)) for level in trial.measurements)
        return trial.model_copy(update={"measurements": levels})

    trials, repeats = run.all_trials(), [*run.earlier_repeats(), *run.repeats()]
    if goal != plan.sweep.goal:  # A round has only the levels that decided under the run's own.
        repeats = [again for again in repeats if not again.cut_short]
    if prices:
        trials, repeats = list(map(repriced, trials)), list(map(repriced, repeats))
    rows, scored_trials = [], {}
    for scored in rank(trials, plan.sweep.model_copy(update={"goal": goal}), repeats):
        trial = scored.trial
        setup = Setup(
            source=source,
            origin="measured",
            model=plan.model.id,
            label=trial.label,
            backend=trial.candidate.backend,
            hardware=trial.candidate.hardware,
            options=trial.candidate.options,
            measured_by=next((m.measured_by for m in trial.measurements), "nothing"),
            devices=pricing.measured_devices(trial),
            price=price(trial),
            is_cut_short=bool(trial.cut_short),
            stopped_normally=trial.stopped_normally,
            version=trial.version,
        )
        scored_trials[setup] = scored
        rows += _rows(plan, setup, trial)
    return RunRows(rows, scored_trials)
