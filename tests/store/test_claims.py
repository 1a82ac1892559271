"""A turn has one holder, among processes, on a folder and on a real S3 server."""

import os
import subprocess
import sys
import threading
import time

import pytest

from enginesweep.core.errors import Unavailable
from enginesweep.core.records.engines import Claim
from enginesweep.store import claims, engines
from enginesweep.store.objects import Store
from support.seaweedfs import bucket

CONTEND = """
import os, sys, time
from pathlib import Path
from enginesweep.store import claims, objects

turns, folder = int(sys.argv[1]), Path(sys.argv[2])
store, waits = objects.Store(), []
claims.pause = lambda _: waits.append(time.sleep(0.005))
print(flush=True)
input()
for _ in range(turns):
    with claims.turn(store, "test", 3000):
        (folder / "inside").mkdir()  # A second holder fails here.
        count = int((folder / "count").read_text())
        time.sleep(0.0005)
        (folder / "count").write_text(str(count + 1))
        (folder / "inside").rmdir()
print(len(waits))
"""
S3_TURNS = int(os.environ.get("TURNS_ON_S3", 1000))


def contend(project, turns, processes=4):
    """Half of the processes have a runtime folder of their own, as on other hosts."""
    (count := project.folder / "count").write_text("0")
    workers = [
        project.spawn(
            *(sys.executable, "-c", CONTEND, turns // processes, project.folder),
            stdin=subprocess.PIPE,
            env=os.environ | {"ENGINESWEEP_RUNTIME": str(project.folder / f"host-{number % 2}")},
        )
        for number in range(processes)
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    said = [worker.communicate() for worker in workers]
    assert [errors for _, errors in said] == [""] * processes
    waits = sum(int(output) for output, _ in said)
    print(f"{turns} turns, {waits} waits")
    assert (int(count.read_text()), waits > turns / 10) == (turns, True)
    # By their files, since SeaweedFS goes on listing an emptied folder for a while.
    assert 0 < len({entry.key.split("/")[2] for entry in Store().entries("turns/test")}) <= 60


@pytest.mark.slow
def test_ten_thousand_contended_turns_on_a_folder(project):
    contend(project, 10_000)
    assert len(Store().names("turns/test")) <= 60


@pytest.mark.slow
@pytest.mark.timeout(600 + S3_TURNS // 2)
def test_contended_turns_on_s3(project, tmp_path, monkeypatch):
    with bucket(tmp_path / "s3", monkeypatch):
        contend(project, S3_TURNS)


def test_an_attempt_whose_folder_is_listed_before_its_claim_is_not_passed_over():
    store = Store()
    store.path("turns/test/1").mkdir(parents=True)
    with claims.turn(store, "test", 1):
        assert not store.create("turns/test/1/claim.json", Claim(host="slow", owner="1-a"))

    store.path(f"engines/{engines.key_of({})}/1").mkdir(parents=True)
    engine, _ = engines.find_or_build(store, {}, lambda folder: (folder / "a").touch(), 1)
    assert engine.attempt == 1


def test_a_slow_worker_cannot_take_a_turn_whose_claim_has_been_deleted(monkeypatch):
    store, take_next, inside, done = Store(), claims.take_next, threading.Event(), threading.Event()

    def others():
        for _ in range(45):
            with claims.turn(store, "test", 1):
                pass
        with claims.turn(store, "test", 1):
            inside.set()
            done.wait(30)

    def slowly(*arguments):
        monkeypatch.setattr(claims, "take_next", take_next)
        thread.start()
        inside.wait(30)
        assert take_next(*arguments) == 1
        return 1

    thread = threading.Thread(target=others)
    monkeypatch.setattr(claims, "take_next", slowly)
    with pytest.raises(claims.StillTaken), claims.turn(store, "test", 0):
        pass
    done.set()
    thread.join()


@pytest.mark.parametrize("is_damaged", [True, False])
@pytest.mark.parametrize("skew_s", [-300, 365 * 86400, None])
def test_a_turn_lasts_while_its_heartbeat_changes_whatever_its_clock_says(
    monkeypatch, is_damaged, skew_s
):
    store, clock_s = Store(), 0.0
    monkeypatch.setattr(time, "monotonic", lambda: clock_s)
    claim = Claim(host="far", owner="1-a").model_dump_json().encode()
    store.put("turns/test/1/claim.json", b"" if is_damaged else claim)
    for beat in range(3):
        said = f"garbled {beat}" if skew_s is None else str(time.time() + skew_s + beat)
        store.put("turns/test/1/heartbeat", said.encode())
        with pytest.raises(Unavailable, match="in vain"), claims.turn(store, "test", -1):
            pass
        clock_s += 50
    clock_s += 11
    with claims.turn(store, "test", -1):
        assert claims.latest(store, "turns/test") == 2
