"""`plan`: what would run, and all that can be refused before a device is touched."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from rich.console import Console

from enginesweep.core.errors import BadInput
from enginesweep.host.processes.ports import free_port
from enginesweep.report import preview as report
from enginesweep.report.progress import figure
from enginesweep.steps.plan import task as plan_task
from enginesweep.store.objects import Store

CONFIG = json.dumps({"max_position_embeddings": 2048, "vocab_size": 1000})


def test_plan_prints_the_commands_and_stores_nothing(project, tmp_path):
    space = project.space(
        "--tag", "{size}-{seqs}", build=project.builder(), options={"size": ["s", "m"], "seqs": 4}
    )
    plan = project.write(space).cli_json("plan", "chat.yaml", "--max-trials", "1")
    assert (plan["name"], plan["total"], plan["trials"], plan["warnings"]) == ("chat", 2, 1, [])
    first, second = plan["candidates"]
    assert (first["backend"], first["hardware"], first["options"]) == (
        "command",
        "local",
        {"size": "s", "seqs": 4},
    )
    assert (first["within_budget"], second["within_budget"]) == (True, False)
    assert first["commands"] == [project.builder("s"), project.space("--tag", "s-4")["serve"]]
    assert "size=s" in project.cli("plan", "chat.yaml").stdout
    assert not (tmp_path / "home").exists()


def test_help_and_plan_load_neither_airflow_nor_mlflow(project):
    project.write()
    for arguments in (["--help"], ["run", "--help"], ["plan", str(project.file)]):
        command = [sys.executable, "-X", "importtime", "-m", "enginesweep", *arguments]
        lines = subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stderr.splitlines()
        packages = {line.split("|")[-1].strip().split(".")[0] for line in lines}
        assert "typer" in packages
        assert not packages & {"airflow", "mlflow"}


def test_a_space_of_a_trillion_points_is_listed_up_to_a_thousand(project):
    space = project.space(options={f"o{n}": list(range(10)) for n in range(12)})
    plan = project.write(space, search={}).cli_json("plan", "chat.yaml")
    assert (plan["total"], plan["trials"], len(plan["candidates"])) == (10**12, 32, 1000)
    with pytest.raises(BadInput, match="more than 1,024 would run on one queue"):
        project.write(space).preview()


def test_servers_that_have_no_candidate_in_common_are_refused(project):
    spaces = [project.space(f"{{{name}}}", options={name: 1}) for name in "ab"]
    servers = [{"kind": "file", "path": f"{n}.yaml", "set": {"x": f"{{{n}}}"}} for n in "ab"]
    with pytest.raises(BadInput, match=r"promote\.servers: can serve none of the candidates"):
        project.write(*spaces, promote={"servers": servers}).start()


def test_the_budget_is_divided_among_queues_and_the_baseline_comes_first(project):
    spaces = [
        project.by_speed([1, 2, 3, 4, 5, 6], queue="gpu"),
        project.by_speed([7], queue="trn1"),
        project.by_speed([8, 9, 10], baseline={"tpot": 11}),
    ]
    shown = project.write(*spaces).preview(max_trials=6)
    assert shown.plan.slots == {"cpu": 3, "gpu": 2, "trn1": 1}
    assert shown.candidates[0].candidate.options == {"tpot": 11}
    assert project.preview(max_trials=1).plan.slots == {"cpu": 1, "gpu": 0, "trn1": 0}


def test_local_spaces_on_two_queues_are_different_hardware(project):
    shown = project.write(project.space(queue="a100"), project.space(queue="l4")).preview()
    assert len({planned.candidate.key for planned in shown.candidates}) == 2


def test_a_candidate_in_two_spaces_runs_once(project):
    shown = project.write(
        project.by_speed([1, 2]), project.by_speed([2, 3], baseline={"tpot": 2})
    ).preview()
    assert sorted(planned.candidate.options["tpot"] for planned in shown.candidates) == [1, 2, 3]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"workload": {"input_tokens": 8190}}, r"workloads\[0\].input_tokens: .*context of 8192"),
        ({"workload": {"input_tokens": {"mean": 8000, "stdev": 500}}}, "context of 8192"),
        ({"workload": {"input_tokens": None, "prompts": "long.txt"}}, "prompts: .*context of 8192"),
        ({"workload": {"input_tokens": None, "prompts": "gone.txt"}}, "gone.txt does not exist"),
        ({"workload": {"shared_prefix_tokens": 15}}, "fewer than 3 of its own"),
        (
            {"workload": {"output_tokens": 1}, "goal": {"objective": "latency"}},
            "the goal needs tpot",
        ),
        ({"goal": {"objective": "cost"}}, "Add 'usd_per_hour'"),
        ({"model": "./gone"}, "model: .*gone does not exist"),
        (
            {"promote": {"servers": [{"kind": "llama-server", "path": "a.ini"}]}},
            "only the llama-cpp backend",
        ),
        (
            {"promote": {"servers": [{"kind": "file", "path": "a.env", "set": {"A": "{modle}"}}]}},
            "Did you mean 'model'",
        ),
        (
            {"promote": {"servers": [{"kind": "file", "path": "bad.json", "set": {"a": 1}}]}},
            "not valid JSON",
        ),
        (
            {"promote": {"servers": [{"kind": "file", "path": "a.toml", "set": {"a": 1}}]}},
            "must end in .yaml",
        ),
    ],
)
def test_what_would_waste_a_night_is_refused(project, keys, words):
    (project.folder / "long.txt").write_text("the " * 9000)
    (project.folder / "bad.json").write_text("{oops")
    with pytest.raises(BadInput, match=rf"chat.yaml:\d+: .*{words}"):
        project.write(**keys).preview()


def test_bad_input_gives_status_2_before_anything_is_built(project):
    project.write(project.space(build=project.builder("s")), workload={"input_tokens": 9000})
    for command in ("plan", "run"):
        result = project.cli(command, "chat.yaml", "--json", status=2)
        assert "Shorten them" in result.stderr
        assert "Shorten them" in json.loads(result.stdout)["error"]
    assert "Did you mean 'quickstart'" in project.cli("run", "quikstart", status=2).stderr
    assert project.builds() == project.servers() == []


def test_too_few_requests_for_a_percentile_are_raised_with_a_warning(project):
    run = project.write(goal={"limits": {"ttft_p95_ms": 5000}}).sweep()
    assert run.trial(1).measurements[0].requests == 20
    assert "asks for 6 requests" in run.plan.warnings[0]


def test_warnings_name_what_has_no_effect(project):
    project.write(
        project.space(options={"idle": [1, 2]}),
        workload={"input_tokens": {"mean": 256, "stdev": 400}},
    )
    warnings = " ".join(project.preview().plan.warnings)
    assert "No command uses the option 'idle'" in warnings
    assert "not 256, because no length is below 1" in warnings


def test_a_trigger_cannot_name_a_path(project, monkeypatch):
    monkeypatch.chdir(project.model.parent)
    for reference in (str(project.model), project.model.name):
        with pytest.raises(BadInput, match="cannot name a path"):
            project.write().preview(model=reference, origin="scheduler")


def test_only_an_unfinished_run_of_the_same_sweep_is_resumed(project):
    def next_run(**overrides):
        return plan_task.resume_or_start(Store(), project.request(**overrides))

    first = project.write(project.by_speed([1, 2, 3])).start()
    assert next_run(max_trials=1).id == first.id
    assert next_run().plan.slots == {"cpu": 3}
    project.write(project.by_speed([1, 2, 3]), workload={"output_tokens": 9})
    assert next_run().id != first.id


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("org/missing", "not found on the Hub (HTTP 404)"),
        ("org/private", "is private (HTTP 401)"),
        ("org/forbidden", "forbidden (HTTP 403)"),
        ("org/gated", "Accept its terms at https://huggingface.co/org/gated, then set HF_TOKEN"),
        ("org/open@v9", "revision that does not exist"),
    ],
)
def test_each_refusal_of_the_hub_has_its_own_remedy(project, hub, model, words):
    hub.statuses |= {"org/private": 401, "org/forbidden": 403}
    hub.gated.add("org/gated")
    for repo in ("org/gated", "org/open"):
        hub.push(repo, {"config.json": CONFIG})
    message = project.write(model=model).cli("run", "chat.yaml", status=2).stderr
    assert "chat.yaml:2: model: " in message
    assert words in message
    assert len(hub.paths) == len(set(hub.paths))


def test_a_cached_model_that_became_gated_is_refused(project, hub):
    hub.push("org/model", {"config.json": CONFIG})
    project.write(model="org/model").cli("plan", "chat.yaml")
    hub.gated.add("org/model")
    assert "is gated" in project.cli("plan", "chat.yaml", status=2).stderr


@pytest.mark.slow
def test_with_the_hub_down_plan_warns_and_run_needs_a_known_commit(project, hub, monkeypatch):
    commit = hub.push("org/model", {"config.json": CONFIG})
    project.write(model="org/model")
    with monkeypatch.context() as patch:
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
        assert (
            "Not checked: that the model exists"
            in project.cli_json("plan", "chat.yaml")["warnings"][0]
        )
        assert "Could not get org/model" in project.cli("run", "chat.yaml", status=1).stderr
    project.cli("plan", "chat.yaml")
    hub.statuses["org/model"] = 503
    assert f"Going on with commit {commit}" in project.cli_json("plan", "chat.yaml")["warnings"][0]


def test_a_local_model_that_changes_mid_run_is_not_measured_under_its_old_commit(project):
    weights = project.folder / "local" / "model.safetensors"
    weights.parent.mkdir()
    weights.write_text("old")
    run = project.write(model="local").start()
    os.utime(weights, (1, 1))
    assert "has changed since the run began" in project.run_trials(run).trial(1).reason
    assert project.start().plan.model.commit != run.plan.model.commit


def test_plan_labels_its_predictions_and_makes_none_without_a_basis(project):
    model = project.folder / "model"
    shutil.copytree(project.model, model)
    sizes = {"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32}
    config = json.loads((model / "config.json").read_text()) | sizes | {"intermediate_size": 11008}
    (model / "config.json").write_text(json.dumps(config))

    def shown(hardware):
        options = {"n": [1, 32], "quantization": ["fp8", "bf16"]}
        space = project.space("--max-num-seqs", "{n}", options=options, hardware=hardware)
        preview = project.write(space, model=str(model), workload={"concurrency": 16}).preview()
        console = Console(record=True, width=120)
        report.show(preview, console)
        return report.as_json(preview), console.export_text()

    plan, text = shown("g6e.xlarge")
    top = plan["most_promising"][0]
    assert top["options"] == {"n": 32, "quantization": "fp8"}
    assert 6 < top["predicted"]["memory_gib_per_device"] < 12
    level = top["predicted"]["levels"][0]
    low, high = level["output_tokens_per_s_range"]
    assert max(low, 500) < level["output_tokens_per_s"] < high
    assert "Predicted from data sheets alone, not measured" in text
    assert f"{figure(low)}-{figure(high)}" in text
    plan, text = shown("local")
    assert (plan["most_promising"], plan["candidates"][0]["predicted"]["levels"]) == ([], [])
    assert "the hardware has no data sheet" in text
