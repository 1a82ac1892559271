"""From a run's winner to the ledger and the server configs, and back."""

import os
import pty
import re
import signal

import pytest

from enginesweep.core.errors import PromotionError
from enginesweep.core.records.decisions import Freeze
from enginesweep.host.processes.ports import free_port
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.store import engines
from enginesweep.store.ledger import set_freeze
from enginesweep.store.objects import Store
from support import nightly_sweep
from support.nightly_sweep import ORIGINAL, approve, crown, ledger, live
from support.project import CLI, SERVER, alive, wait_until

config, night = pytest.fixture(nightly_sweep.config), pytest.fixture(nightly_sweep.night)


def test_nights_keep_and_replace_on_that_nights_figures(night, project, config):
    config.chmod(0o640)
    crown(night({"a": 20, "b": 5}))
    assert (config.read_text(), config.stat().st_mode & 0o777) == (live("b"), 0o640)

    # The champion is measured first, even when the file no longer lists it.
    run = night({"a": 20, "b": 5}, listed=["a"]).sweep()
    assert [trial.candidate.options["tag"] for trial in run.trials()] == ["b", "a"]
    assert (run.outcome().decision, config.read_text()) == ("kept", live("b"))

    # Tonight's leader is slower than the champion once was, but the champion is slower still.
    project.server_log.unlink()
    run = night({"a": 10, "b": 40}).sweep()
    assert (run.outcome().decision, config.read_text()) == ("promoted", live("a"))
    assert "".join(server["tag"] for server in project.servers()).startswith("ba" + "abba")
    prompts = [request["prompt"] for request in project.requests()]
    openings = [tuple((one.split() if isinstance(one, str) else one)[:3]) for one in prompts]
    assert len(set(openings)) == len(openings)


def test_a_lucky_leader_is_found_out_and_sinks_in_the_ranking(night, project, config):
    run = project.run_trials(night({"old": 10, "a": 2}, space={"baseline": {"tag": "old"}}).start())
    night({"old": 10, "a": 40})
    confirm_task.confirm(run)
    outcome = promote_task.promote(run)
    assert (outcome.decision, outcome.winner, config.read_text()) == ("kept", 1, ORIGINAL)
    assert "tag=a led the baseline (tag=old), but it gained -" in outcome.reason


def test_without_its_confirmation_a_leader_is_not_promoted(night, project, config):
    run = project.run_trials(night({"old": 20, "a": 2}, space={"baseline": {"tag": "old"}}).start())
    assert "confirmation did not finish" in promote_task.promote(run).error
    assert config.read_text() == ORIGINAL


def test_a_winner_on_other_hardware_is_confirmed_alone_and_only_proposed(project):
    spaces = [project.by_speed([30], baseline={"tpot": 30}), project.by_speed([5], queue="gpu")]
    run = project.write(*spaces, promote={"mode": "apply"}).sweep()
    assert (confirm_task.queue_to_confirm(run), run.outcome().decision) == ("gpu", "proposed")
    assert "other hardware" in run.outcome().reason
    assert {trial.number for trial in run.repeats()} == {2}


def test_a_proposal_shows_the_diff_writes_nothing_and_can_be_applied(night, project, config):
    outcome = night({"a": 2}, mode="propose").sweep().outcome()
    assert outcome.decision == "proposed"
    assert outcome.diff.splitlines()[2:] == [
        "@@ -3 +3 @@",
        "-  tag: old  # ours",
        "+  tag: a  # ours",
    ]
    assert (config.read_text(), ledger().latest()) == (ORIGINAL, None)
    assert "A proposal waits" in project.cli("status").stdout
    assert project.cli_json("promote", "chat")["decision"] == "promoted"
    assert config.read_text() == live("a")
    with pytest.raises(PromotionError, match="already the champion"):
        approve()
    assert "Did you mean 'chat'?" in project.cli("promote", "./chat", status=2).stderr


@pytest.mark.slow
def test_the_mode_approve_asks_at_a_terminal(night, project, config):
    night({"a": 2}, mode="approve")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    stdout, _ = project.spawn(*CLI, "run", "chat.yaml", stdin=terminal).communicate(timeout=300)
    os.close(keyboard)
    os.close(terminal)
    assert "Apply the proposal for chat now?" in stdout
    assert config.read_text() == live("a")


def test_a_hand_edit_since_the_proposal_stops_it(night, config):
    night({"a": 2}, mode="propose").sweep()
    config.write_text(live("mine"))
    with pytest.raises(PromotionError, match=r"values\.yaml has been edited since the proposal"):
        approve()
    assert config.read_text() == live("mine")


def test_a_freeze_stops_promotions_but_not_a_rollback(night, project, config):
    config.unlink()
    assert "There is no store at" in project.cli("freeze", status=2).stderr
    Store()
    project.cli("freeze", "--reason", "launch week")
    assert "frozen (launch week)" in night({"a": 2}).sweep().outcome().reason
    with pytest.raises(PromotionError, match="frozen"):
        approve()
    assert not config.exists()
    project.cli("unfreeze")
    approve()
    set_freeze(Store(), Freeze(frozen=True))
    roll_back(ledger())
    assert not config.exists()


