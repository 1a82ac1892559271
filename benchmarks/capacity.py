"""How near `request_rate: auto` comes to the capacity of simulated queues, and in how many levels.

Each queue's true capacity comes from runs of 40,000 Poisson arrivals. The search then goes through
the product's own lengths, arrivals, metrics, doubts and ranking, with simulated times in place of
sockets. It exits with 1 unless 9 runs of 10 are within 10%.

The seeds are not those that the search was tuned with, but the queues are. A single slot is
hardest, since its latency rises so gently with the load that a little noise moves the crossing far.
"""

import argparse
import heapq
import math
import random
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from enginesweep.core import capacity
from enginesweep.core.config.goal import Goal
from enginesweep.core.config.workload import Lengths, Level, Workload
from enginesweep.core.records.measurements import Measurement
from enginesweep.measure import bench, lexicon
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.load import Load
from enginesweep.measure.prompts import Prompts
from enginesweep.measure.requests import Traffic
from enginesweep.measure.stream import Sample
from enginesweep.steps.trial import capacity_search

LONG_RUN = 40_000
NOISE = 0.02
"""The deviation of a server's speed from one level to the next."""
LUCK = 2
"""In every fourth run, the server is this many times as fast for one level."""


@dataclass(frozen=True)
class Queue:
    name: str
    slots: int
    ttft_s: float
    tpot_s: float
    tokens: Lengths
    limits: dict[str, float] = field(default_factory=dict)
    crowding: float = 0
    """By what share a token takes longer for each other request that runs as a request starts."""

    def serve(
        self, arrivals_s: Sequence[float], lengths: Sequence[int], speed: float = 1
    ) -> list[tuple[float, float]]:
        """Returns the times of each request's first and last token, first come first served."""
        ends_s, found, start_s = list[float](), [], 0.0
        for arrival_s, tokens in zip(arrivals_s, lengths, strict=False):
            start_s = max(start_s, arrival_s)
            while ends_s and (ends_s[0] <= start_s or len(ends_s) == self.slots):
                start_s = max(start_s, heapq.heappop(ends_s))
            first_s = start_s + self.ttft_s / speed
            last_s = (
                first_s + (tokens - 1) * self.tpot_s * (1 + self.crowding * len(ends_s)) / speed
            )
            heapq.heappush(ends_s, last_s)
            found.append((first_s, last_s))
        return found

    def capacity(self) -> float:
        generator = np.random.default_rng(0)
        lengths = generator.permutation(self.tokens.spread(LONG_RUN))
        arrivals_s = np.cumsum(generator.exponential(size=LONG_RUN))
        high = LONG_RUN / self.serve([0] * LONG_RUN, lengths.tolist())[-1][1]
        low = high / 20
        for _ in range(9):
            rate = math.sqrt(low * high)
            first_s, last_s = np.array(self.serve((arrivals_s / rate).tolist(), lengths.tolist())).T
            times_s = {"ttft": first_s - arrivals_s / rate, "e2e": last_s - arrivals_s / rate}
            times_s["tpot"] = (last_s - first_s) / (lengths - 1)
            parts = ((*name.split("_")[:2], bound) for name, bound in self.limits.items())
            holds = all(
                1000 * np.percentile(times_s[kind], int(p[1:])) <= ms for kind, p, ms in parts
            )
            low, high = (rate, high) if holds else (low, rate)
        return low


EVEN, VARIED = Lengths(mean=20), Lengths(mean=200, stdev=80)
QUEUES = [
    Queue("1 slot", 1, 0.02, 0.002, EVEN, {"ttft_p95_ms": 250}),
    Queue("1 slot, a tight limit", 1, 0.02, 0.002, EVEN, {"ttft_p95_ms": 120}),
    Queue("4 slots", 4, 0.05, 0.01, EVEN, {"ttft_p95_ms": 400}),
    Queue("4 slots, no limit", 4, 0.05, 0.01, EVEN),
    Queue("8 slots, varied replies", 8, 0.1, 0.01, VARIED, {"ttft_p95_ms": 1500}),
    Queue("16 slots, a limit on p99", 16, 0.05, 0.005, VARIED, {"e2e_p99_ms": 2600}),
    Queue("128 slots", 128, 0.1, 0.02, Lengths(mean=200, stdev=40), {"ttft_p95_ms": 800}),
    Queue("a batch of 64", 64, 0.1, 0.01, VARIED, {"ttft_p95_ms": 800}, crowding=0.02),
    Queue("a batch of 256, a limit on tpot", 256, 0.1, 0.01, VARIED, {"tpot_p50_ms": 25}, 0.02),
]


