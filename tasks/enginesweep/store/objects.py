"""Keys and bytes. The other modules of this package give the keys their meaning."""

import json
from pathlib import Path
from typing import TypeVar

import obstore
from obstore.exceptions import AlreadyExistsError
from obstore.store import LocalStore

from enginesweep.core.errors import BadInput, EnginesweepError
from enginesweep.core.records import FORMAT_VERSION, Record
from enginesweep.host import settings

R = TypeVar("R", bound=Record)


class Store:
    """A folder. Readers never see half a value, and of two creators of a key exactly one wins."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or settings.store()
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(
                f"Cannot use {self.root} as the store: {error.strerror}. Set ENGINESWEEP_HOME or "
                "ENGINESWEEP_STORE to a folder that you can write to."
            ) from None
        self._objects = LocalStore(self.root)

    def create(self, key: str, record: Record) -> bool:
        """Writes the record unless the key is taken, and tells whether it did."""
        try:
            content = record.model_dump_json(indent=1).encode()
            obstore.put(self._objects, key, content, mode="create")
        except AlreadyExistsError:
            return False
        return True

    def settle(self, key: str, record: R) -> R:
        """Whichever record got the key: this one, or an earlier one."""
        return record if self.create(key, record) else self.require(key, type(record))

    def read(self, key: str, kind: type[R]) -> R | None:
        if (content := self.get(key)) is None:
            return None
        try:
            if (version := json.loads(content)["format_version"]) > FORMAT_VERSION:
                raise EnginesweepError(
                    f"{self.path(key)} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade enginesweep."
                )
            return kind.model_validate_json(content)
        except (ValueError, KeyError, TypeError) as error:
            raise EnginesweepError(
                f"{self.path(key)} is damaged. Restore it from a backup, or move it away.\n{error}"
            ) from None

    def require(self, key: str, kind: type[R]) -> R:
        if (record := self.read(key, kind)) is None:
            raise EnginesweepError(
                f"{self.path(key)} is missing. Every worker must see the same ENGINESWEEP_STORE."
            )
        return record

    def get(self, key: str) -> bytes | None:
        try:
            return bytes(obstore.get(self._objects, key).bytes())
        except FileNotFoundError:
            return None

    def put(self, key: str, content: bytes) -> None:
        """For what is not a record and may be replaced: artifacts and heartbeats."""
        obstore.put(self._objects, key, content)

    def names(self, prefix: str) -> list[str]:
        """The keys and folders directly under a prefix, sorted."""
        listing = obstore.list_with_delimiter(self._objects, prefix)
        keys = [*listing["common_prefixes"], *(entry["path"] for entry in listing["objects"])]
        return sorted(key.rsplit("/", 1)[-1] for key in keys)

    def numbers(self, prefix: str) -> list[int]:
        """Like `names`, for numbered entries."""
        stems = (name.removesuffix(".json") for name in self.names(prefix))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def path(self, key: str) -> Path:
        """Where programs on this worker find what is under the key."""
        return self.root / key
