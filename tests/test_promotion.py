"""From a run's winner to the ledger and the server configs."""

import json
import os
import signal
import sys

import pytest

from enginesweep.core.errors import PromotionError
from enginesweep.host.ports import free_port
from enginesweep.steps import promotion
from enginesweep.store import engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from support import CLI, SERVER, alive, wait_until

ORIGINAL = "# production\nengine:\n  tag: old  # ours\n  password: hunter2\n"


@pytest.fixture
def config(project):
    path = project.folder / "values.yaml"
    path.write_text(ORIGINAL)
    return path


@pytest.fixture
def night(project, config):
    """Writes the sweep with tonight's times per token. A negative one crashes."""

    def night(speeds, *, listed=None, mode="apply", server=None, space=None, **keys):
        (project.folder / "speeds.json").write_text(json.dumps(speeds))
        flags = ("--tag={tag}", "--tpot-file", "speeds.json")
        own = project.space(*flags, options={"tag": listed or list(speeds)}, **(space or {}))
        servers = [
            {"kind": "file", "path": "values.yaml", "set": {"engine.tag": "{tag}"}} | (server or {})
        ]
        return project.write(own, promote={"mode": mode, "servers": servers}, **keys)

    return night


def ledger():
    return Ledger(Store(), "chat")


def live(tag):
    return ORIGINAL.replace("old", tag)


def test_nights_promote_keep_and_replace_on_that_nights_figures(night, config):
    config.chmod(0o640)
    assert night({"a": 15, "b": 5}).sweep().outcome().decision == "promoted"
    assert (config.read_text(), config.stat().st_mode & 0o777) == (live("b"), 0o640)
    assert ledger().champion().files[0].before == ORIGINAL.encode()

    # The champion is measured first, even when the file no longer lists it.
    run = night({"a": 15, "b": 5}, listed=["a"]).sweep()
    assert [trial.candidate.options["tag"] for trial in run.trials()] == ["b", "a"]
    assert (run.outcome().decision, config.read_text()) == ("kept", live("b"))

    # Tonight's leader is slower than the champion once was, but the champion is slower still.
    assert night({"a": 15, "b": 40}).sweep().outcome().decision == "promoted"
    assert (config.read_text(), ledger().committed()) == (live("a"), [1, 2])


def test_a_proposal_shows_the_diff_writes_nothing_and_can_be_applied(night, project, config):
    outcome = night({"a": 2}, mode="propose").sweep().outcome()
    assert outcome.decision == "proposed"
    assert outcome.diff.splitlines()[2:] == [
        "@@ -3 +3 @@",
        "-  tag: old  # ours",
        "+  tag: a  # ours",
    ]
    assert (config.read_text(), ledger().latest()) == (ORIGINAL, None)
    assert project.cli_json("promote", "chat")["decision"] == "promoted"
    assert config.read_text() == live("a")
    assert "already the champion" in project.cli("promote", "chat", status=1).stderr
    assert "Sweeps in the store: chat" in project.cli("promote", "chta", status=2).stderr


def test_a_hand_edit_since_the_proposal_stops_it(night, config):
    night({"a": 2}, mode="propose").sweep()
    config.write_text(live("mine"))
    with pytest.raises(PromotionError, match="edited since the proposal"):
        promotion.apply_latest(Store(), "chat")
    assert config.read_text() == live("mine")


def test_a_champion_that_crashes_tonight_is_not_replaced_unasked(night, config):
    night({"a": 2}).sweep()
    outcome = night({"a": -1, "b": 20}).sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("proposed", live("a"))


def test_a_new_model_revision_is_only_proposed(night, project, config):
    (project.folder / "other").mkdir()
    night({"a": 20}).sweep()
    outcome = night({"a": 20, "b": 2}, model="./other").sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("proposed", live("a"))


def test_a_kept_champion_whose_config_has_drifted_is_reported_and_can_be_restored(night, config):
    night({"a": 2}).sweep()
    config.write_text(ORIGINAL)
    outcome = night({"a": 2}).sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("kept", ORIGINAL)
    assert "does not hold the champion's settings" in outcome.notes[0]
    promotion.apply_latest(Store(), "chat")
    assert config.read_text() == live("a")


def test_of_two_runs_from_one_champion_only_the_first_promotes(night, project, config):
    first = project.run_trials(night({"a": 2}).start())
    second = project.run_trials(night({"b": 20}).start())
    assert promotion.promote(first).decision == "promoted"
    assert "champion has changed" in promotion.promote(second).error
    assert config.read_text() == live("a")


def test_an_engine_that_changed_after_its_trial_is_not_promoted(night, project, config):
    run = project.run_trials(night({"a": 2}, space={"build": project.builder("s")}).start())
    (engines.folder_of(run.store, run.trial(1).engine) / "engine.bin").write_text(
        "whole engine of X"
    )
    assert "engine has changed" in promotion.promote(run).error
    assert config.read_text() == ORIGINAL


def test_a_symbolic_link_stays_one(night, project, config):
    config.rename(project.folder / "real.yaml")
    config.symlink_to("real.yaml")
    night({"a": 2}).sweep()
    assert config.is_symlink()
    assert (project.folder / "real.yaml").read_text() == live("a")


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (
            {"reload": ["sh", "-c", "grep tag values.yaml >> seen; echo no >&2; exit 3"]},
            "status 3: no",
        ),
        (
            {"reload": ["sh", "-c", "grep tag values.yaml >> seen; sleep 60"]},
            "did not end in 0.5 s",
        ),
        (
            {"reload": ["sh", "-c", "grep tag values.yaml >> seen"], "check": "closed"},
            "did not answer",
        ),
    ],
)
def test_a_failed_reload_or_check_puts_everything_back(night, project, config, server, words):
    if "check" in server:
        server = server | {"check": f"http://127.0.0.1:{free_port()}"}
    outcome = night({"a": 2}, server=server, timeouts={"reload_s": 0.5}).sweep().outcome()
    assert outcome.failed
    assert words in outcome.error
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
    run = night({"a": 2}, server={"reload": start, "check": f"http://127.0.0.1:{port}/v1"}).sweep()
    production = project.pids()[-1]
    try:
        project.end_processes()
        assert (run.outcome().decision, alive(project.pids())) == ("promoted", [production])
    finally:
        os.kill(production, signal.SIGKILL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_promotion_that_is_cut_off_is_undone(night, project, config, number):
    hold = project.folder / "hold"
    hold.touch()
    script = "import os, time\nwhile os.path.exists('hold') and 'old' not in open('values.yaml').read(): time.sleep(0.02)"
    night({"a": 2}, mode="propose", server={"reload": [sys.executable, "-c", script]}).sweep()
    process = project.spawn(*CLI, "promote", "chat")
    wait_until(lambda: config.read_text() == live("a"))
    process.send_signal(number)
    assert process.wait(30) in (143, -signal.SIGKILL)
    if number == signal.SIGKILL:
        assert ledger().settlement(1) is None
        project.sweep()
    hold.unlink()
    assert (config.read_text(), ledger().champion(), ledger().settlement(1).state) == (
        ORIGINAL,
        None,
        "aborted",
    )
