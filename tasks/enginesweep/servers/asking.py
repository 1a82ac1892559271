"""Single requests to a production server, for the check that follows a reload."""

import json
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any, TypeVar

from enginesweep.core.errors import EnginesweepError

PROMPT = "Name three colours."
ANSWER_TOKENS = 8
CHAT = {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": ANSWER_TOKENS}
_TIMEOUT_S = 30

T = TypeVar("T")


class NoAnswer(EnginesweepError):
    """It may pass, since the server may still be loading."""


class NoSuchPage(NoAnswer):
    """The server is up, and does not show this page."""


def page(url: str, body: object = None) -> str:
    """A GET, or a POST of JSON. Without a proxy, as the load generator asks."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=_TIMEOUT_S) as response:
            return str(response.read().decode(errors="replace"))
    except urllib.error.HTTPError as error:
        with error:
            kind = NoSuchPage if error.code in (401, 403, 404, 405) else NoAnswer
            raise kind(f"{url} answers HTTP {error.code}") from None
    except (OSError, HTTPException) as error:
        raise NoAnswer(f"{url} did not answer: {getattr(error, 'reason', error)}") from None


def field(url: str, kind: type[T], *path: str | int, body: object = None) -> T:
    """A part of a JSON answer. It is of that kind, and not empty."""
    answer = page(url, body)
    try:
        found = json.loads(answer)
        for step in path:
            found = found[step]
    except (ValueError, LookupError, TypeError):
        found = None
    if not isinstance(found, kind) or not found or str(found).isspace():
        raise NoAnswer(f"{url} gave no {path[-1] if path else 'JSON object'}: {answer[:200]}")
    return found


def difference(said: dict[str, Any], written: dict[str, Any]) -> str | None:
    """The first value that a server reports and that is not its config's."""
    for name, value in written.items():
        if None not in (value, said.get(name)) and str(said[name]) != str(value):
            return f"its {name} is {said[name]}, and the config says {value}"
    return None
