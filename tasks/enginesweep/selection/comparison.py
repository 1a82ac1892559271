"""Ranks rows from any source for each model, by the rules that choose a champion."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter

from enginesweep.core.config.goal import Goal
from enginesweep.core.metrics import LATENCIES, METRIC_NAMES
from enginesweep.core.result_rows import SAME_LENGTH, Row, Setup, Sheet
from enginesweep.selection.ranking import ScoredTrial, badness, describe_miss, gain
from enginesweep.selection.traffic import Traffic

_LATENCY_AXES = [
    f"{name}_{statistic}_ms"
    for name in ("tpot", "e2e", "ttft")
    for statistic in ("p50", "mean", "p90", "p95", "p99", "min")
]


@dataclass(eq=False, slots=True)
class RankedRow:
    """Where a row stands under a goal."""

    row: Row
    score: float | None
    """None if it cannot win. For the level that counts in a trial, it is the trial's score."""
    excess: float
    shortfall: float
    """Orders rows of equal excess: the objective's value, negated if more is better."""
    objection: str | None = None
    """Why it cannot win, apart from its own figures."""
    workload: int = 0
    """Equal for rows whose token lengths can be compared."""
    is_pareto: bool = False
    is_trusted: bool = True
    """Untrusted figures stay out of the front and the charts."""


@dataclass(frozen=True)
class Ranking:
    model: str
    goal: Goal
    ranked_rows: list[RankedRow]
    """Best first, then the near misses, then the rest."""
    throughput_axis: str
    latency_axis: str | None
    """The two metrics of the Pareto front."""
    metrics: list[str]
    """Those that any row knows."""
    leaders: list[RankedRow]
    """The best row of each setup, best first."""
    examples: list[RankedRow]
    """A row for each workload of each source."""
    lacking: list[Row]
    """The trusted rows that lack a figure which the goal needs."""

    @property
    def winner(self) -> RankedRow | None:
        return self.ranked_rows[0] if self.ranked_rows and self.ranked_rows[0].score else None

    @property
    def nearest_miss(self) -> RankedRow | None:
        first = self.ranked_rows[0] if self.ranked_rows else None
        return first if first and not first.score and first.excess < math.inf else None

    def why_not(self, ranked: RankedRow) -> str | None:
        if ranked.score:
            return None
        return ranked.objection or describe_miss(ranked.row.metrics, self.goal)

    def why_lost(self, ranked: RankedRow, winner: RankedRow | None) -> str | None:
        """Says why a row lost, or None if its figures do not tell: a run may skip its leader."""
        if not ranked.score or not winner or not winner.score or ranked is winner:
            return self.why_not(ranked)
        lead = gain(winner.score, ranked.score, self.goal)
        cut = ", and was cut short" if ranked.row.setup.is_cut_short else ""
        return None if lead < 0 else f"against the best, it {falls_behind(lead, self.goal)}{cut}"


@dataclass(frozen=True)
class Comparison:
    goal: Goal
    rankings: list[Ranking]
    sources: list[str]
    traffic: Traffic | None = None
    sheets: list[Sheet] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def has_repeats(self) -> bool:
        return any(ranked.row.repeats for own in self.rankings for ranked in own.ranked_rows)


def falls_behind(lead: float, goal: Goal) -> str:
    """Returns what a lead means for the one that is behind."""
    if lead < 0.0005:
        return "is just as good"
    if goal.maximises:
        return f"has {lead / (1 + lead):.1%} less throughput"
    verb, more, much = (
        ("costs", "more", "much") if goal.objective == "cost" else ("takes", "longer", "long")
    )
    return f"{verb} {lead:.1%} {more}" if lead < 1 else f"{verb} {lead + 1:,.1f} times as {much}"


def known_metrics(rows: Sequence[Row]) -> list[str]:
    named = set[str]().union(*{tuple(row.metrics) for row in rows})
    return [
        name
        for name in METRIC_NAMES
        if name in named and any(row.metrics.get(name) is not None for row in rows)
    ]


def _rank_row(row: Row, goal: Goal, scored: ScoredTrial | None) -> RankedRow:
    objection = row.doubt
    # As in a trial, where errors are allowed only by a limit on them.
    if (errors := row.metrics.get("error_rate")) and "error_rate" not in goal.limits:
        objection = objection or f"{errors:.2%} of its requests failed, and no limit allows errors"
    if objection:
        return RankedRow(row, None, math.inf, math.inf, objection, is_trusted=False)
    excess, value = badness(row.metrics, goal)
    if scored is None:
        return RankedRow(row, None if excess else abs(value), excess, value)
    if scored.score is None:
        # Its own figures may pass, while its trial fails under another workload or in a repeat.
        objection = scored.why_not if excess < scored.excess else None
        return RankedRow(row, None, max(excess, scored.excess), value, objection)
    of_trial = -scored.score if goal.maximises else scored.score
    if any(level.metrics is row.metrics for level in scored.levels):
        return RankedRow(row, scored.score, 0.0, of_trial)
    behind = max(value, math.nextafter(of_trial, math.inf))
    return RankedRow(row, None if excess else abs(value), excess, behind)


