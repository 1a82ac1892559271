"""How many replicas the peak of a workload's real traffic takes, now and with the winner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from enginesweep.core import capacity
from enginesweep.core.config.workload import Workload
from enginesweep.core.records.run import Plan
from enginesweep.selection.ranking import ScoredTrial
from enginesweep.selection.traffic import HOURS_PER_MONTH


@dataclass(frozen=True)
class Need:
    """Its figures are None if no load was measured that it takes within the limits."""

    label: str
    requests_per_s: float | None = None
    """Of one replica."""
    replicas: int | None = None
    usd_per_month: float | None = None
    """Of whole machines, all month. None too if the hardware has no price."""


@dataclass(frozen=True)
class Sizing:
    workload: str
    peak_requests_per_s: float
    headroom: float
    is_capacity: bool
    """If not, only stated loads were measured, and fewer replicas may do."""
    now: Need | None
    winner: Need | None


def _need(plan: Plan, workload: Workload, scored: ScoredTrial, wanted_per_s: float) -> Need:
    trial, goal = scored.trial, plan.sweep.goal
    own = [m for m in trial.measurements if m.workload == workload.name and trial.status == "ok"]
    if not (sustained := capacity.sustained(capacity.scoring(own, goal), goal)):
        return Need(trial.label)
    level = max(sustained, key=lambda m: m.request_rate or m.concurrency or 0)
    served = level.metrics["requests_per_s"] or 0
    # At a stated rate, the time in which the last replies end has lowered what it served.
    rate = served if level.is_auto else level.request_rate or served
    if scored.score and goal.objective == "capacity" and workload.is_auto:
        rate = scored.score if len(plan.sweep.workloads) == 1 else rate  # Over all its rounds.
    replicas = math.ceil(round(wanted_per_s / rate, 6))
    hardware = plan.hardware_of(trial.candidate, trial.device)
    tokens, each = (level.metrics[f"output_tokens_per_s{end}"] for end in ("", "_per_device"))
    share = hardware.usd_per_replica_hour(round(tokens / each)) if tokens and each else None
    if not share or not hardware.usd_per_hour:
        return Need(trial.label, rate, replicas)
    machine = max(share, hardware.usd_per_hour)
    machines = math.ceil(round(replicas * share / machine, 6))
    return Need(trial.label, rate, replicas, machines * machine * HOURS_PER_MONTH)


def sizings(plan: Plan, scored_trials: Sequence[ScoredTrial], winner: int | None) -> list[Sizing]:
    """Returns one for each workload that has a trace, or is shaped by Prometheus."""
    live = next((s for s in scored_trials if s.trial.candidate == plan.incumbent), None)
    best, found = next((s for s in scored_trials if s.trial.number == winner), None), []
    for workload in plan.sweep.workloads:
        if traffic := plan.traffic.get(name := str(workload.name)):
            peak, spare = traffic.whole.peak_requests_per_s, workload.headroom
            now, won = (
                _need(plan, workload, s, peak * (1 + spare)) if s else None for s in (live, best)
            )
            found.append(Sizing(name, peak, spare, workload.is_auto, now, won))
    return found
