"""The Job that a space asks for. tests/kubernetes_cluster runs such Jobs."""

import importlib.metadata
import json
import re
import sys
from types import SimpleNamespace

import pytest
import yaml

from enginesweep.airflow import launchers
from enginesweep.airflow.launchers.kubernetes import manifest
from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import BadInput
from enginesweep.core.hardware import Device
from enginesweep.core.records.run import Pick
from enginesweep.formats import sweep_file
from enginesweep.steps import recipes, remote_job
from enginesweep.steps.doctor import spaces
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.reuse.validity import Worker
from support import pages, sglang
from support.jobs import job_of

GPU, CHIP, KIND = "nvidia.com/gpu", "aws.amazon.com/neuron", "node.kubernetes.io/instance-type"
TEMPLATED = {"pod_template": "pod.yaml"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def write_pod(project, *containers, metadata=None, **spec):
    containers = [{"name": "main", "image": "worker"} | own for own in containers or [{}]]
    pod = {"kind": "Pod", "metadata": metadata, "spec": {"containers": containers, **spec}}
    (project.folder / "pod.yaml").write_text(yaml.safe_dump(pod))


def pod_of(run, **keys):
    return job_of(run, **keys)["spec"]["template"]["spec"]


def limits_of(pod):
    return pod["containers"][0].get("resources", {}).get("limits")


def test_the_documented_sweep_asks_for_its_whole_machine(project, tmp_path):
    (project.folder / "pod.yaml").write_text(pages.example("kubernetes.md", "kind: Pod"))
    sweep = yaml.safe_load(pages.example("kubernetes.md", "spaces:"))
    model = str(sglang.write_model(tmp_path / "model"))
    pod = pod_of(project.write(**sweep | {"model": model}).start())
    assert (limits_of(pod), pod["nodeSelector"]) == ({GPU: "4"}, {KIND: "g6e.12xlarge"})
    assert pod["containers"][0]["resources"]["requests"] == {"cpu": "8", "memory": "64Gi", GPU: "4"}


@pytest.mark.parametrize(
    ("hardware", "keys", "limits", "labels"),
    [
        ("local", {}, None, None),
        ("local", {"devices": 2, "node_selector": {"pool": 1}}, {GPU: "2"}, {"pool": "1"}),
        ("inf2.24xlarge", {}, {CHIP: "6"}, {KIND: "inf2.24xlarge"}),
        ("trn2.48xlarge", {}, {CHIP: "16"}, {KIND: "trn2.48xlarge"}),
        (
            "trn1.2xlarge",
            {"device_resource": f"{CHIP}core"},
            {f"{CHIP}core": "2"},
            {KIND: "trn1.2xlarge"},
        ),
        ("p5.48xlarge", {"node_selector": {}}, {GPU: "8"}, None),
    ],
)
def test_the_hardware_decides_devices_and_node(project, hardware, keys, limits, labels):
    space = project.space(hardware=hardware, kubernetes={"image": "worker"} | keys)
    pod = pod_of(project.write(space).start())
    assert (limits_of(pod), pod.get("nodeSelector"), pod.get("affinity")) == (limits, labels, None)


def test_a_job_on_an_accelerator_asks_for_as_many_as_its_candidate_needs(project, tmp_path):
    project.model = sglang.write_model(tmp_path / "model")
    options = {"tensor_parallel_size": [1, 2], "max_num_seqs": list(range(1, 150))}
    space = {"backend": "vllm", "hardware": "H100", "options": options}
    run = project.write(space | {"kubernetes": {"image": "worker"}}).start()
    (queue,) = run.plan.sweep.queues
    assert limits_of(pod_of(run)) == {GPU: "2"}  # The Job will pick, and may pick any.
    small = pick_task.pick(run, queue, 0).candidate
    large = small.model_copy(update={"options": small.options | {"tensor_parallel_size": 2}})
    run.add_pick(Pick(number=2, queue=queue, slot=1, candidate=large))
    assert [limits_of(pod_of(run, slot=slot)) for slot in (0, 1)] == [{GPU: "1"}, {GPU: "2"}]


def test_the_template_is_kept_but_for_what_a_job_must_change(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_notarealtoken")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    zone = {"key": "zone", "operator": "In", "values": ["a"]}
    server = {"name": "enginesweep", "command": ["vllm"], "args": ["serve"], "livenessProbe": {}}
    server["resources"] = {"limits": {f"{CHIP}core": 1, "memory": "8Gi"}}
    server["env"] = [{"name": "AWS_REGION", "value": "us-east-2"}]
    write_pod(
        project,
        sidecar := {"name": "proxy", "image": "proxy", "args": ["run"]},
        server,
        metadata={"name": "chat", "labels": {"kueue.x-k8s.io/queue-name": "night"}},
        restartPolicy="Always",
        priorityClassName="low",
        affinity={
            "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}
        },
    )
    space = project.space(hardware="Trainium", kubernetes=TEMPLATED | {"image": "newer"})
    job = job_of(run := project.write(space).start())
    pod = job["spec"]["template"]["spec"]
    kept, main = pod["containers"]
    assert (kept, pod["priorityClassName"], pod["restartPolicy"]) == (sidecar, "low", "Never")
    assert (main["image"], main["command"]) == ("newer", ["enginesweep", "job"])
    assert not main.keys() & {"args", "livenessProbe"}
    assert main["resources"]["limits"] == {"memory": "8Gi", CHIP: "1"}
    env = {variable["name"]: variable["value"] for variable in main["env"]}
    assert (env["ENGINESWEEP_STORE"], env["AWS_REGION"]) == (run.store.location, "us-east-2")
    (term,) = pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    own, ours = term["matchExpressions"]
    assert (own, "trn1.2xlarge" in ours["values"], "inf2.xlarge" in ours["values"]) == (
        zone,
        True,
        False,
    )
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "night"
    assert secret not in json.dumps(job)


def test_any_name_gives_a_name_that_kubernetes_takes():
    names = [manifest.job_name(name) for name in ("A_b" * 50 + "1", "A_b" * 50 + "2", "a_-1")]
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,61}[a-z0-9]", name) for name in names)
    assert len(set(names)) == 3


@pytest.mark.parametrize(
    ("container", "message"),
    [
        ({"env": [{"name": "HF_TOKEN", "value": "hf_abc"}]}, r"pod.yaml:\d+: .*secretKeyRef"),
        ({"env": [{"name": "DOOR", "value": "hf_abc"}]}, "DOOR looks like a secret"),
        ({"env": [{"name": "PROXY", "value": "http://me:hf_abc@proxy"}]}, "PROXY looks like"),
        ({"env": {"A": "b"}}, r"containers\[0\].env: needs a list of mappings"),
        ({"image": None}, "has no image"),
    ],
)
def test_a_bad_template_is_refused_without_showing_a_secret(project, container, message):
    write_pod(project, container)
    with pytest.raises(BadInput, match=message) as refusal:
        sweep_file.load(project.write(project.space(kubernetes=TEMPLATED, api_key_env="DOOR")).file)
    assert "hf_abc" not in str(refusal.value)


@pytest.mark.parametrize("required", [[{"key": "a"}], {"nodeSelectorTerms": {"key": "a"}}])
def test_a_misshapen_node_affinity_is_refused(project, required):
    write_pod(project, affinity={"nodeAffinity": {REQUIRED: required}})
    with pytest.raises(BadInput, match=f"{REQUIRED}.*needs a"):
        sweep_file.load(project.write(project.space(hardware="H100", kubernetes=TEMPLATED)).file)


def test_what_only_leads_to_a_secret_is_allowed(project):
    values = {"HF_TOKEN_PATH": "/run/hub", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "A_TOKEN": "$(B)"}
    write_pod(project, {"env": (env := [{"name": k, "value": v} for k, v in values.items()])})
    run = project.write(project.space(kubernetes=TEMPLATED)).start()
    assert pod_of(run)["containers"][0]["env"][-3:] == env


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kubernetes": {}}, "needs an 'image' or a 'pod_template'"),
        ({"kubernetes": {"pod_template": "gone.yaml"}}, "pod_template: .*gone.yaml does not exist"),
        ({"kubernetes": {"pod_template": "chat.yaml"}}, "is no pod template"),
        ({"kubernetes": {"image": "a", "namespce": "b"}}, "Did you mean 'namespace'"),
        ({"kubernetes": {"image": "a", "namespace": "My_Team"}}, "is not allowed"),
        ({"kubernetes": {"image": "a", "hardware": "H100"}}, "is a key of the space"),
        ({"kubernetes": {"image": "a"}, "queue": "gpu"}, "is a queue of workers"),
        (
            {"kubernetes": {"image": "a"}, "batch": {"job_queue": "a", "job_definition": "b"}},
            "cannot stand beside 'batch'",
        ),
    ],
)
def test_a_bad_section_is_refused(project, keys, message):
    with pytest.raises(BadInput, match=message):
        sweep_file.load(project.write(project.space(**keys)).file)


