"""Keeps the text of users' requests out of what a server says about them."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable

_QUOTE_CHARS = 10
"""So many characters in a row that a request has too are taken for a quote."""
_SHORTEST_TEXT = 4
_MOST_CHARS = 4000
_TOKEN_IDS = re.compile(r"(?:\d+, ?){7,}\d+")
_OF_THE_API = {"system", "user", "assistant", "tool", "function", "text", "auto", "none"}
HIDDEN = "[request text]"


def scrubber(texts: Iterable[str]) -> Callable[[str], str]:
    """Returns a function that takes quotes of these texts out of a message. It keeps its end."""
    own = set(texts) - _OF_THE_API
    short = [text for text in own if _SHORTEST_TEXT <= len(text) < _QUOTE_CHARS]

    @functools.cache
    def spellings() -> str:
        return "\0".join(form for text in own for form in {text, json.dumps(text), repr(text)})

    @functools.lru_cache(maxsize=1 << 16)
    def is_quote(piece: str) -> bool:
        return piece in spellings()

    def scrub(message: str) -> str:
        message = _TOKEN_IDS.sub(HIDDEN, message[-_MOST_CHARS:])
        quoted = bytearray(len(message))
        for start in range(len(message) - _QUOTE_CHARS + 1):
            if is_quote(message[start : start + _QUOTE_CHARS]):
                quoted[start : start + _QUOTE_CHARS] = b"\1" * _QUOTE_CHARS
        for text in filter(message.__contains__, short):
            for found in re.finditer(rf"(?<!\w){re.escape(text)}(?!\w)", message):
                quoted[found.start() : found.end()] = b"\1" * len(text)
        runs = itertools.groupby(zip(quoted, message, strict=True), key=lambda pair: pair[0])
        return "".join(HIDDEN if hide else "".join(c for _, c in run) for hide, run in runs)

    return scrub
