"""Searches of `heuristic` on made-up results."""

import itertools
from dataclasses import replace

from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.hardware import Hardware
from enginesweep.core.model import Model
from enginesweep.core.model_shape import Shape, shape_of
from enginesweep.core.records.base import now
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Failure, Trial
from enginesweep.models import known_shapes
from enginesweep.search.heuristic.forecast import forecasts
from enginesweep.search.heuristic.strategy import heuristic
from enginesweep.search.interface import Converged, SearchState
from enginesweep.search.merit import merit
from enginesweep.steps.candidates.order import describe

GPU = Hardware(
    family="gpu", devices=8, memory_gib=80, bandwidth_gb_s=3000, link_gb_s=450,
    tflops={"bf16": 1000, "fp8": 2000},
)  # fmt: skip
LARGE = Shape(
    layers=80, hidden=8192, heads=64, kv_heads=8, head_dim=128, ffn=28672, vocab=128000,
    params=70 * 10**9, active_params=70 * 10**9,
)  # fmt: skip


def state(*options, shape=None, backend="tensorrt-llm", workload=None, **keys):
    """Without a shape there is no data sheet either."""
    place = {"backend": backend, "hardware": "gpu", "queue": "gpu"}
    spaces = [Space(**place, options=own, env={"N": n}) for n, own in enumerate(options)]
    traffic = {"input_tokens": 512, "output_tokens": 256} | (workload or {"concurrency": 16})
    sweep = Sweep(name="s", model="m", spaces=spaces, workloads=[traffic], **keys)
    hardware = [GPU if shape else Hardware(family="gpu", devices=8)] * len(spaces)
    known = {"hardware": hardware, "descriptions": list(map(describe, spaces))}
    return SearchState(sweep, Model(id="m", shape=shape), "gpu", **known)


def result(candidate, outcome, users=16):
    """`outcome` is a time per token, `rejected`, or a kind of failure."""
    known = {"number": 0, "candidate": candidate, "label": "x", "started_at": now()}
    if outcome == "rejected":
        return Trial(**known, status="rejected")
    if isinstance(outcome, str):
        return Trial(**known, status="failed", failure=Failure(kind=outcome, stage="start"))
    rate = users * 1000 / outcome
    metrics = {"tpot_p50_ms": outcome, "ttft_p50_ms": 5 * outcome, "output_tokens_per_s": rate}
    unknown = dict.fromkeys(["request_rate", "token_source", "target_input_tokens_mean"])
    unknown |= dict.fromkeys(["input_tokens_mean", "output_tokens_mean"])
    level = Measurement(
        **unknown, workload="w1", concurrency=users, requests=20, duration_s=1, metrics=metrics,
        measured_by="test", api="test",
    )  # fmt: skip
    return Trial(**known, status="ok", measurements=[level])


def after(start, trials, **changes):
    picked = [trial.candidate for trial in trials]
    return replace(start, **{"picked": picked, "history": lambda: trials} | changes)


def search(start, truth, count, **changes):
    trials = []
    try:
        for _ in range(count):
            candidate = next(heuristic(after(start, trials, **changes)))
            users = candidate.options.get("max_batch_size", 16)
            trials.append(result(candidate, truth(**candidate.options), users))
    except Converged:
        pass
    return trials


def best(start, trials):
    return max(trials, key=lambda trial: merit(start.sweep, trial)).candidate.options


def of(start, **options):
    return Candidate.of(0, start.sweep.spaces[0], options)


MIXTRAL = shape_of(known_shapes.config_of("mistralai/mixtral-8x7b-v0.1"))


def predicted(options, workload, shape=MIXTRAL, backend="tensorrt-llm"):
    """The forecast for each value of the last option."""
    tensor = "tensor_parallel_size" if backend == "vllm" else "tp_size"
    start = state({tensor: 8} | options, shape=shape, backend=backend, workload=workload)
    (space,) = start.sweep.spaces
    points = (
        dict(zip(space.options, v, strict=True)) for v in itertools.product(*space.options.values())
    )
    return forecasts(start, [Candidate.of(0, space, point) for point in points])
