"""What the launcher makes of a cluster that is the wrong one, or that answers with an error."""

import http.server
import json
import threading

import pytest

from enginesweep.core.config.kubernetes import Kubernetes
from enginesweep.core.errors import BadInput, Unavailable

POD = {"metadata": {"uid": "1", "namespace": "tuning"}}


@pytest.fixture
def connect(monkeypatch):
    from enginesweep.airflow.launchers.kubernetes.cluster import Cluster

    def connect(extra, **keys):
        connection = {"conn_type": "kubernetes", "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_RENTED", json.dumps(connection))
        return Cluster(Kubernetes(image="worker", kubernetes_conn_id="rented", **keys))

    return connect


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, message = self.server.answer
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"kind": "Status", "message": message}).encode())


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "message", "error"),
    [
        (403, 'forbidden: User "worker" cannot get resource', BadInput),
        (403, 'forbidden: User "system:anonymous" cannot get resource', Unavailable),
        (500, "etcdserver: request timed out", Unavailable),
    ],
)
def test_only_a_refusal_that_will_last_gives_a_job_up(connect, server, status, message, error):
    server.answer = status, message
    config = {
        "clusters": [
            {"name": "a", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
        ],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
    }
    cluster = connect({"kube_config": json.dumps(config)}, context="a")
    for request in (lambda: cluster.job("tuning", "trial"), lambda: cluster.warnings(POD)):
        with pytest.raises(error, match=message):
            request()


def test_a_worker_in_a_pod_does_not_take_its_own_cluster_for_the_named_one(connect, monkeypatch):
    monkeypatch.setattr("kubernetes.config.load_incluster_config", lambda **_: None)
    assert connect({}).default_namespace == "default"
    with pytest.raises(BadInput, match="not the context 'gpus'"):
        connect({}, context="gpus")
