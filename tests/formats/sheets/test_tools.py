"""Other tools' result files are told by their keys, and read by each tool's own definitions."""

import csv
import io
import json
import re

import pytest
import yaml

from enginesweep.core.errors import BadInput
from enginesweep.formats.sheets import Hints, headers, tools
from enginesweep.steps.compare.task import Question, compare
from enginesweep.tracking.imports import identity
from support import tool_results as samples
from support.sheet_samples import workbook
from support.tool_results import aiperf_run, as_csv, as_lines, sglang_run, vllm_run

RATE, REQUESTS = "output_tokens_per_s", "requests_per_s"


@pytest.fixture
def compared(tmp_path):
    """Compares one file, or a folder of those in a mapping of names."""

    def compared(content, name="results", *, files=None, **question):
        for own, data in (files or {name: content}).items():
            (file := tmp_path / own).parent.mkdir(exist_ok=True)
            data = data if isinstance(data, str | bytes) else json.dumps(data)
            file.write_bytes(data.encode() if isinstance(data, str) else data)
        sources = dict.fromkeys((tmp_path / own).parent for own in files) if files else [file]
        return compare(Question(list(map(str, sources)), **question))

    return compared


def rows(comparison):
    (ranking,) = comparison.rankings
    return [ranked.row for ranked in ranking.ranked_rows]


def facts(row):
    setup = {name: getattr(row.setup, name) for name in ("model", "backend", "hardware", "devices")}
    load = {"users": row.concurrency, "rate": row.request_rate, "tool": row.setup.measured_by}
    lengths = {"input": row.input_tokens, "output": row.output_tokens}
    return setup | load | lengths | {"options": row.setup.options} | row.metrics


