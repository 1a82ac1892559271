"""What a trial costs on Celery in a small and a large sweep: `make benchmark-scale`.

It starts the stack of docker-compose.yaml as processes, as the deployment test does. A trial does
all that a real one does (pick, lease, serve, measure, store, log to MLflow) against the tests'
scripted server, whose own CPU time is subtracted.

The total for each trial grows a little with the sweep, and the growth is in Airflow's scheduler.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).absolute().parents[1] / "tests"))

from enginesweep.airflow.rest import Deployment
from support.project import Project, wait_until, write_tokenizer
from support.stack import WORKERS, Stack


def cpu_s_by_service(stack: Stack) -> Counter[str]:
    """With the children that have ended, which tasks are."""
    spent: Counter[str] = Counter()
    for name in stack.processes:
        for process in stack.family(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                spent[name] += sum(process.cpu_times()[:4])
    return spent


def largest_worker_process_mb(stack: Stack) -> float:
    sizes = [0]
    for process in stack.family("worker-gpu"):
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_info().rss)
    return max(sizes) / 1e6


def sweep(stack: Stack, project: Project, trials: int) -> dict[str, float]:
    airflow, dag_id = Deployment(stack.url("api-server")), f"sweep_n{trials}"
    wait_until(lambda: airflow.call("PATCH", f"/dags/{dag_id}", {"is_paused": False}))
    before, began_s, peak_mb = cpu_s_by_service(stack), time.monotonic(), 0.0
    route = airflow.trigger(dag_id, {})
    while (state := airflow.call("GET", route)["state"]) not in ("success", "failed"):
        for _ in range(10):
            peak_mb = max(peak_mb, largest_worker_process_mb(stack))
            time.sleep(0.5)
    wall_s, spent = time.monotonic() - began_s, cpu_s_by_service(stack) - before
    servers_s = [float(line) for line in (project.folder / "cpu").read_text().split()]
    if state != "success" or len(servers_s) != trials:
        raise SystemExit(f"The run is {state} after {len(servers_s)} of {trials} trials.")
    print(f"{trials} trials, CPU-s:", {name: round(s) for name, s in spent.items()}, flush=True)
    workers_s = sum(spent[name] for name in WORKERS) - sum(servers_s)
    return {
        "workers' CPU-s a trial": workers_s / trials,
        "all services' CPU-s a trial (target 3)": (spent.total() - sum(servers_s)) / trials,
        "wall s a trial": wall_s / trials,
        "largest worker process, MB": peak_mb,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", type=int, default=[100, 1000])
    sizes = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (model := folder / "model").mkdir()
        (model / "config.json").write_text(json.dumps({"vocab_size": 600}))
        write_tokenizer(model / "tokenizer.json")
        stack, projects = Stack(folder, {"CPU_TASKS": 2, "GPU_TASKS": 2}, {}), {}
        for trials in sizes:
            (own := stack.configs / "sweeps" / str(trials)).mkdir()
            project = projects[trials] = Project(own, model, None)
            flags = ["--tag={n}", "--cpu-log", own / "cpu", "--ttft-ms=1", "--tpot-ms=1"]
            space = project.space(*flags, queue="gpu", options={"n": list(range(trials))})
            # More than it runs at once, so that the worker need not wait for the scheduler.
            project.write(space, name=f"n{trials}", search={"strategy": "grid", "parallel": 4})
        with stack:
            os.environ |= stack.client_env()
            results = [sweep(stack, projects[trials], trials) for trials in sizes]
    print(f"{'trials':40}", *(f"{trials:8}" for trials in sizes), "  last / first")
    for figure in results[0]:
        values = [result[figure] for result in results]
        print(f"{figure:40}", *(f"{v:8.2f}" for v in values), f"{values[-1] / values[0]:8.2f} x")


if __name__ == "__main__":
    main()
