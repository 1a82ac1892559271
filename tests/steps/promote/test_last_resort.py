"""Rollback works whenever its entry can be read, and a command that only shows changes nothing."""

import errno
import json
import os
import shutil
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest

from enginesweep.core.errors import PromotionError
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Freeze
from enginesweep.host import settings
from enginesweep.servers import local_files
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.promote import locks, reload, repair
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.promote.status import status_of
from enginesweep.steps.upkeep import prune
from enginesweep.store import folder
from enginesweep.store.ledger import freeze_of, set_freeze
from enginesweep.store.objects import Store
from standins.production import Production
from support import nightly_sweep
from support.nightly_sweep import ORIGINAL, approve, crown, decided, ledger, live
from support.project import wait_until

config, night = pytest.fixture(nightly_sweep.config), pytest.fixture(nightly_sweep.night)
built = pytest.fixture(nightly_sweep.built)
COUNTED = {"reload": ["sh", "-c", "echo >> reloads"]}


def reloads(project):
    return (project.folder / "reloads").read_text().count("\n")


def engine_in(config):
    return Path(config.read_text().split("file: ")[1].strip().strip('"'))


def record(name, number=1):
    return Store().path(ledger().key(number, name))


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextmanager
def full_store(monkeypatch, writes_left=0):
    write, left = folder.write, iter(range(writes_left))

    def counted(path, *arguments, **keys):
        with folder.explaining("write", path):
            return (no_room if next(left, None) is None else write)(path, *arguments, **keys)

    with monkeypatch.context() as patch:
        patch.setattr(folder, "write", counted)
        yield


class Killed(BaseException):
    pass


def cut_off(monkeypatch, action):
    def die(*_, **__):
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(reload, "run_command", die)
        with pytest.raises(Killed):
            action()


def test_no_one_lost_record_changes_what_is_live_or_stops_a_rollback(night, project, config):
    crown(night({"a": 2}, server=COUNTED))
    shutil.copytree(Store().root, whole := project.folder / "whole")
    records = [path.relative_to(whole) for path in whole.rglob("*.json")]
    assert {"intent", "settlement", "plan", "outcome", "claim"} <= {path.stem for path in records}
    for path in records:
        for is_moved_away in (False, True):
            shutil.rmtree(Store().root)
            shutil.copytree(whole, settings.store())
            config.write_text(live("a"))
            (damaged := Store().root / path).write_text("")
            if is_moved_away:
                damaged.unlink()
            before, status = reloads(project), status_of(ledger())
            assert (status.champion.number, status.needs_repair) == (1, []), path
            repair.repair(ledger())
            assert (config.read_text(), reloads(project)) == (live("a"), before), path
            roll_back(ledger())
            assert (config.read_text(), reloads(project)) == (ORIGINAL, before + 1), path


def test_an_entry_of_format_1_is_rolled_back_though_its_plan_is_lost(night, config, caplog):
    crown(night({"a": 2}))
    entry = json.loads(record("intent.json").read_text())
    del entry["plan"], entry["earlier_holds"]
    record("intent.json").write_text(json.dumps(entry | {"format_version": 1}))
    shutil.rmtree(Store().path("sweeps/chat/runs"))
    roll_back(ledger())
    assert (config.read_text(), len(ledger().holds())) == (ORIGINAL, 1)
    assert "reload its servers yourself" in caplog.text


def test_a_ledger_that_cannot_say_what_is_live_asks_and_spares_engines(built, config):
    built("old").sweep()
    built("new").sweep()
    for name in ("intent.json", "committed.json"):
        record(name, 2).write_text("{")
    assert "000002/intent.json is damaged" in status_of(ledger()).needs_repair[0]
    with pytest.raises(PromotionError, match=r"000002/intent\.json is damaged"):
        roll_back(ledger(), force=True)
    assert "it says what is live" in built("next").sweep().outcome().reason
    assert prune.prune_store(Store(), 0).removed == []
    approve()
    roll_back(ledger())
    assert engine_in(config).read_text() == "whole engine of new"


