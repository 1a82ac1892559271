"""The store on s3://."""

import random
import threading
from pathlib import PurePosixPath

import obstore
import pytest
from obstore.exceptions import AlreadyExistsError

from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.core.records.pins import Link
from enginesweep.host import disk
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.promote.status import status_of
from enginesweep.steps.trial import disk_space
from enginesweep.steps.upkeep import prune
from enginesweep.store import engines, transfer
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store

WEIGHTS = random.Random(0).randbytes(2 * transfer.PART_BYTES + 5)


def build(folder):
    (folder / "rank0.engine").write_bytes(WEIGHTS)
    (folder / "bin").mkdir()
    (folder / "bin/start it").touch(0o755)


def small(folder):
    (folder / "engine.bin").write_text("good")


@pytest.fixture
def worker(aws, monkeypatch, tmp_path):
    """The store, as a worker with a home of this name sees it."""

    def store_of(name):
        monkeypatch.setenv("ENGINESWEEP_HOME", str(tmp_path / name))
        return Store()

    return store_of


def test_another_worker_fetches_an_engine_once_and_mends_its_copy(worker):
    engine, _ = engines.find_or_build(worker("a"), {}, build, 1)
    other = worker("b")
    assert engines.find_or_build(other, {}, build, 1) == (engine, True)
    copy = engines.folder_of(other, engine) / "rank0.engine"
    assert copy.read_bytes() == WEIGHTS
    assert copy.with_name("bin").joinpath("start it").stat().st_mode & 0o100

    inode = copy.stat().st_ino
    assert engines.find(other, engine.key) == engine
    assert copy.stat().st_ino == inode
    copy.write_bytes(WEIGHTS[::-1])
    assert engines.find(other, engine.key) == engine
    assert copy.read_bytes() == WEIGHTS


@pytest.mark.parametrize("content", [b"evil", b"shorter or longer", None])
def test_an_engine_that_is_damaged_in_the_bucket_is_built_again(worker, content):
    store = worker("a")
    engine, _ = engines.find_or_build(store, {}, small, 1)
    key = f"{engines.prefix_of(engine)}/files/engine.bin"
    store.put(key, content) if content else store.delete(key)
    again, reused = engines.find_or_build(worker("b"), {}, small, 1)
    assert (again.attempt, reused) == (2, False)
    assert engines.find(worker("c"), engine.key) == again


def test_a_write_sits_out_an_outage_and_a_command_does_not(aws):
    aws.stop()
    with pytest.raises(Unavailable, match="s3://sweeps/store does not answer"):
        Store().get("a.json")
    threading.Timer(2.5, aws.start).start()
    assert Store(wait_s=60).create("a.json", Link(id="first"))
    assert Store().settle("a.json", Link(id="second")).id == "first"


def test_a_record_that_is_sent_twice_has_still_won(aws):
    record = Link(id="ours")
    assert [Store().create("a.json", r) for r in (record, record, Link(id="ours"))] == [1, 1, 0]


@pytest.mark.parametrize(
    ("location", "message"),
    [("s3://missing/x", "Create the bucket"), ("gs://sweeps", "Write a folder, or s3://")],
)
def test_a_store_that_is_not_there_is_not_taken_for_an_empty_one(
    aws, monkeypatch, location, message
):
    monkeypatch.setenv("ENGINESWEEP_STORE", location)
    with pytest.raises(BadInput, match=message):
        Store(wait_s=60).get("a.json")


def test_the_cache_gives_way_within_a_run_but_for_what_is_being_used(project, aws, monkeypatch):
    store = Store()

    def cached():
        return sorted(file.read_text()[-1] for file in store.root.rglob("engine.bin"))

    monkeypatch.setenv("ENGINESWEEP_MIN_FREE", "1B")
    monkeypatch.setattr(disk, "free_bytes", lambda _: 2 - len(cached()))
    space = project.space(build=project.builder(), options={"size": ["a", "b", "c"]})
    run = project.run_trials(project.write(space).start())
    assert ([trial.status for trial in run.trials()], cached()) == (["ok"] * 3, ["b", "c"])
    with disk_space.keeping_cached():
        disk_space.keep_cached(store, run.trial(2).engine_key)
        with pytest.raises(Unavailable, match="a larger disk"):
            disk_space.ensure_free_space(store, 1, "A build")
    assert cached() == ["b"]
    assert engines.find(store, run.trial(1).engine_key) == run.trial(1).engine


def test_pruning_removes_engines_from_the_bucket_and_the_caches(worker):
    builder, other = worker("a"), worker("b")
    engine, _ = engines.find_or_build(builder, {}, small, 1)
    assert len(prune.prune_store(other, 0).removed) == 1
    assert not engines.is_stored(other, engine)
    prune.prune_store(builder, None)
    assert not engines.folder_of(builder, engine).exists()


def test_a_create_that_only_clashed_with_another_request_is_sent_again(aws, monkeypatch):
    put, clashes = obstore.put, [AlreadyExistsError("409 ConditionalRequestConflict")] * 2

    def clashing(*arguments, **keys):
        if clashes:
            raise clashes.pop()
        return put(*arguments, **keys)

    monkeypatch.setattr(obstore, "put", clashing)
    assert Store().settle("a.json", Link(id="ours")).id == Store().require("a.json", Link).id


def test_stray_keys_in_a_bucket_are_ignored(aws, project):
    run = project.write(
        project.space(build=project.builder("s")), promote={"mode": "apply"}
    ).sweep()
    folders = [PurePosixPath("store", entry.key).parents for entry in run.store.entries()]
    s3 = aws.client("s3")
    for folder in {str(one) for parents in folders for one in parents[:-1]}:
        for stray in ("", ".DS_Store", "Icon\r", "/x", "_$folder$", "a/../b", "é #?%"):
            s3.put_object(Bucket="sweeps", Key=f"{folder}/{stray}", Body=b"")
    assert status_of(ledger := Ledger(Store(), "chat")).champion.run == run.id
    assert prune.prune_store(Store(), 0).removed == []
    assert roll_back(ledger)[0].undoes == 1
