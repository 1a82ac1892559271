"""How long one pick of `heuristic` takes in a real run's store, against `random`.

The space has 100,000 candidates, and 200 trials with made-up results have finished.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from enginesweep.core.records.base import now
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Failure, Pick, Trial
from enginesweep.formats import sweep_file
from enginesweep.search import shuffle
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.plan.request import Request
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run

RESULTS, PICKS, LEVELS = 200, 5, (8, 32, 128)
CONFIG = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
}
OPTIONS = {
    "tp": [1, 2, 4, 8],
    "max_num_seqs": [8, 16, 24, 32, 48, 64, 96, 128, 192, 256],
    "max_num_batched_tokens": [512, 1024, 2048, 4096, 8192],
    "quantization": ["bf16", "fp8", "awq", "int8", "w8a8"],
    "block_size": [8, 16, 32, 64, 128],
    "steps": [1, 2, 4, 8, 16],
    "kv_cache_dtype": ["auto", "fp8"],
    "eager": [True, False],
}


def made_up(pick: Pick, noise: random.Random) -> Trial:
    known = {"number": pick.number, "candidate": pick.candidate, "label": "", "started_at": now()}
    if noise.random() < 0.1:
        return Trial(**known, status="failed", failure=Failure(kind="crashed", stage="start"))
    devices, levels = pick.candidate.options["tp"], []
    for users in LEVELS:
        tpot_ms = (4 + (8 + users / 6) / devices) * noise.lognormvariate(0, 0.05)
        metrics = {"tpot_p50_ms": tpot_ms, "ttft_p50_ms": 9 * tpot_ms}
        metrics["output_tokens_per_s"] = users * 1000 / tpot_ms
        metrics["output_tokens_per_s_per_device"] = users * 1000 / tpot_ms / devices
        stated = {"workload": "w1", "concurrency": users, "requests": 1, "duration_s": 1}
        stated |= {"metrics": metrics, "measured_by": "nobody", "api": "none"}
        unknown = {n: None for n, field in Measurement.model_fields.items() if field.is_required()}
        levels.append(Measurement(**unknown | stated))
    return Trial(**known, status="ok", measurements=levels)


def pick_seconds(folder: Path, strategy: str) -> list[float]:
    serve = ["server", "{port}", *(f"--{name}={{{name}}}" for name in OPTIONS)]
    space = {"backend": "command", "hardware": "p5.48xlarge", "serve": serve, "devices": "{tp}"}
    sweep = {
        "model": str(folder / "model"),
        "spaces": [space | {"options": OPTIONS}],
        "workloads": [{"input_tokens": 1024, "output_tokens": 256, "concurrency": LEVELS}],
        "goal": {"objective": "throughput_per_device", "limits": {"tpot_p50_ms": 20}},
        "search": {"strategy": strategy, "max_trials": RESULTS + PICKS, "stop_early": False},
    }
    (file := folder / f"{strategy}.yaml").write_text(json.dumps(sweep))
    plan = plan_task.make_plan(Request.of_file(sweep_file.load(file)), "1", None, need_model=False)
    run, noise = Run(Store(folder / "store"), strategy, plan.run), random.Random(0)
    run.add_plan(plan)
    drawn = shuffle.draw(0, plan.sweep.spaces[0], seed=1)
    for slot, candidate in zip(range(RESULTS), drawn, strict=False):
        run.add_pick(pick := Pick(number=slot + 1, queue="gpu", slot=slot, candidate=candidate))
        run.add_trial(made_up(pick, noise))
    seconds = []
    for slot in range(RESULTS, RESULTS + PICKS):
        began_s = time.process_time()
        pick_task.pick(run, "gpu", slot)
        seconds.append(time.process_time() - began_s)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").mkdir()
        (folder / "model/config.json").write_text(json.dumps(CONFIG))
        plain, learned = (pick_seconds(folder, strategy) for strategy in ("random", "heuristic"))
    median_s, floor_s = statistics.median(learned), statistics.median(plain)
    print(f"heuristic: {median_s:.2f} CPU-s a pick, and {learned[0]:.2f} with its imports")
    print(f"random:    {floor_s:.2f} CPU-s a pick, so the ratio is {median_s / floor_s:.1f}")


if __name__ == "__main__":
    main()
