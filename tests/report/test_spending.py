"""Where a run's device time went."""

from datetime import timedelta

import pytest

from enginesweep.core import device_time
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Outcome, Round
from enginesweep.core.records.run import Trial
from enginesweep.report import results, spending
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.publish.task import page

HOUR = 3600


def timed(pick, hours, status="ok", **keys):
    ended, known = now(), {"number": pick.number, "candidate": pick.candidate, "label": ""}
    began = ended - timedelta(hours=hours)
    return Trial(**known, status=status, started_at=began, created_at=ended, **keys)


@pytest.fixture
def run(project):
    """On two of the machine's four GPUs, for $5 an hour. Its budget is what its trials take."""
    space = project.by_speed([1, 2, 3, 4], hardware="g6e.12xlarge", devices=2, usd_per_hour=10)
    run = project.write(space, search={"strategy": "grid", "max_device_hours": 15.9}).start()
    picks = [pick_task.pick(run, "gpu", slot) for slot in range(3)]
    each = dict.fromkeys(("builds", "starts", "measuring", "quality_gate", "reference"), HOUR)
    run.add_trial(timed(picks[0], 5.5, seconds=each))
    run.add_trial(timed(picks[1], 9, seconds={"waiting": 7 * HOUR, "measuring": 2 * HOUR}))
    run.add_trial(timed(picks[2], 0.5, "failed", build_s=0.5 * HOUR))  # As an older record has it.
    return run


def test_it_is_divided_by_activity_and_by_result(run):
    run.add_round(1, Round(challenger=timed(run.picks()[0], 1), rival=timed(run.picks()[1], 0.5)))
    outcome = run.add_outcome(Outcome(decision="proposed", reason="", winner=1))
    found = results.as_json(results.Results(run, outcome, None))["device_time"]
    assert (found["device_hours"], found["usd"]) == pytest.approx((19, 47.5))
    assert {part: own["device_hours"] for part, own in found["parts"].items()} == pytest.approx(
        {"builds": 3, "starts": 2, "measuring": 6, "quality_gate": 4, "confirmation": 3, "other": 1}
    )
    by_result = {name: own["device_hours"] for name, own in found["by_result"].items()}
    assert by_result == pytest.approx({"winner": 13, "losers": 5, "failures": 1, "built": 0})
    assert "The run took 19.0 device-hours ($47.50)" in page(run)


def test_the_budget_counts_the_same(run):
    assert spending.of_run(run).cost() == device_time.Cost(16, 40)
    assert pick_task.pick(run, "gpu", 3) is None
    assert "taken 16 device-hours" in run.stop("gpu").reason


def test_a_trial_times_what_it_does_even_if_that_fails(project):
    space = project.by_speed([1, -1], "--talks=well", build=project.builder("1"))
    worked, failed = project.run_trials(project.write(space, quality=True).start()).trials()
    took = device_time.activities(worked)
    assert took["builds"] >= worked.build_s > 0
    assert took["starts"] >= worked.start_s - 0.01
    assert took["measuring"] >= worked.measurements[0].duration_s
    assert min(took["quality_gate"], took["reference"]) > 0
    assert sum(took.values()) == pytest.approx(device_time.seconds(worked))
    took = device_time.activities(failed)
    assert (failed.start_s, took["starts"] > 0, took["measuring"]) == (None, True, 0)
