"""Files that are made from other records, and so may be replaced or lost."""

from contextlib import suppress

from enginesweep.core.records.run import Record
from enginesweep.store.objects import DamagedRecord, R, Store, parse


def read(store: Store, key: str, kind: type[R]) -> R:
    """Returns an empty one in place of one that is missing or damaged, and warns of neither."""
    with suppress(DamagedRecord):
        if content := store.get(key):
            return parse(content, kind, store.uri(key))
    return kind()


def write(store: Store, key: str, digest: Record) -> None:
    store.put(key, digest.model_dump_json().encode())
