"""Writing files that others read while we write."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path
from typing import TypeVar

from enginesweep.core.records.run import FORMAT_VERSION, Record

R = TypeVar("R", bound=Record)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Writes so that a reader sees the old or the new; if `durable`, also after a power cut.

    An existing file keeps its mode and owner, and a symbolic link to it stays one.
    """
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
                with contextlib.suppress(PermissionError):
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_if_present(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def read_cached(path: Path, kind: type[R]) -> R | None:
    """Returns a cached record, or None if it is absent, damaged or of a later release."""
    try:
        record = kind.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
    return record if record.format_version <= FORMAT_VERSION else None
