"""Describes a trace, and finds the window of it that a run replays."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.config.workload import Workload
from enginesweep.core.errors import BadInput
from enginesweep.core.records.traffic import TokenCounts, TrafficSummary
from enginesweep.formats.traces import table as trace_table
from enginesweep.formats.traces.table import UNKNOWN, Table
from enginesweep.steps.traffic import prefixes, requests, window
from enginesweep.steps.traffic.prefixes import Blocks
from enginesweep.steps.traffic.requests import Context
from enginesweep.steps.traffic.window import BUSY_S, Floats, Stretch

WINDOW_S = 120
MOST_REQUESTS = 100_000
"""In a window. A worker holds them all."""
_AUTO_REQUESTS = (200, 1000)
"""The fewest and the most in a window that is replayed at several speeds to find the highest."""
_FEWEST_REQUESTS = 20
_MOST_COMPARED = 50_000
_MOST_BLOCKS = 2_000_000
"""Prefixes are compared among so many requests and blocks around the peak."""
_TRIES = 4


def token_counts(tokens: NDArray[np.int32] | Sequence[int]) -> TokenCounts:
    """Describes the lengths. It reorders an array, since a copy of a long one would be large."""
    mean, most = float(np.mean(tokens)), float(np.max(tokens))
    p50, p95 = np.percentile(tokens, (50, 95), method="inverted_cdf", overwrite_input=True)
    return TokenCounts(mean=mean, p50=p50, p95=p95, max=most)


def summary(
    times_s: Floats, span_s: float, lengths: Sequence[TokenCounts], share: float | None
) -> TrafficSummary:
    busy_s = min(BUSY_S, span_s)
    peak = window.busiest(times_s, busy_s)[1] if span_s > BUSY_S else len(times_s)
    return TrafficSummary(
        requests=len(times_s),
        span_s=span_s,
        peak_requests_per_s=peak / busy_s,
        input_tokens=lengths[0],
        output_tokens=lengths[1],
        shared_prefix_share=share,
    )


@dataclass(frozen=True)
class _Compared:
    """The requests whose prefixes are known, in the order of time."""

    rows: NDArray[np.int64]
    blocks: list[Blocks]
    hashed_tokens: int
    sharing: prefixes.Sharing
    stretch: Stretch

    @functools.cached_property
    def share(self) -> float | None:
        if not any(len(one.hashes) or one.tokens_each for one in self.blocks):
            return None
        return float(self.sharing.cached_tokens.sum() / sum(one.tokens for one in self.blocks))


@dataclass(frozen=True)
class Trace:
    table: Table
    workload: Workload
    context: Context
    lengths: list[TokenCounts]
    """Of the prompts, and of the replies."""

    @classmethod
    def read(cls, path: Path, workload: Workload, context: Context) -> "Trace":
        table = trace_table.read(path, workload.columns, workload.time_unit, context.lexicon.count)
        is_unknown = table.output_tokens == UNKNOWN
        if is_unknown.any() and not (table.has_text or workload.states("output_tokens")):
            raise BadInput(
                f"{path}: has requests with neither text nor a reply's length. Name that field in "
                "'columns', or give the workload 'output_tokens'."
            )
        # A reply that may end by itself needs only some room.
        table.output_tokens[is_unknown] = (
            workload.output_tokens.mean if workload.states("output_tokens") else 1
        )
        if context.tokens:
            needed = table.input_tokens + table.output_tokens
            table.leave_out(needed > context.tokens, context.too_long)
        table.output_tokens[is_unknown] = workload.output_tokens.mean
        if np.isnan(table.time_s).all() or np.nanmin(table.time_s) == np.nanmax(table.time_s):
            why = " ".join(requests.left_out(path, table.left_out, sum(table.left_out.values())))
            raise BadInput(f"{why} Too few remain to replay.")
        table.time_s -= np.nanmin(table.time_s)
        # Before the times are copied, so that the two copies are not in memory together.
        lengths = [token_counts(table.kept(c)) for c in (table.input_tokens, table.output_tokens)]
        return cls(table, workload, context, lengths)

    @functools.cached_property
    def times_s(self) -> Floats:
        """Of the requests that are replayed, rising."""
        times_s = self.table.kept(self.table.time_s)
        times_s.sort()
        return times_s

    @property
    def span_s(self) -> float:
        """With a usual gap after the last request, so that it can be replayed twice in a row."""
        return float(self.times_s[-1]) * len(self.times_s) / (len(self.times_s) - 1)

    def rows_in(self, stretches: Sequence[Stretch]) -> NDArray[np.int64]:
        """Returns the rows within these in the order of time, and else in that of the file."""
        time_s = self.table.time_s
        rows = np.concatenate([np.flatnonzero((time_s >= a) & (time_s < b)) for a, b in stretches])
        return rows[np.argsort(time_s[rows], kind="stable")]

    @functools.cached_property
    def window_span_s(self) -> float:
        """In the trace's own time."""
        workload, times_s = self.workload, self.times_s
        span_s = (workload.window_s or WINDOW_S) * (1 if workload.is_auto else min(workload.speeds))
        counts = _AUTO_REQUESTS if workload.is_auto else (_FEWEST_REQUESTS, MOST_REQUESTS // 2)
        if workload.requests:
            counts = (workload.requests, workload.requests)
        elif workload.window_s:
            counts = (_FEWEST_REQUESTS, len(times_s))
        least_s, most_s = (window.shortest_span_s(times_s, count) for count in counts)
        # Many requests may have one time. A window has at least the pause after such a burst.
        gaps_s = np.diff(np.unique(times_s[: 2 * _MOST_COMPARED]))
        return max(min(span_s, most_s), least_s, float(np.median(gaps_s)) if len(gaps_s) else 1)

    @functools.cached_property
    def compared(self) -> _Compared:
        lengths, table, stretch = self.lengths, self.table, Stretch(0, np.inf)
        has_ids = "hash_ids" in table.reader.paths
        block_tokens = prefixes.MOONCAKE_BLOCK_TOKENS if has_ids else prefixes.TEXT_BLOCK_BYTES / 4
        is_plain = not (table.has_text or has_ids)
        most = min(_MOST_COMPARED, int(_MOST_BLOCKS * block_tokens / lengths[0].mean))
        if self.window_span_s < self.span_s and len(self.times_s) > most:
            span_s = max(window.shortest_span_s(self.times_s, most), 2 * self.window_span_s)
            stretch = window.busy_stretch(self.times_s, span_s)
        rows = self.rows_in([stretch])[: 1 if is_plain else 4 * MOST_REQUESTS]
        found = {
            row: prefixes.blocks_of(entry, int(table.input_tokens[row]))
            for row, entry in table.entries(rows.tolist())
        }
        rows = rows[np.isin(rows, list(found))]
        blocks = [found[row] for row in rows.tolist()]
        hashed = prefixes.hashed_tokens(blocks)
        return _Compared(rows, blocks, hashed, prefixes.sharing(blocks, hashed), stretch)

    @functools.cached_property
    def whole(self) -> TrafficSummary:
        return summary(self.times_s, self.span_s, self.lengths, self.compared.share)

    def primed(self, rows: NDArray[np.int64]) -> tuple[dict[int, int], float]:
        """Returns for each row the one outside the window that first had its prefix, and the share
        of the window's tokens that a cache has once those were sent."""
        known = self.compared
        places = np.flatnonzero(np.isin(known.rows, rows))
        inside, sources = set(places.tolist()), known.sharing.sources[places].tolist()
        outside = {
            at: one
            for at, one in zip(places.tolist(), sources, strict=True)
            if one >= 0 and one not in inside
        }
        if not (order := [*sorted(set(outside.values())), *places.tolist()]):
            return {}, 0
        cached = prefixes.sharing([known.blocks[at] for at in order], known.hashed_tokens)
        hits = int(cached.cached_tokens[len(order) - len(places) :].sum())
        by_row = {int(known.rows[at]): int(known.rows[one]) for at, one in outside.items()}
        return by_row, hits / int(self.table.input_tokens[rows].sum())

    @functools.cached_property
    def stretches(self) -> list[Stretch]:
        """The parts of the trace that are replayed, one right after the other."""
        if self.window_span_s >= self.span_s:
            return [Stretch(0, self.span_s)]
        table, known, lengths = self.table, self.compared, self.lengths
        share = aim = known.share or 0
        among = window.choice(
            window.Columns(table.time_s, table.input_tokens, table.output_tokens),
            self.times_s,
            self.window_span_s,
            known.stretch if share > 0.01 else Stretch(0, np.inf),
            (table.time_s[known.rows], known.sharing.cached_tokens.astype(float)),
            (lengths[0].p95, lengths[1].p95),
        )
        tried = []
        for _ in range(_TRIES if share else 1):
            # A primer may bring more than the prefix that it is sent for, which only a try shows.
            chosen = window.choose(among, aim)
            error = self.primed(self.rows_in(chosen))[1] - share
            tried.append((abs(error), chosen))
            aim -= error
        return min(tried)[1]
