"""What later runs make of trials and rounds that lack some levels. No server is started."""

from collections import Counter

import pytest

from enginesweep.steps.trial import load_levels, shortcuts
from support.decided_runs import _level


@pytest.fixture
def night(project, monkeypatch):
    """Runs a space for each name, with its tokens a second a user in its trial and in rounds."""
    rates, starts = {}, Counter()

    def examine(running, job, *_arguments):
        starts[name := job.space.name] += 1
        find = shortcuts.for_round if running.is_round else shortcuts.for_trial
        known, (workload,) = find(running.run, running.trial), running.run.plan.sweep.workloads
        while level := load_levels.progress(running, known).next_level(workload):
            found = _level(2000 / rates[name][running.is_round] / level.concurrency)
            metrics = found.metrics | {"ttft_mean_ms": 20 * level.concurrency}
            update = {"concurrency": level.concurrency, "metrics": metrics}
            load_levels.record(running, found.model_copy(update=update))
        running.note(cut_short=load_levels.progress(running, known).cut_short())

    def night(ladder, **each):
        rates.update(each)
        starts.clear()
        spaces = [project.space(name, name=name, version=["echo", "1"]) for name in each]
        spaces[0]["baseline"] = {}
        spaces[1]["priority"] = [{}]
        keys = {"search": {"strategy": "random"}, "goal": {"limits": {"ttft_mean_ms": 100}}}
        return project.write(*spaces, workload={"concurrency": ladder}, **keys).sweep(), starts

    monkeypatch.setattr("enginesweep.steps.trial.task._examine_server", examine)
    return night


def test_a_trial_is_measured_again_once_rounds_have_brought_down_its_leader_in_another_space(night):
    rates = {"live": (100, 100), "lucky": (120, 40), "third": (102, 102)}
    first, _ = night([1, 2, 4], **rates)
    assert "could not catch lucky" in first.trial(3).cut_short
    second, _ = night([1, 2, 4], **rates)
    assert [t.cut_short for t in second.trials() if t.label == "third"] == [None]


def test_a_round_is_no_miss_once_the_level_that_scored_has_left_the_ladder(night):
    rates = {"live": (100, 100), "good": (200, 200)}
    first, _ = night([1, 2, 4, 8], **rates)
    assert [m.level for m in first.round(2, 1).rival.measurements] == ["c4", "c8"]
    second, _ = night([1, 2, 8], **rates)
    assert second.trials() == []
