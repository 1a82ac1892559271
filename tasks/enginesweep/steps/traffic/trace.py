"""Describes a trace, and takes from it the window that a run replays."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.config.workload import Workload
from enginesweep.core.errors import BadInput
from enginesweep.core.prompt import LoggedRequest, RequestLog
from enginesweep.core.records.traffic import PinnedTraffic, TokenCounts, TrafficSummary
from enginesweep.formats.traces import table as trace_table
from enginesweep.formats.traces.entries import Entry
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
_MOST_COMPARED = 100_000
_MOST_BLOCKS = 2_000_000
"""Prefixes are compared among so many requests and blocks around the peak."""
_TRIES = 4
_UNLIKE_LENGTH, _UNLIKE_SHARE = 0.15, 0.05


def token_counts(tokens: NDArray[np.int32] | Sequence[int]) -> TokenCounts:
    """Describes the lengths. It reorders an array, since a copy of a long one would be large."""
    mean, most = float(np.mean(tokens)), float(np.max(tokens))
    p50, p95 = np.percentile(tokens, (50, 95), method="inverted_cdf", overwrite_input=True)
    return TokenCounts(mean=mean, p50=p50, p95=p95, max=most)


def _summary(
    times_s: Floats, span_s: float, lengths: Sequence[TokenCounts], share: float | None
) -> TrafficSummary:
    busy_s = min(BUSY_S, span_s)
    return TrafficSummary(
        requests=len(times_s),
        span_s=span_s,
        peak_requests_per_s=(
            window.busiest(times_s, busy_s)[1] if span_s > BUSY_S else len(times_s)
        )
        / busy_s,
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
        return cls(table, workload, context)

    @functools.cached_property
    def times_s(self) -> Floats:
        """Of the requests that are replayed, rising."""
        times_s = self.table.time_s[~np.isnan(self.table.time_s)]
        times_s.sort()
        return times_s

    @property
    def span_s(self) -> float:
        """With a usual gap after the last request, so that it can be replayed twice in a row."""
        return float(self.times_s[-1]) * len(self.times_s) / (len(self.times_s) - 1)

    def kept(self, column: NDArray[np.int32]) -> NDArray[np.int32]:
        return column[~np.isnan(self.table.time_s)]

    def _rows(self, stretches: Sequence[Stretch]) -> NDArray[np.int64]:
        """Returns the rows within these in the order of time, and else in that of the file."""
        time_s = self.table.time_s
        rows = np.concatenate([np.flatnonzero((time_s >= a) & (time_s < b)) for a, b in stretches])
        return rows[np.argsort(time_s[rows], kind="stable")]

    @functools.cached_property
    def _lengths(self) -> list[TokenCounts]:
        return [
            token_counts(self.kept(c)) for c in (self.table.input_tokens, self.table.output_tokens)
        ]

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
        return max(min(span_s, most_s), least_s, 1e-3)

    @functools.cached_property
    def _compared(self) -> _Compared:
        lengths, table, stretch = self._lengths, self.table, Stretch(0, np.inf)
        block_tokens = 512 if "hash_ids" in table.reader.paths else prefixes.TEXT_BLOCK_BYTES / 4
        is_plain = not table.has_text and "hash_ids" not in table.reader.paths
        most = min(_MOST_COMPARED, int(_MOST_BLOCKS * block_tokens / lengths[0].mean))
        if self.window_span_s < self.span_s and len(self.times_s) > most:
            span_s = max(window.shortest_span_s(self.times_s, most), 2 * self.window_span_s)
            stretch = window.busy_stretch(self.times_s, span_s)
        rows = self._rows([stretch])[: 1 if is_plain else 4 * MOST_REQUESTS]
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
        return _summary(self.times_s, self.span_s, self._lengths, self._compared.share)

    def _primed(self, rows: NDArray[np.int64]) -> tuple[dict[int, int], float]:
        """Returns for each row the one outside the window that first had its prefix, and the share
        of the window's tokens that a cache has once those were sent."""
        known = self._compared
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
        share = (
            cached.cached_tokens[len(order) - len(places) :].sum()
            / self.table.input_tokens[rows].sum()
        )
        return {int(known.rows[at]): int(known.rows[one]) for at, one in outside.items()}, float(
            share
        )

    @functools.cached_property
    def stretches(self) -> list[Stretch]:
        """The parts of the trace that are replayed, one right after the other."""
        if self.window_span_s >= self.span_s:
            return [Stretch(0, self.span_s)]
        table, known, lengths = self.table, self._compared, self._lengths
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
            error = self._primed(self._rows(chosen))[1] - share
            tried.append((abs(error), chosen))
            aim -= error
        return min(tried)[1]

    def _replay_times_s(self, rows: NDArray[np.int64]) -> Floats:
        starts, ends = np.array(self.stretches).T
        which = np.searchsorted(starts, self.table.time_s[rows], side="right") - 1
        before_s = np.cumsum(ends - starts) - (ends - starts)
        times_s: Floats = self.table.time_s[rows] - starts[which] + before_s[which]
        times_s -= times_s[0]
        return times_s

    def _fitting(self, entries: dict[int, Entry]) -> dict[int, LoggedRequest]:
        workload, context = self.workload, self.context
        made = {
            row: requests.request_of(entry, workload, context) for row, entry in entries.items()
        }
        return {
            row: one
            for row, one in made.items()
            if context.fits(requests.prompt_tokens(one) + requests.longest_reply(one, workload))
        }

    def replayed(self) -> tuple[RequestLog, PinnedTraffic, list[str]]:
        """Returns the window's requests, how like the whole they are, and warnings."""
        table, known, rows = self.table, self._compared, self._rows(self.stretches)
        if len(rows) > MOST_REQUESTS:
            raise BadInput(
                f"{table.path}: a window of {self.window_span_s:,.0f} s has {len(rows):,} "
                f"requests, and the limit is {MOST_REQUESTS:,}. Lower 'window_s'."
            )
        sources, share = self._primed(rows)
        entries = dict(table.entries([*rows.tolist(), *sources.values()]))
        made, left_out = self._fitting(entries), dict(table.left_out)
        if misfits := len(rows) - len(rows := rows[np.isin(rows, list(made))]):
            # Only now has the tokenizer counted their text.
            left_out[self.context.too_long] = left_out.get(self.context.too_long, 0) + misfits
        if not len(rows):
            raise BadInput(f"{table.path}: its busiest requests {self.context.too_long}.")
        primers = {row: at for at, row in enumerate(sorted(set(sources.values()) & made.keys()))}
        both = [*primers, *rows.tolist()]
        blocks = [
            prefixes.blocks_of(
                Entry(hash_ids=[] if entries[r].body else entries[r].hash_ids),
                made[r].input_tokens or 1,
            )
            for r in both
        ]
        parts = prefixes.shared_parts(blocks, known.hashed_tokens)
        alike = requests.in_one_form(
            [replace(made[r], prefix=p) for r, p in zip(both, parts, strict=True)]
        )
        times_s = self._replay_times_s(rows)
        conversations = requests.conversations([entries[row] for row in rows.tolist()])
        replayed = [
            replace(
                one,
                at_s=round(at_s, 6),
                conversation=number,
                primer=primers.get(sources.get(row, -1)),
            )
            for row, one, at_s, number in zip(
                rows.tolist(), alike[len(primers) :], times_s.tolist(), conversations, strict=True
            )
        ]
        span_s = sum(end_s - start_s for start_s, end_s in self.stretches)
        lengths = [
            token_counts(column[rows]) for column in (table.input_tokens, table.output_tokens)
        ]
        part = _summary(times_s, span_s, lengths, None if known.share is None else share)
        pinned = PinnedTraffic(source="trace", whole=self.whole, window=part, left_out=left_out)
        total = self.whole.requests + sum(table.left_out.values())
        warnings = [*table.warnings, *requests.left_out(table.path, left_out, total)]
        warnings += [*requests.cautions(table.path, table.reader, replayed), *self._cautions(part)]
        return (
            RequestLog(replayed, list(map(_as_primer, alike[: len(primers)])), span_s),
            pinned,
            warnings,
        )

    def _cautions(self, part: TrafficSummary) -> list[str]:
        whole, path, found = self.whole, self.table.path, []
        ratios = (
            a.mean / b.mean
            for a, b in (
                (part.input_tokens, whole.input_tokens),
                (part.output_tokens, whole.output_tokens),
            )
        )
        apart = abs((part.shared_prefix_share or 0) - (whole.shared_prefix_share or 0))
        if apart > _UNLIKE_SHARE or any(abs(ratio - 1) > _UNLIKE_LENGTH for ratio in ratios):
            found.append(
                f"{path}: its busiest part is so unlike the rest that the window is not like the "
                "whole. A longer 'window_s' may be."
            )
        gaps_s = np.diff(self.times_s[:_MOST_COMPARED])
        if (
            gaps_s.any()
            and (step_s := gaps_s[gaps_s > 0].min()) >= 10
            and np.mean(gaps_s == 0) > 0.5
        ):
            found.append(
                f"{path}: its times are rounded to {step_s:.0f} s, so its requests are sent in "
                "bursts. Keep the seconds when you save it."
            )
        lasts_s = part.span_s / min(self.workload.speeds or [np.inf])
        if lasts_s > 1.5 * (self.workload.window_s or WINDOW_S) and not self.workload.requests:
            found.append(
                f"{path}: is so sparse that a replay of {part.requests} requests takes "
                f"{lasts_s:,.0f} s. Raise 'speed'."
            )
        return found


def _as_primer(request: LoggedRequest) -> LoggedRequest:
    """Without text, only its prefix has to be sent."""
    shared = sum(tokens for _, tokens in request.prefix)
    tokens = request.input_tokens if request.body else min(request.input_tokens or 1, shared + 64)
    return LoggedRequest(request.body, tokens, 1, request.may_stop, request.prefix)
