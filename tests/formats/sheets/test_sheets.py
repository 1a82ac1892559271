"""Benchmark sheets in the forms that people keep them in, and other tools' result files."""

import json
import re
import shlex

import pytest

from enginesweep.core.errors import BadInput
from enginesweep.formats.sheets import Hints, headers
from enginesweep.steps.compare.sources import read_sheets
from support.sheet_samples import (
    CSV,
    HEADER,
    LINES,
    MARKDOWN,
    guidellm_forms,
    joined,
    vllm_result,
    workbook,
)

EXPECTED = [
    ("org/m", "g5.12xlarge", 4, 1024, {"output_tokens_per_s": 1256.5, "ttft_p95_ms": 150}),
    ("org/m", "g5.xlarge", 1, 5, {"output_tokens_per_s": 33.25, "ttft_p95_ms": 80.5}),
]


@pytest.fixture
def read(tmp_path):
    def read(content, columns=None, constants=None, decimal=None, name="sheet"):
        (file := tmp_path / name).write_bytes(content.encode() if type(content) is str else content)
        (sheet,) = read_sheets([str(file)], Hints.of(columns or {}, constants or {}, decimal))
        return sheet

    return read


FORMS = {
    "csv": CSV,
    "tsv": joined("\t"),
    "aligned": joined("   "),
    "windows": ("\ufeffsep=;\n" + joined(";")).replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "utf-16": joined("\t").encode("utf-16"),
    "code page": ("Résultats\n" + CSV).encode("cp1252"),
    "title": "Throughput, by model\n\n" + CSV + "\nTotal,,,,1289.75,\nSource: our lab\n",
    "header twice": CSV.replace("150\n", "150\n" + joined(",", [HEADER])),
    "upper case, reversed": joined(
        ",", [[h.upper() for h in HEADER[::-1]], *(x[::-1] for x in LINES)]
    ),
    "misspelt": CSV.replace("Throughput", "Thorughput").replace("Instance", "Instnace"),
    "decimal commas": re.sub(r"(\d)\.(\d+\b)", r"\1,\2", joined(";")).replace("1256", "1.256"),
    "quoted commas": re.sub(r"(\d+)\.(\d+\b)", r'"\1,\2"', CSV),
    "thousands": CSV.replace("1024,1256.5", '"1,024","1,256.5"'),
    "seconds": CSV.replace("(ms)", "[s]").replace("150", "0.15").replace("80.5", "0.0805"),
    "units in cells": CSV.replace(" (ms)", "").replace("150", "0.15 s").replace("80.5", "80.5ms"),
    "units below": joined(
        ",", [[*HEADER[:4], "Throughput", "TTFT p95"], [*[""] * 4, "tok/s", "ms"], *LINES]
    ),
    "markdown": "# Results\n\nSome prose, first.\n\n"
    + MARKDOWN.replace("33.25", "**33.25**")
    + "\nMore.\n",
    "pasted": "| A | B | C | D | E | F | |\n|---|---|\n"
    + "".join(f"{n} | {line} |\n" for n, line in enumerate(joined(" | ").splitlines(), 1))
    + "4 | ||||||\n5 |",
    "xlsx": workbook(["Results"], [], HEADER, *LINES),
    "xlsx, merged": workbook(HEADER, LINES[0], [None, *LINES[1][1:]], merge=["A2:A3"]),
    "json": json.dumps([dict(zip(HEADER, line, strict=True)) for line in LINES]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    rows = read(FORMS[form]).rows
    assert [
        (r.setup.model, r.setup.hardware, r.setup.devices, r.concurrency, r.metrics) for r in rows
    ] == EXPECTED
    assert [row.setup.options for row in rows] == [{"tensor_parallel_size": n} for n in (4, 1)]


@pytest.mark.parametrize(
    ("header", "target", "unit"),
    [
        ("Latency (ms/token) p(95)", "tpot_p95_ms", "ms"),
        ("Latency (ms/token) min", "tpot_min_ms", "ms"),
        ("Time-to-first-token @ P50 (s)", "ttft_p50_ms", "s"),
        ("Median time per output token (s)", "tpot_p50_ms", "s"),
        ("TPOT 95th percentile (µs)", "tpot_p95_ms", "us"),
        ("TPOT per token (s) p90", "tpot_p90_ms", "s"),
        ("Inter Token Latency (ms)", "tpot_mean_ms", "ms"),
        ("p99_e2el_ms", "e2e_p99_ms", "ms"),
        ("Request Latency (s)", "e2e_mean_ms", "s"),
        ("Latency Infernece ms med", "ignore", None),
        ("TTFT p99.9 (ms)", "ignore", None),
        ("Output Token Throughput (t/s)", "output_tokens_per_s", None),
        ("output_tps", "output_tokens_per_s", None),
        ("Tokens per minute", "output_tokens_per_s", "/min"),
        ("tok/s/GPU", "output_tokens_per_s_per_device", None),
        ("Total token throughput (tok/s)", "ignore", None),
        ("tokens/s per user", "ignore", None),
        ("Requests per Second", "requests_per_s", None),
        ("Price ($/hr)", "usd_per_hour", None),
        ("Cost per 1M tokens ($)", "usd_per_million_tokens", None),
        ("Price (€/h)", "ignore", None),
        ("Error rate (%)", "error_rate", "%"),
        ("Price (¥/h)", "ignore", None),
        ("Price (CAD $/h)", "ignore", None),
        ("Price (cents/h)", "ignore", None),
        ("M tokens/$", "ignore", None),
        ("Throughput (M tokens/h)", "ignore", None),
        ("Q4_K_M tokens/s", "output_tokens_per_s", None),
        ("Tokens/s/W", "ignore", None),
        ("Tok/s per chip", "output_tokens_per_s_per_device", None),
        ("Target tokens/s", "ignore", None),
        ("Tokens/s at SLO", "output_tokens_per_s", None),
        ("TPOT (tokens/s)", "ignore", None),
        ("Prefill latency (ms/token)", "ignore", None),
        ("TTFT 99.9th percentile (ms)", "ignore", None),
        ("TTFT q95 (ms)", "ttft_p95_ms", "ms"),
        ("TTFT (ms) 95", "ttft_p95_ms", "ms"),
        ("% failed", "error_rate", "%"),
        ("HF Model ID", "model", None),
        ("Model Path", "model", None),
        ("EC2 Instance", "hardware", None),
        ("Concurrency level", "concurrency", None),
        ("TP degree", "option:tensor_parallel_size", None),
        ("max_num_seqs", "option:max_batch_size", None),
        ("Throughput", None, None),
        ("average latency (ms)", None, None),
    ],
)
def test_what_a_header_means(header, target, unit):
    meaning = headers.meaning_of(header)
    assert (meaning.target, meaning.unit) == (target, unit)


@pytest.mark.parametrize(
    ("header", "named", "metric", "value"),
    [
        ("Latency (s)", "'Latency (s)' is ambiguous", "tpot_mean_ms", 2000),
        ("TTFT p95", "'TTFT p95' is ambiguous: it names no unit", "ttft_p95_ms", 2),
        ("Throughput (tok/s)", "'tokens/s' and 'Throughput (tok/s)'", "output_tokens_per_s", 9),
        ("tokens/s", "'tokens/s' and 'tokens/s'", "output_tokens_per_s", 9),
    ],
)
def test_an_ambiguous_column_is_named_with_a_flag_that_settles_it(
    read, header, named, metric, value
):
    content = f"model,tokens/s,{header}\nm,9,2\n"
    with pytest.raises(BadInput, match=f"sheet:1: .*{re.escape(named)}") as refusal:
        read(content)
    (flag,) = shlex.split(re.search(r"--column ('[^']+'|[^ ,]+)", str(refusal.value))[1])
    assert read(content, dict([flag.split("=")])).rows[0].metrics[metric] == value


@pytest.mark.parametrize("cell", ["fast", "-3", "inf", "1e999", "1_0", "1.2.3", "#DIV/0!", "3 kg"])
def test_a_bad_cell_is_named(read, cell):
    content = CSV.replace("80.5", cell)
    with pytest.raises(BadInput, match=rf"sheet:3: '{re.escape(cell)}' in the column 'TTFT p95"):
        read(content)
    assert len(read(content, {"ttft P95 (ms)": "ignore"}).rows) == 2


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,250", 1250, 1.25), ("1.250", 1.25, 1250)])
def test_a_mark_that_could_be_either_is_not_guessed(read, cell, point, comma):
    content = f"model;tokens/s\nm;{cell}\n"
    with pytest.raises(BadInput, match="--decimal"):
        read(content)
    values = [read(content, decimal=mark).rows[0].metrics for mark in ("point", "comma")]
    assert values == [{"output_tokens_per_s": value} for value in (point, comma)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \r\n", "sheet: is empty"),
        ("a,b\n1,2\n", "found no header"),
        ("model,tokens/s\n", "no rows under the header"),
        ("model,tokens/s\nm,33,25\n", "sheet:2: has more cells than the header"),
        ("model,users,tokens/s\nm,2.5,3\n", "'2.5' in the column 'users' is not a whole number"),
        ("tokens/s,error rate\n3,5\n", "error_rate:%"),
        ('{"a": 1,\n', "sheet:2: this is not valid JSON"),
        ('{"benchmarks": [3]}', "looks like a tool's result file"),
        (b"PK\x03\x04 cut off", "cannot be read as a workbook"),
        (b"\x89PNG\0", "neither text nor a workbook"),
    ],
)
def test_a_broken_file_is_refused(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "gpu\ttokens/s\na\t1.250\nb\t980\n",
        'gpu,tokens/s\na,1.250\nb,"52,5"\n',
        "gpu;tokens/s\na;1,250\nb;52.5\n",
    ],
)
def test_thousands_are_not_guessed_from_a_weak_sign(read, content):
    with pytest.raises(BadInput, match=r"sheet:2: .*--decimal"):
        read(content)
    rates = {read(content, decimal=m).rows[0].metrics["output_tokens_per_s"] for m in ".,"}
    assert rates == {1.25, 1250}


