"""Proves the load generator: `make benchmark-load-generator`. Exits with 1 if a target is missed.

Its figures are set against a scripted server's own clock, and against NVIDIA's AIPerf on the real
llama-server. Then the two clients' CPU time is compared. Run it on an idle machine; it takes
about ten minutes.

Accuracy has two references. The script is what users would see who lose no time between requests,
so it shows the client's own pauses. The server's clock is its notes of when each request arrived
and each reply was sent. Throughput falls a little short of the script, since one core starts the
users one after another. `--only accuracy` needs no AIPerf.

Agreement takes the clients' runs in pairs whose order alternates. Noise is the standard deviation
of AIPerf's runs over their mean. Where it is above 5%, two perfect clients would miss a row about
one time in twenty. The rows "% of the server's own" are the sharper test, since they divide by
llama-server's logged time for the very same requests. That log leaves out queueing, so it has no
TTFT to compare at four streams.

Cost counts the user and system time of all a client's processes. "While streaming" runs from the
first measured request to the last token, so that AIPerf's longer start does not count against it.
"""

import argparse
import functools
import json
import re
import statistics
import sys
import tempfile
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import load_generator_clients as clients
from load_generator_clients import Client, Report, Shape

from enginesweep.backends.llama_cpp import convert, toolchain
from enginesweep.host.processes import children
from enginesweep.host.processes.children import Command
from enginesweep.measure import serving
from enginesweep.measure.readiness import Deadline
from enginesweep.models import resolve

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# At 100 ms, 2% is 2 ms. A longer wait for the first token would make the test easier.
TTFT_MS, TPOT_MS = 100, 20
ACCURACY = [Shape(streams, max(8, 5 * streams), 128, 64) for streams in (1, 32, 256)]
AGREEMENT = [Shape(1, 4, 32, 16), Shape(4, 8, 32, 16)]
REPEATS = 10
COST = Shape(64, 192, 128, 256)
CHECKS = ("accuracy", "agreement", "cost")
NAMES = {
    "output_tokens_per_s": "Tokens/s",
    "ttft_mean_ms": "TTFT, ms",
    "tpot_mean_ms": "TPOT, ms",
}
SHARES = {"ttft_share": "TTFT, % of the server's own", "tpot_share": "TPOT, % of the server's own"}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    met: bool

    def __str__(self) -> str:
        lines = [f"| {' | '.join(row)} |" for row in (self.header, *self.rows)]
        return "\n".join([lines[0], "|---" * len(self.header) + "|", *lines[1:], ""])


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def scripted(ttft_ms: float, tpot_ms: float, *more: str) -> AbstractContextManager[serving.Server]:
    program = [sys.executable, str(Path(__file__).with_name("load_generator_server.py"))]
    return serving.serving(
        lambda port, _: Command([*program, str(port), str(ttft_ms), str(tpot_ms), *more]),
        Deadline(60),
    )


@contextmanager
def llama_server(model: Path) -> Iterator[serving.Server]:
    found = toolchain.find(None, Path.cwd())
    with tempfile.TemporaryDirectory() as folder:
        source, engine = f"{folder}/source.gguf", f"{folder}/engine.gguf"
        convert.convert(model, Path(source))
        children.run(toolchain.command(found, "llama-quantize", source, engine, "Q8_0"), 300)
        # One thread leaves the other core to the client.
        flags = ["-t", "1", "-np", "4", "-c", "1024", "-fit", "off", "-cram", "0"]
        flags += ["--no-cache-prompt", "--host", "127.0.0.1"]

        def command(port: int, _: str) -> Command:
            arguments = ["-m", engine, "--port", str(port), "--alias", clients.MODEL, *flags]
            return toolchain.command(
                found, "llama-server", *arguments, env={"MKL_NUM_THREADS": "1"}
            )

        with serving.serving(command, Deadline(120)) as server:
            yield server


def records(address: str) -> list[list[float]]:
    """The scripted server's notes since the last call, in the order of arrival."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{address}/records", timeout=30) as response:
        return sorted(json.load(response))


def truth(noted: Sequence[Sequence[float]]) -> dict[str, float]:
    """The metrics by their definitions, with none of the product's code."""
    arrived, first, last, tokens = zip(*noted, strict=True)
    paces = [(end - start) / (n - 1) for start, end, n in zip(first, last, tokens, strict=True)]
    return {
        "output_tokens_per_s": sum(tokens) / (max(last) - min(arrived)),
        "ttft_mean_ms": 1000 * (statistics.fmean(first) - statistics.fmean(arrived)),
        "tpot_mean_ms": 1000 * statistics.fmean(paces),
    }


def script(shape: Shape) -> dict[str, float]:
    """What users would see who lose no time between requests.

    The server's notes alone would not do: they include a slow client's pauses, and agree with it.
    """
    request_s = (TTFT_MS + (shape.output_tokens - 1) * TPOT_MS) / 1000
    return {
        "output_tokens_per_s": shape.streams * shape.output_tokens / request_s,
        "ttft_mean_ms": TTFT_MS,
        "tpot_mean_ms": TPOT_MS,
    }


def accuracy(address: str, tokenizer: Path, client: Client, shapes: Sequence[Shape]) -> Table:
    rows = []
    for shape in shapes:
        found = client(address, tokenizer, shape).metrics
        noted = truth(records(address)[-shape.requests :])  # The probe and the warm-up came before.
        for name, planned in script(shape).items():
            references, our = (planned, noted[name]), found[name]
            slack = 2 if name.endswith("_ms") else 0
            met = all(abs(our - true) <= max(0.02 * true, slack) for true in references)
            figures = [f"{value:,.2f}" for value in (our, *references)]
            errors = [f"{our / true - 1:+.2%}" for true in references]
            judged = verdict(met and not found["client_limited"])
            rows.append((str(shape.streams), NAMES[name], *figures, " / ".join(errors), judged))
    header = (
        "Streams",
        "Metric",
        "enginesweep",
        "Script",
        "Server's clock",
        "Errors",
        "2% or 2 ms",
    )
    return Table(header, rows, all(row[-1] == "met" for row in rows))


