"""A sweep on the oldest Airflow that we support, set up like MWAA. `make test-managed` runs this.

It has MWAA's Python and pins, and one queue, `default`. The store is moto's S3, reached without
keys in the environment, and the trials are Batch jobs. The services are those of Compose.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from mlflow import MlflowClient

from enginesweep.airflow.rest import Deployment
from enginesweep.backends import conda
from enginesweep.store.objects import Store
from enginesweep.store.runs import runs_of
from standins.batch import Fleet
from support import pages
from support.project import ROOT, wait_until
from support.stack import Stack

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

PINS = Path(__file__).with_name("mwaa-pins.txt")
PINNED_ON = "2026-08-14"
"""A package without a pin is the newest of this day, unless it is one of `FREE`."""
FREE = (
    "gguf",
    "mlflow",
    "obstore",
    "plotly",
    "py-rattler",
    "python-calamine",
    "sagemaker-mlflow",
    "simpleeval",
)
"""MWAA does not pin the packages that start so. They have the versions of constraints.txt."""
# From python/mwaa/config/ of the same source as the pins.
MWAA = {
    "AIRFLOW__CORE__EXECUTE_TASKS_NEW_PYTHON_INTERPRETER": "True",
    "AIRFLOW__OPERATORS__DEFAULT_QUEUE": "default",
    "AIRFLOW__CELERY__EXTRA_CELERY_CONFIG": "{}",
    "AIRFLOW_CONN_AWS_DEFAULT": "aws://",
}


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mwaa")
    ours = (ROOT / "constraints.txt").read_text().splitlines()
    free = [pin for pin in ours if pin.startswith(FREE)]
    (folder / "free.txt").write_text("\n".join(free))
    uv, venv = [Path(sys.executable).with_name("uv"), "--quiet"], folder / "venv"
    python = conda.installed("python", "python 3.12.*") / "python"
    subprocess.run([*uv, "venv", "--no-project", "--python", python, venv], check=True)
    versions = ["-c", PINS, "-c", folder / "free.txt", f"--exclude-newer={PINNED_ON}"]
    versions += [f"--exclude-newer-package={pin.partition('==')[0]}=false" for pin in free]
    install = ["pip", "install", "--python", venv, *versions, f"{ROOT}[celery,sagemaker]"]
    subprocess.run([*uv, *install, "--reinstall-package=enginesweep"], check=True)
    yield venv
    shutil.rmtree(folder)


def documented_queues():
    """Runs the docs' startup script. Its other variables name the reader's own places."""
    script = pages.example("deployment.md", "ENGINESWEEP_QUEUES") + "printenv ENGINESWEEP_QUEUES"
    return {"ENGINESWEEP_QUEUES": subprocess.check_output(["sh", "-ec", script], text=True)}


@pytest.fixture
def fleet(aws, hub, tmp_path, monkeypatch):
    fleet = Fleet(aws, tmp_path / "instances", monkeypatch)
    yield fleet
    fleet.stop()


@pytest.fixture
def stack(venv, aws, hub, project, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Each task starts a Python.
    dags = shutil.copytree(next(venv.glob("lib/*/*/enginesweep/_bundled/dags")), tmp_path / "dags")
    (role := tmp_path / "role").write_text(
        "[default]\naws_access_key_id = of-the-role\naws_secret_access_key = fake\n"
    )
    amazon = {"STORE_BUCKET": "sweeps", "CPU_TASKS": 2}
    amazon |= dict.fromkeys(("STORE_ENDPOINT", "STORE_ACCESS_KEY", "STORE_SECRET_KEY"), "")
    env = MWAA | documented_queues() | {"AIRFLOW__CORE__DAGS_FOLDER": str(dags)}
    env |= {"AWS_ENDPOINT_URL": aws.address, "AWS_SHARED_CREDENTIALS_FILE": str(role)}
    stack = Stack(tmp_path / "stack", amazon, env, airflow_bin=venv / "bin")
    del stack.services["worker-gpu"], stack.services["worker-trn1"], stack.services["triggerer"]
    worker = stack.services["worker-cpu"]["command"]
    worker[worker.index("--queues") + 1] = "default"

    hub.push("org/chat", {"config.json": "{}", "model.safetensors": "first"})
    space = project.by_speed([2], batch={"job_queue": "g5", "job_definition": "trial"})
    project.write(space, model="org/chat", promote={"mode": "apply"})
    shutil.copy(project.file, stack.configs / "sweeps")
    with stack:
        monkeypatch.setenv("ENGINESWEEP_AIRFLOW_PASSWORD", stack.env("setup")["ADMIN_PASSWORD"])
        yield stack


def test_a_sweep_runs_on_the_only_queue_and_its_task_starts_anew_for_a_long_job(
    fleet, stack, project
):
    airflow = Deployment(stack.url("api-server"))
    assert airflow.call("GET", "/version")["version"] == "3.3.1"
    wait_until(lambda: airflow.call("PATCH", "/dags/sweep_chat", {"is_paused": False}), 300)
    fleet.has_capacity = False
    route = airflow.trigger("sweep_chat", {})
    wait_until(lambda: stack.sql("SELECT 1 FROM task_reschedule"), 600)
    fleet.has_capacity = True
    airflow.wait(route)

    tasks = stack.sql("SELECT task_id, state, try_number, queue FROM task_instance")
    assert airflow.call("GET", route)["state"] == "success", tasks
    assert [task[1:] for task in tasks if task[0].startswith("trial")] == [
        ("success", 1, "default")
    ]
    assert [job.termination for job in fleet.jobs] == [None]
    (run,) = runs_of(Store(), "chat")
    assert (run.trial(1).status, run.outcome().decision) == ("ok", "promoted")
    mlflow = MlflowClient(stack.url("mlflow"), stack.url("mlflow"))
    assert mlflow.get_model_version_by_alias("chat", "champion").tags["tpot"] == "2"
    assert airflow.call("GET", "/importErrors")["import_errors"] == []
    assert httpx.get(stack.url("store")).status_code == 403  # SeaweedFS, which has no use here.
