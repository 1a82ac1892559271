"""`enginesweep doctor --deep`, on sound and broken workers."""

import json
import shutil

import pytest

from enginesweep.backends.neuron import hub_cache, options
from enginesweep.formats import sweep_file
from enginesweep.host import settings
from enginesweep.report import doctor_file
from enginesweep.steps import doctor
from enginesweep.steps.doctor import driver
from standins import neuron_ls, nvidia_smi, optimum_cli, tensorrt_llm
from support.backend_samples import weightless_llama
from support.llama import write_short_quickstart

NEURON = {"backend": "neuron", "hardware": "trn1.32xlarge"}


@pytest.fixture
def tiny(tmp_path, project):
    """The tiny model. The sweep's own is a copy of it."""
    (folder := tmp_path / "tiny").mkdir()
    weightless_llama(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 4096}))
    project.model = shutil.copytree(folder, tmp_path / "real")
    return folder


@pytest.fixture
def deep(project, tiny):
    def diagnose(*spaces, **keys):
        files = sweep_file.load_all(project.write(*spaces, **{"quality": {}, **keys}).file)
        return doctor.diagnose(files, None, deep=True, model=str(tiny))

    return diagnose


def said(diagnosis, status):
    return {check.name: check.detail for check in diagnosis.checks if check.status == status}


@pytest.fixture
def optimum(tmp_path, monkeypatch):
    toolchain = optimum_cli.Environment(tmp_path / "optimum", monkeypatch)
    toolchain.set(instance="trn1.32xlarge")
    neuron_ls.install(tmp_path / "cores", monkeypatch)
    monkeypatch.setattr(hub_cache, "has", lambda *_: False)
    return toolchain


@pytest.fixture
def trtllm(tmp_path, monkeypatch):
    def install(version, driver="580.65.06"):
        nvidia_smi.install(tmp_path / "gpus", monkeypatch, driver=driver)
        installed = tensorrt_llm.Installation(tmp_path / "trtllm", version)
        monkeypatch.setenv("ENGINESWEEP_TENSORRT_LLM", str(installed.bin))
        monkeypatch.setenv("ENGINESWEEP_TENSORRT_LLM_SOURCE", str(installed.source))
        return installed

    return install


def test_the_command_line_writes_one_file_without_secrets_and_nothing_else(
    project, tiny, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_planted0123456789")
    space = project.space("--talks=well", "--logprobs", build=project.builder("s"))
    space["serve"][:0] = ["env", "VLLM_API_KEY=sk-written-in-the-file"]
    server = {"kind": "file", "path": "live.yaml", "set": {"model": "{model}"}}
    project.write(space, quality={}, promote={"mode": "apply", "servers": [server]})
    before = set(project.folder.iterdir()) | {project.server_log, project.build_log}
    printed = project.cli("doctor", "chat.yaml", "--deep", "--model", tiny, "--json").stdout
    (file,) = set(project.folder.iterdir()) - before
    assert json.loads(printed)["report"] == str(file)
    report = json.loads(text := file.read_text())
    passed = {check["name"] for check in report["checks"] if check["status"] == "ok"}
    assert passed >= {"build", "serve", "logprobs", "measure"}
    assert "starting with token ***" in report["trials"][0]["logs"]["server.log"]
    assert [word for word in ("hf_planted", "sk-written") if word in text + printed] == []
    assert not settings.store().exists()
    assert not (settings.home() / "mlflow").exists()


def test_no_way_of_writing_a_secret_into_a_space_brings_it_into_the_file(deep, project):
    space = project.space(options={"api_key": ["planted-in-an-option"]})
    space["env"] = {"GATEWAY_KEY": "planted-in-env", "EXTRA": "--hf-token planted-in-flags"}
    header = "HEADER=curl -H 'Authorization: Bearer planted-in-a-header'"
    space["serve"][:0] = ["env", "CHOSEN={api_key}", "VLLM_API_KEY=planted", header]
    text = doctor_file.text(deep(space, quality=False))
    assert "planted" not in text
    assert "VLLM_API_KEY=***" in json.loads(text)["trials"][0]["space"]["serve"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model", "a/b"], "Add --deep"),
        (["--deep", "--report", "absent/a.json"], "Cannot write"),
        (["--deep", "--model", "./absent"], "does not exist"),
    ],
)
def test_bad_input_is_refused_before_any_work(project, flags, words):
    assert words in project.cli("doctor", project.write().file, *flags, status=2).stderr
    assert project.servers() == []


@pytest.mark.parametrize(
    ("flag", "check", "words"),
    [
        ("--exit-at-start=no libcuda", "serve", "no libcuda"),
        ("--most-tokens=5", "measure", "tokens"),
    ],
)
def test_a_broken_server_fails_at_its_stage(deep, project, flag, check, words):
    assert words in said(deep(project.space(flag), quality=False), "failed")[check]


def test_a_worker_without_a_toolchain_is_not_proven(deep):
    assert "not proven" in said(deep(NEURON | {"toolchain": "./absent"}), "failed")["trial"]


