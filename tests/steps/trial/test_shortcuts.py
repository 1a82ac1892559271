"""A trial measures only what could make it the leader, and a round only what decides."""

import math
import random

import pytest

from enginesweep.backends import shortlist_rank
from enginesweep.core.config.goal import Goal
from enginesweep.core.config.space import Candidate
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.base import now
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial
from enginesweep.selection.ranking import score_trial
from enginesweep.selection.verdict import Evidence
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.reuse import stored_levels
from enginesweep.steps.trial.load_levels import Progress
from enginesweep.steps.trial.score_bounds import load_of
from enginesweep.steps.trial.shortcuts import Shortcuts, for_trial
from support.decided_runs import _level

LADDER = [1, 2, 4, 8, 16, 32, 64]
NO_SHORTCUTS = Shortcuts()


def sweep_of(objective="throughput", limit=20, workloads=1, **load):
    workload = {"input_tokens": 8, "output_tokens": 8} | (load or {"concurrency": LADDER})
    return Sweep(
        name="chat",
        model="m",
        spaces=[{"backend": "command", "options": {"a": [1]}}],
        workloads=[workload] * workloads,
        goal={"objective": objective, "limits": {"tpot_p50_ms": limit} if limit else {}},
    )


def server(alone_ms, each_ms):
    """Each further user adds to the time of a token."""

    def figures(_workload, level):
        tpot = alone_ms + each_ms * level.concurrency
        return {"tpot_p50_ms": tpot, "output_tokens_per_s": 1000 * level.concurrency / tpot}

    return figures


def measure(sweep, figures, shortcuts=NO_SHORTCUTS):
    """Returns the trial, and its loads in the order of measuring."""
    measured, count = [], None
    while count != len(measured):
        count = len(measured)
        for workload in sweep.workloads:
            while level := Progress(sweep, {}, measured, shortcuts).next_level(workload):
                known = vars(level) | {"metrics": figures(workload.name, level)}
                measured.append(Measurement.model_construct(workload=workload.name, **known))
    trial = Trial.model_construct(
        number=1,
        candidate=Candidate.of(0, sweep.spaces[0], {"a": 1}),
        label="a=1",
        started_at=now(),
        status="ok",
        measurements=measured,
        cut_short=Progress(sweep, {}, measured, shortcuts).cut_short(),
    )
    return trial, [load_of(level) for level in measured]


def against(sweep, leader, live=None):
    leader, live = (one and score_trial(measure(sweep, one)[0], sweep) for one in (leader, live))
    return Shortcuts(True, {m.workload: load_of(m) for m in leader.levels}, leader, live)


def test_a_loser_begins_where_the_leader_scored_and_ends_once_it_cannot_catch_it():
    sweep = sweep_of()
    trial, loads = measure(sweep, server(11, 0.5), against(sweep, server(2, 0.5)))
    assert loads == [32]
    assert trial.cut_short == "it could not catch a=1, which has 1,778 output_tokens_per_s"
    assert "cut short, and a lighter load may do" in score_trial(trial, sweep).why_not


def test_one_that_may_beat_what_is_live_goes_on_until_it_has_a_score():
    sweep = sweep_of()
    shortcuts = against(sweep, server(2, 0.5), live=server(15, 1))
    trial, loads = measure(sweep, server(11, 0.5), shortcuts)
    assert (loads, bool(trial.cut_short)) == ([32, 16], True)
    assert score_trial(trial, sweep).score == pytest.approx(16_000 / 19)


def test_one_that_is_slow_alone_and_best_under_load_is_found_and_gets_its_whole_curve():
    sweep = sweep_of()
    trial, loads = measure(sweep, server(15, 0.05), against(sweep, server(2, 1)))
    assert (loads, trial.cut_short) == ([16, 32, 64, 8, 4, 2, 1], None)


def test_one_whose_throughput_collapses_under_load_is_found_at_its_peak():
    def collapsing(_workload, level):
        peak = {1: 200, 2: 400, 4: 800, 8: 1600, 16: 3000, 32: 1200, 64: 500}
        return {"output_tokens_per_s": peak[level.concurrency]}

    sweep = sweep_of(limit=None)
    trial, _ = measure(sweep, collapsing, against(sweep, server(2, 0.5)))
    assert score_trial(trial, sweep).score == 3000


def test_a_loser_under_the_first_workload_skips_the_second():
    sweep = sweep_of(workloads=2)
    trial, _ = measure(sweep, server(40, 4), against(sweep, server(2, 0.5)))
    assert {level.workload for level in trial.measurements} == {"w1"}
    assert score_trial(trial, sweep).score is None


