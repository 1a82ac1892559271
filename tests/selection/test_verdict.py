"""Ranking and the verdict, on made-up figures."""

import pytest

from enginesweep.backends import shortlist_rank
from enginesweep.core.config.space import Candidate
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Confirmation
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Toolchain, Trial
from enginesweep.selection.ranking import rank
from enginesweep.selection.verdict import Evidence, decide
from enginesweep.steps.confirm import approval_rules
from support.project import WORKLOAD

LOST = Confirmation(result="loses", why="it was luck")
RULES = (approval_rules.about_figures, shortlist_rank)
WON = {2: Confirmation(result="wins", why="it gained")}


def level(concurrency, tokens_per_s, ttft_ms=100, tpot_ms=10, workload="w1", **keys):
    metrics = {"output_tokens_per_s": tokens_per_s, "ttft_p50_ms": ttft_ms, "tpot_p50_ms": tpot_ms}
    unknown = (
        "request_rate",
        "token_source",
        "target_input_tokens_mean",
        "input_tokens_mean",
        "output_tokens_mean",
    )
    return Measurement(
        workload=workload,
        concurrency=concurrency,
        requests=20,
        duration_s=1,
        metrics=metrics,
        measured_by="test",
        api="ids",
        **dict.fromkeys(unknown),
        **keys,
    )


@pytest.fixture
def judge(project):
    """Takes each candidate's levels, or its status. Gives the scores and the selection."""

    def judge(
        results, baseline=None, can_serve=lambda trial: True, confirmations=WON, old=None, **keys
    ):
        """`old` names the trials of earlier nights, each with the scores of its rounds."""
        space = project.space(
            "--tag={n}", options={"n": list(results)}, baseline=baseline and {"n": baseline}
        )
        plan = project.write(space, **keys).preview().plan
        trials = [
            Trial(
                number=number,
                candidate=Candidate.of(0, plan.sweep.spaces[0], {"n": name}),
                label=name,
                started_at=now(),
                status=result if isinstance(result, str) else "ok",
                measurements=() if isinstance(result, str) else result,
            )
            for number, (name, result) in enumerate(results.items(), 1)
        ]
        scores = {scored.trial.label: scored.score for scored in rank(trials, plan.sweep)}
        reused = [trial for trial in trials if trial.label in (old or {})]
        rounds = [
            trial.model_copy(update={"measurements": [level(2, score)]})
            for trial in reused
            for score in old[trial.label]
        ]
        evidence = Evidence(
            plan,
            trials,
            *RULES,
            None,
            lambda trial: None if can_serve(trial) else "it is unfit",
            confirmations,
            reused=[trial.number for trial in reused],
            earlier_repeats=rounds,
            trials_due=len(trials) - len(reused),
        )
        return list(scores.items()), decide(evidence)

    return judge


def test_the_winner_at_the_real_load_beats_the_winner_at_one_user(judge):
    scores, _ = judge({"A": [level(1, 90), level(32, 400)], "B": [level(1, 60), level(32, 900)]})
    assert scores == [("B", 900), ("A", 400)]


def test_throughput_counts_only_at_levels_within_the_limits(judge):
    results = {
        "A": [level(1, 90), level(32, 2000, ttft_ms=801)],
        "B": [level(32, 900, ttft_ms=800)],
    }
    scores, _ = judge(results, goal={"limits": {"ttft_p50_ms": 800}})
    assert scores == [("B", 900), ("A", 90)]


def test_with_no_level_within_the_limits_the_nearest_miss_is_shown(judge):
    results = {
        "A": [level(1, 900, ttft_ms=500)],
        "F": "failed",
        "B": [level(1, 9, ttft_ms=120), level(8, 99, ttft_ms=300)],
    }
    scores, selection = judge(results, goal={"limits": {"ttft_p50_ms": 100}})
    assert scores == [("B", None), ("A", None), ("F", None)]
    assert (selection.verdict, selection.winner) == ("no_winner", None)
    assert (
        "nearest miss is B: ttft_p50_ms is 120, and the limit is 100 (w1 at c1)" in selection.reason
    )


def test_unknown_and_doubted_figures_never_win(judge):
    results = {
        "unknown": [level(1, 900, ttft_ms=None)],
        "nan": [level(1, float("nan"))],
        "doubted": [level(1, 5), level(8, 900, doubts=("client-limited",))],
        "rejected": "rejected",
        "honest": [level(1, 10)],
    }
    scores, _ = judge(results, goal={"limits": {"ttft_p50_ms": 800}})
    assert [pair for pair in scores if pair[1]] == [("honest", 10), ("doubted", 5)]


