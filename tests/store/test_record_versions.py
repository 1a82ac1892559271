"""Every record carries its version, and one of a later release is never misread or pruned."""

import json
import os

import pytest

from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.base import FORMAT_VERSION
from enginesweep.core.records.engines import Claim
from enginesweep.core.records.pins import Link
from enginesweep.core.records.references import Reference
from enginesweep.steps.trial import quality_gate
from enginesweep.steps.upkeep import prune
from enginesweep.store import engines
from enginesweep.store.objects import Store

LATER = FORMAT_VERSION + 1
UPGRADE = f"has format version {LATER}, and this release reads up to {LATER - 1}. Upgrade"


def make_later(file):
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": LATER}))


def files(store):
    """But for the turns that `prune` itself takes."""
    return {entry.key for entry in store.entries() if not entry.key.startswith("turns/")}


@pytest.fixture
def run(project):
    space = project.space("--talks=well", build=project.builder("s"))
    return project.write(space, quality={}, promote={"mode": "apply"}).sweep()


def test_all_that_a_run_stores_has_a_version_and_no_later_one_lets_prune_delete(run):
    store = run.store
    assert run.add_trial(run.trial(1).model_copy(update={"status": "failed"})).status == "ok"
    records = list(store.root.rglob("*.json"))
    rows = [row for file in store.root.rglob("*.jsonl") for row in file.read_text().splitlines()]
    assert {"plan", "manifest", "reference", "intent"} <= {file.stem for file in records}
    assert rows
    assert {json.loads(file.read_text())["format_version"] for file in records} == {FORMAT_VERSION}
    assert {json.loads(row)["format_version"] for row in rows} <= {*range(1, LATER)}

    # What would go: a dead builder's files, a retired engine's, an unused engine, an old report.
    store.create("engines/dead/1/claim.json", Claim(host="elsewhere", owner="1-a"))
    store.put("engines/dead/1/heartbeat", b"1")
    store.put("engines/dead/1/files/engine.bin", b"half")
    retired, unused = (
        engines.find_or_build(store, {"n": n}, lambda folder: (folder / "a").touch(), 1)[0]
        for n in (1, 2)
    )
    engines.retire(store, engines.prefix_of(retired), "pruned")
    store.put(run.key("report.html"), b"old")
    os.utime(store.path(run.key("report.html")), (0, 0))

    before = files(store)
    for key in (
        "engines/dead/1/claim.json",
        f"{engines.prefix_of(retired)}/retired.json",
        f"{engines.prefix_of(unused)}/manifest.json",
        "sweeps/chat/ledger/000001/intent.json",
        "sweeps/chat/ledger/000001/settlement.json",
        *map(run.key, ("plan.json", "outcome.json", "trials/0001.json")),
    ):
        ours = store.get(key)
        make_later(store.path(key))
        with pytest.raises(EnginesweepError, match=f"{key} {UPGRADE}"):
            prune.prune_store(store, 0)
        assert files(store) == before
        store.put(key, ours)
    prune.prune_store(store, 0)
    assert len(before - files(store)) == 4


def test_a_later_quality_reference_fails_the_trial_by_name(project, monkeypatch):
    later = Reference(format_version=LATER, replies={}, positions=())
    monkeypatch.setattr(quality_gate, "record_reference", lambda *_: later)
    trial = project.trial(quality={})
    assert trial.failure.kind == "unavailable"  # So it is not held against the candidate.
    assert f"reference.json {UPGRADE}" in trial.reason
    assert "fault in enginesweep" not in trial.reason


def test_a_runs_later_copy_of_the_prompts_fails_the_trial_by_name(project):
    (project.folder / "own.txt").write_text("the abc\n")
    run = project.write(workload={"input_tokens": None, "prompts": "own.txt"}).start()
    (file,) = run.store.path(run.key("prompts")).iterdir()
    make_later(file)
    (trial,) = project.run_trials(run).trials()
    assert trial.failure.kind == "unavailable"
    assert f"{file} {UPGRADE}" in trial.reason


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"[]", b'{"id": "1"}', b'{"format_version": "1", "id": "1"}', b"\xff"],
)
def test_a_damaged_record_is_named_once_and_gives_way_to_a_new_one(content, caplog):
    (store := Store()).put("a.json", content)
    assert store.read("a.json", Link) is None
    with pytest.raises(EnginesweepError, match=r"a\.json is damaged"):
        store.require("a.json", Link)
    assert caplog.text.count("a.json is damaged") == 1
    assert Store().settle("a.json", Link(id="new")).id == store.require("a.json", Link).id == "new"
    assert [file.read_bytes() for file in store.path("damaged").iterdir()] == [content]
