"""The two load generators behind one face, each run as a program so that its CPU time is its own.

As a script it is enginesweep's: the calls that a trial makes, without the store around them.
"""

import contextlib
import json
import os
import random
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import psutil

MODEL = "scripted"
# Our metric, and AIPerf's with the same definition. Its "inter-token latency" is a request's mean
# without the first token, like our tpot.
AIPERF_NAMES = {
    "output_tokens_per_s": ("output_token_throughput", "avg"),
    "ttft_mean_ms": ("time_to_first_token", "avg"),
    "tpot_mean_ms": ("inter_token_latency", "avg"),
}
# It may keep its bytecode, or it would compile itself anew in every run.
AIPERF_ENV = {"HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": ""}
_SAMPLE_EVERY_S = 0.2
_DEADLINE_S = 300


@dataclass(frozen=True)
class Shape:
    streams: int
    requests: int
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Report:
    metrics: dict[str, float]
    cpu_curve: list[tuple[float, float]]
    """Times on the monotonic clock, each with the CPU-seconds of all its processes so far."""

    @property
    def cpu_s(self) -> float:
        return self.cpu_curve[-1][1]

    def cpu_between_s(self, start_s: float, end_s: float) -> float:
        before_s, after_s = np.interp([start_s, end_s], *zip(*self.cpu_curve, strict=True))
        return float(after_s - before_s)


Client = Callable[[str, Path, Shape], Report]
"""Takes the server's address and the folder with the tokenizer."""


def run(arguments: list[object], folder: Path, **env: str) -> list[tuple[float, float]]:
    """Runs a client to its end, and returns its CPU curve."""
    curve, used_s = [(time.monotonic(), 0.0)], {}
    with (folder / "log").open("w") as log:
        words = list(map(str, arguments))
        client = psutil.Popen(words, stdout=log, stderr=log, cwd=folder, env=os.environ | env)
    try:
        while True:
            # Read before it is reaped, so that its last moments count.
            ended = client.status() == psutil.STATUS_ZOMBIE
            for process in (client, *client.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    used_s[process] = sum(process.cpu_times()[:2])
            curve.append((time.monotonic(), sum(used_s.values())))
            if ended or curve[-1][0] - curve[0][0] > _DEADLINE_S:
                break
            time.sleep(_SAMPLE_EVERY_S)
    finally:
        for process in used_s:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    if client.wait():
        raise SystemExit(f"{' '.join(words)} failed:\n{(folder / 'log').read_text()[-3000:]}")
    return curve


def ours(address: str, tokenizer: Path, shape: Shape) -> Report:
    with tempfile.TemporaryDirectory() as name:
        arguments = [sys.executable, __file__, address, tokenizer, json.dumps(asdict(shape))]
        curve = run(arguments, Path(name))
        return Report(json.loads(Path(name, "metrics.json").read_text()), curve)


def aiperf_command(
    program: Path, address: str, tokenizer: Path, own: dict[str, object]
) -> list[object]:
    flags = {
        "model": MODEL,
        "url": address,
        "tokenizer": tokenizer,
        "endpoint-type": "completions",
        "extra-inputs": json.dumps({"ignore_eos": True, "temperature": 0}),
        # Its cheapest settings: no display, no file of records, and below, no tokenizing.
        "ui-type": "none",
        "export-level": "summary",
        "artifact-dir": ".",
    }
    arguments = [program, "profile", "--streaming", "--use-server-token-count"]
    arguments += ["--no-gpu-telemetry", "--no-server-metrics"]
    return arguments + [word for flag, v in (flags | own).items() for word in (f"--{flag}", v)]


def aiperf(program: Path, address: str, tokenizer: Path, shape: Shape) -> Report:
    flags = {
        "isl": shape.input_tokens,
        "osl": shape.output_tokens,
        "concurrency": shape.streams,
        "request-count": shape.requests,
        "warmup-request-count": shape.streams,
        # Left to itself it would repeat prompts, and measure the server's cache.
        "num-dataset-entries": shape.requests + shape.streams,
        "random-seed": random.randrange(2**31),
    }
    with tempfile.TemporaryDirectory() as name:
        curve = run(aiperf_command(program, address, tokenizer, flags), Path(name), **AIPERF_ENV)
        found = json.loads(Path(name, "profile_export_aiperf.json").read_text())
    delivered = found["request_count"]["avg"], found["output_sequence_length"]["avg"]
    if delivered != (shape.requests, shape.output_tokens):
        raise SystemExit(f"AIPerf got {delivered} as requests and tokens, for {shape}")
    return Report({name: found[a][b] for name, (a, b) in AIPERF_NAMES.items()}, curve)


def measure(address: str, tokenizer: Path, shape: Shape) -> dict[str, float | None]:
    from enginesweep.core.config.workload import Workload
    from enginesweep.measure import bench, lexicon, readiness
    from enginesweep.measure.prompts import Prompts
    from enginesweep.measure.requests import Traffic

    prompts = Prompts(lexicon.load(tokenizer / "tokenizer.json", None), seed=uuid.uuid4().hex)
    endpoint = readiness.Endpoint(address, [MODEL])
    dialect = readiness.await_completion(endpoint, ["ids"], prompts, readiness.Deadline(60))
    workload = Workload(
        input_tokens=shape.input_tokens,
        output_tokens=shape.output_tokens,
        concurrency=shape.streams,
        requests=shape.requests,
    )
    (level,) = workload.levels({})
    result = bench.measure(bench.Bench(), Traffic(workload, dialect, prompts), level)
    if result.rejection:
        raise SystemExit(result.rejection)
    return result.measurement.metrics | {"client_limited": result.measurement.client_limited}


if __name__ == "__main__":
    metrics = measure(sys.argv[1], Path(sys.argv[2]), Shape(**json.loads(sys.argv[3])))
    Path("metrics.json").write_text(json.dumps(metrics))