OF_TRTLLM = {"tool": "trtllm-bench", "model": "org/m", "backend": "tensorrt-llm", "devices": 2}
OF_TRTLLM |= {"users": 8, RATE: 320, "tpot_p99_ms": 25.5, "e2e_p50_ms": 380.5}
OF_AIPERF = {"tool": "AIPerf", RATE: 4000, "ttft_p50_ms": 47, "tpot_p50_ms": 14.5, "options": {}}
OF_VLLM = {"tool": "vllm bench serve", "backend": None, "users": 32, "rate": None, RATE: 900}
OF_VLLM |= {"output": 128, "ttft_p50_ms": 200.5, "options": {}}
OF_LLAMA = {"tool": "llama-bench", "model": "llama 8B", "users": 1, RATE: 50, "tpot_mean_ms": 20}
OF_STAGE = {"tool": "inference-perf", "rate": 2, "input": 200, RATE: 128, "error_rate": 0}
OF_STAGE |= {"tpot_p50_ms": 10, "ttft_p50_ms": 70, "e2e_p50_ms": 700, "itl_max_ms": 250}
STAGE = samples.inference_perf_stage(requested_rate=2.0)
OLD_CONFIG = {"endpoint": {"model_names": ["org/m"]}, "loadgen": {"request_rate": 16.0}}
AGGREGATE = {"output_token_throughput_avg": 4000.0, "time_to_first_token_p50": 47.0}
AGGREGATE |= {"inter_token_latency_p50": 14.5, "request_count_avg": 99.67}
OVER_RUNS = {tag: {"mean": mean, "min": 1.0} for tag, mean in AGGREGATE.items()}
SWEPT = {"phases.profiling.concurrency": 64}
ABOUT_RUNS = {"model": "org/m", "variation_values": SWEPT, "failed_runs": []}
FILES = {
    "aiperf-rates.csv": (
        "rate,output_token_throughput_mean,request_count_mean,request_error_rate_mean\n2,9,98,2\n",
        {"tool": "AIPerf", "rate": 2, "error_rate": 0.02, "options": {}},
    ),
    "vllm-probed.json": (
        vllm_run(900.0, **{"max-concurrency": 32}) | {"probe_median_e2el_ms": 5.0},
        OF_VLLM | {"e2e_p50_ms": None},
    ),
    "vllm-throughput.json": (
        {"elapsed_time": 5.0, "num_requests": 100, "total_num_tokens": 64000}
        | {"requests_per_second": 20.0, "tokens_per_second": 12800.0},
        {REQUESTS: 20, RATE: None, "options": {}},
    ),
    "sglang-offline.jsonl": (
        {"successful_requests": 100, "total_latency": 8.0, "total_output_tokens": 6400}
        | {"output_throughput": 800.0, "total_throughput": 4000.0, "last_gen_throughput": 950.5},
        {RATE: 800, "output": 64, "options": {}},
    ),
    "trtllm-latency.log": (
        samples.TRTLLM_LATENCY_PRINTED,
        {RATE: 32, "ttft_mean_ms": 150, "tpot_mean_ms": 30, "e2e_mean_ms": 4000},
    ),
    "aiperf.json": (
        aiperf_run(),
        OF_AIPERF | {"model": "org/m", "users": 64, "itl_p99_ms": 31.5, "error_rate": 0},
    ),
    "aiperf-old.json": (aiperf_run(input_config=OLD_CONFIG), {"model": "org/m", "rate": 16}),
    "aiperf-seconds.json": (
        aiperf_run(time_to_first_token={"unit": "sec", "p50": 0.047}),
        OF_AIPERF,
    ),
    "aiperf-0.1.json": (
        {"records": samples.AIPERF_RECORDS, "input_config": OLD_CONFIG},
        OF_AIPERF | {"model": "org/m", "rate": 16},
    ),
    "aiperf.csv": (samples.AIPERF_CSV, OF_AIPERF | {REQUESTS: 16, "error_rate": 0.05}),
    "aiperf-aggregate.json": (
        {"aiperf_version": "0.9.0", "metrics": OVER_RUNS, "metadata": ABOUT_RUNS},
        OF_AIPERF | {"model": "org/m", "users": 64, "error_rate": 0},
    ),
    "aiperf-aggregate.csv": (
        as_csv({"metric": t} | own for t, own in OVER_RUNS.items())
        + f"\nTotal Runs,2\nSuccessful Runs,2\nVariation Values,{SWEPT}\nModel,org/m\n",
        OF_AIPERF | {"model": "org/m", "users": 64, "error_rate": 0},
    ),
    "aiperf-sweep.csv": (samples.AIPERF_SWEEP_CSV, {"tool": "AIPerf", "users": 128, RATE: 4800}),
    "aiperf-sweep.json": (
        {
            "per_combination_metrics": [
                {
                    "parameters": {"concurrency": 64, "endpoint.streaming": True},
                    "metrics": OVER_RUNS,
                }
            ]
        },
        OF_AIPERF | {"users": 64, "options": {"endpoint.streaming": True}},
    ),
    "vllm.json": (vllm_run(900.0), OF_VLLM | {"itl_p99_ms": 80.5, "error_rate": 0}),
    "vllm-fork.json": ({"latency": 3.5, "hit_share": 0.123456} | vllm_run(900.0), OF_VLLM),
    "vllm.csv": (as_csv([vllm_run(900.0)], index=True), OF_VLLM | {"input": 512}),
    "vllm.log": (samples.VLLM_PRINTED, OF_VLLM),
    "sglang.jsonl": (
        sglang_run(),
        {"tool": "SGLang's bench_serving", "backend": "sglang", "users": None, "rate": 4}
        | {REQUESTS: 4, "e2e_p50_ms": 7000, "itl_p50_ms": 14, "tpot_p50_ms": None, "options": {}},
    ),
    "sglang.log": (
        samples.SGLANG_PRINTED,
        {"backend": "sglang", "users": None, "rate": 4, "e2e_p50_ms": 7000},
    ),
    "trtllm.json": (samples.TRTLLM_REPORT, OF_TRTLLM | {REQUESTS: 20, "ttft_mean_ms": 90}),
    "trtllm.log": (samples.TRTLLM_PRINTED, OF_TRTLLM),
    "llama.md": (
        samples.LLAMA_BENCH_MARKDOWN,
        OF_LLAMA | {"options": {"ngl": 99, "test": "tg128", "quantization": "Q4_K - Medium"}},
    ),
    "llama.json": (samples.LLAMA_BENCH, OF_LLAMA | {"hardware": "L4", "backend": "CUDA"}),
    "llama.csv": (as_csv(samples.LLAMA_BENCH), OF_LLAMA | {"hardware": "L4"}),
    "llmperf.json": (
        samples.LLMPERF,
        {
            "tool": "LLMPerf",
            "users": 4,
            "output": 160,
            RATE: 144,
            REQUESTS: 0.9,
            "tpot_p50_ms": None,
        }
        | {"ttft_p50_ms": 250, "e2e_mean_ms": 4000, "options": {"quantization": "fp8"}},
    ),
    "inference-perf.json": (STAGE, OF_STAGE),
    "inference-perf.yaml": (yaml.safe_dump(STAGE), OF_STAGE),
    "inference-perf-users.json": (
        samples.inference_perf_stage(requested_rate=120, concurrency=2),
        {"users": 2, "rate": None},
    ),
    "fmbench.csv": (
        as_csv([samples.fmbench_line()]),
        {"tool": "FMBench", "hardware": "ml.g5.2xlarge", RATE: 30, REQUESTS: 0.6}
        | {"e2e_p95_ms": 1500, "ttft_p50_ms": 250, "tpot_p50_ms": None}
        | {"options": {"experiment_name": "m-tgi", "payload_file": "payload_en_1-500.jsonl"}},
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_tools_file_gives_its_figures(compared, name):
    content, expected = FILES[name]
    comparison = compared(content, name)
    found = facts(rows(comparison)[0])
    assert {key: found.get(key) for key in expected} == expected
    assert not [warning for warning in comparison.warnings if "contradict" in warning]


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".csv")])
def test_a_tools_csv_reads_the_same_once_a_spreadsheet_has_saved_it(compared, name):
    lines = list(csv.reader(io.StringIO(FILES[name][0])))
    local = [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) for cell in line] for line in lines]
    writer = csv.writer(text := io.StringIO(), delimiter=";", quoting=csv.QUOTE_ALL)
    writer.writerows([["Monday"], [], *local])
    clean = list(map(facts, rows(compared(FILES[name][0]))))
    for saved in (text.getvalue().encode("utf-16"), workbook(*lines)):
        assert list(map(facts, rows(compared(saved)))) == clean


