"""The trigger form's run id and budgets, and which files beside a sweep are its errors."""

import json
from datetime import UTC, datetime

import pytest

from enginesweep.airflow import discovery, task_display, trigger
from enginesweep.core.errors import BadInput
from enginesweep.formats import sweep_file
from enginesweep.steps.plan import task as plan_task
from enginesweep.store.objects import Store

OF_AIRFLOW = "manual__2026-01-01T02:00:00.123456+00:00"


def start(project, **params):
    request = trigger.request(sweep_file.load(project.file), params)
    return plan_task.start(Store(), request, plan_task.new_run_id(datetime.now(UTC), OF_AIRFLOW))


def test_a_run_is_resumed_by_either_id(project):
    run = start(project.write())
    for wanted in (run.id, OF_AIRFLOW, f" {OF_AIRFLOW}\n"):
        assert trigger.run_to_resume(Store(), "chat", wanted).id == run.id
    for wrong in ("scheduled__2026", f"../runs/{run.id}"):
        with pytest.raises(BadInput, match=f"to resume. These are unfinished: {run.id}"):
            trigger.run_to_resume(Store(), "chat", wrong)


def test_a_budget_is_blamed_on_whoever_gave_it(project):
    with pytest.raises(BadInput, match=r"^The trigger's max_usd: needs a price for every space"):
        start(project.write(), max_usd=5)
    with pytest.raises(BadInput, match=r"chat.yaml:\d+: search.max_usd: needs a price"):
        start(project.write(search={"max_usd": 5}), max_device_hours=1)
    space = project.by_speed(list(range(1, 1100)))
    with pytest.raises(BadInput, match=r"^The trigger's max_trials: of the 1,099 candidates"):
        start(project.write(space), max_trials=2000)

    run = project.run_trials(start(project.write(project.by_speed([1, 2])), max_device_hours=1e-9))
    assert run.stop("cpu").reason.endswith("and the trigger's 'max_device_hours' is 1e-09.")


def test_what_a_sweep_names_is_no_broken_sweep(project, monkeypatch):
    (folder := project.folder / "sweeps").mkdir()
    monkeypatch.setenv("ENGINESWEEP_CONFIGS", str(project.folder))
    server = {"kind": "file", "path": "prod/values.yaml", "set": {"tag": "x"}}
    project.write(
        project.space("--config=vllm.yml"), model="./model", promote={"servers": [server]}
    )
    project.file.rename(folder / "chat.yaml")
    files = {"prod/values.yaml": "tag: {{ x }}", "vllm.yml": "model: a", "model/config.json": "{}"}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    discovery.require_no_broken_files()

    (folder / "prod/typo.yaml").write_text("modle: x")
    (folder / "model/half.json").write_text(json.dumps({"spaces": [], "model": "."}))
    with pytest.raises(BadInput) as error:
        discovery.require_no_broken_files()
    blamed = {line.partition(":")[0] for line in str(error.value).splitlines()[1:]}
    assert blamed == {str(folder / "prod/typo.yaml"), str(folder / "model/half.json")}


def test_a_long_name_keeps_its_outcome_and_fits_airflows_column():
    name = task_display.name("x" * 400, "failed:\nits log\0says " + "y" * 400)
    assert (len(name), "...: failed: its log says y" in name) == (250, True)
