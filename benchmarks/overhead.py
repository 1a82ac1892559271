"""What enginesweep itself costs, with the engine's work taken out: `make benchmarks`.

It runs the real command line against the tests' scripted server, which reports its own CPU time so
that this can be subtracted. Beside each figure stands its ratio to importing Airflow and MLflow in
the same run, which says more than seconds do about another machine.

The cost of a further trial is the difference between a run of many trials and a run of one. The
figures need compiled bytecode, without which a warm run takes about three times as long.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SERVER = Path(__file__).absolute().parents[1] / "tests/standins/server.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MANY_TRIALS = 11
REPEATS = 3


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float


def cost_of(*arguments: str) -> Cost:
    """Of a Python process and all that it starts."""
    began_s = time.monotonic()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *arguments], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(arguments)} failed")
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Cost(time.monotonic() - began_s, usage.ru_utime + usage.ru_stime, peak_mb)


def write_sweep(folder: Path, options: dict[str, list[int]]) -> str:
    tag = "-".join(f"{{{name}}}" for name in options)
    serve = [sys.executable, str(SERVER), "--port", "{port}", "--tag", tag]
    serve += ["--talks", "well", "--logprobs", "--cpu-log", str(folder / "server-cpu")]
    workload = {"input_tokens": 128, "output_tokens": 32, "concurrency": [1, 8], "requests": 16}
    sweep = {
        "model": MODEL,
        "spaces": [{"backend": "command", "serve": serve, "options": options}],
        "workloads": [workload],
        "search": {"strategy": "grid", "max_trials": 32, "reuse": False},
    }
    (folder / "sweep.json").write_text(json.dumps(sweep))
    return str(folder / "sweep.json")


def own_cpu_s(folder: Path, trials: int) -> float:
    (folder / "server-cpu").write_text("")
    run = cost_of("-m", "enginesweep", "run", write_sweep(folder, {"n": list(range(trials))}))
    servers_s = [float(line) for line in (folder / "server-cpu").read_text().split()]
    if len(servers_s) != trials:
        raise SystemExit(f"{len(servers_s)} of {trials} servers reported their CPU time")
    return run.cpu_s - sum(servers_s)


def one_round(folder: Path) -> list[float]:
    imports_s = cost_of("-c", "import airflow.models.dagrun, mlflow").cpu_s
    one_s, many_s = own_cpu_s(folder, 1), own_cpu_s(folder, MANY_TRIALS)
    huge = write_sweep(folder, {f"o{n}": list(range(10)) for n in range(12)})
    plan = cost_of("-m", "enginesweep", "plan", huge, "--json")
    usage = cost_of("-m", "enginesweep", "--help")
    trial_s = (many_s - one_s) / (MANY_TRIALS - 1)
    return [imports_s, trial_s, one_s, plan.wall_s, usage.wall_s, plan.peak_mb]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for variable in ("ENGINESWEEP_STORE", "MLFLOW_TRACKING_URI"):
            os.environ.pop(variable, None)
        os.environ |= {
            "ENGINESWEEP_HOME": str(folder / "home"),
            "AIRFLOW_HOME": str(folder / "airflow"),
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }
        own_cpu_s(folder, 1)  # Sets up the databases and the caches.
        rounds = [one_round(folder) for _ in range(REPEATS)]
    *seconds, peak_mb = map(statistics.median, zip(*rounds, strict=True))
    names = [
        "importing Airflow and MLflow, CPU",
        "each further trial, CPU (target 1 s)",
        "a warm run of one trial, CPU (target 15 s)",
        "plan of 10^12 points, wall (target 2 s)",
        "--help, wall",
    ]
    print(f"Medians of {REPEATS} rounds")
    for name, value_s in zip(names, seconds, strict=True):
        print(f"{name:44} {value_s:6.2f} s  {value_s / seconds[0]:5.2f} x")
    print(f"{'plan of 10^12 points, peak (target 200 MB)':44} {peak_mb:6.0f} MB")


if __name__ == "__main__":
    main()
