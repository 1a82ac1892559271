"""A promotion changes all configs and the ledger together, or nothing, whatever interrupts it."""

import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import pytest

from enginesweep.core.errors import PromotionError
from enginesweep.core.records.base import now
from enginesweep.core.records.decisions import Settlement
from enginesweep.host import settings
from enginesweep.servers import KINDS
from enginesweep.servers.interface import Rollout
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.promote import reload, repair
from enginesweep.steps.promote import task as promote_task
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.server_configs import engine_copies, render
from enginesweep.store import engines
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from standins.production import Production
from support import nightly_sweep
from support.deployables import GRPS, NEURON, compiled, release, target
from support.nightly_sweep import ORIGINAL, approve, crown, decided, ledger, live

config, night = pytest.fixture(nightly_sweep.config), pytest.fixture(nightly_sweep.night)
built = pytest.fixture(nightly_sweep.built)
TRITON = 'max_batch_size: 1 parameters {key: "gpt_model_path" value {string_value: "/old"}}'


def engine_in(config):
    return Path(config.read_text().split("file: ")[1].strip().strip('"'))


@pytest.mark.parametrize(
    ("kind", "name", "before", "new"),
    [
        ("grps", "inference.yml", GRPS, compiled()),
        ("triton", "tensorrt_llm/config.pbtxt", TRITON, compiled()),
        ("neuron-vllm", "vllm.env", "SM_ON_MODEL=org/m\n", release("neuron", NEURON)),
    ],
    ids=["grps", "triton", "neuron-vllm"],
)
@pytest.mark.parametrize("login", [None, "ops:p@ss word"])
def test_a_check_tells_the_new_server_from_the_old(project, kind, name, before, new, login, caplog):
    caplog.set_level("DEBUG", "enginesweep")
    plan = project.write(timeouts={"reload_s": 0.1}).preview().plan
    (path := project.folder / name).parent.mkdir(exist_ok=True)
    path.write_text(before)
    with Production(kind, path, login) as server:
        address = server.address.replace("//", f"//{quote(login, safe=':')}@" if login else "//")
        own = target(kind, path, check=address)
        path.write_bytes(KINDS[kind].config.render(own, render.current_files(own), new)[path])
        with pytest.raises(PromotionError, match="still runs the old config: its "):
            reload.check(plan, own, reload.ReloadEvidence())
        server.loaded, server.answer = path.read_text(), ""
        with pytest.raises(PromotionError, match="did not answer"):
            reload.check(plan, own, reload.ReloadEvidence())
        assert not server.online
        server.answer = "Red"
        assert "to answer with its config" in caplog.text
        assert "The check passed" not in caplog.text
        assert reload.check(plan, own, reload.ReloadEvidence()) == []
        assert "runs that config and answers" in caplog.messages[-1]
        assert server.online == (kind == "grps")


def test_a_fault_of_our_own_leaves_no_unchecked_config_live(night, config, monkeypatch):
    night({"a": 2}).sweep()
    monkeypatch.setattr(reload, "check", lambda *_: {}["status"])
    with pytest.raises(KeyError):
        approve()
    assert (config.read_text(), ledger().settlement(1).state) == (ORIGINAL, "aborted")


def test_an_engine_of_another_runtime_cannot_win(night, config):
    keys = {"space": {"version": ["echo", "vllm 0.11.1"]}, "server": {"runtime": "0.11.0"}}
    outcome = night({"a": 2}, **keys).sweep().outcome()
    assert (outcome.decision, config.read_text()) == ("no_winner", ORIGINAL)
    assert "runtime is vllm 0.11.1, and the server's is 0.11.0" in outcome.reason


