"""Uploads the worker's compiled graphs to a cache repo on the Hub."""

import os
import re
import time
from contextlib import suppress

from enginesweep.backends.interface import CommandContext, Job, Runner
from enginesweep.backends.neuron import exporting, hub_cache, toolchain
from enginesweep.backends.neuron.options import Export, Settings
from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.core.records.run import Toolchain
from enginesweep.host.processes.children import Command

SWITCH_VARIABLE = "ENGINESWEEP_NEURON_PUBLISH"
PAUSES_S = (1, 10, 60)
"""Before each retry."""
_AGAIN = "The next run tries again if it has a slot for each candidate, as a cache config has."
_PERMANENT_ERRORS = r"40[134] (Client Error|Forbidden)|not supported for S3|does not exist"


def is_wanted(job: Job) -> bool:
    chosen = Settings(**job.space.settings).publish
    if chosen is None:
        return os.environ.get(SWITCH_VARIABLE, "").lower() in ("1", "true", "yes", "on")
    return chosen


def command(job: Job, repo: str, found: Toolchain | None) -> Command:
    arguments = ("neuron", "cache", "synchronize", "--repo_id", repo)
    return toolchain.command(found, *arguments, env=exporting.environment(job))


def _synchronize(upload: Command, run: Runner) -> None:
    """optimum-neuron 0.4.5 gives up when its commit collides with another. Our workers take
    turns, but others may write to the repo too."""
    for pause_s in (*PAUSES_S, None):
        try:
            run(upload)
            return
        except (TrialFailure, Unavailable) as error:
            told = f"{error}\n{error.log_tail if isinstance(error, TrialFailure) else ''}"
            if pause_s is None or re.search(_PERMANENT_ERRORS, told):
                raise
        time.sleep(pause_s)


def publish(job: Job, export: Export, context: CommandContext, run: Runner) -> list[str]:
    """Returns warnings: an engine that could not be published is still worth measuring."""
    found = context.toolchain
    assert found
    if (repo := hub_cache.custom_repo(job)) is None:
        return [
            "Nothing was published, because no cache repo is named. Set 'cache_repo' in the "
            f"space, or {hub_cache.REPO_VARIABLE} on the worker."
        ]

    def is_listed() -> bool | None:
        if export.kind == "decoder":
            with suppress(Unavailable):
                return hub_cache.has(repo, job, export, found)
        return None

    if not toolchain.compiler_flags(job.space.env) and is_listed():
        return []
    try:
        _synchronize(command(job, repo, found), run)
    except (TrialFailure, Unavailable) as error:
        return [f"Could not publish to {repo}. {error} {_AGAIN}"]
    if is_listed() is False:
        return [
            f"{repo} has this worker's compile cache now, but its registry does not list this "
            "engine. It was exported from a folder, or on a worker with another compile cache."
        ]
    return []
