"""Files that are made from other records, and so may be replaced or lost."""

from contextlib import suppress

from enginesweep.core.records.run import FORMAT_VERSION, Record
from enginesweep.store.objects import R, Store


def read(store: Store, key: str, kind: type[R]) -> R:
    """Returns an empty one, with no warning, for one that is missing, damaged or too new."""
    content = store.get(key)
    with suppress(ValueError):
        if (
            content
            and (found := kind.model_validate_json(content)).format_version <= FORMAT_VERSION
        ):
            return found
    return kind()


def write(store: Store, key: str, digest: Record) -> None:
    store.put(key, digest.model_dump_json().encode())
