"""`enginesweep.plan`, `run` and `status`, as a user's script calls them."""

import copy
import json
import pickle
import signal

import numpy
import pytest
from typer.testing import CliRunner

import enginesweep
from enginesweep.api import sweeps
from enginesweep.api.results import Result
from enginesweep.cli.main import app
from enginesweep.report import results as results_report
from enginesweep.steps.promote.task import apply_proposal
from support import decided_runs, pages, written_nights
from support.project import SERVER


@pytest.fixture
def printed(monkeypatch):
    """Returns the items of a command's JSON."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *words: json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["sweeps"]


def untyped(value):
    """Returns the keys, at any depth, that are no field of their result."""
    if isinstance(value, Result):
        return [*value.model_extra, *untyped(dict(value))]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [key for one in inner for key in untyped(one)]


def test_a_path_and_a_mapping_give_what_the_command_prints(project, printed, monkeypatch):
    project.write(project.by_speed([2, 3, 4]))
    (item,) = printed("plan", str(project.file), "--max-trials=2")
    planned = enginesweep.plan(project.file, max_trials=2)
    assert isinstance(planned, enginesweep.PlanResult)
    assert planned.as_json() == item
    assert [one.within_budget for one in planned.candidates] == [True, True, False]
    assert [key for key in item if not hasattr(planned, key)] == []
    assert planned.estimate.low.device_hours < planned.estimate.device_hours
    assert untyped(planned.estimate) == []
    assert pickle.loads(pickle.dumps(planned)) == planned

    monkeypatch.chdir(project.model.parent)
    data = json.loads(project.file.read_text()) | {"model": f"./{project.model.name}"}
    data["spaces"][0]["options"]["tpot"] = range(2, 5)
    data["workloads"][0]["requests"] = numpy.int64(6)
    unchanged = copy.deepcopy(data)
    mapped = enginesweep.plan(data, max_trials=2)
    assert (mapped.name, mapped.candidates) == (project.model.name, planned.candidates)
    assert data == unchanged


def test_a_key_that_the_json_gains_is_an_attribute():
    result = Result.of_json({"estimate": {"usd": float("nan")}})
    assert result.estimate == result["estimate"] == {"usd": None}
    with pytest.raises(AttributeError):
        _ = result.estimat


@pytest.mark.parametrize(
    ("sweep", "keywords", "message"),
    [
        ({"modle": "a/b"}, {}, "^modle: unknown key 'modle'. Did you mean 'model'"),
        ({"model": {"a/b"}}, {}, "it holds a set"),
        ([], {}, "and not a list"),
        ("", {}, "and not ''"),
        ("quickstrat", {}, "Did you mean 'quickstart'"),
        ("quickstart", {"max_trials": 0}, "max_trials: needs a whole number"),
        ("quickstart", {"max_trials": True}, "max_trials: needs a whole number"),
        ("quickstart", {"model": ""}, "model: needs a Hub id or a path"),
        ("trn1-llama", {}, "Choose one with 'model', or call (plan|run)_all"),
    ],
)
@pytest.mark.parametrize("function", [enginesweep.plan, enginesweep.run])
def test_bad_input_is_refused_before_any_work(function, sweep, keywords, message):
    with pytest.raises(enginesweep.BadInput, match=message):
        function(sweep, **keywords)


def test_status_takes_a_name_a_path_or_a_mapping(project, printed):
    assert enginesweep.status_all() == []
    decided_runs.night(project, {"a": 20, "b": 2}, {"mode": "propose"})
    (item,) = printed("status")
    data = json.loads(project.file.read_text()) | {"name": "chat"}
    for sweep in ("chat", project.file, str(project.file), data):
        assert enginesweep.status(sweep).as_json() == item
    (found,) = enginesweep.status_all()
    assert (found.champion, found.proposal_open) == (None, True)
    assert found.last_run.decision == "proposed"
    with pytest.raises(enginesweep.BadInput, match=r"no sweep 'chta'\. Did you mean 'chat'"):
        enginesweep.status("chta")


def test_a_regression_the_cost_and_the_gain_have_types(project, printed, monkeypatch):
    monkeypatch.setattr("enginesweep.tracking.catch_up", lambda *_: None)
    apply_proposal(written_nights.night(project, {"a": 100, "b": 200}), "dana")
    run = written_nights.night(project, {"b": 125}, version="2.0")
    item = results_report.as_json(results_report.Results(run, run.outcome(), None))
    ran, live = enginesweep.RunResult.of_json(item), enginesweep.status("chat")

    assert (ran.regression.before, ran.regression.after) == (5, 8)
    assert ran.regression.changed[0].after == "server 2.0"
    assert ran.device_time.usd == pytest.approx(1.8)
    assert (live.champion.approved_by, live.against_baseline.saving) == ("dana", 0.5)
    assert (live.regression.run, live.tuning.runs, live.measured.version) == (run.id, 2, "2.0")
    assert [point.score for point in live.trend] == [5, 8]
    figures = [ran.regression, ran.device_time, live.regression, live.against_baseline]
    assert untyped([*figures, live.tuning, live.measured, live.trend, live.last_run]) == []
    assert [live.as_json()] == printed("status")


@pytest.mark.slow
def test_the_example_runs_a_mapping(project, monkeypatch, capsys):
    """With the scripted server in place of llama.cpp. Its paths start at the working folder."""
    monkeypatch.chdir(project.folder)
    setup, _, calls = pages.example("python-api.md", "enginesweep.run(").partition("\n}\n")
    exec(f"{setup}\n}}", found := {})
    assert sweeps.load(found["sweep"]).files[0].sweep.size == 2
    serve = [*SERVER, "--port={port}", "--tpot-ms={tpot}"]
    server = {"kind": "file", "path": "live.env", "set": {"TPOT": "{tpot}"}}
    found["sweep"] |= {
        "model": project.model,
        "spaces": [{"backend": "command", "serve": serve, "options": {"tpot": [2, -1]}}],
        "workloads": json.loads(project.write().file.read_text())["workloads"],
        "quality": False,
        "promote": {"mode": "apply", "servers": [server]},
    }
    project.file.unlink()
    handler = signal.getsignal(signal.SIGINT)
    exec(calls, found)
    assert capsys.readouterr().out.splitlines() == ["2", "promoted {'tpot': 2}", "{'tpot': 2}"]
    assert sorted(trial.status for trial in found["result"].trials) == ["failed", "ok"]
    assert found["result"].winner.measurements[0].error_rate == 0
    assert [file.name for file in project.folder.iterdir()] == ["live.env"]
    assert signal.getsignal(signal.SIGINT) is handler
