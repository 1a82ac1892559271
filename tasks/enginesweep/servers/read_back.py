"""Asks a running vLLM or SGLang whether it has the flags that a promotion changed."""

import json
import re
from contextlib import suppress
from functools import cache

from enginesweep.backends.server_flags.read_back import ServerFlags, ServerView
from enginesweep.core.config.space import Options
from enginesweep.core.model import CHECKPOINT_OPTION
from enginesweep.servers import asking
from enginesweep.servers.interface import ReadBack, Target


def _view(target: Target) -> ServerView:
    @cache
    def get(route: str) -> str | None:
        try:
            return asking.page(target, route)
        except asking.NoSuchPage:  # A proxy in front may pass on only the completion routes.
            return None

    return ServerView(get)


def _start(view: ServerView) -> str | None:
    """Returns what tells one start from another: vLLM's start time, or SGLang's start phases."""
    if began := re.search(r"^process_start_time_seconds (\S+)", view.get("/metrics") or "", re.M):
        return began[1]
    with suppress(ValueError, AttributeError):
        info = json.loads(view.get("/server_info") or "")
        marks = [info.get("startup_time"), info.get("random_seed")]
        is_seed_fixed = "--random-seed" in str(info.get("launch_command", "--random-seed"))
        return json.dumps(marks) if marks[0] or (marks[1] and not is_seed_fixed) else None
    return None


def _checkpoint(view: ServerView, found: Options) -> object:
    with suppress(ValueError, LookupError, TypeError):
        return (
            found.get("model_path") or json.loads(view.get("/v1/models") or "")["data"][0]["root"]
        )
    return None


def compare(target: Target, flags: ServerFlags, wanted: Options, replaced: Options) -> ReadBack:
    """Holds the server to the options that differ between its config and the one before.

    The others prove nothing, and the server may always have adjusted or overruled them. The
    checkpoint is the option `model`, and a server may know it by a folder's name.
    """
    found = flags.read_settings(view := _view(target))
    changed = {name: value for name, value in wanted.items() if value != replaced.get(name)}
    differences = flags.differences(changed, found)
    # A flag that was left out may have had this very value, as its default.
    was_other = {name: value for name, value in replaced.items() if name in changed}
    is_shown = bool(flags.differences(was_other, found))
    if CHECKPOINT_OPTION in changed and (served := _checkpoint(view, found)):
        is_shown |= served == wanted[CHECKPOINT_OPTION] and CHECKPOINT_OPTION in replaced
        if served == replaced.get(CHECKPOINT_OPTION):
            differences.append(f"its model is {served}, not {wanted[CHECKPOINT_OPTION]}")
    return ReadBack("; ".join(differences) or None, is_shown, _start(view))
