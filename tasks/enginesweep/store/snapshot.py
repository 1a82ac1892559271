"""A store that asks for each key and each listing only once."""

from collections.abc import Callable
from functools import partial
from typing import cast

from enginesweep.store.objects import R, Store, T


class Snapshot(Store):
    """For one look at a sweep, which asks the ledger and the runs the same things many times.

    It does not see later writes, not even its own. So nothing that decides or waits may use it.
    """

    def __init__(self, store: Store) -> None:
        vars(self).update(vars(store), damaged={})
        self._store = store
        self._found: dict[str, object] = {}

    def once(self, name: str, find: Callable[[], T]) -> T:
        if name not in self._found:
            self._found[name] = find()
        return cast(T, self._found[name])

    def get(self, key: str) -> bytes | None:
        return self.once(f"get {key}", partial(self._store.get, key))

    def read(self, key: str, kind: type[R]) -> R | None:
        return self.once(f"read {key}", partial(super().read, key, kind))

    def _children(self, prefix: str) -> dict[str, bool]:
        return self.once(f"list {prefix}", partial(self._store._children, prefix))
