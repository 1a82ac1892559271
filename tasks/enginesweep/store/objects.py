"""Keys and bytes. The other modules of this package give the keys their meaning."""

import json
import logging
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import obstore
from obstore.exceptions import AlreadyExistsError
from obstore.store import S3Store

from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput, EnginesweepError, Unavailable
from enginesweep.core.records.base import FORMAT_VERSION, Record
from enginesweep.host import settings
from enginesweep.host.files import read_cached, write_atomically
from enginesweep.store import bucket, folder, listing
from enginesweep.store.listing import Entry

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)
T = TypeVar("T")

# Every slot reads these of all the slots before it, and they never change.
_KEPT_NEARBY = re.compile(r"sweeps/[^/]+/runs/[^/]+/(picks|trials)/\d+\.json")
_CREATE_TRIES = 5


class DamagedRecord(EnginesweepError):
    """A record's file is empty, cut short, or holds something else."""


def parse(content: bytes, kind: type[R], where: str) -> R:
    """Parses a stored record, and refuses one of a later release, which it could misread."""
    try:
        if (version := json.loads(content)["format_version"]) > FORMAT_VERSION:
            raise EnginesweepError(
                f"{where} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade enginesweep."
            )
        return kind.model_validate_json(content)
    except (ValueError, KeyError, TypeError, RecursionError):
        # Without the parser's words, which quote the record. It may hold a server's config.
        raise DamagedRecord(f"{where} is damaged.") from None


