"""Asks a Prometheus, or another server with its HTTP API, such as Thanos or Mimir."""

import base64
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import httpx

from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.host import http, secrets

_TIMEOUT_S = 30
_TRANSIENT_STATUSES = (408, 425, 429)


class Series(NamedTuple):
    labels: dict[str, str]
    points: list[tuple[float, float]]
    """Each is a Unix time and a value. Those that are NaN or infinite are left out."""


@dataclass(frozen=True)
class Prometheus:
    """Its methods raise Unavailable for an outage, and BadInput if the request is refused."""

    url: str
    token_env: str | None = None

    def instant(self, query: str, at_s: float | None = None) -> list[Series]:
        """Returns the query's series, each with one point. Default: at the server's present."""
        return self._ask("query", query, {} if at_s is None else {"time": at_s})

    def over(self, query: str, start_s: float, end_s: float, step_s: float) -> list[Series]:
        return self._ask("query_range", query, {"start": start_s, "end": end_s, "step": step_s})

    def _headers(self) -> dict[str, str]:
        if not self.token_env:
            return {}
        token = secrets.require_token(self.token_env, "Prometheus's token")
        if ":" not in token:
            return {"Authorization": f"Bearer {token}"}
        secrets.hide(login := base64.b64encode(token.encode()).decode())
        return {"Authorization": f"Basic {login}"}

    def _ask(self, route: str, query: str, times: dict[str, float]) -> list[Series]:
        where = f"Prometheus at {self.url}"
        asked: dict[str, str | float] = {"query": query, **times}
        try:
            with http.client(_TIMEOUT_S) as client:
                reply = client.get(
                    f"{self.url}/api/v1/{route}", params=asked, headers=self._headers()
                )
        except httpx.HTTPError as error:
            why = secrets.redact(str(error)) or type(error).__name__
            raise Unavailable(f"{where} does not answer: {why}") from None
        status, said = reply.status_code, " ".join(secrets.excerpt(reply.text, 300).split())
        if status >= 500 or status in _TRANSIENT_STATUSES:
            raise Unavailable(f"{where} answers with HTTP {status}: {said}")
        if status in (401, 403):
            raise BadInput(f"{where} wants another login (HTTP {status}). Check 'token_env'.")
        try:
            answer = reply.json()
            if answer["status"] != "success":
                why = secrets.excerpt(str(answer["error"]), 300)
                raise BadInput(f"{where} refuses the query {query}: {why}")
            return _series(answer["data"])
        except (ValueError, LookupError, TypeError):
            raise BadInput(
                f"{self.url} does not answer as Prometheus does (HTTP {status}: {said}). Give the "
                "address that has /api/v1/query below it."
            ) from None


def _series(data: dict[str, Any]) -> list[Series]:
    results = [{"value": data["result"]}] if data["resultType"] == "scalar" else data["result"]
    found = []
    for result in results:
        points = [(float(t), float(v)) for t, v in result.get("values") or [result["value"]]]
        if finite := [point for point in points if math.isfinite(point[1])]:
            found.append(Series(result.get("metric", {}), finite))
    return found
