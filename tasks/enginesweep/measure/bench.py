"""One measurement: warm up, apply the load, and judge what came back."""

import dataclasses
import json
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from enginesweep.core.config.goal import Goal
from enginesweep.core.config.sweep import Timeouts
from enginesweep.core.config.workload import Level
from enginesweep.core.records.run import Measurement
from enginesweep.host.secrets import redact
from enginesweep.measure import doubts, metrics
from enginesweep.measure.load import Load, generate
from enginesweep.measure.requests import Request, Traffic

MEASURED_BY = "enginesweep"


@dataclass(frozen=True)
class Bench:
    """What all measurements of one server have in common."""

    goal: Goal = dataclasses.field(default_factory=Goal)
    timeouts: Timeouts = dataclasses.field(default_factory=Timeouts)
    devices: int = 1
    usd_per_hour: float | None = None
    """The price of this one replica."""
    require_alive: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Result:
    measurement: Measurement
    load: Load
    rejection: str | None
    """Why the server, and so the whole trial, cannot be trusted."""


def measure(bench: Bench, traffic: Traffic, level: Level) -> Result:
    def send(requests: list[Request], pace: int | list[float]) -> Load:
        return generate(traffic.dialect.url, requests, pace, bench.timeouts, bench.require_alive)

    if level.request_rate is None:
        users = level.concurrency or 1
        send(traffic.warm_up(level, users), users)
        load = send(traffic.measured(level), users)
    else:
        # By Little's law the batch will hold rate x latency requests on average; bursts add more.
        alone = send(traffic.warm_up(level, 1)[:1], 1)
        users = min(level.requests, math.ceil(2 * level.request_rate * alone.duration_s) + 3)
        send(traffic.warm_up(level, users), users)
        load = send(traffic.measured(level), traffic.arrivals_s(level.requests, level.request_rate))
        load = dataclasses.replace(load, offered_s=level.requests / level.request_rate)

    succeeded = [sample for sample in load.samples if sample.error is None]
    for sample in succeeded:
        if sample.output_tokens is None:
            sample.output_tokens = traffic.prompts.lexicon.count("".join(sample.pieces))
            sample.token_source = None if sample.output_tokens is None else "tokenizer"
    workload, dialect = traffic.workload, traffic.dialect
    shared_tokens = max(workload.shared_prefix_tokens, dialect.added_tokens)
    against_server = doubts.about_server(
        load,
        errors_allowed="error_rate" in bench.goal.limits,
        cacheable_tokens=None if workload.prompts else shared_tokens,
    )
    against_server = [redact(doubt) for doubt in against_server]
    against_client = doubts.about_client(load)
    measurement = Measurement(
        workload=str(workload.name),
        concurrency=level.concurrency,
        request_rate=level.request_rate,
        requests=len(load.samples),
        duration_s=load.duration_s,
        metrics=metrics.derive(load, bench.devices, bench.usd_per_hour),
        measured_by=MEASURED_BY,
        api=dialect.form,
        token_source=succeeded[0].token_source if succeeded else None,
        target_input_tokens_mean=_mean(sample.target_input_tokens for sample in load.samples),
        input_tokens_mean=_mean(sample.input_tokens for sample in succeeded),
        output_tokens_mean=_mean(sample.output_tokens for sample in succeeded),
        client_limited=against_client is not None,
        doubts=(*against_server, *filter(None, [against_client])),
    )
    return Result(measurement, load, "; ".join(against_server) or None)


def _mean(values: Iterable[int | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def raw_samples(load: Load) -> str:
    """Returns JSON lines without the replies' text. Times count from the first request."""
    start_s = min(sample.sent_s for sample in load.samples)
    lines = []
    for sample in load.samples:
        row = {f.name: getattr(sample, f.name) for f in dataclasses.fields(sample)}
        del row["pieces"], row["logprobs"]
        row |= {k: v - start_s for k, v in row.items() if k.endswith("_s") and v is not None}
        lines.append(json.dumps({"format_version": 1, **row}) + "\n")
    return redact("".join(lines))