@pytest.mark.slow
def test_a_trainium_worker_compiles_one_small_shape_and_publishes_nothing(deep, optimum, tiny):
    spaces = [
        NEURON | {"publish": True, "options": {"batch_size": batch, "tensor_parallel_size": 8}}
        for batch in (16, 32)
    ]
    found = deep(*spaces)
    assert said(found, "failed") == {}
    assert said(found, "ok").keys() >= {"config", "build", "serve"}
    assert "2,304 tokens" in said(found, "ok")["measure"]
    assert [(e["model"], e["shape"]) for e in optimum.events("compile")] == [
        (str(tiny), "b4-s4096-tp2")
    ]
    assert found.trials[0].space.settings["publish"] is False


@pytest.mark.slow
def test_a_space_of_encoders_is_tried_only_with_a_model_of_its_kind(deep, project, optimum, tiny):
    for folder in (tiny, project.model):
        config = {"architectures": ["BertModel"], "model_type": "bert", "vocab_size": 1000}
        (folder / "config.json").write_text(json.dumps(config))
    space = NEURON | {"options": {"task": "feature-extraction", "sequence_length": 384}}
    found = doctor.diagnose(sweep_file.load_all(project.write(space).file), None, deep=True)
    assert "Name a small model of its kind" in said(found, "warning")["trial"]
    assert (said(found, "failed"), found.trials) == ({}, [])

    found = deep(space)
    assert said(found, "failed") == {}
    ((status, settings),) = [(one.trial.status, one.trial.settings) for one in found.trials]
    assert (status, settings["sequence_length"]) == ("built", 384)


@pytest.mark.slow
def test_a_server_that_hangs_on_a_long_prompt_is_found(deep, optimum, monkeypatch):
    monkeypatch.setattr(options, "token_budget", lambda _: 2048)
    found = deep(NEURON, quality=False, timeouts={"silence_s": 3})
    assert said(found, "failed")["measure"].startswith("timed out")


@pytest.mark.slow
def test_a_trainium_worker_without_vllm_is_found_before_any_compile(deep, optimum):
    shutil.rmtree(optimum.folder / "site/vllm")
    assert "vLLM is not installed" in said(deep(NEURON), "failed")["config"]
    assert optimum.events("compile") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "keys", "passed"),
    [
        ("1.2.1", {}, {"config", "build", "serve", "logprobs", "measure"}),
        ("0.18.2", {"trtllm_version": "0.18"}, {"build", "rouge", "measure"}),
    ],
)
def test_a_gpu_worker_quantizes_builds_and_checks_quality(deep, trtllm, version, keys, passed):
    trtllm(version)
    space = {"backend": "tensorrt-llm", "hardware": "H100", "options": {"qformat": "fp8"}}
    found = deep(space | keys)
    assert said(found, "failed") == {}
    assert said(found, "ok").keys() >= passed
    assert "quantize" in said(found, "ok")["build"]


@pytest.mark.slow
def test_a_gpu_worker_without_its_quantizing_script_is_not_proven(deep, trtllm):
    for script in trtllm("1.2.1").source.rglob("hf_ptq.py"):
        script.unlink()
    found = deep({"backend": "tensorrt-llm", "hardware": "H100", "options": {"qformat": "fp8"}})
    assert "hf_ptq.py" in " ".join(said(found, "failed").values())


@pytest.mark.parametrize(("has_package", "status"), [(False, "failed"), (True, "warning")])
def test_the_driver_must_suit_the_toolchains_cuda(
    project, tiny, trtllm, monkeypatch, has_package, status
):
    trtllm("1.2.1", driver="570.86.15")
    monkeypatch.setattr(driver, "_COMPATIBILITY_PACKAGE", tiny if has_package else tiny / "absent")
    files = sweep_file.load_all(project.write({"backend": "tensorrt-llm"}).file)
    assert "CUDA 13, and so driver 580" in said(doctor.diagnose(files, None), status)["driver"]


@pytest.mark.slow
@pytest.mark.llama
def test_the_real_llama_cpp_takes_its_tiny_model_through_every_stage(tmp_path):
    files = sweep_file.load_all(write_short_quickstart(tmp_path / "quickstart.yaml"))
    found = doctor.diagnose(files, None, deep=True)
    assert said(found, "failed") == {}
    assert "convert, quantize" in said(found, "ok")["build"]
    assert 0 < found.trials[0].trial.drift.kl < 0.1


@pytest.mark.slow
def test_without_a_sweep_each_installed_toolchain_gets_a_trial(
    optimum, tiny, tmp_path, monkeypatch
):
    monkeypatch.setenv("ENGINESWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ENGINESWEEP_LLAMA_CPP", raising=False)
    found = doctor.diagnose([], None, deep=True, model=str(tiny))
    assert said(found, "failed") == {}
    assert [(one.space.backend, one.trial.status) for one in found.trials] == [("neuron", "ok")]
