"""A YAML or JSON file that remembers the line of each value, so that errors can name it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from enginesweep.core import text
from enginesweep.core.errors import BadInput, KeyPath, Problem, suggest
from enginesweep.core.fields import NAME_PATTERN
from enginesweep.formats import syntax
from enginesweep.host import input_limits
from enginesweep.host.secrets import excerpt

SUFFIXES = (".yaml", ".yml", ".json")

_ABSENT = object()
_UNION_MEMBER = re.compile(r"(function-\w+|tuple|literal)\[")
"""What pydantic puts between the keys of an error's place, as under `quality`."""
_NEEDS = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "tuple": "a list",
    "dict": "a mapping of keys to values",
    "model": "a mapping of keys to values",
}


@dataclass
class Document:
    path: Path
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=lambda: {(): 1})

    def _known(self, place: KeyPath) -> KeyPath:
        """As much of the place as the file has. Defaults and shorthands have no line."""
        while place not in self.lines:
            place = place[:-1]
        return place

    def location(self, *place: str | int) -> str:
        """Returns the file and the line of a place, as in `sweep.yaml:12`."""
        return f"{self.path}:{self.lines[self._known(place)]}"

    def message(self, place: KeyPath, problem: str) -> str:
        return f"{self.location(*place)}: {_spelt(self._known(place))}{problem}"

    @contextmanager
    def blaming(self, *place: str | int) -> Iterator[None]:
        """Gives the block's problems this file's name and line. Their places start at `place`."""
        try:
            yield
        except Problem as found:
            raise BadInput(self.message((*place, *found.place), str(found))) from None
        except ValidationError as invalid:
            messages: dict[KeyPath, str] = {}
            for error in invalid.errors():
                within, problem = _explain(error)
                at = self._known((*place, *within))
                # A bad item also makes its list look empty, and a union fails once a member.
                if not any(earlier[: len(at)] == at for earlier in messages):
                    messages[at] = self.message(at, problem)
                elif error["type"] == "missing":
                    messages[(*place, *error["loc"])] = self.message(at, problem)
            raise BadInput("\n".join(list(messages.values())[:10])) from None


class DataDocument(Document):
    """Data that has no lines of its own. Its errors name only the key."""

    def _known(self, place: KeyPath) -> KeyPath:
        while place and value_at(self.data, place, _ABSENT) is _ABSENT:
            place = place[:-1]
        return place

    def message(self, place: KeyPath, problem: str) -> str:
        return f"{_spelt(self._known(place))}{problem}"


def _spelt(place: KeyPath) -> str:
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return f"{where.lstrip('.')}: " if where else ""


def _explain(error: ErrorDetails) -> tuple[KeyPath, str]:
    kind, context = error["type"], error.get("ctx", {})
    place = tuple(part for part in error["loc"] if not _UNION_MEMBER.match(str(part)))
    got = "nothing" if error["input"] is None else excerpt(repr(error["input"]), 80)
    if cause := context.get("error"):
        return (*place, *getattr(cause, "place", ())), str(cause)
    if kind == "missing":
        return place[:-1], f"the key '{place[-1]}' is missing. Add it."
    if kind in ("too_short", "string_too_short"):
        return place, "is empty. Give at least one value."
    if kind == "too_long":
        return place, f"has more than the limit of {context['max_length']:,} entries. List fewer."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return place, f"{got} is not allowed. {suggest(str(error['input']), choices)}"
    if kind == "string_pattern_mismatch":
        remedy = f"Write text that matches {context['pattern']}"
        if context["pattern"] == NAME_PATTERN:
            remedy = "Use up to 100 of A-Z, a-z, 0-9 and, after the first, '_', '.' and '-'."
        return place, f"{got} is not allowed. {remedy}"
    if needed := _NEEDS.get(kind.split("_")[0]):
        return place, f"needs {needed}, but got {got}. Write {needed}."
    return place, f"{error['msg'].removeprefix('Input ')}, but got {got}. Change the value."


def read_text(path: Path, max_bytes: int = input_limits.MAX_CONFIG_BYTES) -> str:
    """Returns the text of a user's file. Raises BadInput if it is too large, or is not text."""
    return text.decode(input_limits.read_bytes(path, max_bytes), path)


def parse(content: str, path: Path) -> Document:
    with (document := Document(path)).blaming():
        document.data = syntax.parse(content, path, document.lines)
    return document


def read(path: Path) -> Document:
    return parse(read_text(path), path)


def find(folder: Path, stem: str) -> Path | None:
    """The folder's YAML file of this name, whatever its letter case and its kind of suffix."""
    names = (f"{stem}.yaml", f"{stem}.yml")
    found = sorted(path for path in folder.glob("*") if path.name.lower() in names)
    if len(found) > 1:
        raise BadInput(f"{found[0]}: {found[1].name} lies beside it. Merge the two.")
    return found[0] if found else None


def value_at(data: Any, place: KeyPath, default: object = None) -> Any:
    try:
        for part in place:
            if isinstance(data, str):
                return default
            data = data[part]
    except (LookupError, TypeError):
        return default
    return data


def strings_in(data: Any, place: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Yields each value that is a string, at any depth, with its place."""
    if isinstance(data, str):
        yield place, data
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from strings_in(value, (*place, key))
