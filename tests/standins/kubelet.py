"""A kubelet that runs the pods of its nodes as processes, and reports as the real one does.

It refuses what the real one would: an image that it cannot pull, a missing Secret, a command that
the image lacks. It keeps to a pod's memory limit, deadline and grace period. Containers see the
host's files and network, so a container's port is a free one, which it finds in `PORT`.
"""

import base64
import contextlib
import re
import subprocess
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

import httpx
import psutil

from enginesweep.host.processes.ports import free_port

_UNITS = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_PATCH = {"Content-Type": "application/strategic-merge-patch+json"}


@dataclass(frozen=True)
class Image:
    env: dict
    entrypoint: list = field(default_factory=list)


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def expand(text, env):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)


class Container:
    def __init__(self, pod, spec):
        self.pod, self.spec, self.process, self.port = pod, spec, None, free_port()
        self.state, self.reason = {"waiting": {"reason": "ContainerCreating"}}, None
        self.folder = pod.kubelet.folder / pod.uid / spec["name"]
        self.folder.mkdir(parents=True)
        self.failures = 0

    def _wait(self, reason, message):
        self.state = {"waiting": {"reason": reason, "message": message}}

    def _fail(self, reason, message, error):
        self._wait(reason, message)
        self.failures += 1
        if self.failures <= 5:  # The real one limits its events too.
            self.pod.warn("Failed", f"Error: {error}")

    def _start(self):
        name = self.spec["image"]
        if (image := self.pod.kubelet.images.get(name)) is None:
            if self.state["waiting"]["reason"] != "ErrImagePull" and self.failures < 3:
                missing = f'failed to resolve reference "{name}": not found'
                return self._fail("ErrImagePull", missing, "ErrImagePull")
            return self._wait("ImagePullBackOff", f'Back-off pulling image "{name}"')
        env = image.env | {"PORT": str(self.port), "HOME": str(self.folder)}
        env["ENGINESWEEP_RUNTIME"] = str(self.folder / "run")  # Its own /tmp.
        for variable in self.spec.get("env", ()):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                secret = self.pod.kubelet.api.get(f"{self.pod.root}/secrets/{source['name']}")
                if not secret.is_success:
                    missing = f'secret "{source["name"]}" not found'
                    return self._fail("CreateContainerConfigError", missing, missing)
                value = base64.b64decode(secret.json()["data"][source["key"]]).decode()
            else:
                value = expand(variable.get("value", ""), env)
            env[variable["name"]] = value
        words = [*self.spec.get("command", image.entrypoint), *self.spec.get("args", ())]
        try:
            with (self.folder / "log").open("wb") as log:
                self.process = psutil.Popen(
                    [expand(word, env) for word in words],
                    env=env,
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        except FileNotFoundError:
            missing = f'exec: "{words[0]}": executable file not found in $PATH'
            return self._end(128, "StartError", missing)
        self.state = {"running": {"startedAt": now()}}
        return None

    def _end(self, code, reason, message=None):
        ended = {"exitCode": code, "reason": reason, "finishedAt": now(), "message": message}
        self.state = {"terminated": ended}

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "running" in self.state:
                return [self.process, *self.process.children(recursive=True)]
        return []

    def kill(self, reason=None):
        self.reason = reason
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _is_over_its_memory(self):
        limit = self.spec.get("resources", {}).get("limits", {}).get("memory")
        with contextlib.suppress(psutil.NoSuchProcess):
            used = sum(process.memory_info().rss for process in self.family()) if limit else 0
            return limit and used > int(limit[:-2]) * _UNITS[limit[-2:]]

    def sync(self, may_start):
        if "waiting" in self.state and may_start and self.process is None:
            self._start()
        elif "running" in self.state and (code := self.process.poll()) is not None:
            code = 128 - code if code < 0 else code
            if may_start and self.pod.spec["restartPolicy"] == "Always":
                return self._wait("CrashLoopBackOff", "back-off 5m0s restarting failed container")
            with_log = code and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError"
            message = (self.folder / "log").read_text()[-2048:] if with_log else None
            self._end(code, self.reason or ("Error" if code else "Completed"), message)
        elif self._is_over_its_memory():
            self.kill("OOMKilled")
        return None

    def _is_ready(self):
        if "running" not in self.state or not (probe := self.spec.get("readinessProbe")):
            return "running" in self.state
        with contextlib.suppress(httpx.TransportError):
            address = f"http://127.0.0.1:{self.port}{probe['httpGet']['path']}"
            return self.pod.kubelet.prober.get(address).is_success
        return False

    def status(self):
        own = {key: self.spec[key] for key in ("name", "image")}
        return own | {
            "imageID": "",
            "restartCount": 0,
            "ready": self._is_ready(),
            "state": self.state,
        }


class Pod:
    def __init__(self, kubelet, pod):
        self.kubelet, self.spec, self.uid = kubelet, pod["spec"], pod["metadata"]["uid"]
        self.root = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        self.path = f"{self.root}/pods/{pod['metadata']['name']}"
        assert not self.spec.get("initContainers"), "this kubelet runs no init containers"
        self.containers = [Container(self, spec) for spec in self.spec["containers"]]
        self.start_time, self.started_s, self.kill_at_s = now(), time.monotonic(), None
        self.failure, self.conditions, self.reported = {}, [], None

    def warn(self, reason, message):
        subject = {"kind": "Pod", "uid": self.uid, "namespace": self.root.rpartition("/")[2]}
        event = {"metadata": {"generateName": "pod-"}, "involvedObject": subject, "count": 1}
        event |= {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": now()}
        self.kubelet.api.post(f"{self.root}/events", json=event).raise_for_status()

    def stop(self, grace_s):
        if self.kill_at_s is None:
            self.kill_at_s = time.monotonic() + grace_s
            for container in self.containers:
                for process in container.family()[:1]:
                    process.terminate()

    def evict(self, message):
        """As under pressure on the node. The pod stays, for its status to be read."""
        disruption = {"type": "DisruptionTarget", "status": "True", "message": message}
        self.conditions = [disruption | {"reason": "TerminationByKubelet"}]
        self.failure = {"reason": "Evicted", "message": message}
        self.stop(0)

    def _phase(self):
        states = [container.state for container in self.containers]
        if any("running" in state for state in states):
            return "Running"
        if self.kill_at_s is None and any("waiting" in state for state in states):
            return "Running" if all(one.process for one in self.containers) else "Pending"
        is_clean = all(state.get("terminated", {}).get("exitCode") == 0 for state in states)
        return "Succeeded" if is_clean and not self.failure else "Failed"

    def sync(self, metadata):
        is_over = self.reported and self.reported["phase"] in ("Succeeded", "Failed")
        if metadata.get("deletionTimestamp"):
            self.stop(metadata["deletionGracePeriodSeconds"])
            if is_over and metadata["deletionGracePeriodSeconds"]:
                self.kubelet.api.delete(self.path, params={"gracePeriodSeconds": 0})
        if is_over:
            return
        if time.monotonic() - self.started_s > self.spec.get("activeDeadlineSeconds", 1e9):
            message = "Pod was active on the node longer than the specified deadline"
            self.failure = {"reason": "DeadlineExceeded", "message": message}
            self.stop(self.spec["terminationGracePeriodSeconds"])
        for container in self.containers:
            if self.kill_at_s is not None and time.monotonic() >= self.kill_at_s:
                container.kill()
            container.sync(may_start=self.kill_at_s is None)
        statuses, phase = [container.status() for container in self.containers], self._phase()
        ready = {"type": "Ready", "status": str(all(one["ready"] for one in statuses))}
        status = {"phase": phase, "startTime": self.start_time, "containerStatuses": statuses}
        status |= {"conditions": [ready]}
        if phase == "Failed":  # Only once its containers have ended.
            status |= self.failure | {"conditions": [ready, *self.conditions]}
        if status != self.reported:
            body = {"status": status}
            answer = self.kubelet.api.patch(f"{self.path}/status", json=body, headers=_PATCH)
            assert answer.is_success or answer.status_code == 404, answer.text
            self.reported = status


class Kubelet(threading.Thread):
    def __init__(self, api, folder):
        super().__init__(daemon=True)
        self.api, self.folder, self.images, self.pods = api, folder, {}, {}
        self.prober, self._stopped = httpx.Client(trust_env=False), threading.Event()

    def add_node(self, name, labels=None, devices=None, taints=()):
        metadata = {"name": name, "labels": labels or {}}
        self.api.post("/api/v1/nodes", json={"metadata": metadata}).raise_for_status()
        room = {"cpu": "64", "memory": "512Gi", "pods": "110"} | (devices or {})
        ready = {"type": "Ready", "status": "True"}
        status = {"status": {"capacity": room, "allocatable": room, "conditions": [ready]}}
        # The node's controller, which does not run here, would lift the taint `not-ready`.
        spec = {"spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]}}
        for path, body in (("/status", status), ("", spec)):
            self.api.patch(
                f"/api/v1/nodes/{name}{path}", json=body, headers=_PATCH
            ).raise_for_status()

    def running(self):
        pods = list(self.pods.values())
        return [pod for pod in pods if any("running" in one.state for one in pod.containers)]

    def run(self):
        try:
            while not self._stopped.wait(0.2):
                bound = self.api.get("/api/v1/pods", params={"fieldSelector": "spec.nodeName!="})
                listed = {pod["metadata"]["uid"]: pod for pod in bound.json()["items"]}
                for uid in listed.keys() - self.pods.keys():
                    self.pods[uid] = Pod(self, listed[uid])
                gone = {"deletionTimestamp": now(), "deletionGracePeriodSeconds": 0}
                for uid, pod in list(self.pods.items()):
                    pod.sync(listed[uid]["metadata"] if uid in listed else gone)
        finally:
            for pod in self.pods.values():
                for container in pod.containers:
                    container.kill()

    def stop(self):
        assert self.is_alive(), "the kubelet has died"
        self._stopped.set()
        self.join()
        self.prober.close()
