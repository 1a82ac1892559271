"""How near `plan`'s estimate comes to what a run takes: `python benchmarks/estimate.py [FILE]`.

It plans and runs a sweep on two nights, in an empty store. The second estimate is corrected by the
first run. Results are not reused, so that the second night has its trials to make.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

QUICKSTART = Path(__file__).absolute().parents[1] / "include/configs/sweeps/quickstart.yaml"


def enginesweep(command: str, file: Path, home: Path) -> Any:
    elsewhere = ("ENGINESWEEP_STORE", "MLFLOW_TRACKING_URI")
    env = {name: value for name, value in os.environ.items() if name not in elsewhere}
    done = subprocess.run(
        [sys.executable, "-m", "enginesweep", command, str(file), "--json"],
        env=env | {"ENGINESWEEP_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    if not (sweeps := json.loads(done.stdout or "{}").get("sweeps")):
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return sweeps[0]


def nights(source: Path, folder: Path) -> None:
    from ruamel.yaml import YAML

    sweep = YAML(typ="safe").load(source)
    sweep["search"] = sweep.get("search", {}) | {"reuse": False}
    (file := folder / f"{source.stem}.json").write_text(json.dumps(sweep))
    for night in (1, 2):
        estimate = enginesweep("plan", file, folder / "home")["estimate"]
        took = enginesweep("run", file, folder / "home")["device_time"]
        print(f"{f'night {night}, device-seconds':26}estimate     low    high    took")
        rows = [(part, own, took["parts"][part]) for part, own in estimate["parts"].items()]
        for name, own, real in [*rows, ("all", estimate, took)]:
            figures = (one["device_hours"] * 3600 for one in (own, own["low"], own["high"], real))
            print(f"{name:26}" + "".join(f"{figure:8.1f}" for figure in figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file", nargs="?", type=Path, default=QUICKSTART, help="with no local paths"
    )
    parser.add_argument("--keep", type=Path, help="a new folder for the store, which is then kept")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.keep:
            arguments.keep.mkdir(parents=True)
        nights(arguments.file, (arguments.keep or Path(name)).absolute())


if __name__ == "__main__":
    main()