def test_units_a_total_and_a_column_that_someone_added_to_a_tools_csv(compared):
    units, total = {"date": "", "median_ttft_ms": "ms"}, {"date": "Total", "output_throughput": 9}
    runs = [vllm_run(900.0, backend=name) | {"GPU": "L4"} for name in ("openai", "OpenAI")]
    (row,) = rows(compared(as_csv([units, *runs, total])))
    assert (row.setup.hardware, row.setup.options, row.metrics[RATE]) == ("L4", {}, 900)


@pytest.mark.parametrize("tool", tools.TOOLS, ids=lambda tool: tool.name)
def test_a_tool_declares_only_meanings_that_exist(tool):
    targets = {headers.declared(meaning).target for meaning in tool.fields.values()}
    assert {target for target in targets if not target.startswith("option:")} <= {*headers.FIELDS}


@pytest.mark.parametrize("save", [as_csv, as_lines])
def test_whatever_a_vllm_sweep_set_is_an_option(compared, save):
    swept = {"max_lora_rank": 8, "long_prefill_token_threshold": 512, "api-key": "sk-0123456789"}
    shares = [0.8, 0.85, 0.9, 0.92, 0.95]
    runs = [vllm_run(1000 * share, gpu_memory_utilization=share, **swept) for share in shares]
    found = rows(compared(save(runs)))
    assert [row.setup.options.pop("gpu_memory_utilization") for row in found] == shares[::-1]
    assert found[0].setup.options == {"max_lora_rank": 8, "long_prefill_token_threshold": 512}


def test_a_swept_mapping_or_list_tells_setups_apart(compared):
    runs = [vllm_run(900 + n, compilation_config={"sizes": [1, n]}) for n in (2, 4)]
    assert rows(compared(runs))[0].setup.options == {"compilation_config.sizes": "[1, 4]"}


def test_sglang_ranks_the_engines_that_it_measured(compared):
    runs = as_lines([sglang_run("vllm", 8000.0), sglang_run()])
    found = rows(compared(runs, objective="e2e_latency"))
    assert [(row.setup.backend, row.metrics["e2e_p50_ms"]) for row in found] == [
        ("sglang", 7000),
        ("vllm", 8000),
    ]


def test_sglangs_server_settings_are_options_where_they_differ(compared):
    def run(seed, policy, **more):
        server = {"model_path": "org/m", "tp_size": 2, "dp_size": 2, "random_seed": seed}
        server |= {"schedule_policy": policy, "api_key": f"sk-0123456789{seed}", "page_size": 1}
        return sglang_run(server_info=server, **more)

    twice, failed = rows(
        compared([run(1, "lpm"), run(2, "lpm"), run(3, "fcfs", errors=["x"] * 100)])
    )
    assert (twice.setup.model, twice.setup.devices, len(twice.repeats)) == ("org/m", 4, 2)
    assert twice.setup.options == {"tensor_parallel_size": 2, "schedule_policy": "lpm"}
    assert failed.metrics["error_rate"] == 0.25


def test_joined_files_of_two_tools_are_each_read_as_their_own(compared):
    found = rows(compared(as_lines([vllm_run(900.0, model_id=None), sglang_run()])))
    assert [(row.setup.measured_by[:4], row.line) for row in found] == [("SGLa", 2), ("vllm", 1)]


