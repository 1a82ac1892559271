"""For any sheet: repeats are pooled, contradictions are warned of, and advice picks nothing."""

import json
import re
import shlex

import pytest

import enginesweep
from enginesweep.core.errors import BadInput
from enginesweep.report import exports
from enginesweep.steps.compare.task import Question, compare
from support.tool_results import as_csv, vllm_run

RATE = "output_tokens_per_s"
RUNS = {32: (900.0, 910.0, 905.0), 128: (1000.0, 880.0, 700.0)}
SWEEP = as_csv(
    (vllm_run(rate, n, max_num_seqs=size) for size in RUNS for n, rate in enumerate(RUNS[size])),
    index=True,
)


@pytest.fixture
def file(tmp_path):
    def file(text):
        (path := tmp_path / "sheet.csv").write_text(text.replace(" / ", "\n"))
        return str(path)

    return file


def warnings(frame):
    return "\n".join(frame.attrs["warnings"])


def test_repeats_are_ranked_by_their_median_and_show_their_spread(file):
    frame = enginesweep.compare(file(SWEEP))
    columns = ["option:max_batch_size", RATE, "repeats", "score_min", "score_max", "requests"]
    assert frame[columns].values.tolist() == [
        [32, 905, 3, 900, 910, 300],
        [128, 880, 3, 700, 1000, 300],
    ]
    assert f"The widest spread of {RATE} is 700 to 1,000" in warnings(frame)
    assert "the winner's lead is within the spread" in warnings(frame)
    assert frame.attrs["sheets"][0]["rows"] == 6


def test_the_exports_have_the_spread_and_read_back(file):
    comparison = compare(Question([file(SWEEP)]))
    winner = json.loads(b"".join(exports.as_json(comparison)))["rankings"][0]["winner"]
    assert (winner["repeats"], winner["score_min"], winner["score_max"]) == (3, 900, 910)
    again = enginesweep.compare(file(exports.as_csv(comparison)))
    assert again[RATE].tolist() == [905, 880]
    assert "option:repeats" not in again


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Run #", "1 2 3"),
        ("Total output tokens", "900 950 980"),
        ("trial", "run1 run2 run3"),
        ("Seed", "7 8 9"),
        ("OSL", "127 128 126"),
    ],
)
def test_what_differs_between_repeats_does_not_part_them(file, header, cells):
    rates = {"A": (50, 51, 52), "B": (40, 41, 200)}
    lines = [f"{g},{c},{r}" for g in rates for c, r in zip(cells.split(), rates[g], strict=True)]
    frame = enginesweep.compare(file(" / ".join([f"gpu,{header},tokens/s", *lines])))
    assert frame[["hardware", RATE]].values.tolist() == [["A", 51], ["B", 41]]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("users", "1 2"),
        ("OSL", "128 256"),
        ("requests", "100 1000"),
        ("run", "baseline tuned"),
        ("label", "baseline tuned"),
        ("GPU memory utilization", "0.8 0.95"),
    ],
)
def test_other_setups_and_loads_are_no_repeats(file, header, cells):
    first, second = cells.split()
    frame = enginesweep.compare(file(f"gpu,{header},tokens/s / A,{first},5 / A,{second},9"))
    assert frame[RATE].tolist() == [9, 5]
    assert "repeats" not in frame


def test_repeats_that_differ_in_an_unread_column_can_be_parted(file):
    sheet = file("gpu,notes,tokens/s / A,eager,5 / A,graphs,9")
    assert "differ in what is not read: 'notes'" in warnings(enginesweep.compare(sheet))
    assert enginesweep.compare(sheet, columns={"notes": "option"})[RATE].tolist() == [9, 5]


def test_a_result_that_parts_numbered_repeats_is_warned_of(file):
    sheet = file("gpu,run,hits,tokens/s / A,1,71,5 / A,2,74,9 / B,1,70,6 / B,2,75,6")
    assert re.search(r"none are pooled.*'hits'", warnings(enginesweep.compare(sheet)))
    assert enginesweep.compare(sheet, columns={"hits": "ignore"})[RATE].tolist() == [7, 6]


def test_one_run_can_still_be_picked(file):
    assert enginesweep.compare(file(SWEEP), where={"run_number": 0})[RATE].tolist() == [1000, 900]
    sheet = file("gpu,run,tokens/s / A,1,5 / A,2,9")
    assert enginesweep.compare(sheet, where={"run": 1})[RATE].tolist() == [5]