def test_status_names_a_promotion_that_was_cut_off_and_repair_undoes_it(
    night, project, config, monkeypatch
):
    night({"a": 2}, server=COUNTED).sweep()
    cut_off(monkeypatch, approve)
    (problem,) = project.cli_json("status")["needs_repair"]
    assert "'enginesweep repair chat'" in problem
    assert project.cli_json("history", "chat")["entries"][0]["state"] == "cut off"
    assert (config.read_text(), (project.folder / "reloads").exists()) == (live("a"), False)
    project.cli("repair")
    assert (config.read_text(), reloads(project), ledger().unsettled()) == (ORIGINAL, 1, None)


def test_a_rollback_that_is_tried_again_goes_no_further(built, config, monkeypatch):
    for size in ("first", "second"):
        built(size).sweep()
    cut_off(monkeypatch, built("third").sweep)
    roll_back(ledger())
    assert engine_in(config).read_text() == "whole engine of second"
    cut_off(monkeypatch, lambda: roll_back(ledger()))
    roll_back(ledger())
    assert engine_in(config).read_text() == "whole engine of first"


def test_rollbacks_on_a_full_store_happen_and_are_recorded_later(
    built, project, config, monkeypatch
):
    for size in ("first", "second", "third"):
        built(size, **COUNTED).sweep()
    shutil.copytree(Store().root, whole := project.folder / "whole")
    promoted = config.read_text()
    for writes_left in range(7):  # The disk fills before each of a rollback's writes.
        shutil.rmtree(Store().root)
        shutil.copytree(whole, settings.store())
        config.write_text(promoted)
        with full_store(monkeypatch, writes_left), monkeypatch.context() as patch:
            patch.setattr("enginesweep.store.claims.is_alive", lambda *_: False)  # It has ended.
            for size in ("second", "first"):
                roll_back(ledger())
                assert engine_in(config).read_text() == f"whole engine of {size}"
            status = status_of(ledger())
            assert (status.champion.number, len(status.held), status.edited) == (1, 2, [])
            assert "'enginesweep repair chat' records it" in status.needs_repair[-1]
        before = reloads(project)
        with monkeypatch.context() as patch:
            patch.setattr("enginesweep.store.claims.is_alive", lambda *_: False)
            repair.repair(ledger())
        assert [entry.undoes for entry in ledger().committed()] == [2, 3, None, None, None]
        assert (reloads(project), status_of(ledger()).needs_repair) == (before, [])


def test_prune_frees_a_full_store(built, project, monkeypatch):
    for size in ("first", "second"):
        built(size).sweep()
    with full_store(monkeypatch):
        assert len(prune.prune_store(Store(), 0, keep_rollbacks=0).removed) == 1
    engines = Store().root.rglob("engine.bin")
    assert [file.read_text() for file in engines] == ["whole engine of second"]


def test_a_rollback_that_cannot_write_names_the_config_and_changes_nothing(
    night, config, monkeypatch
):
    crown(night({"a": 2}))
    with monkeypatch.context() as patch:
        patch.setattr(local_files, "write_atomically", no_room)
        patch.setattr(os, "pwrite", no_room)
        with pytest.raises(PromotionError, match=r"values\.yaml: No space .* Nothing was rolled"):
            roll_back(ledger())
    status = status_of(ledger())
    assert (config.read_text(), status.champion.number, status.needs_repair) == (live("a"), 1, [])


def test_a_rollback_follows_a_home_that_has_moved(built, tmp_path, monkeypatch):
    for size in ("first", "second", "third"):
        built(size, path="{home}/live.yaml").sweep()
    monkeypatch.setenv("ENGINESWEEP_HOME", str(settings.home().rename(tmp_path / "moved")))
    assert "is gone or not whole" in status_of(ledger()).needs_repair[0]
    roll_back(ledger())
    assert engine_in(tmp_path / "moved/live.yaml").read_text() == "whole engine of second"
    assert status_of(ledger()).needs_repair == []

    # Such a path might need quotes that the config lacks.
    monkeypatch.setenv("ENGINESWEEP_HOME", str(settings.home().rename(tmp_path / "a #2")))
    with pytest.raises(PromotionError, match=r"The earlier engine has moved from .* to .*a #2"):
        roll_back(ledger())
    assert not (tmp_path / "home").exists()


