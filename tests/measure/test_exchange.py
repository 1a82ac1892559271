"""Replies in every shape that HTTP allows, and in some that it does not."""

import asyncio
import gc
import socket

import pytest

from enginesweep.measure import stream
from enginesweep.measure.exchange import Exchange
from support.tls import self_signed

TOKEN = b'data: {"choices": [{"text": " the"}]}\n\n'
FINISH = b'data: {"choices": [{"text": "", "finish_reason": "length"}]}\n\n'
DONE = b"data: [DONE]\n\n"
OK = b"HTTP/1.1 200 OK\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
CUT = "the connection failed (the server closed it before the reply's end)"


def chunks(*parts):
    return b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts)


def sized(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def ask(reply, *, origin="http://127.0.0.1", body=b"{}", step=1 << 20, closes=True, tls=None):
    """Returns the sample, and each request that the server got."""
    requests = []

    async def answer(reader, writer):
        try:
            requests.append(await reader.readuntil(b"\r\n\r\n"))
            requests[-1] += await reader.readexactly(len(body))
            for at in range(0, len(reply), step):
                writer.write(reply[at : at + step])
                await asyncio.sleep(0)
            if not closes:
                await reader.read()
        finally:
            writer.close()

    async def run():
        async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
            url = f"{origin}:{server.sockets[0].getsockname()[1]}/v1/completions"
            return await asyncio.wait_for(stream.send(url, body, stream.Sample(None, 2)), 60)

    return asyncio.run(run()), requests


@pytest.mark.parametrize("step", [1, 1 << 20])
@pytest.mark.parametrize(
    ("reply", "closes"),
    [
        (CHUNKED + chunks(TOKEN, TOKEN[:9], TOKEN[9:] + DONE), False),
        (CHUNKED + chunks(2 * TOKEN, FINISH, b""), False),
        (sized(200, 2 * TOKEN + FINISH), False),
        (OK + 2 * TOKEN + FINISH, True),
        (OK + (2 * TOKEN + DONE).replace(b"\n", b"\r\n"), False),
        (OK + 2 * TOKEN + DONE.strip(), True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK + 2 * TOKEN + DONE, False),
    ],
)
def test_a_whole_reply_is_read_however_it_is_framed_and_split(reply, closes, step):
    sample, _ = ask(reply, closes=closes, step=step)
    assert (sample.error, sample.http_status, sample.pieces) == (None, 200, [" the"] * 2)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (b"", CUT),
        (b"HTTP/1.1 200 OK\r\nServ", CUT),
        (CHUNKED + chunks(TOKEN, FINISH), CUT),
        (sized(200, TOKEN + FINISH + DONE)[:-9], CUT),
        (OK + TOKEN, "the stream was cut short"),
        (CHUNKED + chunks(TOKEN) + b"nonsense\r\n", "the reply is not HTTP"),
        (b"SSH-2.0-OpenSSH\r\n", "the reply is not HTTP"),
        (sized(200, b'{"choices": []}'), "not a stream of events"),
        (OK + b"data: [1]\n\n" + TOKEN + DONE, "not the OpenAI API's"),
        (sized(503, b"too\n busy"), "HTTP 503: too busy"),
        (b"HTTP/1.1 307 X\r\nLocation: /v1/completions\r\n\r\n", "HTTP 307"),
    ],
)
def test_a_bad_reply_is_one_error_with_its_cause(reply, error):
    sample, requests = ask(reply)
    assert error in sample.error
    assert len(requests) == 1


def test_a_request_is_freed_without_a_collection():
    body = b"x" * 1000
    gc.disable()
    try:
        ask(sized(500, b"no"), body=body)
        holders = sum(type(one) is Exchange and one._body is body for one in gc.get_objects())
    finally:
        gc.enable()
    assert holders == 0


def test_an_endless_refusal_is_not_read_to_its_end():
    sample, _ = ask(b"HTTP/1.1 500 X\r\n\r\n" + b"a" * 20_000, closes=False)
    assert sample.error == "HTTP 500: " + "a" * 300


def test_a_long_request_arrives_whole_with_the_addresses_login():
    body = b"x" * 5_000_000
    sample, (request,) = ask(OK + TOKEN + DONE, origin="http://me:p%40ss@localhost", body=body)
    assert sample.error is None
    assert request.startswith(b"POST /v1/completions HTTP/1.1\r\nHost: localhost:")
    assert b"\r\nAuthorization: Basic bWU6cEBzcw==\r\n" in request
    assert request.endswith(b"\r\nContent-Length: 5000000\r\n\r\n" + body)


@pytest.mark.parametrize(("port", "words"), [(None, "refused"), ("http", "a bad address")])
def test_no_connection_is_an_error_of_the_request(port, words):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port or deaf.getsockname()[1]}"
        sample = asyncio.run(stream.send(url, b"{}", stream.Sample(None, 1)))
    assert words in sample.error
    assert sample.http_status is None


def test_https_needs_a_trusted_certificate(tmp_path, monkeypatch):
    tls = self_signed(file := tmp_path / "localhost.pem")
    sample, requests = ask(OK + TOKEN + DONE, origin="https://localhost", tls=tls)
    assert "certificate verify failed" in sample.error
    assert requests == []
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    sample, _ = ask(OK + TOKEN + DONE, origin="https://localhost", tls=tls)
    assert (sample.error, sample.pieces) == (None, [" the"])