class Store:
    """A folder or a bucket. Readers never see half a value, and of two creators of a key one wins.

    With a bucket, `root` is this home's cache of it, and `wait_s` is how long an outage is sat out.
    """

    def __init__(self, location: Path | str | None = None, *, wait_s: float = 0) -> None:
        location = location or settings.store()
        self.location, self.wait_s = str(location), wait_s
        self.outage_ended_s = -math.inf
        """On the monotonic clock."""
        self.damaged: dict[str, str] = {}
        """A warning for each damaged record that has been met, by its key."""
        self.is_remote = self.location.startswith("s3://")
        if self.is_remote:
            self.root = settings.home() / "cache" / digest(self.location)
            self._objects = bucket.connect(self.location)
            return
        self.root = Path(location)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(
                f"Cannot use {self.root} as the store: {error.strerror}. Set ENGINESWEEP_HOME or "
                "ENGINESWEEP_STORE to a folder that you can write to."
            ) from None

    @classmethod
    def if_present(cls) -> "Store | None":
        """Opens the store if it exists, for commands that should leave no folder behind."""
        location = settings.store()
        return cls() if isinstance(location, str) or location.is_dir() else None

    def ask(self, request: Callable[[S3Store], T]) -> T:
        """Makes a request of the bucket."""
        answer, waited = bucket.patiently(
            self.location, self.wait_s, partial(request, self._objects)
        )
        if waited:
            self.outage_ended_s = time.monotonic()
        return answer

    def once(self, name: str, find: Callable[[], T]) -> T:
        """Calls `find`. A `Snapshot` calls it only once for each name, and keeps the result."""
        return find()

    def create(self, key: str, record: Record) -> bool:
        """Writes the record unless the key is taken, and tells whether it did.

        A record that `read` has found damaged gives way.
        """
        if self.damaged.pop(key, None) and self._is_damaged(key, type(record)):
            self.set_aside(key)
        content = record.model_dump_json(indent=1).encode()
        if not self.is_remote:
            return folder.write(self.path(key), content, replace=False)
        for attempt in range(_CREATE_TRIES):
            try:
                self.ask(lambda objects: obstore.put(objects, key, content, mode="create"))
            except AlreadyExistsError:
                # A request whose answer was lost is sent again, and then meets its own record.
                # S3 also refuses, with a 409, a request that only clashed with another.
                if (found := self.get(key)) is not None:
                    return found == content
                time.sleep(0.1 * attempt)
            else:
                return True
        raise Unavailable(f"The store keeps refusing to create {self.uri(key)}, which it lacks.")

    def _is_damaged(self, key: str, kind: type[Record]) -> bool:
        try:
            parse(self.get(key) or b"", kind, key)
        except DamagedRecord:
            return True
        return False

    def set_aside(self, key: str) -> None:
        """Moves what is under the key to `damaged/`, where a person may still look at it."""
        aside = f"damaged/{key}.{uuid.uuid4().hex[:8]}"
        if not self.is_remote:
            with folder.explaining("move", self.path(key)):
                if self.path(key).exists():
                    self.path(aside).parent.mkdir(parents=True, exist_ok=True)
                    self.path(key).rename(self.path(aside))
        elif (content := self.get(key)) is not None:
            self.put(aside, content)
            self.delete(key)

    def flush(self, key: str) -> None:
        """Syncs a file to disk, or a power cut could empty it and spare a config that names it."""
        if not self.is_remote:
            with folder.explaining("save", self.path(key)), self.path(key).open("rb") as file:
                os.fsync(file.fileno())

    def settle(self, key: str, record: R) -> R:
        """Writes the record unless a sound one has the key, and returns whichever has it then."""
        if self.create(key, record):
            return record
        if found := self.read(key, type(record)):
            return found
        return record if self.create(key, record) else self.require(key, type(record))

    def read(self, key: str, kind: type[R]) -> R | None:
        """Returns the record, or None if it is absent or damaged. Damage gets a warning."""
        is_kept = self.is_remote and _KEPT_NEARBY.fullmatch(key)
        if is_kept and (copy := read_cached(self.path(key), kind)):
            return copy
        # A run's record that a disk cannot read is as good as damaged. The ledger's may not be.
        unreadable = (Unavailable,) if "/runs/" in key and not self.is_remote else ()
        try:
            if (content := self.get(key)) is None:
                return None
            record = parse(content, kind, self.uri(key))
        except (DamagedRecord, *unreadable) as error:
            if key not in self.damaged:
                self.damaged[key] = f"{error} It is left out, unless you restore it from a backup."
                log.warning("%s", self.damaged[key])
            return None
        if is_kept:
            write_atomically(self.path(key), content, durable=False)
        return record

    def require(self, key: str, kind: type[R]) -> R:
        if record := self.read(key, kind):
            return record
        if key in self.damaged:
            raise DamagedRecord(self.damaged[key])
        raise EnginesweepError(
            f"{self.uri(key)} is missing. Every worker must see the same ENGINESWEEP_STORE."
        )

    def has(self, key: str) -> bool:
        """Tells whether the key is taken. A record that says only this says it even if damaged."""
        return self.get(key) is not None

    def get(self, key: str) -> bytes | None:
        if not self.is_remote:
            return folder.read(self.path(key))
        try:
            return self.ask(lambda objects: bytes(obstore.get(objects, key).bytes()))
        except FileNotFoundError:
            return None

    def put(self, key: str, content: bytes) -> None:
        """Writes what is not a record and may be replaced: artifacts and heartbeats."""
        if self.is_remote:
            self.ask(lambda objects: obstore.put(objects, key, content))
        else:
            folder.write(self.path(key), content, replace=True)

    def _children(self, prefix: str) -> dict[str, bool]:
        """Returns the visible names under a prefix, each with whether it is a folder.

        Hidden names are those of drafts, and of what other programs have left.
        """
        if self.is_remote:
            entries, folders = self.ask(partial(listing.of_bucket, prefix=prefix, deep=False))
            keys = {entry.key: False for entry in entries} | dict.fromkeys(folders, True)
            found = {key.rsplit("/", 1)[-1]: is_folder for key, is_folder in keys.items()}
        else:
            found = folder.children(self.path(prefix))
        return {name: found[name] for name in sorted(found) if not name.startswith(".")}

    def names(self, prefix: str) -> list[str]:
        """Returns the keys and folders directly under a prefix, sorted."""
        return list(self._children(prefix))

    def folders(self, prefix: str) -> list[str]:
        """Returns the folders directly under a prefix, sorted. One may not have its record yet."""
        return [name for name, is_folder in self._children(prefix).items() if is_folder]

    def numbers(self, prefix: str) -> list[int]:
        """Returns the numbers in the names directly under a prefix. Not each need be a record."""
        stems = (name.removesuffix(".json") for name in self.names(prefix))
        return sorted({int(stem) for stem in stems if stem.isdecimal()})

    def entries(self, prefix: str = "") -> list[Entry]:
        """Returns all that is under a prefix, at any depth."""
        if self.is_remote:
            return self.ask(partial(listing.of_bucket, prefix=prefix, deep=True))[0]
        return [
            Entry(
                file.relative_to(self.root).as_posix(),
                status.st_size,
                datetime.fromtimestamp(status.st_mtime, UTC),
            )
            for file, status in folder.files(self.path(prefix))
        ]

    def delete(self, *keys: str) -> None:
        for key in keys:
            self.path(key).unlink(missing_ok=True)
        if self.is_remote and keys:
            self.ask(lambda objects: obstore.delete(objects, keys))

    def delete_folder(self, prefix: str) -> None:
        shutil.rmtree(self.path(prefix), ignore_errors=True)
        if self.is_remote:
            self.delete(*(entry.key for entry in self.entries(prefix)))

    def uri(self, key: str) -> str:
        """Returns where people find what is under the key: a path, or an s3:// address."""
        return f"{self.location}/{key}"

    def path(self, key: str) -> Path:
        """Returns where this worker has what is under the key, once it has been fetched."""
        return self.root / key

    def local(self, key: str) -> Path:
        """Returns the path of a small file, which is fetched if need be."""
        if self.is_remote and (content := self.get(key)) is not None:
            write_atomically(self.path(key), content, durable=False)
        return self.path(key)

    def local_folder(self, prefix: str) -> Path:
        if self.is_remote:
            for entry in self.entries(prefix):
                self.local(entry.key)
        return self.path(prefix)
