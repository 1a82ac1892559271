"""Trials as Jobs on a real control plane, with no rights but those of the shipped role."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import yaml

from enginesweep.host import settings
from enginesweep.store.objects import Store
from enginesweep.store.runs import runs_of
from standins.kubelet import Image
from support import pages
from support.jobs import job_of
from support.llama import write_checkpoint
from support.project import ROOT, alive, wait_until

pytestmark = pytest.mark.services

IMAGE = "registry.example.com/enginesweep-vllm:0.2.0"
SECRET = "hf_" + "notarealtoken" * 2
SLOT = """
import sys
from enginesweep.airflow import launchers
from enginesweep.airflow.launchers.kubernetes import status
from enginesweep.host.processes.cancel import cancel_on_signals
from enginesweep.steps import remote_job
from enginesweep.store import objects, runs

cancel_on_signals()
status._RETRIED_S = 1
run = runs.Run(objects.Store(), "chat", sys.argv[1])
for queue, slot in zip(sys.argv[2::2], map(int, sys.argv[3::2])):
    for last_try in (False, True):
        try:
            launcher = launchers.of_queue(run, queue, slot)
            remote_job.trial(run, launcher, queue, slot, last_try=last_try)
            break
        except remote_job.task.Unavailable as error:
            print(error, flush=True)
"""


@pytest.fixture
def namespace(cluster, tmp_path, monkeypatch):
    name = cluster.add_namespace()
    monkeypatch.setenv("KUBECONFIG", str(cluster.worker_in(name)))
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    kept = ("PYTHONPATH", "OMP_THREAD_LIMIT", "ENGINESWEEP_LLAMA_CPP")
    env = {key: os.environ[key] for key in kept if key in os.environ}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    cluster.kubelet.images[IMAGE] = Image(env | {"ENGINESWEEP_CACHE": str(settings.cache())})
    cluster.kubelet.images["bare"] = Image({"PATH": os.defpath})
    yield name
    jobs = f"/apis/batch/v1/namespaces/{name}/jobs"
    cluster.api.delete(jobs, params={"propagationPolicy": "Background"})
    wait_until(lambda: not cluster.listed(name, "pods"))


def section(project, namespace, container=None, spec=None, **keys):
    """A `kubernetes` section with a pod template of its own."""
    containers = [{"name": "main", "image": IMAGE} | (container or {})]
    file = project.folder / f"pod-{len(list(project.folder.glob('pod-*')))}.json"
    file.write_text(json.dumps({"spec": {"containers": containers} | (spec or {})}))
    return {"namespace": namespace, "pod_template": file.name} | keys


def slots(project, run, *pairs):
    """What the slots' Airflow tasks do, with one retry, in a process that can be signalled."""
    pairs = pairs or [(queue, 0) for queue in run.plan.sweep.queues]
    return project.spawn(sys.executable, "-c", SLOT, run.id, *(w for p in pairs for w in p))


