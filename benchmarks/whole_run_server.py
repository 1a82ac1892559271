"""A simulated server that answers as a table's rows say, on a clock of its own.

It takes the place of the process and of the sockets. The warm-up, the choice of levels, their
length and the metrics are the product's.
"""

import bisect
import itertools
import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from search_tasks import Task

from enginesweep.core.config.space import Candidate
from enginesweep.core.metrics import Metrics
from enginesweep.measure.load import Finish, Load
from enginesweep.measure.requests import Request
from enginesweep.measure.stream import Sample

JITTER = 0.02
"""How much the requests of one start differ, and its waves of them. The tables do not say."""


class Pace(NamedTuple):
    """The seconds of one request at one load."""

    ttft: float
    tpot: float
    cycle: float
    """Until its user sends the next, which gives the table's throughput by Little's law."""


def _pace(task: Task, users: int, metrics: Metrics) -> Pace:
    def seconds(latency: str) -> float | None:
        """Of the statistic that has a limit, if one has."""
        names = (n for n in (*task.sweep.goal.limits, *metrics) if n.startswith(latency))
        return next((metrics[name] / 1000 for name in names if metrics.get(name)), None)

    tokens = task.sweep.workloads[0].output_tokens.mean
    cycle = users * tokens / metrics["output_tokens_per_s"]
    ttft = seconds("ttft") or cycle / tokens
    tpot = seconds("tpot") or cycle / tokens
    if any(name.startswith("e2e") for name in task.sweep.goal.limits):
        tpot = max(seconds("e2e") - ttft, 1e-6) / (tokens - 1)
    return Pace(ttft, tpot, cycle)


def paces(task: Task, candidate: Candidate) -> dict[int, Pace]:
    """Returns the candidate's rows by their load. It is empty for one that does not start."""
    levels = (task.measurement(row) for row in task.rows[candidate.key] if row["status"] == "ok")
    return {m.concurrency: _pace(task, m.concurrency, m.metrics) for m in levels}


def pace_at(known: dict[int, Pace], users: int) -> Pace:
    """Answers at every load, so that nothing can be learned from which rows exist.

    Between two rows it interpolates. Below the first a request is no quicker, and above the last
    the further users wait in a queue.
    """
    loads = sorted(known)
    if users <= loads[0]:
        return known[loads[0]]
    if users >= loads[-1]:
        ttft, tpot, cycle = known[loads[-1]]
        wait = cycle * (users / loads[-1] - 1)
        return Pace(ttft + wait, tpot, cycle + wait)
    above = bisect.bisect_left(loads, users)
    low, high = loads[above - 1], loads[above]
    share = math.log(users / low) / math.log(high / low)
    return Pace(
        *(a ** (1 - share) * b**share for a, b in zip(known[low], known[high], strict=True))
    )


@dataclass
class Start:
    """One start of a candidate's server."""

    known: dict[int, Pace]
    slowness: float
    """What all its times are multiplied by: the noise between starts."""
    generator: random.Random
    now_s: float = 0

    def serve(self, requests: Iterable[Request], users: int, finish: Finish) -> Load:
        """Serves a closed loop wave after wave, and takes a request only once a user is free."""
        pace, samples = pace_at(self.known, users), list[Sample]()
        # The load generator looks one request ahead, for the end of a conversation.
        waiting = (
            one for _, g in itertools.groupby(requests, lambda _: object()) for one in list(g)
        )
        wave = self._send(itertools.islice(waiting, users), pace)
        while wave:
            self.now_s += pace.cycle * self._factor()
            next_wave = []
            for sample in wave:
                sample.ended_s = self.now_s
                finish(len(samples), sample)
                samples.append(sample)
                next_wave += self._send(itertools.islice(waiting, 1), pace)
            wave = next_wave
        return Load(samples, client_cpu_s=0, client_stalled_s=0)

    def _factor(self) -> float:
        return self.slowness * math.exp(self.generator.gauss(0, JITTER))

    def _send(self, requests: Iterable[Request], pace: Pace) -> list[Sample]:
        sent = []
        for request in requests:
            tokens, factor = request.output_tokens, self._factor()
            first_s = self.now_s + pace.ttft * factor
            sent.append(
                Sample(
                    None,
                    tokens,
                    sent_s=self.now_s,
                    first_token_s=first_s,
                    last_token_s=first_s + pace.tpot * factor * (tokens - 1),
                    events=tokens,
                    first_burst_events=1,
                    output_tokens=tokens,
                    token_source="usage",
                    finish_reason="length",
                )
            )
        return sent
