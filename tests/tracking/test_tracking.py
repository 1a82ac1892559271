"""The copy of the store in MLflow, on a real SQLite tracking store."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient

from enginesweep import tracking
from enginesweep.core.errors import Unavailable
from enginesweep.core.metrics import METRIC_NAMES
from enginesweep.formats.sheets import Hints
from enginesweep.host.processes.ports import free_port
from enginesweep.report import html
from enginesweep.steps.compare.task import Question, compare, priced_sheets
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.publish import task as publish_task
from enginesweep.steps.trial.task import run_trial
from enginesweep.store import reports
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run
from enginesweep.tracking import fields, links
from support import pages, written_nights
from support.project import wait_until
from support.sheet_samples import HEADER, LINES, workbook


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "empty.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def client(tmp_path, empty_database, monkeypatch):
    uri = f"sqlite:///{shutil.copy(empty_database, tmp_path / 'mlflow.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return MlflowClient(uri, uri)


def runs(client, kind):
    experiment = client.get_experiment_by_name("chat").experiment_id
    return client.search_runs(
        [experiment], f"tags.`enginesweep.kind` = '{kind}'", order_by=["start_time"]
    )


def test_a_run_is_a_parent_with_a_child_for_each_trial(project, client):
    space = project.by_speed([10, 2, -1], build=project.builder("s"), version=["echo", "v7"])
    run = project.write(space, workload={"concurrency": [1, 2]}, promote={"mode": "apply"}).sweep()
    tracking.catch_up(run.store, "chat")
    (parent,), (slow, fast, failed) = runs(client, "run"), runs(client, "trial")

    assert (parent.info.status, parent.data.tags["decision"]) == ("FINISHED", "promoted")
    assert {child.data.tags["mlflow.parentRunId"] for child in (slow, fast, failed)} == {
        parent.info.run_id
    }
    assert (fast.info.run_name, fast.data.params["tpot"]) == ("tpot=2", "2")
    assert fast.data.params["model_commit"] == run.plan.model.commit
    assert (fast.data.tags["toolchain"], fast.data.tags["device"]) == (
        "command v7",
        run.trial(2).device.name,
    )
    assert slow.data.metrics["build_s"] > fast.data.metrics["build_s"] == 0
    assert (slow.data.metrics["engine_reused"], fast.data.metrics["engine_reused"]) == (0, 1)
    assert fast.data.metrics["engine_bytes"] == len("whole engine of s")
    for measurement in run.trial(2).measurements:
        assert (
            fast.data.metrics[f"w1/{measurement.level}/ttft_p95_ms"]
            == measurement.metrics["ttft_p95_ms"]
        )
    assert fast.data.metrics["output_tokens_per_s"] == parent.data.metrics["score"]
    assert "usd_per_million_tokens" not in fast.data.metrics
    assert {artifact.path for artifact in client.list_artifacts(slow.info.run_id)} == {
        "build.log", "server.log", "samples-w1-c1.jsonl", "samples-w1-c2.jsonl",
        "trial.json", "engine",
    }  # fmt: skip
    assert (failed.info.status, failed.data.tags["failure"]) == ("FAILED", "out_of_memory")
    assert "CUDA out of memory" in failed.data.tags["reason"]

    champion = client.get_model_version_by_alias("chat", "champion")
    assert champion.run_id == fast.info.run_id
    recorded = Path(champion.source.removeprefix("file://"), "trial.json")
    assert json.loads(recorded.read_text())["candidate"]["options"] == {"tpot": 2}

    ours = "enginesweep.kind enginesweep.record run"
    assert_names(
        parent,
        params="model model_commit objective strategy seed max_trials",
        metrics="score trials reused_trials",
        tags=f"{ours} decision reason winner",
    )
    optional = {"device_cpu_features", "warnings"} & fast.data.tags.keys()
    assert_names(
        fast,
        params="model model_commit backend hardware concurrency input_tokens output_tokens",
        metrics="score start_s build_s engine_bytes engine_reused",
        tags=f"{ours} origin trial status engine_key toolchain device device_architecture host "
        f"measured_by token_source stopping {' '.join(optional)}",
    )
    assert {"run", "trial", "ledger_entry", "model"} <= champion.tags.keys()


def assert_names(run, **wanted):
    """Users' queries depend on these, so each is in the docs too. Options and levels aside."""
    for kind, names in wanted.items():
        found = {
            name for name in getattr(run.data, kind) if not name.startswith(("mlflow.", "w1/"))
        }
        assert found - {"tpot", "server_cache_hit_rate", *METRIC_NAMES} == set(names.split()), kind
        assert not pages.unnamed("mlflow.md", [n for n in names.split() if n[:6] != "limit."])


