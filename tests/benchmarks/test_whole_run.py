"""The replay of whole runs, whose figures are the headline."""

import json
import subprocess
import sys

import pytest

from support.project import ROOT

HEADER = "model,hardware,backend,num_gpus,concurrency,isl,osl,output_tps,ttft_ms,itl_ms,status\n"
ROWS = [
    f"m,G,{backend},2,{users},100,1000,{users * 1000 / itl},1,{itl},ok\n"
    for backend, alone_ms in (("quick", 4), ("slow", 10))
    for users in (2, 8, 32)
    if (itl := alone_ms + users / 2) and (backend, users) != ("slow", 32)
]
TASK = {
    "id": "t",
    "file": "table.csv",
    "model": "m",
    "knobs": ["backend", "concurrency"],
    "objective": {"maximize": "output_tps", "divided_by": "num_gpus"},
    "constraint": {"at_most": {"itl_ms": 12.5}},
}


def runs(folder, method):
    files = {"table.csv": HEADER + "".join(ROWS), "tasks.json": json.dumps([TASK])}
    for name, text in (files | dict.fromkeys(["models.json", "hardware.json"], "{}")).items():
        (folder / name).write_text(text)
    flags = ["--tasks", folder / "tasks.json", "--method", method, "--noise", "0", "--seeds", "4"]
    command = [sys.executable, ROOT / "benchmarks/whole_run.py", *flags, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["runs"]


def test_a_script_pays_for_each_start_and_each_wave_on_each_device(tmp_path):
    kept = next(run for run in runs(tmp_path, "rule-of-thumb") if run["baseline_share"] == 1)
    # A level has a warm-up and 20 requests or five waves, and the best one a wave of real text.
    quick_s = 11 * 5 + 7 * 8 + 6 * 20
    slow_s = 13 * 11 + 6 * 14
    assert kept["starts"] == 2
    assert kept["device_minutes"] == pytest.approx(2 * (360 + quick_s + slow_s) / 60, rel=0.02)


def test_the_product_replaces_a_slow_baseline_after_fresh_starts_of_both(tmp_path):
    replaced = [run for run in runs(tmp_path, "enginesweep") if run["baseline_share"] < 1]
    assert replaced
    for run in replaced:
        assert (run["share"], run["trials"]) == (1, 2)
        assert run["starts"] >= 2 + 4
        assert run["confirming"] > 2 * 3 * (run["starts"] - 2)
