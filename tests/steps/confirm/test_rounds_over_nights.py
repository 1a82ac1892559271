"""Stored runs, night after night, through `select` and `confirm`. No server is started."""

import itertools
from collections import Counter
from datetime import timedelta

import pytest

from enginesweep.core.records.base import now
from enginesweep.host.devices import detect
from enginesweep.steps.confirm import past_rounds
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.reuse import history
from enginesweep.store.objects import Store
from support.decided_runs import _level
from support.nightly_sweep import ledger

SMALL_GAIN = [108, 112, 99]
"""A trial, and then rounds that gain 5.3% with a wide spread."""


class Nights:
    """Each candidate has a trial's rate, and then rates that its later starts take in turn."""

    def __init__(self, project, monkeypatch):
        self.project, self.ahead, self.rates = project, timedelta(), {}
        monkeypatch.setattr("enginesweep.steps.trial.task._examine_server", self.examine)
        for module in ("steps.trial.task", "steps.reuse.second_look"):
            monkeypatch.setattr(f"enginesweep.{module}.now", lambda: now() + self.ahead)

    def measure(self, **rates):
        for tag, (first, *later) in rates.items():
            self.rates[tag] = itertools.chain([first], itertools.cycle(later or [first]))
        return self.write()

    def write(self, version="1", search=None, promote=None, **keys):
        own = {"options": {"tag": list(self.rates)}, "baseline": {"tag": "live"}}
        self.project.write(
            self.project.space("--tag={tag}", version=version and ["echo", version], **own),
            search={"strategy": "grid"} | (search or {}),
            promote={"mode": "apply", "max_rounds": 4} | (promote or {}),
            **{"goal": {"limits": {"ttft_mean_ms": 100}}} | keys,
        )
        return self

    def examine(self, running, *_arguments, **_keys):
        """A negative rate is that many milliseconds to the first token."""
        self.starts[tag := running.trial.candidate.options["tag"]] += 1
        level = _level(2000 / abs(rate := next(self.rates[tag])))
        metrics = level.metrics | ({"ttft_mean_ms": -rate} if rate < 0 else {})
        running.note(measurements=(level.model_copy(update={"metrics": metrics}),))

    def run(self, days_later=0):
        self.ahead, self.starts = self.ahead + timedelta(days=days_later), Counter()
        self.last = self.project.sweep()
        return self.last.outcome()

    def carried(self):
        """Returns how many earlier rounds a new run's challengers begin with."""
        self.last = self.project.run_trials(self.project.start())
        return [len(so_far.log_gains) for so_far in confirm_task.select(self.last).earlier.values()]


@pytest.fixture
def nights(project, monkeypatch):
    return Nights(project, monkeypatch)


def test_a_clear_gain_takes_two_fresh_starts_of_each_side_in_a_first_run(nights):
    outcome = nights.measure(live=[100, 102, 99], good=[124, 121, 123]).run()
    assert (outcome.decision, nights.starts) == ("promoted", {"live": 3, "good": 3})


@pytest.mark.parametrize(("ttft_ms", "rounds"), [(300, 2), (105, 3)])
def test_so_does_a_rival_that_is_far_over_a_limit(nights, ttft_ms, rounds):
    outcome = nights.measure(live=[-ttft_ms], good=[50]).run()
    assert (outcome.decision, nights.starts["live"]) == ("promoted", 1 + rounds)


def test_a_challenger_that_breaks_a_limit_spares_its_rival_a_start(nights):
    outcome = nights.measure(live=[100], near=[200, -101]).run()
    assert (outcome.decision, nights.starts) == ("kept", {"live": 1, "near": 2})
    assert "ttft_mean_ms is 101, and the limit is 100" in outcome.reason


