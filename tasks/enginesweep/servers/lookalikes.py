"""Names that a person would take for the same, and a server would not."""

import unicodedata
from collections.abc import Iterable

from enginesweep.core.errors import BadInput


def _outline(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in folded if c.isprintable() and c not in " _-")


def refuse_lookalike(name: str, present: Iterable[str]) -> None:
    """Raises BadInput if a present name resembles the new one, and so might stay in force."""
    outline = _outline(name)
    for lookalike in (other for other in present if _outline(other) == outline):
        raise BadInput(
            f"it has {lookalike!r} and no {name!r}, and to a server the two differ. Correct the "
            f"spelling, or add {name!r} yourself if both are meant."
        )
