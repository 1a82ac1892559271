"""Scheduled runs that never began."""

import shutil
import sys
from dataclasses import replace
from datetime import timedelta

import pytest

from enginesweep.core.records.base import now
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.upkeep import missed_runs
from enginesweep.store.objects import Store
from standins.webhook import Webhook
from support import nightly_sweep

config, night = pytest.fixture(nightly_sweep.config), pytest.fixture(nightly_sweep.night)
slow = pytest.mark.slow


def test_a_night_that_never_ran_is_noticed(night, monkeypatch):
    request = replace(night({"a": 2}, schedule="0 2 * * *").request(), origin="scheduler")
    run = plan_task.start(Store(), request, "20260101-0")
    assert missed_runs.missed_run(run.store, "chat") is None
    monkeypatch.setattr(missed_runs, "now", lambda: now() + timedelta(hours=27))
    missed = missed_runs.missed_run(run.store, "chat")
    assert (missed.hour, timedelta() < missed - now() <= timedelta(days=1)) == (2, True)
    rarely = f"0 2 1 {(now().month + 5) % 12 + 1} *"
    assert missed_runs.missed_run(run.store, "chat", rarely) is None


HOUSEKEEPING = """
from datetime import timedelta
from enginesweep.airflow import service_tasks, tasks
from enginesweep.steps.upkeep import missed_runs
missed_runs.now = lambda now=missed_runs.now: now() + timedelta(hours=27)
service_tasks.get_current_context = tasks.get_current_context = dict
service_tasks.find_missed_nights.function()
"""


@slow
def test_a_night_that_never_ran_is_notified(night, project, tmp_path, monkeypatch):
    request = replace(night({"a": 2}, schedule="0 2 * * *").request(), origin="scheduler")
    plan_task.start(Store(), request, "20260101-0")
    (project.folder / "sweeps").mkdir()
    shutil.copy(project.file, project.folder / "sweeps")
    webhook = Webhook()
    monkeypatch.setenv("ENGINESWEEP_WEBHOOK_URL", webhook.url)
    monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(project.folder))
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    _, errors = project.spawn(sys.executable, "-c", HOUSEKEEPING).communicate(timeout=300)
    webhook.shutdown()
    assert "AirflowFailException" in errors
    (notice,) = webhook.received
    assert (notice["status"], "has not begun" in notice["reason"]) == ("broken", True)
