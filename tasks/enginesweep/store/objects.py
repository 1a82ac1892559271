"""Keys and bytes. The other modules of this package give the keys their meaning."""

import json
import math
import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, S3Store

from enginesweep.core.digest import digest
from enginesweep.core.errors import BadInput, EnginesweepError, Unavailable
from enginesweep.core.records.run import FORMAT_VERSION, Record
from enginesweep.host import settings
from enginesweep.host.files import read_if_present, write_atomically
from enginesweep.store import bucket

R = TypeVar("R", bound=Record)
T = TypeVar("T")

# Every slot reads these of all the slots before it, and they never change.
_KEPT_NEARBY = re.compile(r"sweeps/[^/]+/runs/[^/]+/(picks|trials)/\d+\.json")


@dataclass(frozen=True)
class Entry:
    key: str
    size_bytes: int
    modified_at: datetime


def parse(content: bytes, kind: type[R], where: str) -> R:
    """Parses a stored record, and refuses one of a later release, which it could misread."""
    try:
        if (version := json.loads(content)["format_version"]) > FORMAT_VERSION:
            raise EnginesweepError(
                f"{where} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade enginesweep."
            )
        return kind.model_validate_json(content)
    except (ValueError, KeyError, TypeError) as error:
        raise EnginesweepError(
            f"{where} is damaged. Restore it from a backup, or move it away.\n{error}"
        ) from None


class Store:
    """A folder or a bucket. Readers never see half a value, and of two creators of a key one wins.

    With a bucket, `root` is this home's cache of it, and `wait_s` is how long an outage is sat out.
    """

    def __init__(self, location: Path | str | None = None, *, wait_s: float = 0) -> None:
        location = location or settings.store()
        self.location, self.wait_s = str(location), wait_s
        self.outage_ended_s = -math.inf
        """On the monotonic clock."""
        self.is_remote = self.location.startswith("s3://")
        cache = settings.home() / "cache" / digest(self.location)
        self.root = cache if self.is_remote else Path(location)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(
                f"Cannot use {self.root} as the store: {error.strerror}. Set ENGINESWEEP_HOME or "
                "ENGINESWEEP_STORE to a folder that you can write to."
            ) from None
        self._objects = bucket.connect(self.location) if self.is_remote else LocalStore(self.root)

    @classmethod
    def if_present(cls) -> "Store | None":
        """Opens the store if it exists, for commands that should leave no folder behind."""
        location = settings.store()
        return cls() if isinstance(location, str) or location.is_dir() else None

    def ask(self, request: Callable[[LocalStore | S3Store], T]) -> T:
        if not self.is_remote:
            return self._ask_folder(request)
        answer, waited = bucket.patiently(
            self.location, self.wait_s, partial(request, self._objects)
        )
        if waited:
            self.outage_ended_s = time.monotonic()
        return answer

    def _ask_folder(self, request: Callable[[LocalStore | S3Store], T]) -> T:
        try:
            return request(self._objects)
        except AlreadyExistsError:
            raise
        except BaseError as error:
            raise Unavailable(
                f"Cannot use the store at {self.location}. Check that its disk has room, and that "
                f"you may write there. {bucket.cause_of(error)}"
            ) from None

    def create(self, key: str, record: Record) -> bool:
        """Writes the record unless the key is taken, and tells whether it did."""
        content = record.model_dump_json(indent=1).encode()
        try:
            self.ask(lambda objects: obstore.put(objects, key, content, mode="create"))
        except AlreadyExistsError:
            # A request whose answer was lost is sent again, and then meets its own record.
            return self.is_remote and self.get(key) == content
        self.flush(key)
        return True

    def flush(self, key: str) -> None:
        """Syncs a file to disk, or a power cut could empty it and spare a config that names it."""
        if self.is_remote:
            return
        try:
            with self.path(key).open("rb") as file:
                os.fsync(file.fileno())
        except OSError as error:
            raise Unavailable(f"Cannot save {self.uri(key)}: {error.strerror}.") from None

    def settle(self, key: str, record: R) -> R:
        """Writes the record unless the key is taken, and returns whichever record has the key."""
        return record if self.create(key, record) else self.require(key, type(record))

    def read(self, key: str, kind: type[R]) -> R | None:
        nearby = self.is_remote and _KEPT_NEARBY.fullmatch(key)
        if (content := self._get_once(key) if nearby else self.get(key)) is None:
            return None
        return parse(content, kind, self.uri(key))

    def _get_once(self, key: str) -> bytes | None:
        content = read_if_present(self.path(key))
        if content is None and (content := self.get(key)) is not None:
            write_atomically(self.path(key), content, durable=False)
        return content or self.get(key)  # A power cut may have left the copy empty.

    def require(self, key: str, kind: type[R]) -> R:
        if (record := self.read(key, kind)) is None:
            raise EnginesweepError(
                f"{self.uri(key)} is missing. Every worker must see the same ENGINESWEEP_STORE."
            )
        return record

    def get(self, key: str) -> bytes | None:
        try:
            return self.ask(lambda objects: bytes(obstore.get(objects, key).bytes()))
        except FileNotFoundError:
            return None

    def put(self, key: str, content: bytes) -> None:
        """Writes what is not a record and may be replaced: artifacts and heartbeats."""
        self.ask(lambda objects: obstore.put(objects, key, content))
        self.flush(key)

    def names(self, prefix: str) -> list[str]:
        """Returns the keys and folders directly under a prefix, sorted."""
        listing = self.ask(lambda objects: obstore.list_with_delimiter(objects, prefix))
        keys = [*listing["common_prefixes"], *(entry["path"] for entry in listing["objects"])]
        return sorted(key.rsplit("/", 1)[-1] for key in keys)

    def numbers(self, prefix: str) -> list[int]:
        """Returns the numbers of the numbered entries directly under a prefix."""
        stems = (name.removesuffix(".json") for name in self.names(prefix))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def entries(self, prefix: str = "") -> list[Entry]:
        """Returns all that is under a prefix, at any depth."""
        found = self.ask(lambda objects: obstore.list(objects, prefix or None).collect())
        return [Entry(entry["path"], entry["size"], entry["last_modified"]) for entry in found]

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
