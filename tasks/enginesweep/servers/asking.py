"""Single requests to a production server, for the check that follows a reload."""

import json
from typing import Any, TypeVar

from enginesweep.core.errors import EnginesweepError
from enginesweep.host import api_keys, logins
from enginesweep.host.secrets import excerpt
from enginesweep.servers.interface import Target

PROMPT = "Name three colours."
ANSWER_TOKENS = 8
CHAT = {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": ANSWER_TOKENS}
_TIMEOUT_S = 30

T = TypeVar("T")


class NoAnswer(EnginesweepError):
    """The server gave no usable answer. It may still be loading, so ask again."""


class NoSuchPage(NoAnswer):
    """The server is up, and does not show this page."""


def page(target: Target, route: str, body: object = None) -> str:
    """Returns the answer to a GET, or to a POST of JSON, sent with the server's API key.

    As in a trial, no proxy is asked.
    """
    import httpx  # Here, because reading a sweep file imports this module.

    from enginesweep.host import http

    url, key = target.address + route, api_keys.of_server(target.server)
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with http.client(_TIMEOUT_S, use_proxy=False) as client:
            answer = client.request(
                "GET" if body is None else "POST", logins.restored(url), json=body, headers=headers
            )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NoAnswer(f"{url} did not answer: {error}") from None
    if answer.status_code == 401:
        raise NoSuchPage(f"at {url}, {api_keys.refusal(401, was_sent=bool(key))}")
    if not answer.is_success:
        kind = NoSuchPage if answer.status_code in (403, 404, 405) else NoAnswer
        raise kind(f"{url} answers HTTP {answer.status_code}")
    return answer.text


def field(target: Target, route: str, kind: type[T], *path: str | int, body: object = None) -> T:
    """Returns a part of a JSON answer. Raises NoAnswer if it is empty or of another kind."""
    url, answer = target.address + route, page(target, route, body)
    try:
        found = json.loads(answer)
        for step in path:
            found = found[step]
    except (ValueError, LookupError, TypeError):
        found = None
    if not isinstance(found, kind) or not found or str(found).isspace():
        raise NoAnswer(
            f"{url} gave no {path[-1] if path else 'JSON object'}: {excerpt(answer, 200)}"
        )
    return found


def difference(said: dict[str, Any], written: dict[str, Any]) -> str | None:
    """Returns the first value that a server reports and that is not its config's."""
    for name, value in written.items():
        if None not in (value, said.get(name)) and str(said[name]) != str(value):
            return f"its {name} is {said[name]}, and the config says {value}"
    return None
