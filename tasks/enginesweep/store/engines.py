"""Engines, built once and shared by every trial that has the same key.

Each try is a claim at `engines/<key>/<attempt>/`, which gets `files/` and, last of all,
`manifest.json`. An engine that is pruned or found damaged keeps its records, and gets a
`retired.json`. `engines/<key>/uses/` has an empty file for each run that wanted it.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from enginesweep.core.config.space import Options
from enginesweep.core.digest import digest, file_sha256
from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.core.records.engines import Engine, EngineFile, Retirement
from enginesweep.host import disk
from enginesweep.host.locks import locked
from enginesweep.host.processes import cancel
from enginesweep.store import claims, transfer
from enginesweep.store.listing import Entry
from enginesweep.store.objects import Store

log = logging.getLogger(__name__)

_DOWNLOAD_WAIT_S = 6 * 3600

Build = Callable[[Path], Options | None]
"""Fills the folder that it is given, and returns any facts for the manifest."""


def key_of(inputs: dict[str, object]) -> str:
    return digest(inputs)


def prefix_of(engine: Engine) -> str:
    return f"engines/{engine.key}/{engine.attempt}"


def folder_of(store: Store, engine: Engine) -> Path:
    """Returns the engine's folder. From a bucket, `is_intact` and `find` fill it."""
    return store.path(f"{prefix_of(engine)}/files")


def is_stored(store: Store, engine: Engine) -> bool:
    """Tells whether the store has all its files, by their sizes. It fetches none."""
    prefix = prefix_of(engine)
    sizes = {entry.key: entry.size_bytes for entry in store.entries(prefix)}
    return f"{prefix}/retired.json" not in sizes and all(
        sizes.get(f"{prefix}/files/{file.name}") == file.size_bytes for file in engine.files
    )


def is_intact(store: Store, engine: Engine, *, thorough: bool = False) -> bool:
    """Compares the files with the manifest. Unless thorough, it hashes only those touched since.

    From a bucket, it first fetches those that this worker lacks or has damaged.
    """

    def is_here(file: EngineFile) -> bool:
        path = folder_of(store, engine) / file.name
        if not path.is_file() or path.stat().st_size != file.size_bytes:
            return False
        touched = path.stat().st_mtime_ns != file.modified_ns
        return not (thorough or touched) or file_sha256(path) == file.sha256

    if not store.is_remote:
        return all(map(is_here, engine.files))
    lock, prefix = store.path(f"{prefix_of(engine)}/download.lock"), f"{prefix_of(engine)}/files"
    with locked(lock, waiting_for=f"the download of {engine.key}", timeout_s=_DOWNLOAD_WAIT_S):
        if not (missing := [file for file in engine.files if not is_here(file)]):
            return True
        if not is_stored(store, engine):
            return False
        log.debug("Fetching engine %s (%s)", engine.key, disk.size_text(engine.size_bytes))
        for file in missing:
            # Twice, so that only damage in the bucket retires it, and none on the way.
            if not any(transfer.download(store, prefix, file) for _ in range(2)):
                retire(store, prefix_of(engine), f"{file.name} differs from the manifest")
                return False
        for name in engine.empty_folders:
            (folder_of(store, engine) / name).mkdir(parents=True, exist_ok=True)
    return True


def retire(store: Store, attempt: str, reason: str) -> None:
    """Marks an engine, so that it is no longer found and is built again when wanted."""
    store.create(f"{attempt}/retired.json", Retirement(reason=reason))


def is_retired(store: Store, attempt: str) -> bool:
    key = f"{attempt}/retired.json"
    return bool(store.read(key, Retirement)) or key in store.damaged


def note_use(store: Store, key: str, sweep: str, run: str) -> None:
    """Keeps the engine from being pruned until the run ends. Call it before `find`."""
    store.put(f"engines/{key}/uses/{sweep}={run}", b"")


def user_of(use: Entry) -> tuple[str, str]:
    """Returns the sweep and the run."""
    sweep, _, run = use.key.rpartition("/")[2].partition("=")
    return sweep, run