def test_each_hardware_has_a_queue_of_its_own_which_a_new_tag_keeps(project):
    def queues(*spaces):
        return sweep_file.load(project.write(*spaces).file).sweep.queues

    old, new, other = (
        project.space(hardware=name, kubernetes={"image": f"host:5000/worker:{tag}"})
        for name, tag in (("H100", 1), ("H100", 2), ("L4", 1))
    )
    assert [queue[:-5] for queue in queues(old, other)] == ["k8s-H100", "k8s-L4"]
    assert queues(old) == queues(new)
    with pytest.raises(BadInput, match="a different 'kubernetes'"):
        queues(old | {"queue": "one"}, other | {"queue": "one"})


def test_a_template_in_the_config_folder_is_not_taken_for_a_sweep(tmp_path):
    (folder := tmp_path / "sweeps").mkdir()
    (folder / "pod.yaml").write_text(pages.example("kubernetes.md", "kind: Pod"))
    (folder / "pod.json").write_text(json.dumps({"kind": "Pod", "apiVersion": "v1"}, indent=2))
    (folder / "chat.yaml").write_text(pages.example("kubernetes.md", "spaces:") + '# {"spec": 1}')
    assert sweep_file.files_in(tmp_path) == [folder / "chat.yaml"]


def test_without_the_provider_the_run_says_what_to_install(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "enginesweep.airflow.launchers.kubernetes.cluster", None)
    run = project.write(project.space(kubernetes={"image": "worker"})).start()
    (queue,) = run.plan.sweep.queues
    remote_job.trial(run, launchers.of_queue(run, queue, 0), queue, 0, last_try=False)
    assert "Install enginesweep[kubernetes]" in run.stop(queue).reason


