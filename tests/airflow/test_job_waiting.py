"""Waiting for jobs under a real scheduler: it holds no worker, and leaves no job behind."""

import json
import shutil
import time

import pytest

from enginesweep.airflow import local_service
from enginesweep.airflow.rest import Deployment
from enginesweep.host.processes.ports import free_port
from standins.batch import Fleet
from support.project import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def fleet(aws, tmp_path, monkeypatch):
    fleet = Fleet(aws, tmp_path / "instances", monkeypatch)
    yield fleet
    fleet.stop()


@pytest.fixture
def airflow(project, fleet, tmp_path, monkeypatch):
    space = project.by_speed([1, 2, 3], batch={"job_queue": "g5", "job_definition": "trial"})
    project.write(space, search={"strategy": "grid", "parallel": 1})
    (tmp_path / "configs/sweeps").mkdir(parents=True)
    shutil.copy(project.file, tmp_path / "configs/sweeps")
    with local_service.running(tmp_path / "configs", free_port(), free_port()) as service:
        password = json.loads(service.password_file.read_text())["admin"]
        monkeypatch.setenv("ENGINESWEEP_AIRFLOW_PASSWORD", password)
        yield Deployment(service.airflow_url)


def test_slots_wait_without_a_worker_and_a_stopped_task_or_run_loses_its_job(airflow, fleet):
    fleet.has_capacity = False
    wait_until(lambda: airflow.call("PATCH", "/dags/sweep_chat", {"is_paused": False}), 300)
    route = airflow.trigger("sweep_chat", {})

    def trials():
        time.sleep(0.5)  # Each request costs the API server a share of the cores.
        tasks = airflow.call("GET", f"{route}/taskInstances")["task_instances"]
        return [task for task in tasks if task["task_id"].startswith("trial_")]

    wait_until(lambda: [task["state"] for task in trials()] == ["up_for_reschedule"] * 3, 300)
    assert [job.termination for job in fleet.jobs] == [None]
    assert {task["try_number"] for task in trials()} == {1}

    first = f"{route}/taskInstances/{trials()[0]['task_id']}/0"
    airflow.call("PATCH", first, {"new_state": "failed"})
    wait_until(lambda: len(fleet.jobs) == 2, 300)
    assert [job.termination for job in fleet.jobs] == ["its Airflow task was stopped", None]

    wait_until(lambda: all(task["state"] != "running" for task in trials()))
    airflow.call("PATCH", route, {"state": "failed"})
    airflow.wait(route)
    assert airflow.call("GET", route)["state"] == "failed"
    assert [bool(job.termination) for job in fleet.jobs] == [True, True]
