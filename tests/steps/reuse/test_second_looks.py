"""Night after night: what is measured again, what is not, and what may go live."""

import json
from collections import Counter
from datetime import timedelta

import pytest

from enginesweep.core.config.quality import Quality
from enginesweep.core.errors import TrialFailure
from enginesweep.core.records.base import now
from enginesweep.core.records.run import Drift
from enginesweep.steps.confirm import approval_rules
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.reuse import history, second_look
from enginesweep.store.objects import Store
from support.nightly_sweep import approve, ledger

LIMIT = {"limits": {"ttft_mean_ms": 200}}


class Nights:
    """A sweep whose servers are not started. Each start gives the next of a candidate's results.

    A result is a rate of tokens, or a mishap. The last one repeats.
    """

    def __init__(self, project, monkeypatch):
        self.project, self.starts, self.ahead = project, Counter(), timedelta()
        project.write(name="other", workload={"requests": 2, "output_tokens": 4})
        (self.level,) = project.run_trials(project.start()).trials()[0].measurements
        monkeypatch.setattr("enginesweep.steps.trial.task._examine_server", self.examine)
        for module in ("steps.trial.task", "steps.reuse.second_look"):
            monkeypatch.setattr(f"enginesweep.{module}.now", lambda: now() + self.ahead)

    def write(self, results, baseline="live", mode="apply", search=None, **keys):
        self.results = results
        own = {"options": {"tag": list(results)}, "baseline": baseline and {"tag": baseline}}
        self.project.write(
            self.project.space("--tag={tag}", version=["echo", "1"], **own),
            workload={"requests": 2, "output_tokens": 4},
            search={"strategy": "grid"} | (search or {}),
            promote={"mode": mode},
            **keys,
        )
        return self

    def examine(self, running, *arguments):
        tag = running.trial.candidate.options["tag"]
        result = self.results[tag][min(self.starts[tag], len(self.results[tag]) - 1)]
        self.starts[tag] += 1
        if is_gated := any(isinstance(argument, Quality) for argument in arguments):
            running.note(drift=Drift(positions=1, kl=0, agreement=1))
        if result in ("crashed", "out_of_memory", "invalid"):
            raise TrialFailure(result, "it died")
        if result == "503" or (result == "loops" and is_gated):
            rejection = "probe_errors" if result == "503" else "quality"
            running.note(status="rejected", reason=f"quality: {result}", rejection=rejection)
            return
        rate = {"late": 300, "loops": 300, "straggler": 300}.get(result, result)
        metrics = {"output_tokens_per_s": rate, "ttft_mean_ms": 900 if result == "late" else 5}
        metrics |= {"e2e_p50_ms": 1e4 / rate, "e2e_p99_ms": 1.1e4 / rate}
        if result == "straggler":
            metrics |= {"output_tokens_per_s": 50, "e2e_p99_ms": 3000}
        level = self.level.model_copy(update={"metrics": self.level.metrics | metrics})
        running.note(measurements=(level,))

    def run(self, days_later=1):
        """Returns the tags of the night's trials."""
        self.ahead += timedelta(days=days_later)
        self.last = self.project.sweep()
        return [trial.candidate.options["tag"] for trial in self.last.trials()]

    @property
    def live(self):
        champion = ledger().champion()
        return champion.trial.candidate.options["tag"] if champion else "live"


@pytest.fixture
def nights(project, monkeypatch):
    return Nights(project, monkeypatch)


@pytest.mark.parametrize(
    "results",
    [
        ["503", 300],
        ["crashed", 300],
        ["late", 300],
        ["straggler", 300],
        [300, "late", 300],
        [300, "503", 300],
        [300, 300, "crashed", 300],
        [300, 30, 30, 300],
    ],
    ids=str,
)
def test_a_one_off_in_a_trial_or_a_round_costs_one_night(nights, results):
    nights.write({"live": [100], "good": results}, goal=LIMIT, quality={}).run()
    assert nights.live == "live"
    assert (nights.run(), nights.live) == (["good"], "good")
    assert nights.run() == []


