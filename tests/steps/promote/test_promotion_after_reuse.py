"""Promotion when most of a run's trials are those of earlier nights, as they are by default."""

import shutil
from dataclasses import replace
from functools import partial

import pytest

from enginesweep.backends import BACKENDS, command
from enginesweep.core.errors import PromotionError
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.upkeep import prune
from enginesweep.store import engines
from support import nightly_sweep
from support.nightly_sweep import approve, ledger
from support.project import WORKLOAD

pytestmark = pytest.mark.slow
config = pytest.fixture(nightly_sweep.config)


@pytest.fixture
def night(project, config, monkeypatch):
    """Each candidate has an engine of its own, which the config names."""
    config.unlink()
    return partial(
        nightly_sweep.night(project, config, monkeypatch),
        space={"build": project.builder("{tag}")},
        server={"set": {"file": "{engine_file}"}},
        search={"strategy": "grid"},
    )


def tags(trials):
    return [trial.candidate.options["tag"] for trial in trials]


def folder(run, tag):
    (trial,) = [t for t in run.all_trials() if tags([t]) == [tag]]
    return engines.folder_of(run.store, trial.engine)


def test_a_held_leader_costs_no_rounds_and_does_not_block_the_next_best(night, project):
    night({"a": 60}).sweep()
    night({"a": 60, "b": 2}, mode="propose", promote={"max_rounds": 20}).sweep()
    approve()
    roll_back(ledger())
    run = project.sweep()
    assert (run.outcome().decision, run.trials(), run.repeats()) == ("kept", [], [])
    assert tags([run.trial(run.outcome().winner)]) == ["a"]
    run = project.run_trials(night({"a": 60, "b": 2, "c": 20}).start())
    assert tags([run.trial(confirm_task.select(run).winner)]) == ["c"]


def test_an_open_or_rejected_proposal_is_not_paid_for_again(night, project, monkeypatch):
    def tonight(mode, **keys):
        return night({"a": 60, "b": 2}, mode=mode, promote={"max_rounds": 20} | keys)

    def verdict(sweep):
        return confirm_task.select(project.run_trials(sweep.start())).verdict

    night({"a": 60}).sweep()
    first = tonight("propose").sweep()
    assert tags(first.repeats()[:2]) == ["b", "a"]
    for _ in range(2):
        project.server_log.unlink(missing_ok=True)
        outcome = (run := project.sweep()).outcome()
        assert (outcome.decision, project.servers()) == ("proposed", [])
        assert f"confirmed in run {first.id}" in outcome.reason

    # Old rounds put nothing live unasked, answer no other question, and do not last.
    assert verdict(tonight("apply")) == "confirm"
    assert verdict(tonight("propose", min_gain=0.4)) == "confirm"
    with monkeypatch.context() as patch:
        patch.setattr(confirm_task, "_ROUNDS_LAST_DAYS", 0)
        assert verdict(tonight("propose")) == "confirm"

    promote_task.refuse(run, "admin")
    run = tonight("apply").sweep()
    assert (run.outcome().decision, run.repeats()) == ("proposed", [])
    assert approve().decision == "promoted"


def test_a_reused_champion_is_missed_in_its_config_and_its_damaged_engine_is_rebuilt(
    night, project, config
):
    run = night({"a": 2}).sweep()
    config.write_text("file: mine\n")
    assert "does not hold the champion's" in project.sweep().outcome().notes[0]
    approve()
    assert str(folder(run, "a")) in config.read_text()

    (folder(run, "a") / "engine.bin").write_text("whole engine of X")
    again = project.sweep()
    assert tags(again.trials()) == ["a"]
    approve()
    assert str(folder(again, "a")) in config.read_text()


