"""The search for the highest load that holds, and what a run makes of it."""

import importlib.util
import statistics

import pytest

from enginesweep.core.config.goal import Goal
from enginesweep.core.errors import BadInput
from enginesweep.report import results
from enginesweep.selection.ranking import score_trial
from enginesweep.steps.publish import task as publish_task
from enginesweep.steps.reuse import stored_levels
from enginesweep.steps.trial import capacity_search
from enginesweep.tracking import fields
from support import traces
from support.project import ROOT

spec = importlib.util.spec_from_file_location("simulated", ROOT / "benchmarks/capacity.py")
spec.loader.exec_module(simulated := importlib.util.module_from_spec(spec))

CAPACITY = {"objective": "capacity", "limits": {"ttft_p95_ms": 150}}
AUTO = {"concurrency": None, "request_rate": "auto", "output_tokens": 1, "requests": 96}


@pytest.mark.parametrize(("queue", "true"), [(2, 13.1), (6, 29.7)])
def test_it_finds_a_simulated_queues_capacity_and_no_lucky_level_scores(queue, true):
    """The capacities are those that the benchmark finds in long runs. Seed 3 has a lucky level."""
    ratios, counts, _ = zip(
        *(simulated.trial(simulated.QUEUES[queue], true, s) for s in range(4)), strict=True
    )
    assert ratios == pytest.approx([1] * 4, abs=0.1)
    assert statistics.median(counts) <= 6


def test_one_stall_of_the_client_does_not_cap_the_search():
    queue = simulated.QUEUES[2]
    stall = {"client_limited": True, "doubts": ("stalled",), "doubt_kinds": ("client_limited",)}
    first = simulated.search(queue, 6, seed=0)[0].model_copy(update=stall)
    assert capacity_search.next_rate([first], Goal(limits=queue.limits)) > 6


def test_a_limit_that_no_load_meets_ends_the_search_soon():
    queue = simulated.Queue("slow", 4, 0.2, 0.01, simulated.EVEN, {"ttft_p95_ms": 100})
    ratio, levels, _ = simulated.trial(queue, 5, seed=0)
    assert (ratio, levels <= 4) == (0, True)


def queues(project, slots, *flags, **keys):
    """Each slot takes 20 requests a second. Replies have one token: two that a late timer sent
    together would count as buffered, and so as far slower."""
    flags = ("--slots={slots}", "--ttft-ms", 49, *flags)
    return traces.space(project, *flags, options={"slots": slots}, **keys)


@pytest.mark.timing
def test_a_trace_gives_each_candidates_capacity_the_replicas_and_the_cause(project):
    rows = [{"timestamp": 5 * n, "input_length": 20, "output_length": 1} for n in range(60)]
    space = queues(project, [2, 4], baseline={"slots": 2}, usd_per_hour=1)
    keys = {"goal": CAPACITY, "workload": {"speed": "auto", "time_unit": "ms"}}
    run = project.run_trials(traces.write(project, rows, space, **keys).start())
    ended = results.Results(run, results.Outcome(decision="proposed", reason="", winner=2), None)
    shown = results.as_json(ended)
    # Even arrivals wait only beyond what the slots can do, so that is the capacity.
    assert [trial["score"] for trial in shown["trials"]] == pytest.approx([39, 78], rel=0.12)
    first_rates = [trial["measurements"][0]["request_rate"] for trial in shown["trials"]]
    assert first_rates[1] == pytest.approx(shown["trials"][0]["score"], rel=0.05)
    (sizing,) = shown["sizing"]
    assert (sizing["peak_requests_per_s"], sizing["headroom"]) == (pytest.approx(200), 0.2)
    for need, trial in zip((sizing["now"], sizing["winner"]), shown["trials"], strict=True):
        assert 0 <= need["replicas"] - 240 / trial["score"] < 1
        assert need["usd_per_month"] == 730 * need["replicas"]
    page = publish_task.page(run)
    assert f"Now: {sizing['now']['replicas']} replicas" in page
    assert "Requests wait for a place in the batch" in page
    logged = fields.of_trial(run.plan, run.trial(2)).metrics
    assert logged["server_running_max"] == 4
    assert logged["goodput_requests_per_s"] >= 0.95 * logged["score"]
    assert stored_levels.as_whole(run.plan, run.trial(2), run.plan.sweep.goal) == run.trial(2)


@pytest.mark.timing
def test_a_full_queue_is_a_miss_and_cost_is_that_at_the_capacity(project):
    space = queues(project, [4], "--most-waiting", 16, usd_per_hour=3.6)
    run = project.write(space, workload=AUTO, goal={"objective": "cost"}).sweep()
    scored = score_trial(run.trial(1), run.plan.sweep)
    assert any(level.is_overloaded for level in scored.trial.measurements)
    assert scored.score == pytest.approx(1000 / 76, rel=0.15)


def test_goodput_counts_the_requests_that_each_met_the_limits(project):
    """One slot, and three at once: the first tokens come after 0.3, 0.6 and 0.9 s."""
    space = traces.space(project, "--slots", 1, "--ttft-ms", 300)
    rows = [{"timestamp": n, "input_length": 20, "output_length": 1} for n in range(3)]
    goal = {"limits": {"ttft_min_ms": 1, "ttft_mean_ms": 880}}
    (trial,) = (
        traces.write(project, rows, space, goal=goal, workload={"time_unit": "ms"}).sweep().trials()
    )
    metrics = trial.measurements[0].metrics
    assert metrics["goodput_requests_per_s"] == pytest.approx(metrics["requests_per_s"] * 2 / 3)


def test_auto_does_not_go_with_a_latency_objective(project):
    with pytest.raises(BadInput, match="request_rate: 'auto' finds the highest load"):
        project.write(workload=AUTO, goal={"objective": "latency"}).request()
