"""Digests of other records. They are replaced, and made anew if they are lost."""

from datetime import datetime

from enginesweep.core.records.base import Part, Record


class Figures(Part):
    """What a run knew of one candidate."""

    candidate: str
    """Its key."""
    label: str
    metrics: dict[str, float]
    """Geometric means over its starts and the workloads, each at the level that counts."""
    meets_limits: bool = True
    """If not, the figures are those of its nearest miss."""
    is_reused: bool = False
    """Whether only earlier runs measured it."""
    version: str | None = None
    """Of its toolchain."""
    measured_at: datetime | None = None
    """The end of its last start, which is long before the run if it is reused."""


class Night(Part):
    """A finished run, as a trend needs it."""

    run: str
    time: datetime
    ended_at: datetime
    decision: str
    metric: str
    """The objective's."""
    terms: str
    """A digest of the goal and the workloads that it is scored by."""
    champion: int | None
    """The ledger entry that was live when it began."""
    ledger_head: int | None
    live: Figures | None
    """Of that champion, or else of the baseline."""
    best: Figures | None
    baseline: Figures | None
    has_regression: bool = False


class Change(Part):
    """A committed entry of the ledger."""

    number: int
    time: datetime
    run: str
    candidate: str
    label: str
    undoes: int | None
    approved_by: str | None


class Summary(Record):
    """What a sweep's status needs of all its runs, so that it reads none of the old ones."""

    spent: dict[str, tuple[float, float | None]] = {}
    """The device-hours and the dollars of each run that it has counted."""
    unfinished: tuple[str, ...] = ()
    """Those of them that had not ended, and may still grow."""
    nights: tuple[Night, ...] = ()
    """The latest, and older ones that the gain on the baseline rests on. Oldest first."""
    changes: tuple[Change, ...] = ()
    """Oldest first."""


class Published(Record):
    """What the reports, or an MLflow, have been told of the events after each run."""

    ledger_head: int | None = None
    stamps: dict[str, str] = {}
    """By run. One that is missing has been told of nothing."""
