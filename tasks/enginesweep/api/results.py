"""The results of the public Python functions: the items of the commands' JSON, with types.

Each is made from that JSON. So a key that the JSON gains is an attribute at once, and has a type
once it is a field here.
"""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

Decision = Literal["promoted", "proposed", "kept", "no_winner"]


class Result(BaseModel):
    """An object of the JSON. Each key is an attribute, and also works as `result["key"]`."""

    model_config = ConfigDict(extra="allow", frozen=True)

    @classmethod
    def of_json(cls, item: dict[str, Any]) -> Self:
        return cls.model_validate_json(to_json(item, inf_nan_mode="null"))

    def as_json(self) -> dict[str, Any]:
        """Returns it as plain data, as the command prints it with `--json`."""
        return self.model_dump(mode="json", exclude_unset=True)

    def __getitem__(self, key: str) -> Any:
        return dict(self)[key]

    def __getattr__(self, key: str) -> Any:
        """As pydantic's own, which type checkers cannot see."""
        return super().__getattr__(key)  # type: ignore[misc]


class Candidate(Result):
    backend: str
    hardware: str
    options: dict[str, Any]


class PlannedCandidate(Candidate):
    queue: str
    commands: list[list[str]]
    within_budget: bool


class ExcludedCandidate(Candidate):
    reason: str


class Cost(Result):
    device_hours: float
    usd: float | None
    """None if some of the hardware has no price."""


class CostRange(Cost):
    """An expected cost, and how far a run may be from it."""

    low: Cost
    high: Cost


class InstanceCost(CostRange):
    name: str
    accelerator: str | None
    devices: int
    usd_per_hour: float | None
    whole_machine_usd: float | None


class Estimate(CostRange):
    """What a run is predicted to cost."""

    predicted: bool
    whole_machine_usd: float | None
    """The bill if the rest of each machine stands idle during the trials."""
    trials: int
    builds: int
    rounds: int
    reused_trials: int
    earlier_trials: int
    """How many measured trials have corrected it."""
    parts: dict[str, CostRange]
    instances: list[InstanceCost]
    workloads: list[dict[str, Any]]
    notes: list[str]


class PlanResult(Result):
    """What `enginesweep plan` says of one sweep."""

    name: str
    model: str
    commit: str | None = None
    total: int
    """The candidates of all spaces."""
    trials: int = 0
    """How many of them a run tries, at most."""
    estimate: Estimate | None
    """None only with an `error`."""
    candidates: list[PlannedCandidate]
    excluded: list[ExcludedCandidate]
    warnings: list[str]
    error: str | None = None
    """Why this model of a file with several cannot be planned."""


class Measurement(Result):
    """One load level. Each metric is an attribute, such as `ttft_p95_ms`."""

    workload: str
    concurrency: int | None
    request_rate: float | None


class Trial(Candidate):
    number: int
    label: str
    status: Literal["ok", "built", "rejected", "failed"]
    reason: str | None
    score: float | None
    cut_short: str | None
    """Why it ended before it had measured every load level."""
    measurements: list[Measurement]


class CostByPart(Cost):
    parts: dict[str, Cost]


class CostOfTrials(CostByPart):
    trials: int


class DeviceTime(CostByPart):
    """What a run has cost."""

    by_result: dict[str, CostOfTrials]
    """For `winner`, `losers`, `failures` and `built`."""


class Difference(Result):
    """A condition that has changed, such as the `toolchain`. Some have no values to show."""

    what: str
    before: str | None
    after: str | None


class Regression(Result):
    """What is live has become worse than it was in earlier runs, by more than the noise."""

    label: str
    role: Literal["champion", "baseline"]
    metric: str
    before: float
    after: float | None
    """None if it no longer gives a figure."""
    change: float | None
    """`after` over `before`, less one."""
    noise: float
    earlier_run: str
    changed: list[Difference]
    problem: str | None
    text: str


class RunResult(Result):
    """What `enginesweep run` says of one sweep."""

    name: str
    model: str
    commit: str | None = None
    run: str | None = None
    decision: Decision
    reason: str = ""
    gain: float | None = None
    winner: Trial | None
    trials: list[Trial]
    reused_trials: list[Trial] = []
    regression: Regression | None = None
    device_time: DeviceTime | None = None
    """None only for a model that did not run."""
    diff: str = ""
    notes: list[str] = []
    pull_request: str | None = None
    report: str | None = None
    """Where the HTML report is."""
    warnings: list[str]
    error: str | None = None
    """Why a promotion or an upload that was due did not happen, or why this model did not run."""


class Champion(Candidate):
    model: str
    commit: str | None
    run: str
    reason: str
    approved_by: str | None
    """None if it was promoted automatically."""
    toolchain: str | None
    version: str | None
    driver: str | None


class LastRun(Result):
    run: str
    created_at: datetime
    decision: Decision
    reason: str
    error: str | None
    state: str | None = None
    """What has become of the decision, such as `rejected` or `rolled_back`."""
    since_then: str | None = None


class Figures(Result):
    """The latest measurements of what is live."""

    label: str
    metrics: dict[str, float]
    meets_limits: bool
    is_reused: bool
    version: str | None
    measured_at: datetime | None


class Gain(Result):
    """The champion against the baseline."""

    baseline: str
    measured_at: datetime
    metric: str
    baseline_score: float
    score: float
    gain: float
    """0.25 for 25% more tokens a second, or a dollar."""
    baseline_meets_limits: bool
    saving: float | None
    """The share of the cost of a token that is saved. None without prices."""
    usd_per_month: float | None
    """The saving on the traffic that keeps one replica of the baseline busy."""


class Tuning(Result):
    """What all runs of a sweep have cost."""

    runs: int
    device_hours: float
    usd: float | None
    unpriced_device_hours: float
    """Those that `usd` leaves out."""
    uncounted_runs: int


class OpenRegression(Regression):
    run: str
    """The one that found it."""


class TrendPoint(Result):
    """The engine that a run left live."""

    run: str
    time: datetime
    label: str
    score: float
    meets_limits: bool
    is_reused: bool
    version: str | None
    has_regression: bool
    promoted: bool
    rolled_back: bool


class StatusResult(Result):
    """What `enginesweep status` says of one sweep."""

    name: str
    champion: Champion | None
    since: datetime | None
    last_run: LastRun | None
    proposal_open: bool
    proposal: str | None
    """The candidate of the open one."""
    metric: str | None
    """That of the scores."""
    measured: Figures | None
    against_baseline: Gain | None
    tuning: Tuning
    regression: OpenRegression | None
    trend: list[TrendPoint]
    held: list[dict[str, Any]]
    """The options of the candidates that were rolled back, and may not win."""
    missed_run: datetime | None
    needs_repair: list[str]
