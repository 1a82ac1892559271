"""What a launcher promises, and the launchers that other packages add."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from enginesweep.core.config.space import Space
from enginesweep.core.errors import FailureKind
from enginesweep.core.registry import Registry


@dataclass(frozen=True)
class JobStatus:
    has_ended: bool
    details: str
    """The provider's account of the job, for when it leaves no result."""
    queued_s: float = 0
    """For how long it has lacked hardware. 0 once it has some."""
    has_timed_out: bool = False
    is_stuck: bool = False
    """Whether it has not ended, and yet will do no more work. It is then terminated."""
    would_recur: bool = False
    """Whether another job would end, or get stuck, the same way. None is then tried."""
    failure: FailureKind = "unavailable"
    """What a trial is stored as if its job leaves no result, and that would recur."""


class Launcher(Protocol):
    """Submits, follows and ends jobs. Successive calls may come from different workers.

    Each method raises BadInput if the provider refuses, and Unavailable if a retry may help.
    """

    def find_or_submit(self, name: str, arguments: Sequence[str]) -> str:
        """Returns the id of the job of this name, which is submitted only if there is none."""

    def status(self, job_id: str) -> JobStatus:
        """Returns the job's status. A job that the provider has forgotten has ended."""

    def terminate(self, job_id: str, reason: str) -> None:
        """Asks for the end of a job that has not ended."""


@dataclass(frozen=True)
class LauncherKind:
    """A launcher from another package. Its name is the key of its section in a space."""

    Settings: type[BaseModel]
    """The keys of that section. They are stored with each run, so they hold no secret."""
    connect: Callable[[Any, Mapping[str, str]], Launcher]
    """Takes the `Settings`, and the environment variables that each job must be given."""
    queue: Callable[[Any], str] | None = None
    """Names the hardware that these `Settings` lead to. Default: any change is other hardware."""
    sees_local_files: bool = False
    """Whether its jobs can read a store or a model that lies in a folder of this host."""


LAUNCHER_KINDS = Registry(
    "launcher", "enginesweep.launchers", LauncherKind, {}, reserved=lambda: Space.model_fields
)
