"""What a request asks a server to continue."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Form = Literal["ids", "text", "chat"]
"""Token ids or text to /v1/completions, or messages to /v1/chat/completions."""

Body = Mapping[str, Any]
"""An OpenAI request's `prompt` or `messages`, with its tools and sampling settings."""

Prompt = str | list[int] | Body


@dataclass(frozen=True, slots=True)
class LoggedRequest:
    """A request from a user's file, as a worker replays it."""

    body: dict[str, Any] = field(default_factory=dict)
    """Empty if the file has only lengths."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    """None leaves it to the workload."""
    may_stop: bool = False
    """Whether `output_tokens` is only a cap."""
    prefix: tuple[tuple[int, int], ...] = ()
    """Without a body: the parts that it shares with other requests, each an id and a length."""
    primer: int | None = None
    """Which of the log's primers puts its prefix into the server's cache."""
    at_s: float | None = None
    conversation: int | None = None
    """It waits for the reply to the request before it that has the same."""
    delay_s: float = 0
    """After that reply."""

    @property
    def is_plain(self) -> bool:
        """Whether it is a prompt or messages, and nothing else."""
        return len(self.body) == 1 and self == LoggedRequest(self.body)


@dataclass(frozen=True)
class RequestLog:
    """All that a workload takes from the user's files."""

    requests: Sequence[LoggedRequest] = ()
    primers: Sequence[LoggedRequest] = ()
    """Earlier requests, whose prefixes production's cache would hold. They are not measured."""
    span_s: float | None = None
    """The time that the requests stand for, if they have times."""
    documents: str = ""
    """Fills the prompts of which only the length is known."""

    def texts(self) -> Iterator[str]:
        """Yields every text that is the user's."""
        yield self.documents
        for request in (*self.requests, *self.primers):
            yield from _strings(request.body)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)


def _said(content: object) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content if isinstance(content, str) else ""


def text_of(body: Body) -> str:
    """Returns the prompt, or what the messages say. Every chat template keeps that much."""
    if "messages" not in body:
        return str(body.get("prompt", ""))
    return "\n".join(_said(message.get("content")) for message in body["messages"])


def whole_text_of(body: Body) -> str:
    """Returns the text with tools and their calls, in the order of a usual chat template."""
    if "messages" not in body:
        return text_of(body)
    tools = body.get("tools") or body.get("functions")
    parts = [json.dumps(tools, ensure_ascii=False)] if tools else []
    for message in body["messages"]:
        calls = message.get("tool_calls")
        called = json.dumps(calls, ensure_ascii=False) if calls else ""
        parts.append(_said(message.get("content")) + called)
    return "\n".join(parts)
