"""Checks a trial's settings against what its running server says of them."""

import json
from dataclasses import replace
from functools import partial

import httpx

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job
from enginesweep.backends.server_flags.read_back import ServerView
from enginesweep.core import plural
from enginesweep.core.config.space import Options
from enginesweep.core.model import CHECKPOINT_OPTION
from enginesweep.host import http
from enginesweep.host.secrets import redact
from enginesweep.measure.serving import Server
from enginesweep.steps.trial.running_trial import Rejection, RunningTrial

_TIMEOUT_S = 30
_FILE = "server-settings.json"


def _get(server: Server, route: str) -> str | None:
    headers = {"Authorization": f"Bearer {server.api_key}"} if server.api_key else {}
    try:
        with http.client(_TIMEOUT_S, use_proxy=False) as client:
            return client.get(server.address + route, headers=headers).raise_for_status().text
    except httpx.HTTPError:
        return None


def check(running: RunningTrial, job: Job, server: Server) -> Rejection | None:
    """Rejects a candidate whose options the server has dropped or changed.

    Its figures would be put down to settings that it did not have. A flag of `args` gets only a
    warning, because it is the same for all candidates and in production.
    """
    if (flags := BACKENDS[job.space.backend].flags) is None:
        return None
    view = ServerView(partial(_get, server), server.child.output())
    if not (found := flags.read_settings(view)):
        running.warn(f"The server of {running.trial.label} did not say what settings it runs with.")
        return None
    (running.artifacts / _FILE).write_text(redact(json.dumps(found, indent=1)), encoding="utf-8")
    args = flags.syntax.args_of(job.space)
    running.warn(*(f"In spite of 'args', {one}." for one in flags.differences(args, found)))
    asked = {name: value for name, value in job.options.items() if name != CHECKPOINT_OPTION}
    if differences := flags.differences(asked, found):
        return Rejection("settings", f"the server does not run as asked: {'; '.join(differences)}")
    return uncounted_devices(job, found)


def uncounted_devices(job: Job, found: Options) -> Rejection | None:
    """Rejects a server that runs on more devices than its trial counts.

    A parallel size may come from a config file. Figures for each device would then be wrong.
    """
    reported = job.options | {o: v for o, v in found.items() if o != CHECKPOINT_OPTION}
    recipe = BACKENDS[job.space.backend].recipe
    counted, used = (recipe(replace(job, options=own)).devices for own in (job.options, reported))
    if used <= counted:
        return None
    remedy = "Write each parallel size in 'args' or as an option, by its whole name"
    devices = plural.counted(used, "device")
    return Rejection("settings", f"the server runs on {devices}, not {counted}. {remedy}")
