"""Proves the replay of traces: `make benchmark-traces`. Exits with 1 if a target is missed.

It times requests by a scripted server's clock, beside NVIDIA's AIPerf, counts a scripted prefix
cache's hits on Mooncake's trace, and plans ten million requests. Run it on an idle machine.

A request's error is its arrival by the server's clock, less its time in the trace and the median
of that difference. The cache has no bounds, and sees only the tokens that are sent.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import load_generator_clients as clients
import numpy as np
import pandas as pd
from load_generator import HUB_MODEL, Table, records, scripted, verdict

from enginesweep.core.config.workload import Workload
from enginesweep.measure import bench, lexicon, readiness
from enginesweep.measure.logged import LoggedTraffic
from enginesweep.measure.prompts import Prompts
from enginesweep.models import resolve
from enginesweep.steps.traffic.requests import Context
from enginesweep.steps.traffic.trace import Trace
from enginesweep.steps.traffic.trace_requests import replayed

RATE, SECONDS = 200, 20
LONG_TRACE = 10_000_000
CHECKS = ("timing", "cache", "size")


def replay(address: str, tokenizer: Path, file: Path, **keys: object) -> dict[str, object]:
    """Makes the calls that a trial makes, and returns the level's measurement."""
    known = lexicon.load(tokenizer / "tokenizer.json", None)
    workload = Workload.model_validate({"trace": str(file), **keys})
    log, _, _ = replayed(Trace.read(file, workload, Context(known, None)))
    rate = workload.speeds[0] * len(log.requests) / log.span_s
    pinned = {"request_rate": (rate,), "requests": len(log.requests), "output_tokens": {"mean": 4}}
    workload = Workload.model_validate(workload.model_dump() | pinned)
    prompts, endpoint = (
        Prompts(known, uuid.uuid4().hex),
        readiness.Endpoint(address, [clients.MODEL]),
    )
    dialect = readiness.await_completion(endpoint, ["ids"], prompts, readiness.Deadline(60))
    traffic = LoggedTraffic(workload, dialect, prompts, log)
    return bench.measure(bench.Bench(), traffic, workload.levels({})[0]).measurement.model_dump()


def write_timed(file: Path) -> np.ndarray:
    """Returns the times. Each request asks for 5 tokens."""
    times_ms = np.cumsum(np.random.default_rng(0).exponential(1000 / RATE, RATE * SECONDS)).round()
    rows = {
        "timestamp": (times_ms - times_ms[0]).astype(int),
        "input_length": 512,
        "output_length": 5,
    }
    pd.DataFrame(rows).to_json(file, orient="records", lines=True)
    return (times_ms - times_ms[0]) / 1000


def timing(tokenizer: Path, aiperf: Path | None, folder: Path) -> Table:
    due_s, rows, met = write_timed(file := folder / "timed.jsonl"), [], True
    with scripted(20, 5) as server:
        commands = {
            "enginesweep": [sys.executable, __file__, "--replay", server.address, tokenizer, file]
        }
        if aiperf:
            flags = {"input-file": file, "custom-dataset-type": "mooncake_trace"}
            commands["AIPerf"] = [
                *clients.aiperf_command(aiperf, server.address, tokenizer, flags),
                "--fixed-schedule",
            ]
        for name, command in commands.items():
            curve = clients.run(command, folder, **clients.AIPERF_ENV)
            noted = [note for note in records(server.address) if note[3] == 5][-len(due_s) :]
            late_s = np.array([note[0] for note in noted]) - due_s
            errors_ms = 1000 * np.abs(late_s - np.median(late_s))  # The clocks start apart.
            report, near = clients.Report({}, curve), np.mean(errors_ms <= 5)
            cpu_s = report.cpu_between_s(noted[0][0], noted[-1][2])
            figures = (*np.percentile(errors_ms, (50, 99)), cpu_s, report.cpu_s)
            rows.append((name, f"{near:.2%}", *(f"{figure:.2f}" for figure in figures)))
            met &= name == "AIPerf" or near >= 0.99
        rushed = replay(server.address, tokenizer, file, speed=45, time_unit="ms")
    said = "; ".join(rushed["doubts"]) or "nothing"
    rows.append((f"enginesweep at {45 * RATE:,} a second says: {said}", *[""] * 5))
    header = ("Client", "Within 5 ms", "Error p50, ms", "p99, ms", "CPU-s, replay", "CPU-s, all")
    return Table(header, rows, bool(met and rushed["client_limited"]))


