"""What a late stage needs is checked before the build."""

import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Preflight
from enginesweep.core.errors import TrialFailure
from enginesweep.host.devices import lease


@pytest.fixture
def give(monkeypatch):
    """Gives each recipe of the `command` backend these fields."""
    backend = BACKENDS["command"]

    def change(**fields):
        changed = replace(backend, recipe=lambda job: replace(backend.recipe(job), **fields))
        monkeypatch.setitem(BACKENDS, "command", changed)

    return change


def trial_of(project):
    (trial,) = project.write(project.space(build=project.builder("10"))).sweep().trials()
    return trial


def refuse(context, _run):
    raise TrialFailure("invalid", f"no {Path(context.work_dir, 'server.yaml').read_text()}")


def test_a_refused_config_costs_no_build(project, give):
    give(preflights=[Preflight("config", refuse)], files=lambda _: {"server.yaml": "blocks: 7"})
    assert trial_of(project).reason == "invalid (prepare): no blocks: 7"
    assert project.builds() == []


def test_a_warning_is_kept_and_a_stored_engine_needs_no_preflight(project, give):
    give(preflights=[Preflight("data", lambda *_: ["The data are old."])])
    first, second = trial_of(project), trial_of(project)
    assert first.status == second.status == "ok"
    assert "The data are old." in first.warnings
    assert "The data are old." not in second.warnings


def test_a_worker_that_only_builds_leaves_out_what_needs_the_devices(project, give):
    rights = Preflight("rights", lambda *_: ["No rights."], needs_devices=False)
    give(preflights=[Preflight("config", refuse), rights], obstacle=lambda _: "It cannot serve.")
    trial = trial_of(project)
    assert (trial.status, trial.warnings) == ("built", ("No rights.",))


def test_the_wait_for_its_devices_is_no_device_time(project, give, monkeypatch):
    @contextmanager
    def after_another_trial(*_):
        time.sleep(0.2)
        yield {}

    monkeypatch.setattr(lease, "take", after_another_trial)
    give(preflights=[Preflight("config", refuse)], files=lambda _: {"server.yaml": ""})
    assert trial_of(project).seconds["waiting"] >= 0.2
