"""The names that users' code depends on: of Python, of `compare`'s exports and of MLflow.

Adding one is fine. Renaming or removing one breaks users.
"""

import inspect
import json
import subprocess
import sys
from importlib import resources
from pathlib import Path
from types import SimpleNamespace

import pandas
import pytest

import enginesweep
from enginesweep.core.config.space import Candidate
from enginesweep.core.records.decisions import Outcome
from enginesweep.core.records.engines import Engine
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.reuse import Stop
from enginesweep.core.records.run import Drift, Failure, Toolchain, Trial
from enginesweep.report import exports
from enginesweep.selection.traffic import Traffic
from enginesweep.steps.compare.task import Question, compare
from enginesweep.tracking import fields, imports
from support import pages

STATISTICS = ["min", "mean", "p50", "p90", "p95", "p99"]
METRICS = {f"{kind}_{statistic}_ms" for kind in ("ttft", "tpot", "e2e") for statistic in STATISTICS}
METRICS |= {"output_tokens_per_s", "output_tokens_per_s_per_device", "requests_per_s"}
METRICS |= {"goodput_requests_per_s"}
METRICS |= {f"itl_{statistic}_ms" for statistic in [*STATISTICS[1:], "max"]}
METRICS |= {"error_rate", "usd_per_million_tokens"}
ROW = {
    "model", "label", "source", "origin", "backend", "hardware", "options", "devices", "champion",
    "measured_by", "usd_per_hour", "price_basis", "version",
    "concurrency", "request_rate", "input_tokens", "output_tokens", "requests",
    "rank", "score", "pareto", "why_no_score", "status",
    "replicas_needed", "machines_needed", "usd_per_month",
}  # fmt: skip


def test_the_python_api():
    names = "BadInput EnginesweepError PlanResult RunResult StatusResult compare "
    names += "plan plan_all run run_all status status_all"
    assert [getattr(enginesweep, name).__name__ for name in enginesweep.__all__] == names.split()
    assert issubclass(enginesweep.BadInput, enginesweep.EnginesweepError)
    assert (resources.files(enginesweep) / "py.typed").is_file()
    sources, *keywords = inspect.signature(enginesweep.compare).parameters.values()
    assert (sources.name, sources.kind) == ("sources", sources.VAR_POSITIONAL)
    assert {(p.kind, p.default) for p in keywords} == {(sources.KEYWORD_ONLY, None)}
    assert {p.name: str(p.annotation).replace("collections.abc.", "") for p in keywords} == {
        "objective": "str | None",
        "limits": "Mapping[str, float] | None",
        "traffic": "str | float | None",
        "prices": "Mapping[str, float] | None",
        "where": "Mapping[str, object] | None",
        "groups": "Mapping[str, str | Sequence[str]] | None",
        "columns": "Mapping[str, str] | None",
        "constants": "Mapping[str, object] | None",
        "decimal": "str | None",
    }
    assert not pages.unnamed("compare.md", [p.name for p in keywords])
    with pytest.raises(enginesweep.BadInput, match="no such file"):
        enginesweep.compare("none.csv")


