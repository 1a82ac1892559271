"""A streaming server with a fixed pace, which notes by its own clock what it really did.

It shares no code with enginesweep. It works on bare sockets because a web framework would cost as
much for each token as the clients do, and would hide when a request arrived. That time is the
kernel's, so a request's wait for this process counts as the server's, as it does for any user.

    load_generator_server.py PORT TTFT_MS TPOT_MS [cache]

With `cache`, its usage figures say how many tokens a prefix cache without bounds has.
`GET /records` returns, and forgets, [arrived, first token, last token, tokens] for each request.
"""

import heapq
import itertools
import json
import re
import selectors
import socket
import struct
import sys
import time
from dataclasses import dataclass

MODEL = "scripted"
BLOCK_TOKENS = 16
SO_TIMESTAMPNS = 35  # Linux's. Python does not name it.
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data: str) -> bytes:
    return f"{len(data) + 8:x}\r\ndata: {data}\n\n\r\n".encode()


def event(text: str, finish_reason: str | None = None, **more: object) -> bytes:
    """With the fields that vLLM sends, so that it takes as long to parse."""
    choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": finish_reason}
    header = {"id": f"cmpl-{'0' * 32}", "object": "text_completion", "created": 1, "model": MODEL}
    return chunk(json.dumps({**header, "choices": [choice], "usage": None, **more}))


TOKEN = event(" the")


@dataclass
class Reply:
    connection: socket.socket
    arrived_s: float
    prompt_tokens: int
    tokens: int
    cached_tokens: int = 0
    sent: int = 0
    first_s: float = 0


class Server:
    def __init__(self, port: int, ttft_s: float, tpot_s: float, *, has_cache: bool) -> None:
        self.cache: set[int] | None = set() if has_cache else None
        self.ttft_s, self.tpot_s = ttft_s, tpot_s
        self.listener = socket.create_server(("127.0.0.1", port), backlog=4096)
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "linux":
            self.listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.listener, selectors.EVENT_READ)
        self.due: list[tuple[float, int, Reply]] = []
        self.serials = itertools.count()
        self.records: list[tuple[float, float, float, int]] = []

    def run(self) -> None:
        while True:
            wait_s = self.due[0][0] - time.monotonic() if self.due else None
            for key, _ in self.selector.select(wait_s):
                if key.fileobj is self.listener:
                    connection, _ = self.listener.accept()
                    self.selector.register(connection, selectors.EVENT_READ, bytearray())
                else:
                    self.read(key.fileobj, key.data)
            while self.due and self.due[0][0] <= time.monotonic():
                self.send_token(heapq.heappop(self.due)[2])

    def read(self, connection: socket.socket, received: bytearray) -> None:
        try:
            data, stamps, *_ = connection.recvmsg(1 << 16, 64)
        except ConnectionError:
            data = b""
        if not data:
            self.selector.unregister(connection)
            connection.close()
            return
        arrived_s = time.monotonic()
        if stamps:
            seconds, nanoseconds = struct.unpack("ll", stamps[0][2])
            arrived_s -= (time.time_ns() - seconds * 10**9 - nanoseconds) / 1e9
        received += data
        head, complete, body = bytes(received).partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: *(\d+)", head)
        if complete and len(body) >= (int(length[1]) if length else 0):
            received.clear()
            self.answer(connection, head, body, arrived_s)

    def answer(self, connection: socket.socket, head: bytes, body: bytes, arrived_s: float) -> None:
        if head.startswith(b"POST /v1/completions"):
            request = json.loads(body)
            prompt = request["prompt"]
            tokens = prompt.split() if isinstance(prompt, str) else prompt
            connection.sendall(HEAD)
            self.schedule(
                Reply(
                    connection, arrived_s, len(tokens), request["max_tokens"], self.cached(tokens)
                )
            )
            return
        document: object = {"data": [{"id": MODEL}]}
        if head.startswith(b"GET /records"):
            document, self.records = self.records, []
        text = json.dumps(document)
        connection.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())

    def cached(self, tokens: list[object]) -> int:
        if self.cache is None:
            return 0
        blocks = zip(*[iter(tokens)] * BLOCK_TOKENS, strict=False)
        keys = set(itertools.accumulate(map(hash, blocks), lambda *pair: hash(pair)))
        hits = len(keys & self.cache)
        self.cache |= keys
        return hits * BLOCK_TOKENS

    def schedule(self, reply: Reply) -> None:
        due_s = reply.arrived_s + self.ttft_s + reply.sent * self.tpot_s
        heapq.heappush(self.due, (due_s, next(self.serials), reply))

    def send_token(self, reply: Reply) -> None:
        reply.sent += 1
        data = TOKEN
        if reply.sent == reply.tokens:
            usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.tokens}
            usage["prompt_tokens_details"] = {"cached_tokens": reply.cached_tokens}
            data = event(" the", "length", usage=usage) + chunk("[DONE]") + b"0\r\n\r\n"
        now_s = time.monotonic()
        reply.connection.sendall(data)
        reply.first_s = reply.first_s or now_s
        if reply.sent < reply.tokens:
            self.schedule(reply)
        else:
            self.records.append((reply.arrived_s, reply.first_s, now_s, reply.tokens))


if __name__ == "__main__":
    times_s = (float(ms) / 1000 for ms in sys.argv[2:4])
    Server(int(sys.argv[1]), *times_s, has_cache="cache" in sys.argv[4:]).run()
