"""Notices what is done to the servers while a run is under way."""

import contextlib
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.decisions import ProductionSnapshot
from enginesweep.core.records.run import Plan
from enginesweep.steps.server_configs import render
from enginesweep.store.runs import Run


def _files(plan: Plan) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for target in render.written_to(plan).values():
        with contextlib.suppress(EnginesweepError, OSError):
            files = render.current_files(target)
            found |= {str(path): render.fingerprint(content) for path, content in files.items()}
    return found


def take(plan: Plan) -> ProductionSnapshot:
    """Returns what this host can see. The one that promotes may see more."""
    endpoints = {}
    with contextlib.suppress(EnginesweepError):
        endpoints = render.live_endpoints(plan)
    return ProductionSnapshot(host=socket.gethostname(), files=_files(plan), endpoints=endpoints)


def _was_touched(path: Path, plan: Plan) -> bool:
    """Tells whether its inode changed during the run. `mv`, `cp -p` and rsync keep the mtime."""
    began = plan.created_at.timestamp()
    return path.exists() and max(path.stat().st_ctime, path.lstat().st_ctime) > began


def changes_since(
    run: Run, endpoints: Mapping[int, str], ours: Mapping[str, object]
) -> Iterator[str]:
    """Yields how the servers differ from when the run began.

    `ours` has the fingerprint with which enginesweep last left a config. Writing that is no edit.
    """
    plan, then = run.plan, run.production_snapshot()
    seen = then.files if then else {}
    if then and then.host != socket.gethostname():
        seen = {path: sha256 for path, sha256 in seen.items() if sha256}  # It may lack the mount.
    for path, sha256 in _files(plan).items():
        is_edited = seen[path] != sha256 if path in seen else _was_touched(Path(path), plan)
        if is_edited and (path not in ours or ours[path] != sha256):
            yield f"{path} has been {'edited' if sha256 else 'deleted'} since this run began"
    for position, name in (then.endpoints if then else {}).items():
        if endpoints.get(position, name) != name:
            where, moved_to = render.written_to(plan)[position].path, endpoints[position]
            yield f"the endpoint of {where} has been moved to {moved_to} since this run began"
