"""`compare`: goals, cost, the Pareto front, mixes of sweeps and sheets, and the exports."""

import csv
import json
import subprocess
import sys

import pytest

import enginesweep
from enginesweep.core.errors import BadInput
from enginesweep.report import exports
from enginesweep.selection.effects import effects
from enginesweep.selection.ranking import rank
from enginesweep.steps.compare.task import Question, compare

COST = "usd_per_million_tokens"
HOSTILE = '=cmd|"/c calc"!A1 </script><img src=x onerror=alert(1)> *[a](b)*'


@pytest.fixture
def sheet(tmp_path):
    def write(header, *lines, name="sheet.csv"):
        with (file := tmp_path / name).open("w", newline="") as text:
            csv.writer(text).writerows([header.split(","), *lines])
        return str(file)

    return write


def best(frame):
    return [
        (r.hardware, r.concurrency, round(getattr(r, COST), 2))
        for r in frame.query("rank == 1").itertuples()
    ]


@pytest.mark.parametrize(
    ("limits", "winner", "passing"),
    [
        ({"tpot_p50_ms": 150}, [("ml.g5.12xlarge", 5, 59.08)], 3),
        ({}, [("ml.g5.12xlarge", 20, 35.00)], 8),
        ({"tpot_p95_ms": 200}, [("ml.g5.48xlarge", 1, 419.41)], 1),
        ({"tpot_p95_ms": 100}, [], 0),
    ],
)
def test_the_known_answers_of_the_example(limits, winner, passing):
    frame = enginesweep.compare("llama2-70b", objective="cost", limits=limits)
    assert (best(frame), frame["score"].count(), len(frame)) == (winner, passing, 8)
    assert set(frame["origin"]) == {"imported"}


def test_the_known_answers_of_all_sixty_rows(shared):
    def picks(objective, **where):
        groups = {size: f"*-{size}*" for size in ("7B", "13B", "70B")}
        file = shared / "samples/aws/llama2-sagemaker/sagemaker.csv"
        frame = enginesweep.compare(file, objective=objective, groups=groups, where=where)
        assert len(frame) == (15 if where else 60)
        assert "derived" in frame.attrs["warnings"][0]
        winners = frame.query("rank == 1").set_index("ranking").loc[list(groups)]
        return [(hardware.removeprefix("ml."), cost) for hardware, _, cost in best(winners)]

    small, large, p4d = "g5.2xlarge", "g5.12xlarge", "p4d.24xlarge"
    assert picks("cost") == [(small, 1.34), (small, 3.31), (p4d, 32.56)]
    assert picks("cost", concurrency=5) == [(small, 3.21), (small, 5.87), (large, 59.08)]
    assert picks("latency", concurrency=1) == [(large, 32.05), (large, 41.76), (p4d, 427.05)]
    assert [name for name, _ in picks("throughput", concurrency=20)] == [p4d] * 3


def test_no_winner_shows_the_nearest_miss_and_exits_with_1(project):
    flags = ("compare", "llama2-70b", "--objective", "cost", "--limit", "tpot_p95_ms=100")
    shown = project.cli(*flags, status=1).stdout
    assert "The nearest miss is ml.g5.48xlarge tp=8 at 1 user: tpot_p95_ms is 179.228" in shown
    assert "tp                   -> option:tensor_parallel_size" in shown
    assert "2025-01-26" in shown
    (ranking,) = json.loads(project.cli(*flags, "--json", status=1).stdout)["rankings"]
    assert (ranking["winner"], len(ranking["rows"])) == (None, 8)
    miss = ranking["nearest_miss"]
    assert (miss["hardware"], miss["concurrency"], miss["ttft_p50_ms"]) == (
        "ml.g5.48xlarge",
        1,
        None,
    )


def test_an_error_has_the_shape_of_an_answer(project):
    answer = json.loads(project.cli("compare", "none.csv", "--json", status=2).stdout)
    assert (answer["rankings"], list(answer)) == ([], ["rankings", "error"])


def test_several_machines_do_not_get_the_price_of_one(sheet):
    file = sheet("instance,Instance count,tokens/s", ("g5.xlarge", 1, 100), ("g5.xlarge", 4, 300))
    frame = enginesweep.compare(file, objective="cost")
    assert frame[COST].fillna(-1).tolist() == pytest.approx([1.006 / 0.36, -1])
    assert "instance_count=4" in frame.attrs["warnings"][0]


def test_tables_under_headings_are_told_apart(tmp_path):
    table = "## {}\n\n| GPU | tokens/s |\n|---|---|\n| L4 | {} |\n\n"
    (file := tmp_path / "a.md").write_text(table.format("70B", 1) + table.format("8B", 9))
    frame = enginesweep.compare(file)
    assert frame["label"].tolist() == ["L4 (a.md (table 2))", "L4 (a.md (table 1))"]
    assert "name no model, and are ranked as one" in frame.attrs["warnings"][0]


