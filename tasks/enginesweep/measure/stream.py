"""One streamed request, and the raw sample that it leaves."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from enginesweep.host.secrets import excerpt, redact
from enginesweep.measure.event_stream import DONE, Event, EventStream
from enginesweep.measure.exchange import Exchange

EMPTY = "the reply was empty"
BURST_GAP_S = 0.0005
"""Tokens closer together than this were not made at that pace, but held back and let go at once."""
_THOUGHTS = ("reasoning", "reasoning_content", "thinking", "reasoning_details")
_ANSWERS = ("content", "refusal", "tool_calls", "function_call")
_HOLDS_TEXT = ("function", "name", "arguments", "text", "thinking")
_KEEP_ALIVE = re.compile(rb"|\[?(ping|keep.?alive|heartbeat)\]?", re.IGNORECASE)
_EXCERPT_CHARS = 300
_REFUSAL_BYTES = 16384
"""Far more is read than shown, since only a whole secret can be redacted."""


@dataclass(slots=True)
class Sample:
    """Times are seconds on the monotonic clock. None means that it never happened or is unknown."""

    target_input_tokens: int | None
    requested_output_tokens: int
    sent_s: float = 0
    first_token_s: float | None = None
    last_token_s: float | None = None
    finished_s: float | None = None
    """When the event with the finish reason came."""
    ended_s: float = 0
    events: int = 0
    """From the first text on. One may hold several tokens, or a token that has no text."""
    chars: int = 0
    text_bytes: int = 0
    longest_gap_ms: float | None = None
    burst_events: int = 0
    """Those that came right after the one before."""
    first_burst_events: int = 0
    first_burst_chars: int = 0
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    token_source: Literal["usage", "tokenizer"] | None = None
    http_status: int | None = None
    finish_reason: str | None = None
    error: str | None = None
    may_stop: bool = False
    """Whether `requested_output_tokens` was only a cap."""
    index_in_log: int | None = None
    due_s: float | None = None
    """When an open loop was to send it."""
    pieces: list[str] = field(default_factory=list)
    gaps_s: list[float] = field(default_factory=list)
    """Between its events. A load takes them over once the request has ended."""
    logprobs: dict[str, float] | None = None
    """Of the likeliest first tokens, if they were asked for."""

    @property
    def is_refused(self) -> bool:
        """Whether the server objects to the request itself, so that asking again is of no use."""
        return 400 <= (self.http_status or 0) < 500 and self.http_status not in (408, 429)

    @property
    def output_end_s(self) -> float | None:
        """Some servers send no event for a token without text, so the last seen may be early."""
        unseen = (self.output_tokens or 0) > self.events + 1
        return self.finished_s if unseen and self.finished_s else self.last_token_s


async def send(
    url: str,
    body: bytes,
    sample: Sample,
    heard: Callable[[float], None] = lambda _now: None,
    api_key: str | None = None,
) -> Sample:
    """Fills in the sample. A request that fails is one error, and is never sent again."""
    events, refusal = _Events(sample, heard), bytearray()

    def take(block: bytes, arrived_s: float) -> bool:
        if exchange.status == 200:
            return events.take(block, arrived_s)
        refusal.extend(block)
        return len(refusal) >= _REFUSAL_BYTES

    exchange = Exchange(url, body, take, api_key)
    try:
        await exchange.run()
    except OSError as error:
        sample.error = redact(f"the connection failed ({str(error) or type(error).__name__})")
    else:
        sample.error = events.error()
    if exchange.status not in (200, None):
        said = excerpt(bytes(refusal), _EXCERPT_CHARS)
        sample.error = f"HTTP {exchange.status}: {' '.join(said.split())}"
    if sample.finish_reason not in (None, "length", "stop"):
        sample.finish_reason = excerpt(str(sample.finish_reason), _EXCERPT_CHARS)
    sample.http_status = exchange.status
    sample.sent_s, sample.ended_s = exchange.sent_s, time.monotonic()
    heard(sample.ended_s)
    return sample


class _Events:
    """Reads server-sent events into a sample."""

    def __init__(self, sample: Sample, heard: Callable[[float], None]) -> None:
        self._sample, self._heard = sample, heard
        self._stream, self._arrived_s = EventStream(), 0.0
        self._finished = self._is_over = False
        self._fault: str | None = None

    def take(self, block: bytes, now: float) -> bool:
        """Tells whether the reply is over."""
        self._arrived_s = now
        self._is_over = any(map(self._ends_with, self._stream.feed(block)))
        return self._is_over

    def _ends_with(self, event: Event) -> bool:
        if event.data == DONE:
            self._finished = True
            return True
        try:
            if event.name == b"error":
                raise _ServerError(event.data.decode(errors="replace"))
            is_keep_alive = event.name not in (b"", b"message") or (
                event.json is None and _KEEP_ALIVE.fullmatch(event.data)
            )
            if is_keep_alive and not (event.json or {}).keys() & {"choices", "usage", "error"}:
                return False
            if event.json is None:
                raise ValueError("not a JSON object")
            self._heard(self._arrived_s)
            self._finished |= _take_event(event.json, self._sample, self._arrived_s)
        except _ServerError as error:
            self._fault = excerpt(f"an error event: {error}", _EXCERPT_CHARS)
        except (ValueError, AttributeError, TypeError, LookupError):
            self._fault = f"an event that is not the OpenAI API's: {excerpt(event.data, 100)!r}"
        return self._fault is not None

    def error(self) -> str | None:
        """What is wrong with the reply, once it has ended."""
        self._is_over = self._is_over or any(map(self._ends_with, self._stream.close()))
        if self._fault:
            return self._fault
        if not self._sample.events:
            return EMPTY if self._finished else "the reply was not a stream of events"
        return None if self._finished else "the stream was cut short"


class _ServerError(Exception):
    pass


def _take_event(event: dict[str, Any], sample: Sample, now: float) -> bool:
    """Tells whether the event ends the reply."""
    if event.get("error") or event.get("object") == "error":
        raise _ServerError(event.get("error") or event.get("message"))
    if (usage := event.get("usage")) and usage.get("completion_tokens") is not None:
        sample.output_tokens, sample.token_source = int(usage["completion_tokens"]), "usage"
        prompt = usage.get("prompt_tokens")
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        sample.input_tokens = None if prompt is None else int(prompt)
        sample.cached_tokens = None if cached is None else int(cached)
    if not (choices := event.get("choices")):
        return False
    choice = choices[0]
    text = choice.get("text")
    if not text and (delta := choice.get("delta")):
        text = _output_in(delta)
    if (reason := choice.get("finish_reason")) in ("error", "abort"):
        raise _ServerError(f"finish_reason is '{reason}'")
    if text or (sample.events and not reason):
        _take_token(sample, text or "", now)
    if sample.logprobs is None and (logprobs := choice.get("logprobs")):
        sample.logprobs = _likeliest_tokens(logprobs)
    if reason:
        sample.finish_reason, sample.finished_s = reason, now
    return bool(reason)


def _output_in(delta: dict[str, Any]) -> str:
    """Returns what the model has generated: thoughts and tool calls too, but not a role."""
    if len(delta) == 1 and isinstance(content := delta.get("content"), str):
        return content
    # Some servers send the same thought under several names.
    thought = next(filter(None, map(delta.get, _THOUGHTS)), None)
    return _text_in([thought, *map(delta.get, _ANSWERS)])


def _text_in(part: object) -> str:
    """A part is a text, a tool call, a typed piece of content, or a list of those."""
    if isinstance(part, dict):
        part = [part.get(key) for key in _HOLDS_TEXT]
    if isinstance(part, list):
        return "".join(map(_text_in, part))
    return part if isinstance(part, str) else ""


def _take_token(sample: Sample, text: str, now: float) -> None:
    if sample.last_token_s is None:
        sample.first_token_s = sample.last_token_s = now
    else:
        sample.gaps_s.append(now - sample.last_token_s)
    if now - sample.last_token_s < BURST_GAP_S:
        sample.burst_events += 1
        if sample.first_burst_events == sample.events:
            sample.first_burst_events += 1
            sample.first_burst_chars += len(text)
    sample.last_token_s = now
    sample.events += 1
    sample.chars += len(text)
    sample.pieces.append(text)


def _likeliest_tokens(logprobs: dict[str, Any]) -> dict[str, float] | None:
    """llama.cpp answers in the chat route's shape on both routes; others have the older one."""
    if content := logprobs.get("content"):
        # Backwards, so that of two tokens with the same text the likelier one stays.
        entries = reversed(content[0].get("top_logprobs") or [])
        found = {entry["token"]: entry["logprob"] for entry in entries}
    else:
        found = (logprobs.get("top_logprobs") or [None])[0] or {}
    return {token: value for token, value in found.items() if value is not None} or None
