"""The records of what a run takes over from earlier ones, and of why its search ended."""

from typing import Literal

from enginesweep.core.records.base import Part, Record
from enginesweep.core.records.decisions import RoundsSoFar
from enginesweep.core.records.run import Plan, Trial


class Rejection(Part):
    """A person's no to a run's proposal."""

    by: str
    candidate: str
    """Its key."""


class PastRun(Part):
    """What later runs need to know of a run."""

    id: str
    plan: Plan
    prompts: dict[str, str | None]
    """The digest of each workload's own prompts."""
    trials: tuple[Trial, ...]
    """Its own, but for those that many newer ones have replaced."""
    worked: tuple[tuple[int, str], ...]
    """The spaces in which a trial was `ok`, or `built`, each with that status."""
    repeats: tuple[Trial, ...]
    rejection: Rejection | None
    pairs: tuple[RoundsSoFar, ...] = ()
    """Of its confirmations, but for those that a newer run has added to."""


class History(Record):
    """A digest of a sweep's runs, newest first. Unlike other records, it is replaced."""

    written_by: str
    """The run whose own results it lacks."""
    runs: tuple[PastRun, ...]


class Reused(Part):
    """A trial of an earlier run whose result is still valid."""

    trial: Trial
    """With a number, a label and prices of this run. Its number is above those of the slots."""
    run: str
    number: int
    """Where it was measured, and where its artifacts are."""
    repeats: tuple[Trial, ...] = ()
    """Its measurements in the confirmation rounds of earlier runs."""
    second_look: bool = False
    """Whether it is old or may be a one-off, so that a spare slot measures it again."""


class Inheritance(Record):
    """What earlier runs found out about one space, as judged on a worker of this run."""

    reused: tuple[Reused, ...] = ()
    stale: tuple[Trial, ...] = ()
    """From another revision, toolchain or device. They guide the search, and are never ranked."""
    unsettled: tuple[Trial, ...] = ()
    """Failures that may not happen again. They are tried once more, after all that is new."""
    warnings: tuple[str, ...] = ()
    """About the damaged records that were left out."""


class Stop(Record):
    """Why the remaining slots of a queue skip."""

    queue: str
    kind: Literal["exhausted", "converged", "budget", "error"]
    reason: str
