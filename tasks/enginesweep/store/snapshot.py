"""A store that asks for each key and each listing only once."""

from typing import cast

from enginesweep.core.records.run import Record
from enginesweep.store.objects import R, Store


class Snapshot(Store):
    """For one look at a sweep, which asks the ledger and the runs the same things many times.

    It does not see later writes, not even its own. So nothing that decides or waits may use it.
    """

    def __init__(self, store: Store) -> None:
        vars(self).update(vars(store), damaged={})
        self._store = store
        self._contents: dict[str, bytes | None] = {}
        self._records: dict[str, Record | None] = {}
        self._listings: dict[str, dict[str, bool]] = {}

    def get(self, key: str) -> bytes | None:
        if key not in self._contents:
            self._contents[key] = self._store.get(key)
        return self._contents[key]

    def read(self, key: str, kind: type[R]) -> R | None:
        if key not in self._records:
            self._records[key] = super().read(key, kind)
        return cast(R | None, self._records[key])

    def _children(self, prefix: str) -> dict[str, bool]:
        if prefix not in self._listings:
            self._listings[prefix] = self._store._children(prefix)
        return self._listings[prefix]
