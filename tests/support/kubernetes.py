"""Kubernetes's real API server on loopback, alone or with its controllers and its scheduler."""

import contextlib
import itertools
import json
import secrets
import subprocess

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from enginesweep.backends import conda
from enginesweep.host.processes.ports import free_port
from standins.kubelet import Kubelet
from support.project import ROOT, wait_until

_CONTROLLERS = "deployment,replicaset,job,serviceaccount,garbagecollector,ttl-after-finished"


def _private_key():
    return rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def _start(stack, arguments, folder):
    with (folder / "log").open("ab") as log:
        process = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


@contextlib.contextmanager
def api_server(folder):
    """Yields a client that may do anything."""
    token, port = secrets.token_hex(), free_port()
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "key").write_bytes(_private_key())
    etcd = [conda.installed("etcd", "etcd") / "etcd", f"--initial-cluster=default={peers}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    server = [
        conda.installed("kubernetes-server", "kubernetes-server") / "kube-apiserver",
        *(f"--etcd-servers={store}", f"--secure-port={port}", "--cert-dir=certificates"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        *("--token-auth-file=tokens", "--authorization-mode=RBAC"),
        *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
        "--service-account-issuer=https://127.0.0.1",
    ]
    with contextlib.ExitStack() as stack:
        processes = [_start(stack, arguments, folder) for arguments in (etcd, server)]
        client = httpx.Client(
            base_url=f"https://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            verify=False,  # It signs its own certificate as it starts.
            trust_env=False,
            timeout=60,
        )

        def is_ready():
            assert all(one.poll() is None for one in processes), (folder / "log").read_text()
            with contextlib.suppress(httpx.TransportError):
                return client.get("/api/v1/namespaces/default").is_success

        with client:
            wait_until(is_ready)
            yield client


class Cluster:
    """A control plane, and the stand-in that is the kubelet of all its nodes."""

    def __init__(self, api, folder):
        self.api, self.folder, self._numbers = api, folder, itertools.count(1)
        self.kubelet = Kubelet(api, folder / "pods")
        self.bin = conda.installed("kubernetes-client", "kubernetes-client")
        self.admin = self._kubeconfig("admin", api.headers["Authorization"].split()[1])

    def _kubeconfig(self, name, token):
        authority = str(self.folder / "certificates/apiserver.crt")
        server = {"server": str(self.api.base_url).rstrip("/"), "certificate-authority": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "prod", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "prod",
        }
        (file := self.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return file

    def kubectl(self, *arguments, text=None):
        own = [f"--kubeconfig={self.admin}", f"--cache-dir={self.folder / 'cache'}"]
        command = [self.bin / "kubectl", *own, *arguments]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def add_namespace(self, name=None):
        name = name or f"tuning-{next(self._numbers)}"
        self.api.post("/api/v1/namespaces", json={"metadata": {"name": name}}).raise_for_status()
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        wait_until(lambda: self.api.get(account).is_success)
        return name

    def kubeconfig_of(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token = self.api.post(path, json={"spec": {}}).json()["status"]["token"]
        return self._kubeconfig(namespace, token)

    def worker_in(self, namespace):
        """Returns a kubeconfig that has the shipped role in the namespace, and no other right."""
        self.kubectl("apply", "-n", namespace, "-f", ROOT / "include/kubernetes/rbac.yaml")
        return self.kubeconfig_of(namespace, "enginesweep")

    def listed(self, namespace, kind):
        root = "/apis/batch/v1" if kind == "jobs" else "/api/v1"
        return self.api.get(f"{root}/namespaces/{namespace}/{kind}").json()["items"]


@contextlib.contextmanager
def control_plane(folder):
    programs = conda.installed("kubernetes-server", "kubernetes-server")
    with api_server(folder) as api, contextlib.ExitStack() as stack:
        cluster = Cluster(api, folder)
        flags = [f"--kubeconfig={cluster.admin}", "--secure-port=0", "--leader-elect=false"]
        manager = [programs / "kube-controller-manager", f"--controllers={_CONTROLLERS}"]
        for arguments in (manager, [programs / "kube-scheduler"]):
            _start(stack, [*arguments, *flags], folder)
        cluster.kubelet.start()
        stack.callback(cluster.kubelet.stop)
        cluster.kubelet.add_node("plain")
        yield cluster
