"""The files of a sweep's folders: each result is read once, and repeats are pooled across them."""

import json

import pytest

from enginesweep.steps.compare.task import Question, compare
from support.tool_results import TRTLLM_PRINTED, aiperf_run, as_lines, sglang_run, vllm_run

RATE = "output_tokens_per_s"


@pytest.fixture
def compared(tmp_path):
    """Compares the folder of these files, or with `named` each of them."""

    def compared(files, *, named=False):
        for name, data in files.items():
            (file := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            file.write_text(data if isinstance(data, str) else json.dumps(data))
        comparison = compare(
            Question([str(tmp_path / name) for name in (files if named else [""])])
        )
        (ranking,) = comparison.rankings
        return [ranked.row for ranked in ranking.ranked_rows], "\n".join(comparison.warnings)

    return compared


def figures(rows):
    return [(row.metrics[RATE], len(row.repeats)) for row in rows]


@pytest.mark.parametrize(
    ("of_run", "of_load"),
    [
        ("profile_runs/trial_000{n}/concurrency_{users}", "aggregate/concurrency_{users}"),
        ("concurrency_{users}/profile_runs/trial_000{n}", "concurrency_{users}/aggregate"),
    ],
)
def test_aiperfs_sweep_is_one_curve_of_pooled_runs(compared, tmp_path, of_run, of_load):
    files = dict.fromkeys(["sweep_aggregate/profile_export_aiperf_sweep.json"], "not read")
    for users, rates in {2: (100, 110, 400), 4: (200, 210, 220)}.items():
        files[f"{of_load}/profile_export_aiperf_aggregate.json".format(users=users)] = "not read"
        for n, rate in enumerate(rates):
            name = f"{of_run}/profile_export_aiperf.json".format(n=n, users=users)
            files[name] = aiperf_run(users, output_token_throughput={"avg": rate})
    rows, _ = compared(files)
    assert figures(rows) == [(210, 3), (110, 3)]
    assert [row.name for row in rows] == [f"{tmp_path.name} at {n} users" for n in (4, 2)]


def test_a_vllm_sweep_that_was_cut_off_is_read_from_its_folders(compared):
    files = {f"x/a/run={n}.json": vllm_run(rate, n, block_size=8) for n, rate in enumerate((7, 9))}
    files["x/b/summary.json"] = [vllm_run(5, n, block_size=16) for n in range(3)]
    assert figures(compared(files)[0]) == [(8, 2), (5, 3)]


@pytest.mark.parametrize("name", ["{setup}-run{n}.csv", "rep_0{n}/{setup}.csv"])
def test_sheets_that_differ_in_a_runs_number_are_pooled(compared, name):
    rates = {"a": (50, 51, 52), "b": (40, 41, 200)}
    files = {
        name.format(setup=setup, n=n): f"users,price per hour,tokens/s\n1,2,9\n4,2,{rate}\n"
        for setup in rates
        for n, rate in enumerate(rates[setup])
    }
    rows, warnings = compared(files)
    assert figures(rows) == [(51, 3), (41, 3), (9, 3), (9, 3)]
    assert rows[0].setup.label != rows[1].setup.label
    assert "are taken for repeats" in warnings


@pytest.mark.parametrize("name", ["trial_{}.json", "run-2026010{}.json", "tp{}.json"])
def test_other_numbers_in_a_name_make_no_repeats(compared, name):
    rows, warnings = compared({name.format(n): sglang_run(output_throughput=n) for n in (1, 2)})
    assert figures(rows) == [(2, 0), (1, 0)]
    assert f"with a spread of 1 to 2 in {RATE}" in warnings


@pytest.mark.parametrize(("second", "expected"), [(2, [(8, 2)]), (1, [(9, 0), (7, 0)])])
def test_a_tools_files_with_different_numbers_inside_are_repeats(compared, second, expected):
    def run(rate, number):
        return {"completed": 9, "output_throughput": rate, "max_concurrency": 4, "run": number}

    assert figures(compared({"a.json": run(7, 1), "b.json": run(9, second)})[0]) == expected


def test_a_swept_seed_and_a_servers_start_do_not_part_repeats(compared):
    seeds = [vllm_run(rate, seed=rate) for rate in (700, 900)]
    assert figures(compared({"a.json": seeds}, named=True)[0]) == [(800, 2)]
    starts = (
        {"startup_time": {"load_weight": n + 0.5}, "launch_command": f"serve --port {n}"}
        for n in range(2)
    )
    runs = as_lines(sglang_run(server_info=own) for own in starts)
    assert figures(compared({"b.jsonl": runs}, named=True)[0]) == [(2000, 2)]


def test_a_setting_that_differs_only_between_files_is_an_option(compared):
    def run(rate, **server):
        return sglang_run(output_throughput=rate, server_info={"page_size": 1} | server)

    files = {
        "run1.jsonl": run(9, policy="lpm", steps=3),
        "run2.jsonl": run(7, policy="fcfs", steps=None),
    }
    rows, warnings = compared(files)
    assert [row.setup.options for row in rows] == [
        {"policy": "lpm", "steps": 3},
        {"policy": "fcfs"},
    ]
    assert "repeats" not in warnings


def test_trtllms_counted_users_do_not_part_repeats(compared):
    def report(users, rate):
        return TRTLLM_PRINTED.replace("7.8000", users).replace("320.0", rate)

    log = report("510.2", "900.0") + report("506.9", "700.0") + report("255.1", "600.0")
    rows, _ = compared({"a.log": log}, named=True)
    assert figures(rows) == [(800, 2), (600, 0)]
    assert [row.concurrency for row in rows] == [507, 255]


def test_what_a_shell_names_beside_a_result_is_left_out_with_a_warning(compared):
    files = {"a/inputs.json": {"data": []}, "a/profile_export_aiperf.json": aiperf_run()}
    files["a/profile_export_aiperf_tuned.json"] = aiperf_run(output_token_throughput={"avg": 5000})
    rows, warnings = compared(files, named=True)
    assert figures(rows) == [(5000, 0), (4000, 0)]
    assert "inputs.json, which a tool writes beside" in warnings