def test_a_champion_that_crashes_tonight_is_not_replaced_unasked(night, config):
    crown(night({"a": 2}))
    outcome = night({"a": -1, "b": 20}).sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("proposed", live("a"))


@pytest.mark.slow
def test_a_champion_that_an_edit_of_its_space_has_slowed_is_not_replaced_unasked(night, config):
    crown(night({"a": 2}))
    outcome = night({"a": 40, "b": 5}, space={"env": {"EDITED": "1"}}).sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("proposed", live("a"))
    assert "not measured as it is deployed" in outcome.reason


@pytest.mark.slow
def test_a_champion_whose_script_was_edited_is_not_replaced_unasked(night, project, config):
    space = {"env": {"TUNING": "tuning.sh"}}
    (script := project.folder / "tuning.sh").write_text("threads=8")
    crown(night({"a": 2}, space=space))
    script.write_text("threads=1")
    outcome = night({"a": 40, "b": 5}, space=space).sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("proposed", live("a"))
    assert "not measured as it is deployed" in outcome.reason


def test_a_rival_whose_toolchain_changes_before_the_rounds_is_not_replaced_unasked(project):
    (version := project.folder / "version").write_text("1")
    rival = project.by_speed([30], baseline={"tpot": 30}, version=["cat", "version"])
    project.write(rival, project.by_speed([2]), promote={"mode": "apply"})
    run = project.run_trials(project.start())
    version.write_text("2")
    confirm_task.confirm(run)
    outcome = promote_task.promote(run)
    assert (outcome.decision, "toolchain of what is live" in outcome.reason) == ("proposed", True)


@pytest.mark.slow
def test_replacing_a_champion_whose_toolchain_is_gone_needs_approval(night, project):
    def space(version):
        (project.folder / "version").write_text(version)
        return {"build": project.builder("s"), "version": ["cat", "version"]}

    crown(night({"a": 30}, space=space("1")))
    outcome = night({"a": 30, "b": 5}, space=space("2")).sweep().outcome()
    assert (outcome.decision, project.builds()) == ("proposed", ["s", "s"])
    assert "toolchain is gone" in outcome.reason


@pytest.mark.parametrize("has_champion", [True, False])
def test_a_new_model_needs_approval_unless_the_sweep_opts_out(night, project, has_champion):
    weights = project.folder / "local/model.safetensors"
    weights.parent.mkdir()
    weights.write_text("first")
    keys = {"model": "./local", "space": None if has_champion else {"baseline": {"tag": "a"}}}
    if has_champion:
        crown(night({"a": 2}, **keys))
    else:
        assert night({"a": 2}, **keys).sweep().outcome().decision == "kept"
    weights.write_text("the second")
    outcome = project.sweep().outcome()
    assert (outcome.decision, "another model or revision" in outcome.reason) == ("proposed", True)
    opted_out = night({"a": 2}, promote={"approve_new_model": False}, **keys)
    assert opted_out.sweep().outcome().decision == "promoted"
    if has_champion:
        undoing, _ = roll_back(ledger())
        assert len(set(re.findall(r" on \S+ at (local-\w+)", undoing.reason))) == 2


def test_a_config_that_names_a_lost_engine_is_reported_and_can_be_mended(night, project, config):
    keys = {"space": {"build": project.builder("s")}, "server": {"set": {"file": "{engine_file}"}}}
    crown(night({"a": 2}, **keys))
    next(Store().root.rglob("engine.bin")).unlink()
    outcome = project.sweep().outcome()
    assert outcome.decision == "kept"
    assert "does not hold the champion's settings and engine" in outcome.notes[0]
    approve()
    assert str(next(Store().root.rglob("engine.bin"))) in config.read_text()


def test_of_two_runs_from_one_champion_only_the_first_promotes(night, project, config):
    config.unlink()
    first = project.run_trials(night({"a": 2}).start())
    second = project.run_trials(night({"a": 2}).start())
    assert promote_task.promote(first).decision == "promoted"
    assert "champion has changed" in promote_task.promote(second).error
    assert ledger().champion().run == first.id


def test_an_engine_that_changed_after_its_trial_is_not_promoted(night, project, config):
    run = night({"a": 2}, space={"build": project.builder("s")}).sweep()
    folder = engines.folder_of(run.store, run.trial(1).engine)
    (folder / "engine.bin").write_text("whole engine of X")
    with pytest.raises(PromotionError, match="engine has changed"):
        approve()
    assert config.read_text() == ORIGINAL


def test_a_symbolic_link_stays_one(night, project, config):
    config.rename(project.folder / "real.yaml")
    config.symlink_to("real.yaml")
    crown(night({"a": 2}))
    assert config.is_symlink()
    assert (project.folder / "real.yaml").read_text() == live("a")


