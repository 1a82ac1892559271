"""Neuron cache configs through the real DAG, with a stand-in optimum-cli and a loopback Hub."""

import json
import re
import sys

import pytest
from mlflow import MlflowClient

from enginesweep.airflow import embedded
from enginesweep.host import settings
from enginesweep.store.objects import Store
from enginesweep.store.runs import runs_of
from standins import neuron_ls, optimum_cli
from support.neuron import QUICK, entry, push_model
from support.project import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def optimum(tmp_path, monkeypatch):
    return optimum_cli.Environment(tmp_path / "optimum", monkeypatch)


@pytest.fixture
def trainium(optimum, tmp_path, monkeypatch):
    optimum.set(instance="trn1.32xlarge")
    neuron_ls.install(tmp_path / "machine", monkeypatch, "trn1.32xlarge")


def sweeps_of(result):
    return {sweep["model"]: sweep for sweep in json.loads(result.stdout)["sweeps"]}


def trial_tasks(log):
    return dict(re.findall(r"^task \S+\.trial_trn1 \[(.*?): .*\]: (\w+)$", log, re.M))


def logged(experiment):
    client = MlflowClient(settings.tracking_uri())
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return [run.data for run in runs if run.data.tags["enginesweep.kind"] == "trial"]


def test_the_real_file_is_compiled_on_a_host_without_cores(project, hub, optimum, shared):
    path = shared / "inputs/neuron-cache-trn1-llama3.json"
    config = json.loads(path.read_text())
    for model in config:
        push_model(hub, project, model, like=model)
    names = [
        f"{model} b{e['batch_size']}-s{e['sequence_length']}-tp{e['tensor_parallel_size']}"
        for model, entries in config.items()
        for e in entries
    ]

    planned = sweeps_of(project.cli("plan", path, "--json")).values()
    assert sum(len(sweep["candidates"]) for sweep in planned) == 19
    warnings = [warning for sweep in planned for warning in sweep["warnings"]]
    assert ["tp24" in w and "only on inf2.48xlarge" in w for w in warnings] == [True, True]

    sweeps = sweeps_of(project.cli("run", path, "--json")).values()
    assert [trial["status"] for sweep in sweeps for trial in sweep["trials"]] == ["built"] * 19
    assert {(sweep["decision"], sweep["winner"]) for sweep in sweeps} == {("kept", None)}
    assert sorted(f"{e['model']} {e['shape']}" for e in optimum.events("export")) == sorted(names)
    (log,) = (settings.home() / "logs").rglob("*.log")
    assert trial_tasks(log.read_text()) == dict.fromkeys(names, "success")
    assert [path for path in hub.paths if path.endswith(".safetensors")] == []


@pytest.mark.usefixtures("trainium")
def test_entries_are_served_and_selected_and_a_second_run_compiles_nothing(project, hub, optimum):
    for model in ("org/good", "org/gated"):
        push_model(hub, project, model)
    hub.gated.add("org/gated")
    hub.push("org/sd", {"model_index.json": json.dumps({"_class_name": "StableDiffusionPipeline"})})
    optimum.set(serve_faults={"b8-s512-tp2": "ERROR Failed to alloc DEVICE memory"})
    config = {
        "org/gated": [entry()],
        "org/good": [entry(1), entry(4), entry(8), entry(32, 512, 24)],
        "org/sd": [{"batch_size": 1, "height": 64, "width": 64}],
    }
    (project.folder / "cache.json").write_text(json.dumps(config))

    sweeps = sweeps_of(project.cli("run", "cache.json", "--json", status=1))
    good = sweeps["org/good"]
    assert "is gated" in sweeps["org/gated"]["error"]
    assert [trial["status"] for trial in sweeps["org/sd"]["trials"]] == ["built"]
    assert [trial["status"] for trial in good["trials"]] == ["ok", "ok", "failed", "built"]
    assert "inf2.48xlarge would load it" in good["trials"][3]["reason"]
    assert (good["decision"], good["winner"]["options"]) == ("proposed", entry(4))
    assert [m["concurrency"] for m in good["winner"]["measurements"]] == [1, 4]

    (winner,) = [run for run in logged("cache.org--good") if run.params["batch_size"] == "4"]
    assert (winner.metrics["cache_hit"], winner.params["target"]) == (0, "trn1")
    for name in ("compile_s", "engine_bytes", "w1/c4/output_tokens_per_s"):
        assert winner.metrics[name] > 0

    assert len(optimum.events("export")) == 5
    again = sweeps_of(project.cli("run", "cache.json", "--model", "org/good", "--json"))
    assert list(again) == ["org/good"]
    assert [trial["engine_reused"] for trial in again["org/good"]["trials"]] == [True] * 2
    assert [trial["status"] for trial in again["org/good"]["reused_trials"]] == ["ok", "ok"]
    assert again["org/good"]["winner"]["options"] == entry(4)
    assert len(optimum.events("export")) == 5


