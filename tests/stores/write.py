"""Writes the fixture for a new format version: `pytest tests/stores/write.py`, in this order.

The product writes every record. Its figures come from stand-ins, and mean nothing. Prometheus is
real, and the past that it holds is made up.
"""

import json
import shutil
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

from enginesweep.backends.neuron import hub_cache
from enginesweep.core.records.base import FORMAT_VERSION, now
from enginesweep.host import settings
from enginesweep.models import known_shapes
from enginesweep.steps.plan.task import resume_or_start
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote import watch
from enginesweep.steps.promote.follow_up import follow_up, news
from enginesweep.steps.publish import ngc_upload
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from standins import neuron_ls, ngc, optimum_cli
from standins.forges import TOKEN, Forge
from standins.sagemaker import SageMaker
from support import stored, traces
from support.neuron import QUICK, TINY, entry, push_model
from support.project import ROOT, Project
from support.prometheus import prometheus, write_past
from support.tensorrt import cloud, write

pytest_plugins = ["support.tensorrt_worker"]

_POLL = """
from pathlib import Path
from enginesweep.formats import sweep_file
from enginesweep.steps.upkeep.poll_releases import Poll
from enginesweep.store.objects import Store
print(len(Poll(Store()).look(sweep_file.load(Path("chat.yaml")))))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("release")


@pytest.fixture(scope="module")
def addresses():
    """Those of the servers that records name. Another program may have such a port later."""
    return []


@pytest.fixture(scope="module")
def metrics(addresses):
    with prometheus() as address:
        addresses.append(address)
        yield address


@pytest.fixture(autouse=True)
def _one_home(_isolated, folder, monkeypatch):
    monkeypatch.setenv("ENGINESWEEP_HOME", str(folder / "home"))


def test_nights_of_a_deployment(folder, hub, model_folder, tmp_path, monkeypatch):
    (folder / "project").mkdir()
    project = Project(folder / "project", model_folder, monkeypatch)
    stored.install_programs(tmp_path / "bin", monkeypatch)
    files = {file.name: file.read_text() for file in model_folder.iterdir()}
    hub.push(stored.MODEL, files | {"model.safetensors": "weights"})
    (project.folder / "own.txt").write_text("the abc\nthe bcd\n")
    (project.folder / "values.yaml").write_bytes(b"# By hand.\r\nengine:\r\n  size: 0\r\n")

    def write_sweep(sizes):
        space = {
            "backend": "command",
            "version": ["echo", "1.0"],
            "build": ["scripted-builder", "{engine_dir}", "{size}", "builds.txt"],
            "serve": ["scripted-server", "--port={port}", "--tpot-ms={size}", "--talks=well"],
            "options": {"size": sizes},
        }
        server = {"kind": "file", "path": "values.yaml", "set": {"engine.size": "{size}"}}
        project.write(
            space,
            model=stored.MODEL,
            workload={"input_tokens": None, "prompts": "own.txt"},
            quality={},
            search={"strategy": "grid", "max_trials": 8},
            promote={"servers": [server]},
            on_release={"new_repos": ["acme/chat-*"]},
        )

    def night(sizes):
        write_sweep(sizes)
        assert project.cli_json("run", "chat.yaml")["decision"] == "proposed"

    def poll():
        return int(project.spawn(sys.executable, "-c", _POLL).communicate()[0])

    night([40])
    project.cli("promote", "chat")
    night([40, 20, 60, -1])
    project.cli("promote", "chat")
    project.cli("rollback", "chat")
    project.cli("unhold", "chat")
    project.cli("freeze", "--reason", "a holiday")
    night([40, 20, 60, -1])
    project.cli("unfreeze")
    promote_task.refuse(promote_task.last_finished(Store(), "chat")[0], "admin")
    project.cli("prune", "--quota", "0", status=1)  # What is live stays.
    night([40, 5])
    project.cli("promote", "chat")
    assert poll() == 0
    hub.push("acme/chat-2", files | {"model.safetensors": "better weights"})
    assert poll() == 1


def test_a_reference_that_fails(project):
    space = project.by_speed([-1, 5], "--talks=well", reference={"tpot": -1})
    space["baseline"] = {"tpot": 5}
    project.write(space, name="no-reference", quality={})
    assert project.sweep().trial(1).status == "ok"


def test_tensorrt(project, llama, trtllm, tmp_path, monkeypatch):
    ngc.Registry(tmp_path / "ngc", monkeypatch)
    project.file = project.folder / "tensorrt.yaml"
    output = {"target": "acme/engines:v1", "nvapi_token": ngc.KEY}
    write(project, cloud(llama, benchmark={"run_summarize_py": True}, build_output=output))
    assert ngc_upload.deliver(project.sweep())


def test_neuron(project, hub, tmp_path, monkeypatch):
    optimum_cli.Environment(tmp_path / "optimum", monkeypatch).set(instance="trn1.32xlarge")
    neuron_ls.install(tmp_path / "machine", monkeypatch, "trn1.32xlarge")
    push_model(hub, project, TINY)
    (project.folder / "cache.json").write_text(json.dumps({TINY: [entry()]}))
    (project.folder / "neuron.yaml").write_text(json.dumps({"from": "cache.json", **QUICK}))
    assert project.cli_json("run", "neuron.yaml")["winner"]


def test_an_endpoint_and_a_copy_of_its_engine(project, folder, aws, tmp_path, monkeypatch):
    monkeypatch.delenv("ENGINESWEEP_STORE")
    SageMaker(aws, monkeypatch, "ml.trn1.32xlarge")
    optimum_cli.Environment(tmp_path / "optimum", monkeypatch).set(instance="trn1.32xlarge")
    neuron_ls.install(tmp_path / "machine", monkeypatch, "trn1.32xlarge")
    monkeypatch.setattr(hub_cache, "has", lambda *_: False)
    model = shutil.copytree(project.model, project.folder / "model")
    config = known_shapes.config_of(known_shapes.entry_for(TINY)) | {"vocab_size": 600}
    (model / "config.json").write_text(json.dumps(config))
    (model / "model.safetensors").write_text("weights")
    own = folder / "home/servers"
    endpoint = {"endpoint": "chat", "model_data": "s3://sweeps/engines", "poll_s": 0.01}
    servers = [
        {"kind": "neuron-vllm", "path": str(own / "vllm.env"), "engines": str(own / "engines")},
        {"kind": "sagemaker", "image": "vllm:{optimum_neuron_version}", **endpoint},
    ]
    space = {"backend": "neuron", "hardware": "trn1.32xlarge", "options": entry(4)}
    project.write(space, name="hosted", model="./model", promote={"servers": servers}).sweep()
    promote_task.apply_latest(Store(), "hosted")


def test_nights_of_a_search(project, monkeypatch):
    """It cuts a trial short, takes over rounds, has its proposal withdrawn, and gets slower."""
    (config := project.folder / "values.yaml").write_text("tag: live\n")
    monkeypatch.setattr(project, "start", lambda: resume_or_start(Store(), project.request()))

    def night(version, **speeds):
        (project.folder / "speeds").write_text(json.dumps(speeds))
        flags = ("--tag={tag}", "--tpot-file", "speeds")
        own = {"baseline": {"tag": "live"}, "priority": [{"tag": "fast"}]}
        return project.write(
            project.space(*flags, options={"tag": list(speeds)}, version=["echo", version], **own),
            name="search",
            workload={"concurrency": [1, 2, 4], "requests": 4},
            search={"strategy": "random"},
            promote={"servers": [{"kind": "file", "path": "values.yaml", "set": {"tag": "{tag}"}}]},
        ).sweep()

    assert night("1.0", live=10, fast=4, slow=40).trial(3).cut_short
    assert (again := night("1.0", live=10, fast=4, slow=40)).selection().earlier
    config.write_text("tag: edited\n")
    assert promote_task.withdraw_if_edited(again)
    assert night("2.0", live=30).outcome().regression


def test_traffic(project, metrics):
    trace = [{"timestamp": 50 * n, "input_length": 40, "output_length": 3} for n in range(24)]
    run = traces.write(project, trace, name="trace", workload={"time_unit": "ms"}).sweep()
    assert run.trial(1).measurements
    figures = {"input_tokens": 40, "output_tokens": 3, "request_rate": 20}
    source = {"url": metrics, "queries": {name: f"vector({n})" for name, n in figures.items()}}
    workload = traces.NO_KEYS | {"prometheus": source, "requests": 8}
    run = project.write(traces.space(project), name="production", workload=workload).sweep()
    assert run.trial(1).measurements


def served(instance, start_s, end_s, ttft_s):
    """The counters of a replica that takes five requests a second."""
    ttft, times = "vllm:time_to_first_token_seconds", range(start_s, end_s, 5)
    each = {f"{ttft}_count": 1, f"{ttft}_sum": ttft_s, "vllm:prompt_tokens_total": 500}
    labels = {"model_name": "chat", "instance": instance}
    return [
        (name, labels, [(at_s, 5 * (at_s - start_s) * grown) for at_s in times])
        for name, grown in each.items()
    ]


def test_a_pull_request_that_the_watch_reverts(project, metrics, addresses, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_LOGIN", TOKEN)
    ledger = Ledger(Store(), "reviewed")
    with Forge("github", tmp_path / "forge", {"values.yaml": "tpot: 20\n"}) as forge:
        addresses.append(forge.site)
        promote = {
            "mode": "pull_request",
            "git": {"url": forge.url, "forge": "github", "token_env": "FORGE_LOGIN"},
            "servers": [{"kind": "file", "path": "values.yaml", "set": {"tpot": "{tpot}"}}],
            "watch": {"prometheus": metrics, "selector": 'model_name="chat"', "minutes": 10},
        }
        space = project.by_speed([20, 4], baseline={"tpot": 20})
        project.write(space, name="reviewed", promote=promote).sweep()
        forge.squash(forge.pulls[0])
        at_s = int(time.time())
        write_past(metrics, served("old", at_s - 1800, at_s, 0.1))
        write_past(metrics, served("new", at_s + 30, at_s + 900, 0.3))
        monkeypatch.setattr(watch, "now", lambda: now() + timedelta(minutes=14))
        assert (follow_up(ledger), ledger.verdict(1).result) == ([], "worse")
        forge.squash(forge.pulls[1])
        assert (follow_up(ledger), ledger.champion()) == ([], None)
    for one in news(ledger):
        one.mark_told()


def test_pack(project, folder, addresses, tmp_path_factory, request):
    assert not request.session.testsfailed
    (folder / "shown").mkdir()
    for command in stored.SHOWN:
        (folder / f"shown/{command}.json").write_text(stored.shown(project, command))
    others = {
        tmp_path_factory.getbasetemp(): "/srv/inputs",
        settings.cache(): "/srv/cache",
        sys.prefix: "/srv/venv",
        ROOT: "/srv/checkout",
        Path.home(): "/srv/user",
        **dict.fromkeys(addresses, "http://127.0.0.1:9"),
    }
    parts = ("home/store", "home/servers", "project", "shown")
    stored.pack(folder, parts, ROOT / f"tests/stores/format-{FORMAT_VERSION}.tar.gz", others)
