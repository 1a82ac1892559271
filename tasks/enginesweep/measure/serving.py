"""Starts a server, proves that it is the one answering, and waits for a real completion."""

import asyncio
import re
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from enginesweep.core.errors import TrialFailure, Unavailable
from enginesweep.core.prompt import Form
from enginesweep.host.processes import children, ports
from enginesweep.host.processes.children import Child, Command
from enginesweep.host.secrets import redact
from enginesweep.measure import stream
from enginesweep.measure.dialect import Dialect, NoCompletion, negotiate, served_models
from enginesweep.measure.prompts import Prompts

_PORT_ATTEMPTS = 3
# Some servers answer 404 or 400 for a moment, until their routes or their model are there.
_REFUSAL_GRACE_S = 10


def await_completion(
    address: str,
    likely_names: Sequence[str],
    forms: Sequence[Form],
    prompts: Prompts,
    timeout_s: float,
    require_alive: Callable[[], None] = lambda: None,
) -> Dialect:
    """Waits until a completion comes back. A health route can say yes with a dead engine."""
    last_answer = "no answer"

    async def keep_asking() -> Dialect:
        nonlocal last_answer
        patience_s = time.monotonic() + _REFUSAL_GRACE_S
        while True:
            listed = await served_models(address)
            names = [name for name in likely_names if name in listed] or listed or likely_names
            try:
                return await negotiate(address, names[0], forms, prompts)
            except NoCompletion as error:
                last_answer = redact(str(error))
                if not error.refused:
                    patience_s = time.monotonic() + _REFUSAL_GRACE_S
            if time.monotonic() > patience_s:
                raise TrialFailure("invalid", f"the server gives no completion: {last_answer}")
            await asyncio.sleep(0.2)

    async def watched() -> Dialect:
        deadline_s = time.monotonic() + timeout_s
        asking = asyncio.create_task(keep_asking())
        while not (await asyncio.wait([asking], timeout=0.1))[0]:
            require_alive()
            if time.monotonic() > deadline_s:
                message = f"no completion within {timeout_s:.3g} s; the last try got {last_answer}"
                raise TrialFailure("timed_out", message)
        return asking.result()

    return asyncio.run(watched())


def ask(dialect: Dialect, prompt: str, max_tokens: int, timeout_s: float) -> str:
    """Returns one answer, with normal stopping."""

    async def once() -> stream.Sample:
        body = dialect.with_normal_stopping().body(prompt, max_tokens)
        async with asyncio.timeout(timeout_s):
            return await stream.send(dialect.url, body, stream.Sample(None, max_tokens))

    try:
        sample = asyncio.run(once())
    except TimeoutError:
        raise TrialFailure("timed_out", f"no answer within {timeout_s:g} s") from None
    if sample.error:
        raise TrialFailure("crashed", redact(sample.error))
    return "".join(sample.pieces)


@dataclass(frozen=True)
class Server:
    child: Child
    port: int
    served_name: str

    @property
    def address(self) -> str:
        return f"http://{ports.LOOPBACK}:{self.port}"

    def require_alive(self, patience_s: float = 0) -> None:
        if (status := self.child.wait(patience_s)) is not None:
            raise self.child.death(status)

    def _may_prove_by_name(self) -> bool:
        command = self.child.command
        return any(self.served_name in word for word in (*command.arguments, *command.env.values()))

    def is_ours(self) -> bool:
        """Tells whether our child owns the socket, or in a container has our model name."""

        async def names() -> list[str]:
            async with asyncio.timeout(5):
                return await served_models(self.address)

        if ports.only_listener(self.port, self.child):
            return True
        try:
            return self._may_prove_by_name() and self.served_name in asyncio.run(names())
        except TimeoutError:
            return False

    def _is_open(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((ports.LOOPBACK, self.port)) == 0

    def await_port(self, timeout_s: float) -> bool:
        """Waits until the server listens. Returns False if somebody else got the port first."""
        deadline_s = time.monotonic() + timeout_s
        while (status := self.child.wait(0.05)) is None:
            if self._is_open():
                if self.is_ours():
                    return True
                if not self._may_prove_by_name() and self.child.wait(0.5) is None:
                    return False
                time.sleep(0.5)
            if time.monotonic() > deadline_s:
                message = f"the server did not listen within {timeout_s:.3g} s (timeouts.start_s)"
                raise TrialFailure("timed_out", message)
        if re.search("address already in use|couldn't bind", self.child.output(), re.IGNORECASE):
            return False
        raise self.child.death(status)


@contextmanager
def serving(
    command: Callable[[int, str], Command], timeout_s: float, log_file: Path | None = None
) -> Iterator[Server]:
    """Starts a server of ours. `command` is given the port and the one-time model name.

    A failure in the block gets the server's log, which may also tell its class.
    """
    for _ in range(_PORT_ATTEMPTS):
        port, served_name = ports.free_port(), f"enginesweep-{uuid.uuid4().hex[:12]}"
        with children.running(command(port, served_name), log_file) as child:
            server = Server(child, port, served_name)
            try:
                if server.await_port(timeout_s):
                    yield server
                    return
            except TrialFailure as failure:
                if failure.log_tail:
                    raise
                raise child.failure(failure.kind, str(failure)) from None
    raise Unavailable(
        f"{_PORT_ATTEMPTS} times, a process that is not the server's had its port. If the server "
        'runs in a container, make "{served_name}" its model name, so that it can be recognised.'
    )
