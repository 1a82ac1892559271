"""TensorRT Cloud's picks, and a whole sweep of its kind through the real DAG."""

import json
from collections import defaultdict
from contextlib import suppress

import pytest
from mlflow import MlflowClient
from pydantic import ValidationError

from enginesweep.backends import BACKENDS, shortlist_rank
from enginesweep.backends.tensorrt_llm import effective
from enginesweep.backends.tensorrt_llm.options import Choices
from enginesweep.core.config.space import Candidate
from enginesweep.core.records.base import now
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial
from enginesweep.host import settings
from enginesweep.models import known_shapes
from enginesweep.selection import shortlist
from enginesweep.selection.ranking import rank
from enginesweep.steps import recipes
from enginesweep.steps.candidates import shortlist_search
from enginesweep.steps.pick import task as pick_task
from standins import ngc
from standins.tensorrt_llm import Installation
from support.tensorrt import LLAMA, cloud, profile, source, write

pytest_plugins = ["support.tensorrt_worker"]

TOKEN = "hf_planted0123456789"
_OPTIONS = Choices.model_json_schema()["properties"]
UNKNOWN = (
    "request_rate",
    "token_source",
    "target_input_tokens_mean",
    "input_tokens_mean",
    "output_tokens_mean",
)
# qformat, tp, pp, and the speed under each of two workloads. None is a trial that failed.
RESULTS = [
    ("fp8", 1, 1, (100, 300)),
    ("fp8", 1, 1, (120, 200)),
    ("fp8", 2, 1, (900, 900)),
    ("fp8", 2, 2, (800, 800)),
    ("full_prec", 1, 1, None),
    ("full_prec", 1, 2, (150, 150)),
    ("full_prec", 4, 1, (500, 500)),
    ("full_prec", 8, 1, None),
]


def _trial(sweep, number, qformat, tp, pp, speeds):
    levels = [
        Measurement(
            **dict.fromkeys(UNKNOWN),
            requests=12,
            duration_s=10,
            measured_by="gptManagerBenchmark",
            api="executor",
            workload=f"w{at + 1}",
            concurrency=4,
            metrics={"output_tokens_per_s": speed, "e2e_p50_ms": 1000 / speed},
        )
        for at, speed in enumerate(speeds or ())
    ]
    return Trial(
        number=number,
        candidate=Candidate.of(0, sweep.spaces[0], {"max_batch_size": number}),
        label=str(number),
        started_at=now(),
        status="ok" if speeds else "failed",
        settings={"qformat": qformat, "tp_size": tp, "pp_size": pp},
        measurements=levels,
    )


@pytest.mark.parametrize(
    ("objective", "picked", "eligible"),
    [("throughput", [6, 2, 1, 6], [1, 2, 6]), ("latency", [4, 7, 4, 7], [4, 7])],
)
def test_picks_go_by_size_first_and_only_they_can_win(project, llama, objective, picked, eligible):
    benchmark = {"perf_configs": [profile(), profile()]}
    data = cloud(llama, search={"optimization_objective": objective}, benchmark=benchmark)
    sweep = (plan := write(project, data).start().plan).sweep
    trials = [_trial(sweep, at + 1, *result) for at, result in enumerate(RESULTS)]
    assert [choice.trial.number for choice in shortlist.of(trials, sweep, shortlist_rank)] == picked

    contenders = [scored for scored in rank(trials, sweep) if scored.score]
    assert [
        s.trial.number for s in shortlist.eligible(contenders, plan, shortlist_rank)
    ] == eligible
    plan = plan.model_copy(update={"incumbent": trials[2].candidate})
    with_live = shortlist.eligible(contenders, plan, shortlist_rank)
    assert [s.trial.number for s in with_live] == [3, *eligible]


@pytest.mark.parametrize(
    ("objective", "failing", "sizes"),
    [("throughput", None, {1}), ("latency", None, {4}), ("throughput", 1, {1, 2})],
)
def test_the_heuristic_spends_its_trials_on_the_size_that_can_win(
    project, llama, objective, failing, sizes
):
    build = {"multidevice": [{"tp_size": n} for n in (1, 2, 4)], "max_batch_size": [4, 8, 16]}
    search = {"name": "heuristic", "optimization_objective": objective}
    run = write(project, cloud(llama, build, search=search)).start()
    tried = []
    while pick := pick_task.pick(run, "gpu", len(tried)):
        tried.append(tp := pick.candidate.options["tp_size"])
        speeds = None if tp == failing else [100 * tp]
        trial = _trial(run.plan.sweep, pick.number, "full_prec", tp, 1, speeds)
        run.add_trial(trial.model_copy(update={"candidate": pick.candidate}))
    assert set(tried) == sizes
    assert len(tried) >= 2


def test_trials_in_flight_do_not_end_the_search_of_larger_sizes(project, llama):
    build = {"multidevice": [{"tp_size": n} for n in (1, 2)], "max_batch_size": [4, 8, 16]}
    run = write(project, cloud(llama, build, search={"name": "heuristic"})).start()
    sizes = [pick_task.pick(run, "gpu", slot).candidate.options["tp_size"] for slot in range(4)]
    assert sizes == [1, 1, 1, 2]


def _other_values(name):
    """A spread of what the option's type takes."""
    described = _OPTIONS[name]
    listed = [value for kind in described.get("anyOf", ()) for value in kind.get("enum", ())]
    for value in (*listed, None, True, False, 2, 0.5, "--max_batch_size 2"):
        with suppress(ValidationError):
            yield getattr(Choices.model_validate({name: value}), name)


