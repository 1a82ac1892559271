"""The package as users get it: a wheel, built from the sdist, in a clean environment.

`make test-install` runs this. `UV_PYTHON=3.14 make test-install` tries another Python.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from enginesweep.airflow.rest import Deployment
from enginesweep.host import settings
from enginesweep.host.processes.ports import free_port
from enginesweep.store.objects import Store
from enginesweep.store.releases import SeenCommit
from enginesweep.store.runs import runs_of
from support import pages
from support.llama import write_short_quickstart
from support.project import ROOT, alive, wait_until
from support.stack import compose_config

pytestmark = pytest.mark.slow

MODEL = "my-org/my-model"


def uv(*arguments):
    subprocess.run([Path(sys.executable).with_name("uv"), "--quiet", *arguments], check=True)


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", ROOT, "--out-dir", folder)  # Without --wheel, it goes by way of the sdist.
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def program(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    uv("venv", "--no-project", "--python", os.environ.get("UV_PYTHON", sys.executable), folder)
    uv("pip", "install", "--python", folder, "-c", ROOT / "constraints.txt", f"{wheel}[server]")
    yield folder / "bin/enginesweep"
    shutil.rmtree(folder)


@pytest.fixture
def installed(program, project, monkeypatch):
    """Runs a command of the installed package, in a folder that `init` has made."""
    # To compile only what is imported, and that once, is far quicker than compiling all.
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)

    def command(*arguments, status=0):
        process = project.spawn(program, *arguments)
        stdout, stderr = process.communicate()
        assert process.returncode == status, stdout + stderr
        assert "Traceback" not in stderr
        return stdout + stderr * bool(status)

    command("init")
    return command


def test_the_wheel_has_every_file_of_the_package_and_its_bundled_folders(wheel):
    places = {"tasks/enginesweep": "enginesweep"}
    places |= {n: f"enginesweep/_bundled/{n}" for n in ("dags", "plugins", "include", "docker")}
    wanted = {
        f"{place}/{file.relative_to(ROOT / folder)}"
        for folder, place in places.items()
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert wanted - contents(wheel).keys() == set()


def test_an_editable_install_has_no_copy_of_the_bundled_files(tmp_path):
    uv("pip", "install", "--no-deps", "--python", sys.executable, "--target", tmp_path, "-e", ROOT)
    assert list(tmp_path.glob("*enginesweep*.pth"))
    assert not (tmp_path / "enginesweep").exists()


def test_init_gives_all_that_builds_the_images(installed, wheel, project, tmp_path):
    context = Path(compose_config(project.folder)["services"]["worker-cpu"]["build"]["context"])
    assert context == project.folder / ".source"
    sent = {line[1:] for line in (context / ".dockerignore").read_text().split() if line[0] == "!"}
    assert {path.name for path in context.iterdir()} == sent
    uv("build", "--wheel", context, "--out-dir", tmp_path / "again")
    assert contents(tmp_path / "again" / wheel.name) == contents(wheel)


@pytest.mark.llama
def test_up_shows_the_quickstart_takes_a_release_and_leaves_nothing(
    installed, program, project, monkeypatch, request
):
    (planned,) = json.loads(installed("plan", "quickstart", "--json"))["sweeps"]
    assert (planned["estimate"]["trials"], planned["estimate"]["rounds"]) == (3, 2)
    short = write_short_quickstart(project.folder / "quickstart.yaml")
    (sweep,) = json.loads(installed("run", short, "--max-trials=1", "--json"))["sweeps"]
    assert (sweep["decision"], "Paris" in sweep["notes"][0]) == ("promoted", True)
    shutil.rmtree(settings.store() / "engines")  # pytest would keep them for three runs.

    hub = request.getfixturevalue("hub")  # Only now: the quickstart needs the real one.
    commit = hub.push(MODEL, {"config.json": "{}", "model.safetensors": "first"})
    (hang := project.folder / "hang").write_text("")
    project.write(project.space("--hang-while", hang), model=MODEL, schedule="0 2 1 1 *")
    project.file.rename(project.folder / "sweeps/chat.yaml")
    ports = [f"--airflow-port={free_port()}", f"--mlflow-port={free_port()}"]
    up = project.spawn(program, "up", ".", *ports, start_new_session=True)
    airflow_url, mlflow_page = (up.stdout.readline().split()[1] for _ in range(2))
    mlflow_url = mlflow_page.removesuffix("/#/experiments?workflowType=machine_learning")
    assert "already running" in installed("up", ".", status=2)

    mlflow = MlflowClient(mlflow_url)
    assert len(mlflow.search_runs([mlflow.get_experiment_by_name("quickstart").experiment_id])) == 2
    assert b"<html" in urllib.request.urlopen(mlflow_url).read().lower()
    remote = ("run", "chat", "--remote", airflow_url)
    assert "does not let us in" in installed(*remote, status=2)
    password = json.loads((settings.home() / "airflow/passwords.json").read_text())["admin"]
    monkeypatch.setenv("ENGINESWEEP_AIRFLOW_PASSWORD", password)
    airflow = Deployment(airflow_url)
    wait_until(lambda: airflow.call("GET", "/dags/sweep_chat"))
    assert airflow.call("GET", "/importErrors")["import_errors"] == []
    assert airflow.call("GET", "/monitor/health")["triggerer"]["status"] == "healthy"
    assert "enginesweep" in [each["name"] for each in airflow.call("GET", "/plugins")["plugins"]]
    dags = airflow.call("GET", "/dags")["dags"]
    assert {dag["is_paused"] for dag in dags if dag["timetable_summary"]} == {True}
    assert "is paused" in installed(*remote, status=2)

    airflow.call("PATCH", "/dags/sweep_chat", {"is_paused": False})
    relay = ["sh", "-ec", pages.example("releases.md", "dagRuns")]
    env = os.environ | {"AIRFLOW": airflow_url, "PASSWORD": password, "COMMIT": commit}
    first, again = (subprocess.run(relay, env=env, capture_output=True, text=True) for _ in "12")
    as_polled = SeenCommit(model=MODEL, commit=commit, content="", is_release=True)
    assert json.loads(first.stdout)["dag_run_id"] == as_polled.dag_run_id
    assert "409" in again.stderr
    wait_until(project.is_hanging, 300)
    (run,) = runs_of(Store(), "chat")
    assert (run.plan.origin, run.plan.model.commit) == ("scheduler", commit)

    route = f"/dags/sweep_chat/dagRuns/{as_polled.dag_run_id}/taskInstances/trial_cpu/0"
    assert airflow.call("GET", route)["rendered_map_index"] == run.plan.sweep.label(
        run.picks()[0].candidate
    )

    pids = {process.pid for process in psutil.Process(up.pid).children(recursive=True)}
    listening = [c for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"]
    assert {c.laddr.ip for c in listening} == {"127.0.0.1"}
    os.killpg(up.pid, signal.SIGINT)
    assert up.wait(90) == 130
    assert alive([*pids, *project.pids()]) == []