def test_an_outage_loses_nothing_and_nothing_is_logged_twice(project, client, monkeypatch, caplog):
    run = project.write(project.by_speed([10, 2]), promote={"mode": "apply"}).sweep()
    tracking.log_progress(run, run.trial(1))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://user:hunter2pw@127.0.0.1:{free_port()}")
        tracking.catch_up(run.store, "chat")
    (warning,) = [
        record.getMessage()
        for record in caplog.records
        if record.name == "enginesweep.tracking" and record.levelname == "WARNING"
    ]
    assert "the next run logs them" in warning
    assert "hunter2pw" not in warning
    assert len(runs(client, "trial")) == 1

    tracking.catch_up(run.store, "chat")
    shutil.rmtree(Store().path("sweeps/chat/mlflow"))  # As if we had died before noting anything.
    tracking.catch_up(run.store, "chat")
    assert (len(runs(client, "run")), len(runs(client, "trial"))) == (1, 2)
    assert len(client.search_model_versions()) == 1
    assert len(client.get_metric_history(runs(client, "trial")[0].info.run_id, "score")) == 1


@pytest.mark.slow
def test_a_sweep_outlasts_a_stuck_server_and_no_run_in_mlflow_sways_it(
    project, client, monkeypatch
):
    run = project.write(project.by_speed([10, 2, 20]), promote={"mode": "apply"}).start()
    run_trial(run, pick_task.pick(run, "cpu", 0))
    experiment = client.get_experiment_by_name("chat").experiment_id
    for score in (float("nan"), 1e9):  # Unfinished, and of another workload.
        decoy = client.create_run(
            experiment, tags={"origin": "measured", "status": "ok"}
        ).info.run_id
        client.log_param(decoy, "input_tokens", 1)
        client.log_metric(decoy, "score", score)

    with socket.create_server(("127.0.0.1", 0)) as stuck, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{stuck.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        for slot in (1, 2):
            assert run_trial(run, pick_task.pick(run, "cpu", slot)).status == "ok"
        confirm_task.confirm(run)
        promote_task.promote(run)
    assert (len(runs(client, "trial")), run.trial(run.outcome().winner).label) == (1, "tpot=2")

    requests = len(project.requests())
    tracking.catch_up(run.store, "chat")
    trials = {trial.info.run_id: trial.info.run_name for trial in runs(client, "trial")}
    assert sorted(trials.values()) == ["tpot=10", "tpot=2", "tpot=20"]
    assert trials[client.get_model_version_by_alias("chat", "champion").run_id] == "tpot=2"
    assert len(project.requests()) == requests


@pytest.mark.slow
def test_the_examples_of_the_docs(project, client):
    tracking.catch_up(project.write(project.by_speed([10, 2])).sweep().store, "chat")
    (project.folder / "results.xlsx").write_bytes(workbook(HEADER, *LINES))
    commands = pages.example("compare.md", "enginesweep import").splitlines()
    example, _, imported = (project.cli(*shlex.split(line)[1:]).stdout for line in commands)
    assert "Best: ml.g5.12xlarge tp=4 at 5 users\n59.08 USD" in example
    assert "77,636" in (project.folder / "report.html").read_text()
    assert (project.folder / "all.csv").read_text().count(",measured,") == 2
    assert "Added 2 rows" in imported
    again = json.loads(project.cli("import", "results.xlsx", "--json").stdout)
    assert again.keys() == {"experiment", "url", "added", "known", "sheets", "warnings"}
    assert (again["added"], again["known"], again["url"]) == (0, 2, None)
    assert not pages.unnamed("compare.md", again)
    for name, count in (("comparisons", 1), ("imports", 2)):
        assert len(client.search_runs([client.get_experiment_by_name(name).experiment_id])) == count
    exec(pages.example("mlflow.md", "import mlflow"), found := {})
    assert found["trials"]["params.tpot"].tolist() == ["2", "10"]


def test_the_alias_follows_a_rollback(project, client):
    def aliases():
        tracking.catch_up(run.store, "chat")
        return client.get_registered_model("chat").aliases

    for version in (1, 2):  # A new model is promoted with no rounds to wait for.
        (project.folder / f"v{version}").mkdir()
        promote = {"mode": "apply", "approve_new_model": False}
        run = project.write(model=f"./v{version}", promote=promote).sweep()
        assert aliases() == {"champion": version}
    for left in ({"champion": 1}, {}):
        roll_back(Ledger(run.store, "chat"))
        assert aliases() == left


@pytest.mark.slow
def test_the_alias_names_the_champion_after_its_model_was_deleted(project, client, caplog):
    def entry_of_alias():
        tracking.catch_up(run.store, "chat")
        return client.get_model_version_by_alias("chat", "champion").tags["ledger_entry"]

    for entry in ("1", "2"):
        (project.folder / entry).mkdir()
        promote = {"mode": "apply", "approve_new_model": False}
        run = project.write(model=f"./{entry}", promote=promote).sweep()
        assert entry_of_alias() == entry
        if entry == "1":
            client.delete_registered_model("chat")
    roll_back(Ledger(run.store, "chat"))
    assert entry_of_alias() == "1"  # Version 1 is by now the second promotion's.
    client.delete_model_version("chat", "2")
    assert entry_of_alias() == "1"
    client.delete_registered_model("chat")
    roll_back(Ledger(run.store, "chat"))
    tracking.catch_up(run.store, "chat")
    assert "MLflow at" not in caplog.text


def test_an_abandoned_or_deleted_run_does_not_hold_up_the_others(project, client):
    abandoned, deleted = project.write().start(), project.start()
    tracking.log_progress(abandoned)
    tracking.log_progress(deleted)
    client.delete_run(runs(client, "run")[1].info.run_id)
    tracking.catch_up(project.sweep().store, "chat")
    assert [run.info.status for run in runs(client, "run")] == ["KILLED", "FINISHED"]


def test_an_import_lines_up_with_trials_and_a_second_adds_nothing(project, client):
    space = project.space("--slots={max_num_seqs}", options={"max_num_seqs": 4})
    tracking.catch_up(project.write(space).sweep().store, "chat")

    def imported(name, text):
        (file := project.folder / name).write_text(text)
        (sheet,) = priced_sheets([str(file)], Hints(), {})
        done = tracking.log_rows(Store(), "chat", [sheet.rows])
        return done.added, done.known

    text = "Model,Instance,Engine,Batch size,Users,ISL,OSL,Tokens/s,TPOT med (s)\n"
    text += "org/m,g5.xlarge,vllm,8,2,16,8,50.5,0.02\n"
    assert imported("a.csv", text) == (1, 0)
    (trial,), (row,) = runs(client, "trial"), runs(client, "import")
    assert (row.info.run_name, row.data.tags["origin"]) == ("2 users: g5.xlarge", "imported")
    assert (row.data.params["max_batch_size"], trial.data.params["max_batch_size"]) == ("8", "4")
    assert row.data.params.keys() <= trial.data.params.keys()
    assert row.data.metrics.keys() - trial.data.metrics.keys() == {"usd_per_million_tokens"}
    assert row.data.metrics["tpot_p50_ms"] == 20
    assert_names(
        row,
        params="model backend hardware concurrency input_tokens output_tokens max_batch_size",
        tags="enginesweep.kind enginesweep.record origin status sheet line measured_by price",
    )

    longer = (text + "org/m,g5.xlarge,vllm,8,4,16,8,70,0.03\n").replace(",", "\t")
    assert imported("b.tsv", longer) == (1, 1)
    shutil.rmtree(Store().path("mlflow"))  # As from another machine, with a store of its own.
    assert imported("b.tsv", longer) == (0, 2)
    assert len(runs(client, "import")) == 2


def test_an_import_fails_in_an_outage_and_a_comparison_does_not(project, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    comparison = compare(Question(["llama2-70b"]))
    with pytest.raises(Unavailable, match="Import again"):
        tracking.log_rows(Store(), "imports", [comparison.sheets[0].rows])
    tracking.log_comparison(Store(), "comparisons", comparison, "<html>")
    assert "The report is written, but not logged" in caplog.text


def test_reports_are_logged_once_also_after_the_run_was(project, client):
    run = project.write().sweep()
    tracking.catch_up(run.store, "chat")
    publish_task.publish(run)
    (parent,) = runs(client, "run")
    logged = Path(parent.info.artifact_uri.removeprefix("file://"), "report.html")
    assert logged.read_text() == reports.read(run)
    logged.unlink()
    tracking.catch_up(run.store, "chat")
    assert not logged.exists()

    for _ in range(2):
        comparison = compare(Question(["llama2-70b"], "cost"))
        tracking.log_comparison(run.store, "chat", comparison, html.of_comparison(comparison))
    (only,) = runs(client, "comparison")
    assert (only.info.run_name, round(only.data.metrics["score"], 2)) == ("cost: llama2-70b", 35)
    assert_names(
        only,
        params="objective sources model",
        metrics="score",
        tags="enginesweep.kind enginesweep.record winner origin",
    )
    assert [file.path for file in client.list_artifacts(only.info.run_id)] == ["report.html"]


def test_a_run_and_its_report_follow_the_decision_to_its_end(project, client):
    def logged():
        parents = runs(client, "run")
        files = [Path(p.info.artifact_uri.removeprefix("file://"), "report.html") for p in parents]
        assert [file.read_text() for file in files] == list(map(reports.read, nights))
        return [parent.data.tags["decision"] for parent in parents], parents[-1].data.tags

    nights, ledger = [], Ledger(Store(), "chat")
    for _ in range(3):
        nights.append(written_nights.night(project, {"a": 100, "b": 200}))
        publish_task.publish(nights[-1])
        if len(nights) == 2:
            promote_task.refuse(nights[1], "sam")
    assert logged()[0] == ["void", "rejected", "proposed"]
    promote_task.apply_proposal(nights[2], "dana")
    publish_task.update_reports_and_mlflow(ledger)
    decisions, tags = logged()
    assert (decisions[2], tags["approved_by"]) == ("promoted", "dana")
    roll_back(ledger)
    tracking.catch_up(Store(), "chat")  # Before the report is written again.
    publish_task.update_reports_and_mlflow(ledger)
    decisions, tags = logged()
    assert decisions == ["void", "rejected", "rolled_back"]
    assert "It was rolled back on" in tags["mlflow.note.content"]
    assert not pages.unnamed("mlflow.md", ["state", "since_then", "approved_by", "regression"])


def test_the_version_of_a_reused_trial_leads_to_the_run_that_measured_it(project, client):
    search = {"strategy": "grid", "reuse": True}
    first = project.write(search=search).sweep()
    second = project.write(search=search, promote={"mode": "apply"}).sweep()
    assert (second.outcome().decision, second.trials()) == ("promoted", [])
    tracking.catch_up(first.store, "chat")
    (trial,), version = runs(client, "trial"), client.get_model_version_by_alias("chat", "champion")
    assert (version.run_id, version.tags["run"]) == (trial.info.run_id, first.id)

    tracking.catch_up(first.store, "chat", second.id)
    (reused,), parent = runs(client, "reused_trial"), runs(client, "run")[1]
    assert reused.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert (reused.data.tags["reused_from"], reused.info.status) == (first.id, "FINISHED")
    assert reused.data.metrics["score"] == trial.data.metrics["score"]
    assert "start_s" in trial.data.metrics.keys() - reused.data.metrics.keys()
    assert not pages.unnamed("mlflow.md", ["reused_trial", "reused_from"])


def test_a_stopped_run_is_killed_until_it_is_resumed(project, client):
    def states():
        return [parent.info.status for parent in runs(client, "run")]

    tracking.log_progress(run := project.write().start())
    tracking.log_stopped(run)
    tracking.log_progress(run, project.run_trials(run).trial(1))  # It ended a moment too late.
    assert states() == ["KILLED"]
    tracking.log_progress(run)
    assert states() == ["RUNNING"]
    promote_task.promote(run)
    tracking.log_stopped(run)
    assert states() == ["FINISHED"]


@pytest.mark.slow
def test_a_bucket_is_copied_once_from_any_worker(aws, project, client, monkeypatch, tmp_path):
    run = project.write(promote={"mode": "apply"}).sweep()
    assert run.store.is_remote
    for worker in ("second", "third"):
        monkeypatch.setenv("ENGINESWEEP_HOME", str(tmp_path / worker))
        publish_task.publish(own := Run(Store(), "chat", run.id))
        (sheet,) = priced_sheets(["llama2-70b"], Hints(), {})
        tracking.log_rows(own.store, "chat", [sheet.rows[:2]])
    (parent,), (trial,) = runs(client, "run"), runs(client, "trial")
    assert (len(runs(client, "import")), len(client.search_model_versions())) == (2, 1)
    for logged, name in ((parent, "report.html"), (trial, "server.log")):
        assert name in {file.path for file in client.list_artifacts(logged.info.run_id)}
    monkeypatch.setenv(links.URL_VARIABLE, "http://127.0.0.1:5000")
    assert trial.info.run_id in links.of_run(own, 1)
    assert compare(Question(["chat"])).rankings[0].winner.row.setup.role == "champion"

    code = (  # The plugin's pages, with Airflow's database left out.
        "from enginesweep.airflow import pages\n"
        f"pages._runs = lambda *_: {{'': pages.Run(pages.Store(), 'chat', {run.id!r})}}\n"
        "print(pages.mlflow_run('dag', 'run', 'trial_cpu', 0))\n"
        "print(b'Promoted' in pages.report('dag', 'run').body)\n"
        "print(pages.report('dag', 'run', '../chat').status_code)"
    )
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.splitlines()[-3:] == [links.of_run(own, 1), "True", "404"]


@pytest.mark.slow
def test_a_trial_reaches_a_tracking_server_once(project, empty_database, monkeypatch):
    database, port = shutil.copy(empty_database, project.folder), free_port()
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    flags = ["--host=127.0.0.1", f"--port={port}", "--workers=1"]
    flags += [f"--backend-store-uri=sqlite:///{database}", "--artifacts-destination=artifacts"]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *flags],
        cwd=project.folder,
        start_new_session=True,
    )
    try:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
        run = project.write(workload={"concurrency": [1, 2, 3, 4]}).sweep()
        wait_until(lambda: time.sleep(1) or tracking.log_progress(run) or links.of_run(run))
        tracking.log_progress(run, run.trial(1))
        (trial,) = runs(client := MlflowClient(uri), "trial")
        expected = fields.of_trial(run.plan, run.trial(1))
        assert trial.data.metrics == {k: v for k, v in expected.metrics.items() if v is not None}
        assert (trial.info.status, trial.data.params) == ("FINISHED", fields.texts(expected.params))
        assert {"trial.json", "server.log"} < {
            f.path for f in client.list_artifacts(trial.info.run_id)
        }
        assert trial.info.run_id in links.of_run(run, 1)
        tracking.catch_up(run.store, "chat")
        assert (len(runs(client, "run")), len(runs(client, "trial"))) == (1, 1)
        assert len(client.get_metric_history(trial.info.run_id, "score")) == 1
        assert json.loads(project.cli("import", "llama2-70b", "--json").stdout)["added"] == 8
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
