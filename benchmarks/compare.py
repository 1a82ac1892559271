"""How long `enginesweep compare` takes on 100,000 rows, beside pandas merely reading the file."""

import csv
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import openpyxl

ROWS = 100_000
HEADER = ["Model Id", "Instance", "TP", "max_batch_size", "Virtual Users", "Throughput (tokens/s)"]
HEADER += [f"Latency (ms/token) {statistic}" for statistic in ("min", "med", "p(95)")]
INSTANCES = ["ml.g5.12xlarge", "ml.g5.48xlarge", "ml.p4d.24xlarge", "g6e.12xlarge"]
COMPARE = [sys.executable, "-m", "enginesweep", "compare", "--objective=cost"]
COMPARE += ["--limit=tpot_p95_ms=400"]


def lines() -> list[list[object]]:
    draw = random.Random(0)
    return [
        [
            f"org/model-{draw.randrange(3)}",
            draw.choice(INSTANCES),
            draw.choice([1, 2, 4]),
            draw.randrange(1, 257),
            draw.choice([1, 5, 10, 20]),
            round(draw.uniform(10, 3000), 6),
            *sorted(round(draw.uniform(10, 900), 6) for _ in range(3)),
        ]
        for _ in range(ROWS)
    ]


def without_repeats(rows: list[list[object]]) -> list[list[object]]:
    """Gives each row of a setup a load of its own, so that all of them are ranked and exported."""
    seen = Counter[tuple[object, ...]]()
    distinct = []
    for row in rows:
        seen[setup := tuple(row[:4])] += 1
        distinct.append([*setup, seen[setup], *row[5:]])
    return distinct


def write_sheets(folder: Path) -> None:
    with (folder / "repeats.csv").open("w", newline="") as file:
        csv.writer(file).writerows([HEADER, *lines()])
    table = [HEADER, *without_repeats(lines())]
    with (folder / "points.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)
    with (folder / "commas.csv").open("w", newline="") as file:
        german = ([str(c).replace(".", ",") if type(c) is float else c for c in r] for r in table)
        csv.writer(file, delimiter=";").writerows(german)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for line in table:
        sheet.append(line)
    book.save(folder / "book.xlsx")


def timed(command: list[str], folder: Path) -> tuple[float, float]:
    """Wall and CPU seconds."""

    def cpu_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    env = os.environ | {"ENGINESWEEP_HOME": str(folder)}
    wall_before, cpu_before = time.monotonic(), cpu_s()
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    return time.monotonic() - wall_before, cpu_s() - cpu_before


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_sheets(folder := Path(name))
        reading = [sys.executable, "-c", "import pandas; pandas.read_csv('points.csv')"]
        baseline_s = timed(reading, folder)[1]
        print(f"pandas.read_csv: {baseline_s:.2f} CPU s")
        for case in (
            "points.csv",
            "commas.csv",
            "book.xlsx",
            "repeats.csv",
            "points.csv --json",
            "points.csv --csv out.csv",
            "points.csv --html out.html --no-mlflow",
        ):
            wall_s, cpu_s = timed([*COMPARE, *case.split()], folder)
            print(
                f"{case:40} {wall_s:5.2f} s, {cpu_s:5.2f} CPU s, {cpu_s / baseline_s:.1f} x pandas"
            )


if __name__ == "__main__":
    main()
