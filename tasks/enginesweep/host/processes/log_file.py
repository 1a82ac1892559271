"""A child's output, however much it prints: its start and its end are kept, and the middle goes."""

import mmap
import os
import sys
import threading
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from enginesweep.host import background
from enginesweep.host.secrets import redact

START_BYTES = 1 << 20
END_BYTES = 8 << 20
STORED_END_BYTES = 1 << 20
_LONGEST_SECRET = 16 << 10
_TRIM_EVERY_S = 1


def read(path: Path, end_bytes: int = END_BYTES) -> str:
    """Returns the file's start and its end, without secrets, and says how much lay between."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= START_BYTES + end_bytes:
            return redact(file.read(size).decode(errors="replace"))
        start = redact(file.read(START_BYTES).decode(errors="replace"))
        file.seek(size - end_bytes)
        end = redact(file.read(end_bytes).decode(errors="replace"))
    # A cut may have split a secret, which is then not found. So what lies next to a cut goes too.
    gap = f"[about {size - START_BYTES - end_bytes + 2 * _LONGEST_SECRET:,} bytes left out]"
    return f"{start[:-_LONGEST_SECRET]}\n{gap}\n{end[_LONGEST_SECRET:]}"


def _free_the_middle(path: Path) -> None:
    """Punches a hole in the file. Truncating would race with the child, and lose output."""
    with suppress(OSError), path.open("r+b") as file:  # Not every file system has holes.
        # With room to spare, for a reader that has taken the file's size a moment ago.
        length = (os.fstat(file.fileno()).st_size - 2 * END_BYTES) // START_BYTES * START_BYTES
        if sys.platform == "linux" and length > START_BYTES:
            with mmap.mmap(file.fileno(), length) as mapped:
                mapped.madvise(mmap.MADV_REMOVE, START_BYTES, length - START_BYTES)


def kept_small(path: Path) -> AbstractContextManager[None]:
    """Keeps a growing file from filling its disk. It reads nothing, so it disturbs no timing."""

    def trim(done: threading.Event) -> None:
        while not done.wait(_TRIM_EVERY_S):
            _free_the_middle(path)

    return background.running(trim, "trim log")
