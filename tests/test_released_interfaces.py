"""What was written against a release works with every later one: files, commands and programs."""

import json
import operator
import shutil
import sys

import pytest

from enginesweep.airflow import embedded
from enginesweep.formats.schema import sweep_schema
from enginesweep.store.objects import Store
from enginesweep.store.runs import runs_of
from support import released, stored
from support.project import ROOT
from support.released import lost

RUN_DAGS = """
from airflow.dag_processing.dagbag import DagBag
from enginesweep.store import objects, runs

dags = DagBag().dags
ended = [dags["sweep_chat"].test(run_conf={"max_trials": 1})]
(run,) = runs.runs_of(objects.Store(), "chat")
ended.append(dags["promotions"].test(run_conf={"sweep": "chat", "run": run.id}))
ended += [dags[name].test() for name in ("housekeeping", "model_releases")]
print(*(one.state for one in ended))
"""
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
"""The schema of 0.1.0 has some bounds under pydantic's names."""
LOOSER = {
    **dict.fromkeys(["minimum", "exclusiveMinimum", "minItems", "minLength"], operator.le),
    **dict.fromkeys(["maximum", "exclusiveMaximum", "maxItems", "maxProperties"], operator.ge),
    "enum": lambda new, old: set(new) >= set(old),
    "required": operator.le,
}
"""How a keyword's new value compares with its old one. Any other must stay as it was."""


@pytest.fixture(params=released.ARCHIVES, ids=lambda archive: archive.name)
def then(request, project):
    """Puts a release's files into the project's folder, and reads what was observed of it."""
    stored.unpack(request.param, project.folder)
    return lambda what: json.loads((project.folder / f"observed/{what}.json").read_text())


def test_its_commands_flags_and_python_names_are_there(then, project):
    assert lost(then("names"), released.observe("names", project)) == []


def test_its_sweeps_hardware_and_notifiers_mean_the_same(then, project):
    assert lost(then("configs"), released.observe("configs", project)) == []


def alternatives(rule, sections, place=""):
    """Yields each place in a sweep file with each set of conditions that a value there may meet."""
    if rule is True:  # A variant's mention of a key that all have.
        return
    notes = ("title", "description", "default", "$defs")
    own = {BOUNDS.get(k, k): v for k, v in rule.items() if k not in notes}
    if reference := own.pop("$ref", None):
        # The schema of 0.1.0 lacks a section that it refers to.
        yield from alternatives(sections.get(reference.rpartition("/")[2], True), sections, place)
        return
    if "type" not in own and (options := own.pop("anyOf", None)):
        for option in options:
            yield from alternatives(own | option, sections, place)
        return
    for variant in own.pop("allOf", ()):
        ((_, chosen),) = variant["if"]["properties"].items()
        yield from alternatives(variant["then"], sections, f"{place}({chosen['const']})")
    inner = {"[]": "items", "*": "additionalProperties", "(keys)": "propertyNames"}
    parts = own.pop("properties", {}) | {key: own.pop(word, True) for key, word in inner.items()}
    for key, part in parts.items():
        if part:
            yield from alternatives(part, sections, f"{place}/{key}")
    own.pop("patternProperties", None)  # They only add keys.
    yield place, own | {"required": set(own.get("required", ()))}


def no_longer_allowed(old_schema, new_schema):
    def allows(new, old):
        return all(k in old and LOOSER.get(k, operator.eq)(new[k], old[k]) for k in new)

    today = {}
    for place, conditions in alternatives(new_schema, new_schema["$defs"]):
        today.setdefault(place, []).append(conditions)
    return {
        place: old
        for place, old in alternatives(old_schema, old_schema["$defs"])
        if not any(allows(new, old) for new in today.get(place, ()))
    }


@pytest.mark.usefixtures("then")
def test_all_that_its_schema_allowed_is_allowed(project):
    old = json.loads((project.folder / "shipped/sweep.schema.json").read_text())
    new = sweep_schema()
    assert no_longer_allowed(old, new) == {}

    sections = new["$defs"]
    del sections["Search"]["properties"]["seed"]
    sections["Search"]["properties"]["strategy"]["enum"].remove("grid")
    sections["Workload"]["required"] = ["name"]
    sections["Server"]["allOf"][1]["then"]["properties"]["max_concurrency"]["maximum"] = 8
    assert no_longer_allowed(old, new).keys() == {
        "/search/seed",
        "/search/strategy",
        "/workloads/[]",
        "/promote/servers/[](grps)/max_concurrency",
    }


def retyped(old, new):
    """Whether a place in the JSON is gone, or has other types. What was unknown may be known."""
    if new is None:
        return True
    old, new = set(old) - {"NoneType"}, set(new) - {"NoneType"}
    allowed = old | {"int"} if "float" in old else old
    return bool(old) and not (new and new <= allowed)


@pytest.mark.slow
def test_its_json_has_the_same_keys_types_and_exit_statuses(then, project):
    old, new = then("outputs"), released.output_types(project)
    assert [line for line in old if old[line]["status"] != new[line]["status"]] == []
    assert not [
        f"{line}: {place} was {types}, and is {new[line]['types'].get(place, 'absent')}"
        for line in old
        for place, types in old[line]["types"].items()
        if retyped(types, new[line]["types"].get(place))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("files", ["copied", "today's"])
def test_its_dags_params_and_routes_are_there(then, project, files):
    variables = released.airflow_variables(project, project.folder if files == "copied" else ROOT)
    assert lost(then("airflow"), released.observe("airflow", project, **variables)) == []


@pytest.mark.slow
@pytest.mark.usefixtures("then")
def test_its_dag_files_run(project, monkeypatch):
    variables = released.airflow_variables(project, project.folder)
    for name, value in (variables | {"ENGINESWEEP_CONFIGS": str(project.folder)}).items():
        monkeypatch.setenv(name, value)
    (home := project.folder.parent / "airflow").mkdir()
    shutil.copy(embedded.empty_database(), home / "airflow.db")
    (project.folder / "sweeps").mkdir()
    project.file = project.folder / "sweeps/chat.yaml"
    project.write(project.by_speed([1, 2]), promote={"mode": "apply"})
    output, errors = project.spawn(sys.executable, "-c", RUN_DAGS).communicate()
    assert output.splitlines()[-1] == "success success success success", output + errors
    (run,) = runs_of(Store(), "chat")
    assert (run.outcome().decision, len(run.trials())) == ("promoted", 1)
