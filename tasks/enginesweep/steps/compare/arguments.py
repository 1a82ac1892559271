"""The arguments of `enginesweep.compare`, checked and turned into a question."""

import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from enginesweep.core.errors import BadInput
from enginesweep.formats.sheets import Hints
from enginesweep.selection.traffic import Traffic
from enginesweep.steps.compare.task import Question


def _several(given: object) -> list[object]:
    """A single value stands for a list of one. A table is no list of its headers."""
    is_single = isinstance(given, str | bytes | Mapping) or hasattr(given, "columns")
    return list(given) if isinstance(given, Iterable) and not is_single else [given]


_Text = Annotated[str, BeforeValidator(str)]
_Texts = Annotated[list[_Text], BeforeValidator(_several), Field(min_length=1)]


class _Keywords(BaseModel):
    objective: str | None = None
    limits: dict[str, float] = {}
    traffic: _Text | None = None
    prices: dict[str, float] = {}
    where: dict[str, _Texts] = {}
    groups: dict[str, _Texts] = {}
    columns: dict[str, str] = {}
    constants: dict[str, _Text] = {}
    decimal: str | None = None


def _reference(source: object) -> str:
    if not isinstance(source, str | os.PathLike) or source == "":
        what = repr(source) if isinstance(source, str) else f"a {type(source).__name__}"
        raise BadInput(f"A source is a name or a path, and not {what}.")
    return os.fsdecode(source)


def question(sources: Iterable[object], **keywords: Any) -> Question:
    """Checks the arguments, and returns their question. A keyword that is None has its default."""
    try:
        own = _Keywords.model_validate({k: v for k, v in keywords.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name, *keys = first["loc"]
        place = f"{name}[{keys[0]!r}]" if keys else name
        raise BadInput(f"{place}: {first['msg']}, but got {first['input']!r:.60}.") from None
    return Question(
        [_reference(source) for given in sources for source in _several(given)],
        own.objective,
        own.limits,
        own.prices,
        None if own.traffic is None else Traffic.parse(own.traffic),
        own.where,
        own.groups,
        Hints.of(own.columns, own.constants, own.decimal),
    )
