"""Describes a trace for the `traffic` command, as a sweep with no further keys would replay it."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.config.workload import Workload
from enginesweep.measure import lexicon
from enginesweep.report.trace_page import Steps, TraceDescription
from enginesweep.steps.traffic import window
from enginesweep.steps.traffic.requests import Context
from enginesweep.steps.traffic.trace import Trace
from enginesweep.steps.traffic.trace_requests import replayed

_MOST_STEPS = 500
_LENGTH_BINS = 40


def _lengths(tokens: NDArray[np.int32]) -> Steps:
    edges = np.unique(np.geomspace(tokens.min(), tokens.max() + 1, _LENGTH_BINS).round())
    return edges.tolist(), np.histogram(tokens, edges)[0].tolist()


def describe(path: Path, workload: Workload) -> TraceDescription:
    trace = Trace.read(path, workload, Context(lexicon.load(None, None), None))
    log, pinned, warnings = replayed(trace)
    if log.requests[0].body and "input_tokens" not in trace.table.reader.paths:
        warnings.append(f"{path}: tokens are estimated from its text. A plan uses the tokenizer.")
    times_s, steps = trace.times_s, max(1, min(_MOST_STEPS, len(trace.times_s) // 20))
    edges = np.linspace(0, trace.span_s, steps + 1)
    rates = np.diff(np.searchsorted(times_s, edges)) / np.diff(edges)
    squares = sum(
        np.square(times_s[1:][p] - times_s[:-1][p]).sum() for p in window.chunks(len(times_s))
    )
    mean_s = times_s[-1] / (len(times_s) - 1)
    turns = sum(request.conversation is not None for request in log.requests)
    return TraceDescription(
        name=path.name,
        traffic=pinned,
        busiest_second_requests=window.busiest(times_s, 1)[1],
        most_at_one_time=window.busiest(times_s, 1e-6)[1],
        gap_variation=float(np.sqrt(max(0, squares / (len(times_s) - 1) / mean_s**2 - 1))),
        conversation_share=turns / len(log.requests),
        stretches_s=[(start_s, end_s) for start_s, end_s in trace.stretches],
        rates=(edges.tolist(), rates.tolist()),
        input_tokens=_lengths(trace.table.kept(trace.table.input_tokens)),
        output_tokens=_lengths(trace.table.kept(trace.table.output_tokens)),
        warnings=warnings,
    )
