"""The quality gate: speed cannot outweigh it."""

import sys

import pytest

from enginesweep.core.records import Reply
from enginesweep.measure import defects
from enginesweep.measure.drift import kl_divergence
from enginesweep.measure.probes import FACTS
from support import json_lines

pytestmark = pytest.mark.slow

WORKLOAD = {"input_tokens": 300, "concurrency": 8, "requests": 8}


@pytest.fixture
def sweep(project):
    """The first manner is the reference's."""

    def sweep(manners, *flags, quality=None, space=None, **keys):
        own = project.space(
            "--talks={manner}",
            "--tag={manner}",
            *flags,
            options={"manner": manners},
            **(space or {}),
        )
        return project.write(own, workload=WORKLOAD, quality=quality or {}, **keys).sweep()

    return sweep


def test_broken_output_is_rejected_and_saved_and_other_wording_passes(sweep):
    run = sweep(["well", "reworded", "blank", "looping", "doubled", "endless"])
    well, reworded, *broken = run.trials()
    assert (well.status, reworded.status) == ("ok", "ok")
    for trial, flaw in zip(broken, ["blank", "looping", "doubled", "never-ending"], strict=True):
        assert trial.status == "rejected"
        assert f"when idle, {flaw} output" in trial.reason
        assert not trial.measurements
    assert (
        "Paris Paris Paris"
        in json_lines(run.artifact_folder(4) / "quality-answers.jsonl")[0]["answer"]
    )
    assert run.outcome().winner in (1, 2)


@pytest.mark.parametrize("when", ["long", "busy"])
def test_output_that_breaks_only_at_length_or_at_peak_load_is_caught(sweep, when):
    well, looping = sweep(["well", "looping"], "--only-when", when).trials()
    assert (well.status, looping.status) == ("ok", "rejected")
    assert "at the prompt length of w1 and 8 at a time, looping output" in looping.reason


def test_drift_is_kl_divergence_with_log_probabilities_and_else_agreement(sweep):
    _, nearly, drifting = sweep(["well", "nearly", "drifting"], "--logprobs").trials()
    assert (nearly.status, nearly.drift.positions) == ("ok", 64)
    assert nearly.drift.kl == pytest.approx(0.00123, abs=1e-5)  # 0.7 ln(70/68) + 0.2 ln(20/22)
    assert "KL divergence" in drifting.reason
    _, drifting = sweep(["well", "drifting"]).trials()
    assert (drifting.drift.kl, drifting.drift.agreement) == (None, 0)
    assert "token agreement 0.00" in drifting.reason


def test_the_reference_is_made_once_for_all_trials_and_runs(sweep, project):
    space = {"reference": {"manner": "well"}}
    for _ in range(2):
        assert [t.drift.agreement for t in sweep(["nearly", "reworded"], space=space).trials()] == [
            1,
            1,
        ]
    assert [server["tag"] for server in project.servers()].count("well") == 1


def test_without_a_reference_trials_go_on_but_nothing_is_promoted_unasked(project):
    space = project.by_speed([-1, 2, 3], "--talks=well")
    run = project.write(space, quality={}, promote={"mode": "apply"}).sweep()
    assert [trial.status for trial in run.trials()] == ["failed", "ok", "ok"]
    assert "drift is not measured" in run.trial(2).warnings[0]
    assert run.outcome().decision == "proposed"
    assert len(project.servers()) == 4  # Its own trial, and one try as the reference.


def test_own_prompts_and_thresholds(sweep):
    quality = {"prompts": ["Hi", {"prompt": "Capital?", "contains": "paris"}], "min_agreement": 0}
    well, wrong, drifting = sweep(["well", "wrong", "drifting"], quality=quality).trials()
    assert (well.status, drifting.status, well.drift.positions) == ("ok", "ok", 96)
    assert "the answer to 'Capital?' lacks 'paris'" in wrong.reason


def test_an_evaluator_gets_the_server_and_decides(sweep):
    code = (
        "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])\n"
        "if sys.argv[2] != 'well': sys.exit('score 3 of 9')"
    )
    quality = {"evaluator": [sys.executable, "-c", code, "{url}/v1/models", "{served_name}"]}
    well, other = sweep(["well", "nearly"], "--name={manner}", quality=quality).trials()
    assert (well.status, other.status) == ("ok", "rejected")
    assert "score 3 of 9" in other.reason


def reply(text, stopped=True):
    return Reply(probe=0, pieces=(text,), stopped=stopped)


@pytest.mark.parametrize(
    "text",
    [
        "4",
        "2 + 2 = 4",
        "No, no, it is not.",
        "巴黎是法国的首都。",
        "Title\n-----\nIt had had an effect on 1000000 people.",
    ],
)
def test_ordinary_answers_have_no_defect(text):
    assert defects.defect(reply(text)) is None


def test_a_base_model_may_run_on_as_its_reference_does():
    rambling = [reply("and so on, " * 8, stopped=False)]
    assert defects.judge(rambling, rambling, chat_model=False) is None
    assert "looping" in defects.judge(rambling, rambling, chat_model=True)
    assert "looping" in defects.judge(rambling, [reply("Paris")], chat_model=False)


def test_a_likely_token_that_the_other_does_not_even_list_counts():
    reference = {"a": -0.1, "b": -3}
    assert kl_divergence(reference, reference) == pytest.approx(0)
    assert kl_divergence(reference, {"x": -0.1, "y": -3}) > 2


def test_a_reference_that_no_longer_matches_its_own_record_is_recorded_again(project):
    script = project.folder / "manner"
    serve = ["sh", "-c", '"$@" --talks $(cat manner)', "sh", *project.space()["serve"]]
    project.write({"backend": "command", "serve": serve}, quality={})
    for manner in ("well", "drifting"):
        script.write_text(manner)
        assert project.sweep().trial(1).status == "ok"


def test_a_server_without_a_chat_route_need_not_stop(project):
    assert project.trial("--talks=well", "--accepts=text", quality={}).status == "ok"


def test_most_answers_decide_and_fluent_nonsense_is_caught():
    def answers(*texts, stopped=True):
        return [Reply(probe=n % 2, pieces=(text,), stopped=stopped) for n, text in enumerate(texts)]

    reference = answers("Paris.", "4")
    running_on = answers("a b c", "d e f", "g h i", stopped=False) + answers("Paris")
    assert "never-ending" in defects.judge(running_on, reference, chat_model=False)
    assert (
        defects.defect(reply("The capital of France is Paris, as everyone knows. " * 3))
        == "looping"
    )
    assert defects.defect(reply("It is Paris, of course. It is Paris, of course.")) == "doubled"
    assert "nonsense" in defects.wrong_answers(answers("blue of", "the ran"), reference, FACTS)
    assert defects.wrong_answers(answers("Lyon", "Four"), reference, FACTS) is None
