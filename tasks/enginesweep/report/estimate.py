"""What a run is predicted to cost, and how `plan` shows that."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from rich.console import Console
from rich.table import Table

from enginesweep.core import device_time
from enginesweep.core.config.workload import Workload
from enginesweep.core.device_time import PARTS, Cost, Part
from enginesweep.core.plural import counted
from enginesweep.report.spending import PART_NAMES, dollars, time_unit


@dataclass(frozen=True)
class Instance:
    name: str
    accelerator: str | None
    devices: int
    usd_per_hour: float | None


class Charge(NamedTuple):
    """Time that one replica's devices are taken for."""

    instance: Instance
    part: Part
    seconds: float
    cost: Cost
    whole_machine_usd: float | None
    """With the share of the machine that stands idle meanwhile."""


@dataclass(frozen=True)
class Scenario:
    """One way in which a run may go."""

    charges: Sequence[Charge] = ()
    trials: int = 0
    builds: int = 0
    rounds: int = 0

    @classmethod
    def of(cls, steps: Sequence[Self]) -> Self:
        """Returns the sum."""
        return cls(
            [charge for step in steps for charge in step.charges],
            trials=sum(step.trials for step in steps),
            builds=sum(step.builds for step in steps),
            rounds=sum(step.rounds for step in steps),
        )


class Range(NamedTuple):
    expected: Cost
    low: Cost
    high: Cost


@dataclass(frozen=True)
class Estimate:
    expected: Scenario
    low: Scenario
    high: Scenario
    instances: Sequence[Instance]
    workloads: Sequence[Workload]
    reused_trials: int
    earlier_trials: int
    """How many have corrected the assumed times."""
    notes: Sequence[str]

    def cost(self, part: Part | None = None, instance: Instance | None = None) -> Range:
        """Under a budget, quick trials may cost more than slow ones, so the ends are sorted."""
        priced = all(i.usd_per_hour for i in self.instances if instance in (None, i))

        def of(scenario: Scenario) -> Cost:
            own = (charge for charge in scenario.charges if part in (None, charge.part))
            costs = (charge.cost for charge in own if instance in (None, charge.instance))
            return device_time.total(costs, is_priced=priced)

        found = [of(self.expected), of(self.low), of(self.high)]
        hours, usd = sorted(c.device_hours for c in found), sorted(c.usd or 0 for c in found)
        low, high = (Cost(hours[end], usd[end] if priced else None) for end in (0, -1))
        return Range(found[0], low, high)

    def whole_machine_usd(self, instance: Instance | None = None) -> float | None:
        if self.cost(instance=instance).expected.usd is None:
            return None
        own = (charge for charge in self.expected.charges if instance in (None, charge.instance))
        return sum((charge.whole_machine_usd or 0 for charge in own), 0.0)


def total(estimates: Mapping[str, Estimate], left_out: Collection[str] = ()) -> Estimate:
    """Adds up the sweeps of one file. `left_out` names those that could not be planned."""
    each = estimates.values()
    notes = [f"It leaves out {name}, which cannot run." for name in left_out]
    unpriced = [name for name, one in estimates.items() if one.cost().expected.usd is None]
    notes += [f"The dollars are unknown, since {name} has no price." for name in unpriced]
    summed = Estimate(
        expected=Scenario.of([one.expected for one in each]),
        low=Scenario.of([one.low for one in each]),
        high=Scenario.of([one.high for one in each]),
        instances=list(dict.fromkeys(own for one in each for own in one.instances)),
        workloads=list({repr(own): own for one in each for own in one.workloads}.values()),
        reused_trials=sum(one.reused_trials for one in each),
        earlier_trials=sum(one.earlier_trials for one in each),
        notes=notes,
    )
    return summed if left_out or len(each) > 1 else replace(summed, notes=next(iter(each)).notes)


def _significant(value: float | None) -> float | None:
    return value and float(f"{value:.4g}")


def _range_as_json(costs: Range) -> dict[str, Any]:
    expected, low, high = ({k: _significant(v) for k, v in asdict(c).items()} for c in costs)
    return {**expected, "low": low, "high": high}


def _load(workload: Workload) -> str:
    if workload.is_auto:
        return "the highest load that holds"
    if workload.concurrency:
        return f"concurrency {', '.join(map(str, workload.concurrency))}"
    rates = ", ".join(f"{float(rate):.3g}" for rate in workload.request_rate or ())
    return f"{rates} requests a second"


def _workload_as_json(workload: Workload) -> dict[str, Any]:
    return {
        "name": workload.name,
        "input_tokens": workload.input_tokens and workload.input_tokens.mean,
        "output_tokens": workload.output_tokens.mean,
        "concurrency": workload.concurrency,
        "request_rate": workload.request_rate,
    }