def test_what_lasts_is_not_tried_every_night(nights):
    lasting = ("out_of_memory", "loops", "invalid", "503", "late")
    nights.write({"live": [100], "slow": [50], **{n: [n] for n in lasting}}, goal=LIMIT, quality={})
    assert len(nights.run()) == 7
    later = [tag for _ in range(4) for tag in nights.run()]
    assert sorted(later) == ["503", "invalid", "late"]


def test_a_failure_that_was_tried_alone_settles_too(nights):
    nights.write({"live": [100]}).run()
    nights.write({"live": [100], "large": ["out_of_memory"]})
    assert [nights.run() for _ in range(4)] == [["large"], ["large"], [], []]


def test_leaders_that_crash_in_rounds_use_up_no_chance(nights):
    dead = {tag: [400, "crashed"] for tag in "abc"}
    nights.write({"live": [100], "good": [200], **dead}).run()
    assert nights.live == "good"
    assert nights.starts["live"] == 3  # No round is spent on the rival of one that has crashed.


def test_leaders_that_pass_every_trial_and_no_round_stop_costing(nights):
    flaky = {tag: [400, "late"] * 9 for tag in "ab"}
    nights.write({"live": [100], "good": [200], **flaky}, goal=LIMIT)
    assert [sorted(nights.run()) for _ in range(4)][1:] == [["a", "b"], [], []]
    assert (nights.live, nights.last.repeats()) == ("good", [])


@pytest.mark.parametrize(("search", "night"), [({}, 7), ({"champion_max_age_days": 2}, 2)])
def test_a_champion_that_got_slower_is_seen_in_time(nights, search, night):
    nights.write({"live": [300, 50], "other": [100]}, search=search).run()
    assert nights.run(days_later=night - 1) == []
    assert (nights.run(days_later=0.99), nights.live) == (["live"], "other")


def test_a_result_from_a_clock_that_was_ahead_is_not_fresh(nights):
    nights.write({"live": [100]}).run(days_later=3000)
    assert nights.run(days_later=-3000) == ["live"]
    assert nights.run() == []


def test_old_results_are_measured_again_a_few_at_a_time_and_ever_more_rarely(nights):
    nights.write({"live": [100], "unlucky": [40, 300], "a": [60], "b": [50]}).run()
    assert nights.run(days_later=8) == ["live"]
    assert (nights.run(days_later=6), nights.live) == (["a", "b"], "live")
    assert len(nights.last.all_trials()) == 4
    assert (nights.run(), nights.live) == (["live", "unlucky"], "unlucky")
    assert not {"a", "b"} & set(nights.run(days_later=20))
    assert nights.run(days_later=8) == ["unlucky", "a", "b"]


@pytest.mark.slow
def test_four_quiet_months_cost_half_a_trial_a_night(nights):
    slower = {f"n{n}": [50 + n] for n in range(12)}
    nights.write({"live": [400], **slower, **{f"o{n}": ["out_of_memory"] for n in range(3)}}).run()
    counts = [len(nights.run()) for _ in range(119)]
    assert (sum(counts), max(counts), counts.count(0), nights.starts["live"]) == (59, 3, 84, 18)


def test_a_space_that_never_runs_out_still_has_a_slot_for_a_second_look(nights):
    others = {f"n{n}": [50] for n in range(20)}
    nights.write({"live": [100], "good": ["503", 300], **others}, search={"max_trials": 4}).run()
    assert (nights.run(), nights.live) == (["n2", "n3", "n4", "good"], "good")


