"""The mode `approve` under a real scheduler and API server."""

import json
import os
import shutil
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress

import pytest

from enginesweep.airflow.embedded import empty_database
from enginesweep.host.processes import children
from enginesweep.host.processes.ports import free_port
from enginesweep.steps.promote import task as promote_task
from enginesweep.store.runs import last_finished
from standins.webhook import Webhook
from support import nightly_sweep
from support.nightly_sweep import ORIGINAL, ledger, live
from support.project import ROOT, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
config, night = pytest.fixture(nightly_sweep.config), pytest.fixture(nightly_sweep.night)


@pytest.fixture
def api(tmp_path, project, night):
    """Calls the REST API of an Airflow that has the sweep `chat`."""
    (home := tmp_path / "airflow").mkdir()
    shutil.copyfile(empty_database(), home / "airflow.db")
    (project.folder / "sweeps").mkdir()
    server = {"path": str(project.folder / "values.yaml")}
    night({"a": 2}, mode="approve", server=server, promote={"queue": "edge"})
    for name in ("chat.yaml", "speeds"):
        shutil.copy(project.folder / name, project.folder / "sweeps")
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    env = {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__PARALLELISM": "1",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
        "AIRFLOW__API__BASE_URL": address,
        "AIRFLOW__API_AUTH__JWT_SECRET": os.urandom(32).hex(),
        "AIRFLOW__SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "1",
        "ENGINESWEEP_CONFIGS": str(project.folder),
        "MLFLOW_TRACKING_URI": os.environ["MLFLOW_TRACKING_URI"],
    }

    def airflow(*arguments):
        return children.Command([sys.executable, "-m", "airflow", *arguments], env, folder=home)

    def call(route, body=None, method=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{address}/api/v2/{route}", data, headers, method=method)
        with suppress(OSError), urllib.request.urlopen(request, timeout=30) as response:
            return json.load(response)
        return {}

    children.run(airflow("dags", "reserialize"), 300, tmp_path / "airflow.log")
    with ExitStack() as running:
        for command in (
            airflow("api-server", "--host", "127.0.0.1", "--port", str(port)),
            airflow("scheduler", "--skip-serve-logs"),
        ):
            log = tmp_path / f"{command.arguments[3]}.log"
            running.enter_context(children.running(command, output_file=log))
        wait_until(lambda: call("dags/promotions"), 240)
        yield call


TASKS = """
import sys
from types import SimpleNamespace
from enginesweep.airflow import approval, tasks

instance = SimpleNamespace(dag_id="promotions", run_id="r", try_number=1, max_tries=2)
context = {"ti": instance, "task": SimpleNamespace(downstream_task_ids=[])}
approval.get_current_context = tasks.get_current_context = lambda: context
older, newer = ({"sweep": "chat", "run": run} for run in sys.argv[1:])

def call(function, params):
    context["params"] = params
    try:
        function()
        print("> done")
    except Exception as error:
        print(">", type(error).__name__)

def apply():
    approval.apply.function({"responded_by_user": {"name": "admin"}})

call(approval.route.function, newer)
call(apply, older)
call(apply, newer)
for reference in (None, {"skip": "why"}, newer):
    call(lambda: approval.HandOver(task_id="t", reference=reference).execute(context), {})
"""


def test_what_comes_of_an_approval_is_notified_and_no_proposal_is_not(
    night, project, config, tmp_path, monkeypatch
):
    webhook = Webhook()
    monkeypatch.setenv("ENGINESWEEP_WEBHOOK_URL", webhook.url)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    runs = [night({"a": 2}, mode="approve").sweep().id for _ in range(2)]
    said, errors = project.spawn(sys.executable, "-c", TASKS, *runs).communicate(timeout=300)
    webhook.shutdown()
    ends = [line[2:] for line in said.splitlines() if line.startswith("> ")]
    assert ends == [*["AirflowFailException"] * 2, "done", *["AirflowSkipException"] * 3], errors
    unrouted, void, applied = webhook.received
    assert [notice["status"] for notice in webhook.received] == ["broken", "broken", "promoted"]
    assert "No sweep file names the queue cpu" in unrouted["text"]
    assert (
        f"was not applied. Nothing to apply. The proposal is void, since run {runs[1]}"
        in (void["text"])
    )
    assert (applied["run"], "Approved by admin" in applied["text"]) == (runs[1], True)
    assert config.read_text() == live("a")


def test_a_proposal_waits_for_an_answer_in_a_dag_of_its_own(api, night, config, tmp_path):
    def until(route, *states):
        deadline = time.monotonic() + 240
        while (state := api(route).get("state")) not in states:
            assert time.monotonic() < deadline, f"{route} is {state}"
            time.sleep(1)
        return state

    def waiting(run_id):
        route = f"dags/promotions/dagRuns/chat__{run_id}"
        until(f"{route}/taskInstances/approval", "awaiting_input")
        until(f"{route}/taskInstances/withdraw_if_void", "up_for_reschedule")
        return route, f"{route}/taskInstances/approval/-1/hitlDetails"

    def hand_over(**promote):
        run = night({"a": 2}, mode="approve", promote={"queue": "edge", **promote}).sweep()
        body = {"dag_run_id": f"chat__{run.id}", "logical_date": None}
        api("dags/promotions/dagRuns", body | {"conf": {"sweep": "chat", "run": run.id}})
        return run

    def answer(route, details, word):
        # If the answer has the task queued again before the scheduler has read that its process
        # ended, Airflow takes that end for a crash, and asks anew.
        parked = f"Finished: dag_id=promotions, task_id=approval, run_id={route.split('/')[-1]},"
        wait_until(lambda: parked in (tmp_path / "scheduler.log").read_text(errors="replace"))
        api(details, {"chosen_options": [word], "params_input": {}}, "PATCH")
        return until(route, "success", "failed")

    unanswered = hand_over(approval_timeout_hours=0.0005)
    assert until(f"dags/promotions/dagRuns/chat__{unanswered.id}", "success", "failed") == "success"
    assert (promote_task.why_void(unanswered), config.read_text()) == (None, ORIGINAL)

    rejected = hand_over()
    assert answer(*waiting(rejected.id), "Reject") == "success"
    assert "rejected by" in promote_task.why_void(rejected)

    # Airflow knows nothing of the run that voids this one, so it takes a look at the store.
    voided, _ = waiting(hand_over().id)
    older = waiting(hand_over().id)
    assert until(f"{voided}/taskInstances/approval", "skipped") == "skipped"

    # The sweep's own run ends while its proposal waits, and voids the one before it.
    api("dags/sweep_chat", {"is_paused": False}, "PATCH")
    api("dags/sweep_chat/dagRuns", {"dag_run_id": "night", "logical_date": None})
    assert until("dags/sweep_chat/dagRuns/night", "success", "failed") == "success"
    route, details = waiting(last_finished(rejected.store, "chat")[0].id)
    assert api(f"{older[0]}/taskInstances/approval")["state"] != "awaiting_input"
    assert until(older[0], "success", "failed") == "success"
    assert api(f"{older[0]}/taskInstances/approval")["state"] == "skipped"
    assert config.read_text() == ORIGINAL
    assert api(details)["subject"].endswith("It was rejected before.")
    assert "+  tag: a  # ours" in api(details)["body"]
    assert answer(route, details, "Approve") == "success"
    assert api(f"{route}/taskInstances/apply_edge")["state"] == "success"
    assert (config.read_text(), "Approved by " in ledger().champion().reason) == (live("a"), True)
    assert api(f"{route}/taskInstances/withdraw_if_void")["state"] == "skipped"
