"""What a backend is given, and what it promises.

A backend never imports its toolchain, and never starts a build or a server. It describes them as
argument lists, so that `plan` can show the very commands that a trial runs, and so that leases,
deadlines, engine reuse and logs work alike for all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from enginesweep.core.hardware import Device, Hardware
from enginesweep.core.model import Model
from enginesweep.core.prompt import Form
from enginesweep.core.records import Toolchain
from enginesweep.core.space import Options, Space
from enginesweep.host.children import Command


@dataclass(frozen=True)
class Job:
    """One candidate, with all that its commands depend on."""

    space: Space
    options: Options
    model: Model
    hardware: Hardware
    folder: Path
    """The sweep file's folder."""
    longest_request_tokens: int
    """The most input plus output tokens that a workload asks for."""


@dataclass(frozen=True)
class Places:
    """What is known only on the worker. `plan` shows the defaults."""

    toolchain: Toolchain | None = None
    model_dir: str = "{model_dir}"
    input_dir: str = "{input_dir}"
    """What the stage before has built."""
    engine_dir: str = "{engine_dir}"
    """For a stage, the empty folder to fill. For the server, what the last stage has built."""
    port: str = "{port}"
    served_name: str = "{served_name}"
    """A model name used only once. A server that lists it is ours, even inside a container."""


@dataclass(frozen=True)
class Stage:
    """One step of a build. Its result is stored, and shared by all candidates that need it."""

    name: str
    inputs: Mapping[str, object]
    """All that decides the result, beyond the model, toolchain, device and earlier stages."""
    command: Callable[[Places], Command]
    model_files: Sequence[str] = ()
    """What must be in `model_dir`. It is downloaded only if the stage really runs."""


@dataclass(frozen=True)
class Recipe:
    stages: Sequence[Stage]
    """Empty if the model's own files are the engine."""
    serve: Callable[[Places], Command]
    """Starts an OpenAI-compatible server on 127.0.0.1, which stays in the foreground."""
    settings: Options
    """The options with all defaults filled in. A promotion writes these."""
    devices: int
    """How many of the machine's devices one replica takes."""
    model_files: Sequence[str] = ()
    """What the server needs in `model_dir`."""
    forms: Sequence[Form] = ("ids", "text", "chat")


class Backend(Protocol):
    """A module with these names. All but `find_toolchain` work with no toolchain and no device."""

    @property
    def Settings(self) -> type[BaseModel]:
        """The keys that a space has beyond the common ones."""

    @property
    def Choices(self) -> type[BaseModel] | None:
        """The options, each with its type and default. None if users name their own."""

    def review_space(self, space: Space) -> list[str]:
        """Raises Problem for what the types cannot catch, and returns warnings. Reads no file."""

    def review_model(self, model: Model) -> None:
        """Raises Problem if no candidate could use this model."""

    def objection(self, job: Job) -> str | None:
        """Why the candidate is known to fail. Pure and quick: it is asked thousands of times."""

    def recipe(self, job: Job) -> Recipe:
        """For a candidate with no objection."""

    def reference(self, job: Job) -> Options:
        """The options with the truest output, the same for all candidates of the job's space."""

    def find_toolchain(self, job: Job, device: Device) -> tuple[Toolchain, list[str]]:
        """On the worker: finds or installs the programs, and returns them with any warnings."""
