"""The guide to a direct promotion, on a real control plane with the real kubectl."""

import os
import sys

import pytest
import yaml

from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from standins import vllm
from standins.kubelet import Image
from support import pages, sglang
from support.project import WORKLOAD, wait_until

pytestmark = pytest.mark.services

GUIDE = "kubectl-promotion.md"
# Production's GPU has less room than the trial's had.
SERVER = """
import http.server, os, sys
if int(sys.argv[sys.argv.index("--max-num-seqs") + 1]) > 4:
    sys.exit("CUDA out of memory")
open("health", "w").close()
address = ("127.0.0.1", int(os.environ["PORT"]))
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""


@pytest.fixture
def manifest(cluster, project, tmp_path, monkeypatch):
    """The guide's files, with its Deployment live and an account that has only its role."""
    project.model = sglang.write_model(tmp_path / "model")
    text = pages.example(GUIDE, "kind: Deployment").replace('"32"', '"1"')
    text = text.replace("HuggingFaceTB/SmolLM2-360M-Instruct", str(project.model))
    (folder := project.folder / "deploy").mkdir()
    (file := folder / "chat.yaml").write_text(text.replace("Seconds: 900", "Seconds: 12"))
    (folder / "rollout.sh").write_text(pages.example(GUIDE, "#!/bin/sh"))
    (folder / "rollout.sh").chmod(0o755)

    cluster.kubelet.images["vllm/vllm-openai:v0.32.0"] = Image({}, [sys.executable, "-c", SERVER])
    cluster.kubelet.add_node("serving", devices={"nvidia.com/gpu": "2"})
    cluster.add_namespace("serving")
    cluster.kubectl("apply", "-f", file, "-f", "-", text=pages.example(GUIDE, "kind: Role"))
    binding = ["rolebinding", "promote", "--role=promote-chat", "--serviceaccount=serving:default"]
    cluster.kubectl("create", "-n", "serving", *binding)
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_of("serving", "default")))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "kubectl"))
    monkeypatch.setenv("PATH", f"{cluster.bin}{os.pathsep}{os.environ['PATH']}")
    vllm.install(tmp_path / "bin", monkeypatch)
    yield file
    cluster.kubectl("delete", "-f", file, "--cascade=foreground")


def test_a_rollout_goes_live_and_one_that_fails_is_undone(cluster, project, manifest):
    def only_pod():
        """Waits until one ready pod is left, and returns its uid and its --max-num-seqs."""
        wait_until(lambda: len(cluster.listed("serving", "pods")) == 1)
        cluster.kubectl("wait", "-n", "serving", "--for=condition=Ready", "pod", "--all")
        (pod,) = cluster.listed("serving", "pods")
        return pod["metadata"]["uid"], pod["spec"]["containers"][0]["args"][-1]

    def propose(winner):
        sweep = yaml.safe_load(pages.example(GUIDE, "reload:"))
        space = {"backend": "vllm", "options": {"max_num_seqs": winner}}  # Unopposed, for speed.
        sweep |= {"model": str(project.model), "workloads": [WORKLOAD]}
        project.write(**sweep | {"spaces": [space]})
        assert project.sweep().outcome().decision == "proposed"

    before, first = manifest.read_bytes(), only_pod()
    propose(40)
    failed = project.cli("promote", "chat", status=1)
    assert 'deployment "chat" exceeded its progress deadline' in " ".join(failed.stderr.split())
    assert failed.stderr.count("exited with status") == 1  # The way back had no trouble.
    assert (manifest.read_bytes(), only_pod()) == (before, first)
    assert Ledger(Store(), "chat").champion() is None

    propose(4)
    project.cli("promote", "chat")
    assert (manifest.read_bytes(), only_pod()[1]) == (before.replace(b'"1"', b'"4"'), "4")
    project.cli("rollback", "chat")
    assert (manifest.read_bytes(), only_pod()[1]) == (before, "1")