@pytest.mark.usefixtures("trainium")
def test_an_entry_whose_result_holds_keeps_its_task_and_its_upload(project, hub, optimum):
    push_model(hub, project, "org/a")
    push_model(hub, project, "org/b")
    hub.push("org/cache", {"README.md": ""})
    config = {"org/a": [entry(), entry(1, 512, 24)], "org/b": [entry()]}
    (project.folder / "cache.json").write_text(json.dumps(config))
    spaces = [{"cache_repo": "org/cache", "publish": True}]
    amended = {"from": "cache.json", "spaces": spaces, **QUICK}
    (project.folder / "ours.json").write_text(json.dumps(amended))

    hub.upload_refusals = [403, 403]
    project.cli("run", "ours.json", "--model", "org/a")
    (first,) = (settings.home() / "logs").rglob("*.log")
    assert (hub.uploads, len(optimum.events("serve"))) == ([403, 403], 1)

    hub.upload_refusals = [403]  # The task of the entry that is only built comes first.
    project.cli("run", "ours.json", "--model", "org/a")
    (log,) = set((settings.home() / "logs").rglob("*.log")) - {first}
    # The reused winner is served once more, since what a run proposes has passed that run's gate.
    assert (hub.uploads[2:], len(optimum.events("serve"))) == ([403, 200], 2)
    assert trial_tasks(log.read_text()) == {
        "org/a b1-s512-tp2": "skipped",
        "org/a b1-s512-tp24": "success",
    }


SCHEDULED = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(sys.argv[1])
assert not bag.import_errors, bag.import_errors
print("dags:", *sorted(bag.dags))
dag = bag.dags["neuron_cache_ours"]
print("schedule:", dag.schedule)
print("queues:", *{task.queue for task in dag.tasks if task.task_id.endswith(".trial_trn1")})
run = dag.test(run_conf=json.loads(sys.argv[2]))
for one in run.get_task_instances():
    print(f"task {one.task_id}{f' [{one.rendered_map_index}]' * (one.map_index >= 0)}: {one.state}")
"""


@pytest.mark.usefixtures("trainium")
def test_a_file_in_the_folder_is_a_scheduled_dag_whose_models_fail_alone(
    project, hub, optimum, tmp_path, monkeypatch
):
    for model in ("org/good", "org/gated", "org/broken"):
        push_model(hub, project, model)
    hub.gated.add("org/gated")
    optimum.set(compile_faults={"b2-s512-tp2": "[F134] neuronx-cc terminated abnormally"})
    (folder := tmp_path / "configs/neuron-cache").mkdir(parents=True)
    config = {"org/gated": [entry()], "org/broken": [entry(2)], "org/good": [entry()]}
    (project.folder / "cache.json").write_text(json.dumps(config))
    amended = {"from": str(project.folder / "cache.json"), **QUICK}
    (folder / "ours.json").write_text(json.dumps(amended))
    (folder / "plain.json").write_text(json.dumps(config))
    (folder / "twice.json").write_text('{"org/a": [], "org/a": []}')  # It spoils no other.
    (airflow := tmp_path / "airflow").mkdir()
    (airflow / "airflow.db").write_bytes(embedded.empty_database().read_bytes())
    monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(folder.parent))
    monkeypatch.setenv("AIRFLOW_HOME", str(airflow))
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(ROOT / "dags"))
    monkeypatch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "False")

    dag_file = ROOT / "dags/neuron_cache.py"
    log, errors = project.spawn(sys.executable, "-c", SCHEDULED, dag_file, "{}").communicate()
    assert "task " in log, errors
    assert "dags: neuron_cache_ours neuron_cache_plain\n" in log
    assert "schedule: 0 2 * * *\nqueues: trn1\n" in log
    assert trial_tasks(log) == {
        "org/broken b2-s512-tp2": "failed",
        "org/good b1-s512-tp2": "success",
    }
    reports = dict(re.findall(r"^task ours_org--(\w+)\.report: (\w+)$", log, re.M))
    assert reports == {"gated": "failed", "broken": "failed", "good": "success"}
    (run,) = runs_of(Store(), "ours.org--good")
    assert run.outcome().decision == "proposed"

    chosen = json.dumps({"model": "org/broken"})
    log, errors = project.spawn(sys.executable, "-c", SCHEDULED, dag_file, chosen).communicate()
    assert trial_tasks(log) == {"org/broken b2-s512-tp2": "failed"}, errors
    assert "task ours_org--good.report: skipped" in log


@pytest.mark.usefixtures("trainium")
def test_trainium_and_another_backend_compete_on_cost(project, hub):
    """At the same speed, the cheaper replica wins: two cores of 32, against a whole machine."""
    push_model(hub, project, "org/model")
    rival = project.space("--slots=4", queue="gpu", usd_per_hour=10)
    trainium = {"backend": "neuron", "hardware": "trn1.32xlarge", "options": entry(4)}
    project.write(rival, trainium, model="org/model", goal={"objective": "cost"})
    sweep = project.cli_json("run", "chat.yaml")
    assert sweep["winner"]["options"] == entry(4)
    prices = [
        m["usd_per_million_tokens"] * m["output_tokens_per_s"] * 3600 / 1e6
        for trial in sweep["trials"]
        for m in trial["measurements"]
    ]
    assert sorted(prices) == pytest.approx([21.5 / 16, 10])
