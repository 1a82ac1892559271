"""Rollbacks that happened while the store took no writes. They wait on this host until it does."""

from contextlib import suppress
from pathlib import Path

from enginesweep.core.digest import digest
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.decisions import Promotion
from enginesweep.host import settings
from enginesweep.host.files import read_cached, write_atomically
from enginesweep.store.objects import Store


def _folders(store: Store, sweep: str) -> list[Path]:
    """Returns the folders that may keep rollbacks: in the home, and in the runtime folder.

    The home outlasts a reboot, but often shares the store's disk.
    """
    roots = [settings.home()]
    with suppress(EnginesweepError, OSError):
        roots.append(settings.runtime())
    return [root / "unrecorded-rollbacks" / digest(store.location, sweep) for root in roots]


def _name(rollback: Promotion) -> str:
    return f"{rollback.undoes}.json"


def add(store: Store, sweep: str, rollback: Promotion) -> bool:
    """Keeps the rollback, and tells whether any disk had room for it."""
    for folder in _folders(store, sweep):
        with suppress(OSError):
            content = rollback.model_dump_json().encode()
            write_atomically(folder / _name(rollback), content, mode=0o600)
            return True
    return False


def read(store: Store, sweep: str) -> list[Promotion]:
    """Returns the rollbacks that wait, oldest first: each went further back than the last."""
    files = (file for folder in _folders(store, sweep) for file in folder.glob("*.json"))
    found = filter(None, (read_cached(file, Promotion) for file in files))
    return sorted(found, key=lambda rollback: -(rollback.undoes or 0))


def remove(store: Store, sweep: str, rollback: Promotion) -> None:
    for folder in _folders(store, sweep):
        (folder / _name(rollback)).unlink(missing_ok=True)