def test_a_search_that_has_converged_takes_its_second_looks(nights, monkeypatch):
    def converged(_state):
        raise pick_task.Converged("nothing is likely to be better.")

    nights.write({"live": [100], "good": ["503", 300], "new": [50]}, search={"max_trials": 2}).run()
    run = nights.project.start()
    monkeypatch.setitem(pick_task.STRATEGIES, "grid", converged)
    assert pick_task.pick(run, "cpu", 0).candidate.options == {"tag": "good"}
    assert (pick_task.pick(run, "cpu", 1), run.stop("cpu").kind) == (None, "converged")


@pytest.mark.parametrize("mode", ["apply", "propose"])
@pytest.mark.parametrize("rival", [[100], ["crashed"], None], ids=["live", "dead", "none"])
def test_a_reused_winner_passes_the_gate_in_the_run_that_puts_it_forward(nights, mode, rival):
    results = {"good": [300], **({"live": rival} if rival else {})}
    keys = {"baseline": "live" if rival else None, "quality": {}}
    nights.write(results, mode="propose", **keys).run()
    before = nights.starts["good"]
    nights.run()
    assert (nights.last.outcome().decision, nights.starts["good"]) == ("proposed", before + 1)

    nights.write(results | {"good": ["loops"]}, mode=mode, **keys)
    assert "good" not in nights.run()
    assert nights.last.outcome().decision in ("kept", "no_winner")
    assert "quality: loops" in nights.last.outcome().reason
    with pytest.raises(promote_task.PromotionError, match="Nothing to apply"):
        approve()


def test_so_do_the_champions_options_on_a_new_model(nights):
    nights.write({"a": [300]}, baseline=None, quality={}).run()
    (nights.project.folder / "next").mkdir()
    nights.write({"a": [300]}, baseline=None, quality={}, model="./next").run()
    assert nights.last.outcome().decision == "proposed"
    nights.write({"a": ["loops"]}, baseline=None, quality={}, model="./next").run()
    assert nights.last.outcome().decision == "no_winner"


def idle_nights(nights, count):
    for _ in range(count):
        assert pick_task.pick(nights.project.start(), "cpu", 0) is None


def reads_of_a_night(nights, monkeypatch):
    keys = []
    with monkeypatch.context() as patch:
        patch.setattr(Store, "get", lambda store, k, get=Store.get: keys.append(k) or get(store, k))
        idle_nights(nights, 1)
    return len(keys)


def test_reads_do_not_grow_with_the_nights_and_nothing_is_forgotten(nights, monkeypatch):
    nights.write({"live": [100], "good": [300], "large": ["out_of_memory"]}, mode="propose").run()
    promote_task.refuse(first := nights.last, "admin")
    idle_nights(nights, history.RECENT_RUNS + 1)
    young = reads_of_a_night(nights, monkeypatch)
    idle_nights(nights, 10)
    assert reads_of_a_night(nights, monkeypatch) == young
    nights.write(nights.results).run()
    assert (nights.last.trials(), nights.live) == ([], "live")
    winner = nights.last.trial(nights.last.outcome().winner)
    assert approval_rules.rejection(nights.last, winner) == f"admin rejected it in run {first.id}"


def test_results_outlast_runs_that_never_began_and_a_damaged_history(nights):
    nights.write({"live": [100], "slow": [50]}).run()
    for _ in range(history.RECENT_RUNS + 1):
        nights.project.start()
    assert nights.run() == []
    Store().path("sweeps/chat/history.json").write_text("{")
    assert nights.run() == []


@pytest.mark.parametrize("content", ["", "[]", json.dumps({"format_version": 1})])
def test_a_damaged_trial_costs_only_its_own_result(nights, content):
    nights.write({"live": [100], "a": [50], "b": [60]}).run()
    (path := Store().path(nights.last.key("trials/0002.json"))).write_text(content)
    assert nights.run() == ["a"]
    assert str(path) in nights.last.inheritance(0).warnings[0]


def test_clocks_may_differ_a_little():
    assert second_look.days_since(now() + timedelta(minutes=5)) < 0