def test_any_iterable_stands_for_several():
    frame = enginesweep.compare(iter([Path("llama2-70b")]), where={"concurrency": range(2, 11)})
    assert set(frame["concurrency"]) == {5, 10}


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        ("llama2-70b", {"prices": {"L4": None}}, r"prices\['L4'\]: .* number, but got None"),
        ("llama2-70b", {"where": "concurrency=5"}, "where: .* dictionary"),
        ("llama2-70b", {"where": {"concurrency": []}}, "at least 1 item"),
        ("", {}, "a name or a path, and not ''"),
        (pandas.DataFrame({"llama2-70b": []}), {}, "not a DataFrame"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_bad_input(source, keywords, message):
    with pytest.raises(enginesweep.BadInput, match=message):
        enginesweep.compare(source, **keywords)


def test_importing_the_package_loads_only_its_errors():
    code = "import enginesweep, sys; print(*sorted(m for m in sys.modules if 'enginesweep.' in m))"
    code += "; enginesweep.airflow; print('pydantic' in sys.modules or 'airflow' in sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == ["enginesweep.core", "enginesweep.core.errors", "False"]


def test_the_python_example(capsys):
    exec(pages.example("compare.md", "enginesweep.compare("), {})
    assert capsys.readouterr().out == pages.example("compare.md", "ml.g5.12xlarge 5 ")


def test_the_keys_of_the_json_and_the_columns_of_the_frame():
    question = Question(["llama2-70b"], traffic=Traffic.parse("9"))
    answer = json.loads(b"".join(exports.as_json(compare(question))))
    (ranking,), (sheet,) = answer["rankings"], answer["sheets"]
    for found, keys in [
        (answer, {"goal", "traffic", "warnings", "sheets", "rankings"}),
        (answer["goal"], {"objective", "limits"}),
        (answer["traffic"], {"amount", "unit"}),
        (sheet, {"name", "rows", "columns"}),
        (sheet["columns"][0], {"header", "meaning", "remark"}),
        (ranking, {"model", "reason", "pareto_axes", "winner", "nearest_miss", "rows"}),
        *((row, ROW | METRICS) for row in [ranking["winner"], *ranking["rows"]]),
    ]:
        assert found.keys() == keys
        assert not pages.unnamed("compare.md", keys - METRICS)

    frame = enginesweep.compare("llama2-70b", traffic=9)
    options = {"option:tensor_parallel_size", "option:quantization"}
    assert set(frame.columns) == ROW - {"options"} | options | METRICS | {"ranking"}
    assert frame.attrs == {key: answer[key] for key in ("goal", "warnings", "sheets")}


def test_the_names_in_mlflow_that_only_some_runs_have(project):
    """test_tracking.py has the rest, as a real MLflow got them."""
    plan = project.write(goal={"limits": {"tpot_p50_ms": 9}}).preview().plan
    level = dict.fromkeys(Measurement.model_fields) | {"workload": "w1", "request_rate": 2.5}
    level |= {"metrics": {"error_rate": 0}, "doubts": ("why",)}
    facts = {"compile_s": 9, "cache_hit": False, "cache_repo": "a/b", "exported_from": "hub"}
    trial = Trial.model_construct(
        number=1,
        label="",
        status="ok",
        candidate=Candidate.of(0, plan.sweep.spaces[0], {"model": "m", "tp": 2}),
        failure=Failure.model_construct(kind="crashed"),
        toolchain=Toolchain(name="a", version="1"),
        engine=Engine.model_construct(files=(), facts=facts | {"weights_mib": 1}),
        drift=Drift(positions=1, kl=None, agreement=None),
        measurements=[Measurement.model_construct(**level)],
    )
    stop = Stop(queue="cpu", kind="budget", reason="")
    pick = SimpleNamespace(workload="w1", quantization="fp8, int8 KV", trial=trial)
    of_trial = fields.of_trial(plan, trial)
    of_outcome = fields.of_outcome(plan, Outcome(decision="kept", reason=""), None, [stop])
    counts = "requests target_input_tokens_mean input_tokens_mean output_tokens_mean"
    for found, prefix, names in [
        (of_trial.params, "", "request_rate tensor_parallel_size"),
        (of_trial.metrics, "", "drift_kl drift_agreement rouge1 reference_rouge1"),
        (of_trial.metrics, "", "compile_s cache_hit weights_mib"),
        (of_trial.metrics, "w1/r2.5/", f"error_rate {counts}"),
        (of_trial.tags, "", "reason why_no_score failure warnings toolchain_cpu_features"),
        (of_trial.tags, "", "cache_repo exported_from"),
        (of_trial.tags, "w1/r2.5/", "doubts"),
        (of_outcome.metrics | of_outcome.tags, "", "gain error"),
    ]:
        assert {prefix + name for name in names.split()} <= found.keys()
        assert not pages.unnamed("compare.md", names.split())
    assert of_trial.params["option.model"] == "m"
    assert fields.of_plan(plan).params["limit.tpot_p50_ms"] == 9
    assert "stop.cpu" in of_outcome.tags
    assert list(fields.of_picks([pick]).tags) == ["pick.w1.fp8__int8_KV"]


def test_a_later_release_knows_the_rows_that_this_one_imported():
    """Otherwise importing a sheet again would log all of it twice."""
    row = compare(Question(["llama2-70b"])).sheets[0].rows[0]
    assert imports.identity(row) == "975d36a6d34aa544e493"