def search(queue: Queue, start: float, seed: int) -> list[Measurement]:
    """Returns the levels of one trial."""
    goal, generator = Goal(objective="capacity", limits=queue.limits), random.Random(seed)
    workload = Workload(name="w", input_tokens=1, output_tokens=queue.tokens, request_rate="auto")
    prompts = Prompts(lexicon.load(None, None), "seed")
    traffic = Traffic(workload, Dialect("", "", "text"), prompts, seed=seed)
    measured, speed = list[Measurement](), 1.0
    lucky = generator.randrange(1, 4) if seed % 4 == 3 else None

    def send(_bench, _traffic, pace, requests, *_, **__) -> Load:
        lengths, samples = [request.output_tokens for request in requests], []
        arrivals_s = [0.0] * len(lengths) if isinstance(pace, int) else pace
        served = queue.serve(arrivals_s, lengths, speed)
        for sent_s, tokens, (first_s, last_s) in zip(arrivals_s, lengths, served, strict=False):
            times = {"first_token_s": first_s, "last_token_s": last_s, "ended_s": last_s}
            counts = {"output_tokens": tokens, "events": tokens, "chars": tokens}
            samples.append(Sample(None, tokens, sent_s=sent_s, **times, **counts))
        return Load(samples, 0, 0)

    level: Level | None = capacity_search.level_at(start, workload, goal, [])
    with mock.patch.object(bench, "_send", send):
        while level:
            speed = LUCK if len(measured) == lucky else generator.lognormvariate(0, NOISE)
            measured.append(bench.measure(bench.Bench(goal), traffic, level).measurement)
            level = capacity_search.next_level(workload, goal, measured)
    return measured


def trial(queue: Queue, true: float, seed: int) -> tuple[float, int, float]:
    """Returns the score over the true capacity, the levels, and their seconds.

    It starts within a factor of 3 as from a prediction, or within 1.3 as from the leader.
    """
    spread = math.log(1.3 if seed % 2 else 3)
    levels = search(queue, true * math.exp(random.Random(-seed).uniform(-spread, spread)), seed)
    goal = Goal(objective="capacity", limits=queue.limits)
    sustained = capacity.sustained(capacity.scoring(levels, goal), goal)
    score = sustained[0].metrics["requests_per_s"] if sustained else 0
    return (score or 0) / true, len(levels), sum(level.duration_s for level in levels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments, everything = parser.parse_args(), []
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    print("| Queue | Capacity | Within 10% | Median | Highest | At most 6 levels | Seconds |")
    print("|---" * 7 + "|")

    def show(name: str, true: str, runs: Sequence[tuple[float, int, float]]) -> float:
        ratios, counts, seconds = zip(*runs, strict=True)
        near = statistics.fmean(abs(ratio - 1) <= 0.1 for ratio in ratios)
        few = statistics.fmean(count <= 6 for count in counts)
        errors = f"{statistics.median(ratios) - 1:+.1%} | {max(ratios) - 1:+.1%}"
        usual_s = statistics.median(seconds)
        print(f"| {name} | {true} | {near:.0%} | {errors} | {few:.0%} | {usual_s:.0f} |")
        return near

    for number, queue in enumerate(QUEUES):
        true = queue.capacity()
        everything += (runs := [trial(queue, true, seed + 100_000 * number) for seed in seeds])
        show(queue.name, f"{true:.3g}/s", runs)
    is_lucky = [seed % 4 == 3 for seed in seeds] * len(QUEUES)
    for name, wanted in (("Runs with no lucky level", False), ("Runs with one", True)):
        show(
            name, "", [run for run, has in zip(everything, is_lucky, strict=True) if has == wanted]
        )
    sys.exit(0 if show("All", "", everything) >= 0.9 else 1)


if __name__ == "__main__":
    main()