def test_a_small_gain_goes_live_once_the_nights_add_up(nights):
    first = nights.measure(live=[100], good=SMALL_GAIN).run()
    assert "raise 'promote.max_rounds'" in first.reason
    assert first.reason.endswith("Later runs add to these rounds.")
    oldest, played = nights.last, nights.starts["good"] - 1
    for _ in range(20):
        outcome, earlier = nights.run(days_later=1), played
        played += len(nights.last.repeats()) // 2
        if outcome.decision != "kept":
            break
    assert (outcome.decision, outcome.gain) == ("promoted", pytest.approx(0.053, abs=0.005))
    assert f"in {played} rounds, {earlier} of them in earlier runs" in outcome.reason
    assert played - earlier >= 2
    assert nights.ahead.days > history.RECENT_RUNS  # The champion has had a new trial meanwhile.
    assert confirm_task.current(oldest).reason == first.reason
    assert nights.carried() == []


def test_one_that_no_longer_leads_plays_on_until_it_is_shown_to_be_an_equal(nights):
    nights.measure(live=[100], equal=[105, 108, 93]).run()
    assert nights.project.preview().estimate.expected.rounds
    nights.run()
    assert "equal may be better than the baseline" in confirm_task.select(nights.last).reason
    assert nights.starts["equal"] >= 2
    for _ in range(8):
        nights.run()
    assert (nights.last.outcome().decision, nights.starts) == ("kept", {})


@pytest.mark.parametrize(("champion", "decision"), [(100, "kept"), (80, "promoted")])
def test_a_lucky_leader_plays_no_more_unless_the_champion_gets_slower(nights, champion, decision):
    nights.measure(live=[100], lucky=[124, 100]).run()
    assert not nights.project.preview().estimate.expected.rounds
    assert "but it gained +0.0% in 2 rounds of earlier runs" in nights.run().reason
    assert nights.starts == {}
    outcome = nights.measure(live=[champion]).run(days_later=7)
    assert (outcome.decision, "lucky" in nights.starts) == (decision, decision == "promoted")


def test_more_max_rounds_give_a_pair_that_was_closed_for_its_noise_more(nights):
    assert (
        "raise 'promote.max_rounds'" in nights.measure(live=[100], wild=[110, 240, 45]).run().reason
    )
    for _ in range(7):
        nights.run()
    assert nights.starts == {}
    nights.write(promote={"max_rounds": 9}).run()
    assert nights.starts["wild"] >= 2


def test_rounds_and_noise_hold_only_on_the_same_terms(nights, project, monkeypatch):
    def known_noise():
        return past_rounds.noise_for(nights.last, nights.last.all_trials()[0]).degrees

    nights.measure(live=[100], good=SMALL_GAIN).run()
    rounds = nights.starts["good"] - 1
    assert (nights.carried(), known_noise()) == ([rounds], 2 * (rounds - 1))
    (project.folder / "next").mkdir()
    for change in ({"version": "2"}, {"model": "./next"}, {"goal": {"objective": "latency"}}):
        assert nights.write(**change).carried() == []
    assert (nights.write(workload={"output_tokens": 9}).carried(), known_noise()) == ([], 0)
    with monkeypatch.context() as patch:
        other = detect.probe().model_copy(update={"name": "another"})
        patch.setattr(detect, "probe", lambda: other)
        assert (nights.write().carried(), known_noise()) == ([], 0)
    assert nights.write().carried() == [rounds]
    Store().path("sweeps/chat/history.json").write_text("{")
    assert nights.carried() == [rounds]
    assert nights.write(search={"reuse": False}).carried() == []
    assert nights.write().carried() == []


def test_rounds_are_void_under_another_champion_even_after_its_rollback(nights):
    nights.measure(live=[100], good=SMALL_GAIN).run()
    assert nights.measure(best=[300]).run().decision == "promoted"
    roll_back(ledger())
    assert nights.carried() == []


def test_rounds_of_a_server_without_a_version_last_a_week(nights):
    nights.measure(live=[100], good=SMALL_GAIN).write(version=None).run()
    assert nights.carried()
    nights.ahead += timedelta(days=8)
    assert nights.carried() == []
