"""When a reply's bytes arrived, as the socket saw it and not as Python did.

One event loop serves all streams, so it gets to each a little late. When 256 users start together
that delay would be charged to the server's first token.
"""

import asyncio
import contextlib
import os
import socket
import struct
import sys
import time
from collections.abc import Callable

_SO_TIMESTAMPNS = 35  # Linux's. Python does not name it.
_TIMESPEC = struct.Struct("ll")
_STAMP_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
READ_BYTES = 1 << 16


class TimedSocket(socket.socket):
    """A TCP socket that does not block. Its times are on the monotonic clock."""

    def __init__(self) -> None:
        super().__init__(socket.AF_INET, socket.SOCK_STREAM)
        self.setblocking(False)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received_s = self._opened_s = time.monotonic()
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                self.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

    async def reach(self, address: tuple[str, int]) -> bool:
        """Connects, and tells whether that took no wait. On loopback only a full backlog does."""
        with contextlib.suppress(BlockingIOError):
            self.connect(address)
        with contextlib.suppress(OSError):
            return bool(self.getpeername())
        loop, settled = asyncio.get_running_loop(), asyncio.Event()
        loop.add_writer(self, settled.set)
        try:
            await settled.wait()
        finally:
            loop.remove_writer(self)
        if code := self.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        return False

    async def converse(self, request: bytes, take: Callable[[bytes, float], bool]) -> None:
        """Sends, and gives `take` what comes and when it arrived, until it has had enough.

        An asyncio transport would double the cost of a request, and drop the kernel's times.
        """
        loop = asyncio.get_running_loop()
        over: asyncio.Future[None] = loop.create_future()

        def read() -> None:
            try:
                if not over.done() and take(*self._receive()):
                    over.set_result(None)
            except BlockingIOError:
                pass
            except BaseException as error:  # The loop would only log it.
                over.set_exception(error)

        await loop.sock_sendall(self, request)
        loop.add_reader(self.fileno(), read)
        try:
            await over
        finally:
            loop.remove_reader(self.fileno())

    def _receive(self) -> tuple[bytes, float]:
        data, stamps, _, _ = self.recvmsg(READ_BYTES, _STAMP_BYTES)
        wall_s, arrived_s = time.time(), time.monotonic()
        if stamps:
            seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2])
            # The stamp is on the wall clock, which may be set. So only a possible age is believed.
            age_s = wall_s - seconds - nanoseconds / 1e9
            if 0 < age_s < arrived_s - self._opened_s:
                arrived_s = max(arrived_s - age_s, self._received_s)
        self._received_s = arrived_s
        return data, arrived_s
