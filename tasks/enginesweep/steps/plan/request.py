"""A sweep that is to be planned, whether or not it comes from a file."""

import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.digest import digest
from enginesweep.core.errors import Problem
from enginesweep.core.prompt import OwnPrompt
from enginesweep.formats import prompts_file
from enginesweep.formats.document import DataDocument, Document
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.host import settings

Origin = Literal["command_line", "scheduler"]


@dataclass(frozen=True)
class Request:
    """A sweep, and what the command line or a trigger has changed."""

    written: Sweep
    folder: Path
    """Where its relative paths start."""
    source: Document | None = None
    """Gives errors a file and a line."""
    model: str | None = None
    max_trials: int | None = None
    origin: Origin = "command_line"
    warnings: tuple[str, ...] = ()
    is_translated: bool = False
    """Whether it is from another tool's file."""
    has_siblings: bool = False
    """Whether it comes with further sweeps, for other models."""

    @classmethod
    def of_file(
        cls,
        file: SweepFile,
        model: str | None = None,
        max_trials: int | None = None,
        origin: Origin = "command_line",
    ) -> Self:
        about = file.warnings, file.kind != "sweep", file.has_siblings
        return cls(file.sweep, file.folder, file.source, model, max_trials, origin, *about)

    @property
    def sweep(self) -> Sweep:
        """The sweep to run."""
        return self.written.model_copy(update={"model": self.model or self.written.model})

    def blaming(self) -> AbstractContextManager[None]:
        """Turns a Problem in the block into BadInput that names its place in the sweep."""
        return (self.source or DataDocument(Path(), self.written.model_dump(mode="json"))).blaming()

    @functools.cached_property
    def own_prompts(self) -> dict[str | None, list[OwnPrompt]]:
        """The prompts of each workload that has a file. What is checked is what is stored."""
        found = {}
        for index, workload in enumerate(self.written.workloads):
            if workload.prompts is not None:
                path = settings.resolve(workload.prompts, self.folder)
                if not path.is_file():
                    problem = f"{path} does not exist. Paths start at the sweep file's folder."
                    with self.blaming():
                        raise Problem(problem, ("workloads", index, "prompts"))
                found[workload.name] = prompts_file.load(path)
        return found

    def fingerprint(self) -> str:
        prompts = [prompts_file.dump(own).decode() for own in self.own_prompts.values()]
        return digest(self.sweep.model_dump(mode="json"), str(self.folder), prompts)
