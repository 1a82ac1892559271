"""What a reader of another tool's file promises: it translates the file into native sweeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from enginesweep.core.errors import KeyPath
from enginesweep.formats.document import Document


@dataclass(frozen=True)
class Translation:
    data: dict[str, Any]
    """What a native sweep file would say. It is stored, so it holds no secret."""
    warnings: tuple[str, ...] = ()
    places: Mapping[KeyPath, KeyPath] = field(default_factory=dict)
    """Where parts of `data` stand in the file, so that later errors name the right line."""


class Reader(Protocol):
    """A module with these names. Like all that reads a sweep, it touches no network."""

    def recognises(self, data: Any) -> bool:
        """Tells whether the file is meant to be of this kind, even if it is not valid."""

    def translate(self, source: Document, name: str) -> list[Translation]:
        """Returns one sweep for each model, named after `name`. Raises BadInput."""
