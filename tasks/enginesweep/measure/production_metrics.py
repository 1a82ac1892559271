"""Reads production's load, latency and errors from Prometheus, slice by slice."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from enginesweep.core.config.watch import Watch
from enginesweep.core.production_slices import ERRORS, LATENCY_SIGNALS, LEAD_IN, Slice
from enginesweep.host.prometheus import Prometheus

# Patterns, since some collectors write the colon as an underscore. The first with data counts.
_SERVER = "(vllm|sglang)[:_]"
_NAMES = {
    "ttft": [f"{_SERVER}time_to_first_token_seconds"],
    "tpot": [f"{_SERVER}request_time_per_output_token_seconds"],
    "itl": [f"{_SERVER}inter_token_latency_seconds", f"{_SERVER}time_per_output_token_seconds"],
    "e2e": [f"{_SERVER}e2e_request_latency_seconds"],
    "prompt_tokens": [f"{_SERVER}prompt_tokens_total", "llamacpp[:_]prompt_tokens_total"],
    "output_tokens": [f"{_SERVER}generation_tokens_total", "llamacpp[:_]tokens_predicted_total"],
}
# llama-server has no histogram, but these two give its mean time for a token.
_LLAMA_TPOT = {
    "_sum": "llamacpp[:_]tokens_predicted_seconds_total",
    "_count": "llamacpp[:_]tokens_predicted_total",
}
_FAILED_IN_ENGINE = "vllm[:_]request_success_total", 'finished_reason="error"'
_FAILED_IN_HTTP = (
    'http_requests_total{status=~"5..",handler=~"/v1/.*"}',
    '{__name__=~"sglang[:_]http_responses_total",status_code=~"5..",endpoint=~"/v1/.*|/generate"}',
)
_REPLICA = "job, instance, pod"
_MOST_POINTS = 2000

_Values = dict[int, float]
"""By the slice's position."""


def _select(watch: Watch, name: str, *matchers: str) -> str:
    return "{" + ",".join(filter(None, [f'__name__=~"{name}"', *matchers, watch.selector])) + "}"


def _series(watch: Watch, role: str, suffix: str = "") -> list[str]:
    """Returns the selectors that may have a role's data."""
    if own := getattr(watch.metrics, role):
        return [_select(watch, own + suffix)]
    names = [name + suffix for name in _NAMES[role]]
    names += [_LLAMA_TPOT[suffix]] if role == "tpot" and suffix in _LLAMA_TPOT else []
    return [_select(watch, name) for name in names]


def _counts(watch: Watch) -> list[str]:
    return [one for signal in LATENCY_SIGNALS for one in _series(watch, signal, "_count")]


def has_series(watch: Watch) -> bool:
    """Tells whether Prometheus has a latency of this deployment now."""
    query = " or ".join(f"count({series})" for series in _counts(watch))
    return bool(Prometheus(watch.prometheus, watch.token_env).instant(query))


def last_served_s(watch: Watch, since_s: float, until_s: float, step_s: int) -> float:
    """Returns when a server process that ran at `since_s` last served a request.

    Its counters end with it, or fall back. Those under `metrics` may be a gateway's, which do not.
    """
    last_s, step_s = since_s, max(step_s, math.ceil((until_s - since_s) / _MOST_POINTS))
    if until_s > since_s and not any(getattr(watch.metrics, one) for one in LATENCY_SIGNALS):
        query = " or ".join(_counts(watch))
        for one in Prometheus(watch.prometheus, watch.token_env).over(
            query, since_s, until_s, step_s
        ):
            points = one.points if one.points[0][0] < since_s + step_s / 2 else []
            for (_, old), (at_s, new) in itertools.pairwise(points):
                if new < old:
                    break
                if new > old:
                    last_s = max(last_s, at_s)
    return last_s


def nothing_found(watch: Watch) -> str:
    return (
        f"{watch.prometheus} has no latency of vLLM, SGLang or llama-server for "
        f"{{{watch.selector}}}. Check 'selector', or name the server's series under 'metrics'."
    )