def beside_log(client: Client, log: Callable[[], str]) -> Client:
    """Adds each latency as a share of llama-server's own timing of the same requests.

    That takes out the server's speed, which differs from run to run. Its timing leaves out queues,
    so the first token can be compared only for a single stream.
    """

    def run(address: str, tokenizer: Path, shape: Shape) -> Report:
        report = client(address, tokenizer, shape)
        # Text may split into other tokens than it was made of, and a cache may spare some.
        counts = re.findall(r"prompt eval time.*?/ +(\d+)", log())[-shape.requests :]
        if abs(statistics.fmean(map(int, counts)) / shape.input_tokens - 1) > 0.05:
            raise SystemExit(f"llama-server read prompts of {counts} tokens, for {shape}")

        def mean_ms(label: str) -> float:
            times = re.findall(rf"{label} time = +([\d.]+) ms", log())
            return statistics.fmean(map(float, times[-shape.requests :]))

        prefill_ms, step_ms = mean_ms("prompt eval"), mean_ms("  eval") / (shape.output_tokens - 1)
        shares = {"tpot_share": 100 * report.metrics["tpot_mean_ms"] / step_ms}
        if shape.streams == 1:
            shares["ttft_share"] = 100 * report.metrics["ttft_mean_ms"] / prefill_ms
        return replace(report, metrics=report.metrics | shares)

    return run


def agreement(
    address: str, tokenizer: Path, pair: Sequence[Client], shapes: Sequence[Shape], repeats: int
) -> Table:
    rows = []
    for shape in shapes:
        runs: tuple[list[dict[str, float]], ...] = ([], [])
        for repeat in range(repeats):
            for side in (1, 0) if repeat % 2 else (0, 1):  # So that a drift favours neither.
                runs[side].append(pair[side](address, tokenizer, shape).metrics)
        for name, label in (NAMES | SHARES).items():
            if name not in runs[0][0]:
                continue
            values = [[run[name] for run in side] for side in runs]
            our, their = map(statistics.fmean, values)
            # AIPerf's alone, so that an erratic client of ours cannot widen its own allowance.
            # Unlike a range, a deviation does not grow with the number of runs.
            noise = statistics.stdev(values[1]) / their
            difference = our / their - 1
            figures = f"{our:,.1f}", f"{their:,.1f}", f"{difference:+.1%}", f"{noise:.1%}"
            met = abs(difference) <= max(0.05, noise)
            rows.append((str(shape.streams), label, *figures, verdict(met)))
    header = ("Streams", "Metric", "enginesweep", "AIPerf", "Difference", "Noise", "5% or noise")
    return Table(header, rows, all(row[-1] == "met" for row in rows))


def cost(address: str, tokenizer: Path, pair: Sequence[Client], shape: Shape) -> Table:
    """A client streams from the first measured request's arrival to the last token."""
    sides = []
    for client in pair:
        report = client(address, tokenizer, shape)
        noted = records(address)
        measured = noted[-shape.requests :]
        streaming_s = report.cpu_between_s(measured[0][0], max(note[2] for note in measured))
        sides.append(
            {
                "Tokens for each CPU-second while streaming": (
                    sum(note[3] for note in measured) / max(streaming_s, 0.01)
                ),
                "Tokens for each CPU-second of the whole process": (
                    sum(note[3] for note in noted) / report.cpu_s
                ),
                "CPU-seconds before the first request": report.cpu_between_s(0, noted[0][0]),
                "Tokens/s taken in": truth(measured)["output_tokens_per_s"],
            }
        )
    rows = []
    for name, our in sides[0].items():
        their, digits = sides[1][name], int(name.startswith("CPU"))
        target = f"2, {verdict(our >= 2 * their)}" if name.startswith("Tokens for") else ""
        figures = f"{our:,.{digits}f}", f"{their:,.{digits}f}", f"{our / their:.2f}"
        rows.append((name, *figures, target))
    header = ("", "enginesweep", "AIPerf", "Ratio", "Target")
    return Table(header, rows, not any("missed" in row[-1] for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aiperf", type=Path, help="its program, in an environment of its own")
    parser.add_argument("--only", choices=CHECKS)
    arguments = parser.parse_args()
    if not arguments.aiperf and arguments.only != "accuracy":
        parser.error("give --aiperf, or --only accuracy")
    model = resolve.pin(HUB_MODEL, Path.cwd())
    folder = resolve.fetch(model, resolve.checkpoint_files(model))
    pair = clients.ours, functools.partial(clients.aiperf, Path(arguments.aiperf or "").absolute())

    def check(name: str) -> Table:
        if name == "agreement":
            with llama_server(folder) as server:
                logged = [beside_log(client, server.child.output) for client in pair]
                return agreement(server.address, folder, logged, AGREEMENT, REPEATS)
        with scripted(TTFT_MS, TPOT_MS) as server:
            if name == "cost":
                return cost(server.address, folder, pair, COST)
            return accuracy(server.address, folder, clients.ours, ACCURACY)

    missed = []
    for name in [arguments.only] if arguments.only else CHECKS:
        table = check(name)
        print(f"### {name.capitalize()}\n\n{table}", flush=True)
        missed += [] if table.met else [name]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
