"""The keys of a workload that say where its traffic comes from."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, field_validator

from enginesweep.core.config.prometheus import PrometheusAccess, prometheus_url
from enginesweep.core.fields import Section, Word

TimeUnit = Literal["s", "ms", "us", "ns"]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST_WINDOW_S = 90 * 86_400


class Columns(Section):
    """A log's own names for its fields. A dot leads into a nested object, as in meta.time."""

    time: Word | None = None
    input_tokens: Word | None = None
    output_tokens: Word | None = None
    hash_ids: Word | None = None
    """The ids of the prompt's blocks. Requests whose lists start alike share that prefix."""
    session: Word | None = None
    """The id of the conversation."""
    request: Word | None = None
    """The whole OpenAI request, as an object or as JSON."""
    prompt: Word | None = None
    messages: Word | None = None
    reply: Word | None = None
    """The text of the reply. Only its length is used."""


class Queries(Section):
    """PromQL for a server other than vLLM or SGLang. $selector, $window and $step are filled in."""

    input_tokens: str | None = None
    """Requests by prompt length, as buckets with the label `le`. Or one number: the mean."""
    output_tokens: str | None = None
    """The same for replies."""
    request_rate: str | None = None
    """Requests a second, with a series for each replica. It is evaluated at every $step."""
    cached_share: str | None = None
    """The share of prompt tokens that came from the prefix cache, from 0 to 1."""


def _seconds(duration: str) -> int:
    found = re.fullmatch(r"(\d{1,9}) ?([smhdw])", duration.strip())
    if not found or not 0 < int(found[1]) * _SECONDS[found[2]] <= _LONGEST_WINDOW_S:
        raise ValueError(f"needs a time of up to 90d, such as 7d, 12h or 30m, but got {duration}.")
    return int(found[1]) * _SECONDS[found[2]]


class PrometheusTraffic(PrometheusAccess):
    """Production's own metrics, from which each run takes the workload's shape."""

    url: Annotated[str, AfterValidator(prometheus_url)]
    window: Word = "7d"
    """How far back to look."""
    queries: Queries = Queries()

    @field_validator("window")
    @classmethod
    def _check_window(cls, window: str) -> str:
        _seconds(window)
        return window

    @property
    def window_s(self) -> int:
        return _seconds(self.window)