@dataclass(frozen=True)
class _Window:
    watch: Watch
    start_s: float
    count: int
    step_s: int

    def growth(self, series: str) -> str:
        """Each series' growth in a slice, unless it has restarted.

        `increase` would need two scrapes in every slice, and guess at the rest.
        """
        return f"(({series} - {series} offset {self.step_s}s) >= 0)"

    def by_bound(self, query: str) -> dict[float, _Values]:
        first_s = self.start_s + self.step_s
        found = Prometheus(self.watch.prometheus, self.watch.token_env).over(
            query, first_s, first_s + (self.count - 1) * self.step_s, self.step_s
        )
        return {
            float(one.labels.get("le", "inf")): {
                round((at_s - first_s) / self.step_s): value for at_s, value in one.points
            }
            for one in found
        }

    def values(self, query: str) -> _Values:
        return self.by_bound(query).get(math.inf, {})

    def total(self, role: str, suffix: str = "") -> _Values:
        choices = _series(self.watch, role, suffix)
        return self.values(" or ".join(f"sum{self.growth(series)}" for series in choices))

    def burst(self) -> _Values:
        """The prompt tokens of each slice's busiest quarter. Even load is served sooner."""
        quarter = replace(self, step_s=max(1, self.step_s // 4))
        sums = (f"sum{quarter.growth(series)}" for series in _series(self.watch, "prompt_tokens"))
        within = f"[{self.step_s}s:{quarter.step_s}s]"
        return self.values(f"max_over_time(({' or '.join(sums)}){within})")

    def replicas(self) -> _Values:
        """Counts the replicas that served, or else all that show. A gone one lingers in queries."""
        counts = _counts(self.watch)
        busy = [*(f"{self.growth(series)} > 0" for series in counts), *counts]
        return self.values(" or ".join(f"count(count by ({_REPLICA}) ({one}))" for one in busy))

    def errors(self) -> _Values:
        if own := self.watch.metrics.errors:
            return self.values(f"sum{self.growth(own if '{' in own else _select(self.watch, own))}")
        # The HTTP counters have no model's name, so they are found by their replica.
        ours = " or ".join(_counts(self.watch))
        choices = [f"{self.growth(one)} and on ({_REPLICA}) ({ours})" for one in _FAILED_IN_HTTP]
        choices.append(self.growth(_select(self.watch, *_FAILED_IN_ENGINE)))
        found = [self.values(f"sum({one})") for one in choices]  # One failure may be in two.
        return {n: max(one.get(n, 0) for one in found) for n in range(self.count)}

    def over_limit(self, signal: str, limit_ms: float) -> dict[int, tuple[float, float]]:
        """Counts from the first bucket bound at or above the limit, so that nothing is guessed."""
        choices = _series(self.watch, signal, "_bucket")
        buckets = self.by_bound(" or ".join(f"sum by (le) {self.growth(s)}" for s in choices))
        bound = min((le for le in buckets if le * 1000 >= limit_ms - 1e-6), default=math.inf)
        if bound == math.inf:
            return {}
        within, all_ = buckets[bound], buckets.get(math.inf, {})
        return {n: (max(0, count - within[n]), count) for n, count in all_.items() if n in within}


def read(
    watch: Watch, limits: Mapping[str, float], start_s: float, count: int, step_s: int
) -> list[Slice]:
    """Returns `count` slices from `start_s` on, after the `LEAD_IN` that come before them."""
    window = _Window(watch, round(start_s) - LEAD_IN * step_s, count + LEAD_IN, step_s)
    signals: dict[str, dict[int, tuple[float, float]]] = {}
    for signal in LATENCY_SIGNALS:
        counts = window.total(signal, "_count")
        sums = window.total(signal, "_sum") if counts else {}
        signals[signal] = {n: (sums[n] * 1000, counts[n]) for n in counts.keys() & sums.keys()}
    for name, limit_ms in limits.items():
        if found := re.fullmatch(r"([a-z2]+)_p\d+_ms", name):
            signals[name] = window.over_limit(found[1], limit_ms)
    loads = {role: window.total(role) for role in ("prompt_tokens", "output_tokens")}
    loads["burst"] = window.burst()
    if served := signals["ttft"] or signals["e2e"]:
        failed = window.errors()
        loads["requests"] = {n: count + failed.get(n, 0) for n, (_, count) in served.items()}
        signals[ERRORS] = {n: (failed.get(n, 0), tried) for n, tried in loads["requests"].items()}
    replicas = window.replicas()
    return [
        Slice(
            {role: load[n] / replicas.get(n, 1) for role, load in loads.items() if n in load},
            {name: one[n] for name, one in signals.items() if n in one and one[n][1] > 0},
        )
        for n in range(window.count)
    ]
