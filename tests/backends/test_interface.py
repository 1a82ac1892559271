"""The promises of backends/interface.py, held against every backend and the guide's example.

A backend takes part through its entry in backend_samples.py.
"""

import itertools
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import CommandContext, VendorBenchmark
from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import BadInput, TrialFailure
from enginesweep.core.hardware import Device
from enginesweep.core.records.base import now
from enginesweep.core.records.run import Toolchain, Trial
from enginesweep.formats import schema, sweep_file
from enginesweep.host.devices import detect
from enginesweep.steps import doctor, recipes
from enginesweep.steps.trial import build
from enginesweep.steps.trial.task import measure_once
from support import backend_samples, pages, plugins
from support.llama import write_checkpoint
from support.project import ROOT

GUIDE = "adding-a-backend.md"
EXAMPLE = eval(pages.example(GUIDE, "Sample("), vars(backend_samples).copy())
SAMPLES = {str(sample): sample for sample in [EXAMPLE, *backend_samples.SAMPLES]}

each_sample = pytest.mark.parametrize("sample", SAMPLES, indirect=True)
each_worker = pytest.mark.parametrize(
    "sample",
    [pytest.param(name, marks=[pytest.mark.slow, *one.marks]) for name, one in SAMPLES.items()],
    indirect=True,
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By the function that writes each."""
    folders = {one.model: tmp_path_factory.mktemp("model") for one in SAMPLES.values()}
    for write, folder in folders.items():
        write(folder)
    return folders


@pytest.fixture
def sample(request, project, models, monkeypatch):
    """It is the project's sweep."""
    chosen = SAMPLES[request.param]
    if chosen is EXAMPLE:
        plugins.install_example(monkeypatch)
    project.model = models[chosen.model]
    project.write(chosen.space)
    return chosen


@pytest.fixture
def backend(sample):
    return BACKENDS[sample.space["backend"]]


@pytest.fixture
def worker(sample, tmp_path, monkeypatch):
    sample.worker(tmp_path / "worker", monkeypatch)


def grid(plan):
    (space,) = plan.sweep.spaces
    return [Candidate.of(0, space, space.point(index)) for index in range(space.size)]


def commands(plan, recipe):
    """The build's, and those of the server or the vendor's benchmark."""
    if isinstance(recipe.serve, VendorBenchmark):
        serving = recipe.serve.commands(plan, CommandContext())
    else:
        serving = [recipe.serve(CommandContext())] if recipe.serve else []
    return [stage.command(CommandContext()) for stage in recipe.stages], serving


def test_every_backend_has_a_sample():
    assert {sample.space["backend"] for sample in backend_samples.SAMPLES} == BACKENDS.keys()


def test_only_server_kinds_and_vendors_formats_know_a_backend():
    """Anything else would have to be edited for a new one."""
    modules = "|".join(re.escape(name.replace("-", "_")) for name in BACKENDS)
    naming = re.compile(
        rf"""backend (==|!=|in|not in) \(?["']|backends(\.| import )({modules})\b"""
    )
    package = ROOT / "tasks/enginesweep"
    files = [file for file in package.rglob("*.py") if naming.search(file.read_text())]
    found = {str(file.relative_to(package)) for file in files}
    assert "backends/__init__.py" in found
    # core/rows.py has the table of option names that `compare` lines up.
    allowed = ("backends/", "servers/", "formats/tensorrt_", "formats/neuron_", "core/rows.py")
    allowed += ("formats/deployments/",)
    assert [name for name in found if not name.startswith(allowed)] == []


@each_sample
def test_planning_starts_no_process_and_gives_the_same_again(sample, project, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *words, **_: pytest.fail(f"it ran {words}"))
    first, second = (project.write(sample.space, quality={}).preview() for _ in range(2))
    assert [entry.candidate for entry in first.candidates] == grid(first.plan)
    assert first.candidates == second.candidates
    for entry in first.candidates:
        assert {type(word) for command in entry.commands for word in command} == {str}


@each_sample
def test_a_misspelt_key_or_option_is_refused(sample, backend, project):
    with pytest.raises(BadInput, match="Did you mean 'baseline'"):
        project.write(sample.space | {"baselin": {}}).request()
    if backend.Choices:
        name, values = next(iter(sample.space["options"].items()))
        with pytest.raises(BadInput, match=f"Did you mean '{name}'"):
            project.write(sample.space | {"options": {f"{name}x": values}}).request()


@each_sample
def test_each_option_and_the_spaces_env_reach_the_toolchain(sample, project):
    plan, seen = project.write(sample.space | {"env": {"PLANTED": "1"}}).start().plan, []
    for candidate in grid(plan):
        recipe = recipes.recipe(plan, candidate)
        build, serving = commands(plan, recipe)
        assert all(command.env["PLANTED"] == "1" for command in serving)
        assert recipe.settings.items() >= candidate.options.items()
        assert recipe.devices >= 1
        told = [command.arguments for command in (*build, *serving)], recipe.files(CommandContext())
        assert told not in seen
        seen.append(told)


@each_sample
def test_the_reference_is_one_viable_candidate_for_the_whole_space(sample, project):
    plan = project.start().plan
    first, *others = (recipes.reference(plan, candidate) for candidate in grid(plan))
    assert others == [first] * len(others)
    assert recipes.objection(plan, first) is None


@each_sample
def test_only_build_options_the_toolchain_and_the_device_change_an_engine(sample, project):
    run = project.start()

    def key(candidate, version="1.0.0", architecture="sm_90"):
        device = Device(host="h", family="gpu", name="n", architecture=architecture, count=1)
        place = {"device": device, "toolchain": Toolchain(name="t", version=version)}
        trial = Trial(
            number=1, candidate=candidate, label="", started_at=now(), status="ok", **place
        )
        stages = recipes.recipe(run.plan, candidate).stages
        return stages and build.engine_key(run.plan.model, trial, stages)

    for one, other in itertools.combinations(grid(run.plan), 2):
        differing = {name for name in one.options if one.options[name] != other.options[name]}
        assert (key(one) != key(other)) == bool(differing & sample.build_options), differing
    if key(one):
        assert len({key(one), key(one, version="1.0.1"), key(one, architecture="sm_89")}) == 3


@each_worker
def test_trials_are_measured_and_share_an_engine(sample, project, worker):
    run = project.start()
    first = grid(run.plan)[0]
    built = {name: first.options[name] for name in sample.build_options}
    alike = [c for c in grid(run.plan) if c.options.items() >= built.items()][-1]
    trials = [measure_once(run, 1 + n, c, last_try=False) for n, c in enumerate([first, alike])]
    for trial in trials:
        assert (trial.status, trial.reason) == ("ok", None)
        assert trial.settings.items() >= trial.candidate.options.items()
        assert trial.measurements[0].metrics["output_tokens_per_s"] > 0
    if sample.build_options:
        assert [trial.engine_reused for trial in trials] == [False, True]
        assert trials[0].engine.files == trials[1].engine.files


@each_worker
def test_doctor_passes_a_good_worker(sample, project, worker):
    checks = doctor.diagnose([sweep_file.load(project.file)], None).checks
    own = [check for check in checks if check.subject == f"Backend {sample.space['backend']}"]
    assert {check.status for check in own} & {"ok", "failed"} == {"ok"}, own


@each_worker
def test_a_toolchain_is_found_from_the_sweep_files_folder(sample, backend, project, worker):
    if "toolchain" not in backend.Settings.model_fields:
        pytest.skip("its commands name their own programs")
    plan, device = project.start().plan, detect.probe()
    job = recipes.job_of(plan, grid(plan)[0])

    def find(setting):
        space = job.space.model_copy(update={"toolchain": setting, "env": {"LIBRARIES": "here"}})
        return backend.find_toolchain(replace(job, space=space), device)[0]

    usual, wrapper = find(None), project.folder / "within"
    (project.folder / "bin").symlink_to(usual.folder)
    # Like a build that needs LD_LIBRARY_PATH, it starts only with the space's `env`.
    wrapper.write_text(f'#!/bin/sh\n[ "$LIBRARIES" ] && PATH="{usual.folder}:$PATH" exec "$@"\n')
    wrapper.chmod(0o755)
    assert find("bin").folder == str(project.folder / "bin")
    assert find(["./within"]).prefix == (str(wrapper),)
    with pytest.raises(TrialFailure, match=f"is not in {project.folder}/nowhere") as raised:
        find("nowhere")
    assert raised.value.kind == "unavailable"


def test_the_guides_sweep_plans(project, models, monkeypatch):
    plugins.install_example(monkeypatch)
    assert "llama-lite" in schema.sweep_schema()["$defs"]["Space"]["properties"]["backend"]["enum"]
    project.file.write_text(pages.example(GUIDE, "workloads:"))
    (model := project.folder / "my-model").symlink_to(models[backend_samples.tiny_gguf])
    shown = project.preview()
    assert len(shown.candidates) == 4
    assert [why for _, why in shown.excluded] == [
        "parallel is 512, and llama.cpp has 256 slots"
    ] * 2

    model.unlink()
    model.symlink_to(models[backend_samples.weightless_llama])
    with pytest.raises(BadInput, match=r"has no unquantized\.gguf"):
        project.preview()


@pytest.mark.slow
def test_the_guides_commands_make_its_model(project, hub, tmp_path, monkeypatch):
    write_checkpoint(tiny := tmp_path / "tiny")
    files = {file.name: file.read_bytes() for file in tiny.iterdir()}
    hub.push("HuggingFaceTB/SmolLM2-135M-Instruct", files)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    script = pages.example(GUIDE, "hf download")
    subprocess.run(["sh", "-ec", script], cwd=project.folder, check=True)
    plugins.install_example(monkeypatch)
    project.file.write_text(pages.example(GUIDE, "workloads:"))
    assert len(project.preview().candidates) == 4
