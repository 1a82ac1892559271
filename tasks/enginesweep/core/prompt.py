"""What a request asks a server to continue."""

from dataclasses import dataclass
from typing import Literal

Form = Literal["ids", "text", "chat"]
"""Token ids or text to /v1/completions, or messages to /v1/chat/completions."""


@dataclass(frozen=True)
class Chat:
    messages: tuple[tuple[str, str], ...]
    """Each is a role and its content."""


OwnPrompt = str | Chat
"""A prompt from a user's file."""

Prompt = OwnPrompt | list[int]


def text_of(prompt: OwnPrompt) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(text for _, text in prompt.messages)
