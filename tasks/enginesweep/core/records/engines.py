"""The records of engines, and of workers' claims on builds and turns."""

from enginesweep.core.config.space import Options
from enginesweep.core.records.base import Part, Record


class EngineFile(Part):
    name: str
    size_bytes: int
    sha256: str
    modified_ns: int
    executable: bool = False


class Engine(Record):
    """The manifest of a finished build. It is published last, so an engine is whole or absent."""

    key: str
    attempt: int
    inputs: dict[str, object]
    """What the key is a digest of."""
    files: tuple[EngineFile, ...]
    empty_folders: tuple[str, ...] = ()
    """Which a copy must have too, such as a Triton model's version folder."""
    build_s: float
    facts: Options = {}
    """What the build found out, such as its peak memory or a cache hit. Names carry units."""

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)

    @property
    def digests(self) -> dict[str, str]:
        return {file.name: file.sha256 for file in self.files}


class Claim(Record):
    """A worker's claim on one attempt, such as to build an engine."""

    host: str
    owner: str
    runtime: str | None = None
    """Stands for the runtime folder in which the owner can be looked up."""


class Retirement(Record):
    """An engine's files are gone, or not to be trusted."""

    reason: str