def test_a_log_of_several_runs_has_a_row_for_each(compared):
    log = samples.VLLM_PRINTED + samples.VLLM_PRINTED.replace(": 32", ": 8").replace("900.", "400.")
    assert [(row.concurrency, row.metrics[RATE]) for row in rows(compared(log))] == [
        (32, 900),
        (8, 400),
    ]


def test_a_load_that_is_printed_first_belongs_to_the_report_below(compared):
    unstated = samples.VLLM_PRINTED.split("\n", 2)[2].replace("900.", "950.")
    found = rows(compared(unstated + samples.VLLM_PRINTED))
    assert [(row.concurrency, row.metrics[RATE]) for row in found] == [(None, 950), (32, 900)]


def test_trtllms_total_rate_counts_the_prompt_in_its_later_reports(compared):
    found = rows(compared(samples.TRTLLM_LATENCY_PRINTED + samples.TRTLLM_PRINTED))
    assert [row.metrics[RATE] for row in found] == [320, 32]


def test_two_builds_of_one_model_are_no_repeats(compared):
    log = "".join(f"Engine Directory:\t/{name}\n{samples.TRTLLM_PRINTED}" for name in "ab")
    assert [row.setup.options["engine_dir"] for row in rows(compared(log))] == ["/a", "/b"]
    table = "model,size,test,t/s\nm Q4_0,4.1 GiB,tg128,50\nm Q4_0,4.4 GiB,tg128,40\n"
    assert [row.setup.options["size"] for row in rows(compared(table))] == ["4.1 GiB", "4.4 GiB"]


def test_llama_benchs_depth_is_another_workload(compared):
    comparison = compared("fa,test,t/s\n0,tg128,50\n1,tg128 @ d4096,40\n1,pp512 (warm),900\n")
    assert [row.input_tokens for row in rows(comparison)] == [0, 4096, None]
    assert "whether the rate is of the output" in rows(comparison)[2].doubt
    assert any("the workloads differ" in warning for warning in comparison.warnings)


def test_a_rate_that_the_user_picks_among_llama_benchs_is_still_read_by_its_test(compared):
    table = "Test,t/s old,t/s new,Speedup\npp512,900,950,1.06\ntg128,50,56,1.12\n"
    hints = Hints.of({"t/s new": RATE}, {}, None)
    assert [row.metrics[RATE] for row in rows(compared(table, hints=hints))] == [56, None]


def test_a_page_that_quotes_a_report_is_read_by_its_table(compared):
    page = f"| GPU | tokens/s |\n|---|---|\n| L4 | 7 |\n\n{samples.VLLM_PRINTED}"
    assert [row.metrics[RATE] for row in rows(compared(page))] == [7]


def test_llama_bench_counts_no_prompt_as_output(compared):
    comparison = compared(samples.LLAMA_BENCH_MARKDOWN)
    found = [(row.metrics[RATE], row.metrics.get("ttft_mean_ms")) for row in rows(comparison)]
    assert found == [(50, None), (32, None), (None, 500), (None, 250)]
    assert "counts the prompt too" in comparison.warnings[0]
    by_hand = "GPU,Quantization,Test,t/s\nL4,Q4_0,tg128,56\nL4,Q8_0,pp512,950\nL4,Q8_0,tg128,33\n"
    best = rows(compared(by_hand))[0]
    assert (best.setup.options["quantization"], best.metrics[RATE]) == ("Q4_0", 56)


@pytest.mark.parametrize("header", ["test,t/s", "test,Output token throughput (mean)"])
def test_a_sheet_that_only_resembles_a_tools_is_read_as_any_other(compared, header):
    (row,) = rows(compared(f"{header}\nchat,9\n"))
    assert (row.setup.measured_by, row.metrics) == ("an unstated tool", {RATE: 9})


def test_one_users_rate_never_stands_in_for_the_servers(compared):
    hints = Hints.of({"output_token_throughput_mean": "ignore"}, {}, None)
    with pytest.raises(BadInput, match=r"no column holds a metric.*'e2e_\w+' .*one user's rate"):
        compared(samples.AIPERF_SWEEP_CSV, hints=hints)


