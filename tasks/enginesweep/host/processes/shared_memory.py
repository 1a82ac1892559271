"""Removes what a child's family leaves in /dev/shm, where it would take up memory until a reboot.

The kernel does not record who made a file. So each new one is looked at as it appears, and counts
as the family's if one of its processes then has it open for writing. The findings are noted in a
file, because by the time of the removal the family is gone, and its owner may be too.
"""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import psutil

from enginesweep.host import background

FOLDER = "/dev/shm"
_LOOK_EVERY_S = 0.02
_MOST_BUSY = 0.05
"""The share of the time that other programs' new files may cost, as during a measurement."""
# OpenMP, PyTorch and joblib close some files at once, but name them after their process.
_NAMED_AFTER = re.compile(r"(?:__KMP_REGISTERED_LIB_|torch_|sem\.loky-)(\d+)(?!\d)")

Members = Callable[[], Sequence[psutil.Process]]
_File = tuple[str, int]
"""A name and an inode. A file that has replaced another of its name is a new one."""


def _files() -> set[_File]:
    with suppress(OSError), os.scandir(FOLDER) as entries:
        return {(e.name, e.inode()) for e in entries if e.is_file(follow_symlinks=False)}
    return set()


def _inodes_in_use(pids: Iterable[int], *, for_writing: bool) -> set[int]:
    """Returns the inodes that the processes use. A mapped semaphore no longer has its name."""
    inside, found = os.path.realpath(FOLDER) + "/", set[int]()
    for pid in pids:
        with suppress(OSError):
            for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
                if f" {inside}" in line:
                    _, mode, _, _, inode, _ = line.split(maxsplit=5)
                    if not for_writing or (mode[1], mode[3]) == ("w", "s"):
                        found.add(int(inode))
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    # A link's own mode is the one that its file was opened with.
                    counts = not for_writing or link.lstat().st_mode & 0o200
                    if counts and str(link.readlink()).startswith(inside):
                        found.add(link.stat().st_ino)
    return found


def _write(notes: Path, files: Iterable[_File], *, are_ours: bool) -> None:
    with notes.open("a") as file:
        file.writelines(json.dumps([*one, are_ours]) + "\n" for one in files)


def _read(notes: Path) -> dict[_File, bool]:
    rows = (json.loads(line) for line in notes.read_text().splitlines() if line.endswith("]"))
    return {(name, inode): is_ours for name, inode, is_ours in rows}


def begin(notes: Path) -> None:
    """Notes what is there already. Call it before the child starts."""
    _write(notes, _files(), are_ours=False)


def note_new(notes: Path, members: Members) -> bool:
    """Notes whose the files are that have appeared. Tells whether any is the family's."""
    with suppress(OSError, ValueError):  # No notes, or a full disk: then nothing is removed.
        if new := _files() - _read(notes).keys():
            pids = {process.pid for process in members()}
            written = _inodes_in_use(pids, for_writing=True)
            ours = {
                (name, inode)
                for name, inode in new
                if inode in written or ((by := _NAMED_AFTER.match(name)) and int(by[1]) in pids)
            }
            _write(notes, ours, are_ours=True)
            _write(notes, new - ours, are_ours=False)
            return bool(ours)
    return False


def watched(notes: Path, members: Members) -> AbstractContextManager[None]:
    """Notes new files as they appear, since a family that crashes cannot be asked afterwards."""

    def watch(done: threading.Event) -> None:
        # A change within the clock's last tick leaves the folder's time as it is. So look twice.
        times_ns, pause_s = [0, 0], _LOOK_EVERY_S
        with suppress(OSError):  # Not every system has the folder.
            while not done.wait(pause_s):
                time_ns, pause_s = Path(FOLDER).stat().st_mtime_ns, _LOOK_EVERY_S
                began_s = time.thread_time()
                if time_ns != times_ns[0] and not note_new(notes, members):
                    pause_s = max(pause_s, (time.thread_time() - began_s) / _MOST_BUSY)
                times_ns = [times_ns[1], time_ns]

    return background.running(watch, "watch shared memory")


def remove(notes: Path) -> None:
    """Removes the files of a family that has ended, but none that another process still uses."""
    with suppress(OSError, ValueError):
        if left := {file for file, is_ours in _read(notes).items() if is_ours} & _files():
            in_use = _inodes_in_use(psutil.pids(), for_writing=False)
            for name in (name for name, inode in left if inode not in in_use):
                with suppress(OSError):
                    Path(FOLDER, name).unlink()
    notes.unlink(missing_ok=True)
