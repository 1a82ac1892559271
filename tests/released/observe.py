"""Writes down what users rely on, with whichever release is on the path: `observe.py WHAT FILE`.

`write.py` runs it with a release, and the tests run it with today's code. So it may import only
what every release has.
"""

import inspect
import json
import os
import sys
from importlib import import_module
from pathlib import Path

import typer
from typer.testing import CliRunner

import enginesweep
from enginesweep.cli.main import app
from enginesweep.formats import catalogue, document, notifiers_file, sweep_file

SESSION = """
doctor chat.yaml --json
plan chat.yaml --json
plan too-large.yaml --max-trials 1 --json
plan shipped/sweeps/llama-3.1-8b.yaml --json
plan shipped/sweeps/tensorrt-cloud.json --json
run chat.yaml --json
status --json
promote chat --json
status chat --json
run chat.yaml --max-trials 3 --json
compare chat --traffic 10 --json
prune --quota 0 --dry-run --json
freeze --reason holiday
rollback chat --json
status --json
history chat --json
unhold chat
unfreeze
compare llama2-70b --objective cost --traffic 9 --json
compare llama2-70b --limit tpot_p50_ms=1 --json
import llama2-70b --json
plan none --json
run none --json
status none --json
history none --json
promote chat --json
rollback chat --json
compare none.csv --json
import none.csv --json
doctor none --json
prune --quota much --json
""".strip().splitlines()


def _call(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout) if "--json" in arguments else None


def _parameter(parameter):
    facts = ("is_flag", "nargs", "multiple", "required", "default", "min", "max")
    return {fact: getattr(parameter, fact, None) for fact in facts}


def _command(command):
    """A user knows an argument by its position, and an option by each of its flags."""
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    options = [p for p in command.params if p not in arguments]
    return {
        "required": sum(p.required for p in command.params),
        **{f"argument {position}": _parameter(p) for position, p in enumerate(arguments, 1)},
        **{flag: _parameter(p) for p in options for flag in (*p.opts, *p.secondary_opts)},
    }


def _python_name(value):
    if inspect.isclass(value):
        return {"bases": {base.__name__: True for base in value.__mro__}}
    return {
        p.name: [p.kind.name, repr(p.default), position if p.kind < p.KEYWORD_ONLY else None]
        for position, p in enumerate(inspect.signature(value).parameters.values())
    }


def names():
    root = typer.main.get_command(app)
    return {
        "commands": {name: _command(one) for name, one in {"": root, **root.commands}.items()},
        "python": {name: _python_name(getattr(enginesweep, name)) for name in enginesweep.__all__},
    }


def _by_name(candidates):
    """Without their order, which is the search's, and with only the commands that a user wrote."""

    def name(candidate):
        own = [candidate[key] for key in ("backend", "hardware", "queue", "options")]
        return json.dumps(own, sort_keys=True)

    return {name(one): one["backend"] == "command" and one.get("commands") for one in candidates}


def _sweeps(path):
    """A fragment of the docs has no plan if it does not suit the sweep that it was put into."""
    _, printed = _call("plan", str(path), "--json")
    return {
        "read": [file.sweep.model_dump(mode="json") for file in sweep_file.load_all(path)],
        "planned": {
            plan["name"]: {
                "total": plan["total"],
                "trials": plan["trials"],
                "candidates": _by_name(plan["candidates"]),
                "excluded": _by_name(plan["excluded"]),
                "references": _by_name(plan["references"]),
            }
            for plan in printed["sweeps"]
        },
    }


def _config_folder(folder):
    os.environ["ENGINESWEEP_CONFIGS"] = str(folder.absolute())
    hardware, written = catalogue.entries(), document.read(folder / "hardware.yaml").data
    return {
        "hardware": {
            name: hardware[name].model_dump(mode="json", include={"family", "devices", *keys})
            for name, keys in written.items()
        },
        "notifiers": [notifier.model_dump(mode="json") for notifier in notifiers_file.load(folder)],
        "sweeps": {path.name: _sweeps(path) for path in sweep_file.files_in(folder)},
    }


def configs():
    return {name: _config_folder(Path(name)) for name in ("shipped", "documented")}


def outputs():
    """The exit status and the JSON of each command of `SESSION`."""
    return {f"{n} {line}": _call(*line.split()) for n, line in enumerate(SESSION, 1)}


def _dag(dag):
    params = {name: dag.params.get_param(name) for name in dag.params}
    return {
        "schedule": str(dag.schedule),
        "params": {name: [param.value, param.schema["type"]] for name, param in params.items()},
        "queues": {task.task_id: task.queue for task in dag.tasks},
    }


def airflow():
    from airflow.dag_processing.dagbag import DagBag

    from airflow import plugins_manager
    from enginesweep.airflow import pages

    import_module("enginesweep.airflow.preload")
    bag = DagBag()
    assert bag.import_errors == {}
    (mounted,) = (a for a in plugins_manager.get_fastapi_plugins()[0] if a["name"] == "enginesweep")
    return {
        "dags": {name: _dag(dag) for name, dag in bag.dags.items()},
        "routes": {
            f"{method} {mounted['url_prefix']}{path}": {
                one["name"]: one["required"] for one in route.get("parameters", ())
            }
            for path, methods in pages.app.openapi()["paths"].items()
            for method, route in methods.items()
        },
    }


if __name__ == "__main__":
    what, file = sys.argv[1:]
    observe = {one.__name__: one for one in (names, configs, outputs, airflow)}[what]
    Path(file).write_text(json.dumps(observe()))
