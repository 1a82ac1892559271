"""Keeps a worker's disk from filling up. A bucket's cache gives way, the longest unused first."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from enginesweep.core.errors import Unavailable
from enginesweep.core.records.engines import Engine
from enginesweep.host import disk, settings
from enginesweep.host.locks import locked
from enginesweep.host.processes import ownership
from enginesweep.store import engines
from enginesweep.store.objects import Store

_MARK = ".engine"
"""A file in a process's own folder, which goes when the process dies."""


def _cache_lock() -> AbstractContextManager[None]:
    return locked(settings.runtime() / "cache.lock", waiting_for="the cache", timeout_s=3600)


@contextmanager
def keeping_cached() -> Iterator[None]:
    """Releases, at the block's end, the engines that `keep_cached` has named in it."""
    try:
        yield
    finally:
        for mark in ownership.own_folder().glob(f"*{_MARK}"):
            mark.unlink(missing_ok=True)


def keep_cached(store: Store, key: str) -> None:
    if store.is_remote:
        with _cache_lock():
            (ownership.own_folder() / f"{key}{_MARK}").touch()
            for folder in store.root.glob(f"engines/{key}/*/files"):
                os.utime(folder)


def ensure_space_for(store: Store, engine: Engine) -> None:
    """Makes room for those of the engine's files that this worker has yet to fetch."""
    folder = engines.folder_of(store, engine)
    missing = [file for file in engine.files if not (folder / file.name).exists()]
    if missing:
        ensure_free_space(store, sum(file.size_bytes for file in missing), "Fetching the engine")


def ensure_free_space(store: Store, needed_bytes: int, purpose: str) -> None:
    """Frees cached engines until so much fits. Raises Unavailable if the disk stays too full."""
    reserve_bytes = settings.min_free_bytes()

    def is_short() -> bool:
        return disk.free_bytes(store.root) < needed_bytes + reserve_bytes

    if store.is_remote and is_short():
        ownership.reap_orphans()
        with _cache_lock():
            in_use = {mark.stem for mark in ownership.own_folder().parent.glob(f"*/*{_MARK}")}
            for folder in sorted(store.root.glob("engines/*/*/files"), key=os.path.getmtime):
                if is_short() and folder.parents[1].name not in in_use:
                    shutil.rmtree(folder, ignore_errors=True)
    if is_short():
        sizes = (disk.free_bytes(store.root), needed_bytes, reserve_bytes)
        free, needed, reserve = map(disk.size_text, sizes)
        remedy = "Give" if store.is_remote else "Run 'enginesweep prune --quota SIZE', or give"
        raise Unavailable(
            f"{store.root} has {free} free. {purpose} needs about {needed}, and "
            f"ENGINESWEEP_MIN_FREE keeps {reserve}. {remedy} the worker a larger disk."
        )