def published(store: Store, key: str) -> Iterator[Engine]:
    """Yields the finished builds of a key that have not been retired."""
    for attempt in store.numbers(f"engines/{key}"):
        engine = store.read(f"engines/{key}/{attempt}/manifest.json", Engine)
        # A copy of an attempt's folder under another number is no build.
        if engine and engine.attempt == attempt and not is_retired(store, prefix_of(engine)):
            yield engine


def find(store: Store, key: str) -> Engine | None:
    # In a bucket also: a copy on this worker alone could not be confirmed or promoted on another.
    whole = (e for e in published(store, key) if not store.is_remote or is_stored(store, e))
    return next((engine for engine in whole if is_intact(store, engine)), None)


def find_or_build(
    store: Store, inputs: dict[str, object], build: Build, wait_s: float
) -> tuple[Engine, bool]:
    """Returns the engine, and whether it was reused."""
    key = key_of(inputs)
    deadline = time.monotonic() + wait_s
    announced = False
    while True:
        latest = claims.latest(store, f"engines/{key}")
        # Before `find`, so that a builder which finishes between the two is not taken over.
        busy = claims.is_alive(store, f"engines/{key}/{latest}")
        if engine := find(store, key):
            return engine, True
        if not busy and (own := claims.take_next(store, f"engines/{key}", latest)):
            _discard_unfinished(store, f"engines/{key}/{latest}")
            return _build(store, key, own, inputs, build), False
        if time.monotonic() > deadline:
            raise Unavailable(f"Another worker has been building engine {key} for {wait_s:g} s.")
        if not announced:
            log.info("Waiting for another worker to build engine %s", key)
            announced = True
        claims.pause(store)


def _discard_unfinished(store: Store, attempt: str) -> None:
    if not store.has(f"{attempt}/manifest.json"):
        store.delete_folder(f"{attempt}/files")


def _build(store: Store, key: str, attempt: int, inputs: dict[str, object], build: Build) -> Engine:
    prefix = f"engines/{key}/{attempt}"
    folder = store.path(f"{prefix}/files")
    with claims.kept_alive(store, prefix):
        try:
            store.delete_folder(f"{prefix}/files")  # A cache can outlive the bucket's content.
            folder.mkdir(parents=True)
            started = time.monotonic()
            facts = build(folder) or {}
            build_s = time.monotonic() - started
            files, empty_folders = _describe(folder)
            if not files:
                raise TrialFailure(
                    "invalid", "the build succeeded, but left no file in {engine_dir}"
                )
            engine = Engine(
                key=key,
                attempt=attempt,
                inputs=inputs,
                files=files,
                empty_folders=empty_folders,
                build_s=build_s,
                facts=facts,
            )
            if store.is_remote:
                transfer.upload(store, f"{prefix}/files", files)
            for file in files:
                store.flush(f"{prefix}/files/{file.name}")
            if claims.latest(store, f"engines/{key}") > attempt or is_retired(store, prefix):
                # Whoever took over has discarded our files, perhaps in the middle of the build.
                raise Unavailable(f"Another worker took over the build of engine {key}.")
            # A builder that a cancellation has stopped may still exit with status 0.
            with cancel.shield():
                store.create(f"{prefix}/manifest.json", engine)
        finally:
            _discard_unfinished(store, prefix)
    return engine


def _describe(folder: Path) -> tuple[tuple[EngineFile, ...], tuple[str, ...]]:
    """Returns the files and the empty folders, as a server sees them: through symbolic links."""
    paths, empty = [], []
    for parent, folders, names in os.walk(folder, followlinks=True):
        paths += [path for name in names if (path := Path(parent, name)).is_file()]
        if not folders and not names:
            empty.append(Path(parent).relative_to(folder).as_posix())
    files = (
        EngineFile(
            name=path.relative_to(folder).as_posix(),
            size_bytes=(status := path.stat()).st_size,
            sha256=file_sha256(path),
            modified_ns=status.st_mtime_ns,
            executable=bool(status.st_mode & 0o100),
        )
        for path in sorted(paths)
    )
    return tuple(files), tuple(sorted(empty))
