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
    """This field holds a date as in 2026-01-05 09:00:00, a Unix time, or a count from the log's
    start. Default: a usual name, such as `timestamp`, `time`, `created` or `created_at`."""
    input_tokens: Word | None = None
    """This field holds the prompt's length. Default: a usual name, such as `input_length`,
    `ContextTokens`, `Request tokens` or `prompt_tokens`."""
    output_tokens: Word | None = None
    """This field holds the reply's length. Default: a usual name, such as `output_length`,
    `GeneratedTokens`, `Response tokens` or `completion_tokens`."""
    hash_ids: Word | None = None
    """This field holds the ids of the prompt's blocks. Requests whose lists start alike share that
    prefix. A block has 512 tokens, or fewer if the lists are too long for that. Default:
    `hash_ids`."""
    session: Word | None = None
    """This field holds the conversation's id. Default: a usual name, such as `session_id` or
    `conversation_id`."""
    request: Word | None = None
    """This field holds the whole OpenAI request, as an object or as JSON. Default: a usual name,
    such as `body`, `request` or `payload`."""
    prompt: Word | None = None
    """This field holds the prompt's text. Default: `prompt`, `text` or `text_input`."""
    messages: Word | None = None
    """This field holds a chat's messages. Default: `messages`."""
    reply: Word | None = None
    """This field holds the reply's text, of which only the length is used. Default: `reply`,
    `completion` or `response`."""


class Queries(Section):
    """PromQL for a server other than vLLM or SGLang. $selector, $window and $step are filled in."""

    input_tokens: str | None = None
    """This query returns the requests by prompt length, as buckets with the label `le`. It may
    instead return the mean, or both joined by `or`."""
    output_tokens: str | None = None
    """This query returns the requests by reply length, in the same form."""
    request_rate: str | None = None
    """This query returns the requests a second, with a series for each replica. It is evaluated at
    every `$step` of the window."""
    cached_share: str | None = None
    """This query returns the share of prompt tokens that came from the prefix cache, from 0 to 1.
    Without it, prompts share nothing."""


def _seconds(duration: str) -> int:
    found = re.fullmatch(r"(\d{1,9}) ?([smhdw])", duration.strip())
    if not found or not 0 < int(found[1]) * _SECONDS[found[2]] <= _LONGEST_WINDOW_S:
        raise ValueError(f"needs a time of up to 90d, such as 7d, 12h or 30m, but got {duration}.")
    return int(found[1]) * _SECONDS[found[2]]


class PrometheusTraffic(PrometheusAccess):
    """Production's own metrics, from which each run takes the workload's shape."""

    url: Annotated[str, AfterValidator(prometheus_url)]
    """Prometheus is asked at this address."""
    window: Word = "7d"
    """A run looks back this far, such as `12h` or `30m`, and at most `90d`."""
    queries: Queries = Queries()
    """A server other than vLLM or SGLang needs this PromQL, in which `$selector`, `$window` and
    `$step` are filled in."""

    @field_validator("window")
    @classmethod
    def _check_window(cls, window: str) -> str:
        _seconds(window)
        return window

    @property
    def window_s(self) -> int:
        return _seconds(self.window)