def test_a_bad_repeat_is_not_hidden(file):
    header = "gpu,users,requests,errors,tokens/s"
    frame = enginesweep.compare(file(f"{header} / A,1,50,0,9 / A,1,50,0,9 / A,1,100,10,9"))
    assert (frame["error_rate"][0], frame["status"][0]) == (pytest.approx(0.05), "untrusted")
    frame = enginesweep.compare(file("gpu,tokens/s / A,9 / A,OOM / A,9"))
    assert frame["why_no_score"][0] == "in 1 of 3 repeats, the sheet says 'OOM'"
    sheet = file("gpu,tokens/s,ttft_p95_ms / A,9,80 / A,9,90 / A,9,400")
    frame = enginesweep.compare(sheet, limits={"ttft_p95_ms": 100})
    assert "only when pooled: its repeats have 80 to 400" in warnings(frame)


def test_the_cost_of_repeats_is_that_of_their_pooled_rate(file):
    frame = enginesweep.compare(file("gpu,tokens/s / A,100 / A,300"), prices={"A": 0.72})
    assert frame["usd_per_million_tokens"].tolist() == pytest.approx([1])


@pytest.mark.parametrize(
    ("header", "fine", "wrong", "implied"),
    [
        ("OSL,Tput Decode (TPS),Req Tput (RPS)", "128,31.0,0.2", "128,800.0,4.0", "about 512"),
        ("ttft_p50_ms,ttft_p99_ms", "90,90", "90,0.2", "at most 0.2"),
        ("ttft_mean_ms,e2e_mean_ms", "90,900", "90,2.5", "at most 2.5"),
        ("OSL,ttft_mean_ms,tpot_mean_ms,e2e_mean_ms", "11,50,5,105", "11,50,5,900", "about 100"),
        ("users,tpot_mean_ms,tokens/s", "4,20,190", "4,20,1000", "at most 200"),
        ("request rate,requests/s", "2,2.2", "2,120", "at most 2"),
        ("requests,errors,error rate", "100,5,0.05", "100,5,0", "about 0.05"),
        ("GPUs,tokens/s,tok/s/GPU", "2,100,50", "2,100,100.0", "about 200"),
    ],
)
def test_figures_that_contradict_each_other_are_warned_of(file, header, fine, wrong, implied):
    frame = enginesweep.compare(file(f"kernel,{header} / a,{fine} / b,{wrong}"))
    assert re.search(rf"contradict each other in line 3\. .* it is {implied}\.", warnings(frame))


def test_rps_is_the_load_beside_a_measured_rate(file):
    sheet = file("RPS,Request throughput,Output token throughput / 4,3.9,800.0 / 16,7.5,1500.0")
    best = enginesweep.compare(sheet).iloc[0]
    assert (best["request_rate"], best["requests_per_s"], best[RATE]) == (16, 7.5, 1500)
    assert enginesweep.compare(file("RPS,tokens/s / 4,8 / inf,9"))["request_rate"][1] == 4
    assert enginesweep.compare(file("gpu,RPS / A,4 / B,16"))["requests_per_s"].max() == 16


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        ("tokens/s,k tok/s / 9,2", [f"tokens/s={RATE}", f"k tok/s={RATE}:k/s"]),
        ("RPS,tokens/s / 4,8 / 16,9", ["RPS=request_rate", "RPS=requests_per_s", "RPS=ignore"]),
        ("TTFT,tokens/s / 4,8", ["TTFT=ttft_mean_ms:ms", "TTFT=ttft_mean_ms:s", "TTFT=ignore"]),
        (
            "Latency (ms),tokens/s / 4,8",
            [
                *(f"Latency (ms)={k}_mean_ms" for k in ("tpot", "e2e", "ttft")),
                "Latency (ms)=ignore",
            ],
        ),
    ],
)
def test_advice_gives_every_choice_as_a_whole_flag_that_works(file, text, choices):
    with pytest.raises(BadInput, match="ambiguous") as refusal:
        enginesweep.compare(sheet := file(text))
    assert list(map(shlex.split, str(refusal.value).splitlines()[1:])) == [
        ["--column", c] for c in choices
    ]
    for header, meaning in (choice.split("=") for choice in choices):
        (read,) = enginesweep.compare(sheet, columns={header: meaning}).attrs["sheets"]
        meanings = {column["header"]: column["meaning"] for column in read["columns"]}
        assert meanings[header] == meaning.partition(":")[0]