@pytest.mark.parametrize(
    ("unit", "cell"), [("k tokens/s", 1.5), ("tokens/hour", 5_400_000), ("tokens/ms", 1.5)]
)
def test_a_rate_in_another_unit(read, unit, cell):
    (row,) = read(f"gpu,Throughput ({unit})\nL4,{cell}\n").rows
    assert row.metrics == {"output_tokens_per_s": 1500}


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Requests,Errors", "50,1", (50, 0.02, False)),
        ("Requests,Successful requests", "50,30", (50, 0.4, False)),
        ("Successes,Failures", "49,1", (50, 0.02, False)),
        ("Errors,Success rate", "1,98%", (None, 0.02, False)),
        ("Errors,Error rate", "1,0.02", (None, 0.02, False)),
        ("Successes", "0", (None, 1, False)),
        ("Errors", "0", (None, 0, False)),
        ("Errors", "1", (None, None, True)),
        ("Successful", "no", (None, None, True)),
    ],
)
def test_counts_of_requests_tell_the_error_rate_or_bar_the_row(read, header, cells, expected):
    (row,) = read(f"tokens/s,{header}\n9,{cells}\n").rows
    assert (row.requests, row.metrics.get("error_rate"), bool(row.doubt)) == expected
    assert not row.setup.options