def finish(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return output


@pytest.mark.llama
def test_a_sweep_of_llama_cpp_runs_its_trials_and_its_confirmation_as_jobs(
    cluster, namespace, project, monkeypatch
):
    write_checkpoint(project.folder / "tiny")
    (project.folder / "pod.yaml").write_text(pages.example("kubernetes.md", "kind: Pod"))
    cluster.kubectl("create", "-n", namespace, "serviceaccount", "trials")
    cluster.kubectl(
        "create", "-n", namespace, "secret", "generic", "hub", f"--from-literal=token={SECRET}"
    )
    extra = {"kube_config_path": os.environ["KUBECONFIG"], "namespace": namespace}
    monkeypatch.setenv(
        "AIRFLOW_CONN_RENTED", json.dumps({"conn_type": "kubernetes", "extra": extra})
    )
    monkeypatch.setenv("KUBECONFIG", str(project.folder / "none"))
    monkeypatch.setenv("HF_TOKEN", SECRET)
    jobs = {"pod_template": "pod.yaml", "kubernetes_conn_id": "rented"}
    # What is live is scripted to be so slow that llama.cpp beats it on any machine.
    live = project.by_speed([150], baseline={"tpot": 150}, kubernetes=jobs)
    options = {"quantization": "Q8_0", "threads": 1, "parallel": 2}
    project.write(
        live,
        {"backend": "llama-cpp", "options": options, "kubernetes": jobs},
        model="tiny",
        workload={"requests": 4},
        promote={"mode": "apply", "max_rounds": 3},
    )
    sweep = project.cli_json("run", "chat.yaml")

    assert [trial["status"] for trial in sweep["trials"]] == ["ok", "ok"]
    (run,) = runs_of(Store(), "chat")
    assert (run.trial(2).toolchain.name, run.trial(2).engine.size_bytes > 0) == ("llama.cpp", True)
    assert len(run.repeats()) >= 2
    found = cluster.listed(namespace, "jobs")
    steps = [job["spec"]["template"]["spec"]["containers"][0]["command"][2] for job in found]
    assert sorted(steps) == ["confirm", "trial", "trial"]
    assert [job["status"]["succeeded"] for job in found] == [1, 1, 1]
    assert SECRET not in json.dumps(found) + json.dumps(sweep)
    log = (settings.home() / f"logs/chat/{run.id}.log").read_text()
    assert "DAG sweep_chat: success" in log
    assert SECRET not in log


def test_a_retry_attaches_to_the_job_and_cancelling_deletes_it(cluster, namespace, project):
    (hang := project.folder / "hang").write_text("")
    run = project.write(
        project.space("--hang-while", hang, kubernetes=section(project, namespace))
    ).start()
    first = slots(project, run)
    wait_until(project.is_hanging)
    first.kill()
    first.wait()
    run.store.delete_folder(run.key("jobs"))  # As if it had died before it stored the job's id.

    second = slots(project, run)
    wait_until(lambda: run.store.entries(run.key("jobs")))
    assert (len(cluster.listed(namespace, "jobs")), len(project.servers())) == (1, 1)
    second.send_signal(signal.SIGTERM)
    assert second.wait(60) == 143
    wait_until(lambda: not cluster.listed(namespace, "jobs"))
    assert (cluster.listed(namespace, "pods"), alive(project.pids())) == ([], [])
    assert (run.trials(), run.stops()) == ([], [])


def test_an_evicted_job_is_tried_again_and_at_last_is_a_result(cluster, namespace, project):
    (hang := project.folder / "hang").write_text("")
    run = project.write(
        project.space("--hang-while", hang, kubernetes=section(project, namespace))
    ).start()
    task = slots(project, run)
    wait_until(lambda: len(project.servers()) == 1)
    (pod,) = cluster.kubelet.running()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}  # As `kubectl drain` asks for it.
    eviction["metadata"] = {"name": pod.path.rpartition("/")[2]}
    cluster.api.post(f"{pod.path}/eviction", json=eviction).raise_for_status()

    wait_until(lambda: len(project.servers()) == 2)
    (pod,) = cluster.kubelet.running()
    pod.evict("The node was low on resource: memory.")
    assert "it was evicted" in finish(task)
    assert run.trial(1).failure.kind == "unavailable"
    assert "it was evicted: The node was low on resource: memory" in run.trial(1).reason
    assert (len(cluster.listed(namespace, "jobs")), alive(project.pids())) == (2, [])


def test_jobs_that_cannot_work_are_told_apart_tried_once_and_not_left(cluster, namespace, project):
    def space(container=None, spec=None, where=namespace, **keys):
        jobs = section(project, where, container, spec, **keys)
        return project.space("--never-listen", kubernetes=jobs)

    token = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    expected = {
        "its image cannot be pulled": space(image="typo"),
        'secret "hub" not found': space({"env": [token]}),
        'serviceaccount "nobody" not found': space({}, {"serviceAccountName": "nobody"}),
        "Use an image that has enginesweep": space(image="bare"),
        "it ran out of time (kubernetes.timeout_s)": space(timeout_s=1),
        'unknown field "spec.template.spec.nodeSelecter"': space({}, {"nodeSelecter": {}}),
        'cannot get resource "jobs"': space(where="default"),
        "Set AIRFLOW_CONN_RENTED": space(kubernetes_conn_id="rented"),
        "No Kubernetes cluster is set up": space(context="staging"),
    }
    run = project.write(*expected.values(), search={"strategy": "grid", "max_trials": 9}).start()
    assert "left no result" not in finish(slots(project, run))  # None was retried.
    for words, queue in zip(expected, run.plan.sweep.queues, strict=True):
        assert words in run.stop(queue).reason
    wait_until(lambda: len(cluster.listed(namespace, "jobs")) == 2)  # These ended by themselves.
    assert {pod["status"]["phase"] for pod in cluster.listed(namespace, "pods")} == {"Failed"}