def test_a_server_that_stays_on_the_old_version_fails_and_spares_the_next(night, project, config):
    (other := project.folder / "other.yaml").write_text(ORIGINAL)
    with Production("vllm", config) as first, Production("vllm", other) as second:

        def promote(*reloads, expect=True):
            servers = [
                {"kind": "file", "path": str(s.config), "set": {"engine.tag": "{tag}"}}
                | {"reload": reload, "check": s.address}
                | ({"expect": {"path": "/version", "contains": "tag: {tag}"}} if expect else {})
                for s, reload in zip((first, second), reloads, strict=True)
            ]
            night({"a": 2}, promote={"servers": servers}, timeouts={"reload_s": 2}).sweep()
            return approve()

        with pytest.raises(PromotionError, match="old config: /version does not say 'tag: a'"):
            promote(["true"], second.reload)
        assert (config.read_text(), second.restarts) == (ORIGINAL, [])
        with pytest.raises(PromotionError, match="still runs the old config"):
            promote(first.reload, ["true"])
        assert (first.restarts, other.read_text()) == ([live("a"), ORIGINAL], ORIGINAL)
        assert "nothing shows that" in promote(first.reload, second.reload, expect=False).notes[0]


@pytest.mark.slow
def test_a_reader_sees_only_whole_configs_that_name_whole_copies(built, project, config):
    seen, done = set(), threading.Event()

    def read():
        while not done.wait(0.001):
            if config.exists():
                seen.add(engine_in(config).read_text())

    sizes = [f"s{n}" for n in range(engine_copies.KEPT_CHAMPIONS + 1)]
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        try:
            for size in sizes:
                assert built(size, engines="served").sweep().outcome().decision == "promoted"
            done.wait(0.1)
        finally:
            done.set()
        reader.result()
    assert seen == {f"whole engine of {size}" for size in sizes}
    copies = sorted(path.read_text()[-2:] for path in project.folder.glob("served/chat/*/*"))
    assert copies == sizes[1:]

    # A copy that has been lost is made again.
    shutil.rmtree(list(ledger().champions())[1].placed[0].folder)
    roll_back(ledger())
    assert engine_in(config).read_text() == f"whole engine of {sizes[-2]}"


def test_a_damaged_copy_is_never_named_and_a_container_gets_its_own_path(
    built, config, monkeypatch
):
    run = decided(built("s", engines="served", engines_seen_as="/engines"))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", lambda _, to: to.write_text("whole engine of X"))
        assert "has the SHA-256" in promote_task.promote(run).error
    assert not config.exists()
    approve()
    assert engine_in(config).parents[1] == Path("/engines/chat")


@pytest.mark.slow
def test_engines_of_a_bucket_outlive_the_cache_and_a_rollback_needs_none(aws, built, config):
    for size in ("old", "new"):
        run = built(size).sweep()
        assert engine_in(config).is_relative_to(settings.home() / "engines")
        engine = run.trial(1).engine
        shutil.rmtree(engines.folder_of(run.store, engine))
        key = f"store/{engines.prefix_of(engine)}/files/engine.bin"
        aws.client("s3").delete_object(Bucket="sweeps", Key=key)
    roll_back(ledger())
    assert engine_in(config).read_text() == "whole engine of old"


PROMOTE = """
import os, socket, sys
*_, host = sys.argv
os.environ["ENGINESWEEP_RUNTIME"] += host  # Two hosts share no lock file.
socket.gethostname = lambda: host
from enginesweep.steps.promote import task as promote_task
from enginesweep.store import objects, runs
run = runs.Run(objects.Store(), *sys.argv[1:3])
print(flush=True)
input()
promote_task.promote(run)
"""


