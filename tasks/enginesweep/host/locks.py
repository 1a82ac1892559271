"""Locks between the processes of one host. The kernel frees them when their holder dies."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from enginesweep.core.errors import Unavailable

log = logging.getLogger(__name__)


@contextmanager
def locked(path: Path, *, waiting_for: str, timeout_s: float) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for %s", waiting_for)
        try:
            lock.acquire(timeout=timeout_s, poll_interval=0.1)
        except Timeout:
            raise Unavailable(f"Waited {timeout_s:g} s for {waiting_for}, in vain.") from None
    try:
        yield
    finally:
        lock.release()
