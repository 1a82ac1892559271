"""Lays the keys beside `from:` over a translated sweep, and keeps track of who wrote what."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from enginesweep.core.errors import KeyPath, Problem, suggest
from enginesweep.core.fields import listed
from enginesweep.formats.document import DataDocument, Document, value_at
from enginesweep.formats.foreign import Translation


@dataclass
class Overlaid(DataDocument):
    """A native sweep whose errors name the file and line that its user can edit."""

    origins: dict[KeyPath, tuple[Document, KeyPath]] = field(default_factory=dict)

    def message(self, place: KeyPath, problem: str) -> str:
        known = next(place[:n] for n in range(len(place), -1, -1) if place[:n] in self.origins)
        source, there = self.origins[known]
        return source.message((*there, *place[len(known) :]) if there else (), problem)


def _merged(below: Any, above: Any) -> Any:
    """Mappings are merged key by key. Anything else is replaced."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merged(below.get(key), value) for key, value in above.items()}
    return above


def _amended(translation: Translation, amendment: dict[str, Any]) -> list[int]:
    names = [space.get("name") for space in translation.data["spaces"]]
    wanted = amendment.get("name")
    return [at for at, name in enumerate(names) if None in (name, wanted) or name == wanted]


def _fit(space: dict[str, Any], baseline: Any) -> int:
    """Counts the baseline's values that the space lists. The best fit gets the baseline."""
    values = baseline.items() if isinstance(baseline, dict) else ()
    return sum(value in listed(space.get("options", {}).get(name, ())) for name, value in values)


def require_used(translations: Sequence[Translation], keys: dict[str, Any]) -> None:
    """Raises Problem for a space that would amend none, as with a misspelt name."""
    for index, space in enumerate(keys["spaces"] if isinstance(keys.get("spaces"), list) else ()):
        amends = isinstance(space, dict) and "backend" not in space
        if amends and not any(_amended(translation, space) for translation in translations):
            names = {own.get("name", "") for one in translations for own in one.data["spaces"]}
            remedy = suggest(str(space["name"]), sorted(names))
            raise Problem(f"no loaded space has this name. {remedy}", ("spaces", index, "name"))


def overlay(
    translation: Translation, foreign: Document, outer: Document, keys: dict[str, Any]
) -> Overlaid:
    """Returns the translation with `outer`'s `keys` laid over it.

    A space with a `backend` is added. One without amends the space of its `name`, or else all.
    """
    origins = {place: (foreign, there) for place, there in translation.places.items()}
    origins.setdefault((), (foreign, ()))

    def claim(place: KeyPath, written: KeyPath) -> None:
        """What both files have a hand in is blamed on the outer one only key by key."""
        above = value_at(outer.data, written)
        if isinstance(above, dict) and isinstance(value_at(translation.data, place), dict):
            for key in above:
                claim((*place, key), (*written, key))
        else:
            for replaced in [known for known in origins if known[: len(place)] == place]:
                del origins[replaced]
            origins[place] = outer, written

    amends = isinstance(keys.get("spaces"), list)
    data = dict(translation.data)
    for key, value in keys.items():
        if key != "spaces" or not amends:
            data[key] = _merged(data.get(key), value)
            if key in outer.data:
                claim((key,), (key,))
    spaces = list(translation.data["spaces"])
    for index, space in enumerate(keys["spaces"] if amends else ()):
        if isinstance(space, dict) and "backend" not in space:
            amended = _amended(translation, space)
            live = max(amended, key=lambda at: _fit(spaces[at], space.get("baseline")), default=0)
            for at in amended:
                own = {key: value for key, value in space.items() if key != "baseline"}
                spaces[at] = _merged(spaces[at], space if at == live else own)
                claim(("spaces", at), ("spaces", index))
        else:
            claim(("spaces", len(spaces)), ("spaces", index))
            spaces.append(space)
        data["spaces"] = spaces
    return Overlaid(outer.path, data, origins=origins)
