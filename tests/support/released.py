"""What releases gave their users and how they behaved, as archives in `released/`.

Nothing in one may ever change. `released/write.py` says what is in it.
"""

import json
import sys

import pytest

from enginesweep.airflow import embedded
from standins.webhook import Webhook
from support.project import ROOT

ARCHIVES = sorted((ROOT / "tests/released").glob("*.tar.gz"))


def lost(old, new, place=""):
    """The places of `old` that `new` lacks or has otherwise. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(key, old[key], new.get(key, "(absent)")) for key in old]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = list(zip(range(len(old)), old, new, strict=True))
    else:
        same = new == (pytest.approx(old) if isinstance(old, float) else old)
        return [] if same else [f"{place}: {old!r} became {new!r}"]
    return [loss for key, *both in pairs for loss in lost(*both, f"{place}/{key}")]


def observe(what, project, **variables):
    """Runs `observe.py` in the project's folder. Without the Hub, models have the table's shape."""
    scratch = project.folder.parent
    own = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": scratch / "hub"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (own | variables).items():
            patch.setenv(name, str(value))
        script, file = ROOT / "tests/released/observe.py", scratch / f"{what}.json"
        process = project.spawn(sys.executable, script, what, file)
    output, errors = process.communicate()
    assert process.returncode == 0, output + errors
    return json.loads(file.read_text())


def airflow_variables(project, copied_from):
    """For an Airflow that has the DAG files and the plugin of that folder."""
    return embedded.airflow_settings(project.folder.parent / "airflow") | {
        "AIRFLOW__CORE__DAGS_FOLDER": str(copied_from / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(copied_from / "plugins"),
        "ENGINESWEEP_CONFIGS": str(project.folder / "shipped"),
    }


def types_in(value):
    """The JSON types at each place of a value. The items of a list share their place."""
    found = {}

    def visit(value, place):
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else (("[]", v) for v in value)
            for key, item in items:
                visit(item, f"{place}/{key}")
        found[place] = sorted({*found.get(place, ()), type(value).__name__})

    visit(value, "")
    return found


def output_types(project):
    """The exit status and the types of each command's JSON, and of the notifications."""
    too_large = project.space(hardware="g5.xlarge", devices="{tp}", options={"tp": [1, 2]})
    project.write(too_large).file.rename(project.folder / "too-large.yaml")
    space = project.space(
        "--tpot-ms={tpot}",
        "--talks=well",
        options={"tpot": [20, 2, -1]},
        baseline={"tpot": 20},
        build=project.builder("small"),
        version=["echo", "1.0"],
        usd_per_hour=1,
    )
    (project.folder / "values.yaml").write_text("tpot: 20\n")
    project.write(
        space,
        workload={"requests": 2},
        goal={"limits": {"ttft_mean_ms": 60_000}},
        search={"strategy": "grid"},
        quality={},
        promote={"servers": [{"kind": "file", "path": "values.yaml", "set": {"tpot": "{tpot}"}}]},
    )
    with Webhook() as webhook:
        printed = observe("outputs", project, ENGINESWEEP_WEBHOOK_URL=webhook.url)
        webhook.shutdown()
    printed["notifications"] = [None, webhook.received]
    return {
        line: {"status": status, "types": types_in(output)}
        for line, (status, output) in printed.items()
    }