def test_a_champion_is_rebuilt_also_behind_a_leader_and_the_new_engine_is_kept(night, project):
    first = night({"a": 40}).sweep()
    night({"a": 40, "b": 2}, promote={"min_gain": 100}).sweep()
    shutil.rmtree(folder(first, "a"))
    run = project.sweep()
    assert (tags(run.trials()), tags([run.trial(run.outcome().winner)])) == (["a"], ["b"])
    assert prune.prune_store(run.store, quota_bytes=1).removed == []


def test_a_pruned_engine_is_not_confirmed_but_built_again_once_it_leads(night, project):
    first = night({"a": 2, "b": 30, "c": 60}, mode="propose").sweep()
    shutil.rmtree(folder(first, "b"))
    run = project.run_trials(night({"a": -1, "b": 30, "c": 60}).start())
    confirm_task.confirm(run)
    assert (tags(run.repeats()), project.builds()) == (["a", "c"], ["a", "b", "c"])
    assert promote_task.promote(run).decision == "promoted"

    # The best of all is held, so the leader is the one behind it.
    run = night({"a": 2, "b": 30, "c": 60}, promote={"max_rounds": 20}).sweep()
    assert tags(run.trials()) == ["b", "a"]  # The leader since a crashed, and a second look.
    shutil.rmtree(folder(run, "b"))
    roll_back(ledger())
    assert tags([pick_task.pick(project.start(), "cpu", 0)]) == ["b"]


def test_rounds_of_another_build_do_not_confirm_the_one_that_would_go_live(night, project):
    build = ["sh", "-c", 'date +%N > "$0/engine.bin"', "{engine_dir}"]
    night({"a": 2}, mode="propose", space={"build": build}).sweep()
    run = project.run_trials(night({"a": 2}, space={"build": build}).start())
    selection = confirm_task.select(run)
    (trial,) = run.all_trials()
    shutil.rmtree(folder(run, "a"))
    evidence = confirm_task._evidence(run, selection.trials, selection.earlier)
    ruling = confirm_task._run_rounds(run, evidence, trial, None, True, is_assured=True)
    assert "built again" in ruling.why


def test_settings_that_followed_a_dropped_workload_are_not_reused(night, project, monkeypatch):
    def with_context(job, plain=command.recipe):
        return replace(
            made := plain(job), settings=made.settings | {"ctx": job.longest_request_tokens}
        )

    short = WORKLOAD | {"requests": 2}
    monkeypatch.setitem(BACKENDS, "command", replace(command.BACKEND, recipe=with_context))
    workloads = [short, short | {"input_tokens": 500}, short | {"input_tokens": 20}]
    project.run_trials(night({"a": 2}, workloads=workloads).start())
    assert pick_task.pick(night({"a": 2}, workloads=workloads[:2]).start(), "cpu", 0) is None
    assert tags([pick_task.pick(night({"a": 2}, workloads=[short]).start(), "cpu", 0)]) == ["a"]


def test_a_champion_that_missed_a_limit_in_a_round_gets_a_new_trial(night, project):
    goal = {"limits": {"tpot_mean_ms": 50}}
    night({"a": 25}, goal=goal).sweep()
    run = project.run_trials(night({"a": 25, "b": 2}, goal=goal, mode="propose").start())
    night({"a": 60, "b": 2}, goal=goal)
    confirm_task.confirm(run)
    promote_task.promote(run)
    assert tags([pick_task.pick(project.start(), "cpu", 0)]) == ["a"]


def test_promote_does_not_pass_off_a_new_model_as_the_kept_champion(night, project, config):
    keys = {"goal": {"limits": {"tpot_mean_ms": 50}}, "search": {"strategy": "grid"}}
    night({"a": 2}, **keys).sweep()
    before = config.read_text()
    (project.folder / "next").mkdir()
    run = project.run_trials(night({"a": 60, "b": 2}, model="./next", **keys).start())
    assert promote_task.promote(run).decision == "kept"  # Its confirmation never ran.
    with pytest.raises(PromotionError, match="Nothing to apply"):
        approve()
    assert config.read_text() == before
