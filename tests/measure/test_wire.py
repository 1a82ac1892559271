"""Whose delay is whose: the client's own must not be charged to the server, nor the reverse.

Each test orders its events itself, so none depends on how fast the machine is.
"""

import asyncio
import socket
import sys
import time

import pytest

from enginesweep.measure import stream, wire

pytestmark = [
    pytest.mark.timing,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's packet timestamps"),
]
HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
END = b"data: [DONE]\n\n"


@pytest.fixture
def listener():
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        wire.TimedSocket(),
    ):
        time.sleep(0.05)  # The kernel stamps packets from a moment after a socket has asked for it.
        listener.setblocking(False)
        yield listener


def token(text='" the"'):
    return f'data: {{"choices": [{{"text": {text}}}]}}\n\n'.encode()


def exchange(listener, events=None, before=None, after=lambda: None):
    """One request, served in the client's event loop. Returns its sample and the reply's time."""

    async def run():
        loop, url = asyncio.get_running_loop(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        asking = asyncio.create_task(stream.send(url, b"{}", stream.Sample(None, 1)))
        if before:
            await before()
        with (await loop.sock_accept(listener))[0] as connection:
            await loop.sock_recv(connection, 1000)
            replied_s = time.monotonic()
            connection.sendall(HEAD + (events or token()) + END)
            after()
            return await asking, replied_s

    return asyncio.run(run())


def test_a_token_is_timed_as_it_arrives_and_not_as_it_is_read(listener):
    busy_from_s = []

    def be_busy():
        time.sleep(0.01)
        busy_from_s.append(time.monotonic())
        time.sleep(0.01)

    sample, replied_s = exchange(listener, after=be_busy)
    assert replied_s - 0.001 < sample.first_token_s < busy_from_s[0]


def test_the_clock_starts_when_the_request_leaves(listener, monkeypatch):
    connected_s, connect = [], wire.TimedSocket.connect

    def noting_connect(self, address):
        try:
            connect(self, address)
        finally:
            connected_s.append(time.monotonic())

    monkeypatch.setattr(wire.TimedSocket, "connect", noting_connect)
    sample, replied_s = exchange(listener)
    assert connected_s[0] < sample.sent_s < replied_s


def test_waiting_for_a_server_with_a_full_backlog_counts(listener):
    freed_s = []

    async def free_the_backlog():
        await asyncio.sleep(0.05)
        freed_s.append(time.monotonic())
        listener.accept()[0].close()

    with socket.create_connection(listener.getsockname()):
        sample, _ = exchange(listener, before=free_the_backlog)
    assert sample.sent_s < freed_s[0] < sample.first_token_s


@pytest.mark.parametrize("step_s", [3600, -3600])
def test_setting_the_wall_clock_moves_no_token(listener, monkeypatch, step_s):
    wall = time.time
    monkeypatch.setattr(time, "time", lambda: wall() + step_s)
    sample, replied_s = exchange(listener)
    assert replied_s < sample.first_token_s <= sample.ended_s


def test_a_token_may_end_in_the_middle_of_a_character(listener):
    sample, _ = exchange(listener, token(r'"a\ud83d"') + token('"b?"').replace(b"?", b"\xf0"))
    assert (sample.error, sample.pieces) == (None, ["a\ufffd", "b\ufffd"])
