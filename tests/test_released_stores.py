"""What a release has stored opens, whole, in every later one."""

import json
import pkgutil
import platform
import re
from importlib import import_module

import pytest
from pydantic import BaseModel

import enginesweep
from enginesweep.core.records import base, decisions, engines, pins, references, run, traffic
from enginesweep.core.records import reuse as history
from enginesweep.core.records.pull_requests import PullRequest
from enginesweep.core.records.summary import Published, Summary
from enginesweep.host import settings
from enginesweep.steps.publish.ngc_upload import Delivery
from enginesweep.store import releases
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store
from support import stored
from support.released import lost

KINDS = {
    r"/plan\.json": run.Plan,
    r"/picks/\d+\.json": run.Pick,
    r"/trials/\d+\.json": run.Trial,
    r"/references/\w+\.json": references.ReferenceFailure,
    r"/manifest\.json": engines.Engine,
    r"/claim\.json": engines.Claim,
    r"/retired\.json": engines.Retirement,
    r"/files/reference\.json": references.Reference,
    r"/files/memo\.json": references.CachedText,
    r"/earlier/\d+\.json": history.Inheritance,
    r"/stops/\w+\.json": history.Stop,
    r"/selection\.json": decisions.Selection,
    r"/rounds/[\d-]+\.json": decisions.Round,
    r"/confirmations/\d+\.json": decisions.Confirmation,
    r"/outcome\.json": decisions.Outcome,
    r"/refusal\.json": decisions.Refusal,
    r"/(intent|committed)\.json": decisions.Promotion,
    r"/production\.json": decisions.ProductionSnapshot,
    r"/history\.json": history.History,
    r"/baselines/\w+\.json": pins.Pin,
    r"/prompts/[^/]+\.json": pins.Link,
    r"/(settlement|watch-response)\.json": decisions.Settlement,
    r"/pardon\.json": decisions.HoldLifted,
    r"^freezes/.*": decisions.Freeze,
    r"/delivery\.json": Delivery,
    r"/patterns/\w+\.json": releases.Catalogue,
    r"^releases/.*/models/.*": releases.SeenCommit,
    r"/withdrawal\.json": decisions.Withdrawal,
    r"/watch\.json": decisions.WatchVerdict,
    r"/pull-requests/\d+/\d+\.json": PullRequest,
    r"/summary\.json": Summary,
    r"/(reported|standings)\.json": Published,
    r"/(stages/\d+|mirrored|offered|(published|told)/[\w-]+)\.json": base.Record,
}
CACHES = {pins.Mirror}
"""They lie outside the store, and one that cannot be read is fetched again."""


@pytest.fixture(params=stored.ARCHIVES, ids=lambda archive: archive.name)
def released(request, tmp_path, project):
    stored.unpack(request.param, tmp_path)
    assert settings.store().is_dir()
    return tmp_path


def stored_records():
    for key in (entry.key for entry in Store().entries()):
        if re.match(r"sweeps/[^/]+/mlflow/\w+/(?!standings)", key):
            yield key, pins.Link
        elif kind := next((k for end, k in KINDS.items() if re.search(f"{end}$", key)), None):
            yield key, kind
        else:
            assert re.search(r"(artifacts|files|uses|prompts|order)/|/heartbeat$", key)


@pytest.mark.usefixtures("released")
def test_every_record_opens_with_all_that_it_holds():
    store = Store()
    for key, kind in stored_records():
        old, new = json.loads(store.get(key)), store.require(key, kind).model_dump(mode="json")
        del old["format_version"]
        assert lost(old, new, key) == []


def kinds_in(value):
    if isinstance(value, BaseModel):
        yield type(value)
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from kinds_in(item)


def test_the_fixtures_have_the_current_version_and_every_kind_of_record(tmp_path):
    for module in pkgutil.walk_packages(enginesweep.__path__, "enginesweep."):
        if module.name.split(".")[1] in ("core", "store", "steps"):
            import_module(module.name)
    assert f"format-{base.FORMAT_VERSION}.tar.gz" in [path.name for path in stored.ARCHIVES]
    for archive in stored.ARCHIVES:
        stored.unpack(archive, tmp_path)
    ours = {*base.Record.__subclasses__(), *base.Part.__subclasses__()}
    ours |= {kind for kind in BaseModel.__subclasses__() if kind.__module__ == traffic.__name__}
    found = set(kinds_in([Store().require(key, kind) for key, kind in stored_records()]))
    assert {kind for kind in ours - found if kind.__module__.startswith("enginesweep.")} == CACHES


@pytest.mark.slow
@pytest.mark.parametrize("command", stored.SHOWN)
def test_commands_still_show_what_they_showed(released, project, command):
    then = json.loads((released / f"shown/{command}.json").read_text())
    assert lost(then, json.loads(stored.shown(project, command))) == []


@pytest.mark.slow
@pytest.mark.usefixtures("released")
def test_its_champion_can_be_rolled_back(project):
    values = project.folder / "values.yaml"
    assert values.read_bytes() == b"# By hand.\r\nengine:\r\n  size: 5\r\n"
    project.cli("rollback", "chat")
    assert values.read_bytes() == b"# By hand.\r\nengine:\r\n  size: 40\r\n"


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="its engines are for x86-64")
def test_the_next_night_knows_its_champion_and_builds_nothing(released, project, hub, monkeypatch):
    stored.install_programs(released / "bin", monkeypatch)
    commit = hub.heads[stored.MODEL] = Ledger(Store(), "chat").champion().model.commit
    files = {file.name: file.read_text() for file in project.model.iterdir()}
    hub.commits[commit] = files | {"model.safetensors": "weights"}
    builds = project.builds()
    # Else the night would reuse the stored results too, and ask for no engine.
    sweep = json.loads(project.file.read_text())
    project.file.write_text(json.dumps(sweep | {"search": sweep["search"] | {"reuse": False}}))
    night = project.cli_json("run", "chat.yaml")
    assert (night["decision"], night["winner"]["options"]) == ("kept", {"size": 5})
    assert night["winner"]["engine_reused"]
    assert project.builds() == builds
