"""When a request left and its reply arrived, as the socket saw it and not as Python did.

One event loop serves all streams, so it gets to each a little late. When 256 users start together
that is hundreds of milliseconds, which would be charged to the server's first token.
"""

import contextlib
import socket
import struct
import sys
import time
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_SO_TIMESTAMPNS = 35  # Linux's. Python does not name it.
_TIMESPEC = struct.Struct("ll")
_STAMP_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
_READ_BYTES = 1 << 16


@dataclass(slots=True)
class Times:
    """Of one request, on the monotonic clock."""

    sent_s: float
    received_s: float | None = None
    """When the bytes that were last read had arrived. None under TLS, which reads another way."""


_times: ContextVar[Times] = ContextVar("times")


def start_clock() -> Times:
    """The next connection that this task opens keeps the result up to date."""
    times = Times(time.monotonic())
    _times.set(times)
    return times


class TimedSocket(socket.socket):
    """aiohttp's `socket_factory`. It must carry one request only."""

    def __init__(self, address_info: tuple[Any, ...]) -> None:
        super().__init__(*address_info[:3])
        self._times = _times.get(None) or Times(time.monotonic())
        self._waits_for_us = False
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                self.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

    def connect(self, address: Any) -> None:
        """On loopback a connection is there at once, and any delay until the request is ours.

        If it is not, as when the server's backlog is full, the wait is the server's and counts.
        """
        try:
            super().connect(address)
        finally:
            with contextlib.suppress(OSError):
                self._waits_for_us = bool(self.getpeername())

    def _note_sending(self) -> None:
        if self._waits_for_us:
            self._waits_for_us, self._times.sent_s = False, time.monotonic()

    def send(self, *arguments: Any) -> int:
        self._note_sending()
        return super().send(*arguments)

    def sendmsg(self, *arguments: Any) -> int:
        self._note_sending()
        return super().sendmsg(*arguments)

    def recv(self, size: int, flags: int = 0) -> bytes:
        data, stamps, _, _ = self.recvmsg(min(size, _READ_BYTES), _STAMP_BYTES, flags)
        times, wall_s, arrived_s = self._times, time.time(), time.monotonic()
        if stamps:
            seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2])
            # The stamp is on the wall clock, which may be set. So only a possible age is believed.
            age_s = wall_s - seconds - nanoseconds / 1e9
            if 0 < age_s < arrived_s - times.sent_s:
                arrived_s = max(arrived_s - age_s, times.received_s or 0)
        times.received_s = arrived_s
        return data
