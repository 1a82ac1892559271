"""One measurement: warm up, apply the load, and judge what came back."""

import dataclasses
import itertools
import json
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from enginesweep.core.config.goal import Goal
from enginesweep.core.config.sweep import Timeouts
from enginesweep.core.config.workload import Level
from enginesweep.core.metrics import Metrics
from enginesweep.core.records.measurements import EarlyEnd, Measurement
from enginesweep.measure import (
    counters,
    doubts,
    early_end,
    metrics,
    replay,
    reply_length,
    reply_text,
    steadiness,
)
from enginesweep.measure.doubts import Doubt
from enginesweep.measure.load import Load, generate
from enginesweep.measure.replay import Replay
from enginesweep.measure.requests import Request, Traffic
from enginesweep.measure.stream import EMPTY, Sample

MEASURED_BY = "enginesweep"
_MOST_UNCOUNTED_CHARS = 64 << 20
"""Without usage figures the tokenizer counts. Up to here, that waits for the load's end."""
_PRIMERS_AT_ONCE = 4
_PROBE_USERS = 16
_NOT_STORED = ("pieces", "gaps_s", "logprobs")


@dataclass(frozen=True)
class Bench:
    """What all measurements of one server have in common."""

    goal: Goal = dataclasses.field(default_factory=Goal)
    timeouts: Timeouts = dataclasses.field(default_factory=Timeouts)
    devices: int = 1
    usd_per_hour: float | None = None
    """The price of this one replica."""
    require_alive: Callable[[], None] = lambda: None
    scrub: Callable[[str], str] = str
    """Takes the user's text out of what the server says."""

    def derive(self, load: Load) -> Metrics:
        return metrics.derive(load, self.devices, self.usd_per_hour, self.goal.limits)


@dataclass(frozen=True)
class Result:
    measurement: Measurement
    load: Load
    rejection: Doubt | None
    """Why the server, and so the whole trial, cannot be trusted."""
    replay: Replay
    """Its traffic has the dialect that the level turned out to need."""


def _send(
    bench: Bench,
    traffic: Traffic,
    pace: int | list[float],
    requests: Iterable[Request],
    text_of_every: int = 1,
    *,
    reads_counters: bool = False,
    monitor: early_end.Monitor | None = None,
) -> Load:
    uncounted: deque[tuple[Sample, str]] = deque()
    uncounted_chars = 0

    def count_oldest() -> int:
        sample, text = uncounted.popleft()
        sample.output_tokens = traffic.prompts.lexicon.count(text)
        sample.token_source = None if sample.output_tokens is None else "tokenizer"
        return len(text)

    def finish(position: int, sample: Sample) -> None:
        nonlocal uncounted_chars
        sample.may_stop |= bool(traffic.why_not_forced)
        if sample.may_stop and sample.error == EMPTY and doubts.has_stopped_early(sample):
            sample.error = None  # The model's first token was its end token.
        text = "".join(sample.pieces)
        sample.text_bytes = len(text.encode(errors="replace"))
        if sample.error is None and sample.output_tokens is None:
            uncounted.append((sample, text))
            uncounted_chars += len(text)
            while uncounted_chars > _MOST_UNCOUNTED_CHARS:
                uncounted_chars -= count_oldest()
        if position % text_of_every:
            sample.pieces.clear()
        if monitor:
            monitor.finish(position, sample)

    dialect, load = traffic.dialect, None
    for is_primer, some in itertools.groupby(requests, lambda request: request.is_primer):
        if is_primer:  # One that fails costs only the hits that it would have brought.
            generate(dialect, some, _PRIMERS_AT_ONCE, bench.timeouts, bench.require_alive)
            continue
        with ExitStack() as watched:
            said = watched.enter_context(counters.watching(dialect)) if reads_counters else {}
            needed = monitor.while_needed(some) if monitor else some  # noqa: B031
            load = generate(dialect, needed, pace, bench.timeouts, bench.require_alive, finish)
    assert load
    while uncounted:
        count_oldest()
    for sample in load.samples:
        if sample.error not in (None, EMPTY):
            sample.error = bench.scrub(str(sample.error))
    return replace(load, counters=said)


def probe_rate(bench: Bench, traffic: Traffic) -> float:
    """Returns the requests a second that a few users get, for a search to begin with."""
    level = Level(2 * _PROBE_USERS, concurrency=_PROBE_USERS)
    load = _send(bench, traffic, _PROBE_USERS, traffic.again(level, level.requests))
    return level.requests / load.duration_s


def _warm_up(bench: Bench, traffic: Traffic, level: Level) -> tuple[Load, int]:
    """Returns its load, and how many requests it had open at once."""
    users = level.concurrency or 1
    if level.request_rate is not None:
        # By Little's law the batch will hold rate x latency requests on average; bursts add more.
        alone = _send(bench, traffic, 1, traffic.warm_up(level, 1)[:1])
        users = min(level.requests, math.ceil(2 * level.request_rate * alone.duration_s) + 3)
    return _send(bench, traffic, users, traffic.warm_up(level, users)), users


