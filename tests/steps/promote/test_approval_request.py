"""What an approver is shown, from stored records."""

import pytest

from enginesweep.steps.promote import approval_request
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.status import status_of
from enginesweep.steps.publish import task as publish_task
from enginesweep.store import reports
from enginesweep.store.ledger import Ledger
from support import decided_runs


@pytest.fixture
def propose(project):
    (config := project.folder / decided_runs.PATH).parent.mkdir()
    config.write_text(decided_runs.VALUES)

    def propose(**speeds):
        run = decided_runs.decided(project, {"a": 20} | speeds, {"mode": "approve"})
        assert promote_task.promote(run).decision == "proposed"
        return run

    return propose


def test_the_question_has_the_figures_the_diff_and_the_report(propose):
    subject, body = approval_request.question(propose(b=10), "/team/report")
    assert subject == "chat: promote tag=b?"
    for wanted in (
        "**Score in output tokens/s: from 100 to 200.**",
        "- Before: tag=a (baseline)\n- After: tag=b",
        "The tables show the trials.",
        "| time per token, p95 (ms) | 20.0 | 10.0 | -50.0% |",
        "| USD per million output tokens | 5.56 | 2.78 | -50.0% |",
        "### Quality\n\nNot checked",
        "+engine: {tag: b",
        "[The full report](/team/report)",
    ):
        assert wanted in body
    assert "hunter2" not in body
    assert "rejected before" not in body


def test_a_label_stays_text(propose):
    _, body = approval_request.question(propose(**{"[x](y)<b>": 10}), "/report")
    assert r"- After: tag=\[x\](y)\<b\>" in body


def test_a_long_label_is_not_cut_inside_a_secret(propose, monkeypatch):
    run = propose(**{"x" * 186 + "hf_planted0123456789": 10})
    monkeypatch.setenv("HF_TOKEN", "hf_planted0123456789")
    assert "hf_plan" not in approval_request.question(run, "").subject


def test_only_the_candidate_that_was_rejected_is_said_to_be(propose):
    promote_task.refuse(first := propose(b=10), "ada")
    assert "rejected" not in approval_request.question(propose(c=10), "").subject
    subject, body = approval_request.question(again := propose(b=10), "")
    note = f"tag=b was rejected before: by ada in run {first.id}."
    assert subject.endswith("It was rejected before.")
    assert (body.count(note), note in again.outcome().notes) == (1, True)


def test_an_edit_of_a_config_withdraws_a_proposal_everywhere(propose, project, monkeypatch):
    monkeypatch.setattr("enginesweep.tracking.catch_up", lambda *_: None)
    publish_task.publish(run := propose(b=10))
    config, ledger = project.folder / decided_runs.PATH, Ledger(run.store, "chat")
    assert promote_task.withdraw_if_edited(run) is None
    assert (status_of(ledger).proposal_open, "To apply it" in reports.read(run)) == (True, True)

    config.write_text(decided_runs.VALUES.replace("v1", "v2"))
    assert "values.yaml has been edited" in promote_task.withdraw_if_edited(run)
    assert (status_of(ledger).proposal_open, "To apply it" in reports.read(run)) == (False, False)
    assert "values.yaml has been edited" in reports.read(run)

    config.write_text(decided_runs.VALUES)  # The command still takes it, once the edit is undone.
    promote_task.apply_proposal(run)
    assert status_of(ledger).last_run_standing.state == "promoted"
