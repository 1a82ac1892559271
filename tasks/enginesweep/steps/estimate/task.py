"""Simulates a run three times, as a short, an expected and a long one, and prices each."""

from collections.abc import Iterator

from enginesweep.core import device_time
from enginesweep.core.device_time import Cost
from enginesweep.core.plural import counted
from enginesweep.core.records.run import Plan
from enginesweep.report.estimate import Estimate, Scenario
from enginesweep.selection.paired_test import ASSURED_ROUNDS
from enginesweep.steps.estimate import trial_times
from enginesweep.steps.estimate.likely_run import Case, LikelyRun
from enginesweep.steps.estimate.pricing import Pricing, instances


def _plus(cost: Cost, *steps: Scenario) -> Cost:
    return device_time.total([cost, *(charge.cost for step in steps for charge in step.charges)])


def _is_spent(plan: Plan, cost: Cost) -> bool:
    search = plan.sweep.search
    limits = (cost.device_hours, search.max_device_hours), (cost.usd or 0, search.max_usd)
    return any(limit and spent >= limit for spent, limit in limits)


def simulate(pricing: Pricing, case: Case) -> tuple[Scenario, bool]:
    """Returns the run, and whether a budget ends its search."""
    plan, likely, built = pricing.plan, pricing.likely, set[str]()
    wanted, steps, cost = likely.trials[case], list[Scenario](), Cost()
    set_aside = list(pricing.rounds(likely.duel(wanted, case), case))[:ASSURED_ROUNDS]
    for candidate in wanted:
        results = len(steps) + len(likely.reused)
        # Rounds are set aside once something leads what is live, which is measured in any case.
        may_end = steps and candidate != plan.incumbent
        if may_end and _is_spent(plan, _plus(cost, *set_aside) if results > 1 else cost):
            break
        steps.append(pricing.trial(candidate, results, built, case))
        cost = _plus(cost, steps[-1])
    tried = wanted[: len(steps)]
    for number, played in enumerate(pricing.rounds(likely.duel(tried, case), case), 1):
        if number > ASSURED_ROUNDS and _is_spent(plan, cost):
            break
        steps.append(played)
        cost = _plus(cost, played)
    return Scenario.of(steps), len(tried) < len(wanted)


def _notes(pricing: Pricing, is_cut: bool) -> Iterator[str]:
    plan, sweep, count = pricing.plan, pricing.plan.sweep, pricing.corrections.trials
    likely = pricing.likely.trials[Case.EXPECTED]
    untimed = [c for c in likely if not pricing.corrections.of("measuring", c)]
    untimed = [candidate for candidate in untimed if pricing.times.recipe(candidate).serve]
    if count:
        yield (
            f"Corrected by {counted(count, 'earlier trial')}. It takes the toolchain and "
            "the devices to be as they were then."
        )
    else:
        yield "The times of builds and starts are assumed. The first run corrects them."
    if count and untimed:
        names = ", ".join(dict.fromkeys(f"{c.backend} on {c.hardware}" for c in untimed))
        yield f"No run has measured {names}, so some of those times are assumed."
    if untimed and not plan.model.shape:
        size = f"{pricing.times.weights_gb:.2g} GB of weights"
        yield f"The model's shape is unknown, so its speed is a guess for {size}."
    unknown = [
        c.hardware for c in untimed if not trial_times.has_data_sheet(plan.hardware[c.space])
    ]
    for name in dict.fromkeys(unknown):
        yield f"The hardware '{name}' has no data sheet, so its speed is a guess."
    for name in dict.fromkeys(own.name for own in instances(plan) if not own.usd_per_hour):
        yield f"The hardware '{name}' has no price. Set the space's 'usd_per_hour' for dollars."
    if untimed and sweep.quality and sweep.quality.evaluator:
        yield "It leaves out the time of 'quality.evaluator', which no run has timed."
    if is_cut:
        yield "The budget is likely to end the search."


def pricing_of(likely: LikelyRun) -> Pricing:
    """Returns the prices of every candidate that the run may measure."""
    wanted = [*likely.listed[:1], *(one for own in likely.trials.values() for one in own)]
    wanted += [trial.candidate for trial in likely.reused]
    wanted += filter(None, [likely.plan.incumbent])
    return Pricing(likely, list({candidate.key: candidate for candidate in wanted}.values()))


def estimate(likely: LikelyRun) -> Estimate:
    plan, pricing = likely.plan, pricing_of(likely)
    expected, is_cut = simulate(pricing, Case.EXPECTED)
    (low, _), (high, _) = simulate(pricing, Case.LOW), simulate(pricing, Case.HIGH)
    again = {candidate.key for candidate in likely.trials[Case.EXPECTED][: expected.trials]}
    return Estimate(
        expected,
        low,
        high,
        instances=list(dict.fromkeys(instances(plan))),
        workloads=plan.sweep.workloads,
        reused_trials=sum(trial.candidate.key not in again for trial in likely.reused),
        earlier_trials=pricing.corrections.trials,
        notes=list(_notes(pricing, is_cut)),
    )
