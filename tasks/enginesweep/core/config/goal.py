"""An objective and limits."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from enginesweep.core.errors import Problem, suggest
from enginesweep.core.fields import Number, Section
from enginesweep.core.metrics import METRIC_NAMES, THROUGHPUTS, samples_needed

_OBJECTIVE_METRICS = {
    "throughput": "output_tokens_per_s",
    "throughput_per_device": "output_tokens_per_s_per_device",
    "capacity": "requests_per_s",
    "latency": "tpot_p50_ms",
    "e2e_latency": "e2e_p50_ms",
    "cost": "usd_per_million_tokens",
}
LIMIT_NAMES = tuple(name for name in METRIC_NAMES if name not in THROUGHPUTS)


class Goal(Section):
    """An objective and limits."""

    objective: Literal[
        "throughput", "throughput_per_device", "capacity", "latency", "e2e_latency", "cost"
    ] = "throughput"
    """Candidates are ranked by this objective. `capacity` means `requests_per_s`, and `latency`
    means `tpot_p50_ms`."""
    limits: dict[str, Annotated[Number, Field(ge=0)]] = Field(
        default={}, json_schema_extra={"propertyNames": {"enum": list(LIMIT_NAMES)}}
    )
    """A load level counts only if it keeps these upper bounds, such as `{ttft_p95_ms: 800}`. Any
    metric of latency, cost or errors can have one."""

    @field_validator("limits")
    @classmethod
    def _check_limits(cls, limits: dict[str, float]) -> dict[str, float]:
        for name, bound in limits.items():
            if name in THROUGHPUTS:
                raise Problem(
                    "limits are upper bounds, and more throughput is better. Remove it, or state "
                    "the load with the workload's 'request_rate'.",
                    (name,),
                )
            if name not in LIMIT_NAMES:
                raise Problem(f"unknown metric '{name}'. {suggest(name, LIMIT_NAMES)}", (name,))
            if name == "error_rate" and bound >= 1:
                raise Problem(f"{bound:g} allows every request to fail. 1% is 0.01.", (name,))
        return limits

    @property
    def metric(self) -> str:
        return _OBJECTIVE_METRICS[self.objective]

    @property
    def maximises(self) -> bool:
        return self.metric in THROUGHPUTS

    @property
    def metrics(self) -> tuple[str, ...]:
        """Every metric that the decision depends on."""
        return (self.metric, *self.limits)

    @property
    def load_limits(self) -> dict[str, float]:
        """The limits that more load can only break."""
        return {k: v for k, v in self.limits.items() if k != "usd_per_million_tokens"}

    @property
    def allows_errors(self) -> bool:
        """Without a limit on them, one failed request or probe rejects a trial."""
        return "error_rate" in self.limits

    @property
    def samples_needed(self) -> int:
        return max(samples_needed(metric) for metric in self.metrics)

    def describe(self) -> str:
        return ", ".join([self.objective, *(f"{k} <= {v:g}" for k, v in self.limits.items())])
