"""The record of a pull request."""

from datetime import datetime
from typing import Literal

from enginesweep.core.config.git import Git
from enginesweep.core.records.base import Record
from enginesweep.core.records.decisions import Promotion

State = Literal["pushing", "open", "closing", "withdrawn", "rejected", "merged"]


class PullRequest(Record):
    """One step in the life of a pull request. The last step has its whole present state."""

    serial: int
    """Counts the sweep's requests."""
    state: State
    """`pushing` and `closing` are intents, which are stored before the forge is touched."""
    git: Git
    branch: str
    entry: Promotion
    """What the ledger gets if the request is merged."""
    title: str
    text: str
    parent: str
    commit: str
    """It follows from `parent`, the entry and the title, so that any host can make it again."""
    begun_at: datetime
    number: int | None = None
    """The forge's, once it has one."""
    url: str | None = None
    ending: str = ""
    """How and why it ended."""

    @property
    def is_active(self) -> bool:
        return self.state in ("pushing", "open", "closing")

    @property
    def name(self) -> str:
        return self.url or f"The pull request of the branch {self.branch}"