def as_json(estimate: Estimate) -> dict[str, Any]:
    def counts(scenario: Scenario) -> dict[str, int]:
        return {"trials": scenario.trials, "builds": scenario.builds, "rounds": scenario.rounds}

    def instance(own: Instance) -> dict[str, Any]:
        whole = {"whole_machine_usd": _significant(estimate.whole_machine_usd(own))}
        return asdict(own) | _range_as_json(estimate.cost(instance=own)) | whole

    return {
        "predicted": True,
        **_range_as_json(estimate.cost()),
        "whole_machine_usd": _significant(estimate.whole_machine_usd()),
        **counts(estimate.expected),
        "reused_trials": estimate.reused_trials,
        "earlier_trials": estimate.earlier_trials,
        "parts": {part: _range_as_json(estimate.cost(part)) for part in PARTS},
        "instances": list(map(instance, estimate.instances)),
        "workloads": list(map(_workload_as_json, estimate.workloads)),
        "notes": list(estimate.notes),
    }


def _rough(value: float) -> str:
    """Two digits, as a prediction has no more."""
    value = float(f"{value:.2g}")
    return f"{value:,.0f}" if value >= 10 else f"{value:.3f}".rstrip("0").rstrip(".")


def _rough_dollars(usd: float | None) -> str:
    if usd is None or usd < 9.95:
        return dollars(usd and float(f"{usd:.2g}"))
    return f"${_rough(usd)}"


def _headline(costs: Range) -> str:
    hours, low, high = (_rough(cost.device_hours) for cost in costs)
    text = f"{hours} device-hours ({low} to {high})"
    if 0 < costs.high.device_hours < 1:
        minutes, low, high = (_rough(cost.device_hours * 60) for cost in costs)
        text = f"{hours} device-hours, or {minutes} device-minutes ({low} to {high})"
    usd, low, high = (_rough_dollars(cost.usd) for cost in costs)
    return text if costs.expected.usd is None else f"{text}, {usd} ({low} to {high})"


def _table(rows: Mapping[str, Range], whole: Range, console: Console) -> None:
    unit, scale = time_unit(whole.high.device_hours)
    has_prices = any(costs.expected.usd is not None for costs in rows.values())
    table = Table(box=None, pad_edge=False)
    table.add_column("", overflow="fold")
    for heading in (unit, "low", "high", *(["cost"] if has_prices else [])):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, costs in rows.items():
        price = [_rough_dollars(costs.expected.usd)] if has_prices else []
        table.add_row(name, *(_rough(cost.device_hours * scale) for cost in costs), *price)
    console.print(table, soft_wrap=False)


def _show_instances(estimate: Estimate, console: Console) -> None:
    for own in estimate.instances:
        facts = [f"{own.devices} x {own.accelerator}"] if own.accelerator else []
        facts.append(f"{dollars(own.usd_per_hour)} an hour" if own.usd_per_hour else "no price")
        console.print(f"Instance: {own.name} ({', '.join(facts)})")
    usd, whole = estimate.cost().expected.usd, estimate.whole_machine_usd()
    if usd and whole and whole > 1.05 * usd:
        console.print(
            "A trial pays for its share of the machine. If the rest stands idle, the bill is "
            f"about {_rough_dollars(whole)}."
        )


def show(estimate: Estimate, console: Console) -> None:
    whole, expected = estimate.cost(), estimate.expected
    console.print(f"\nCost, predicted and not measured: {_headline(whole)}", style="bold")
    parts = {name: estimate.cost(part) for part, name in PART_NAMES.items()}
    if parts := {name: costs for name, costs in parts.items() if costs.high.device_hours}:
        _table(parts, whole, console)
    _show_instances(estimate, console)
    for own in estimate.workloads:
        prompts = f"{own.input_tokens.mean:,} tokens" if own.input_tokens else "your prompts"
        lengths = f"{prompts} in and {own.output_tokens.mean:,} out"
        console.print(f"Workload {own.name}: {lengths}, at {_load(own)}")
    reused = estimate.reused_trials
    console.print(
        f"It expects {counted(expected.trials, 'trial')}, {counted(expected.builds, 'build')} and "
        f"{counted(expected.rounds, 'round')} of confirmation"
        + (f", and to reuse {counted(reused, 'result')}." if reused else ".")
    )
    for note in estimate.notes:
        console.print(note, style="dim")


def show_total(
    estimates: Mapping[str, Estimate], left_out: Collection[str], console: Console
) -> None:
    summed = total(estimates, left_out)
    headline = _headline(summed.cost())
    console.print(f"\nThe whole file, predicted and not measured: {headline}", style="bold")
    _table({name: one.cost() for name, one in estimates.items()}, summed.cost(), console)
    _show_instances(summed, console)
    for note in summed.notes:
        console.print(note, style="dim")
