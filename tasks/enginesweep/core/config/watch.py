"""The `promote.watch` section: how production is observed after a promotion."""

from typing import Annotated

from pydantic import Field, field_validator

from enginesweep.core.config.prometheus import PrometheusAccess, prometheus_url
from enginesweep.core.fields import Amount, Number, Section

_Name = Annotated[str, Field(pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*$")]


class WatchedMetrics(Section):
    """The names of a server's series, if it is not vLLM, SGLang or llama-server."""

    ttft: _Name | None = None
    """A histogram in seconds, without `_bucket`. So are the next three."""
    tpot: _Name | None = None
    itl: _Name | None = None
    e2e: _Name | None = None
    prompt_tokens: _Name | None = None
    """A counter, as is the next."""
    output_tokens: _Name | None = None
    errors: Annotated[str, Field(pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*(\{.*\})?$")] | None = None
    """A counter of failed requests. With matchers of its own, it does not get `selector`."""


class Watch(PrometheusAccess):
    """Undoes a promotion after which production is worse."""

    prometheus: str
    """Its address."""
    minutes: Annotated[Amount, Field(le=7 * 24 * 60)] = 60
    """How long production is observed."""
    delay_minutes: Annotated[Number, Field(ge=0, le=7 * 24 * 60)] | None = None
    """The time for the rollout and the warm-up, which is left out. Default: `minutes` / 6."""
    tolerance: Annotated[Amount, Field(le=10)] = 0.2
    """The fraction by which a latency may grow at like load."""
    metrics: WatchedMetrics = WatchedMetrics()

    @field_validator("prometheus")
    @classmethod
    def _address(cls, url: str) -> str:
        return prometheus_url(url)

    @property
    def delay_s(self) -> float:
        return 60 * (self.minutes / 6 if self.delay_minutes is None else self.delay_minutes)
