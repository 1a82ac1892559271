"""Device time, as the budgets, the report of a run and the estimate of a plan all count it.

A trial or a round takes the devices of one replica from its start to its end, except while it
waits for devices that another trial holds, and that count there. They cost the replica's share of
the machine's price.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self, get_args

from enginesweep.core.hardware import Hardware
from enginesweep.core.records.run import Trial

Activity = Literal["builds", "starts", "measuring", "quality_gate", "reference", "waiting", "other"]
"""What a trial is doing. `reference` is all that it takes to record the gate's reference."""
Part = Literal["builds", "starts", "measuring", "quality_gate", "confirmation", "other"]
"""What a run's time is divided into. `other` is downloads and the checks before a build."""
PARTS: tuple[Part, ...] = get_args(Part)


@dataclass(frozen=True)
class Cost:
    device_hours: float = 0
    usd: float | None = 0
    """None if some of the hardware has no price."""

    @classmethod
    def of(cls, seconds: float, hardware: Hardware, devices: int) -> Self:
        hours, price = seconds / 3600, hardware.usd_per_replica_hour(devices)
        return cls(hours * devices, hours * price if price else None)


def total(costs: Iterable[Cost], *, is_priced: bool = True) -> Cost:
    """Returns the sum. `is_priced` keeps an empty one from being $0 where no price is known."""
    costs = list(costs)
    prices = [cost.usd for cost in costs if cost.usd is not None]
    usd = sum(prices, 0.0) if is_priced and len(prices) == len(costs) else None
    return Cost(sum((cost.device_hours for cost in costs), 0.0), usd)


def seconds(trial: Trial) -> float:
    """Returns for how long the devices of a trial or a round count."""
    elapsed_s = (trial.created_at - trial.started_at).total_seconds()
    return max(elapsed_s - trial.seconds.get("waiting", 0), 0)


def activities(trial: Trial) -> dict[Activity, float]:
    """Divides `seconds(trial)`. In a record that was not timed, the gate is among `other`."""
    timed = trial.seconds or {
        "builds": trial.build_s,
        "starts": trial.start_s or 0,
        "measuring": sum(level.duration_s for level in trial.measurements),
    }
    found: dict[Activity, float] = {}
    left_s = seconds(trial)
    for activity in ("builds", "starts", "measuring", "quality_gate", "reference"):
        found[activity] = min(timed.get(activity, 0), left_s)
        left_s -= found[activity]
    return found | {"other": left_s}


def part_of(activity: Activity) -> Part:
    assert activity != "waiting", "It is no part of the device time."
    return "quality_gate" if activity == "reference" else activity


class Stopwatch:
    """Gives every moment to one activity: the innermost that is being timed."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._activity: Activity = "other"
        self._since_s = time.monotonic()

    def switch(self, activity: Activity) -> None:
        now_s = time.monotonic()
        self.seconds[self._activity] += now_s - self._since_s
        self._activity, self._since_s = activity, now_s

    @contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        outer = self._activity
        self.switch(activity)
        try:
            yield
        finally:
            self.switch(outer)
