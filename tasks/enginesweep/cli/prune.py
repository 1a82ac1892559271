"""The command that frees disk. It returns its exit status."""

from typing import Any

from enginesweep.cli import terminal
from enginesweep.host import disk, settings
from enginesweep.steps.upkeep.prune import KEEP_ROLLBACKS, StoredEngine, prune_store
from enginesweep.store.objects import Store


def _engine_as_json(stored: StoredEngine) -> dict[str, Any]:
    engine = stored.engine
    described = {"key": engine.key, "model": engine.inputs.get("model")}
    use = {"used_at": stored.used_at, "spared_as": stored.kept_because}
    return described | {"size_bytes": stored.size_bytes} | use


def prune(
    quota: str | None,
    keep_rollbacks: int | None,
    *,
    dry_run: bool,
    as_json: bool,
    prompts: bool = False,
) -> int:
    with terminal.command(as_json=as_json, results="removed"), terminal.progress():
        quota_bytes = disk.parse_size(quota, "--quota") if quota else settings.quota_bytes()
        depth = KEEP_ROLLBACKS if keep_rollbacks is None else keep_rollbacks
        done = prune_store(Store(), quota_bytes, depth, all_prompts=prompts, dry_run=dry_run)
    if as_json:
        sizes = {
            name: getattr(done, name) for name in ("quota_bytes", "before_bytes", "after_bytes")
        }
        removed, kept = (list(map(_engine_as_json, some)) for some in (done.removed, done.kept))
        terminal.print_json(sizes | {"dry_run": dry_run, "removed": removed, "kept": kept})
    else:
        console = terminal.console()
        verbs = [(stored, "would go" if dry_run else "removed") for stored in done.removed]
        verbs += [(held, f"spared: {held.kept_because}") for held in done.kept if held.kept_because]
        for stored, verb in verbs:
            engine, size = stored.engine, disk.size_text(stored.size_bytes)
            console.print(f"{engine.key}  {size:>9}  {engine.inputs.get('model')}  {verb}")
        console.print(done.summary)
    return 1 if done.is_over_quota else 0
