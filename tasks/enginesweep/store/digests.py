"""Files that are made from other records, and so may be replaced or lost."""

from contextlib import suppress

from enginesweep.core.records.base import FORMAT_VERSION, Record
from enginesweep.store.objects import R, Store

_parsed: dict[tuple[str, str], tuple[bytes, Record]] = {}
"""The last of each, for an API server that draws the same sweeps again and again."""


def read(store: Store, key: str, kind: type[R]) -> R:
    """Returns the record, or silently an empty one if it is missing, damaged or too new."""
    content, place = store.get(key) or b"", (store.location, key)
    if (known := _parsed.get(place)) and known[0] == content and isinstance(known[1], kind):
        return known[1]
    with suppress(ValueError):
        if (found := kind.model_validate_json(content)).format_version <= FORMAT_VERSION:
            _parsed[place] = content, found
            return found
    return kind()


def write(store: Store, key: str, digest: Record) -> None:
    store.put(key, digest.model_dump_json().encode())
