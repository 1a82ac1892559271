"""Makes a server read its config, and proves that it then runs that config and answers."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil

from enginesweep.core.errors import BadInput, EnginesweepError, PromotionError
from enginesweep.core.records.run import Plan
from enginesweep.host.processes import cancel
from enginesweep.host.processes.children import Command
from enginesweep.host.secrets import redact
from enginesweep.measure import lexicon, serving
from enginesweep.measure.prompts import Prompts
from enginesweep.servers import asking, kind_of
from enginesweep.servers.interface import Target
from enginesweep.steps.server_configs import render


@dataclass(frozen=True)
class ReloadEvidence:
    """What tells the server that is wanted from the one before it, beyond its kind's own means."""

    expected: str | None = None
    """On the server's `expect` page."""
    old_engines: Sequence[str] = ()
    old_listeners: frozenset[psutil.Process] = frozenset()


def require_not_cancelled() -> None:
    if cancel.requested():
        raise PromotionError("the run was stopped")


def run_command(target: Target, timeout_s: float, *, cancellable: bool) -> None:
    """Runs the server's `reload`. It is no child of ours, since what it starts must live on."""
    server = target.server
    if server.reload is None:
        return
    command = Command(server.reload)
    deadline_s = time.monotonic() + timeout_s
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command.arguments,
                cwd=target.folder,
                env=command.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise PromotionError(f"cannot start '{server.reload[0]}': {error.strerror}") from None
        try:
            while process.poll() is None:
                if cancellable:
                    require_not_cancelled()
                if time.monotonic() > deadline_s:
                    raise PromotionError(f"{command.program} did not end in {timeout_s:g} s")
                time.sleep(0.05)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            output.seek(0)
            said = redact(output.read().decode(errors="replace")).strip()[-300:]
            raise PromotionError(
                f"{command.program} exited with status {process.returncode}: {said}"
            )


def listeners(target: Target) -> frozenset[psutil.Process]:
    """The processes behind a server's address, if it is on this host and they can be seen."""
    url, found = urlsplit(target.address), set()
    if url.hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0", socket.gethostname()):
        with contextlib.suppress(psutil.Error, ValueError):
            for one in psutil.net_connections("tcp"):
                if one.status == psutil.CONN_LISTEN and one.pid and one.laddr[1:] == (url.port,):
                    found.add(psutil.Process(one.pid))
    return frozenset(found)


class _Stale(Exception):
    pass


def _is_proven(target: Target, evidence: ReloadEvidence) -> bool:
    """Raises _Stale or NoAnswer while it is not the new server. False if nothing can tell."""
    own, expect, now = kind_of(target).check, target.server.expect, listeners(target)
    if expect and evidence.expected:
        if evidence.expected not in asking.page(target.address + expect.path):
            raise _Stale(f"{expect.path} does not say '{evidence.expected}'")
        return True
    for process in now & evidence.old_listeners:
        with contextlib.suppress(psutil.Error):
            if own.must_restart(process.cmdline() or [""]):
                raise _Stale(f"its process {process.pid} has not been restarted")
    # A proxy in front may pass on only the completion routes.
    with contextlib.suppress(asking.NoSuchPage, BadInput):
        if own.staleness:
            if why := own.staleness(target, render.current_files(target)):
                raise _Stale(why)
            return True
        listed = asking.page(f"{target.address}/v1/models") if evidence.old_engines else ""
        for folder in filter(listed.__contains__, evidence.old_engines):
            raise _Stale(f"it still lists {folder}")
    return bool(now and not now & evidence.old_listeners)


def check(plan: Plan, target: Target, evidence: ReloadEvidence) -> list[str]:
    """Waits until the server runs the new config and answers. Returns notes, or raises."""
    if target.server.check is None:
        return []
    own, address = kind_of(target).check, target.address
    deadline_s = time.monotonic() + plan.sweep.timeouts.reload_s
    while True:
        require_not_cancelled()
        try:
            _is_proven(target, evidence)
            if own.complete:
                own.complete(target)
            else:
                _await_completion(plan, target, max(1, deadline_s - time.monotonic()))
            proven = _is_proven(target, evidence)  # Again, since only now is it known to be up.
            own.admit(target)
            break
        except _Stale as why:
            failure = f"{address} still runs the old config: {why}"
        except asking.NoAnswer as why:
            failure = f"{address} did not answer after the reload: {why}"
        if time.monotonic() > deadline_s:
            raise PromotionError(failure)
        time.sleep(0.25)
    unproven = (
        f"{address} answers, but nothing shows that it runs the new config. Give it an 'expect'."
    )
    return [] if proven else [redact(unproven)]


def _await_completion(plan: Plan, target: Target, timeout_s: float) -> None:
    names = [kind_of(target).check.served_name(target), plan.model.id]
    prompts = Prompts(lexicon.load(None, None), seed=uuid.uuid4().hex)
    try:
        serving.await_completion(
            target.address, names, ["text", "chat"], prompts, timeout_s, require_not_cancelled
        )
    except EnginesweepError as error:
        raise PromotionError(f"{target.address} did not answer after the reload: {error}") from None