def length_clusters(lengths: Iterable[float | None]) -> dict[float | None, int]:
    """Numbers the token counts, so that those of one workload get the same number."""
    clusters: dict[float | None, int] = {}
    start, count = -1.0, 0
    for length in sorted({length for length in lengths if length is not None}):
        if length > start * SAME_LENGTH:
            start, count = length, count + 1
        clusters[length] = count
    # An unstated length goes with the stated one, unless there are several.
    return clusters | {None: 1 if count <= 1 else 0}


def _mark_workloads(ranked_rows: Sequence[RankedRow]) -> list[RankedRow]:
    """Numbers each row's workload, and returns one row for each workload of each source.

    Stated and unstated lengths count apart.
    """
    rows = [ranked.row for ranked in ranked_rows]
    kinds = [(row.setup.source, row.input_tokens, row.output_tokens) for row in rows]
    examples = {
        kind: ranked for kind, ranked in zip(kinds, ranked_rows, strict=True) if ranked.row.metrics
    }
    inputs = length_clusters(row.input_tokens for row in rows)
    outputs = length_clusters(row.output_tokens for row in rows)
    if max(*inputs.values(), *outputs.values()) > 1:
        for ranked, (_, tokens_in, tokens_out) in zip(ranked_rows, kinds, strict=True):
            ranked.workload = inputs[tokens_in] * 10**6 + outputs[tokens_out]
    distinct = {
        (source, ranked.workload, tokens_in is None, tokens_out is None): ranked
        for (source, tokens_in, tokens_out), ranked in examples.items()
    }
    return list(distinct.values())


def _mark_front(ranked_rows: Sequence[RankedRow], throughput: str, latency: str) -> None:
    """Marks the rows that no other of their workload matches on one axis and beats on the other."""
    points = [
        (delay, rate, ranked)
        for ranked in ranked_rows
        if (delay := ranked.row.metrics.get(latency))
        and (rate := ranked.row.metrics.get(throughput))
        and ranked.is_trusted
    ]
    points.sort(key=itemgetter(1), reverse=True)
    points.sort(key=itemgetter(0))
    last_on_front: dict[int, tuple[float, float]] = {}
    for delay, rate, ranked in points:
        last = last_on_front.get(ranked.workload)
        if last is None or rate > last[1] or (delay, rate) == last:
            last_on_front[ranked.workload] = delay, rate
            ranked.is_pareto = True


def _most_measured(rows: Sequence[Row], names: Sequence[str]) -> str | None:
    """Returns the metric that the most rows of a sample have. A tie goes to the first."""
    sample = rows[:: len(rows) // 2000 + 1]
    counts = {name: sum(bool(row.metrics.get(name)) for row in sample) for name in names}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else None


def rank_rows(
    model: str, rows: Sequence[Row], goal: Goal, scored_trials: Mapping[Setup, ScoredTrial]
) -> Ranking:
    """Ranks the rows. A trial stands or falls as a whole, and a sheet's row stands alone."""
    ranked_rows = [_rank_row(row, goal, scored_trials.get(row.setup)) for row in rows]
    examples = _mark_workloads(ranked_rows)
    asked = [name for name in (*goal.limits, goal.metric) if name.startswith(LATENCIES)]
    latency = (asked and _most_measured(rows, asked)) or _most_measured(rows, _LATENCY_AXES)
    throughput = (
        _most_measured(rows, ["output_tokens_per_s", "requests_per_s"]) or "output_tokens_per_s"
    )
    if latency:
        _mark_front(ranked_rows, throughput, latency)
    lacking = [
        ranked.row for ranked in ranked_rows if ranked.excess == math.inf and not ranked.objection
    ]
    # Sorts by one number are several times faster than one by a pair, and they are stable.
    ranked_rows.sort(key=attrgetter("shortfall"))
    ranked_rows.sort(key=attrgetter("excess"))
    best: dict[Setup, RankedRow] = {}
    for ranked in ranked_rows:
        best.setdefault(ranked.row.setup, ranked)
    metrics, leaders = known_metrics(rows), list(best.values())
    return Ranking(
        model, goal, ranked_rows, throughput, latency, metrics, leaders, examples, lacking
    )
