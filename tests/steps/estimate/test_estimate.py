"""What `plan` predicts a run to cost, before any run and after one."""

import json
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from enginesweep.cli.main import app
from enginesweep.core.records.run import Trial
from enginesweep.report import estimate as estimate_report
from enginesweep.report import spending
from enginesweep.selection.paired_test import FEWEST_ROUNDS
from enginesweep.steps.estimate import assumed_times
from enginesweep.store.objects import Store

# Two replicas of two GPUs fit on the machine, so one costs $5 an hour.
GPUS = {"hardware": "g6e.12xlarge", "devices": 2, "usd_per_hour": 10}
LADDER = {"concurrency": [1, 2, 4, 8, 16, 32], "requests": None}


def estimated(project, **overrides):
    return estimate_report.as_json(project.preview(**overrides).estimate)


def hours(estimate, part):
    return estimate["parts"][part]["device_hours"]


def test_it_adds_up_and_is_priced_by_the_replicas_share(project):
    space = project.by_speed([1, 2, 3], baseline={"tpot": 1}, **GPUS)
    found = estimated(project.write(space, quality=True))
    assert (found["trials"], found["builds"], found["rounds"]) == (3, 0, FEWEST_ROUNDS)
    assert 0 < found["low"]["usd"] < found["usd"] < found["high"]["usd"]
    parts = {name: own["device_hours"] for name, own in found["parts"].items()}
    assert [name for name, own in parts.items() if not own] == ["builds"]
    assert sum(parts.values()) == pytest.approx(found["device_hours"], rel=0.002)
    assert found["usd"] == pytest.approx(2.5 * found["device_hours"], rel=0.002)
    assert found["whole_machine_usd"] == pytest.approx(2 * found["usd"], rel=0.002)
    assert [(own["name"], own["accelerator"]) for own in found["instances"]] == [
        ("g6e.12xlarge", "L40S")
    ]
    assert [(own["input_tokens"], own["output_tokens"]) for own in found["workloads"]] == [(16, 8)]


def test_it_says_what_is_unknown(project):
    found = estimated(project.write())
    assert found["device_hours"] > 0
    assert (found["usd"], found["high"]["usd"], found["parts"]["builds"]["usd"]) == (None,) * 3
    for words in ("shape is unknown", "no data sheet", "no price", "are assumed"):
        assert words in " ".join(found["notes"])


def test_an_open_loop_lasts_as_long_as_its_arrivals(project):
    load = {"concurrency": None, "request_rate": 0.1, "requests": 360}
    found = estimated(project.write(project.space(**GPUS), workload=load))
    measuring = found["parts"]["measuring"]
    assert measuring["low"]["device_hours"] == pytest.approx(2, rel=0.02)
    assert measuring["device_hours"] == pytest.approx(2, rel=0.02)


def test_max_trials_bounds_it_and_candidates_share_their_builds(project):
    options = {"size": [1, 2], "tpot": [1, 2, 3]}
    project.write(project.by_speed([], options=options, build=project.builder()))
    whole, half = estimated(project), estimated(project, max_trials=3)
    assert [(one["trials"], one["builds"]) for one in (whole, half)] == [(6, 2), (3, 1)]
    assert whole["device_hours"] == pytest.approx(2 * half["device_hours"], rel=0.01)


@pytest.mark.parametrize("budget", [{"max_device_hours": 0.5}, {"max_usd": 1.25}])
def test_a_budget_bounds_it(project, budget):
    space = project.by_speed(list(range(1, 41)), **GPUS)
    free = estimated(project.write(space))
    found = estimated(project.write(space, search={"strategy": "grid", **budget}))
    assert 0.5 <= found["device_hours"] < 0.5 + free["device_hours"] / 40
    assert found["high"]["device_hours"] < 0.5 + free["high"]["device_hours"] / 40
    assert "The budget is likely to end the search." in found["notes"]


def test_the_heuristic_stops_early_and_cuts_its_losers_short(project):
    def search(count=1, **keys):
        options = {f"o{n}": list(range(10)) for n in range(count)}
        space = project.space(options=options, **GPUS)
        return estimated(project.write(space, workload=LADDER, search=keys))

    usual, whole = search(), search(full_ladder=True)
    assert (usual["trials"], search(stop_early=False)["trials"]) == (5, 10)
    assert 5 < search(count=12)["trials"] < 32
    assert hours(usual, "measuring") < 0.9 * hours(whole, "measuring")


