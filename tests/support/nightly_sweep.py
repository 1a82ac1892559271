"""A sweep that promotes into values.yaml each night. `config`, `night` and `built` are fixtures."""

import json

from enginesweep.host.processes.ports import free_port
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.promote import task as promote_task
from enginesweep.store.ledger import Ledger
from enginesweep.store.objects import Store

ORIGINAL = "# production\nengine:\n  tag: old  # ours\n  password: hunter2\n"


def config(project):
    path = project.folder / "values.yaml"
    path.write_text(ORIGINAL)
    return path


def night(project, config, monkeypatch):
    """Writes the sweep with tonight's times per token. A negative one crashes."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")  # It is down.

    def night(speeds, *, listed=None, mode="apply", server=None, space=None, promote=None, **keys):
        # With no suffix, so that an edit is not taken for one of a config, which voids results.
        (project.folder / "speeds").write_text(json.dumps(speeds))
        flags = ("--tag={tag}", "--tpot-file", "speeds")
        own = project.space(*flags, options={"tag": listed or list(speeds)}, **(space or {}))
        server = {"kind": "file", "path": "values.yaml", "set": {"engine.tag": "{tag}"}} | (
            server or {}
        )
        promote = {"mode": mode, "min_gain": 0.3, "servers": [server]} | (promote or {})
        keys.setdefault("search", {"strategy": "grid", "reuse": False})  # The speeds change.
        return project.write(own, workload={"requests": 2}, promote=promote, **keys)

    return night


def ledger():
    return Ledger(Store(), "chat")


def approve():
    return promote_task.apply_latest(Store(), "chat")


def crown(sweep):
    """A first champion. It takes an approval, since the config is somebody else's."""
    assert "no 'baseline'" in sweep.sweep().outcome().reason
    approve()


def live(tag):
    return ORIGINAL.replace("old", tag)


def decided(sweep):
    """A run that is ready for its `promote` task."""
    run = sweep.run_trials(sweep.start())
    confirm_task.confirm(run)
    return run


def built(night, project, config):
    """Like `night`, for a sweep whose config names its engine. Each is another model."""
    config.unlink()

    def built(size, **server):
        (project.folder / size).mkdir()
        return night(
            {"a": 2},
            model=f"./{size}",
            space={"build": project.builder(size)},
            server={"set": {"file": "{engine_file}"}, **server},
            promote={"approve_new_model": False},
        )

    return built
