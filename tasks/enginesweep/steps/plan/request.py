"""A sweep that is to be planned, whether or not it comes from a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.digest import digest, file_sha256
from enginesweep.core.errors import BadInput, Problem
from enginesweep.formats.document import DataDocument, Document
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.steps.traffic.task import file_of

Origin = Literal["command_line", "scheduler"]
_HASHED_BYTES = 64 << 20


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
    budget_of_trigger: tuple[str, ...] = ()
    """The keys of `search` whose values in `written` are a trigger's."""
    is_triggered: bool = True
    """Whether a scheduler's run has its model from a trigger, and not from a DAG's own code."""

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

    @contextmanager
    def blaming(self, *place: str | int) -> Iterator[None]:
        """Turns a Problem in the block into BadInput that names its place in the sweep.

        The file is not blamed for a budget that came with the request.
        """
        given = [*self.budget_of_trigger, *(["max_trials"] if self.max_trials else [])]
        source = self.source or DataDocument(Path(), self.written.model_dump(mode="json"))
        with source.blaming(*place):
            try:
                yield
            except Problem as problem:
                for key in (key for key in given if (*place, *problem.place) == ("search", key)):
                    by_trigger = self.origin == "scheduler" and self.is_triggered
                    whose = "The trigger's" if by_trigger else "This run's"
                    raise BadInput(f"{whose} {key}: {problem}") from None
                raise

    def fingerprint(self) -> str:
        """Changes with the sweep, and with the files of its workloads."""
        files: list[object] = []
        for index, workload in enumerate(self.written.workloads):
            for key in ("prompts", "trace", "text"):
                if getattr(workload, key) is not None:
                    with self.blaming("workloads", index):
                        path = file_of(workload, key, self.folder)
                    # A trace may be too long to read for this alone.
                    size, changed_ns = (status := path.stat()).st_size, status.st_mtime_ns
                    files.append(file_sha256(path) if size < _HASHED_BYTES else (size, changed_ns))
        return digest(self.sweep.model_dump(mode="json"), str(self.folder), files)