def test_a_cancelled_run_cannot_win(compared):
    assert "did not finish" in rows(compared(aiperf_run(was_cancelled=True)))[0].doubt
    runs = FILES["aiperf-aggregate.json"][0] | {"metadata": {"failed_runs": [{"label": "2"}]}}
    lines = FILES["aiperf-aggregate.csv"][0].replace("Successful Runs,2", "Successful Runs,1")
    assert all("did not finish" in rows(compared(content))[0].doubt for content in (runs, lines))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Metric,Value\nSpeed,9\n", "has its metrics in rows"),
        (samples.AIPERF_CSV * 2, "is not AIPerf's export of one run"),
        ({"per_combination_metrics": [{"metrics": 3}]}, "looks like a tool's result file"),
        (aiperf_run(time_to_first_token={"unit": "weeks", "avg": 1}), "has a unit that ttft_mean"),
        ([{"ttft_s": 0.2, "request_output_throughput_token_per_s": 9}], "single requests"),
        ("Timeslice,Metric,Unit,Stat,Value\n0,Request Count,,avg,4\n", "slices of time"),
        ("Request throughput (tokens/s)\n9\n", "its unit is of tokens"),
    ],
    ids=range(7),
)
def test_a_refusal_names_its_cause(compared, content, message):
    with pytest.raises(BadInput, match=message):
        compared(content)


def test_fmbenchs_batches_of_one_payload_are_repeats(compared):
    def batch(tokens):
        own = {"completion_token_count_mean": tokens, "completion_token_throughput": tokens * 0.6}
        return samples.fmbench_line(**own)

    (row,) = rows(compared(as_csv(map(batch, (20, 50, 110)))))
    assert (row.metrics[RATE], row.output_tokens, len(row.repeats)) == (30, 60, 3)


def test_fmbenchs_count_of_a_repeated_prompt_is_warned_of(compared):
    lines = [
        samples.fmbench_line(n, prompt_token_count_mean=3000, completion_token_count_mean=tokens)
        for n, tokens in ((1, 50), (2, 3050))
    ]
    warnings = "".join(compared(as_csv(lines)).warnings)
    assert "just longer than their prompts in line 3." in warnings


NO_RESULT = {"data": [{"text": "Hello"}]}
FOLDERS = {
    "aiperf": (
        {
            "profile_export_aiperf.json": aiperf_run(),
            "profile_export_aiperf.csv": samples.AIPERF_CSV,
        }
        | dict.fromkeys(["inputs.json", "profile_export.jsonl", "run_config.json"], NO_RESULT),
        ["64 users"],
    ),
    "inference-perf": (
        {
            f"stage_{n}_lifecycle_metrics.json": samples.inference_perf_stage(requested_rate=n)
            for n in (2, 3)
        }
        | {"summary_lifecycle_metrics.json": samples.inference_perf_stage()}
        | dict.fromkeys(["stage_2_prometheus_metrics.json", "config.json"], NO_RESULT),
        ["2 requests/s", "3 requests/s"],
    ),
    "llmperf": (
        {"m_summary.json": samples.LLMPERF, "m_individual_responses.json": [NO_RESULT]},
        ["4 users"],
    ),
    "fmbench": (
        dict.fromkeys(["all_metrics.csv", "all_metrics_summary.csv"], FILES["fmbench.csv"][0])
        | {"experiment_counts.csv": "experiment_name,count\nm,1\n"},
        ["4 users"],
    ),
    "vllm": (
        {"bench.json": vllm_run(900.0), "warmup.json": vllm_run(999.0, -1, num_prompts=5)}
        | dict.fromkeys(["bench.pytorch.json", "run=1.failure.json"], NO_RESULT),
        ["32 users"],
    ),
}


@pytest.mark.parametrize("tool", FOLDERS)
def test_a_tools_folder_is_one_setup_with_each_result_once(compared, tool):
    files, loads = FOLDERS[tool]
    found = rows(compared(None, files=files))
    assert [row.load for row in found] == loads
    assert len({row.setup for row in found}) == 1


def test_the_runs_in_a_sweeps_folders_are_pooled_once(compared):
    slow, fast = ([vllm_run(rate + n, n, block_size=rate) for n in range(3)] for rate in (800, 900))
    files = {f"a/run={n}.json": run for n, run in enumerate(slow)} | {"a/summary.json": slow}
    files |= {f"b/run={n}.json": run for n, run in enumerate(fast)}
    found = rows(compared(None, files=files))
    assert [(row.metrics[RATE], len(row.repeats)) for row in found] == [(901, 3), (801, 3)]


def test_files_of_one_name_and_setup_are_told_apart_and_warned_of(compared):
    comparison = compared(None, files={f"{run}/export.json": aiperf_run() for run in "ab"})
    labels = [row.setup.label for row in rows(comparison)]
    assert labels == ["export (a/export.json)", "export (b/export.json)"]
    assert "spread of 4,000 in output_tokens_per_s. If these are repeats" in comparison.warnings[0]


def test_mlflow_knows_a_vllm_result_with_or_without_its_gaps(compared):
    without = vllm_run(900.0, p99_itl_ms=None)
    assert identity(rows(compared(vllm_run(900.0)))[0]) == identity(rows(compared(without))[0])
