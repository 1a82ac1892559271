"""The results of the public Python functions: the items of the commands' JSON, with types.

Each is made from that JSON. So a key that the JSON gains is an attribute at once, and the fields
here only give types to those that most callers need.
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


class PlanResult(Result):
    """What `enginesweep plan` says of one sweep."""

    name: str
    model: str
    commit: str | None = None
    total: int
    """The candidates of all spaces."""
    trials: int = 0
    """How many of them a run tries, at most."""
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
    measurements: list[Measurement]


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
    diff: str = ""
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


class LastRun(Result):
    run: str
    created_at: datetime
    decision: str
    reason: str


class StatusResult(Result):
    """What `enginesweep status` says of one sweep."""

    name: str
    champion: Champion | None
    since: datetime | None
    last_run: LastRun | None
    proposal_open: bool
    needs_repair: list[str]