def test_a_trial_killed_for_memory_fails_alone_but_no_node_ends_the_queue(
    cluster, namespace, project
):
    limited = {"resources": {"limits": {"memory": "16Mi"}}}
    small = section(project, namespace, limited, node_selector={}, devices=1)
    cluster.kubelet.add_node("small", devices={"nvidia.com/gpu": "1"})
    spaces = [
        project.by_speed([1, 2], hardware="L4", kubernetes=small),
        project.by_speed([1, 2], hardware="p5e.48xlarge", kubernetes=section(project, namespace)),
    ]
    run = project.write(*spaces, timeouts={"lease_s": 8}).start()
    starved, large = run.plan.sweep.queues
    finish(slots(project, run, (starved, 0), (large, 0), (large, 1)))
    killed, unplaced = run.trials()
    assert (killed.failure.kind, run.stop(starved)) == ("out_of_memory", None)
    assert "killed for memory (OOMKilled). Raise the pod's memory limit of 16Mi" in killed.reason
    assert unplaced.failure.kind == "unavailable"
    assert "within 8 s (timeouts.lease_s); unschedulable: 0/" in run.stop(large).reason
    wait_until(lambda: len(cluster.listed(namespace, "jobs")) == 1)


def test_the_scheduler_puts_each_job_on_the_node_that_has_its_hardware(cluster, namespace, project):
    gpu, chip, kind = "nvidia.com/gpu", "aws.amazon.com/neuron", "node.kubernetes.io/instance-type"
    nodes = {
        "g6e.12xlarge": ({kind: "g6e.12xlarge"}, gpu, 4),
        "A10G": ({kind: "g5.xlarge"}, gpu, 1),
        "H100": ({"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}, gpu, 1),
        "trn1.32xlarge": ({kind: "trn1.32xlarge"}, chip, 16),
        "Inferentia2": ({kind: "inf2.xlarge"}, chip, 1),
    }
    for name, (labels, resource, count) in nodes.items():
        cluster.kubelet.add_node(name.lower(), labels, {resource: str(count)}, [resource])
    jobs = {"namespace": namespace, "image": "absent"}
    run = project.write(*(project.space(hardware=name, kubernetes=jobs) for name in nodes)).start()
    for queue, (name, (_, resource, count)) in zip(
        run.plan.sweep.queues, nodes.items(), strict=True
    ):
        job, path = job_of(run, queue), f"/apis/batch/v1/namespaces/{namespace}/jobs"
        cluster.api.post(path, json=job, params={"fieldValidation": "Strict"}).raise_for_status()

        def bound(job_name=job["metadata"]["name"]):
            pods = (
                p
                for p in cluster.listed(namespace, "pods")
                if job_name in p["metadata"]["labels"].values()
            )
            return next((pod["spec"] for pod in pods if "nodeName" in pod["spec"]), None)

        spec = wait_until(bound)
        limits = spec["containers"][0]["resources"]["limits"]
        assert (spec["nodeName"], limits) == (name.lower(), {resource: str(count)})


def test_the_role_allows_nothing_but_what_the_launcher_asks_for():
    _, role, _ = yaml.safe_load_all((ROOT / "include/kubernetes/rbac.yaml").read_text())
    rights = {(v, r) for rule in role["rules"] for v in rule["verbs"] for r in rule["resources"]}
    jobs = {(verb, "jobs") for verb in ("create", "get", "delete")}
    assert rights == jobs | {("list", "pods"), ("list", "events")}
