"""One streamed request, and the raw sample that it leaves."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import aiohttp


@dataclass(slots=True)
class Sample:
    """Times are seconds on the monotonic clock. None means that it never happened or is unknown."""

    target_input_tokens: int | None
    requested_output_tokens: int
    sent_s: float = 0
    first_token_s: float | None = None
    last_token_s: float | None = None
    ended_s: float = 0
    events: int = 0
    """Events that carried text. One may hold several tokens."""
    first_event_chars: int = 0
    chars: int = 0
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    token_source: Literal["usage", "tokenizer"] | None = None
    http_status: int | None = None
    error: str | None = None
    pieces: list[str] = field(default_factory=list)


def session() -> aiohttp.ClientSession:
    # No limit, since aiohttp would queue all beyond 100 requests in the client. No keep-alive,
    # since a connection that the server closes just as we reuse it would count as its error.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=None))


async def send(
    http: aiohttp.ClientSession,
    url: str,
    body: bytes,
    sample: Sample,
    heard: Callable[[float], None] = lambda _now: None,
) -> Sample:
    """Fills in the sample. A request that fails is one error, and is never sent again."""
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    sample.sent_s = time.monotonic()
    try:
        async with http.post(url, data=body, headers=headers, allow_redirects=False) as response:
            sample.http_status = response.status
            if response.status == 200:
                sample.error = await _read_events(response, sample, heard)
            else:
                excerpt = (await response.content.read(300)).decode(errors="replace")
                sample.error = f"HTTP {response.status}: {' '.join(excerpt.split())}"
    except (aiohttp.ClientError, OSError) as error:
        sample.error = f"the connection failed ({type(error).__name__})"
    sample.ended_s = time.monotonic()
    heard(sample.ended_s)
    return sample


async def _read_events(
    response: aiohttp.ClientResponse, sample: Sample, heard: Callable[[float], None]
) -> str | None:
    finished = False
    pending = b""
    async for block in response.content.iter_any():
        now = time.monotonic()
        *lines, pending = (pending + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data = line[5:].strip()
                if data == b"[DONE]":
                    return None if sample.events else "the reply was empty"
                heard(now)
                try:
                    finished |= _take_event(json.loads(data), sample, now)
                except _ServerError as error:
                    return f"an error event: {error}"[:300]
                except (ValueError, AttributeError, TypeError, LookupError):
                    return f"an event that is not the OpenAI API's: {data[:100]!r}"
            elif line.startswith((b"error:", b"event: error", b"event:error")):
                return f"an error event: {line[:200].decode(errors='replace').strip()}"
    if not sample.events:
        return "the reply was empty, or was not a stream"
    return None if finished or pending.endswith(b"[DONE]") else "the stream was cut short"


class _ServerError(Exception):
    pass


def _take_event(event: dict[str, Any], sample: Sample, now: float) -> bool:
    """Tells whether the event ends the reply."""
    if event.get("error") or event.get("object") == "error":
        raise _ServerError(event.get("error") or event.get("message"))
    if (usage := event.get("usage")) and usage.get("completion_tokens") is not None:
        sample.output_tokens, sample.token_source = int(usage["completion_tokens"]), "usage"
        sample.input_tokens = usage.get("prompt_tokens")
        sample.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    if not (choices := event.get("choices")):
        return False
    choice = choices[0]
    text = choice.get("text")
    if not text and (delta := choice.get("delta")):
        # Reasoning is output too. An event with only a role is not.
        thought = delta.get("reasoning") or delta.get("reasoning_content") or ""
        text = thought + (delta.get("content") or "")
    if text:
        if not sample.events:
            sample.first_token_s, sample.first_event_chars = now, len(text)
        sample.last_token_s = now
        sample.events += 1
        sample.chars += len(text)
        sample.pieces.append(text)
    if (reason := choice.get("finish_reason")) in ("error", "abort"):
        raise _ServerError(f"finish_reason is '{reason}'")
    return bool(reason)