def test_a_lead_that_only_the_last_workload_shows_brings_the_first_its_curve():
    def uneven(workload, level):
        return (server(4, 0.9) if workload == "w1" else server(0.2, 0.1))(workload, level)

    sweep = sweep_of(workloads=2)
    trial, loads = measure(sweep, uneven, against(sweep, server(2, 0.5)))
    assert trial.cut_short is None
    assert sorted(loads) == sorted(measure(sweep, uneven)[1])


@pytest.mark.parametrize("workloads", [1, 2])
@pytest.mark.parametrize(
    ("objective", "limit"), [("throughput", 20), ("throughput", 0), ("latency", 20)]
)
def test_no_shortcut_changes_who_leads_or_flatters_a_score(objective, limit, workloads):
    generator, sweep = random.Random(1), sweep_of(objective, limit, workloads)
    spent = whole_spent = 0
    for _ in range(60):
        leader = server(generator.uniform(2, 8), generator.uniform(0.1, 1))
        own = server(generator.uniform(2, 16), generator.uniform(0.1, 2))
        shortcuts = against(sweep, leader)
        (trial, loads), (whole, all_loads) = measure(sweep, own, shortcuts), measure(sweep, own)
        found, truth = (score_trial(one, sweep).score for one in (trial, whole))
        sign = 1 if sweep.goal.maximises else -1
        if sign * truth > sign * shortcuts.leader.score:
            assert (found, trial.cut_short) == (truth, None)
            assert set(all_loads) <= set(loads)
        assert found is None or sign * found <= sign * truth
        spent, whole_spent = spent + len(loads), whole_spent + len(all_loads)
    assert spent < 0.7 * whole_spent


def test_a_search_for_the_capacity_ends_below_the_leaders_rate():
    def queue(capacity):
        def figures(_workload, level):
            rate = level.request_rate
            latencies = {"e2e_mean_ms": 500, "ttft_mean_ms": 5, "ttft_min_ms": 5}
            return latencies | {"requests_per_s": rate, "tpot_p50_ms": 20 * (rate / capacity) ** 2}

        return figures

    sweep = sweep_of("capacity", request_rate="auto")
    shortcuts, measured = against(sweep, queue(100)), []
    (workload,) = sweep.workloads
    while level := Progress(sweep, {}, measured, shortcuts).next_level(workload, lambda: 98):
        known = vars(level) | {"metrics": queue(40)(None, level)}
        measured.append(Measurement.model_construct(workload="w1", **known))
    assert len(measured) <= 3 < len(measure(sweep, queue(40))[1])
    assert Progress(sweep, {}, measured, shortcuts).cut_short()


def test_a_first_trial_begins_in_the_middle_and_its_light_levels_may_end_early(project):
    run = project.write(workload={"concurrency": LADDER}, search={"strategy": "random"}).start()
    sweep, candidate = run.plan.sweep, pick_task.pick(run, "cpu", 0).candidate
    shortcuts = for_trial(run, Trial.model_construct(candidate=candidate, settings={}))
    trial, loads = measure(sweep, server(2, 0.5), shortcuts)
    assert (loads, trial.cut_short) == ([8, 16, 32, 64, 4, 2, 1], None)
    rules = Progress(
        sweep,
        {},
        [m.model_copy(update={"requests": 10}) for m in trial.measurements[:4]],
        shortcuts,
    ).early_end(sweep.workloads[0])
    assert [rules.cannot_score({"output_tokens_per_s": rate}) for rate in (1000, 1800)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("ladder", "goal", "holds"),
    [
        ([1, 4, 16], {"limits": {"tpot_p50_ms": 8}}, True),
        ([1, 4, 16], {"objective": "capacity", "limits": {"tpot_p50_ms": 8}}, True),
        ([1, 4, 16], {"objective": "latency", "limits": {"tpot_p50_ms": 8}}, False),
        ([1, 4, 16], {"limits": {"tpot_p50_ms": 11}}, False),
        ([1], {"limits": {"tpot_p50_ms": 8}}, False),
    ],
)
def test_a_level_that_ended_early_is_reused_only_where_it_does_not_decide(
    project, ladder, goal, holds
):
    then = Goal(limits={"tpot_p50_ms": 8})
    levels = []
    for users, why in ((1, "behind"), (4, None), (16, "missed")):
        own = {
            "concurrency": users,
            "requests": 20,
            "ended_early": why,
            "goodput_limits": then.limits,
        }
        level = _level(1).model_copy(update=own)
        figures = server(2, 0.5)(None, level) | {"requests_per_s": users}
        levels.append(level.model_copy(update={"metrics": level.metrics | figures}))
    run = project.write(
        workload={"concurrency": ladder}, goal=goal, search={"strategy": "random"}
    ).start()
    trial = measure(run.plan.sweep, server(2, 0.5))[0].model_copy(update={"measurements": levels})
    assert bool(stored_levels.as_whole(run.plan, trial, then)) == holds