def test_latency_is_lowest_first(judge):
    results = {"A": [level(8, 900, tpot_ms=20)], "B": [level(8, 100, tpot_ms=16)]}
    scores, selection = judge(
        results, baseline="A", confirmations={}, goal={"objective": "latency"}
    )
    assert (scores, selection.gain) == ([("B", 16), ("A", 20)], 0.25)


def test_workloads_must_all_pass_and_are_weighted_geometrically(judge):
    results = {
        "A": [level(2, 1), level(2, 16, workload="w2")],
        "B": [level(2, 999), level(2, 999, ttft_ms=900, workload="w2")],
    }
    workloads = [WORKLOAD, WORKLOAD | {"weight": 3}]
    scores, _ = judge(results, workloads=workloads, goal={"limits": {"ttft_p50_ms": 800}})
    assert scores == [("A", pytest.approx(8)), ("B", None)]


@pytest.mark.parametrize(
    ("baseline", "confirmations", "verdict", "words"),
    [
        ([level(2, 96)], {}, "confirm", "new leads the baseline (live)"),
        ([level(2, 96)], WON, "promote", "new beats the baseline (live)"),
        ([level(2, 96)], {2: LOST}, "keep", "new led the baseline (live), but it was luck"),
        ([level(2, 98)], {}, "keep", "min_gain asks for over 3.0%"),
        ([level(2, 100)], {}, "keep", "still the best"),
        ([level(2, 500, ttft_ms=900)], {}, "confirm", "leads"),
        ([level(2, 500, ttft_ms=900)], {2: LOST}, "keep", "the baseline now breaks the limits"),
        ([level(2, 500, ttft_ms=None)], {}, "propose", "ttft_p50_ms is unknown"),
        ("failed", {}, "propose", "no trusted measurement of the baseline"),
        (
            [level(2, 50), level(8, 1, client_limited=True, doubts=("slow",))],
            WON,
            "propose",
            "too fast",
        ),
    ],
)
def test_the_leader_must_beat_what_is_live(judge, baseline, confirmations, verdict, words):
    results, goal = {"live": baseline, "new": [level(2, 100)]}, {"limits": {"ttft_p50_ms": 800}}
    _, selection = judge(results, baseline="live", confirmations=confirmations, goal=goal)
    assert selection.verdict == verdict
    assert words in selection.reason


def test_after_a_lucky_leader_only_the_runner_up_gets_a_chance(judge):
    results = {
        name: [level(2, score)]
        for name, score in {"live": 100, "A": 140, "B": 130, "C": 120}.items()
    }
    selection = judge(results, baseline="live", confirmations={2: LOST})[1]
    assert (selection.verdict, selection.winner) == ("confirm", 3)
    assert judge(results, baseline="live", confirmations={2: LOST, 3: LOST})[1].verdict == "keep"


def test_the_winner_is_the_best_that_the_servers_can_serve(judge):
    results = {"A": [level(2, 900)], "B": [level(2, 100)]}
    assert judge(results, can_serve=lambda trial: trial.label == "B")[1].winner == 2
    assert judge(results, can_serve=lambda trial: False)[1].verdict == "no_winner"


def counting(score, tokens):
    counts = {"input_tokens_mean": tokens, "input_tokens_max": tokens}
    return [level(2, score).model_copy(update=counts)]


@pytest.mark.parametrize("baseline", ["live", None])
def test_a_leader_that_cuts_prompts_cannot_win(judge, baseline):
    results = {"live": counting(100, 900), "cuts": counting(900, 64), "good": counting(200, 900)}
    selection = judge(results, baseline, confirmations={})[1]
    assert selection.winner == 3
    assert selection.reason.startswith("cuts cannot win: it cuts prompts short")


def test_a_leader_that_freezes_gives_way_to_a_sound_gain_or_waits_for_a_person(judge):
    results = {"live": [level(2, 100)], "freezes": [level(2, 900, pause_ms=1000)]}
    selection = judge(results, "live")[1]
    assert (selection.verdict, "its streams freeze" in selection.reason) == ("propose", True)
    selection = judge(results | {"good": [level(2, 200)]}, "live", confirmations={})[1]
    assert (selection.verdict, selection.winner) == ("confirm", 3)
    assert selection.reason.startswith("freezes is passed over")


