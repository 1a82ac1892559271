import pytest

from enginesweep.core.records.measurements import Measurement
from enginesweep.core.records.run import Trial
from enginesweep.report import results
from enginesweep.selection import early_stopping
from enginesweep.steps.publish import task as publish_task
from enginesweep.tracking import fields
from support import habits

LONG = {"output_tokens": 24}
OLLAMA = ("--ends-after=10", "--ignore-eos=ignored")


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--ignore-eos=ignored"], "the server cannot force a reply's length"),
        (["--ignore-eos=refused"], "the server cannot force a reply's length"),
        (["--ignore-eos=breaks", "--chat-only"], "forced length fails with an error event"),
    ],
)
def test_a_server_that_cannot_force_a_length_is_measured_and_that_is_said(project, flags, why):
    run = project.write(habits.space(project, "--ends-after=10", *flags), workload=LONG).sweep()
    (trial,) = run.trials()
    (level,) = trial.measurements
    assert (trial.status, level.stopping, level.output_tokens_mean) == ("ok", "normal", 10)
    (warning,) = results.as_json(results.Results(run, run.outcome(), None))["warnings"]
    assert why in warning
    assert "10.0 tokens on average, of at most 24" in warning
    assert "normal stopping" in run.outcome().reason
    assert fields.of_trial(run.plan, trial).tags["stopping"] == "normal"
    assert "normal stopping" in publish_task.page(run).partition('class="warnings"')[2][:300]


def test_normal_stopping_can_be_asked_for_and_refused(project):
    asked = habits.trial(
        project, "--ends-after=10", sweep={"workload": LONG | {"stopping": "normal"}}
    )
    assert asked.measurements[0].output_tokens_mean == 10
    refused = habits.trial(project, *OLLAMA, sweep={"workload": LONG | {"stopping": "forced"}})
    assert refused.rejection == "reply_length"
    assert "'stopping: normal'" in refused.reason


def test_replies_that_end_at_once_measure_nothing(project):
    trial = habits.trial(project, "--ends-after=1", "--ignore-eos=ignored")
    assert trial.rejection == "reply_length"
    assert "most replies ended at once" in trial.reason


@pytest.mark.parametrize("rival", ["ignored", "works"])
@pytest.mark.parametrize("baseline", [False, True])
def test_a_candidate_cannot_win_by_stopping_early(project, rival, baseline):
    honest = habits.space(project, "--ends-after=20", f"--ignore-eos={rival}", name="honest")
    hasty = habits.space(project, *OLLAMA, "--tpot-ms=0", name="hasty")
    spaces = honest | ({"baseline": {}} if baseline else {}), hasty
    run = project.write(*spaces, workload=LONG, goal={"objective": "e2e_latency"}).sweep()
    outcome = run.outcome()
    assert [trial.status for trial in run.trials()] == ["ok", "ok"]
    assert run.trial(outcome.winner).label == "honest"
    assert "hasty cannot win: it stops early" in outcome.reason


def side(mean, stopping="normal", stdev=0, median=None):
    lengths = {"output_tokens_stdev": stdev, "output_tokens_p50": median}
    level = Measurement.model_construct(
        workload="w1", requests=20, output_tokens_mean=mean, stopping=stopping, **lengths
    )
    return [Trial.model_construct(measurements=(level,))]


@pytest.mark.parametrize(
    ("ours", "theirs", "lead", "needs_approval"),
    [
        (side(100), side(101), 0.005, False),
        (side(96), side(100), 0.3, False),
        (side(96), side(100), 0.035, True),
        (side(80, stdev=60), side(100, stdev=60), 0.2, True),
        (side(100, median=50), side(100, median=100), 0.5, True),
        (side(200), side(100), 0.4, True),
        (side(120, "forced"), side(100), 0.9, True),
        (side(90, "forced"), side(100, "forced"), 0.05, False),
    ],
)
def test_a_lead_that_lengths_could_explain_needs_approval(ours, theirs, lead, needs_approval):
    assert early_stopping.flaw(ours, theirs) is None
    assert any(early_stopping.concerns(ours, theirs, lead)) == needs_approval
