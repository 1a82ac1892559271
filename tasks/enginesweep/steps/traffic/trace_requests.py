"""Makes a trace's window the requests that a run stores, and says how like the whole they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.errors import BadInput
from enginesweep.core.plural import counted
from enginesweep.core.prompt import LoggedRequest, RequestLog
from enginesweep.core.records.traffic import PinnedTraffic, TrafficSummary
from enginesweep.steps.traffic import requests
from enginesweep.steps.traffic.trace import MOST_REQUESTS, WINDOW_S, Trace, summary, token_counts
from enginesweep.steps.traffic.window import Floats

_UNLIKE_LENGTH, _UNLIKE_SHARE = 0.15, 0.05
_ROUNDED_S = 10
_TEMPLATE_ROOM = 64


def _replay_times_s(trace: Trace, rows: NDArray[np.int64]) -> Floats:
    starts, ends = np.array(trace.stretches).T
    which = np.searchsorted(starts, trace.table.time_s[rows], side="right") - 1
    before_s = np.cumsum(ends - starts) - (ends - starts)
    times_s: Floats = trace.table.time_s[rows] - starts[which] + before_s[which]
    times_s -= times_s[0]
    return times_s


def _timed(
    made: Sequence[LoggedRequest], times_s: Floats, conversations: Sequence[int | None]
) -> Iterator[LoggedRequest]:
    """Yields the requests with their times and conversations.

    A turn's delay is no longer than its distance from the last, which a window may shorten.
    """
    last_s: dict[int | None, float] = {}
    for one, at_s, number in zip(made, times_s.round(6).tolist(), conversations, strict=True):
        delay_s = 0 if number is None else min(one.delay_s, at_s - last_s.get(number, at_s))
        last_s[number] = at_s
        yield replace(one, at_s=at_s, conversation=number, delay_s=delay_s)


def _as_primer(request: LoggedRequest) -> LoggedRequest:
    """Returns a request that only warms the cache. Without text, its prefix is enough."""
    needed = sum(tokens for _, tokens in request.prefix) + _TEMPLATE_ROOM
    tokens = request.input_tokens if request.body else min(request.input_tokens or 1, needed)
    return LoggedRequest(request.body, tokens, 1, request.may_stop, request.prefix)


def _cautions(trace: Trace, part: TrafficSummary) -> Iterator[str]:
    whole, workload, path = trace.whole, trace.workload, trace.table.path
    inputs = part.input_tokens.mean / whole.input_tokens.mean
    outputs = part.output_tokens.mean / whole.output_tokens.mean
    apart = abs((part.shared_prefix_share or 0) - (whole.shared_prefix_share or 0))
    if apart > _UNLIKE_SHARE or max(abs(inputs - 1), abs(outputs - 1)) > _UNLIKE_LENGTH:
        yield (
            f"{path}: its busiest part is so unlike the rest that the window is not like the "
            "whole. A longer 'window_s' may be."
        )
    gaps_s = np.diff(trace.times_s[:MOST_REQUESTS])
    if (
        np.mean(gaps_s == 0) > 0.5
        and (step_s := gaps_s[gaps_s > 0].min(initial=np.inf)) >= _ROUNDED_S
    ):
        yield (
            f"{path}: its requests come in bursts at least {step_s:.0f} s apart, and are sent so. "
            "If its times were rounded, keep the seconds when you save it."
        )
    lasts_s = part.span_s / min(workload.speeds or [np.inf])
    if lasts_s > 1.5 * (workload.window_s or WINDOW_S) and not workload.requests:
        yield (
            f"{path}: is so sparse that a replay of {counted(part.requests, 'request')} takes "
            f"{lasts_s:,.0f} s. Raise 'speed'."
        )


def replayed(trace: Trace) -> tuple[RequestLog, PinnedTraffic, list[str]]:
    """Returns the window's requests, its figures beside the whole trace's, and warnings."""
    table, context, rows = trace.table, trace.context, trace.rows_in(trace.stretches)
    if len(rows) > MOST_REQUESTS:
        raise BadInput(
            f"{table.path}: a window of {trace.window_span_s:,.0f} s has {len(rows):,} requests, "
            f"and the limit is {MOST_REQUESTS:,}. Lower 'window_s'."
        )
    sources, share = trace.primed(rows)
    entries = dict(table.entries([*rows.tolist(), *sources.values()]))
    hashed_tokens = trace.compared.hashed_tokens
    each = requests.of_entries(list(entries.values()), trace.workload, context, hashed_tokens)
    made = {row: one for row, one in zip(entries, each, strict=True) if one}
    left_out, fitting = dict(table.left_out), rows[np.isin(rows, list(made))]
    if misfits := len(rows) - len(fitting):  # Only now has the tokenizer counted their text.
        left_out[context.too_long] = left_out.get(context.too_long, 0) + misfits
    if not (kept := fitting.tolist()):
        raise BadInput(f"{table.path}: its busiest requests {context.too_long}.")

    primers = {row: at for at, row in enumerate(sorted(set(sources.values()) & made.keys()))}
    primed = [replace(made[row], primer=primers.get(sources.get(row, -1))) for row in kept]
    times_s = _replay_times_s(trace, fitting)
    log = RequestLog(
        list(_timed(primed, times_s, requests.conversations([entries[row] for row in kept]))),
        [_as_primer(made[row]) for row in primers],
        span_s := sum(end_s - start_s for start_s, end_s in trace.stretches),
    )
    lengths = [token_counts(all_[fitting]) for all_ in (table.input_tokens, table.output_tokens)]
    part = summary(times_s, span_s, lengths, None if trace.compared.share is None else share)
    total = trace.whole.requests + sum(table.left_out.values())
    warnings = [*table.warnings, *requests.left_out(table.path, left_out, total)]
    warnings += [
        *requests.cautions(table.path, table.reader, log.requests),
        *_cautions(trace, part),
    ]
    pinned = PinnedTraffic(source="trace", whole=trace.whole, window=part, left_out=left_out)
    return log, pinned, warnings
