"""How often the watch undoes a sound promotion, and how often one that is 30% slower.

All of it is simulated. Requests from a real trace go through a model of a server that batches
continuously, and the product's own verdict sees what Prometheus would: sums and counts for each
minute. It looks every five minutes, as the DAG does.

    python benchmarks/watch.py ../shared/traces
"""

import argparse
import csv
import heapq
import json
import math
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

import numpy as np

from enginesweep.core.config.watch import Watch
from enginesweep.core.production_slices import ERRORS, LEAD_IN, Slice
from enginesweep.selection.watch_verdict import Terms, judge

MINUTES, DELAY, LOOK_EVERY = 60, 10, 5
BLOCK_S = 120
SEATS, CHUNK_TOKENS = 64, 2048
STEP_S, STEP_S_A_SEQUENCE = 0.012, 0.0002
FAILURES = 0.002
TOLERANCE = Watch.model_fields["tolerance"].default
CASES = {
    "sound": (1, 1),
    "sound, half the traffic": (1, 0.5),
    "sound, 1.3 times the traffic": (1, 1.3),
    "sound, twice the traffic": (1, 2),
    "sound, 4 times the traffic": (1, 4),
    "30% slower": (1.3, 1),
    "30% slower, half the traffic": (1.3, 0.5),
    "30% slower, 1.3 times the traffic": (1.3, 1.3),
}
"""How many times as long the new engine takes, and how many times the traffic then comes."""


def read_trace(path):
    """Returns a row for each request: its second, and its tokens in and out."""
    with path.open() as file:
        if path.suffix == ".csv":
            rows = [
                (datetime.fromisoformat(r[0]).timestamp(), *r[1:])
                for r in list(csv.reader(file))[1:]
            ]
        else:
            lines = map(json.loads, file)
            rows = [(r["timestamp"] / 1000, r["input_length"], r["output_length"]) for r in lines]
    trace = np.array(rows, dtype=float)
    trace[:, 0] -= trace[0, 0]
    return trace


def traffic(trace, levels, random):
    """Strings together random two-minute pieces of the trace, thinned or overlaid to each level."""
    pieces = []
    for block, level in enumerate(levels):
        for layer in range(math.ceil(level)):
            start = random.uniform(0, trace[-1, 0] - BLOCK_S)
            piece = trace[slice(*np.searchsorted(trace[:, 0], [start, start + BLOCK_S]))]
            kept = piece[random.random(len(piece)) < level - layer]
            pieces.append(kept + np.array([block * BLOCK_S - start, 0, 0]))
    requests = np.vstack(pieces)
    return requests[np.argsort(requests[:, 0], kind="stable")]


