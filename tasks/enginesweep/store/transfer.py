"""Moves an engine's files between a bucket and this worker, in parts and several parts at a time.

Memory holds only the parts in flight, however large the engine is.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import obstore

from enginesweep.core.digest import file_sha256
from enginesweep.core.records.engines import EngineFile
from enginesweep.store.objects import Store

PART_BYTES = 8 << 20
_PARTS_AT_ONCE = 8
_MOST_PARTS = 10_000
"""S3's limit for one file."""


def _in_parallel(jobs: Iterable[Callable[[], object]], at_once: int) -> None:
    pool = ThreadPoolExecutor(at_once)
    try:
        for future in [pool.submit(job) for job in jobs]:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def upload(store: Store, prefix: str, files: Sequence[EngineFile]) -> None:
    def send(file: EngineFile) -> None:
        key = f"{prefix}/{file.name}"
        part_bytes = max(PART_BYTES, file.size_bytes // _MOST_PARTS + 1)
        at_once = max(1, _PARTS_AT_ONCE * PART_BYTES // 2 // part_bytes)
        store.ask(
            lambda objects: obstore.put(
                objects, key, store.path(key), chunk_size=part_bytes, max_concurrency=at_once
            )
        )

    _in_parallel((partial(send, file) for file in files), at_once=2)


def download(store: Store, prefix: str, file: EngineFile) -> bool:
    """Fetches a file, one caller at a time. False if the bucket lacks it or has other bytes."""
    key = f"{prefix}/{file.name}"
    target = store.path(key)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.part")
    try:
        _fill(store, key, draft, file.size_bytes)
        if file_sha256(draft) != file.sha256:
            return False
        draft.chmod(0o755 if file.executable else 0o644)
        # With the manifest's time, it need not be hashed again until something touches it.
        os.utime(draft, ns=(file.modified_ns, file.modified_ns))
        draft.replace(target)
    except FileNotFoundError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


def _fill(store: Store, key: str, path: Path, size_bytes: int) -> None:
    def fetch(start: int) -> None:
        end = min(start + PART_BYTES, size_bytes)
        part = store.ask(lambda objects: obstore.get_range(objects, key, start=start, end=end))
        with path.open("r+b") as file:
            file.seek(start)
            file.write(part)

    path.write_bytes(b"")
    starts = range(0, size_bytes, PART_BYTES)
    _in_parallel((partial(fetch, start) for start in starts), _PARTS_AT_ONCE)
