"""Digests of the scripts, configs and programs that a user's own command names."""

import functools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from enginesweep.core.digest import file_sha256

# Not every file that a command names: some are logs, and some are gigabytes of weights.
_SCRIPTS = (".py", ".sh", ".js")
_CONFIGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".jinja")


def named(words: Iterable[str], folder: Path) -> list[str]:
    """Returns the digests of the scripts and configs that a command's words name."""
    return [
        _content(folder / word.rpartition("=")[2])
        for position, word in enumerate(words)
        if word.endswith((*_SCRIPTS, *_CONFIGS)) or (position == 0 and word.startswith("."))
    ]


def installed(program: str, search_path: str | None, folder: Path) -> list[str]:
    """Returns a program's digest and the packages beside it, which an upgrade alone changes."""
    found = shutil.which(folder / program if os.sep in program else program, path=search_path)
    if found is None:
        return []
    # Not resolved, for a virtual environment's Python is a link out of it.
    packages = Path(found).parent.parent.glob("lib/python*/*-packages/*.dist-info")
    return [_content(Path(found)), *sorted({package.name for package in packages})]


def _content(path: Path) -> str:
    """Returns the file's digest, or an empty text if it cannot be read here."""
    try:
        status = path.stat()
        return _sha256(path, status.st_size, status.st_ctime_ns) if path.is_file() else ""
    except (OSError, ValueError):
        return ""


@functools.lru_cache(maxsize=256)
def _sha256(path: Path, _size_bytes: int, _changed_ns: int) -> str:
    """Returns the file's digest.

    It is cached, because a pick asks about the same files for hundreds of earlier trials.
    """
    return file_sha256(path)