@pytest.mark.parametrize("qformat", ["fp8", "int4_awq"])
def test_only_quantization_and_parallel_sizes_decide_a_candidates_rank(project, llama, qformat):
    plan = write(project, cloud(llama)).start().plan
    (space,), groups = plan.sweep.spaces, defaultdict(set)
    roles = BACKENDS["tensorrt-llm"].roles(space)
    deciding = [name for name, role in roles.items() if role in shortlist_search._CHECKPOINT]
    base = {"qformat": qformat, "kv_cache_dtype": "fp8", "tp_size": 4}
    for name in effective.DEFAULTS["engine"]:
        for value in _other_values(name):
            candidate = Candidate.of(0, space, base | {name: value})
            settings = effective.settings(recipes.job_of(plan, candidate))
            key = tuple(map(candidate.options.get, deciding))
            groups[key].add(shortlist_rank(plan.sweep, candidate, settings))
    assert len(groups) > 10
    assert {len(found) for found in groups.values()} == {1}


def _files_with(secret, *folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return [file for file in files if secret.encode() in file.read_bytes()]


@pytest.mark.slow
def test_a_cloud_sweep_runs_unchanged(project, llama, trtllm, hub, tmp_path, monkeypatch):
    registry = ngc.Registry(tmp_path / "ngc", monkeypatch)
    files = {file.name: file.read_bytes() for file in llama.iterdir()}
    commit = hub.push("acme/llama", files | {"optimizer.pt": "large"})
    hub.push("acme/llama", {"config.json": json.dumps(known_shapes.config_of(LLAMA))})
    tokens, handler = set(), hub.RequestHandlerClass

    def reply(self, *arguments, **headers):
        if "acme/llama" in self.path:
            tokens.add(self.headers["Authorization"])
        handler.reply(self, *arguments, **headers)

    hub.RequestHandlerClass = type("Watching", (handler,), {"reply": reply})
    allowed = [".json", ".safetensors"]
    build = {
        "quantization": [{"qformat": "full_prec"}, {"qformat": "fp8"}],
        "multidevice": [{"tp_size": 1}, {"tp_size": 2}],
    }
    data = cloud(
        "",
        build,
        benchmark={"run_summarize_py": True},
        build_inputs=[
            source("acme/llama", revision=commit, token=TOKEN, allowed_extensions=allowed)
        ],
        build_output={
            "type": "ngc_private_registry",
            "target": "acme/best",
            "nvapi_token": ngc.KEY,
        },
    )
    planned = write(project, data).cli("plan", "chat.yaml", "--json")
    result = project.cli("run", "chat.yaml", "--json")

    (sweep,) = json.loads(result.stdout)["sweeps"]
    assert [trial["status"] for trial in sweep["trials"]] == ["ok"] * 4
    assert (sweep["commit"], sweep["decision"]) == (commit, "proposed")
    best = {"qformat": "fp8", "tp_size": 1}
    assert sweep["winner"]["options"].items() >= best.items()
    assert sweep["winner"]["score"] < max(trial["score"] for trial in sweep["trials"])
    assert [(pick["quantization"], pick["gpus"]) for pick in sweep["picks"]] == [
        ("fp8", 1),
        ("full_prec", 1),
    ]
    uploaded = registry.version("model", "acme/best", sweep["run"])
    assert json.loads((uploaded / "results.json").read_text())["picks"] == sweep["picks"]
    assert len(list(uploaded.rglob("rank0.engine"))) == 2

    client = MlflowClient(settings.tracking_uri())
    runs = client.search_runs([e.experiment_id for e in client.search_experiments()])
    picked = [run.data for run in runs if "pick" in run.data.tags]
    assert [data.metrics.get("peak_gpu_memory_mib") for data in picked] == [900, 900]

    assert tokens == {f"Bearer {TOKEN}"}
    assert not any("optimizer.pt" in path for path in hub.paths)
    said = planned.stdout + planned.stderr + result.stdout + result.stderr
    for secret in (TOKEN, ngc.KEY):
        assert secret not in said
        assert _files_with(secret, settings.home(), trtllm.folder, registry.folder) == []


@pytest.mark.slow
def test_a_token_that_a_crashing_program_prints_is_kept_nowhere(
    project, llama, trtllm, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    trtllm.set(leaks_in="trtllm-build")
    result = write(project, cloud(llama)).cli("run", "chat.yaml", status=1)
    assert TOKEN not in result.stdout + result.stderr
    assert _files_with("'HF_TOKEN': '***'", settings.home())
    assert _files_with(TOKEN, settings.home()) == []


@pytest.mark.slow
def test_a_native_sweep_serves_by_default(project, llama, gpus, tmp_path, monkeypatch):
    installed = Installation(tmp_path / "one", "1.2.1")
    monkeypatch.setenv("ENGINESWEEP_TENSORRT_LLM", str(installed.bin))
    monkeypatch.setenv("ENGINESWEEP_TENSORRT_LLM_SOURCE", str(installed.source))
    space = {"backend": "tensorrt-llm", "options": {"qformat": ["full_prec", "fp8"]}}
    sweep = project.write(space, model=str(llama), quality={}).cli_json("run", "chat.yaml")
    assert sweep["winner"]["options"] == {"qformat": "fp8"}
    assert len(installed.calls("trtllm-serve")) == 2
