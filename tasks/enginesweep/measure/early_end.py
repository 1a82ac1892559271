"""Ends a closed loop before its last request, once more requests would change nothing.

It ends only after a whole wave, one request for each user, since a part of one would run in a
smaller batch. It judges by the waves that have all ended, since the first replies are the quickest.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from enginesweep.core.config.goal import Goal
from enginesweep.core.metrics import LATENCIES, PERCENTILES, Metrics
from enginesweep.core.records.measurements import EarlyEnd
from enginesweep.measure import metrics
from enginesweep.measure.load import Load
from enginesweep.measure.requests import Request
from enginesweep.measure.stream import Sample

FEWEST_REQUESTS = 5
_FEWEST_S, _FEWEST_S_TO_SCORE = 1, 3
"""There is little to save in less, and a machine's slow spell could fill the time of a score."""
_STEADY, _ROUGH = 0.03, 0.1
"""How far the throughput may be off: in a figure that counts, and in one that only has to lose."""
_CLEAR, _CLEAR_IF_TYPICAL = 1.15, 1.06
"""A latency is on a sure side of its limit from this factor on. The first wave distorts the time to
the first token, and a tail is less sure than the typical request."""
_LOOK_EVERY = 1.2
"""Looks grow rarer as a level goes on, since each reads all samples while the clock runs."""


@dataclass(frozen=True)
class Rules:
    """For which reasons a level may end, beyond a limit that it has broken for certain."""

    steady_from: float = math.inf
    """The fewest requests after which steady figures end it."""
    is_behind: Callable[[Metrics], bool] | None = None
    """Whether a level with these figures is of no use to its trial."""
    cannot_score: Callable[[Metrics], bool] | None = None
    """Whether its trial has a far better level, so that it only adds a point to the curve."""


def is_clear(figures: Metrics, goal: Goal) -> bool:
    """Tells whether a few requests can show on which side of each limit a level is.

    They cannot for errors and for gaps in streams, of which a single one may break the limit.
    """

    def is_sure(name: str, bound: float) -> bool:
        is_typical = not name.startswith("ttft") and name.endswith(("_p50_ms", "_mean_ms"))
        factor = _CLEAR_IF_TYPICAL if is_typical else _CLEAR
        is_near = bound / factor <= (figures.get(name) or bound) <= bound * factor
        return name.startswith((*LATENCIES, "usd")) and not is_near

    return all(itertools.starmap(is_sure, goal.limits.items()))


def _breaks_a_limit(figures: Metrics, goal: Goal) -> bool:
    return any((figures.get(name) or 0) > bound for name, bound in goal.load_limits.items())


def _has_missed(samples: Sequence[Sample], planned: int, goal: Goal) -> bool:
    """Tells whether so many were too slow that a percentile of the whole level would be."""
    for latency, seconds in metrics.latencies_s(samples).items():
        for percentile in PERCENTILES:
            bound_ms = goal.limits.get(f"{latency}_p{percentile}_ms", math.inf)
            if sum(1000 * one > bound_ms for one in seconds) > planned * (1 - percentile / 100) + 1:
                return True
    return False


def _uncertainty(load: Load, users: int) -> float:
    """Returns the share by which the throughput may differ from that of a longer level.

    By Little's law, the requests after the first wave tell what an endless load would give.
    """
    times_s = [sample.ended_s - sample.sent_s for sample in load.samples]
    later_s = times_s[users:] or times_s
    mean_s = statistics.fmean(later_s)
    error = 2 * statistics.stdev(later_s) / math.sqrt(len(later_s)) / mean_s
    return max(error, abs(math.log(load.duration_s * users / len(times_s) / mean_s)))


@dataclass
class Monitor:
    """Follows one level's requests, and stops giving them out once the level may end."""

    rules: Rules
    goal: Goal
    users: int
    planned: int
    derive: Callable[[Load], Metrics]
    reason: EarlyEnd | None = None
    _ended: dict[int, Sample] = field(default_factory=dict)

    def finish(self, position: int, sample: Sample) -> None:
        self._ended[position] = sample

    def while_needed(self, requests: Iterable[Request]) -> Iterator[Request]:
        next_look = FEWEST_REQUESTS
        for sent, request in enumerate(requests):
            if sent >= next_look and not sent % self.users:
                next_look = math.floor(sent * _LOOK_EVERY)
                if reason := self._look(sent):
                    self.reason = reason
                    return
            yield request

    def _look(self, sent: int) -> EarlyEnd | None:
        count = next(position for position in range(sent + 1) if position not in self._ended)
        samples = [self._ended[position] for position in range(count - count % self.users)]
        if len(samples) < FEWEST_REQUESTS - 1 or any(sample.error for sample in samples):
            return None
        if (load := Load(samples, 0, 0)).duration_s < _FEWEST_S:
            return None
        if _has_missed(samples, self.planned, self.goal):
            return "missed"
        is_counted = all(sample.output_tokens and not sample.may_stop for sample in samples)
        if not is_counted or (uncertainty := _uncertainty(load, self.users)) > _ROUGH:
            return None
        figures, later = self.derive(load), samples[self.users :]
        # The first wave's prompts all come at once, and it weighs less in a whole level.
        would_break = bool(later) and _breaks_a_limit(self.derive(Load(later, 0, 0)), self.goal)
        if _breaks_a_limit(figures, self.goal) != would_break:
            return None
        is_enough = sent >= self.rules.steady_from and len(samples) >= self.goal.samples_needed
        is_steady = len(samples) >= 2 * self.users and uncertainty <= _STEADY
        is_sure = is_steady and is_clear(figures, self.goal)
        is_long = load.duration_s >= _FEWEST_S_TO_SCORE
        if is_enough and is_sure and is_long:
            return "steady"
        tests = ((is_sure, self.rules.cannot_score), (is_long, self.rules.is_behind))
        return "behind" if any(may and test and test(figures) for may, test in tests) else None
