"""How a command's reads of the store grow with its age: `make benchmarks`.

It runs one real night and promotes its winner. Then it copies that night into a history of 36 and
of 365 nights, with a promotion every seventh, and counts each `get` and each listing that `plan`,
`run`, `status` and `rollback` make there, in all their processes. On S3 each is one request.

A listing takes another request for every 1,000 names. Reads do grow with the number of holds, and
of promotions that have been rolled back since the champion went live.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

from enginesweep.steps.publish import summary
from enginesweep.steps.publish.task import update_reports
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store

SERVER = Path(__file__).absolute().parents[1] / "tests/standins/server.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
AGES = (36, 365)
TARGET = 1.5
LEDGER_KEYS = ("champion", "ledger_head")
COMMANDS = (["plan", "chat.json"], ["status"], ["run", "chat.json"], ["rollback", "chat"])
COUNTER = """
import os
from enginesweep.store.objects import Store

def counted(read):
    def counting(store, key=""):
        with open(os.environ["READS"], "a") as file:
            print(key, file=file)
        return read(store, key)
    return counting

for name in ("get", "_children", "entries"):
    setattr(Store, name, counted(getattr(Store, name)))
"""


def enginesweep(folder: Path, *arguments: str) -> int:
    """Runs a command, and returns the number of its reads."""
    (reads := folder / "reads").write_text("")
    path = os.pathsep.join(filter(None, [str(folder / "counter"), os.environ.get("PYTHONPATH")]))
    own = {"ENGINESWEEP_HOME": folder / "home", "PYTHONPATH": path, "READS": reads}
    elsewhere = ("ENGINESWEEP_STORE", "MLFLOW_TRACKING_URI")
    env = {name: value for name, value in os.environ.items() if name not in elsewhere}
    env |= {name: str(path) for name, path in own.items()}
    command = [sys.executable, "-m", "enginesweep", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return len(reads.read_text().splitlines())


def first_night(folder: Path, **more: object) -> None:
    (folder / "counter").mkdir(parents=True)
    (folder / "counter/sitecustomize.py").write_text(COUNTER)
    (folder / "prompts.txt").write_text("".join(f"Question {n}?\n" for n in range(100)))
    serve = [sys.executable, str(SERVER), "--port", "{port}", "--tpot-ms", "{tpot}"]
    space = {"backend": "command", "serve": serve, "version": ["echo", "1.0"]}
    sweep = {
        "model": MODEL,
        "spaces": [space | {"options": {"tpot": [10, 20, 30, 40]}} | more],
        "workloads": [{"prompts": "prompts.txt", "output_tokens": 8, "concurrency": 2}],
        "quality": False,
        "promote": {"servers": [{"kind": "file", "path": "live.yaml", "set": {"tpot": "{tpot}"}}]},
    }
    (folder / "chat.json").write_text(json.dumps(sweep))
    enginesweep(folder, "run", "chat.json")
    enginesweep(folder, "promote", "chat")


def age(sweep: Path, nights: int) -> None:
    """Copies the sweep's one night, and MLflow's notes of it, into the nights before."""
    (real,), (notes,) = (sweep / "runs").iterdir(), (sweep / "mlflow").iterdir()
    entry = (sweep / "ledger/000001").rename(sweep.parent.parent / ".entry")
    shutil.rmtree(sweep / "order")
    (sweep / "order").mkdir()
    today, number = date.fromisoformat(real.name[:8]), 0
    for place, back in enumerate(reversed(range(nights)), 1):
        day = today - timedelta(days=back)
        run = f"{day:%Y%m%d}{real.name[8:]}"
        then = {real.name: run, f'"{today}T': f'"{day}T'}
        then |= {f'"{key}": null': f'"{key}": {number or "null"}' for key in LEDGER_KEYS}
        (sweep / f"order/{place:06}={run}").touch()
        if back:
            copy(real, real.with_name(run), then)
            copy(notes / "done" / real.name, notes / "done" / run, then)
            shutil.copy(notes / f"done/{real.name}.json", notes / f"done/{run}.json")
        else:
            copy(real, real, then)
        if back % 7 == 0:
            number += 1
            copy(
                entry,
                sweep / f"ledger/{number:06}",
                then | {'\n "number": 1,': f'\n "number": {number},'},
            )
            (notes / f"versions/{number}.json").write_bytes(
                (notes / "versions/1.json").read_bytes()
            )
    # What each of those nights would have kept up to date.
    for digest in ("summary.json", "reported.json"):
        (sweep / digest).unlink()
    summary.current(ledger := Ledger(Store(sweep.parent.parent), sweep.name))
    update_reports(ledger)
    shutil.copy(sweep / "reported.json", notes / "standings.json")


def copy(source: Path, target: Path, replacements: dict[str, str]) -> None:
    for file in source.rglob("*.json"):
        content = file.read_text()
        for old, new in replacements.items():
            content = content.replace(old, new)
        (to := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        to.write_text(content)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, young = Path(name, "sweep"), Path(name, "young")
        first_night(folder)
        folder.rename(young)
        reads = []
        for nights in AGES:
            shutil.copytree(young, folder)
            age(folder / "home/store/sweeps/chat", nights)
            reads.append([enginesweep(folder, *command) for command in COMMANDS])
            shutil.rmtree(folder)
    print(f"{'reads':10}{AGES[0]:>5} nights{AGES[1]:>5} nights  ratio (target {TARGET})")
    for command, few, many in zip(COMMANDS, *reads, strict=True):
        print(f"{command[0]:10}{few:12}{many:12}{many / few:7.2f}")


if __name__ == "__main__":
    main()