def cache(tokenizer: Path, file: Path) -> Table:
    """Replies are cut to one token, which a prefix cache does not notice."""
    rows, lines = [], file.read_text().splitlines()
    frame = pd.DataFrame(map(json.loads, lines)).assign(output_length=1)
    with tempfile.NamedTemporaryFile() as short, scripted(0, 0, "cache") as server:
        frame.to_json(short.name, orient="records", lines=True)
        for name, keys in (
            ("The whole trace", {"speed": 40}),
            ("The same again, on the same server", {"speed": 40}),
            ("The default window's 120 s", {"speed": 10, "window_s": 12}),
        ):
            level = replay(server.address, tokenizer, Path(short.name), **keys)
            hits = level["metrics"]["server_cache_hit_rate"]
            rows.append(
                (name, f"{level['requests']:,}", f"{hits:.2%}", verdict(abs(hits - 0.32) <= 0.01))
            )
    return Table(
        ("Replay", "Requests", "Hits", "32.0% +- 1"), rows, all(r[-1] == "met" for r in rows)
    )


def write_long(file: Path, kind: str) -> None:
    generator, count = np.random.default_rng(0), LONG_TRACE // 20
    with file.open("w") as text:
        text.write("TIMESTAMP,ContextTokens,GeneratedTokens\n" * (kind == "Azure's CSV"))
        for part in generator.permutation(20) if "unsorted" in kind else range(20):
            times_ms = np.sort(generator.integers(4_320_000, size=count)) + part * 4_320_000
            columns = [
                times_ms,
                generator.integers(1025, 1537, count),
                generator.integers(1, 500, count),
            ]
            line = '{{"timestamp": {0}, "input_length": {1}, "output_length": {2}, '
            line += '"hash_ids": [0, {2}, {0}]}}\n'
            if kind == "Azure's CSV":
                columns[0], line = (
                    (times_ms + 17 * 10**11).astype("M8[ms]").astype(str),
                    "{},{},{}\n",
                )
            text.writelines(map(line.format, *(column.tolist() for column in columns)))


def size(tokenizer: Path, folder: Path) -> Table:
    sweep = {"model": str(tokenizer), "spaces": [{"backend": "command", "serve": ["a", "{port}"]}]}
    (folder / "a.json").write_text(json.dumps(sweep | {"workloads": [{"trace": "long"}]}))
    rows = []
    for kind in ("Azure's CSV", "Mooncake's format, unsorted"):
        # In a child, since a program's peak memory starts at its parent's.
        subprocess.run([sys.executable, __file__, "--write", folder / "long", kind], check=True)
        start_s, env = time.monotonic(), os.environ | {"ENGINESWEEP_HOME": str(folder)}
        command = [sys.executable, "-m", "enginesweep", "plan", folder / "a.json"]
        _, status, used = os.wait4(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env).pid, 0
        )
        seconds, peak_mb = time.monotonic() - start_s, used.ru_maxrss * 1024 / 1e6
        figures = (folder / "long").stat().st_size / 1e6, seconds, peak_mb
        met = status == 0 and seconds < 30 and peak_mb < 500
        rows.append((kind, *(f"{figure:,.0f}" for figure in figures), verdict(met)))
    header = ("Ten million requests", "File, MB", "Seconds", "Peak, MB", "30 s and 500 MB")
    return Table(header, rows, all(row[-1] == "met" for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aiperf", type=Path, help="its program, in an environment of its own")
    parser.add_argument("--mooncake", type=Path, help="the first 3,000 lines of its conversations")
    parser.add_argument("--only", choices=CHECKS)
    parser.add_argument("--replay", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    arguments, missed = parser.parse_args(), []
    if arguments.replay:
        replay(arguments.replay[0], *map(Path, arguments.replay[1:]), time_unit="ms")
        return
    if arguments.write:
        write_long(Path(arguments.write[0]), arguments.write[1])
        return
    model = resolve.pin(HUB_MODEL, Path.cwd())
    tokenizer = resolve.fetch(model, resolve.checkpoint_files(model))
    with tempfile.TemporaryDirectory() as folder:
        checks = {
            "timing": lambda: timing(
                tokenizer, arguments.aiperf and arguments.aiperf.absolute(), Path(folder)
            ),
            "cache": lambda: cache(tokenizer, arguments.mooncake),
            "size": lambda: size(tokenizer, Path(folder)),
        }
        for name in [arguments.only] if arguments.only else CHECKS:
            table = checks[name]()
            print(f"### {name.capitalize()}\n\n{table}", flush=True)
            missed += [] if table.met else [name]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