@pytest.mark.parametrize(
    "keys",
    [
        {"workload": LADDER, "search": {"full_ladder": True}},
        {"workload": {"concurrency": None, "requests": None, "request_rate": "auto"}},
    ],
    ids=["full_ladder", "auto"],
)
def test_rounds_that_measure_several_levels_are_priced_so(project, keys):
    found = estimated(project.write(project.by_speed([1, 2], baseline={"tpot": 1}, **GPUS), **keys))
    each = {part: hours(found, part) / 2 for part in ("starts", "measuring")}
    measuring = hours(found, "confirmation") / (2 * FEWEST_ROUNDS) - each["starts"]
    assert measuring > 0.6 * each["measuring"]


@pytest.fixture
def after_a_run(project):
    """Returns a function that rewrites the sweep, of which one real run has ended."""
    (project.folder / "prompts.txt").write_text("".join(f"abc {n}\n" for n in range(20)))

    def write(sizes=(1,), **keys):
        options = {"size": list(sizes), "tpot": [10]}
        space = project.by_speed([], options=options, build=project.builder())
        workload = {"input_tokens": None, "prompts": "prompts.txt"}
        return project.write(space, workload=workload, **keys)

    project.run_trials(run := write().start())
    return write, run


def test_a_run_corrects_it_and_leaves_its_engines_and_results(after_a_run, project):
    write, run = after_a_run
    took, stored = spending.as_json(spending.of_run(run)), list(Store().entries())
    again = estimated(write())
    assert (again["trials"], again["builds"], again["earlier_trials"]) == (1, 0, 1)
    for part in ("starts", "measuring"):
        assert hours(again, part) == pytest.approx(hours(took, part), rel=0.01)
    # Its only trial had the downloads, if there were any.
    assert hours(again, "other") >= assumed_times.PREPARING_S / 3600

    reused = estimated(write(search={"strategy": "grid"}))
    assert (reused["trials"], reused["reused_trials"], reused["high"]["device_hours"]) == (0, 1, 0)
    more = estimated(write(sizes=(1, 2), search={"strategy": "grid"}))
    assert (more["trials"], more["builds"], more["reused_trials"]) == (1, 1, 1)
    assert hours(more, "builds") == pytest.approx(run.trial(1).build_s / 3600, rel=0.01)
    sibling = estimated(write(name="other", search={"strategy": "grid"}))
    assert (sibling["trials"], sibling["builds"], sibling["earlier_trials"]) == (1, 0, 1)
    assert list(Store().entries()) == stored

    # An old result gets a second look.
    old = run.trial(1)
    times = {name: getattr(old, name) - timedelta(days=20) for name in ("started_at", "created_at")}
    aged = Trial.model_dump_json(old.model_copy(update=times))
    Store().put(run.key("trials/0001.json"), aged.encode())
    assert estimated(write(search={"strategy": "grid"}))["trials"] == 1


def test_a_cache_config_has_a_total_that_names_what_it_lacks(project, monkeypatch):
    entry = {"sequence_length": 4096, "tensor_parallel_size": 2}
    models = [project.folder / name for name in ("a", "b", "c")]
    for folder in models:
        folder.mkdir()
        (folder / "config.json").write_text((project.model / "config.json").read_text())
        (folder / "model.safetensors").write_text("weights")
    config = {
        str(models[0]): [entry | {"batch_size": 1}, entry | {"batch_size": 4}],
        str(models[1]): [entry | {"batch_size": 1, "tensor_parallel_size": 8}],
        str(models[2]): [entry | {"batch_size": 1, "tensor_parallel_size": 3}],
    }
    (file := project.folder / "cache.json").write_text(json.dumps(config))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    shown = json.loads(CliRunner().invoke(app, ["plan", str(file), "--json"]).stdout)
    first, second, unfit = (sweep["estimate"] for sweep in shown["sweeps"])
    total = shown["estimate"]
    assert (first["builds"], second["builds"], unfit, total["builds"]) == (2, 1, None, 3)
    assert total["usd"] == pytest.approx(first["usd"] + second["usd"], rel=0.002)
    assert [own["name"] for own in total["instances"]] == ["trn1.2xlarge", "trn1.32xlarge"]
    assert "which cannot run" in total["notes"][0]
    text = CliRunner().invoke(app, ["plan", str(file)]).stdout
    assert text.count("predicted and not measured") == 3
    assert "Instance: trn1.32xlarge (32 x Trainium" in text
    assert "1,536 tokens in and 256 out" in text