def test_a_lucky_score_does_not_lead_again_after_its_rounds(judge):
    results = {"live": [level(2, 100)], "lucky": [level(2, 130)], "B": [level(2, 110)]}
    assert judge(results, "live", confirmations={}, old={"lucky": []})[1].winner == 2
    assert judge(results, "live", confirmations={}, old={"lucky": [95, 96]})[1].winner == 3
    del results["B"]
    assert judge(results, "live", confirmations={}, old={"lucky": [90] * 3})[1].verdict == "keep"


@pytest.mark.parametrize(
    ("mode", "confirmations", "verdict", "winner"),
    [
        ("apply", {}, "confirm", 2),
        ("apply", WON, "promote", 2),
        ("apply", {2: LOST}, "promote", 1),
        ("propose", {}, "propose", 2),
    ],
)
def test_old_figures_alone_make_no_first_champion(judge, mode, confirmations, verdict, winner):
    results, keys = {"new": [level(2, 90)], "old": [level(2, 100)]}, {"promote": {"mode": mode}}
    _, selection = judge(results, confirmations=confirmations, old={"old": []}, **keys)
    assert (selection.verdict, selection.winner, selection.rival) == (verdict, winner, None)


@pytest.mark.parametrize(
    ("other", "verdict"), [("built", "keep"), ("failed", "no_winner"), ("rejected", "no_winner")]
)
def test_a_run_that_only_built_is_a_success_with_nothing_to_promote(judge, other, verdict):
    _, selection = judge({"A": "built", "B": other})
    assert (selection.verdict, selection.winner) == (verdict, None)
    assert ("B:" in selection.reason) == (other != "built")


def pair(project, promote, **winner):
    """The verdict on a confirmed winner, which has these fields, and a baseline."""
    space = project.space("--tag={n}", options={"n": [1, 2]}, baseline={"n": 1})
    plan = project.write(space, promote=promote).preview().plan
    common = {"started_at": now(), "status": "ok", "settings": {"kv_cache_dtype": "auto"}}
    common["toolchain"] = Toolchain(name="vllm", version="0.11")
    trials = [
        Trial(
            number=n,
            candidate=Candidate.of(0, plan.sweep.spaces[0], {"n": n}),
            label=str(n),
            **common | {"measurements": [level(2, 100 * n)]} | own,
        )
        for n, own in ((1, {}), (2, winner))
    ]
    return decide(Evidence(plan, trials, *RULES, confirmations=WON))


@pytest.mark.parametrize(
    ("key", "winner", "words"),
    [
        (
            "approve_new_runtime",
            {"toolchain": Toolchain(name="sglang", version="0.5")},
            "it runs on sglang 0.5, and what is live on vllm 0.11",
        ),
        (
            "approve_new_quantization",
            {"settings": {"kv_cache_dtype": "fp8"}},
            "kv_cache_dtype: auto to fp8",
        ),
    ],
)
def test_a_user_can_ask_to_approve_a_new_runtime_or_quantization(project, key, winner, words):
    assert pair(project, {}, **winner).verdict == "promote"
    assert pair(project, {key: True}).verdict == "promote"
    selection = pair(project, {key: True}, **winner)
    assert (selection.verdict, words in selection.reason) == ("propose", True)


def test_figures_of_two_different_tools_promote_nothing_unasked(project):
    other = level(2, 200).model_copy(update={"measured_by": "gptManagerBenchmark"})
    selection = pair(project, {}, measurements=[other])
    assert selection.verdict == "propose"
    assert "measured by gptManagerBenchmark, and what is live by test" in selection.reason


def test_a_sweep_whose_trials_mostly_never_ran_promotes_nothing_unasked(project):
    space = project.space("--tag={n}", options={"n": [1, 2, 3]})
    plan = project.write(space).preview().plan
    only = Trial(
        number=1,
        candidate=Candidate.of(0, plan.sweep.spaces[0], {"n": 1}),
        label="1",
        started_at=now(),
        status="ok",
        measurements=[level(2, 100)],
    )
    assert "only 1 of 3 trials could be tried" in decide(Evidence(plan, [only], *RULES)).reason
    assert decide(Evidence(plan, [only], *RULES, trials_due=2)).verdict == "promote"