def test_a_clock_that_was_ahead_does_not_keep_a_proposal_alive(night, project, config):
    def run_of(tag, time):
        request = night({tag: 2}).request()
        run = project.run_trials(plan_task.start(Store(), request, plan_task.new_run_id(time, tag)))
        promote_task.promote(run)
        return run

    stale, newest = run_of("a", now() + timedelta(days=365)), run_of("b", now())
    assert f"run {newest.id} is newer" in promote_task.why_void(stale)
    outcome = (file := Store().path(newest.key("outcome.json"))).read_text()
    file.write_text("")
    with pytest.raises(PromotionError, match="is newer"):
        approve()
    file.write_text(outcome)
    approve()
    assert config.read_text() == live("b")


def test_a_damaged_freeze_or_refusal_still_counts(night):
    run = night({"a": 2}).sweep()
    promote_task.refuse(run, "admin")
    set_freeze(store := Store(), Freeze(frozen=True))
    for key in (run.key("refusal.json"), "freezes/000001.json"):
        store.put(key, b"")
    assert "rejected" in promote_task.why_void(run)
    assert freeze_of(store).frozen
    set_freeze(store, Freeze(frozen=False))
    assert freeze_of(store) is None


@pytest.mark.parametrize("how", ["moved in with an old time", "deleted", "made"])
def test_a_run_notices_what_was_done_to_a_config_meanwhile(night, project, config, how):
    if how == "made":
        config.unlink()
    run = decided(night({"a": 2}, space={"baseline": {"tag": "a"}}))
    (backup := project.folder / "backup").write_text(live("by hand"))
    os.utime(backup, (0, 0))
    config.unlink() if how == "deleted" else backup.rename(config)
    (note,) = promote_task.promote(run).notes
    assert f"values.yaml has been {'deleted' if how == 'deleted' else 'edited'} since" in note


@pytest.mark.parametrize(
    ("page", "found"),
    [
        ("batch=16", set()),
        ("batch=1.5", set()),
        ("minibatch=1", set()),
        ('{"config": "a\\nbatch=1\\n"}', {"batch=1"}),
        ("It runs batch=1.", {"batch=1"}),
        ("batch=1-fp8 max_batch=1", {"batch=1-fp8", "max_batch=1"}),
    ],
)
def test_expected_text_counts_only_as_whole_words(page, found):
    assert reload.mentions("batch=1", page) == found


@pytest.mark.parametrize(("old", "new"), [("16", "1"), ("fp8_kv", "fp8"), ("q4.gguf", "q4")])
def test_an_old_server_does_not_pass_for_the_new_by_a_longer_name(night, config, old, new):
    config.write_text(live(old))
    with Production("vllm", config) as server:
        expect = {"path": "/version", "contains": "tag: {tag}"}
        keys = {"reload": ["true"], "check": server.address, "expect": expect}
        listed = int(new) if new.isdecimal() else new
        night({new: 2}, listed=[listed], server=keys, timeouts={"reload_s": 0.5}).sweep()
        with pytest.raises(PromotionError, match="still runs the old config"):
            approve()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
@pytest.mark.parametrize("may_chown", [True, False])
def test_a_config_keeps_its_owner_group_and_acl(night, config, monkeypatch, may_chown):
    def refuse(*_):
        raise PermissionError

    def access():
        status, names = config.stat(), os.listxattr(config)
        return status.st_uid, status.st_gid, status.st_mode, [os.getxattr(config, n) for n in names]

    os.chown(config, 1234, 4321)
    everyone = 2**32 - 1
    entries = [
        (1, 6, everyone),
        (2, 4, 777),
        (4, 6, everyone),
        (16, 6, everyone),
        (32, 0, everyone),
    ]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(config, "system.posix_acl_access", acl)
    except OSError:
        os.setxattr(config, "user.label", b"for want of ACLs on this disk")
    before, inode = access(), config.stat().st_ino
    if not may_chown:
        monkeypatch.setattr(os, "chown", refuse)
    crown(night({"a": 2}))
    assert (config.read_text(), access()) == (live("a"), before)
    assert (config.stat().st_ino != inode) == may_chown
    roll_back(ledger())
    assert (config.read_text(), access()) == (ORIGINAL, before)