def round_of(sweep, figures, earlier, is_live):
    loads = {m.workload: load_of(m) for m in score_trial(earlier[-1], sweep).levels}
    return measure(sweep, figures, Shortcuts(True, loads, earlier=earlier, is_live=is_live))


def test_a_round_measures_the_level_that_scored_and_lighter_ones_only_if_that_misses():
    sweep = sweep_of()
    trial, _ = measure(sweep, server(2, 0.5))
    again, loads = round_of(sweep, server(2, 0.5), [trial], is_live=False)
    assert (loads, again.cut_short) == ([32], "a round measures only the levels that decide")
    assert round_of(sweep, server(5, 0.5), [trial], is_live=False)[1] == [32, 16]


def test_a_mishap_in_its_trial_does_not_keep_what_is_live_from_its_best_level():
    def with_mishap(workload, level):
        return server(2 + 50 * (level.concurrency == 8), 0.5)(workload, level)

    sweep, sound = sweep_of(), server(2, 0.5)
    (unlucky, _), (whole, _) = measure(sweep, with_mishap), measure(sweep, sound)
    again, loads = round_of(sweep, sound, [unlucky], is_live=True)
    assert loads == [4, 8, 16, 32, 64]
    assert math.isclose(score_trial(again, sweep).score, score_trial(whole, sweep).score)
    assert round_of(sweep, sound, [whole, again], is_live=True)[1] == [32]


def test_a_mishap_in_a_round_does_not_keep_a_challenger_from_its_best_level():
    sweep, sound, slow = sweep_of(), server(2, 0.5), server(5, 0.5)
    trial, _ = measure(sweep, sound)
    unlucky, _ = round_of(sweep, slow, [trial], is_live=False)
    assert round_of(sweep, sound, [trial, unlucky], is_live=False)[1] == [16, 32]
    missed, _ = round_of(sweep, server(10, 0.5), [trial], is_live=False)
    assert round_of(sweep, sound, [trial, missed, missed], is_live=False)[1] == [16]


def ladder_sweep(project, *spaces, limits=None, reuse=False):
    """One user at a time is served, so more of them only wait."""
    goal = {"objective": "throughput", "limits": limits or {}}
    search = {"strategy": "random", "reuse": reuse}
    workload = {"concurrency": [1, 2, 4], "requests": 4}
    return project.write(*spaces, workload=workload, goal=goal, search=search)


def test_a_run_cuts_a_loser_short_and_reuses_it_only_under_the_same_goal(project):
    space = project.by_speed([4, 30], baseline={"tpot": 4}, version=["echo", "1"])
    first = ladder_sweep(project, space, reuse=True).sweep()
    live, loser = first.trials()
    assert ([m.level for m in live.measurements], live.cut_short) == (["c1", "c2", "c4"], None)
    assert loser.cut_short.startswith("it could not catch tpot=4")
    assert len(loser.measurements) < 3
    assert "cut short" in project.cli("compare", "chat", "--objective", "latency").stderr

    assert project.sweep().trials() == []
    (again,) = ladder_sweep(project, space, limits={"e2e_p50_ms": 9e3}, reuse=True).sweep().trials()
    assert again.label == "tpot=30"


@pytest.mark.parametrize(("limit_ms", "status"), [(150, "ok"), (2000, "failed")])
def test_a_crash_counts_only_at_a_load_that_a_climb_would_reach(project, limit_ms, status):
    live = project.space("--tpot-ms=1", name="live", baseline={})
    frail = project.space("--tpot-ms=30", "--dies-above=3", name="frail")
    run = ladder_sweep(project, live, frail, limits={"e2e_p50_ms": limit_ms}).sweep()
    assert run.trial(2).status == status
    assert len(project.servers()) == 3


def test_one_that_was_cut_short_meets_the_evaluator_only_once_it_challenges(project):
    space = project.by_speed([1, 12], "--talks=well", baseline={"tpot": 1})
    quality = {"evaluator": ["sh", "-c", "printf x >> evaluated"]}
    workload = {"concurrency": [1, 2, 4], "requests": 4}
    project.write(space, workload=workload, quality=quality, search={"strategy": "random"})
    run = project.run_trials(project.start())
    assert (project.folder / "evaluated").read_text() == "x"
    evidence = Evidence(run.plan, run.trials(), lambda *_: None, shortlist_rank)
    assert list(map(evidence.needs_the_gate, run.trials())) == [False, True]