def test_a_success_rate_tells_the_errors(read):
    rows = read("tokens/s,Success rate\n1,100%\n3,61%\n").rows
    assert [row.metrics["error_rate"] for row in rows] == [0, 0.39]
    (warning,) = read(workbook(["tokens/s", "Error rate (%)"], [1, 0.05])).warnings
    assert "--column 'Error rate (%)=error_rate'" in warning


@pytest.mark.parametrize("total", ["Total,,,17", ",,Total,17", ",L4 Total,,17", ",Maximum,,17"])
def test_a_total_is_no_row_wherever_its_label_stands(read, total):
    sheet = read(f",gpu,kernel,tokens/s\n0,L4,a,9\n1,L4,b,8\n{total}\n")
    assert len(sheet.rows) == 2
    assert "left out line 4" in sheet.warnings[0]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("gpu,tokens/s\na,9\n\ngpu,users,tokens/s\nb,1,2\n", "another table, from line 1"),
        ("gpu,tokens/s\na,9\nLlama 70B\nb,2\n", "such as 'Llama 70B'"),
        ("gpu,users,tokens/s\na,1,9\n,2,17\n", "'gpu' names nothing in line 3"),
    ],
)
def test_a_layout_that_could_mislead_is_warned_of(read, content, warning):
    assert warning in read(content).warnings[0]


def test_a_long_workbook_keeps_every_figure(read):
    rates = [[10.0, 100.05, 1e-7, 2e21, 33.125][n % 5] for n in range(450)]
    rows = read(workbook(["gpu", "tp", "tokens/s"], *(["L4", 10, rate] for rate in rates))).rows
    assert [row.metrics["output_tokens_per_s"] for row in rows] == rates
    assert len({row.setup for row in rows}) == 1


