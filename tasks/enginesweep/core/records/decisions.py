"""The records of what a run decided, and of the ledger."""

import os
import re
from datetime import datetime
from typing import Literal

from pydantic import Field

from enginesweep.core.model import Model
from enginesweep.core.records.base import Part, Record, now
from enginesweep.core.records.run import Plan, Trial


class RoundsSoFar(Part):
    """The rounds that a challenger has played against one champion, over all runs."""

    log_gains: tuple[float, ...]
    noise: float
    """Between starts, as the standard deviation of the log of a score."""
    is_open: bool
    """Whether more rounds may yet show a gain."""
    pair: str = ""
    """A digest of the two candidates and of all else that the rounds depend on."""
    trials_started_at: tuple[datetime, ...] = ()
    """Those of the two when they last played, by which a newer trial is told."""
    max_rounds: int = 0
    """The setting then. Whoever raises it wants a closed pair to play again."""
    since: datetime = Field(default_factory=now)


class Selection(Record):
    """What the trials of a run call for."""

    verdict: Literal["confirm", "promote", "propose", "keep", "no_winner"]
    """`confirm` is not final. `propose` is a change that a person must approve, in every mode."""
    reason: str
    winner: int | None = None
    rival: int | None = None
    """The trial of what is live, which the winner is to be confirmed against."""
    trials: tuple[int, ...] = ()
    """The trials that had ended, and so take part."""
    gain: float | None = None
    earlier: dict[int, RoundsSoFar] = {}
    """By the challenger's number. They are kept here so that later runs change no verdict."""


class Round(Record):
    """A challenger and its rival, each measured once more."""

    challenger: Trial
    rival: Trial | None
    """None if it runs on other hardware. Its trial's score then stands in. Also None if the
    challenger went first and had already lost."""


class Confirmation(Record):
    result: Literal["wins", "loses", "unopposed"]
    why: str
    gain: float | None = None
    run: str | None = None
    """The earlier run whose rounds these are. They can repeat a proposal, and promote nothing."""
    so_far: RoundsSoFar | None = None
    """What later runs add their rounds to."""


class FileChange(Part):
    path: str
    before: bytes | None
    after: bytes | None
    """None, on either side, means that there is no file."""


class EndpointChange(Part):
    """A hosted endpoint's move from one of its provider's configs to another."""

    server: int
    """The server's position in the sweep."""
    before: str
    after: str


class Placement(Part):
    """An engine or a tokenizer, where a server reads it."""

    folder: str
    seen_as: str
    """The folder as the config names it."""
    files: dict[str, str]
    """The SHA-256 of each."""
    is_copy: bool
    """False for an engine that is read where it lies in the store."""
    is_engine: bool = True


class Difference(Part):
    """A condition that was not the same for two measurements of what is live."""

    what: Literal[
        "toolchain", "driver", "device", "model", "traffic", "settings", "engine", "price", "goal"
    ]
    before: str | None = None
    after: str | None = None
    """Both are None where only the fact of a change is known."""


class Regression(Part):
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
    """A figure that is worse by up to this share would have been put down to chance."""
    earlier_run: str
    """The last that measured it as it was."""
    changed: tuple[Difference, ...]
    problem: str | None = None
    """How it fails now, or which limit it breaks."""
    text: str = ""
    """All of this, in sentences."""


class Outcome(Record):
    """How a run ended. A run without one is unfinished."""

    decision: Literal["promoted", "proposed", "kept", "no_winner"]
    reason: str
    winner: int | None = None
    gain: float | None = None
    diff: str = ""
    files: dict[str, str | None] = {}
    """The SHA-256 of each server config when the decision was made; None if it did not exist."""
    endpoints: dict[int, str] = {}
    """Likewise the provider's config of each hosted server, by its position."""
    notes: tuple[str, ...] = ()
    error: str | None = None
    """Why a promotion that was due did not happen."""
    pull_request: str | None = None
    """The address of the one that has the winner."""
    forge_failed: bool = False
    """Whether the error kept the decision from the forge, so that it is to be tried again."""
    regression: Regression | None = None

    @property
    def failed(self) -> bool:
        return self.decision == "no_winner" or self.error is not None


class Promotion(Record):
    """A ledger entry: the intent to replace the champion, with all that is needed to undo it."""

    number: int
    run: str
    host: str
    model: Model
    space_key: str
    space_name: str | None
    trial: Trial
    reason: str
    files: tuple[FileChange, ...]
    undoes: int | None = None
    """For a rollback, the entry that it undoes. The run, model and trial are then that entry's."""
    endpoints: tuple[EndpointChange, ...] = ()
    placed: tuple[Placement, ...] = ()
    """What the configs point at afterwards. For a rollback, that is the earlier champion's."""
    expected: dict[str, str] = {}
    """By address, the text that a server's `expect` page must have afterwards."""
    plan: Plan | None = None
    """Its run's, so that a rollback needs no other record. None in format 1."""
    earlier_holds: tuple[int, ...] | None = None
    """The rollbacks before it whose holds stood, so that none is searched for. None in format 1."""
    pull_request: str | None = None
    """The address of the one whose merge this records. Its files are then the repository's."""
    approved_by: str | None = None
    """Read it as `approver`."""

    @property
    def approver(self) -> str | None:
        """Who let the promotion go live. None if it needed nobody, and for a rollback."""
        if self.approved_by or self.undoes:
            return None if self.undoes else self.approved_by
        # Entries from before that field have the name only at the end of their reason.
        found = re.search(r" (?:Approved|was merged)(?: by (.+))?\.$", self.reason)
        return (found[1] or "somebody") if found else None

    def change_of(self, path: str) -> FileChange | None:
        """Returns what it did to a file. Another host may mean a file of its own by that path."""
        real = os.path.realpath(path)
        return next((file for file in self.files if os.path.realpath(file.path) == real), None)


class Settlement(Record):
    """What became of a ledger entry."""

    state: Literal["committed", "aborted"]
    reason: str | None = None
    server_failed: bool = False
    """Whether a reload or a check was the cause, and not an interruption."""
    was_cut_off: bool = False
    """Whether its process died, and a later one undid it."""


class WatchVerdict(Record):
    """How production did after a promotion."""

    result: Literal["sound", "worse", "no_verdict"]
    reason: str
    figures: dict[str, float] = {}
    """What was compared, such as `ttft_before_ms` and `ttft_after_ms`."""


class ProductionSnapshot(Record):
    """What the servers had when a run began, as far as the host that planned it could see."""

    host: str
    files: dict[str, str | None]
    """The SHA-256 of each config; None if it was not there."""
    endpoints: dict[int, str] = {}


class Refusal(Record):
    """A person's no to a run's proposal."""

    by: str


class Withdrawal(Record):
    """A proposal has been taken from its approver, since one of its configs was edited."""

    path: str


class HoldLifted(Record):
    """Lifts the hold that a rollback put on its candidate."""


class Freeze(Record):
    frozen: bool
    reason: str | None = None
