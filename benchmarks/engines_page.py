"""How long the Engines page takes with 100 sweeps of a year each: `make benchmark-engines-page`.

It runs one real night, copies it into a year as `store_reads.py` does, and copies that sweep under
100 names. Then Chromium opens the page under `enginesweep up`. Beside it stands what reading every
run would take, which the page would have to do without the sweeps' summaries.
"""

import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from store_reads import age, enginesweep, first_night

from enginesweep.host.processes.ports import free_port
from enginesweep.steps.publish import summary
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store

SWEEPS, NIGHTS, LOADS, TARGET_S = 100, 365, 5, 2
QUIET = ["--no-sandbox", "--disable-background-networking", "--disable-component-update"]


def multiply(sweep: Path) -> None:
    """The copies share their files by hard links, but for the last plan, which names its sweep.

    Their older runs have only a plan, since the page takes their figures from the summary.
    """
    *older, last = sorted((sweep / "runs").iterdir())
    left_out = shutil.ignore_patterns("mlflow", "runs")
    for number in range(1, SWEEPS):
        copy = sweep.with_name(f"chat-{number:03}")
        shutil.copytree(sweep, copy, copy_function=os.link, ignore=left_out)
        shutil.copytree(last, copy / "runs" / last.name, copy_function=os.link)
        for run in older:
            (copy / "runs" / run.name).mkdir()
            os.link(run / "plan.json", copy / "runs" / run.name / "plan.json")
        plan = json.loads((file := copy / "runs" / last.name / "plan.json").read_text())
        plan["sweep"]["name"] = copy.name
        file.unlink()
        file.write_text(json.dumps(plan, indent=1))


def reading_every_run_s(store: Path) -> float:
    (store / "sweeps/chat/summary.json").unlink()
    began_s = time.perf_counter()
    assert len(summary.current(Ledger(Store(store), "chat")).summary.spent) == NIGHTS
    return SWEEPS * (time.perf_counter() - began_s)


def cpu_s() -> dict[int, float]:
    """Of each process of `up` and of the browser, by its id."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found[process.pid] = sum(process.cpu_times()[:2])
    return found


def loads_s(url: str, password: str) -> list[tuple[float, float]]:
    """Returns the seconds from each request to a screenshot, and the CPU-seconds meanwhile."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, times = browser.new_page(), []
        login = {"username": "admin", "password": password}
        token = page.request.post(f"{url}/auth/token", data=login).json()["access_token"]
        page.set_extra_http_headers({"Authorization": f"Bearer {token}"})
        for _ in range(1 + LOADS):
            before_s, began_s = cpu_s(), time.perf_counter()
            page.goto(f"{url}/enginesweep/engines")
            page.screenshot()
            wall_s = time.perf_counter() - began_s
            times.append((wall_s, sum(s - before_s.get(pid, 0) for pid, s in cpu_s().items())))
            assert page.locator(".sweep polyline").count() == SWEEPS
            assert page.content().count(f"in {NIGHTS} runs") == SWEEPS
        browser.close()
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "sweep")
        first_night(folder, baseline={"tpot": 40}, usd_per_hour=2)
        age(sweep := folder / "home/store/sweeps/chat", NIGHTS)
        reads, naive_s = enginesweep(folder, "status"), reading_every_run_s(folder / "home/store")
        multiply(sweep)
        (folder / "sweeps").mkdir()
        env = {k: v for k, v in os.environ.items() if k != "ENGINESWEEP_STORE"}
        # With a server's address, `up` starts no MLflow, which this page does without.
        env |= {"ENGINESWEEP_HOME": str(folder / "home")}
        env |= {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{free_port()}"}
        command = [sys.executable, "-m", "enginesweep", "up", f"--airflow-port={free_port()}", "."]
        with subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True
        ) as up:
            try:
                url = up.stdout.readline().split()[1]
                passwords = json.loads((folder / "home/airflow/passwords.json").read_text())
                first, *later = loads_s(url, passwords["admin"])
            finally:
                up.send_signal(signal.SIGTERM)
    median_s, median_cpu_s = map(statistics.median, zip(*later, strict=True))
    print(f"{SWEEPS} sweeps of {NIGHTS} nights; 'status' reads the store {reads} times for one")
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores; target {TARGET_S} s")
    print(f"the page, median of {LOADS}    {median_s:6.2f} s, {median_cpu_s:.2f} CPU-s")
    print(f"the first, with imports  {first[0]:6.2f} s, {first[1]:.2f} CPU-s")
    print(f"reading every run        {naive_s:6.1f} s, or {naive_s / median_s:.0f} times as long")


if __name__ == "__main__":
    main()
