"""The line for a host's devices. Trials of every sweep and home stand in it.

Each has a ticket: a file that says what it wants or holds, and that counts while its owner keeps it
locked. So the kernel frees a killed trial's devices. A group is taken whole or not at all, which
rules out deadlock. Later tickets keep off the group that an earlier one is waiting for, so that a
stream of small trials cannot starve a large one.
"""

import fcntl
import json
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from enginesweep.host import settings
from enginesweep.host.devices.interface import Group

WHOLE_HOST: Group = ("host",)
"""The group that clashes with every other."""


@dataclass(frozen=True)
class Turn:
    """The line, which stands still while its ticket's owner looks at it."""

    taken: Set[str]
    """By other tickets."""
    promised: Set[str]
    """To earlier tickets that are still waiting."""

    def is_free(self, group: Group) -> bool:
        return not _clashes(group, self.taken | self.promised)


@dataclass(frozen=True)
class Ticket:
    path: Path

    def wait_for(self, groups: Sequence[Group]) -> None:
        """Asks for any one of the groups. Call it, like `take`, only during a turn."""
        self.path.write_text(json.dumps({"wants": groups}))

    def take(self, group: Group) -> None:
        self.path.write_text(json.dumps({"holds": group}))

    @contextmanager
    def turn(self) -> Iterator[Turn]:
        with _mutex(self.path.parent):
            others = _living(self.path.parent)
            others.pop(self.path, None)
            taken = _taken_by(others.values())
            promised: set[str] = set()
            for path, other in others.items():
                if path < self.path and (wants := other.get("wants")):
                    promised |= set(min(wants, key=lambda g: _clashes(g, taken | promised)))
            yield Turn(taken, promised)


def _taken_by(tickets: Iterable[dict[str, Group]]) -> set[str]:
    return {device for one in tickets for device in one.get("holds", ())}


def _clashes(group: Sequence[str], taken: Set[str]) -> int:
    if WHOLE_HOST[0] in (*group, *taken):
        return len(taken)
    return len(taken & set(group))


def _folder() -> Path:
    folder = settings.runtime() / "leases"
    folder.mkdir(exist_ok=True)
    return folder


def _mutex(folder: Path) -> FileLock:
    return FileLock(folder / "line.lock")


def _living(folder: Path) -> dict[Path, dict[str, Group]]:
    """Returns the tickets in their order, and removes those that nobody holds any more."""
    tickets = {}
    for path in sorted(folder.glob("*.ticket")):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                tickets[path] = json.loads(file.read() or "{}")
            else:
                path.unlink()
    return tickets


@contextmanager
def ticket(groups: Sequence[Group]) -> Iterator[Ticket]:
    folder = _folder()
    with ExitStack() as kept:
        with _mutex(folder):
            number = max((int(path.stem) for path in _living(folder)), default=0) + 1
            own = Ticket(folder / f"{number:012}.ticket")
            fcntl.flock(kept.enter_context(own.path.open("w")), fcntl.LOCK_EX)
            own.wait_for(groups)
        yield own


@contextmanager
def taken_devices() -> Iterator[Set[str]]:
    """Yields the devices that trials hold. None is handed out until the block ends."""
    folder = _folder()
    with _mutex(folder):
        yield _taken_by(_living(folder).values())
