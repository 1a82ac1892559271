"""Fills in a shell's variables as far as the text tells them. It runs nothing."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from enginesweep.core.errors import BadInput
from enginesweep.formats.deployments import screening
from enginesweep.formats.deployments.deployment import unknown, unknown_in

_MAX_CHARACTERS = 500_000
_IN_BRACES = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+"
_REFERENCE = (
    r"\$(?P<name>[A-Za-z_]\w*+|[\d@*])"
    rf"|\$\{{(?P<braced>{_IN_BRACES})\}}"
    r"|(?P<computed>\$\((?:[^()]|\([^()]*+\))*+\)?|`[^`]*+`?|\$[{'])"
)
_IN_TEXT = re.compile(rf"\\(?P<escaped>[$`\"\\]|\r?\n)|{_REFERENCE}")
_IN_WORD = re.compile(
    rf"""'(?P<single>[^']*+)'|"(?P<double>(?:\\.|\$\{{{_IN_BRACES}\}}|[^"\\])*+)"|"""
    rf"\\(?P<escaped>\r?\n|.)|{_REFERENCE}|(?P<plain>[^'\"\\$`]++|.)",
    re.DOTALL,
)
_BRACED = re.compile(r"(\w+|[@*])(\[[@*]\])?(?:(:?)([-=+?])(.*))?", re.DOTALL)
_NEXT_WORD = "\1"
"""Parts the items of an array, also between quotes."""


@dataclass
class Budget:
    """Limits the text that variables expand to, since `A=$A$A` in a row multiplies it."""

    characters: int = _MAX_CHARACTERS

    def spend(self, piece: str) -> str:
        self.characters -= len(piece) + 1
        if self.characters < 0:
            raise BadInput(f"it is over {_MAX_CHARACTERS:,} characters with its variables filled.")
        return piece


@dataclass
class Variables:
    given: Mapping[str, str]
    """The values from `--var`. They win over the file's own."""
    values: dict[str, str] = field(default_factory=dict)
    defaults_taken: dict[str, str] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)

    def get(self, name: str) -> str | None:
        """Returns a variable's value. A secret counts as unknown, so that no flag can get it."""
        value = self.given.get(name, self.values.get(name))
        return unknown(name) if value and screening.is_secret_variable(name, value) else value

    def set(self, name: str, *items: str) -> None:
        self.values[name] = _NEXT_WORD.join(items)
        # Such as a value that was computed, for which --var can then stand in.
        if len(items) == 1 and unknown_in(*items) == "":
            self.values[name] = unknown(name)

    def _braced(self, inside: str) -> str:
        if not (found := _BRACED.fullmatch(inside)):
            return unknown("")
        name, _, colon, operator, other = found.groups()
        if name in "@*":
            return ""
        value = self.get(name)
        is_unset = value is None or (bool(colon) and not value)
        if operator == "+":
            return "" if is_unset else self.text(other)
        if is_unset and operator in ("-", "="):
            default = " ".join(self.words(other, split=False))
            if default and screening.is_secret_variable(name, default):
                screening.hide_secrets({name: default})
                default = unknown(name)
            elif default:
                self.defaults_taken[name] = default
            if operator == "=":
                self.set(name, default)
            return default
        return unknown(name) if value is None else value

    def _filled(self, found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"].lstrip("\r\n")
        return unknown("") if found["computed"] else self._braced(found["name"] or found["braced"])

    def text(self, written: str) -> str:
        """Returns what stands between double quotes, or in a here-document, filled in."""
        return _IN_TEXT.sub(lambda found: self.budget.spend(self._filled(found)), written)

    def _pieces(self, written: str, *, split: bool) -> Iterator[str]:
        for found in _IN_WORD.finditer(written):
            if found["double"] is not None:
                yield self.text(found["double"])
            elif found["single"] is not None:
                yield found["single"]
            elif found["plain"]:
                yield re.sub(r"\s+", _NEXT_WORD, found["plain"]) if split else found["plain"]
            elif split and not found["escaped"]:
                yield re.sub(r"\s+", _NEXT_WORD, self._filled(found))
            else:
                yield self._filled(found)

    def words(self, written: str, *, split: bool = True) -> list[str]:
        """Returns the words that one word of a script, with its quotes, becomes."""
        pieces = map(self.budget.spend, self._pieces(written, split=split))
        words = [word for word in "".join(pieces).split(_NEXT_WORD) if word]
        return words or ([""] if written in ('""', "''") else [])