def measure(
    bench: Bench, traffic: Traffic, level: Level, may_end: early_end.Rules | None = None
) -> Result:
    """Measures one level. It starts again with other requests if `ignore_eos` does not work."""
    if traffic.workload.stopping == "normal":
        traffic = reply_length.with_normal_stopping(traffic, "the workload asks for it")
    warm_up, users = _warm_up(bench, traffic, level)

    def try_out(other: Traffic, count: int | None) -> Sequence[Sample]:
        return _send(
            bench, other, count or users, other.warm_up(level, count or users)[:count]
        ).samples

    rate = level.request_rate
    pace = users if rate is None else traffic.pace(level)
    if adapted := reply_length.adapted(traffic, warm_up.samples, try_out):
        return measure(bench, adapted, level, may_end)
    every = math.ceil(level.requests / reply_text.MOST_REPLIES)
    monitor = None
    if may_end and rate is None:
        monitor = early_end.Monitor(may_end, bench.goal, users, level.requests, bench.derive)
    requests = traffic.measured(level)
    load = _send(bench, traffic, pace, requests, every, reads_counters=True, monitor=monitor)
    if adapted := reply_length.adapted(traffic, load.samples, try_out):
        return measure(bench, adapted, level, may_end)
    load = replace(load, offered_s=level.requests / rate if rate else 0)
    if level.is_auto:
        load = replace(load, sustained_s=steadiness.sustained_s(load.samples, load.offered_s))
    first = load.samples[: max(users, replay.FEWEST_REQUESTS)]
    opening_pace = pace if isinstance(pace, int) else pace[: len(first)]
    again = Replay(traffic, level, first, partial(_send, bench, traffic, opening_pace))
    return _judge(bench, again, warm_up, load, monitor.reason if monitor else None)


def _judge(
    bench: Bench, again: Replay, warm_up: Load, load: Load, ended_early: EarlyEnd | None
) -> Result:
    traffic, level = again.traffic, again.level
    allows_errors = bench.goal.allows_errors
    shed = None if allows_errors else doubts.about_shedding(load, level)
    against_server = doubts.about_server(load, traffic, allows_errors or bool(shed))
    against_client = doubts.about_client(load)
    found = [*against_server, *filter(None, [against_client])]
    rate, speed, slowdown = level.request_rate, traffic.speed(level), None
    if not found and (behind := shed or doubts.about_pace(load, level, is_trace=bool(speed))):
        found.append(behind)
    if not found and steadiness.seems_to_slow_down(warm_up.samples, load.samples, len(again.first)):
        slowdown = again.lasting_slowdown()
        if slowdown and slowdown.exceeds(steadiness.UNSTEADY):
            how = f"its first requests, sent again at the end, took {slowdown.describe()}"
            # It stays slow, so no later level would be fair either.
            against_server = found = [Doubt("unsteady", f"it got slower as it ran: {how}")]
    succeeded = [sample for sample in load.samples if sample.error is None]
    counted = [sample.input_tokens for sample in succeeded if sample.input_tokens is not None]
    lengths = [sample.output_tokens for sample in succeeded if sample.output_tokens is not None]
    delays_s = load.send_delays_s
    measurement = Measurement(
        workload=str(traffic.workload.name),
        concurrency=level.concurrency,
        request_rate=rate,
        requests=len(load.samples),
        duration_s=load.duration_s,
        metrics=bench.derive(load),
        measured_by=MEASURED_BY,
        api=traffic.dialect.form,
        token_source=succeeded[0].token_source if succeeded else None,
        target_input_tokens_mean=_mean(sample.target_input_tokens for sample in load.samples),
        input_tokens_mean=_mean(counted),
        input_tokens_max=max(counted, default=None),
        template_tokens=traffic.dialect.added_tokens,
        output_tokens_mean=_mean(lengths),
        output_tokens_p50=statistics.median(lengths) if lengths else None,
        output_tokens_stdev=statistics.pstdev(lengths) if lengths else None,
        stopping="normal" if any(sample.may_stop for sample in load.samples) else "forced",
        client_limited=against_client is not None,
        doubts=tuple(doubt.text for doubt in found),
        doubt_kinds=tuple(doubt.kind for doubt in found),
        pause_ms=metrics.pause_ms(succeeded),
        slowdown=slowdown,
        replies=reply_text.describe(succeeded),
        speed=speed and float(f"{speed:.4g}"),
        is_auto=level.is_auto,
        send_delay_p99_ms=1000 * delays_s[len(delays_s) * 99 // 100] if delays_s else None,
        goodput_limits=bench.goal.limits,
        ended_early=ended_early,
        planned_requests=level.requests if ended_early else None,
    )
    rejection = None
    if against_server:
        # Errors may pass, so the trial's kind of rejection is another if there is another.
        rejection = Doubt(against_server[-1].kind, "; ".join(d.text for d in against_server))
    return Result(measurement, load, rejection, again)


def _mean(values: Iterable[int | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def raw_samples(load: Load) -> Iterator[str]:
    """Yields JSON lines without the replies' text. Times count from the first request."""
    start_s = min(sample.sent_s for sample in load.samples)
    names = [field.name for field in dataclasses.fields(Sample) if field.name not in _NOT_STORED]
    for sample in load.samples:
        row = {name: getattr(sample, name) for name in names}
        row |= {k: v - start_s for k, v in row.items() if k.endswith("_s") and v is not None}
        yield json.dumps({"format_version": 1, **row}) + "\n"
