"""Writing files that others read while we write."""

import contextlib
import errno
import os
import shutil
import uuid
from functools import partial
from pathlib import Path
from typing import TypeVar

from enginesweep.core.records.base import FORMAT_VERSION, Record

R = TypeVar("R", bound=Record)


def _access(path: Path) -> tuple[object, ...]:
    """Who may use a file. Its ACL and security label are among the extended attributes."""
    status, attributes = path.stat(), {}
    with contextlib.suppress(OSError, AttributeError):  # Not every system has them.
        attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_uid, status.st_gid, status.st_mode, attributes


def write_atomically(
    path: Path,
    content: bytes,
    *,
    durable: bool = True,
    mode: int = 0o666,
    keep_access: bool = False,
) -> None:
    """Writes so that a reader sees the old or the new; if `durable`, also after a power cut.

    A symbolic link to the file stays one. An existing file keeps its mode, owner, group and ACL as
    far as we may give them. With `keep_access` it keeps them all, or PermissionError is raised.
    """
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            if path.exists():
                with contextlib.suppress(PermissionError):
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
                shutil.copystat(path, draft)
                os.utime(draft)
                if keep_access and _access(draft) != _access(path):
                    raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), str(path))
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
