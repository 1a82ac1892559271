"""Uploads the worker's compiled graphs to a cache repo on the Hub."""

import os
import re
import time
from contextlib import suppress
from functools import partial

from enginesweep.backends.interface import CommandContext, Job, Preflight, Runner
from enginesweep.backends.neuron import compile_cache, exporting, hub_cache, toolchain
from enginesweep.backends.neuron.options import Export, Settings
from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.core.records.run import Toolchain
from enginesweep.host import deadline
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


def _check_rights(job: Job, context: CommandContext, _run: Runner) -> list[str]:
    from huggingface_hub import HfApi, errors

    if (repo := hub_cache.custom_repo(job)) is None:
        return []  # `publish` warns of it.
    instead = "or set 'publish: false'."
    if compile_cache.location(exporting.environment(job)).startswith("s3://"):
        problem = "optimum-neuron cannot publish a compile cache that is on S3"
        raise TrialFailure("unavailable", f"{problem}. Unset {compile_cache.VARIABLE}, {instead}")
    try:
        deadline.within(hub_cache.TIMEOUT_S, partial(HfApi().auth_check, repo, write=True))
    except Exception as error:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        is_refused = status in (401, 403) or isinstance(error, errors.RepositoryNotFoundError)
        # A container may be given another token, and a mirror may lack the route.
        if is_refused and not (context.toolchain and context.toolchain.prefix):
            remedy = f"Create it, set HF_TOKEN to a token that may write to it, {instead}"
            problem = f"this worker cannot publish to {repo} (HTTP {status})"
            raise TrialFailure("unavailable", f"{problem}. {remedy}") from None
        why = f"HTTP {status}" if status else str(error)
        return [f"The right to publish to {repo} was not checked before the build: {why}"]
    return []


def preflight(job: Job) -> Preflight:
    """Returns the check that keeps a worker from compiling what it then could not publish."""
    repo = Settings(**job.space.settings).cache_repo
    return Preflight("publish", partial(_check_rights, job), {"repo": repo}, needs_devices=False)


def _synchronize(upload: Command, run: Runner) -> None:
    """Runs the upload, and retries it unless its error is permanent.

    optimum-neuron 0.4.5 gives up when its commit collides with another. Our workers take turns, but
    others may write to the repo too.
    """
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

    if not toolchain.compiler_flags(exporting.environment(job)) and is_listed():
        return []
    # A cached failure would be uploaded too, and replayed on hosts that could have compiled it.
    compile_cache.clear_leftovers(exporting.environment(job))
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
