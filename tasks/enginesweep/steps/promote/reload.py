"""Makes a server read its config, and proves that it then runs that config and answers."""

import contextlib
import logging
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

import psutil

from enginesweep.core.errors import BadInput, EnginesweepError, PromotionError, Unavailable
from enginesweep.core.records.run import Plan
from enginesweep.formats import sweep_logins
from enginesweep.host import api_keys, logins
from enginesweep.host.processes import cancel
from enginesweep.host.processes.children import Command
from enginesweep.host.secrets import redact, tail
from enginesweep.measure import lexicon, readiness
from enginesweep.measure.prompts import Prompts
from enginesweep.servers import asking, kind_of
from enginesweep.servers.interface import Files, Target
from enginesweep.steps.server_configs import render

log = logging.getLogger(__name__)

_OUTPUT_READ_BYTES = 64 << 10
_LOOKS_AT_STARTS = 8
"""One address may stand for several replicas, each with a start of its own."""
# Neither between two letters or digits, nor at a decimal point.
_WORD_EDGE = r"(?!(?<=[^\W_])[^\W_]|(?<=\d)\.\d|(?<=\d\.)\d)"


@dataclass(frozen=True)
class ReloadEvidence:
    """What tells the server that is wanted from the one before it, beyond its kind's own means."""

    expected: str | None = None
    """On the server's `expect` page."""
    old_engines: Sequence[str] = ()
    old_listeners: frozenset[psutil.Process] = frozenset()
    old_mentions: frozenset[str] = frozenset()
    """Where the `expect` page had the expected text even before the reload."""
    old_files: Files = field(default_factory=dict)
    """The configs that are being replaced."""
    old_starts: frozenset[str | None] = frozenset()
    """The `ReadBack.start` of what answered before the reload."""


def require_not_cancelled() -> None:
    if cancel.requested():
        raise PromotionError("the run was stopped")


def recall_passwords(plan: Plan) -> None:
    """Reads the passwords of `check` and `reload` from the sweep file, since no record has them."""
    sweep_logins.recall(Path(plan.folder), plan.sweep.promote.model_dump_json())
    api_keys.hide_all(plan.sweep)


def require_passwords(plan: Plan) -> None:
    recall_passwords(plan)
    try:
        for server in plan.sweep.promote.servers:
            for word in (server.check or "", *(server.reload or ())):
                logins.restored(word)
            if not server.shadow:
                api_keys.of_server(server)
    except (Unavailable, BadInput) as error:
        raise PromotionError(f"Nothing is promoted, because {error}.") from None


def _output_file() -> IO[bytes]:
    """Returns a file for the command's output, or the null device if the disk is full."""
    try:
        return tempfile.TemporaryFile()
    except OSError:
        return Path(os.devnull).open("r+b")


def run_command(target: Target, timeout_s: float, *, cancellable: bool) -> None:
    """Runs the server's `reload`. It is no child of ours, since what it starts must live on."""
    server = target.server
    if server.reload is None:
        return
    command = Command(server.reload)
    log.debug("Reloading the server of %s with %s", target.path, command.program)
    deadline_s = time.monotonic() + timeout_s
    with _output_file() as output:
        try:
            process = subprocess.Popen(
                command.arguments_to_run(),
                cwd=target.folder if target.folder.is_dir() else None,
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
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_READ_BYTES))
            said = tail(output.read().strip(), 300)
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


def mentions(expected: str, page: str) -> set[str]:
    """Returns the whole names on the page that have the expected text as whole words.

    So `batch=1` is not in `batch=16` or `batch=1.5`, and `Q4_0` is in `chat-Q4_0.gguf`.
    """
    whole = _WORD_EDGE + re.escape(expected) + _WORD_EDGE
    found = set()
    for text in {page, re.sub(r"\\[nrt]", " ", page)}:  # A page may quote a config in JSON.
        for match in re.finditer(whole, text):
            before = re.findall(r"(?:[^\W_]+[._-])*$", text[: match.start()][-200:])[0]
            after = re.findall(r"^(?:[._-][^\W_]+)*", text[match.end() :][:200])[0]
            found.add(before + expected + after)
    return found