def test_no_formula_starts_after_a_semicolon(sheet):
    file = sheet("gpu,status,tokens/s", ("a;=1+1", "b; @SUM(1)", 1))
    text = exports.as_csv(compare(Question([file])))
    assert {piece[:2] for piece in text.split(";")[1:]} == {"'=", "' "}


def test_prices_are_shared_among_replicas_overridden_or_unknown(sheet, tmp_path, monkeypatch):
    lines = [("g5.12xlarge", 4), ("ML.G5.12XLARGE", 4), ("g5.12xlarge", 1), ("my-box", 1)]
    file = sheet("instance,tp,tokens/s", *((*line, 1e6 / 3600) for line in lines))

    def costs(**arguments):  # At a million tokens an hour, each is a replica's price.
        return enginesweep.compare(file, **arguments)[COST].fillna(-1).tolist()

    assert costs() == pytest.approx([5.672, 7.09, 5.672 / 4, -1])
    assert costs(prices={"g5.12xlarge": 4, "my-box": 3}) == pytest.approx([4, 7.09, 1, 3])
    frame = enginesweep.compare(file, objective="cost")
    assert frame.iloc[-1]["why_no_score"] == f"{COST} is unknown"
    assert "No price is known for my-box" in frame.attrs["warnings"][0]
    (tmp_path / "hardware.yaml").write_text("ml.g5.12xlarge: {usd_per_hour: 6}")
    monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(tmp_path))
    assert costs()[1] == pytest.approx(6)


@pytest.mark.parametrize(
    ("traffic", "replicas", "machines"),
    [
        ("500", 5, 2),
        ("0.4k tokens/s", 4, 1),
        ("3 requests/s", 2, 1),
        ("90 users", 9, 3),
        ("1 tokens/day", 1, 1),
    ],
)
def test_a_traffic_target_is_billed_in_whole_machines(sheet, traffic, replicas, machines):
    header = "instance,tp,users,output tokens,tokens/s"
    file = sheet(header, ("g5.12xlarge", 1, 10, 50, 100), ("my-box", 1, 10, 50, 100))
    frame = enginesweep.compare(file, traffic=traffic)
    assert frame["replicas_needed"].tolist() == [replicas] * 2
    assert frame["usd_per_month"].fillna(-1).tolist() == pytest.approx([machines * 5.672 * 730, -1])


def test_the_best_latency_at_a_light_load_is_warned_of(sheet):
    lines = [("A", 1, 5), ("A", 32, 90), ("B", 1, 9), ("B", 32, 20)]
    file = sheet("gpu,users,tpot_p50_ms", *lines)
    (warning,) = enginesweep.compare(file, objective="latency").attrs["warnings"]
    assert "best latency is at 1 user" in warning
    assert "--where concurrency=32" in warning
    frame = enginesweep.compare(file, objective="latency", where={"concurrency": 32})
    assert (frame["hardware"][0], frame.attrs["warnings"]) == ("B", [])


def test_a_latency_sweep_is_warned_of_a_lighter_load_than_it_serves(project):
    def is_warned(concurrency):
        project.write(goal={"objective": "latency"}, workload={"concurrency": concurrency})
        return any("best at the lightest load" in text for text in project.preview().plan.warnings)

    assert (is_warned([1, 32]), is_warned(32)) == (True, False)


def test_a_row_with_errors_wins_only_under_a_limit_on_them(sheet):
    file = sheet("gpu,tokens/s,error rate (%),tpot_p50_ms", ("L4", 900, 5, 1), ("T4", 100, 0, 9))
    assert enginesweep.compare(file)[["hardware", "pareto"]].values.tolist() == [
        ["T4", True],
        ["L4", False],
    ]
    assert enginesweep.compare(file, limits={"error_rate": 0.1})["hardware"][0] == "L4"


def test_a_sweep_ranks_as_in_its_run_and_mixes_with_a_sheet(project, sheet):
    workloads = [
        {"input_tokens": tokens, "output_tokens": 8, "concurrency": [1, 2], "requests": 4}
        for tokens in (16, 64)
    ]
    space = project.by_speed([12, 2, -1], usd_per_hour=2)
    run = project.write(space, workloads=workloads, promote={"mode": "apply"}).sweep()
    leader = rank(run.trials(), run.plan.sweep)[0]
    for source in ("chat", f"chat/{run.id}", run.id[:8], project.file):
        frame = enginesweep.compare(source)
        assert (frame["label"][0], frame["score"][0], frame["champion"][0]) == (
            "tpot=2",
            leader.score,
            True,
        )
        assert "out of memory" in frame.iloc[-1]["why_no_score"]
        assert not frame.attrs["warnings"]
    cheaper = enginesweep.compare("chat", prices={"local": 1})
    assert cheaper[COST][0] == pytest.approx(frame[COST][0] / 2)

    file = sheet("model,isl,osl,tokens/s", (run.plan.model.id, 1000, 8, 1e6))
    mixed = enginesweep.compare("chat", file)
    assert mixed["origin"].tolist()[:2] == ["imported", "measured"]
    workloads_differ, tools_differ = mixed.attrs["warnings"]
    assert "workloads differ" in workloads_differ
    assert "1000 input and 8 output tokens" in workloads_differ
    assert "measuring tools differ" in tools_differ
    assert set(enginesweep.compare("chat", file, where={"input_tokens": 64})["origin"]) == {
        "measured"
    }


