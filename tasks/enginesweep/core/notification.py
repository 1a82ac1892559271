"""What a notification says."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from enginesweep.core.records.decisions import Outcome, Regression

WEBHOOK_VARIABLE = "ENGINESWEEP_WEBHOOK_URL"

Status = Literal["promoted", "kept", "awaiting_approval", "broken"]

_STATUS: dict[str, Status] = {"promoted": "promoted", "proposed": "awaiting_approval"}
_HEADLINES = {
    "promoted": "has a new champion",
    "kept": "is unchanged",
    "awaiting_approval": "has a proposal that awaits approval",
    "broken": "is BROKEN",
}


@dataclass(frozen=True)
class Notice:
    status: Status
    sweep: str
    reason: str
    run: str | None = None
    model: str | None = None
    commit: str | None = None
    decision: str | None = None
    url: str | None = None
    """The run's page in Airflow."""
    pull_request: str | None = None
    """The address of the one that it is about. The JSON has this key only then."""
    regression: Regression | None = None
    """Likewise."""

    @property
    def text(self) -> str:
        applies = f"'enginesweep promote {self.sweep}' applies it."
        words = [f"enginesweep: {self.sweep} {_HEADLINES[self.status]}.", self.reason]
        if self.regression:
            lead = f"enginesweep: {self.sweep} has a REGRESSION. {self.regression.text}"
            words[0] = (
                lead if self.status == "kept" else f"{lead} The sweep {_HEADLINES[self.status]}."
            )
        is_applied_by_command = self.status == "awaiting_approval" and not self.pull_request
        words += [applies if is_applied_by_command else "", self.url or ""]
        return " ".join(filter(None, words))

    def is_among(self, statuses: Collection[str]) -> bool:
        """Tells whether a notifier wants it. A regression also goes to those of `broken`."""
        return self.status in statuses or (self.regression is not None and "broken" in statuses)

    def as_json(self) -> dict[str, Any]:
        """Returns its fields and `text`, which Slack, Mattermost and Google Chat show."""
        regression = self.regression and self.regression.model_dump(mode="json")
        fields = vars(self) | {"regression": regression, "text": self.text}
        return {k: v for k, v in fields.items() if v or k not in ("pull_request", "regression")}


def status_of(outcome: Outcome) -> Status:
    return "broken" if outcome.failed else _STATUS.get(outcome.decision, "kept")
