"""When a winner must wait for a person, though its figures would promote it."""

import re
import shutil

import pytest

from enginesweep.backends import shortlist_rank
from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import PromotionError
from enginesweep.core.records.base import now
from enginesweep.core.records.run import Trial
from enginesweep.selection.verdict import Evidence
from enginesweep.steps.confirm import approval_rules
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.promote import production_rules
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.store.objects import Store
from support import nightly_sweep
from support.nightly_sweep import ORIGINAL, approve, crown, decided, ledger

config, night = pytest.fixture(nightly_sweep.config), pytest.fixture(nightly_sweep.night)
built = pytest.fixture(nightly_sweep.built)


@pytest.mark.parametrize(
    ("named", "left_out"),
    [
        (["{sweep}"], ["size", "tag"]),
        (["--tag={tag}"], ["size"]),
        (["{engine_dir}"], ["tag"]),
        (["{engine_file}", "{tag}"], []),
        ([], []),
    ],
)
def test_a_swept_option_that_no_config_would_hold_is_named(project, named, left_out):
    baseline, best = {"size": "s", "tag": "a"}, {"size": "m", "tag": "b"}
    options = {name: [baseline[name], best[name]] for name in best}
    space = project.space("{tag}", options=options, baseline=baseline, build=project.builder())
    servers = [
        {"kind": "file", "path": f"{n}.env", "set": {"A": text}} for n, text in enumerate(named)
    ]
    plan = project.write(space, promote={"servers": servers}).preview().plan
    winner = Candidate.of(0, plan.sweep.spaces[0], best)
    for said in (plan.warnings, production_rules.unwritten_changes(plan, winner)):
        assert re.findall(r"'set' names \{(\w+)\}", " ".join(said)) == left_out
    assert list(production_rules.unwritten_changes(plan, plan.incumbent)) == []


@pytest.mark.parametrize(
    ("keys", "left_out"),
    [
        ({"set": {"A": "{sweep}"}}, ["tag"]),
        ({"set": {"A": "{tag}"}}, []),
        ({"set": {"A": "{sweep}"}, "image": "chat:{tag}"}, []),
    ],
)
def test_an_endpoint_holds_the_build_and_what_its_variables_or_image_name(project, keys, left_out):
    baseline, best = {"size": "s", "tag": "a"}, {"size": "m", "tag": "b"}
    options = {name: [baseline[name], best[name]] for name in best}
    space = project.space("{tag}", options=options, baseline=baseline, build=project.builder())
    server = {"kind": "sagemaker", "path": "live.json", "endpoint": "chat", "model_data": "s3://b"}
    plan = project.write(space, promote={"servers": [server | keys]}).preview().plan
    winner = Candidate.of(0, plan.sweep.spaces[0], best)
    for said in (plan.warnings, production_rules.unwritten_changes(plan, winner)):
        assert re.findall(r"'set' names \{(\w+)\}", " ".join(said)) == left_out


@pytest.mark.slow
def test_the_options_of_another_program_are_not_written_unasked(project, config):
    spaces = project.by_speed([60], baseline={"tpot": 60}), project.by_speed([2], "--name=other")
    server = {"kind": "file", "path": "values.yaml", "set": {"tpot": "{tpot}"}}
    promote = {"mode": "apply", "max_rounds": 20, "servers": [server]}
    outcome = project.write(*spaces, workload={"requests": 2}, promote=promote).sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("proposed", ORIGINAL)
    assert "its backend, 'serve', 'args' or 'env' is not that of what is live" in outcome.reason


@pytest.mark.slow
def test_nobody_elses_values_are_overwritten_unasked(night, project, config):
    def other_model(name, **keys):
        (project.folder / name).mkdir()
        return night({"a": 2}, model=f"./{name}", **keys)

    keys = {"server": {"set": {"model": "{model}"}}, "promote": {"approve_new_model": False}}
    crown(other_model("first", **keys))
    run = decided(other_model("second", **keys))
    config.write_text(config.read_text() + "# a comment\n")
    assert "edited since this run began" in promote_task.promote(run).reason
    assert project.sweep().outcome().decision == "promoted"
    config.write_text(config.read_text().replace("second", "mine"))
    outcome = other_model("third", **keys).sweep().outcome()
    assert "overwrite an edit of" in outcome.reason
    approve()

    keys = {"name": "code", "space": {"baseline": {"tag": "b"}}, "server": keys["server"]}
    request = night({"b": 30, "c": 2}, **keys).request()
    confirm_task.confirm(run := project.run_trials(plan_task.start(Store(), request, "20260101-0")))
    assert "overwrite what the sweep chat wrote" in promote_task.promote(run).reason
    assert "third" in config.read_text()