def test_a_copied_engine_is_what_was_measured(night, project, config):
    (project.folder / "weights").mkdir()
    (project.folder / "weights/shard").write_text("weights")
    script = 'cd "$0"; echo > a.sh; chmod +x a.sh; mkdir -p model/1; ln -s "$OLDPWD/weights" linked'
    server = {"set": {"file": "{engine_dir}"}, "engines": "served"}
    night({"a": 2}, space={"build": ["sh", "-c", script, "{engine_dir}"]}, server=server).sweep()
    approve()
    copy = engine_in(config)
    roll_back(ledger())
    (copy / "stale-shard").write_text("of somebody's experiment")
    ledger().lift_hold(ledger().latest())
    project.sweep()
    approve()
    names = sorted(path.relative_to(copy).as_posix() for path in copy.rglob("*"))
    assert names == ["a.sh", "linked", "linked/shard", "model", "model/1"]
    assert (copy / "a.sh").stat().st_mode & 0o100


@pytest.mark.parametrize("other", ["rollback", "failing promotion"])
def test_a_rollback_that_had_to_wait_undoes_no_more_than_its_user_saw(
    built, config, monkeypatch, other
):
    for size in ("first", "second"):
        built(size).sweep()
    run_command, begun = reload.run_command, threading.Event()

    def slow(*arguments, cancellable):
        begun.set()
        wait_until(waiting.is_set)
        if cancellable:
            raise PromotionError("the server is down")
        run_command(*arguments, cancellable=cancellable)

    def noticed(*arguments, acquired=locks.acquired, **keys):
        if begun.is_set():
            waiting.set()
        return acquired(*arguments, **keys)

    waiting = threading.Event()
    monkeypatch.setattr(reload, "run_command", slow)
    monkeypatch.setattr(locks, "acquired", noticed)
    with ThreadPoolExecutor() as pool:
        work = partial(roll_back, ledger()) if other == "rollback" else built("third").sweep
        first = pool.submit(work)
        assert begun.wait(100)
        with pytest.raises(PromotionError, match="has just"):
            roll_back(ledger())
        first.result()
    assert engine_in(config).read_text().endswith("first" if other == "rollback" else "second")


def test_a_second_rollback_does_not_lose_an_edit_from_between_two_promotions(built, config):
    built("first").sweep()
    config.write_text(config.read_text() + "password: rotated\n")
    built("second").sweep()
    roll_back(ledger())
    with pytest.raises(PromotionError, match="this edit would be lost"):
        roll_back(ledger())


def test_a_damaged_settlement_with_no_copy_is_judged_by_the_configs(night, project, config):
    crown(night({"a": 2}, server=COUNTED))
    record("committed.json").unlink()  # As in format 1.
    record("settlement.json").write_text("")
    undo = ledger().champion().files[0].model_copy(update={"before": config.read_bytes()})
    undo = undo.model_copy(update={"after": ORIGINAL.encode()})
    for _ in range(2):
        repair.repair(ledger())
        assert (ledger().champion().number, config.read_text()) == (1, live("a"))
        failed = ledger().entry(1).model_copy(update={"number": 2, "undoes": 1, "files": (undo,)})
        ledger().begin(failed)
        record("settlement.json", 2).write_text("")
    assert reloads(project) == 1


def test_a_copy_of_a_sweeps_or_a_runs_folder_and_a_lost_place_change_nothing(night, config):
    store, old = Store(), night({"b": 2}).sweep()
    run = night({"a": 2}).sweep()
    for name in (f"{old.id} copy", f"{run.id}.bak"):
        shutil.copytree(store.path(old.key("")), store.path(f"sweeps/chat/runs/{name}"))
    store.path(f"sweeps/chat/order/000002={run.id}").unlink()
    approve()
    shutil.copytree(store.path("sweeps/chat"), copy := store.path("sweeps/chat.bak"))
    for name in ("settlement.json", "committed.json"):  # As if it was made in the meantime.
        (copy / "ledger/000001" / name).unlink()
    assert night({"a": 2}).sweep().outcome().decision == "kept"
    assert config.read_text() == live("a")


def test_a_forced_rollback_passes_other_sweeps_and_a_config_that_has_grown(night, project, config):
    crown(night({"a": 2}, server={"reload": ["touch", str(project.folder / "reloaded")]}))
    Store().put("sweeps/later/ledger/000001/settlement.json", b'{"format_version": 99}')
    (project.folder / "reloaded").unlink()
    config.write_bytes(junk := b"#" * 2_000_000)
    roll_back(ledger(), force=True)
    assert (config.read_text(), (project.folder / "reloaded").exists()) == (ORIGINAL, True)
    assert config.with_name("values.yaml.too-large").read_bytes() == junk
