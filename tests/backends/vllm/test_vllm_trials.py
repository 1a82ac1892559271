"""Trials of the vllm backend, on the stand-in. tests/e2e/test_vllm.py has the real one."""

import json
import shutil

import pytest
import yaml

from enginesweep.core.errors import BadInput
from enginesweep.formats import sweep_file
from enginesweep.host import settings
from enginesweep.host.devices import lease
from enginesweep.steps import doctor
from standins import neuron_ls, vllm
from support import pages
from support.project import json_lines


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("ENGINESWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VLLM_CACHE_ROOT", raising=False)
    return lambda **script: vllm.install(tmp_path / "vllm", monkeypatch, **script)


def trials(project, space, **keys):
    return project.run_trials(project.write({"backend": "vllm", **space}, **keys).start()).trials()


def test_a_server_that_drops_an_option_is_rejected(project, install, monkeypatch):
    monkeypatch.setenv("CHAT_KEY", "of-the-chat-server")
    calls = install(overrides={"enable_prefix_caching": True, "enforce_eager": False})
    space = {"args": ["--enforce-eager"], "options": {"enable_prefix_caching": [True, False]}}
    on, off = trials(project, space | {"api_key_env": "CHAT_KEY"})
    assert (on.status, off.status, off.rejection) == ("ok", "rejected", "settings")
    assert off.reason.endswith("does not run as asked: enable_prefix_caching is true, not false")
    assert not off.measurements
    assert on.warnings == ("In spite of 'args', enforce_eager is false, not true.",)
    assert "server-settings.json" in on.artifacts

    version, help_, *starts = json_lines(calls)
    assert (version["words"], help_["words"]) == (["--version"], ["serve", "--help=all"])
    assert [start["words"][2:5] for start in starts] == [
        ["--enforce-eager", switch, "--enable-prompt-tokens-details"]
        for switch in ("--enable-prefix-caching", "--no-enable-prefix-caching")
    ]
    for start in starts:
        assert start["env"]["VLLM_NO_USAGE_STATS"] == "1"
        assert start["env"]["VLLM_CACHE_ROOT"] == str(settings.cache() / "vllm")
        assert start["env"]["VLLM_API_KEY"] == "of-the-chat-server"


def test_a_flag_that_this_version_lacks_takes_no_device(project, install, monkeypatch):
    install()
    monkeypatch.setattr(lease, "take", lambda *_: pytest.fail("it took a device"))
    space = {"args": ["--max-model", "4096"], "options": {"enable_prefix_cache": True}}
    (trial,) = trials(project, space)
    why = "has no flag --enable-prefix-cache. Did you mean --enable-prefix-caching?"
    assert trial.reason == f"invalid (prepare): vLLM 0.32.0 {why}"

    install(version="0.33.0")
    checks = doctor.diagnose([sweep_file.load(project.file)], None).checks
    own = [(check.status, check.detail) for check in checks if check.name == "flags"]
    assert own == [("failed", f"vLLM 0.33.0 {why}")]


def test_a_flag_of_args_without_its_value_takes_no_device(project, install, monkeypatch):
    install()
    monkeypatch.setattr(lease, "take", lambda *_: pytest.fail("it took a device"))
    (trial,) = trials(project, {"args": ["--max-model-len", "--enforce-eager"]})
    assert trial.reason == "invalid (prepare): vLLM 0.32.0 needs a value after --max-model-len."


def test_a_server_on_more_devices_than_its_flags_show_cannot_win(project, install):
    install(overrides={"tensor_parallel_size": 4})  # As a config in `args` can have it.
    (trial,) = trials(project, {})
    assert (trial.rejection, "runs on 4 devices, not 1" in trial.reason) == ("settings", True)
    (trial,) = trials(project, {"args": ["--tensor-parallel", "4"]})
    assert trial.reason.endswith("hides the count of devices. Write --tensor-parallel-size.")


def test_a_winner_with_other_args_than_what_is_live_waits_for_a_person(project, install):
    install()
    (config := project.folder / "c.yaml").write_text("max-num-seqs: 1\n")
    live = {"backend": "vllm", "options": {"max_num_seqs": 1}, "baseline": {"max_num_seqs": 1}}
    other = {"backend": "vllm", "args": ["-q", "fp8"], "options": {"max_num_seqs": 40}}
    promote = {"mode": "apply", "servers": [{"kind": "vllm", "path": "c.yaml"}]}
    outcome = project.write(live, other, promote=promote).sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("proposed", "max-num-seqs: 1\n")
    assert "'args' or 'env' is not that of what is live" in outcome.reason


@pytest.mark.parametrize(
    "keys",
    [
        {"args": ["--api-key sk-Own123456"]},
        {"args": "--api-key sk-Own123456"},
        {"args": ["--api", "sk-Own123456"]},
        {"api_key_env": "gsk_Own123456abcDEFghi"},
    ],
)
def test_a_key_in_the_sweep_file_is_refused_and_not_repeated(project, keys):
    with pytest.raises(BadInput) as raised:
        project.write({"backend": "vllm", **keys}).request()
    assert "Own123456" not in str(raised.value)


def test_doctor_finds_an_installed_vllm_without_a_sweep_file(install):
    install()
    found = [check for check in doctor.diagnose([], None).checks if "0.32.0" in check.detail]
    assert {check.status for check in found} == {"ok"}


def test_other_checkpoints_are_held_to_the_original(project, install, tmp_path):
    calls = install(by_model={"broken": ["--talks=drifting"], "fp8": ["--tpot-ms=0.1"]})
    for name in ("broken", "fp8"):
        shutil.copytree(project.model, tmp_path / name)
    (config := project.folder / "live.json").write_text('{"model": ""}')
    server = {"kind": "file", "path": "live.json", "set": {"model": "{model}"}}
    space = {"options": {"model": ["../broken", "../fp8"]}}
    keys = {"quality": {}, "search": {"strategy": "grid"}, "promote": {"servers": [server]}}
    run = project.write({"backend": "vllm", **space}, **keys).sweep()
    broken, fp8 = run.trials()
    assert (broken.rejection, fp8.status) == ("quality", "ok")
    served = [call["words"][1] for call in json_lines(calls)[2:5]]
    assert served == [str(project.model), str(tmp_path / "broken"), str(tmp_path / "fp8")]
    assert f'+{{"model": "{tmp_path / "fp8"}"}}' in run.outcome().diff
    assert json.loads(config.read_text()) == {"model": ""}

    (tmp_path / "fp8/config.json").write_text((project.model / "config.json").read_text() + " ")
    again = project.run_trials(project.start())
    assert [trial.candidate for trial in again.trials()] == [fp8.candidate]


def test_the_neuron_example_starts_on_the_leased_cores(project, install, tmp_path, monkeypatch):
    neuron_ls.install(tmp_path / "bin", monkeypatch, "trn2.48xlarge")
    calls = install()
    example = yaml.safe_load(pages.example("vllm.md", "trn2.48xlarge"))
    search = {"strategy": "grid", "max_trials": 1}
    (trial,) = trials(project, example["spaces"][0], goal=example["goal"], search=search)
    assert trial.status == "ok", trial.reason
    assert json_lines(calls)[-1]["env"]["NEURON_VISIBLE_DEVICES"] == "0-3"
