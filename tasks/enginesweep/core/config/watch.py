"""The `promote.watch` section: how production is observed after a promotion."""

from typing import Annotated

from pydantic import Field, field_validator

from enginesweep.core.config.prometheus import PrometheusAccess, prometheus_url
from enginesweep.core.fields import Amount, Number, Section

_Name = Annotated[str, Field(pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*$")]


class WatchedMetrics(Section):
    """The names of a server's series, if it is not vLLM, SGLang or llama-server."""

    ttft: _Name | None = None
    """This histogram has the time to the first token. Like the next three, it is in seconds and is
    named without `_bucket`. One of `ttft` and `e2e` is enough."""
    tpot: _Name | None = None
    """This histogram has the time per output token."""
    itl: _Name | None = None
    """This histogram has the gaps between tokens."""
    e2e: _Name | None = None
    """This histogram has the time of a whole request."""
    prompt_tokens: _Name | None = None
    """This counter has the prompts' tokens."""
    output_tokens: _Name | None = None
    """This counter has the replies' tokens."""
    errors: Annotated[str, Field(pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*(\{.*\})?$")] | None = None
    """This counter has the failed requests. It may have matchers of its own, which then replace
    `selector`."""


class Watch(PrometheusAccess):
    """Undoes a promotion after which production is worse."""

    prometheus: str
    """Prometheus, Thanos or Mimir is asked at this address."""
    minutes: Annotated[Amount, Field(le=7 * 24 * 60)] = 60
    """Production is observed for this long. Make it at least as many minutes as a scrape interval
    has seconds."""
    delay_minutes: Annotated[Number, Field(ge=0, le=7 * 24 * 60)] | None = None
    """The watch leaves out this time for the rollout and the warm-up. Default: a sixth of
    `minutes`."""
    tolerance: Annotated[Amount, Field(le=10)] = 0.2
    """At like load, a latency may grow by this fraction."""
    metrics: WatchedMetrics = WatchedMetrics()
    """This section names the series of a server other than vLLM, SGLang or llama-server."""

    @field_validator("prometheus")
    @classmethod
    def _address(cls, url: str) -> str:
        return prometheus_url(url)

    @property
    def delay_s(self) -> float:
        return 60 * (self.minutes / 6 if self.delay_minutes is None else self.delay_minutes)