def test_a_column_flag_must_name_a_column_and_a_meaning(read):
    with pytest.raises(BadInput, match=r"no sheet has a column 'Userz'\. Did you mean 'Users'"):
        read(CSV, {"Userz": "concurrency"})
    with pytest.raises(BadInput, match="Did you mean 'ttft_p95_ms'"):
        read(CSV, {"Users": "ttft_p95"})
    sheet = read("Gerät,Durchsatz\nL4,7\n", {"Gerät": "hardware", "Durchsatz": "requests_per_s"})
    assert (sheet.rows[0].setup.hardware, sheet.rows[0].metrics) == ("L4", {"requests_per_s": 7})


def test_gaps_and_failures_are_unknown_and_never_zero(read):
    sheet = read("model,tokens/s,ttft_p95_ms\nm,n/a,0\n,OOM,\nM,4,3\n", constants={"model": "m"})
    assert [list(row.metrics.values()) for row in sheet.rows] == [
        [None, None],
        [None, None],
        [4, 3],
    ]
    assert [row.doubt for row in sheet.rows] == [None, "the sheet says 'OOM'", None]
    assert {row.setup.model for row in sheet.rows} == {"m"}
    assert "'ttft_p95_ms' is unknown in lines 2, 3" in sheet.warnings[1]


def test_vllm_bench_serve(read):
    good, bad = read(vllm_result(8, 0) + "\n" + vllm_result(None, 2)).rows
    assert (good.setup.hardware, good.setup.measured_by) == ("g6e.xlarge", "vllm bench serve")
    assert (good.concurrency, good.request_rate, good.input_tokens) == (8, None, 512)
    assert good.metrics == {
        "output_tokens_per_s": 64,
        "error_rate": 0,
        "tpot_p50_ms": 12.125,
        "e2e_p99_ms": 900,
        "itl_p50_ms": 11,
    }
    assert (bad.concurrency, bad.metrics["error_rate"]) == (None, 0.2)


def test_what_vllm_counted_goes_before_its_metadata(read):
    told = {"num_prompts": 10, "model": "alias", "output_len": "500", "concurrency": "16"}
    (row,) = read(json.dumps(told | json.loads(vllm_result(None, 0)))).rows
    assert (row.setup.model, row.output_tokens, row.concurrency) == ("org/m", 128, 16)


@pytest.mark.parametrize(("sent", "error_rate"), [({"num_prompts": 10}, 0.2), ({}, None)])
def test_errors_that_vllm_did_not_count_are_derived_or_unknown(read, sent, error_rate):
    (row,) = read(json.dumps(sent | {"completed": 8, "output_throughput": 9})).rows
    assert row.metrics.get("error_rate") == error_rate


def test_a_folder_of_vllm_results_is_one_curve_unless_a_load_repeats(tmp_path):
    def labels(name, users):
        result = {"completed": 1, "output_throughput": 9, "max_concurrency": users, "gpu": "L4"}
        (tmp_path / f"{name}.json").write_text(json.dumps(result))
        found = read_sheets([str(tmp_path)], Hints())
        return [setup.label for setup in {row.setup for sheet in found for row in sheet.rows}]

    assert labels("a", 1) == labels("b", 2) == ["L4"]
    assert labels("c", 2) == ["L4"] * 3


@pytest.mark.parametrize("name", guidellm_forms())
def test_guidellm_with_its_inter_token_latency_as_our_tpot(read, name):
    (row,) = read(guidellm_forms()[name], name=name).rows
    assert (row.setup.model, row.setup.measured_by, row.concurrency) == ("org/m", "GuideLLM", 4)
    wanted = {"tpot_p95_ms": 20, "e2e_mean_ms": 300, "output_tokens_per_s": 200, "error_rate": 0.1}
    assert {name: row.metrics[name] for name in wanted} == wanted


def test_the_pasted_sheet_has_eight_rows_which_the_example_repeats(shared):
    pasted, example = read_sheets(
        [str(shared / "inputs/llama2-70b-benchmark-sheet.txt"), "llama2-70b"], Hints()
    )
    assert [row.line for row in pasted.rows] == list(range(4, 12))
    assert not pasted.warnings
    theirs, ours = ({row.name: row.metrics for row in sheet.rows} for sheet in (pasted, example))
    assert ours == {name: pytest.approx(metrics, abs=1e-4) for name, metrics in theirs.items()}