def with_old_server(target: Target, evidence: ReloadEvidence) -> ReloadEvidence:
    """Adds how the server looks before its config changes. None of that can prove the change."""
    found: set[str] = set()
    if (expect := target.server.expect) and evidence.expected:
        with contextlib.suppress(asking.NoAnswer):
            found = mentions(evidence.expected, asking.page(target, expect.path))
    return replace(
        evidence,
        old_listeners=listeners(target),
        old_mentions=frozenset(found),
        old_starts=frozenset(_starts(target)),
    )


def _starts(target: Target) -> Iterator[str | None]:
    if (read_back := kind_of(target).check.read_back) and target.server.check:
        with contextlib.suppress(asking.NoAnswer, BadInput):
            files = render.current_files(target)
            for _ in range(_LOOKS_AT_STARTS):
                yield read_back(target, files, files).start


class _Stale(Exception):
    pass


def _is_proven(target: Target, evidence: ReloadEvidence) -> bool:
    """Tells whether anything proves it the new server. Raises _Stale or NoAnswer if it is not."""
    own, expect, now = kind_of(target).check, target.server.expect, listeners(target)
    if expect and evidence.expected:
        found = mentions(evidence.expected, asking.page(target, expect.path))
        if found - evidence.old_mentions:
            return True
        if evidence.expected not in found:  # At most within a longer name, as in fp8_kv for fp8.
            raise _Stale(f"{expect.path} does not say '{evidence.expected}'")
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
        if own.read_back:
            files = render.current_files(target)
            said = own.read_back(target, files, {**files, **evidence.old_files})
            if said.staleness:
                raise _Stale(said.staleness)
            if said.start and said.start in evidence.old_starts:
                raise _Stale("it has not been restarted")
            if said.shows_change or (said.start and evidence.old_starts):
                return True
        listed = asking.page(target, "/v1/models") if evidence.old_engines else ""
        for folder in filter(listed.__contains__, evidence.old_engines):
            raise _Stale(f"it still lists {folder}")
    return bool(now and not now & evidence.old_listeners)


def check(plan: Plan, target: Target, evidence: ReloadEvidence) -> list[str]:
    """Waits until the server runs the new config and answers. Returns notes, or raises."""
    if target.server.check is None:
        return []
    own, address = kind_of(target).check, target.address
    timeout_s, began_s, told = plan.sweep.timeouts.reload_s, time.monotonic(), set[type]()
    deadline = readiness.Deadline(timeout_s, "timeouts.reload_s")
    waiting = f"Waiting up to {timeout_s:g} s for {redact(address)} to answer with its config"
    log.debug("%s", waiting)
    kind: type
    while True:
        require_not_cancelled()
        try:
            _is_proven(target, evidence)
            if own.complete:
                own.complete(target)
            else:
                _await_completion(plan, target, deadline)
            proven = _is_proven(target, evidence)  # Again, since only now is it known to be up.
            own.admit(target)
            break
        except _Stale as why:
            failure, kind = f"{address} still runs the old config: {why}", type(why)
        except asking.NoAnswer as why:
            failure, kind = f"{address} did not answer after the reload: {why}", type(why)
        if deadline.has_passed:
            raise PromotionError(failure)
        if kind not in told:
            told.add(kind)
            log.debug("%s. So far, %s", waiting, redact(failure))
        time.sleep(0.25)
    how = "runs that config and answers" if proven else "answers"
    log.info(
        "The check passed after %.0f s: %s %s.", time.monotonic() - began_s, redact(address), how
    )
    unproven = (
        f"{address} answers, but nothing shows that it runs the new config. Give it an 'expect' "
        "that names what changes."
    )
    return [] if proven else [redact(unproven)]


def _await_completion(plan: Plan, target: Target, deadline: readiness.Deadline) -> None:
    names = [kind_of(target).check.served_name(target), plan.model.id]
    prompts = Prompts(lexicon.load(None, None), seed=uuid.uuid4().hex)
    try:
        address, key = logins.restored(target.address), api_keys.of_server(target.server)
        endpoint = readiness.Endpoint(address, names, key, target.server.served_model)
        readiness.await_completion(
            endpoint, ["text", "chat"], prompts, deadline, require_not_cancelled
        )
    except EnginesweepError as error:
        raise PromotionError(f"{target.address} did not answer after the reload: {error}") from None
