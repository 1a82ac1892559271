"""Applies a change to a file that has been edited since."""

import re
import tempfile
from pathlib import Path

from enginesweep.host.git import run_git

_LINES = re.compile(rb"[^\n]*\n|[^\n]+")
_WORDS = re.compile(rb"[\w./-]+|[ \t]+|.", re.DOTALL)


def merge(current: bytes | None, old: bytes | None, new: bytes | None) -> tuple[bytes | None, bool]:
    """Returns `current` with the change from `old` to `new`, and whether that went cleanly.

    If lines clash, words are tried, since one line often holds all of a server's flags. If those
    clash too, `new` has its way in those lines. None stands for no file.
    """
    if current in (old, new) or old == new:
        return (current if old == new else new), True
    if current is None or old is None or new is None:
        return new, False
    for pieces in (_LINES, _WORDS):
        if (merged := _merge_file(pieces, current, old, new)) is not None:
            return merged, True
    forced = _merge_file(_LINES, current, old, new, "--theirs")
    return new if forced is None else forced, False


def _merge_file(
    pieces: re.Pattern[bytes], current: bytes, old: bytes, new: bytes, *flags: str
) -> bytes | None:
    """Gives git a line of hex digits for each piece, which also suits any encoding."""
    with tempfile.TemporaryDirectory() as scratch:
        files = {f"{scratch}/{n}": content for n, content in enumerate((current, old, new))}
        for path, content in files.items():
            Path(path).write_text("".join(f"{piece.hex()}\n" for piece in pieces.findall(content)))
        done = run_git("merge-file", "--stdout", *flags, *files)
    return None if done.returncode else bytes.fromhex(done.stdout.decode())
