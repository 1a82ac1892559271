"""The rollout of configs that are files on this host."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from enginesweep.core.errors import PromotionError
from enginesweep.core.records.decisions import FileChange
from enginesweep.host.files import read_if_present, write_atomically
from enginesweep.servers.interface import Rollout, Target


def _put(path: str, content: bytes | None) -> None:
    if content is None:
        Path(os.path.realpath(path)).unlink(missing_ok=True)
    else:
        write_atomically(Path(path), content)


def _apply(_target: Target, changes: Sequence[FileChange], _version: str | None) -> None:
    for change in changes:
        # An earlier server's reload can take minutes, so each file is looked at once more.
        if (found := read_if_present(Path(change.path))) != change.after:
            if found != change.before:
                raise PromotionError(f"{change.path} was edited during the promotion")
            _put(change.path, change.after)


def _revert(_target: Target, change: FileChange) -> bool:
    path = Path(change.path).resolve()
    for draft in path.parent.glob(f".{glob.escape(path.name)}.????????.tmp"):
        draft.unlink()  # It is of a write that was cut off.
    if (found := read_if_present(path)) == change.after != change.before:
        _put(change.path, change.before)
    return found in (change.before, change.after)


ROLLOUT = Rollout(lambda _, path: read_if_present(path), _apply, _revert)
