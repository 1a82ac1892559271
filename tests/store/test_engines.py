"""Engines are built once, are whole or absent, and outlive the measurements made with them."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from enginesweep.core.errors import Unavailable
from enginesweep.core.records.engines import Claim
from enginesweep.host import disk
from enginesweep.host.devices import detect
from enginesweep.host.processes import ownership
from enginesweep.store import claims, engines
from enginesweep.store.objects import Store
from support.project import wait_until


def sweep_sizes(project, sizes, **keys):
    space = project.by_speed([1, 2], build=project.builder(), **keys)
    space["options"] = {"size": sizes} | space["options"]
    return project.write(space).sweep().trials()


def test_runtime_options_share_an_engine_in_this_run_and_later_ones(project):
    assert [t.engine_reused for t in sweep_sizes(project, ["s", "m"])] == [False, True, False, True]
    later = sweep_sizes(project, ["m"])
    assert [(trial.engine_reused, trial.build_s) for trial in later] == [(True, 0), (True, 0)]
    assert project.builds() == ["s", "m"]


def test_a_new_toolchain_version_or_build_environment_builds_again(project):
    for keys in (
        {"version": ["echo", "1.0"]},
        {"version": ["echo", "1.1"]},
        {"env": {"FLAGS": "-O2"}},
    ):
        project.write(project.space(build=project.builder("s"), **keys)).sweep()
    assert project.builds() == ["s"] * 3


def test_another_device_architecture_builds_again(project, monkeypatch):
    here = detect.probe()
    for architecture in ("x86_64", "aarch64", "x86_64"):
        device = here.model_copy(update={"architecture": architecture})
        monkeypatch.setattr(detect, "probe", lambda device=device: device)
        project.run_trials(project.write(project.space(build=project.builder("s"))).start())
    assert project.builds() == ["s"] * 2


def test_an_edited_config_that_the_build_names_builds_again(project):
    build = ["env", "CONFIG=build.yaml", *project.builder("s")]
    project.write(project.space(build=build))
    for text, builds in [("level: 1", 1), ("level: 1", 1), ("level: 2", 2)]:
        (project.folder / "build.yaml").write_text(text)
        project.run_trials(project.start())
        assert len(project.builds()) == builds


def test_a_build_needs_as_much_free_space_as_it_reads(project, monkeypatch):
    read_bytes = disk.folder_bytes(project.model)
    project.write(project.space(build=["env", "FROM={model_dir}", *project.builder("s")]))
    monkeypatch.setenv("ENGINESWEEP_MIN_FREE", "1000B")
    monkeypatch.setattr(disk, "free_bytes", lambda _: read_bytes + 999)
    assert "The build needs about" in project.run_trials(project.start()).trial(1).reason
    assert project.builds() == []
    monkeypatch.setattr(disk, "free_bytes", lambda _: read_bytes + 1000)
    project.run_trials(project.start())
    assert project.builds() == ["s"]


def test_a_build_that_failed_is_not_paid_for_twice_in_a_run(project):
    trials = sweep_sizes(project, ["huge", "nothing"])
    assert [t.failure.kind for t in trials] == ["out_of_memory"] * 2 + ["invalid"] * 2
    assert "failed to build in trial 1" in trials[1].reason
    assert project.builds() == ["huge", "nothing"]


def test_a_build_has_a_deadline(project):
    (project.folder / "hold-the-build").touch()
    project.write(project.space(build=project.builder("s")), timeouts={"build_s": 0.5})
    assert "timed out (build)" in project.sweep().trial(1).reason
    assert list(Store().root.rglob("engine.bin")) == []


def test_a_builder_killed_halfway_leaves_nothing_that_is_reused(project):
    hold = project.folder / "hold-the-build"
    hold.touch()
    run = project.write(project.space(build=project.builder("s"))).start()
    worker = project.spawn_trial(run)
    wait_until(lambda: list(Store().root.rglob("engine.bin")))
    worker.kill()
    worker.wait()
    hold.unlink()
    engine = project.run_trials(run).trial(1).engine
    assert engine.attempt == 2
    assert [file.read_text() for file in Store().root.rglob("engine.bin")] == ["whole engine of s"]


def write(text):
    return lambda folder: {"characters": (folder / "engine.bin").write_text(text)}


def test_a_folder_that_takes_no_record_is_a_message_and_worth_a_retry():
    Store().put("engines", b"a file where a folder must go")
    with pytest.raises(Unavailable, match=r"Not a directory. Check that the store"):
        engines.find_or_build(Store(), {}, write("engine"), wait_s=1)


def test_a_build_stands_though_its_claim_cannot_be_released():
    def build(folder):
        write("engine")(folder)
        (folder.parent / "heartbeat/in-the-way").mkdir(parents=True)

    engine, _ = engines.find_or_build(Store(), {}, build, wait_s=1)
    assert engines.find(Store(), engine.key) == engine


def test_an_engines_files_reach_the_disk_before_its_manifest(monkeypatch):
    store, flushed = Store(), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino))
    engine, _ = engines.find_or_build(store, {}, write("engine"), wait_s=1)
    folder = store.path(engines.prefix_of(engine))
    names = ("claim.json", "files/engine.bin", "manifest.json", "heartbeat")
    assert flushed == [(folder / name).stat().st_ino for name in names]


def test_a_damaged_engine_is_built_again():
    store = Store()
    engine, _ = engines.find_or_build(store, {}, write("good"), wait_s=1)
    time.sleep(0.02)
    write("evil")(engines.folder_of(store, engine))
    again, reused = engines.find_or_build(store, {}, write("good"), wait_s=1)
    assert (again.attempt, reused) == (2, False)


def test_workers_that_want_one_engine_build_it_once():
    def build(folder):
        time.sleep(0.3)
        write("engine")(folder)

    store = Store()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: engines.find_or_build(store, {}, build, 30), range(6)))
    assert sorted(reused for _, reused in results) == [False] + [True] * 5


def test_threads_that_make_their_first_claims_at_once_all_count_as_alive(monkeypatch):
    together, store = threading.Barrier(2), Store()
    monkeypatch.setattr(ownership.atexit, "register", lambda _: together.wait(30))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda subject: claims.take_next(store, subject, 0), "ab")) == [1, 1]
    assert [claims.is_alive(store, f"{subject}/1") for subject in "ab"] == [True, True]


def test_another_hosts_claim_holds_until_its_heartbeat_stops():
    store, attempt = Store(), f"engines/{engines.key_of({})}/1"
    store.create(f"{attempt}/claim.json", Claim(host="elsewhere", owner="1-a"))
    with pytest.raises(Unavailable, match="has been building"):
        engines.find_or_build(store, {}, write("engine"), wait_s=0.1)
    store.put(f"{attempt}/heartbeat", str(time.time() - 61).encode())
    assert engines.find_or_build(store, {}, write("engine"), wait_s=0.1)[0].attempt == 2


def test_a_builder_that_was_taken_over_publishes_nothing(monkeypatch):
    monkeypatch.setattr(claims, "STALE_AFTER_S", 0)
    store = Store()

    def slow_build(folder):
        write("first part")(folder)
        rival = threading.Thread(target=engines.find_or_build, args=[store, {}, write("rival"), 1])
        rival.start()
        rival.join()
        folder.mkdir()
        (folder / "second.bin").write_text("second part")

    with pytest.raises(Unavailable, match="took over"):
        engines.find_or_build(store, {}, slow_build, wait_s=1)
    assert engines.find(store, engines.key_of({})).attempt == 2


def test_an_edited_workload_is_measured_again_on_the_same_engine(project):
    space, search = project.space(build=project.builder("s")), {"strategy": "grid"}
    for tokens in (16, 17):
        run = project.write(space, workload={"input_tokens": tokens}, search=search).sweep()
    (trial,) = run.trials()
    assert (run.reused(), trial.engine_reused, project.builds()) == ([], True, ["s"])
    assert trial.measurements[0].input_tokens_mean == 17