@pytest.mark.parametrize(("second", "hosts"), [("chat", "xx"), ("code", "xy")])
def test_of_two_promotions_at_once_one_wins(night, project, config, second, hosts):
    config.unlink()
    runs = []
    for number, (name, tag) in enumerate([("chat", "a"), (second, "b")]):
        request = night({tag: 2}, name=name, server={"reload": ["sleep", "0.3"]}).request()
        runs.append(project.run_trials(plan_task.start(Store(), request, f"20260101-{number}")))
    workers = [
        project.spawn(sys.executable, "-c", PROMOTE, run.sweep, run.id, host, stdin=-1)
        for run, host in zip(runs, hosts, strict=True)
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    assert [worker.wait(60) for worker in workers] == [0, 0]
    (winner,) = [run for run in runs if run.outcome().decision == "promoted"]
    (loser,) = [run.outcome() for run in runs if run != winner]
    # It has waited for its turn, and seen the winner's work before it began.
    assert "champion has changed" in loser.error if second == "chat" else loser.error is None
    assert config.read_text() == f"engine:\n  tag: {winner.trial(1).candidate.options['tag']}\n"
    assert sum(len(Ledger(Store(), name).entries()) for name in {"chat", second}) == 1


class Killed(BaseException):
    pass


@pytest.mark.parametrize("is_shared", [True, False])
def test_another_host_repairs_a_promotion_only_if_it_has_the_same_files(
    night, config, monkeypatch, is_shared
):
    def die(*_, **__):
        raise Killed

    night({"a": 2}).sweep()
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "gone")
        patch.setattr(reload, "run_command", die)
        with pytest.raises(Killed):
            approve()
    assert config.read_text() == live("a")
    if not is_shared:
        config.write_text(ORIGINAL)
        with pytest.raises(
            PromotionError, match=r"cut off on gone, .* 'enginesweep repair chat' there"
        ):
            approve()
        monkeypatch.setattr(repair, "now", lambda: now() + timedelta(hours=7))
    approve()
    assert [ledger().settlement(n).state for n in (1, 2)] == ["aborted", "committed"]
    assert ledger().champion().files[0].before.decode() == ORIGINAL


def test_a_forced_rollback_does_not_wait_for_a_host_that_was_cut_off(night, config):
    crown(night({"a": 2}))
    first = ledger().champion()
    change = first.files[0].model_copy(update={"before": first.files[0].after, "after": b"b"})
    ledger().begin(first.model_copy(update={"number": 2, "host": "gone", "files": (change,)}))
    ledger().note_stage(2, 0)
    with pytest.raises(PromotionError, match="cut off on gone"):
        roll_back(ledger())
    roll_back(ledger(), force=True)
    assert (config.read_text(), ledger().settlement(2).state) == (ORIGINAL, "aborted")


@pytest.mark.slow
def test_a_rollback_changes_nothing_while_the_bucket_is_out_of_reach(aws, night, project, config):
    crown(night({"a": 2}))
    aws.stop()
    assert "does not answer" in project.cli("rollback", "chat", status=1).stderr
    assert config.read_text() == live("a")


def test_a_promotion_that_another_host_has_written_off_undoes_itself(night, config, monkeypatch):
    night({"a": 2}).sweep()
    written_off = Settlement(state="aborted", reason="cut off")
    monkeypatch.setattr(reload, "run_command", lambda *_, **__: ledger().settle(1, written_off))
    with pytest.raises(PromotionError, match="took this promotion for cut off"):
        approve()
    assert (config.read_text(), ledger().champion()) == (ORIGINAL, None)