def test_a_cool_down_asks_for_approval_and_a_shadow_is_never_written(night, project, config):
    servers = [
        {"kind": "file", "path": "live.env", "set": {"MODEL": "{model}"}},
        {"kind": "file", "path": "values.yaml", "set": {"engine.tag": "{tag}"}, "shadow": True},
    ]
    promote = {"servers": servers, "cooldown_hours": 6, "approve_new_model": False}
    outcome = night({"a": 2}, promote=promote).sweep().outcome()
    assert (outcome.decision, "+  tag: a" in outcome.notes[0]) == ("promoted", True)
    (project.folder / "next").mkdir()
    assert "cool-down" in night({"a": 2}, promote=promote, model="./next").sweep().outcome().reason
    approve()
    assert "next" in (project.folder / "live.env").read_text()
    assert config.read_text() == ORIGINAL


def test_a_newer_run_or_a_refusal_voids_a_proposal(night, config):
    older, newer = (night({"a": 2}, mode="approve").sweep() for _ in range(2))
    with pytest.raises(PromotionError, match=f"run {newer.id} is newer"):
        promote_task.apply_proposal(older)
    promote_task.refuse(newer, "admin")
    with pytest.raises(PromotionError, match="rejected by admin"):
        approve()
    assert config.read_text() == ORIGINAL
    config.unlink()  # Nothing else would now keep it from going live.
    assert f"admin rejected it in run {newer.id}" in night({"a": 2}).sweep().outcome().reason
    assert night({"b": 2}).sweep().outcome().decision == "promoted"


def test_an_engine_that_was_rolled_back_does_not_return_unasked_with_other_options(
    built, night, project
):
    assert built("s").sweep().outcome().decision == "promoted"
    roll_back(ledger())
    space = {"build": project.builder("s")}
    outcome = night({"b": 2}, model="./s", space=space).sweep().outcome()
    assert outcome.decision == "proposed"
    assert "its engine is that of" in outcome.reason


@pytest.mark.parametrize(
    ("backend", "flag", "name", "values", "asks"),
    [
        ("llama-cpp", None, "gguf", ["m-Q8_0.gguf", "m-Q2_K.gguf"], True),
        ("llama-cpp", None, "cache_type_v", ["f16", "q4_0"], True),
        ("llama-cpp", None, "parallel", [1, 2], False),
        ("command", "--quantization={q}", "q", ["fp8", "awq"], True),
        ("command", "--tag={weight_precision}", "weight_precision", [8, 4], True),
        ("command", "--max-num-seqs={n}", "n", [8, 4], False),
    ],
)
def test_approve_new_quantization_asks_for_any_change_of_precision(
    project, backend, flag, name, values, asks
):
    model = shutil.copytree(project.model, project.folder / "model")
    for file in values if name == "gguf" else ["m-Q8_0.gguf"]:
        (model / file).touch()
    space = project.space(flag) if flag else {"backend": backend}
    space |= {"options": {name: values}, "baseline": {name: values[0]}}
    project.write(space, model="./model", promote={"approve_new_quantization": True})
    plan = project.preview().plan
    candidates = [Candidate.of(0, plan.sweep.spaces[0], {name: value}) for value in values]
    trials = [
        Trial(number=n, candidate=candidate, label="", started_at=now(), status="ok")
        for n, candidate in enumerate(candidates, 1)
    ]
    evidence = Evidence(plan, trials, approval_rules.about_figures, shortlist_rank)
    expected = f"its quantization is new ({name}: {values[0]} to {values[1]})"
    assert approval_rules.about_figures(evidence, trials[1]) == (expected if asks else None)
