"""How often a trial's checks stop a sound engine, and how many bad engines they stop.

Each trial is the product's own, with the quality gate, against the scripted engine of
tests/standins/noisy_server.py. It is held against one sound trial of the same workload. That is
stricter than a run, where a winner is judged by the median of its trial and its rounds.

A cut prompt, a backlog, a slowdown or a late break should keep a bad engine from winning. A freeze,
or slowness on real text, should make it need approval. The thresholds were chosen on other seeds
than the manual's figures.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers

from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.run import Trial
from enginesweep.formats import sweep_file
from enginesweep.selection import drawbacks
from enginesweep.selection.ranking import score_trial
from enginesweep.steps.pick.task import pick
from enginesweep.steps.plan.request import Request
from enginesweep.steps.plan.task import start
from enginesweep.steps.trial.task import measure_once
from enginesweep.store.objects import Store

SERVER = Path(__file__).resolve().parents[1] / "tests/standins/noisy_server.py"
SYNTHETIC = {"input_tokens": 32, "output_tokens": 32}
VARIED = {"input_tokens": {"mean": 200, "stdev": 60}, "output_tokens": {"mean": 32, "stdev": 10}}
OWN = {"prompts": "prompts.txt", "output_tokens": 32}
WORKLOADS: dict[str, tuple[dict[str, Any], int]] = {
    "one user": (SYNTHETIC | {"concurrency": 1, "requests": 6}, 64),
    "one wave": (SYNTHETIC | {"concurrency": 16, "requests": 16}, 64),
    "long replies": (SYNTHETIC | {"output_tokens": 96, "concurrency": 8, "requests": 24}, 64),
    "more users than slots": (SYNTHETIC | {"concurrency": 6, "requests": 18}, 2),
    "varied lengths": (VARIED | {"concurrency": 4, "requests": 20}, 64),
    "own prompts": (OWN | {"concurrency": 4, "requests": 12}, 64),
    "open loop": (VARIED | {"request_rate": 20, "requests": 30}, 64),
    "open loop, 70% busy": (SYNTHETIC | {"request_rate": 13, "requests": 26}, 2),
}
"""Each with the engine's slots."""
FAULTS = {
    "own prompts": ["cuts:64", "cuts:350"],
    "open loop, 70% busy": ["queues:7", "queues:10", "shares:7"],
    "varied lengths": ["decays:0.1", "decays:0.3", "slow-on-text:3", "slow-on-answers:10"],
    "long replies": ["loops:56", "blanks:80", "garbles:56", "freezes:0.4", "freezes:1"],
}
"""By workload. The server's script says what each does."""


def write_inputs(folder: Path) -> None:
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text('{"max_position_embeddings": 8192}')
    words = ["[UNK]", *map("".join, itertools.product("abcdefgh", repeat=3))]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "model/tokenizer.json"))
    prompts = (f"Text {n}: {'abc ' * (70 + 30 * n)}Sum it up." for n in range(12))
    (folder / "prompts.txt").write_text("\n".join(prompts))


def measure(
    folder: Path, workload: str, faults: Sequence[str], copies: int, seed: int
) -> tuple[Sweep, list[Trial]]:
    """Returns trials of each fault. The seed sets the arrivals, the lengths and the noise."""
    load, slots = WORKLOADS[workload]
    flags = [
        "{port}",
        "{fault}",
        f"--slots={slots}",
        f"--seed={seed}/{workload}/{{fault}}/{{copy}}",
    ]
    space = {
        "backend": "command",
        "serve": [sys.executable, "-S", str(SERVER), *flags],
        "options": {"fault": faults, "copy": list(range(copies))},
    }
    count = len(faults) * copies
    search = {"strategy": "grid", "reuse": False, "seed": seed, "max_trials": count}
    sweep = {"model": "./model", "spaces": [space], "workloads": [load], "search": search}
    (file := folder / "noisy.json").write_text(json.dumps(sweep))
    name = f"20260101-{len(Store().names('sweeps/noisy/runs')):06}-abcdef"
    run = start(Store(), Request.of_file(sweep_file.load(file)), name)
    picks = filter(None, (pick(run, "cpu", slot) for slot in range(count)))
    return run.plan.sweep, [measure_once(run, p.number, p.candidate, last_try=True) for p in picks]


def outcome(trial: Trial, rival: Trial, sweep: Sweep) -> tuple[str, str | None]:
    """Returns what would become of the trial beside a sound rival, and why."""
    if trial.rejection == "client_limited":
        return "client-limited", trial.reason
    if why := score_trial(trial, sweep).why_not or drawbacks.flaw([trial], [rival]):
        return "cannot win", why
    why = drawbacks.concern([trial], [rival], sweep)
    return "needs approval" if why else "passes", why


def sound_trials(folder: Path, seeds: range, copies: int) -> Iterator[tuple[str, str, str | None]]:
    for workload, seed in itertools.product(WORKLOADS, seeds):
        sweep, trials = measure(folder, workload, ["none"], copies, seed)
        for trial, rival in zip(trials, trials[1:] + trials[:1], strict=True):
            yield workload, *outcome(trial, rival, sweep)


def bad_trials(folder: Path, seeds: range) -> Iterator[tuple[str, str, str | None]]:
    for (workload, faults), seed in itertools.product(FAULTS.items(), seeds):
        sweep, (sound, *bad) = measure(folder, workload, ["none", *faults], 1, seed)
        for trial in bad:
            yield str(trial.candidate.options["fault"]), *outcome(trial, sound, sweep)


def report(title: str, results: Iterator[tuple[str, str, str | None]], *, sound: bool) -> None:
    tallies: dict[str, Counter[str]] = {}
    for name, result, why in results:
        tallies.setdefault(name, Counter())[result] += 1
        if (result == "passes") != sound:
            print(f"{name}: {result}: {why}", file=sys.stderr, flush=True)
    columns = ("passes", "needs approval", "cannot win", "client-limited")
    print(f"| {title} | Trials | {' | '.join(c.capitalize() for c in columns)} |\n{'|---' * 6}|")
    for name, tally in (tallies | {"All": sum(tallies.values(), Counter[str]())}).items():
        print(f"| {name} | {tally.total()} | {' | '.join(str(tally[c]) for c in columns)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sound", type=int, default=9, help="seeds, of 3 trials a workload")
    parser.add_argument("--bad", type=int, default=5, help="seeds, of 1 trial a fault")
    parser.add_argument("--first-seed", type=int, default=100)
    args = parser.parse_args()
    sound, bad = (range(args.first_seed, args.first_seed + n) for n in (args.sound, args.bad))
    with tempfile.TemporaryDirectory() as name:
        os.environ |= {"ENGINESWEEP_HOME": f"{name}/home", "ENGINESWEEP_RUNTIME": f"{name}/runtime"}
        os.environ.pop("ENGINESWEEP_STORE", None)
        write_inputs(folder := Path(name))
        report("Workload of a sound engine", sound_trials(folder, sound, 3), sound=True)
        report("Fault", bad_trials(folder, bad), sound=False)


if __name__ == "__main__":
    main()
