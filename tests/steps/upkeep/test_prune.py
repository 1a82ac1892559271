"""Holding the store to a quota, and stopping a build that would fill the disk."""

import json
import os

import pytest

from enginesweep.core.errors import BadInput, EnginesweepError
from enginesweep.core.records.engines import Claim
from enginesweep.host import disk
from enginesweep.steps.upkeep import prune
from enginesweep.store import engines
from enginesweep.store.objects import Store


def sweep(project, size, mode="apply", tpot=2):
    space = project.by_speed([tpot], build=project.builder())
    space["options"]["size"] = size
    project.write(space, promote={"mode": mode})
    return project


def on_disk():
    return sorted(file.read_text().split()[-1] for file in Store().root.rglob("engine.bin"))


def filler(name):
    def build(folder):
        (folder / "engine.bin").write_text(" " * 100_000 + name)

    return engines.find_or_build(Store(), {"name": name}, build, 1)[0]


@pytest.mark.slow
def test_what_is_live_needed_for_rollback_proposed_or_in_use_is_spared(project):
    for size, mode, tpot in [("old", "apply", 48), ("live", "apply", 12), ("next", "propose", 2)]:
        outcome = sweep(project, size, mode, tpot).sweep().outcome()
        assert outcome.decision == ("promoted" if mode == "apply" else "proposed")
    project.run_trials(sweep(project, "busy").start())
    filler("loser")

    assert json.loads(project.cli("prune", "--quota=0", "--dry-run", "--json", status=1).stdout)
    assert "loser" in on_disk()
    report = json.loads(project.cli("prune", "--quota", "0", "--json", status=1).stdout)
    assert on_disk() == ["busy", "live", "next", "old"]
    assert sorted(kept["spared_as"] for kept in report["kept"]) == [
        "for a rollback of chat",
        "in use by chat",
        "live in chat",
        "proposed in chat",
    ]
    project.cli("rollback", "chat")


def test_the_longest_unused_go_first_and_are_built_again_when_wanted():
    first, *_ = map(filler, "abc")
    engines.note_use(Store(), first.key, "chat", "20260101-000000-abcdef")
    done = prune.prune_store(Store(), 250_000)
    assert (on_disk(), done.is_over_quota) == (["a", "c"], False)
    assert done.after_bytes == pytest.approx(disk.folder_bytes(Store().root), abs=1000)
    assert filler("b").attempt == 2


def test_an_engine_that_is_taken_up_during_the_prune_stays(monkeypatch):
    engine, retire = filler("a"), engines.retire

    def just_then(*arguments):
        engines.note_use(Store(), engine.key, "chat", "20260101-000000-abcdef")
        retire(*arguments)

    monkeypatch.setattr(engines, "retire", just_then)
    assert prune.prune_store(Store(), 0).removed == []
    assert engines.find(Store(), engine.key) == engine


def test_only_a_dead_builders_files_are_cleared_without_a_quota():
    store = Store()
    filler("whole")
    for name in ("dead", "busy"):
        store.create(f"engines/{name}/1/claim.json", Claim(host="elsewhere", owner="1-a"))
        store.put(f"engines/{name}/1/files/engine.bin", name.encode())
    store.put("engines/dead/1/heartbeat", b"1")
    prune.prune_store(store, None)
    assert on_disk() == ["busy", "whole"]


def test_a_dry_run_writes_nothing_and_counts_only_the_files_that_are_there():
    gone, _ = map(filler, "ab")
    (engines.folder_of(Store(), gone) / "engine.bin").write_text("damaged")
    before = Store().entries()
    shown = prune.prune_store(Store(), 50_000, dry_run=True)
    assert Store().entries() == before
    assert [holding.size_bytes for holding in shown.removed] == [7, 100_001]
    assert "It would free 100.0 KB" in shown.summary


def test_a_prune_that_was_cut_off_does_not_cost_the_live_engine(project):
    engine = sweep(project, "live").sweep().trial(1).engine
    engines.retire(Store(), engines.prefix_of(engine), "pruned")
    prune.prune_store(Store(), 0)
    assert on_disk() == ["live"]


def test_low_disk_stops_a_build_before_it_starts(project, monkeypatch):
    monkeypatch.setenv("ENGINESWEEP_MIN_FREE", "9000TB")
    trial = sweep(project, "s").sweep().trial(1)
    assert trial.failure.kind == "unavailable"
    assert "Run 'enginesweep prune --quota SIZE'" in trial.reason
    assert project.builds() == []


def test_sizes_are_read_as_people_write_them():
    written = ["0", "500GB", " 1.5 tb ", "2GiB", "10M", "7 B"]
    sizes = [0, 500e9, 1.5e12, 2 << 30, 10e6, 7]
    assert [disk.parse_size(text, "it") for text in written] == sizes
    for text in ("500", "-1GB", "1,5GB", ""):
        with pytest.raises(BadInput, match="Write one such as 500GB"):
            disk.parse_size(text, "it")


def test_reports_go_last_and_only_under_a_quota(project):
    run = sweep(project, "live").sweep()
    run.store.put(report := run.key("report.html"), b" " * 1_000_000)
    assert not prune.prune_store(run.store, 500_000, dry_run=True).is_over_quota
    assert not prune.prune_store(run.store, None).is_over_quota
    assert run.store.has(report)
    assert not prune.prune_store(run.store, 500_000).is_over_quota
    assert (run.store.has(report), on_disk()) == (False, ["live"])


def test_prompts_are_stored_once_and_go_when_no_run_has_wanted_them_for_a_month(project):
    def night(prompts):
        (project.folder / "own.txt").write_text(prompts)
        return project.write(workload={"input_tokens": None, "prompts": "own.txt"}).start()

    old, *runs = [night(prompts) for prompts in ("the abc", "the bcd", "the bcd", "the bcd")]
    store, content = old.store, runs[0].stored_prompts("w1")
    assert len(store.names("prompts")) == 2
    for run in runs[1:]:  # As the first release stored them.
        store.delete(run.key("prompts/w1.json"))
        store.put(run.key("prompts/w1.jsonl"), content)
    for file in (*store.path("prompts").iterdir(), store.path(old.key("prompts/w1.json"))):
        os.utime(file, (0, 0))
    digests = [run.prompts_digest("w1") for run in (old, *runs)]
    prune.prune_store(store, None)
    assert [file.read_bytes() for file in store.root.rglob("*.jsonl")] == [content]
    assert [run.prompts_digest("w1") for run in (old, *runs)] == digests

    store.path(f"prompts/{runs[0].prompts_digest('w1')}.jsonl").write_bytes(
        content.replace(b"bcd", b"cde")
    )
    with pytest.raises(EnginesweepError, match="is missing or damaged"):
        runs[0].stored_prompts("w1")
    assert night("the bcd").stored_prompts("w1") == content