KILL = """
import os, sys
from enginesweep.servers import local_files
from enginesweep.steps.promote import reload, repair, rollback, task
from enginesweep.steps.server_configs import engine_copies
from enginesweep.store import ledger, objects

def dying(function):
    def counted(*arguments, **keys):
        global left
        result = function(*arguments, **keys)
        if (left := left - 1) == 0:
            os.kill(os.getpid(), 9)
        return result
    return counted

STEPS = [(engine_copies, "_copy"), (ledger.Ledger, "begin"), (ledger.Ledger, "note_stage"),
    (os, "fsync"), (local_files, "_put"), (reload, "run_command"), (reload, "check"),
    (ledger.Ledger, "settle")]
for owner, name in STEPS:
    setattr(owner, name, dying(getattr(owner, name)))
for line in sys.stdin:  # Each try is a fork, which saves loading all this again.
    action, left = line.split()[0], int(line.split()[1])
    if not (child := os.fork()):
        own = ledger.Ledger(objects.Store(), "chat")
        {"promote": lambda: task.apply_latest(own.store, "chat"),
         "rollback": lambda: rollback.roll_back(own),
         "repair": lambda: repair.repair(own)}[action]()
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.slow
def test_a_kill_after_each_step_is_repaired_also_when_the_repair_is_killed(night, project, config):
    (other := project.folder / "other.yaml").write_text(ORIGINAL)
    own = {"engine.tag": "{tag}", "file": "{engine_file}"}
    killer = project.spawn(sys.executable, "-c", KILL, stdin=-1)

    def killed(action, step):
        print(action, step, file=killer.stdin, flush=True)
        status = int(killer.stdout.readline())
        assert status in (0, -signal.SIGKILL)
        return status != 0

    with Production("vllm", config) as first, Production("vllm", other) as second:
        servers = [
            {"kind": "file", "path": str(s.config), "set": own, "engines": "served"}
            | {"reload": s.reload, "check": s.address}
            for s in (first, second)
        ]
        keys = {"mode": "propose", "search": {"strategy": "grid"}}  # Later runs need no trial.
        space = {"build": project.builder("s")}
        night({"a": 2}, space=space, promote={"servers": servers}, **keys).sweep()

        def is_live_after_repair():
            killed("repair", 2)
            assert not killed("repair", 0)
            (state,) = {config.read_text(), other.read_text(), first.loaded, second.loaded}
            assert (ledger().unsettled(), list(project.folder.glob(".*.tmp"))) == (None, [])
            assert bool(ledger().champion()) == (state != ORIGINAL)
            return state != ORIGINAL

        steps = 0
        while not is_live_after_repair():
            shutil.rmtree(project.folder / "served", ignore_errors=True)
            assert killed("promote", steps := steps + 1)
        assert (steps, engine_in(config).read_text()) == (21, "whole engine of s")

        # Once its intent is stored, a rollback that is cut off is finished, and never undone.
        had_begun = []
        while killed("rollback", len(had_begun) + 1):
            had_begun.append(ledger().latest().undoes is not None)
            assert is_live_after_repair() != had_begun[-1]
            if had_begun[-1]:
                ledger().lift_hold(ledger().latest())
                project.sweep()
                approve()
        assert had_begun == sorted(had_begun)
        assert had_begun.count(True) >= 10


@pytest.mark.slow
def test_the_next_command_moves_an_alias_that_a_kill_left_behind(night, project, monkeypatch):
    from mlflow import MlflowClient

    crown(night({"a": 2}))
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert not ledger().is_mirrored()
    project.cli("status")
    version = MlflowClient(settings.tracking_uri()).get_model_version_by_alias("chat", "champion")
    assert (version.tags["ledger_entry"], ledger().is_mirrored()) == ("1", True)


@pytest.mark.parametrize("password", ["right-one", "wrong-one"])
def test_the_password_of_a_check_is_sent_and_never_shown(night, config, password, caplog):
    caplog.set_level("DEBUG")
    with Production("vllm", config, "ops:right-one") as server:
        address = server.address.replace("//", f"//ops:{password}@")
        keys = {"reload": server.reload, "check": address}
        night({"a": 2}, server=keys, timeouts={"reload_s": 3}).sweep()
        try:
            said = " ".join(approve().notes)
        except PromotionError as error:
            said = str(error)
    assert config.read_text() == (live("a") if password == "right-one" else ORIGINAL)
    assert "ops:***@" in said
    assert password not in said + caplog.text


def test_a_promotion_and_its_rollback_reach_configs_only_through_the_rollout(
    night, config, monkeypatch
):
    """So a rollout that is not of local files, such as a pull request, needs no other change."""
    config.unlink()
    remote = {}

    def revert(_, change):
        remote[change.path] = change.before
        return True

    rollout = Rollout(
        read=lambda _, path: remote.get(str(path)),
        apply=lambda _, changes, __: remote.update({one.path: one.after for one in changes}),
        revert=revert,
    )
    monkeypatch.setitem(KINDS, "file", replace(KINDS["file"], rollout=rollout))
    assert night({"a": 2}).sweep().outcome().decision == "promoted"
    assert (remote, config.exists()) == ({str(config): b"engine:\n  tag: a\n"}, False)
    roll_back(ledger())
    assert remote == {str(config): None}
