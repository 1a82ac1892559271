"""What is asked of a forge, and the HTTP that all of them share."""

import contextlib
import itertools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import httpx

from enginesweep.core.config.git import Git
from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.host import http, secrets

log = logging.getLogger(__name__)

Json = dict[str, Any]

_TIMEOUT_S = 30
_TRIES = 4
_LONGEST_WAIT_S = 65
"""A rate limit that lasts longer counts as an outage, so that it holds no worker."""
_CLOCK_SKEW = timedelta(days=1)


class RateLimited(Unavailable):
    """The forge's rate limit outlasts our wait. Asking again too soon can get the token banned."""


class NotFound(BadInput):
    """HTTP 404, which a forge gives both for what is gone and for what the token may not see."""


@dataclass(frozen=True)
class Seen:
    """A pull request as the forge has it."""

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    branch: str | None
    """None if it comes from a fork."""
    base: str
    head: str
    created_at: datetime
    merged_at: datetime | None
    ended_by: str | None


@dataclass(frozen=True)
class Forge(ABC):
    """A client for one repository's pull requests.

    Its methods raise Unavailable for an outage, and BadInput for a refusal. After Unavailable the
    forge may have done what it was asked, so look before asking again.
    """

    git: Git

    @abstractmethod
    def create(self, branch: str, title: str, text: str) -> Seen: ...

    @abstractmethod
    def edit(self, number: int, title: str, text: str, *, close: bool = False) -> Seen: ...

    @abstractmethod
    def _address(self) -> str:
        """Returns the URL of the repository's list of requests."""

    @abstractmethod
    def _headers(self) -> dict[str, str]: ...

    @abstractmethod
    def _query(self, branch: str) -> dict[str, str | int]:
        """Lists at least the branch's requests, in any state and newest first."""

    @abstractmethod
    def _seen(self, said: Json) -> Seen: ...

    def get(self, number: int) -> Seen:
        return self._one("GET", f"/{number}")

    def find(self, branch: str, since: datetime) -> Seen | None:
        """Returns the branch's request, in whatever state. None was made before `since`."""
        for page in itertools.count(1):
            reply = self._send("GET", "", params=self._query(branch) | {"page": page})
            with self._understanding():
                listed = list(map(self._seen, reply.json()))
            for seen in listed:
                if seen.branch == branch:
                    return self.get(seen.number)  # A list leaves out who merged it.
            has_more = "next" in reply.links or reply.headers.get("x-next-page")
            if not (listed and has_more) or listed[-1].created_at < since - _CLOCK_SKEW:
                break
        return None

    def _one(self, method: str, route: str, body: Json | None = None) -> Seen:
        reply = self._send(method, route, json=body)
        with self._understanding():
            return self._seen(reply.json())

    @contextlib.contextmanager
    def _understanding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise BadInput(
                f"{self._address()} does not answer as {self.git.kind} does. Check 'git.forge' "
                "and 'git.api'."
            ) from None

    def _send(self, method: str, route: str, **content: Any) -> httpx.Response:
        url = self._address() + route
        for tried in range(_TRIES):
            try:
                with http.client(_TIMEOUT_S) as client:
                    reply = client.request(
                        method, url, headers=self._headers(), follow_redirects=False, **content
                    )
            except httpx.HTTPError as error:
                why = secrets.redact(str(error)) or type(error).__name__
                raise Unavailable(f"{url} does not answer: {why}") from None
            if (wait_s := _rate_limit_s(reply, tried)) is None:
                break
            if wait_s > _LONGEST_WAIT_S or tried == _TRIES - 1:
                raise RateLimited(f"The rate limit of {url} lasts for {wait_s:.0f} s more.")
            log.info("Waiting %.0f s for the rate limit of %s", wait_s, url)
            time.sleep(wait_s)
        if reply.is_success:
            return reply
        status, said = reply.status_code, " ".join(secrets.excerpt(reply.text, 300).split())
        answer = f"{url} answers {method} with HTTP {status}: {said}"
        # A conflict passes: the next look finds the request that exists, or that was just merged.
        if status >= 500 or status in (408, 409, 412) or "already exists" in said:
            raise Unavailable(answer)
        raise (NotFound if status == 404 else BadInput)(
            f"{answer}. Check 'git.url' and 'git.forge', and that the token in "
            f"{self.git.token_env} may write pull requests."
        )


def _rate_limit_s(reply: httpx.Response, tried: int) -> float | None:
    """How long to wait, if the request was refused for coming too soon."""
    headers, status = reply.headers, reply.status_code
    is_spent = headers.get("x-ratelimit-remaining") == "0"
    is_named = status == 403 and ("retry-after" in headers or "rate limit" in reply.text.lower())
    if not (status == 429 or is_named or (status == 403 and is_spent)):
        return None
    if (after := headers.get("retry-after", "")).isdecimal():
        return float(after)
    reset = headers.get("x-ratelimit-reset" if is_spent else "ratelimit-reset", "")
    return max(1, float(reset) - time.time()) if reset.isdecimal() else 60 << tried


def time_of(said: str | None) -> datetime | None:
    return datetime.fromisoformat(said) if said else None
