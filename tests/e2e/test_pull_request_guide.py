"""The guide to nightly pull requests, with the command, the DAGs, Gitea and MLflow."""

import json
import shutil
import sys

import pytest
import yaml
from mlflow import MlflowClient

from enginesweep.airflow import embedded
from enginesweep.host import settings
from standins import vllm
from standins.webhook import Webhook
from support import pages, sglang
from support.gitea import Repo, gitea
from support.project import ROOT, WORKLOAD

pytestmark = pytest.mark.services
PATH = "clusters/prod/chat.yaml"
FOLLOW_UP = """
import runpy, sys
dag = runpy.run_path(sys.argv[1])["dag"]
print(dag.schedule, dag.test().state)
"""


@pytest.fixture
def server(monkeypatch):
    with gitea() as (client, token), Webhook() as webhook:
        monkeypatch.setenv("FORGE_TOKEN", token)
        monkeypatch.setenv("ENGINESWEEP_WEBHOOK_URL", webhook.url)
        yield client, token, webhook
        webhook.shutdown()


def test_the_guide(project, server, tmp_path, monkeypatch):
    client, token, webhook = server
    vllm.install(tmp_path / "bin", monkeypatch)
    model = sglang.write_model(tmp_path / "model")
    deployed = pages.example("nightly-pull-requests.md", "kind: Deployment")
    deployed = deployed.replace("Qwen/Qwen3-8B", str(model))
    repo = Repo(client, {PATH: deployed})
    (project.folder / "clone.yaml").write_text(deployed)
    monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(project.folder))
    (project.folder / "sweeps").mkdir()
    project.cli("new", "chat", "--from", "clone.yaml", "--hardware", "g6e.xlarge")

    file = project.folder / "sweeps/chat.yaml"
    sweep = yaml.safe_load(file.read_text())
    sweep |= yaml.safe_load(pages.example("nightly-pull-requests.md", "mode: pull_request"))
    sweep["promote"]["git"] |= {"url": repo.url, "forge": "gitea"}
    del sweep["promote"]["watch"]  # It has tests of its own.
    sweep["spaces"][0] |= {
        "hardware": "local",
        "usd_per_hour": 2,
        "options": {"max_num_seqs": [1, 40]},
    }
    sweep["spaces"][0]["baseline"] = {"max_num_seqs": 1}
    file.write_text(json.dumps(sweep | {"workloads": [WORKLOAD], "quality": False}))

    ran = project.cli_json("run", "chat")
    request = repo.only_open()
    assert (ran["decision"], ran["pull_request"]) == ("proposed", request["html_url"])
    assert "USD a month, the same traffic" in request["body"]
    assert webhook.received[-1]["pull_request"] == request["html_url"]
    assert "enginesweep promote" not in webhook.received[-1]["text"]
    status = project.cli_json("status", "chat")
    assert (status["champion"], status["pull_request"]["state"]) == (None, "open")
    mlflow = MlflowClient(settings.tracking_uri())
    assert mlflow.search_registered_models() == []

    repo.merge(request)
    (home := tmp_path / "airflow").mkdir()
    shutil.copy(embedded.empty_database(), home / "airflow.db")
    with monkeypatch.context() as patch:
        for name, value in embedded.airflow_settings(home).items():
            patch.setenv(name, value)
        dag = project.spawn(sys.executable, "-c", FOLLOW_UP, ROOT / "dags/follow_up.py")
    output, errors = dag.communicate()
    assert output.splitlines()[-1] == "*/5 * * * * success", output + errors
    assert repo.read(PATH) == deployed.replace('"2"', '"40"')
    version = mlflow.get_model_version_by_alias("chat", "champion")
    assert version.tags["pull_request"] == request["html_url"]
    assert [notice["status"] for notice in webhook.received] == ["awaiting_approval", "promoted"]

    assert project.cli_json("rollback", "chat")["awaits_merge"]
    repo.merge(repo.only_open())
    followed = project.cli_json("follow", "chat")
    assert (followed["champion"], len(followed["held"]), repo.read(PATH)) == (None, 1, deployed)
    assert webhook.received[-1]["decision"] == "rolled_back"
    assert mlflow.get_registered_model("chat").aliases == {}
    files = (path for path in settings.home().rglob("*") if path.is_file())
    assert not any(token.encode() in path.read_bytes() for path in files)
