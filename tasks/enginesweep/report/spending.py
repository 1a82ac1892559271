"""Where a run's device time went: for the report, the terminal and `run --json`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, get_args

from pydantic import ValidationError

from enginesweep import backends
from enginesweep.core import device_time
from enginesweep.core.device_time import PARTS, Cost, Part
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.run import Plan, Trial
from enginesweep.report.progress import figure
from enginesweep.store.runs import Run

Group = Literal["winner", "losers", "failures", "built"]
"""What became of a trial. One that was rejected is among the failures."""
GROUPS: tuple[Group, ...] = get_args(Group)
PART_NAMES: dict[Part, str] = {part: part.replace("_", " ") for part in PARTS}
PART_NAMES["other"] = "downloads and checks"


class Entry(NamedTuple):
    trial: int
    group: Group
    part: Part
    cost: Cost


@dataclass(frozen=True)
class Spending:
    entries: Sequence[Entry]
    is_priced: bool
    is_decided: bool
    is_timed: bool
    """False for records that do not tell the quality gate from the other checks."""

    def cost(self, part: Part | None = None, group: Group | None = None) -> Cost:
        own = (e.cost for e in self.entries if part in (None, e.part) and group in (None, e.group))
        return device_time.total(own, is_priced=self.is_priced)

    def trials(self, group: Group) -> int:
        return len({entry.trial for entry in self.entries if entry.group == group})

    def share(self, cost: Cost) -> float:
        return cost.device_hours / (self.cost().device_hours or 1)


def _devices(plan: Plan, trial: Trial) -> int:
    """Returns how many devices the trial took, by its backend or else by its figures.

    A stored run's plugin may be gone, or no longer know its options.
    """
    if trial.candidate.backend in backends.BACKENDS:
        with suppress(EnginesweepError, OSError, ValidationError):
            return backends.devices_of(plan, trial)
    for level in trial.measurements:
        if each := level.metrics.get("output_tokens_per_s_per_device"):
            return round((level.metrics.get("output_tokens_per_s") or each) / each)
    return 1


def of_run(run: Run) -> Spending:
    """Accounts for the run's own trials and rounds. A round belongs to the trial it repeats."""
    plan, outcome, trials, repeats = run.plan, run.outcome(), run.trials(), run.repeats()
    statuses = {trial.number: trial.status for trial in trials}

    def group_of(trial: Trial) -> Group:
        if outcome and trial.number == outcome.winner:
            return "winner"
        status = statuses.get(trial.number, "ok")
        return "losers" if status == "ok" else "built" if status == "built" else "failures"

    def entries(trial: Trial, spans: Sequence[tuple[Part, float]]) -> list[Entry]:
        hardware, devices = plan.hardware_of(trial.candidate, trial.device), _devices(plan, trial)
        costs = ((part, Cost.of(seconds, hardware, devices)) for part, seconds in spans)
        return [Entry(trial.number, group_of(trial), part, cost) for part, cost in costs]

    found = []
    for trial in trials:
        spans = device_time.activities(trial).items()
        found += entries(trial, [(device_time.part_of(what), s) for what, s in spans])
    for again in repeats:
        found += entries(again, [("confirmation", device_time.seconds(again))])
    used = {trial.candidate.space for trial in (*trials, *repeats)} or range(len(plan.hardware))
    return Spending(
        found,
        is_priced=all(plan.hardware[position].usd_per_hour for position in used),
        is_decided=outcome is not None,
        is_timed=all(trial.seconds or not trial.measurements for trial in trials),
    )


def as_json(spent: Spending) -> dict[str, Any]:
    def with_parts(group: Group | None) -> dict[str, Any]:
        parts = {part: asdict(spent.cost(part, group)) for part in PARTS}
        return asdict(spent.cost(group=group)) | {"parts": parts}

    by_result = {group: {"trials": spent.trials(group), **with_parts(group)} for group in GROUPS}
    return with_parts(None) | {"by_result": by_result}


def dollars(usd: float | None) -> str:
    if usd is None:
        return "-"
    return f"${usd:,.2f}" if usd >= 0.01 or not usd else "under $0.01"


def time_unit(device_hours: float) -> tuple[str, float]:
    """Returns the unit in which so much device time reads well, and how many make an hour."""
    return ("device-hours", 1) if device_hours >= 1 else ("device-minutes", 60)


def _headline(spent: Spending) -> str:
    cost = spent.cost()
    if not spent.entries:
        return "The run has taken no device time"
    unit, scale = time_unit(cost.device_hours)
    price = "" if cost.usd is None else f" ({dollars(cost.usd)})"
    return f"The run took {figure(cost.device_hours * scale)} {unit}{price}"


def summary(spent: Spending) -> str:
    shares = {name: spent.share(spent.cost(part)) for part, name in PART_NAMES.items()}
    parts = ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005)
    return f"{_headline(spent)}: {parts}." if parts else f"{_headline(spent)}."


def for_page(spent: Spending) -> dict[str, Any]:
    """Returns what spending.html shows."""
    unit, scale = time_unit(spent.cost().device_hours)
    names: dict[Group, str] = {"winner": "the winner", "built": "only built"}
    names["losers"] = "losers" if spent.is_decided else "measured"
    names["failures"] = "failed or rejected"

    def row(name: str, cost: Cost) -> dict[str, Any]:
        time = figure(cost.device_hours * scale)
        return {"name": name, "time": time, "usd": dollars(cost.usd), "share": spent.share(cost)}

    parts = [row(name, spent.cost(part)) for part, name in PART_NAMES.items()]
    groups = [
        row(names[group] + (f" ({count})" if group != "winner" else ""), spent.cost(group=group))
        for group in GROUPS
        if (count := spent.trials(group))
    ]
    tables = {"activity": [own for own in parts if own["share"]], "trials": groups}
    about = {"headline": _headline(spent), "unit": unit, "is_priced": spent.is_priced}
    return about | {"is_timed": spent.is_timed, "tables": tables if spent.entries else {}}