def test_without_the_provider_the_doctor_warns(project, monkeypatch):
    def warnings():
        spaces.check_sweep(file, set(), programs=None, found=(found := spaces.Findings([])))
        return [check.detail for check in found.checks if check.name == "kubernetes"]

    file = sweep_file.load(project.write(project.space(kubernetes={"image": "worker"})).file)
    assert warnings() == []
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [])
    assert "install enginesweep[kubernetes]" in warnings()[0]


def test_a_result_is_reused_whatever_the_number_of_gpus_that_its_job_had(project):
    def is_reused(**keys):
        run = project.write(project.space(hardware="H100", **keys)).start()
        candidate = Candidate.of(0, run.plan.sweep.spaces[0], {})
        trial = SimpleNamespace(device=one, toolchain=toolchain)
        four = one.model_copy(update={"host": "other", "count": 4})
        return Worker(recipes.job_of(run.plan, candidate), four, toolchain).ran(trial)

    one = Device(host="pod", family="gpu", name="H100", architecture="sm_90", count=1)
    toolchain = SimpleNamespace(version="1")
    assert (is_reused(kubernetes={"image": "worker"}), is_reused()) == (True, False)


def test_a_pod_template_is_read_as_kubectl_would(project):
    (project.folder / "pod.yaml").write_text(
        "kind: PodTemplate\ntemplate:\n  spec:\n    tolerations:\n"
        "    volumes: [{name: key, secret: {secretName: key, defaultMode: 0400}}]"
    )
    pod = pod_of(project.write(project.space(kubernetes=TEMPLATED | {"image": "a"})).start())
    assert (pod["volumes"][0]["secret"]["defaultMode"], "tolerations" in pod) == (0o400, False)