def serve(requests, token_s, slowness, limit_ms, random):
    """Returns a slice for each minute. `slowness` has a factor for each minute.

    A step gives each running sequence a token, and reads a chunk of the oldest waiting prompt. So
    prompts delay tokens, a larger batch is slower, and a queue builds up beyond the capacity.
    """
    minutes, requests = len(slowness), requests.tolist()
    totals = [defaultdict(int) for _ in range(minutes)]
    clock, steps, running, position = 0.0, 0, [], 0
    while (minute := int(clock // 60)) < minutes:
        own, batch = totals[minute], len(running)
        arrival, prompt, output = requests[position] if position < len(requests) else (1e9, 0, 0)
        step_s = (STEP_S + STEP_S_A_SEQUENCE * batch) * slowness[minute]
        if is_admitted := arrival <= clock and batch < SEATS:
            count = math.ceil(prompt / CHUNK_TOKENS)
            took_s = count * step_s + prompt * token_s * slowness[minute]
        elif running:
            until_arrival = math.ceil((arrival - clock) / step_s) if batch < SEATS else math.inf
            count = max(1, min(running[0][0] - steps, until_arrival))
            took_s = count * step_s
        else:
            clock = arrival
            continue
        clock, steps = clock + took_s, steps + count
        own["itl"] += took_s * batch
        own["output_tokens"] += count * batch
        if is_admitted:
            position += 1
            heapq.heappush(
                running, (steps + max(1, output - 1), arrival, clock, max(1, output - 1))
            )
            own["ttft"] += clock - arrival
            own["late"] += (clock - arrival) * 1000 > limit_ms
            own["requests"] += 1
            own["prompt_tokens"] += prompt
            own[int(clock % 60 // 15)] += prompt
        while running and running[0][0] <= steps:
            _, arrived, first, tokens = heapq.heappop(running)
            own["e2e"] += clock - arrived
            own["tpot"] += (clock - first) / tokens
            own["ended"] += 1
    return [as_slice(own, random) for own in totals]


def as_slice(own, random):
    counts = {"ttft": "requests", "tpot": "ended", "itl": "output_tokens", "e2e": "ended"}
    signals = {name: (own[name] * 1000, own[count]) for name, count in counts.items()}
    signals["ttft_p95_ms"] = own["late"], own["requests"]
    signals[ERRORS] = random.binomial(own["requests"], FAILURES), own["requests"]
    load = {role: own[role] for role in ("requests", "prompt_tokens", "output_tokens")}
    load["burst"] = max(own[quarter] for quarter in range(4))
    return Slice(load, {name: pair for name, pair in signals.items() if pair[1]})


def machine_noise(minutes, random):
    """Each start of a server is 3% faster or slower, and its speed wanders by 3% more."""
    wander = np.convolve(random.normal(0, 0.03 * 10**0.5, minutes + 9), np.ones(10) / 10, "valid")
    return np.exp(wander + random.normal(0, 0.03)).tolist()


def daily(first_minute, minutes, phase):
    """The traffic of each piece: 40% more at the day's peak, and 40% less at night."""
    at = np.arange(first_minute, first_minute + minutes, BLOCK_S / 60)
    return 1 + 0.4 * np.sin(2 * np.pi * (at / 1440 + phase))


def watch(before, after, terms):
    for minutes in range(LOOK_EVERY, MINUTES + 1, LOOK_EVERY):
        seen = after[DELAY - LEAD_IN : DELAY + minutes]
        if verdict := judge(before, seen, terms, is_final=minutes == MINUTES):
            return verdict.result
    raise AssertionError("The last look always has a verdict.")


def simulate(trace, deployments, repeats, seed, cases=CASES):
    """Counts the verdicts of each case. Every other deployment has only two hours of history."""
    random, counts = np.random.default_rng(seed), {case: Counter() for case in cases}
    for deployment in range(deployments):
        level = min(1, 90 / (len(trace) / trace[-1, 0] * 60))  # At most 90 requests a minute.
        busy = random.uniform(0.1, 0.45)  # The share of the time that goes into prompts.
        token_s = busy / (level * trace[:, 1].sum() / trace[-1, 0])
        limit_ms = 1000 * token_s * np.percentile(trace[:, 1], 95) * random.uniform(3, 30)
        terms, phase = Terms({"ttft_p95_ms": limit_ms}, TOLERANCE, {}), random.random()

        def live(first, minutes, factor, times, server=(token_s, limit_ms, level, phase)):
            requests = traffic(trace, server[2] * times * daily(first, minutes, server[3]), random)
            slowness = [factor * noise for noise in machine_noise(minutes, random)]
            return serve(requests, server[0], slowness, server[1], random)

        history = 120 if deployment % 2 else 1440
        before = live(-history, history, 1, 1)
        for case, (factor, times) in cases.items():
            for _ in range(repeats if times == 1 else 1):
                counts[case][watch(before, live(0, DELAY + MINUTES, factor, times), terms)] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", type=Path, help="a folder with Azure's CSV or Mooncake's JSONL")
    parser.add_argument("--deployments", type=int, default=40, help="for each trace")
    parser.add_argument("--repeats", type=int, default=4, help="of the cases with usual traffic")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(
        "| Trace | Promotion | Simulated | Undone | Sound | No verdict |\n|---|---|--:|--:|--:|--:|"
    )
    for path in sorted([*arguments.traces.glob("*.csv"), *arguments.traces.glob("*.jsonl")]):
        found = simulate(read_trace(path), arguments.deployments, arguments.repeats, arguments.seed)
        for case, count in found.items():
            results = " | ".join(str(count[result]) for result in ("worse", "sound", "no_verdict"))
            print(f"| {path.stem} | {case} | {count.total()} | {results} |", flush=True)


if __name__ == "__main__":
    main()