def test_effects_are_told_apart_in_an_unbalanced_sheet(sheet):
    points = [
        (1, "a", "x"),
        (1, "b", "x"),
        (2, "a", "x"),
        (2, "a", "y"),
        (2, "b", "y"),
        (1, "b", "y"),
    ]
    lines = [
        (*point, 100 * 3 ** (point[0] - 1) * (1.2 if point[1] == "b" else 1))
        for point in points[:5]
    ]
    (ranking,) = compare(Question([sheet("threads,kernel,colour,tokens/s", *lines)])).rankings
    found = [
        (e.name, e.choices[0].value, round(e.spread, 6), e.is_entangled) for e in effects(ranking)
    ]
    assert found[:2] == [("threads", "2", 2, False), ("kernel", "b", 0.2, False)]
    assert found[2][::2] == ("colour", 0)
    file = sheet("threads,kernel,tokens/s", (1, "a", 1), (2, "a", 2), (3, "b", 9))
    assert all(effect.is_entangled for effect in effects(compare(Question([file])).rankings[0]))


def test_exports_read_back_and_keep_text_as_text(sheet, tmp_path):
    header = "model,instance,kernel,users,tokens/s,ttft_p95_ms"
    file = sheet(
        header, (HOSTILE, "g5.xlarge", "@SUM(1)", 2, 50.5, 9), (HOSTILE, "+x", "-1", 4, 70, 99)
    )
    comparison = compare(Question([file], limits={"ttft_p95_ms": 10}))
    (exported := tmp_path / "out.csv").write_text(exports.as_csv(comparison), newline="")
    first, second = csv.DictReader(exported.read_text().splitlines())
    assert (first["model"], first["option:kernel"], second["hardware"]) == (
        f"'{HOSTILE}",
        "'@SUM(1)",
        "'+x",
    )
    assert (second["option:kernel"], second["rank"]) == ("-1", "")
    assert (first["champion"], first["pareto"]) == ("false", "true")
    assert second["why_no_score"] == "ttft_p95_ms is 99, and the limit is 10"
    (markdown := tmp_path / "out.md").write_text(exports.as_markdown(comparison))
    assert "<" not in markdown.read_text().replace("<= 10", "")
    assert r"\*\[a\](b)\*" in markdown.read_text()
    figures = ["concurrency", "output_tokens_per_s", "ttft_p95_ms", COST]
    assert enginesweep.compare(exported)[figures].equals(enginesweep.compare(file)[figures])
    assert json.loads(b"".join(exports.as_json(comparison)))["rankings"][0]["model"] == HOSTILE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objective": "speed"}, "--objective: 'speed' is unknown"),
        ({"limits": {"tpot_p95": 1}}, "Did you mean 'tpot_p95_ms'"),
        ({"limits": {"tpot_p95_ms": -1}}, "--limit tpot_p95_ms: "),
        ({"prices": {"ml.g5.12xlarg": 1}}, "Did you mean 'ml.g5.12xlarge'"),
        ({"prices": {"ml.g5.12xlarge": 0}}, "above 0"),
        ({"traffic": "lots"}, "--traffic: cannot read 'lots'"),
        ({"where": {"concurrency": 7}}, "There are: 1, 5, 10, 20"),
        ({"where": {"concurency": 5}}, "Did you mean 'concurrency'"),
        ({"groups": {"7B": "*-7b*"}}, "fits no model"),
        ({"constants": {"tpot_p50_ms": 1}}, "only a field"),
    ],
)
def test_a_bad_flag_is_refused_with_a_remedy(arguments, message):
    with pytest.raises(BadInput, match=message):
        enginesweep.compare("llama2-70b", **arguments)


def test_an_export_never_replaces_its_source(project, sheet):
    file = sheet("gpu,tokens/s", ("L4", 1))
    assert "is a source" in project.cli("compare", file, "--csv", file, status=2).stderr
    assert len(enginesweep.compare(file)) == 1


def test_comparing_loads_no_heavy_library():
    code = (
        "import sys; from enginesweep.cli import compare as c\n"
        "c.compare_task.compare(c.compare_task.Question(['llama2-70b']))\n"
        "print(*{'airflow', 'mlflow', 'pandas', 'numpy', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
