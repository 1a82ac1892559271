"""Clears the worker's compile cache of what a failed or killed compile has left in it.

The compiler's wrapper replays a failure's log for good, and waits without end for a lock whose
holder is dead. No flag changes either for a decoder.
"""

import logging
import os
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

log = logging.getLogger(__name__)

VARIABLE = "NEURON_COMPILE_CACHE_URL"
_DEFAULT = "/var/tmp/neuron-compile-cache"
_GRACE_S = 3.0
"""A lock is also held for a moment before the compiler starts, and after it ends."""


def location(env: Mapping[str, str]) -> str:
    """Returns the cache's folder or s3:// address, by a space's or the worker's environment."""
    return {**os.environ, **env}.get(VARIABLE) or _DEFAULT


def _entries(env: Mapping[str, str]) -> list[Path]:
    flags = {**os.environ, **env}.get("NEURON_CC_FLAGS", "")
    folders = {location(env), *re.findall(r"--cache_dir[=\s]+(\S+)", flags)}
    return [entry for one in sorted(folders) for entry in Path(one).glob("neuronxcc-*/MODULE_*")]


def _compilers() -> list[str]:
    """Returns the command lines of this host's running compilers."""
    lines = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    return [" ".join(line) for line in lines if "neuronx-cc" in (Path(w).name for w in line[:3])]


def _abandoned_locks(entries: list[Path]) -> set[tuple[Path, int]]:
    """Returns the locks that no compiler of this host may hold, each with its time.

    A compiler's input is named after its entry. One whose input is not may hold any lock.
    """
    compilers, found = _compilers(), set()
    for entry in entries:
        if not any(entry.name in line or "MODULE_" not in line for line in compilers):
            with suppress(FileNotFoundError):
                found |= {(lock, lock.stat().st_mtime_ns) for lock in entry.glob("*.lock")}
    return found


def clear_leftovers(env: Mapping[str, str]) -> None:
    """Deletes cached failures, and locks that no compiler of this host holds."""
    entries = _entries(env)
    try:
        if suspects := _abandoned_locks(entries):
            time.sleep(_GRACE_S)
            for lock, _ in suspects & _abandoned_locks(entries):
                log.info("Removing %s, which a killed compile has left", lock)
                lock.unlink(missing_ok=True)
        for entry in entries:
            has_failed = (entry / "model.log").exists() and not (entry / "model.done").exists()
            if has_failed and not any(entry.glob("*.lock")):
                with suppress(FileNotFoundError):  # Another trial is clearing it too.
                    shutil.rmtree(entry)
    except OSError as error:
        log.warning("Could not clear the compile cache of failures and locks: %s", error)
