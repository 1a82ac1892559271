"""Puts an engine or a tokenizer where a server reads it, verified before a config names it."""

import contextlib
import itertools
import logging
import os
import shutil
import stat
import time
from pathlib import Path

from enginesweep.core import text
from enginesweep.core.digest import digest, file_sha256
from enginesweep.core.errors import PromotionError
from enginesweep.core.model import Model
from enginesweep.core.records.decisions import Placement, Promotion
from enginesweep.core.records.engines import Engine
from enginesweep.host import settings
from enginesweep.host.files import read_if_present
from enginesweep.models import resolve
from enginesweep.servers import rollout_of
from enginesweep.servers.interface import Target
from enginesweep.store import engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store

log = logging.getLogger(__name__)

KEPT_CHAMPIONS = 4
"""The copies of the live champion stay, and those of three rollbacks."""


def _copy_for(target: Target, name: str, files: dict[str, str], *, is_engine: bool) -> Placement:
    server = target.server
    root = target.on_host(server.engines) if server.engines else settings.home() / "engines"
    return Placement(
        folder=str(root / target.sweep / name),
        seen_as=str(Path(server.engines_seen_as or root, target.sweep, name)),
        files=files,
        is_copy=True,
        is_engine=is_engine,
    )


def of_engine(target: Target, store: Store, engine: Engine) -> Placement:
    files = {file.name: file.sha256 for file in engine.files}
    # A remote store's engines lie in a cache, which may drop them under a running server.
    if (target.server.engines or store.is_remote) and not rollout_of(target).uploads_engine:
        return _copy_for(target, f"engine-{digest(files)}", files, is_engine=True)
    folder = str(engines.folder_of(store, engine))
    return Placement(folder=folder, seen_as=folder, files=files, is_copy=False)


def of_tokenizer(target: Target, model: Model) -> Placement:
    """Returns where a server reads the tokenizer. Its files are known once it is placed."""
    name = digest([(own.id, own.commit) for own in (model, model.tokenizer) if own])
    return _copy_for(target, f"tokenizer-{name}", {}, is_engine=False)


def is_named(placement: Placement, config: str) -> bool:
    """Tells whether a config has the end of its path. The rest may be escaped or quoted."""
    return "/".join(Path(placement.seen_as).parts[-1 if placement.is_copy else -3 :]) in config


def place(placement: Placement, store: Store, engine: Engine | None, model: Model) -> Placement:
    if not placement.is_copy:
        return placement
    if placement.is_engine:
        if engine is None or not engines.is_intact(store, engine):
            raise PromotionError(f"The store no longer has the engine of {placement.folder}.")
        source = engines.folder_of(store, engine)
    else:
        # transformers looks in config.json for a tokenizer's class.
        names = {*resolve.tokenizer_files(model), *{"config.json"}.intersection(model.files)}
        source = resolve.fetch(model, names)
        files = {name: file_sha256(source / name) for name in sorted(names)}
        placement = placement.model_copy(update={"files": files})
    folder = Path(placement.folder)
    try:
        for name, sha256 in placement.files.items():
            if not (folder / name).is_file() or file_sha256(folder / name) != sha256:
                _copy(source / name, folder / name, sha256)
        if engine and placement.is_engine:
            for path in (folder / file.name for file in engine.files if file.executable):
                if not (mode := path.stat().st_mode) & stat.S_IXUSR:
                    path.chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
            for name in engine.empty_folders:
                (folder / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PromotionError(f"Cannot copy to {folder}: {error.strerror}.") from None
    return placement


def remove_strays(copy: Placement) -> None:
    """Deletes the files that were not measured, which a server could load with the rest."""
    for path in Path(copy.folder).rglob("*"):
        if not path.is_dir() and path.relative_to(copy.folder).as_posix() not in copy.files:
            path.unlink()


def _copy(source: Path, path: Path, sha256: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    size, free = source.stat().st_size, shutil.disk_usage(path.parent).free
    if size > free:  # Filling the server's disk could take the server down.
        raise PromotionError(f"{path} needs {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free.")
    log.debug("Copying %s to %s", source, path)
    draft = path.with_name(f".{path.name}.partial")
    try:
        shutil.copyfile(source, draft)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        if (found := file_sha256(draft)) != sha256:
            raise PromotionError(f"The copy at {path} has the SHA-256 {found}, and not {sha256}.")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_whole(placement: Placement, entry: Promotion) -> bool:
    """Tells whether the folder still has what the entry placed. Touched files are hashed."""

    def is_same(path: Path, sha256: str) -> bool:
        if not path.is_file():
            return False
        is_untouched = path.stat().st_ctime < entry.created_at.timestamp() <= time.time()
        return is_untouched or file_sha256(path) == sha256

    return all(is_same(Path(placement.folder, name), sha) for name, sha in placement.files.items())


def prune(ledger: Ledger, host: str) -> None:
    """Removes the copies that this host made for the sweep, and that no near rollback needs."""
    champions = list(itertools.islice(ledger.champions(), KEPT_CHAMPIONS + 1))
    needed = {p.folder for entry in champions[:KEPT_CHAMPIONS] for p in entry.placed}
    # Earlier promotions have dealt with all before the champion that has just become too old.
    oldest = champions[-1].number if len(champions) > KEPT_CHAMPIONS else 0
    for entry in itertools.takewhile(lambda entry: entry.number >= oldest, ledger.newest_first()):
        unused = {Path(p.folder) for p in entry.placed if p.is_copy and p.folder not in needed}
        for folder in unused if entry.host == host else ():
            with contextlib.suppress(OSError):
                # A server that has left the sweep since then still runs its copy.
                configs = (read_if_present(Path(file.path)) or b"" for file in entry.files)
                if not any(folder.name in text.decode_leniently(config) for config in configs):
                    shutil.rmtree(folder)
