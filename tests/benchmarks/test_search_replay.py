"""The replay benchmark, whose figures the docs rest on."""

import importlib
import json
import subprocess
import sys

import pytest

from support.project import ROOT

TABLE = """model,hardware,backend,num_gpus,concurrency,isl,osl,output_tps,ttft_ms,itl_ms,status
m,G,vllm,1,1,100,10,,,,oom
m,G,vllm,2,1,100,10,100,50,10,ok
m,G,vllm,2,2,100,10,190,50,11,ok
m,G,vllm,2,4,100,10,300,50,14,ok
other,G,vllm,1,1,100,10,9000,1,1,ok
"""
TASK = {
    "id": "t",
    "file": "table.csv",
    "filter": {"model": "m"},
    "model": "m",
    "knobs": ["num_gpus", "concurrency"],
    "objective": {"maximize": "output_tps", "divided_by": "num_gpus"},
    "constraint": {"at_most": {"itl_ms": 12}},
}


def replay(tasks, *flags):
    command = [sys.executable, ROOT / "benchmarks/search.py", "--tasks", tasks, "--json", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_it_counts_failures_and_devices_until_the_best_within_the_limits(tmp_path):
    files = {"table.csv": TABLE, "tasks.json": json.dumps([TASK])}
    for name, text in (files | dict.fromkeys(["models.json", "hardware.json"], "{}")).items():
        (tmp_path / name).write_text(text)
    (task,) = json.loads(replay(tmp_path / "tasks.json", "--strategy", "grid").stdout)["tasks"]
    assert (task["id"], task["trials"], task["device_trials"]) == ("t", 3, 5)
    (tmp_path / "table.csv").unlink()
    refusal = replay(tmp_path / "tasks.json")
    assert (refusal.returncode, refusal.stdout) == (2, "")
    assert "task t: " in refusal.stderr


FOREIGN = """hardware,build,tp,num_gpus,max_batch_size,concurrency,isl,osl,rate,tpot_p99_ms,quant
X1,0.20,2,2.0,4,8,100,10,100,20,
X1,0.20,1,2.0,4,8,100,10,150,20,fp8
X1,0.20,2,2.0,4,8,100,10,200,20,fp8
X1,0.20,2,2.0,8,8,100,10,{rate},20,fp8
X1,0.20,2,2.0,8,16,,,9000,90,fp8
"""


def write_foreign(folder, rate=300, **changes):
    task = TASK | {
        "filter": {"build": "0.20"},
        "knobs": ["quant", "tp", "max_batch_size", "concurrency"],
        "objective": {"maximize": "rate"},
        "constraint": {"at_most": {"tpot_p99_ms": 30}},
    }
    shape = {"layers": 8, "hidden": 512, "heads": 8, "vocab": 999, "ffn": None, "params_b": 0.1}
    peaks = {"fp16": 100, "fp32": 50, "fp8": None}
    sheet = {"memory_gib": 24, "bandwidth_gb_s": 900, "link_gb_s": 0, "tflops": peaks}
    files = {"tasks": [task | changes], "models": {"m": shape}, "hardware": {"X1": sheet}}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    (folder / "table.csv").write_text(FOREIGN.format(rate=rate))
    return folder / "tasks.json"


def test_it_replays_a_table_with_other_columns(tmp_path):
    found = replay(write_foreign(tmp_path), "--strategy=heuristic", "--seeds=1", "--stop")
    (task,) = json.loads(found.stdout)["tasks"]
    assert set(task["curves"][0]) <= {0, 0.3333, 0.5, 0.6667, 1}
    assert task["solved"] == 1
    refusal = replay(write_foreign(tmp_path, constraint={"at_least": {"rate": 1}}))
    assert (refusal.returncode, "'at_least'" in refusal.stderr) == (2, True)


def test_with_noise_the_pick_is_what_looked_best_and_counts_as_the_table_has_it(tmp_path):
    tasks = write_foreign(tmp_path, rate=210)
    found = replay(tasks, "--strategy=grid", "--stop", "--noise=0.1", "--seeds=20")
    (task,) = json.loads(found.stdout)["tasks"]
    assert {curve[-1] for curve in task["curves"]} == {1, round(200 / 210, 4)}


def test_ranges_are_counted_against_the_rows(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    ranges, tasks = map(importlib.import_module, ("search_ranges", "search_tasks"))
    (task,) = tasks.load(write_foreign(tmp_path))
    # The model is tiny, so only the row with 9,000 tokens a second is near what it should do.
    assert ranges.coverage(task, 0)["output_tokens_per_s"]["held"] == 1 / 5


def test_a_strategy_learns_nothing_of_a_row_before_it_tries_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    benchmark, tasks = map(importlib.import_module, ("search", "search_tasks"))

    def shown(rate):
        (folder := tmp_path / str(rate)).mkdir()
        (task,), seen = tasks.load(write_foreign(folder, rate)), []
        last = [key for key, (row,) in task.rows.items() if row["rate"] == str(rate)]
        order = sorted(task.candidates.values(), key=lambda candidate: candidate.key in last)

        def spy(state):
            plain = {name: value for name, value in vars(state).items() if not callable(value)}
            history = [trial.measurements for trial in state.history()]
            seen.append((plain, history, list(map(state.admits, order))))
            return iter(order)

        benchmark.replay(task, spy, 0, benchmark.optimum(task), 5, may_stop=True)
        return seen

    best, worst = shown(300), shown(3)
    assert len(best) == 5
    assert best == worst


@pytest.mark.slow
def test_heuristic_needs_few_trials_on_the_published_tables(shared):
    totals = json.loads(replay(shared / "landscapes/tasks.json", "--seeds", "1").stdout)["totals"]
    assert totals["measured"]["trials"] <= 3
    assert totals["measured"]["device_trials"] <= 6
    assert totals["modelled"]["trials"] <= 6
