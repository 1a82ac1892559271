"""Frees the room that users' own prompts take in the store."""

import contextlib
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import PurePosixPath

from enginesweep.core.errors import Unavailable
from enginesweep.core.records.base import now
from enginesweep.core.records.pins import Link
from enginesweep.store import prompts
from enginesweep.store.listing import Entry
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

_KEPT_FOR = timedelta(days=30)


def _matching(entries: Sequence[Entry], pattern: str) -> list[Entry]:
    return [entry for entry in entries if PurePosixPath("/", entry.key).match(f"/{pattern}")]


def every(entries: Sequence[Entry]) -> list[Entry]:
    """Returns all files with the text of users' requests, damaged ones too."""
    return [e for e in entries if re.fullmatch(r"(.*/)?prompts/[^/]+\.jsonl[^/]*", e.key)]


def unused(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    """Returns the prompts that no run has begun with for a month. Reuse needs only their digest."""
    old = [e for e in _matching(entries, "prompts/*.jsonl") if now() - e.modified_at > _KEPT_FOR]
    links = _matching(entries, "sweeps/*/runs/*/prompts/*.json") if old else []
    recent = (store.read(e.key, Link) for e in links if now() - e.modified_at <= _KEPT_FOR)
    used = {prompts.key_of(link.id) for link in recent if link}
    return [entry for entry in old if entry.key not in used]


def share_copies(store: Store, entries: Sequence[Entry], *, dry_run: bool) -> int:
    """Keeps one of the copies that each run of format 1 has to itself. Returns the bytes freed."""
    stored, freed_bytes = {entry.key for entry in entries}, 0
    for entry in _matching(entries, "sweeps/*/runs/*/prompts/[!.]*.jsonl"):
        _, sweep, _, run_id, _, name = entry.key.split("/")
        run, workload = Run(store, sweep, run_id), name.removesuffix(".jsonl")
        with contextlib.suppress(Unavailable):  # On a full disk, the next prune does it.
            key = prompts.key_of(run.prompts_digest(workload) or "")
            if not dry_run:
                run.share_prompts(workload)
            freed_bytes += entry.size_bytes if key in stored else 0
            stored.add(key)
    return freed_bytes
