"""Names that a person would take for the same, and a server would not."""

import unicodedata
from collections.abc import Iterable

from enginesweep.core.errors import BadInput


def _outline(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in folded if c.isprintable() and c not in " _-")


def refuse_twin(name: str, present: Iterable[str]) -> None:
    """Call it before adding a name. Beside its twin, it could leave the old value in force."""
    outline = _outline(name)
    for twin in (other for other in present if _outline(other) == outline):
        raise BadInput(
            f"it has {twin!r} and no {name!r}, and to a server the two differ. Correct the "
            f"spelling, or add {name!r} yourself if both are meant."
        )
