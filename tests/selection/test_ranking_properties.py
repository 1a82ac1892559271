"""What must hold of any ranking: of a sheet's rows, and of a run's trials."""

import math
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from enginesweep.core.config.goal import Goal
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.config.workload import Workload
from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial
from enginesweep.core.result_rows import Row, Setup
from enginesweep.selection.comparison import rank_rows
from enginesweep.selection.ranking import rank

RATE, DELAY, WAIT = "output_tokens_per_s", "tpot_p50_ms", "ttft_p50_ms"
# Few values, so that figures often tie, or stand right at a limit.
FIGURES = st.sampled_from([*map(float, [1, 2, 3, 4, 5, 6] * 3), None])
METRICS = st.fixed_dictionaries(dict.fromkeys((RATE, DELAY, WAIT), FIGURES))
RARELY = st.sampled_from([False] * 5 + [True])
GOALS = st.builds(
    Goal,
    objective=st.sampled_from(["throughput", "latency"]),
    limits=st.dictionaries(st.sampled_from([DELAY, WAIT]), st.integers(2, 6)),
)


def row(metrics, doubted, has_errors, input_tokens):
    setup = Setup("sheet", "imported", "m", "", None, None, {}, "test")
    metrics = metrics | {"error_rate": 0.1 * has_errors}
    return Row(setup, metrics, input_tokens=input_tokens, doubt="doubted" if doubted else None)


ROWS = st.lists(
    st.builds(row, METRICS, RARELY, RARELY, st.sampled_from([100, 1000])), min_size=1, max_size=8
)


def meets(metrics, goal):
    known = all(metrics[name] is not None for name in goal.metrics)
    return known and all(metrics[name] <= bound for name, bound in goal.limits.items())


def is_trusted(row):
    return not row.doubt and not row.metrics["error_rate"]


def improved(metrics, name):
    value = metrics[name]
    return metrics | {name: value and (value * 2 if name == RATE else value / 2)}


def ranked_rows(rows, goal):
    return rank_rows("m", rows, goal, {}).ranked_rows


@given(ROWS, GOALS)
def test_rows_with_evidence_within_the_limits_rank_by_the_objective_and_no_others(rows, goal):
    ranking = rank_rows("m", rows, goal, {})
    fit = [row for row in rows if is_trusted(row) and meets(row.metrics, goal)]
    fit.sort(key=lambda row: row.metrics[goal.metric], reverse=goal.maximises)
    assert [ranked.row for ranked in ranking.ranked_rows[: len(fit)]] == fit
    assert [ranked.score for ranked in ranking.ranked_rows] == [
        *(row.metrics[goal.metric] for row in fit),
        *[None] * (len(rows) - len(fit)),
    ]
    assert (ranking.winner and ranking.winner.row) is next(iter(fit), None)
    assert all(ranking.why_not(ranked) for ranked in ranking.ranked_rows[len(fit) :])


@given(ROWS, GOALS)
def test_the_nearest_miss_breaks_its_worst_limit_by_the_least(rows, goal):
    def worst(row):
        return max((row.metrics[name] / bound for name, bound in goal.limits.items()), default=0)

    known = [r for r in rows if is_trusted(r) and None not in map(r.metrics.get, goal.metrics)]
    misses = [row for row in known if worst(row) > 1]
    miss = rank_rows("m", [row for row in rows if row in misses or row not in known], goal, {})
    assert miss.winner is None
    assert (miss.nearest_miss and worst(miss.nearest_miss.row)) == min(
        map(worst, misses), default=None
    )


@given(ROWS, GOALS, st.data())
def test_the_order_of_rows_settles_only_ties(rows, goal, data):
    first, second = ranked_rows(rows, goal), ranked_rows(data.draw(st.permutations(rows)), goal)
    assert [(p.excess, p.shortfall) for p in first] == [(p.excess, p.shortfall) for p in second]
    assert {p.row: (p.score, p.is_pareto) for p in first} == {
        p.row: (p.score, p.is_pareto) for p in second
    }


@given(ROWS, GOALS, st.sampled_from([RATE, DELAY, WAIT]))
def test_improving_a_row_never_lowers_it(rows, goal, name):
    def position(last):
        return [ranked.row for ranked in ranked_rows([*rows[:-1], last], goal)].index(last)

    better = replace(rows[-1], metrics=improved(rows[-1].metrics, name))
    assert position(better) <= position(rows[-1])


@given(ROWS, GOALS)
def test_the_pareto_front_is_what_no_trusted_row_of_the_same_workload_dominates(rows, goal):
    ranking = rank_rows("m", rows, goal, {})
    points = {row: (row.metrics[RATE], row.metrics.get(ranking.latency_axis)) for row in rows}
    points = {row: point for row, point in points.items() if is_trusted(row) and all(point)}

    def is_dominated(own):
        rivals = {point for row, point in points.items() if row.input_tokens == own.input_tokens}
        rate, delay = points[own]
        return any(r >= rate and d <= delay for r, d in rivals - {points[own]})

    front = {ranked.row for ranked in ranking.ranked_rows if ranked.is_pareto}
    assert front == {row for row in points if not is_dominated(row)}


# Only what ranking reads is filled in.
WORKLOADS = [Workload.model_construct(name=f"w{n}", weight=n) for n in (1, 2)]
LADDERS = st.lists(st.tuples(METRICS, RARELY), min_size=1, max_size=3)
RESULTS = st.lists(st.tuples(RARELY, LADDERS, LADDERS), min_size=1, max_size=4)


def trial(number, failed, *ladders):
    levels = [
        Measurement.model_construct(
            workload=workload.name,
            concurrency=users,
            request_rate=None,
            metrics=metrics,
            doubts=("doubted",) * doubted,
        )
        for workload, ladder in zip(WORKLOADS, ladders, strict=True)
        for users, (metrics, doubted) in enumerate(ladder, 1)
    ]
    status = "rejected" if failed else "ok"
    return Trial.model_construct(number=number, status=status, measurements=levels)


def trials(results):
    return [trial(number, *result) for number, result in enumerate(results)]


def scored_trials(trials, goal):
    ranked = rank(trials, Sweep.model_construct(goal=goal, workloads=WORKLOADS))
    return {scored.trial.number: scored.score for scored in ranked}


@given(RESULTS, GOALS, st.data())
def test_a_trial_scores_its_best_passing_levels_in_any_order(results, goal, data):
    def expected(failed, *ladders):
        passing = [
            [m[goal.metric] for m, bad in own if not bad and meets(m, goal)] for own in ladders
        ]
        if failed or not all(passing):
            return None
        first, second = map(max if goal.maximises else min, passing)
        return (first * second**2) ** (1 / 3)

    scores = scored_trials(trials(results), goal)
    for number, result in enumerate(results):
        assert math.isclose(scores[number] or 0, expected(*result) or 0)
    ranked = sorted(filter(None, scores.values()), reverse=goal.maximises)
    assert list(scores.values())[: len(ranked)] == ranked
    assert list(scored_trials(data.draw(st.permutations(trials(results))), goal)) == list(scores)


@given(RESULTS, GOALS, st.sampled_from([RATE, DELAY, WAIT]))
def test_improving_a_trial_never_lowers_it(results, goal, name):
    failed, (level, *levels), ladder = results[0]
    better = failed, [(improved(level[0], name), level[1]), *levels], ladder
    before, after = (
        scored_trials(trials([own, *results[1:]]), goal) for own in (results[0], better)
    )
    assert list(after).index(0) <= list(before).index(0)
