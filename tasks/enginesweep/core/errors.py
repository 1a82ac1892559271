"""Every error that enginesweep raises on purpose. Anything else is a programming error."""

import difflib
import unicodedata
from collections.abc import Iterable
from typing import Literal

KeyPath = tuple[str | int, ...]
"""A path into a sweep file, such as ("spaces", 0, "options", "threads")."""

FailureKind = Literal["out_of_memory", "invalid", "crashed", "timed_out", "unavailable"]


class EnginesweepError(Exception):
    """The root. Its message is meant for the user, without a traceback."""


class BadInput(EnginesweepError):
    """The user must change something; trying again cannot help."""


class Problem(BadInput, ValueError):
    """Bad input at a place in the sweep file. Whoever holds the file adds its name and line.

    It is a ValueError so that pydantic validators can raise it.
    """

    def __init__(self, text: str, place: KeyPath = ()) -> None:
        super().__init__(text)
        self.place = place


class Unavailable(EnginesweepError):
    """The Hub, a toolchain or a device is out of reach. It says nothing about a candidate."""


class TrialFailure(EnginesweepError):
    """A candidate could not be built or served."""

    def __init__(self, kind: FailureKind, message: str, log_tail: str = "") -> None:
        super().__init__(message)
        self.kind: FailureKind = kind
        self.log_tail = log_tail


class PromotionError(EnginesweepError):
    """A promotion did not happen, and the server configs are as they were."""


class Interrupted(KeyboardInterrupt):
    """A signal has stopped the work."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped.")
        self.exit_status = 128 + signal_number


def name_of_character(character: str) -> str:
    name = unicodedata.name(character, "character").lower()
    return f"U+{ord(character):04X} ({name})"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Returns the choice that a misspelt word stands for, if one is near enough."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    plain = unicodedata.normalize("NFKC", word).strip().lower()
    near = difflib.get_close_matches(plain, by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[near[0]] if near else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns the remedy for an unknown name: the nearest known one, or else all of them."""
    known = list(choices)
    if (near := nearest(word, known)) is None:
        return f"Use one of: {', '.join(known)}." if known else "Remove it."
    # The two may look the same, as with a Cyrillic letter or a space of no width.
    odd = next((c for c in word if not c.isascii() and c not in near), None)
    return f"Did you mean '{near}'?" + (f" It has {name_of_character(odd)}." if odd else "")
