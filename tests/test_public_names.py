"""The names that users' code depends on: of Python, of `compare`'s exports and of MLflow.

Adding one is fine. Renaming or removing one breaks users.
"""

import inspect
import json
import subprocess
import sys
from importlib import resources

import pytest

import enginesweep
import pages
from enginesweep.report import exports
from enginesweep.selection.traffic import Traffic
from enginesweep.steps.comparing import Question, compare

STATISTICS = ["min", "mean", "p50", "p90", "p95", "p99"]
METRICS = {f"{kind}_{statistic}_ms" for kind in ("ttft", "tpot", "e2e") for statistic in STATISTICS}
METRICS |= {"output_tokens_per_s", "output_tokens_per_s_per_device", "requests_per_s"}
METRICS |= {"error_rate", "usd_per_million_tokens"}
ROW = {
    "model", "label", "source", "origin", "backend", "hardware", "options", "devices", "champion",
    "measured_by", "usd_per_hour", "price_basis",
    "concurrency", "request_rate", "input_tokens", "output_tokens", "requests",
    "rank", "score", "pareto", "why_no_score",
    "replicas_needed", "machines_needed", "usd_per_month",
}  # fmt: skip


def test_the_python_api():
    assert enginesweep.__all__ == ["BadInput", "EnginesweepError", "compare"]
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


def test_importing_the_package_loads_only_its_errors():
    code = "import enginesweep, sys; print(*sorted(m for m in sys.modules if 'enginesweep.' in m))"
    code += "; print('pydantic' in sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == ["enginesweep.core", "enginesweep.core.errors", "False"]


def test_the_python_example(capsys):
    exec(pages.example("compare.md", "import enginesweep"), {})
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
    assert set(frame.columns) == ROW - {"options"} | options | METRICS | {"ranking", "status"}
    assert frame.attrs == {key: answer[key] for key in ("goal", "warnings", "sheets")}
