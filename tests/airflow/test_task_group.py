"""`sweep_task_group` in a user's own DAG, and the shipped example."""

import json
import shutil
import sys

import pytest

from enginesweep.airflow import embedded
from enginesweep.formats import sweep_file
from enginesweep.store.objects import Store
from enginesweep.store.runs import runs_of, sweep_names
from standins.webhook import Webhook
from support import pages
from support.project import ROOT

EXAMPLE = ROOT / "examples/fine-tune"
OWN_DAGS = """
import json
from pathlib import Path
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException
from enginesweep.airflow import sweep_task_group

data = json.loads(Path(__file__).with_name("chat.yaml").read_text())

@task
def train(fate):
    if fate == "skips":
        raise AirflowSkipException
    return 1 / 0 if fate == "fails" else None

@task
def tell(decision):
    print(">", decision["name"], decision["decision"], decision["status"], "trials" in decision)

with DAG("twice", params={"model": "not/ours", "max_trials": "many"}) as twice:
    asking = data | {"name": "both", "promote": {"mode": "approve"}}
    first = sweep_task_group(asking, max_trials=1)
    doomed = {**asking, "spaces": [data["spaces"][0] | {"options": {"tpot": [-1]}}]}
    second = sweep_task_group(doomed)
    first >> second
    tell(first.decision), tell(second.decision)

with DAG("unlucky") as unlucky:
    for fate in ("skips", "fails", "forgets"):
        model = train.override(task_id=f"train_{fate}")(fate)
        group = sweep_task_group(data, model=model, name=fate)
        tell.override(task_id=f"tell_{fate}")(group.decision)

with DAG("jobs") as jobs:
    space = data["spaces"][0] | {"batch": {"job_queue": "q", "job_definition": "d"}}
    group = sweep_task_group(data | {"spaces": [space]}, group_id="chat")
    group >> task(task_id="after")(lambda: None)()
"""
TEST_THEM = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(".")
assert not bag.import_errors, bag.import_errors
found = {"after": sorted(bag.dags["jobs"].get_task("after").upstream_task_ids)}
found["params"] = sorted(bag.dags["twice"].params)
for name, conf in ("fine_tune_and_sweep", {"model": sys.argv[1]}), ("twice", {}), ("unlucky", {}):
    run = bag.dags[name].test(run_conf=conf)
    found[name] = {t.task_id: t.state for t in run.get_task_instances()} | {"": run.state}
print(json.dumps(found))
"""


def test_the_docs_show_the_example_and_its_sweep_is_valid():
    shown = pages.example("python-api.md", "sweep_task_group(")
    assert shown.partition("\n\n")[2].strip() in (EXAMPLE / "fine_tune.py").read_text()
    assert sweep_file.load(EXAMPLE / "chat.yaml").sweep.size == 4


@pytest.mark.slow
def test_the_example_and_other_dags_of_a_user(project, tmp_path, monkeypatch):
    (home := tmp_path / "airflow").mkdir()
    shutil.copy(embedded.empty_database(), home / "airflow.db")
    (program := tmp_path / "trl").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/tests/standins/trl.py" "$@"\n'
    )
    program.chmod(0o755)
    team, ours = Webhook(), Webhook()
    for name, value in embedded.airflow_settings(home).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(project.folder))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("TEAM_WEBHOOK_URL", team.url)
    monkeypatch.setenv("ENGINESWEEP_WEBHOOK_URL", ours.url)
    project.write(project.by_speed([2]))
    shutil.copy(EXAMPLE / "fine_tune.py", project.folder)
    (project.folder / "own.py").write_text(OWN_DAGS)
    output, errors = project.spawn(sys.executable, "-c", TEST_THEM, project.model).communicate()
    team.shutdown()
    ours.shutdown()
    assert output.splitlines()[-1].startswith('{"after"'), output[-3000:] + errors[-3000:]
    found = json.loads(output.splitlines()[-1])

    (trained,), (run,) = (tmp_path / "models").iterdir(), runs_of(Store(), "chat")
    assert (found["fine_tune_and_sweep"][""], run.plan.model.id) == ("success", str(trained))
    assert team.received == [{"text": f"{trained}: proposed. {run.outcome().reason}"}]

    assert found["params"] == ["max_trials", "model"]
    assert [run.plan.model.id for run in runs_of(Store(), "both")] == [str(project.model)] * 2
    assert sorted(line for line in output.splitlines() if line.startswith("> ")) == [
        "> both no_winner broken False",
        "> both proposed awaiting_approval False",
    ]
    assert found["twice"]["both.hand_over"] == "skipped"  # This Airflow has no `promotions`.
    assert found["twice"][""] == "failed"
    assert found["after"] == ["chat.decision"]

    ends = [found["unlucky"][f"tell_{fate}"] for fate in ("skips", "fails", "forgets")]
    assert ends == ["skipped", "upstream_failed", "upstream_failed"]
    told = {notice["sweep"]: notice["reason"] for notice in ours.received}
    assert "skips" not in told
    assert "A task before the sweep has failed" in told["fails"]
    assert "needs a Hub id or a path, but the task got None" in told["forgets"]
    assert sweep_names(Store()) == ["both", "chat"]
