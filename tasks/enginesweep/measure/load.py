"""Sends requests in a closed or an open loop, while watching the client itself."""

import asyncio
import contextlib
import gc
import itertools
import resource
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from enginesweep.core.config.sweep import Timeouts
from enginesweep.core.errors import EnginesweepError, TrialFailure
from enginesweep.core.metrics import Metrics
from enginesweep.measure import stream
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.gaps import Gaps
from enginesweep.measure.requests import Request
from enginesweep.measure.stream import Sample

_TICK_S = 0.02
# A start costs far more than a token. A crowd of starts in one turn of the event loop would leave
# tokens unread until later ones had joined them, and the kernel keeps only the latest one's time.
_STARTS_A_TURN = 16

Finish = Callable[[int, Sample], None]
"""Gets each sample as its request ends, with its position in the order of sending."""


@dataclass(frozen=True)
class Load:
    """What one batch of requests left. Everything else is derived from this."""

    samples: Sequence[Sample]
    client_cpu_s: float
    client_stalled_s: float
    """How long the client was unable to read, summed over delays of more than a tick."""
    offered_s: float = 0
    """For an open loop, the time that its arrivals stand for, the gap after the last included."""
    gaps: Gaps = field(default_factory=Gaps)
    sustained_s: float | None = None
    """If set, it stands for the duration: the time that the requests take of an endless load."""
    counters: Metrics = field(default_factory=dict)
    """What the server said of it."""

    @property
    def duration_s(self) -> float:
        busy_s = max(s.ended_s for s in self.samples) - min(s.sent_s for s in self.samples)
        return self.sustained_s or max(busy_s, self.offered_s)

    @property
    def send_delays_s(self) -> list[float]:
        """How long after its time each request of an open loop left, rising."""
        return sorted(max(0, s.sent_s - s.due_s) for s in self.samples if s.due_s is not None)


class _Sender:
    def __init__(self, dialect: Dialect, timeouts: Timeouts, finish: Finish) -> None:
        self.url, self.api_key = dialect.url, dialect.api_key
        self.timeouts, self.finish = timeouts, finish
        self.gaps = Gaps()
        self.samples: list[Sample] = []
        self.open_requests = 0
        self.heard_s = time.monotonic()
        self.stalled_s = 0.0
        self._turn = asyncio.Semaphore(_STARTS_A_TURN)

    def _hear(self, now_s: float) -> None:
        self.heard_s = max(self.heard_s, now_s)  # Streams are not read in the order of arrival.

    async def send(
        self, request: Request, due_s: float | None = None, before: asyncio.Task[None] | None = None
    ) -> None:
        """`before` is the conversation's turn before this one."""
        sample = Sample(request.input_tokens, request.output_tokens)
        sample.may_stop, sample.index_in_log = request.may_stop, request.index_in_log
        position = len(self.samples)
        self.samples.append(sample)
        if before and due_s is not None:
            await before
            await asyncio.sleep(request.delay_s)
            due_s = time.monotonic()
        sample.due_s = due_s
        async with self._turn:
            await asyncio.sleep(0)
        if not self.open_requests:
            self.heard_s = time.monotonic()
        self.open_requests += 1
        try:
            async with asyncio.timeout(self.timeouts.request_s):
                await stream.send(self.url, request.body, sample, self._hear, self.api_key)
        except TimeoutError:
            message = f"a request took over {self.timeouts.request_s:g} s (timeouts.request_s)"
            raise TrialFailure("timed_out", message) from None
        self.open_requests -= 1
        if sample.gaps_s:
            sample.longest_gap_ms = 1000 * max(sample.gaps_s)
            self.gaps.add(() if sample.error else sample.gaps_s)
            sample.gaps_s.clear()
        self.finish(position, sample)

    async def closed_loop(self, requests: Iterable[Request], users: int) -> None:
        waiting = itertools.groupby(requests, lambda request: request.conversation or object())

        async def user() -> None:
            for _, turns in waiting:
                for request in list(turns):
                    await self.send(request)

        async with asyncio.TaskGroup() as group:
            for _ in range(users):
                group.create_task(user())

    async def open_loop(self, requests: Iterable[Request], arrivals_s: Sequence[float]) -> None:
        start_s, last_turns = time.monotonic(), dict[Hashable, asyncio.Task[None]]()
        async with asyncio.TaskGroup() as group:
            for request, arrival_s in zip(requests, arrivals_s, strict=False):
                await asyncio.sleep((due_s := start_s + arrival_s) - time.monotonic())
                before = last_turns.get(request.conversation)
                task = group.create_task(self.send(request, due_s, before))
                if request.conversation:
                    last_turns[request.conversation] = task

    async def watch(self, done: asyncio.Event, require_alive: Callable[[], None]) -> None:
        while not done.is_set():
            due_s = time.monotonic() + _TICK_S
            await asyncio.sleep(_TICK_S)
            now_s = time.monotonic()
            require_alive()
            if now_s - due_s > _TICK_S:
                self.stalled_s += now_s - due_s
            elif self.open_requests and now_s - self.heard_s > self.timeouts.silence_s:
                raise TrialFailure(
                    "timed_out",
                    f"the server sent nothing for {self.timeouts.silence_s:g} s "
                    "(timeouts.silence_s)",
                )


def generate(
    dialect: Dialect,
    requests: Iterable[Request],
    pace: int | Sequence[float],
    timeouts: Timeouts,
    require_alive: Callable[[], None],
    finish: Finish = lambda _position, _sample: None,
) -> Load:
    """Sends the requests, and takes each only as it is due. `pace` is a number of users, or each
    request's arrival time.

    `require_alive` is called often, and ends the load by raising.
    """

    async def run() -> Load:
        async with asyncio.TaskGroup() as group:
            sender, done = _Sender(dialect, timeouts, finish), asyncio.Event()
            group.create_task(sender.watch(done, require_alive))
            cpu_start_s = time.thread_time()
            if isinstance(pace, int):
                await sender.closed_loop(requests, pace)
            else:
                await sender.open_loop(requests, pace)
            cpu_s = time.thread_time() - cpu_start_s
            done.set()
        return Load(sender.samples, cpu_s, sender.stalled_s, gaps=sender.gaps)

    allow_many_connections()
    # With Airflow and MLflow loaded, a full collection would stall every stream for 0.1 s or more.
    gc.freeze()
    try:
        return asyncio.run(run())
    except ExceptionGroup as group:
        cause: BaseException = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, EnginesweepError):
            raise cause from None
        raise
    finally:
        gc.unfreeze()


def allow_many_connections() -> None:
    """Raises the limit of open files, which would turn high concurrency into errors."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
