"""What a notification says."""

from dataclasses import asdict, dataclass
from typing import Literal

from enginesweep.core.records.decisions import Outcome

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

    @property
    def text(self) -> str:
        applies = f"'enginesweep promote {self.sweep}' applies it."
        words = [f"enginesweep: {self.sweep} {_HEADLINES[self.status]}.", self.reason]
        is_applied_by_command = self.status == "awaiting_approval" and not self.pull_request
        words += [applies if is_applied_by_command else "", self.url or ""]
        return " ".join(filter(None, words))

    def as_json(self) -> dict[str, str | None]:
        """Returns its fields and `text`, which Slack, Mattermost and Google Chat show."""
        fields = {k: v for k, v in asdict(self).items() if v or k != "pull_request"}
        return fields | {"text": self.text}


def status_of(outcome: Outcome) -> Status:
    return "broken" if outcome.failed else _STATUS.get(outcome.decision, "kept")
