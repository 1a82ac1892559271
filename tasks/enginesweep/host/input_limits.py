"""How large a user's file may be. Past a limit it is refused before it costs time or memory."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from enginesweep.core.errors import BadInput

MAX_CONFIG_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000
"""Keys count too, and so does all that an alias stands for."""

RUAMEL_SLIPS = (ValueError, OverflowError, AssertionError)
"""What ruamel lets out in place of its own error, for an impossible escape or YAML version."""


def read_bytes(path: Path, max_bytes: int = MAX_CONFIG_BYTES) -> bytes:
    """Reads a file within the limit, which also holds for a pipe or a device with no size."""
    try:
        with path.open("rb") as file:
            require_size(path.stat().st_size, path, max_bytes)
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    require_size(len(content), path, max_bytes)
    return content


def require_size(size: int, name: object, max_bytes: int = MAX_CONFIG_BYTES) -> None:
    if size > max_bytes:
        limit = f"{max_bytes >> 20} MiB" if max_bytes % 10**6 else f"{max_bytes // 10**6} MB"
        raise BadInput(f"{name}: is over the limit of {limit}. Check that it is the right file.")


def require_bounded(content: str, name: object = None) -> None:
    """Refuses YAML or JSON that is too deep or has too many values, and names the line.

    Call it before parsing: it neither recurses nor expands an alias. A syntax error is left for
    the caller's parser to report.
    """
    import yaml

    where = f"{name}:" if name else "line "
    with suppress(yaml.YAMLError, AttributeError):  # PyYAML may be built without libyaml.
        _measure(yaml.parse(content, yaml.CSafeLoader), where)
        return

    # ruamel is far slower, but reads some files that libyaml does not.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    with suppress(YAMLError, *RUAMEL_SLIPS):
        _measure(YAML(typ="safe", pure=True).parse(content), where)


def _measure(events: Iterable[Any], where: str) -> None:
    """Raises BadInput once either parser's events pass the limit on depth or on values."""
    values = 0
    anchored: dict[str, tuple[int, int] | None] = {}  # Values and levels; None while it is open.
    opened: list[tuple[str | None, int]] = []  # The anchor, and the values before it.
    deepest = [0]  # For the document and each open collection, the lowest level reached in it.
    for event in events:
        problem = None
        match type(event).__name__:
            case "ScalarEvent":
                values += 1
                if event.anchor:
                    anchored[event.anchor] = 1, 0
            case "SequenceStartEvent" | "MappingStartEvent":
                opened.append((event.anchor, values))
                deepest.append(len(opened))
                values += 1
                if event.anchor:
                    anchored[event.anchor] = None
            case "SequenceEndEvent" | "MappingEndEvent":
                (anchor, before), reached = opened.pop(), deepest.pop()
                deepest[-1] = max(deepest[-1], reached)
                if anchor:
                    anchored[anchor] = values - before, reached - len(opened)
            case "AliasEvent":
                if size := anchored.get(event.anchor, (1, 0)):
                    values += size[0]
                    deepest[-1] = max(deepest[-1], len(opened) + size[1])
                else:
                    problem = f"the alias *{event.anchor} contains itself. Write its value out."
        if deepest[-1] > MAX_DEPTH:
            problem = f"is nested more than {MAX_DEPTH} deep. Flatten it."
        elif values > MAX_VALUES:
            problem = f"has over {MAX_VALUES:,} values once aliases are expanded. Use fewer."
        if problem:
            raise BadInput(f"{where}{event.start_mark.line + 1}: {problem}")