@pytest.mark.parametrize(
    ("script", "checks", "words"),
    [
        ("echo no >&2; exit 3", False, "status 3: no"),
        ("sleep 60", False, "did not end in 0.5 s"),
        ("true", True, "did not answer"),
    ],
)
def test_a_failed_reload_or_check_puts_everything_back(
    night, project, config, script, checks, words
):
    server = {"reload": ["sh", "-c", f"grep tag values.yaml >> seen; {script}"]}
    server["check"] = f"http://127.0.0.1:{free_port()}" if checks else None
    night({"a": 2}, server=server, timeouts={"reload_s": 0.5}).sweep()
    with pytest.raises(PromotionError, match=words):
        approve()
    assert (config.read_text(), ledger().champion(), ledger().settlement(1).state) == (
        ORIGINAL,
        None,
        "aborted",
    )
    assert (project.folder / "seen").read_text() == "  tag: a  # ours\n  tag: old  # ours\n"


def test_the_server_that_a_reload_starts_lives_on_and_is_checked(night, project):
    port = free_port()
    start = [
        "sh",
        "-c",
        '"$@" &',
        "sh",
        *SERVER,
        "--port",
        str(port),
        "--log",
        str(project.server_log),
    ]
    crown(night({"a": 2}, server={"reload": start, "check": f"http://127.0.0.1:{port}/v1"}))
    production = project.pids()[-1]
    try:
        project.end_processes()
        assert alive(project.pids()) == [production]
    finally:
        os.kill(production, signal.SIGKILL)


def test_a_signal_in_the_middle_of_a_promotion_puts_everything_back(night, project, config):
    script = "grep -q old values.yaml || sleep 60"
    night({"a": 2}, server={"reload": ["sh", "-c", script]}).sweep()
    process = project.spawn(*CLI, "promote", "chat")
    wait_until(lambda: config.read_text() == live("a"))
    process.terminate()
    assert process.wait(30) == 143
    assert (config.read_text(), ledger().settlement(1).state) == (ORIGINAL, "aborted")


@pytest.mark.slow
def test_a_rollback_restores_the_bytes_with_mlflow_down_and_holds_the_candidate(
    night, project, config
):
    config.write_bytes(ORIGINAL.replace("\n", "\r\n").encode("utf-16"))
    crown(night({"a": 30}))
    with_a = config.read_bytes()
    assert night({"a": 30, "b": 5}).sweep().outcome().decision == "promoted"

    assert "From tag=b back to " in project.cli("rollback", "chat").stdout
    assert config.read_bytes() == with_a
    entries = project.cli_json("history", "chat")["entries"]
    assert [(e["action"], e["options"]["tag"]) for e in entries] == [
        ("promotion", "a"),
        ("promotion", "b"),
        ("rollback", "b"),
    ]
    status = project.cli_json("status", "chat")
    assert (status["champion"]["options"], status["held"]) == ({"tag": "a"}, [{"tag": "b"}])
    assert status["since"] == entries[2]["created_at"]
    with pytest.raises(PromotionError, match="Nothing to apply"):
        approve()

    run = project.sweep()
    assert (run.outcome().decision, len(run.trials())) == ("kept", 1)
    project.cli("unhold", "chat")
    assert len(project.preview().candidates) == 2


def test_a_rollback_does_not_lose_a_hand_edit_or_run_on_the_wrong_host(night, config, monkeypatch):
    crown(night({"a": 2}))
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "laptop")
        with pytest.raises(PromotionError, match=f"wrote {config} on {ledger().champion().host}"):
            roll_back(ledger())
    config.write_text(live("mine"))
    with pytest.raises(PromotionError, match=r"this edit would be lost:(?s:.*)\+  tag: mine"):
        roll_back(ledger())
    entry, _ = roll_back(ledger(), force=True)
    assert (config.read_text(), entry.files[0].before) == (ORIGINAL, live("mine").encode())
    with pytest.raises(PromotionError, match="no promotion to undo"):
        roll_back(ledger())


def test_a_model_that_was_rolled_back_does_not_return_with_the_champions_options(night, project):
    (project.folder / "next").mkdir()
    crown(night({"a": 2}))
    night({"a": 2}, model="./next", promote={"approve_new_model": False})
    assert "so the old model would stay" in project.sweep().outcome().reason
    server = {"set": {"model": "{model}"}}
    night({"a": 2}, model="./next", promote={"approve_new_model": False}, server=server)
    assert project.sweep().outcome().decision == "promoted"
    roll_back(ledger())
    outcome = project.sweep().outcome()
    assert (outcome.decision, "is held" in outcome.reason) == ("kept", True)
    with pytest.raises(PromotionError, match="Nothing to apply"):
        approve()


def test_a_winner_that_broke_the_reload_is_not_pushed_again_unasked(night, project, config):
    config.unlink()
    assert night({"a": 2}, server={"reload": ["false"]}).sweep().outcome().failed
    assert "its last promotion was undone" in project.sweep().outcome().reason
    assert len(ledger().entries()) == 1
