"""What `plan` finds wrong with a sweep's servers."""

import pytest

from enginesweep.core.errors import BadInput
from support import nightly_sweep

config, night = pytest.fixture(nightly_sweep.config), pytest.fixture(nightly_sweep.night)


def test_plan_refuses_a_declared_mismatch_and_warns_of_a_mistyped_folder(night, project):
    (project.folder / "deploy").mkdir()
    warnings = night({"a": 2}, server={"path": "depoly/values.yaml"}).preview().plan.warnings
    assert f"Did you mean {project.folder / 'deploy'}?" in " ".join(warnings)
    night({"a": 2}, space={"hardware": "g5.xlarge"}, server={"device": "L4"})
    with pytest.raises(BadInput, match=r"device is A10G \(sm_86\), and the server's is L4"):
        project.preview()


def test_plan_refuses_a_config_that_would_point_into_a_private_home(night, project, monkeypatch):
    def plan(**server):
        server = {"set": {"file": "{engine_file}"}} | server
        night({"a": 2}, space={"build": project.builder("s")}, server=server).preview()

    plan()
    monkeypatch.setenv("ENGINESWEEP_PRIVATE_HOME", "1")
    with pytest.raises(BadInput, match=r"servers\[0\]: would name an engine .* Set 'engines'"):
        plan()
    plan(engines="served")
    plan(path="{home}/values.yaml")
    plan(set={"engine.tag": "{tag}"})


@pytest.mark.parametrize(
    ("server", "key"),
    [
        ({"device": "L4"}, "device"),
        ({"set": {"tag": "{nothing}"}}, "set"),
        ({"check": "http://127.0.0.1:9", "expect": {"contains": "{nothing}"}}, "expect"),
    ],
)
def test_a_server_that_can_serve_nothing_is_blamed_at_the_key_that_is_the_cause(night, server, key):
    with pytest.raises(BadInput, match=rf"servers\[0\]\.{key}: can serve no candidate"):
        night({"a": 2}, space={"hardware": "g5.xlarge"}, server=server).preview()
