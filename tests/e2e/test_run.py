"""`enginesweep run`, as a user starts it: the real DAG under the real Airflow."""

import json
import os
import re
import signal

import pytest
from mlflow import MlflowClient

from enginesweep.host import settings
from enginesweep.report.progress import figure
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from enginesweep.store.runs import runs_of
from support.project import CLI, alive, wait_until

APPLY = {
    "mode": "apply",
    "servers": [{"kind": "file", "path": "live.env", "set": {"TPOT": "{tpot}"}}],
}


def airflow_log():
    (file,) = (settings.home() / "logs/chat").iterdir()
    return file.read_text()


def states_in_mlflow():
    client = MlflowClient(settings.tracking_uri())
    logged = client.search_runs([client.get_experiment_by_name("chat").experiment_id])
    return [run.info.status for run in logged]


def starts(project, tag):
    return sum(server["tag"] == tag for server in project.servers())


@pytest.mark.timing
def test_a_sweep_over_two_queues_survives_a_failed_trial(project, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hf_planted0123456789")
    monkeypatch.setenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", f"sqlite:///{tmp_path}/production.db")
    spaces = [
        project.by_speed([20, -1, 2], name="a", baseline={"tpot": 20}),
        project.by_speed([40], name="b", queue="gpu"),
    ]
    result = project.write(*spaces, promote=APPLY).cli("run", "chat.yaml", "--json")

    (sweep,) = json.loads(result.stdout)["sweeps"]
    assert (sweep["name"], sweep["decision"], sweep["winner"]["options"]) == (
        "chat",
        "promoted",
        {"tpot": 2},
    )
    trials = {trial["options"]["tpot"]: trial for trial in sweep["trials"]}
    assert {tpot: trial["status"] for tpot, trial in trials.items()} == {
        20: "ok",
        -1: "failed",
        2: "ok",
        40: "ok",
    }
    assert "out of memory" in trials[-1]["reason"]
    assert all(
        sweep["device_time"]["by_result"][of]["device_hours"] for of in ("winner", "failures")
    )
    assert sweep["device_time"]["parts"]["confirmation"]["device_hours"] > 0
    assert starts(project, "-1") == 1  # Airflow retries an interruption, but not that.
    (measurement,) = trials[20]["measurements"]
    assert (measurement["concurrency"], measurement["error_rate"]) == (2, 0)
    assert measurement["tpot_p50_ms"] == pytest.approx(20, rel=0.25)
    assert (project.folder / "live.env").read_text() == "TPOT=2\n"

    rate = figure(measurement["output_tokens_per_s"])
    for line in (
        f"trial_cpu [a tpot=20: {rate} output_tokens_per_s]: success",
        "trial_cpu [a tpot=-1: failed: out of memory (start)",
        f"trial_gpu [b: {figure(trials[40]['score'])} output_tokens_per_s]: success",
        "confirm_cpu [0]: success",
        "confirm_gpu: skipped",
        "DAG sweep_chat: success",
    ):
        assert line in airflow_log()
    ours = (
        "[",
        "chat: /",
        "Airflow's log: ",
        "Starting the DAG",
        "Setting up Airflow",
        "Promoting a tpot=2",
    )
    assert [line for line in result.stderr.splitlines() if not line.startswith(ours)] == []
    assert not (tmp_path / "production.db").exists()
    assert {path.name for path in project.folder.iterdir()} == {
        "chat.yaml",
        "live.env",
        "server.jsonl",
    }
    assert [f for f in tmp_path.rglob("*") if f.is_file() and b"hf_planted" in f.read_bytes()] == []
    assert alive(project.pids()) == []


@pytest.mark.slow
def test_a_run_in_which_all_fail_is_red(project):
    space = project.by_speed([2, -2], "--most-tokens=3")
    result = project.write(space, promote=APPLY).cli("run", "chat.yaml", status=1)
    assert re.search(r"trial_cpu \[tpot=2: rejected: .* too short.*\]: failed", airflow_log())
    assert "No winner: No trial gave a result" in result.stdout
    assert "tpot=-2: out of memory (start)" in result.stdout
    assert "DAG sweep_chat: failed" in airflow_log()
    assert not (project.folder / "live.env").exists()


@pytest.mark.slow
def test_interruptions_promote_nothing_and_the_next_run_resumes(project, hub):
    """Ctrl-C, SIGTERM and SIGKILL in turn, each in a later trial, while the Hub's branch moves."""
    commit = hub.push("org/model", {"config.json": "{}", "model.safetensors": "first"})
    space = project.by_speed([20, 21, 22, 23], "--hang-while", "hang", "--name", "{model_dir}")
    project.write(space, model="org/model", promote=APPLY)
    stops = [(21, signal.SIGINT, 130), (22, signal.SIGTERM, 143), (23, signal.SIGKILL, -9)]
    starts_when_done = {}
    for tpot, number, status in stops:
        (project.folder / "hang").write_text(str(tpot))
        process = project.spawn(*CLI, "run", "chat.yaml", start_new_session=True)
        wait_until(lambda tag=str(tpot): project.is_hanging(tag))
        os.killpg(process.pid, number)  # As a terminal does.
        _, stderr = process.communicate(timeout=20)
        assert process.returncode == status
        (run,) = runs_of(Store(), "chat")
        done = [str(trial.candidate.options["tpot"]) for trial in run.trials()]
        if number == signal.SIGKILL:
            wait_until(lambda: not alive(project.pids()), timeout_s=20)
        else:
            assert f"Nothing was promoted. {len(done)} of 4 trials are done" in stderr
            assert "RUNNING" not in states_in_mlflow()
            assert states_in_mlflow().count("KILLED") == 1
        assert alive(project.pids()) == []
        assert str(tpot) not in done
        assert Ledger(Store(), "chat").latest() is None
        starts_when_done = {tag: starts(project, tag) for tag in done} | starts_when_done
        hub.push("org/model", {"config.json": "{}", "model.safetensors": f"push {tpot}"})

    (project.folder / "hang").unlink()
    sweep = project.cli_json("run", "chat.yaml")
    assert (sweep["decision"], sweep["commit"]) == ("promoted", commit)
    assert [trial["status"] for trial in sweep["trials"]] == ["ok"] * 4
    assert (starts(project, "20"), starts(project, "21")) == (1, 2)
    assert {tag: starts(project, tag) for tag in starts_when_done} == starts_when_done
    assert [path for path in hub.paths if "/resolve/" in path and commit not in path] == []

    assert states_in_mlflow() == ["FINISHED"] * 5
