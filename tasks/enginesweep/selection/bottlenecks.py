"""Says, by a server's own counters, why a candidate is slow or at its limit."""

from collections.abc import Iterator

from enginesweep.core import capacity
from enginesweep.core.config.workload import Workload
from enginesweep.core.plural import counted
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Plan
from enginesweep.selection.ranking import ScoredTrial

_FULL = 0.9
_QUEUED_SHARE = 0.25
"""Of the time to the first token."""
_NOTABLE_SHARE = 0.1


def _causes(level: Measurement, workload: Workload) -> Iterator[str]:
    said = {n.removeprefix("server_"): v or 0 for n, v in level.metrics.items() if "server_" in n}
    use, waiting = said.get("kv_use_max", 0), said.get("waiting_max", 0)
    of = f" of {said['kv_capacity_tokens']:,.0f} tokens" if "kv_capacity_tokens" in said else ""
    queue_ms = said.get("queue_mean_ms")
    is_long = queue_ms and queue_ms > max(1, _QUEUED_SHARE * (level.metrics["ttft_mean_ms"] or 0))
    if (preempted := said.get("preemptions")) or use >= _FULL:
        were = counted(round(preempted or 0), "request was", "requests were")
        again = f", and {were} preempted" if preempted else ""
        yield f"The KV cache is full: it reached {use:.0%}{of}{again}."
    elif is_long or (waiting and queue_ms is None):
        how = f"up to {waiting:,.0f} waited while {said.get('running_max', 0):,.0f} ran"
        how = f"{queue_ms:,.0f} ms on average, and {how}" if queue_ms and waiting else how
        how = how if waiting else f"{queue_ms:,.0f} ms on average"
        room = f" The KV cache was at most {use:.0%} full." if "kv_use_max" in said else ""
        yield f"Requests wait for a place in the batch: {how}.{room}"
    elif "waiting_max" in said:
        yield "Hardly a request waits for the batch or for memory, so computing sets the pace."
    shared = (
        workload.shared_prefix_tokens / workload.input_tokens.mean if workload.input_tokens else 0
    )
    hits = said.get("cache_hit_rate")
    if said and shared >= _NOTABLE_SHARE and (hits or 0) < 0.7 * shared:
        had = "reported no hits" if hits is None else f"had {hits:.0%} of the prompt tokens"
        yield f"Its prefix cache {had}, though {shared:.0%} are shared."
    elif hits and hits >= _NOTABLE_SHARE:
        yield f"Its prefix cache had {hits:.0%} of the prompt tokens."
    if (accepted := said.get("draft_acceptance_rate")) is not None:
        yield f"It accepted {accepted:.0%} of its draft tokens."


def explain(plan: Plan, scored: ScoredTrial) -> list[str]:
    """Returns a text for each workload: of the next load that it misses, or else of its best."""
    found, goal = [], plan.sweep.goal

    def load(level: Measurement) -> float:
        return level.request_rate or level.concurrency or 0

    for workload, best in zip(plan.sweep.workloads, scored.levels, strict=False):
        own = (m for m in scored.trial.measurements if m.workload == workload.name)
        misses = [m for m in own if load(m) >= load(best) and not capacity.keeps_up(m, goal)]
        level = min(misses, key=load, default=best)
        if causes := " ".join(_causes(level, workload)):
            found.append(f"{workload.name} at {level.level}{', a miss' * bool(misses)}: {causes}")
    return found
