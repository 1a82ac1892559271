"""The trigger form of a sweep's DAG. It can name a model, a revision or a budget, and no more."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Param

from enginesweep.core.errors import BadInput, suggest
from enginesweep.formats.sweep_file import SweepFile

if TYPE_CHECKING:
    from enginesweep.steps.plan.request import Request
    from enginesweep.store.objects import Store
    from enginesweep.store.runs import Run

_RECENT_RUNS = 10
_REPO = r"(\w[\w.-]*/)?\w[\w.-]*"
_REVISION = r"\w[\w./-]*"


def _optional(kind: str, title: str, description: str, **rules: Any) -> Param:
    return Param(None, description, type=["null", kind], title=title, **rules)


def _form() -> dict[str, Param]:
    return {
        "model": _optional(
            "string",
            "Model",
            "A Hub id, in place of the sweep's.",
            pattern=f"^{_REPO}(@{_REVISION})?$",
            maxLength=300,
        ),
        "revision": _optional(
            "string",
            "Revision",
            "A commit, branch or tag.",
            pattern=f"^{_REVISION}$",
            maxLength=200,
        ),
        "max_trials": _optional("integer", "Trials", "At most, in this run.", minimum=1),
        "max_device_hours": _optional(
            "number", "Device-hours", "No trial starts once they are spent.", exclusiveMinimum=0
        ),
        "max_usd": _optional(
            "number", "US dollars", "No trial starts once they are spent.", exclusiveMinimum=0
        ),
        "run": _optional(
            "string",
            "Run to resume",
            "An unfinished run's id: Airflow's, or enginesweep's, such as 20260101-020000-3fa2c1.",
            maxLength=250,
        ),
    }


def add_form(dag: DAG) -> None:
    """Adds the trigger form. Call it after the tasks, which would each copy it four times."""
    dag.params.update(_form())


def own_keys(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the form's values. Airflow lets other keys through, so they are refused here."""
    if unknown := sorted(params.keys() - _form().keys()):  # A misspelt budget would be no budget.
        raise BadInput(
            f"The trigger has the unknown key '{unknown[0]}'. {suggest(unknown[0], _form())}"
        )
    return dict(params)


def request(file: SweepFile, params: Mapping[str, Any], dag_run_id: str = "") -> "Request":
    """Returns the request for the file's sweep, with the trigger's model and budget."""
    from enginesweep.steps.plan.request import Request
    from enginesweep.steps.upkeep import poll_releases

    model = params.get("model")
    if revision := params.get("revision"):
        if model and "@" in model:
            raise BadInput(
                f"The trigger names two revisions: '{model}' and '{revision}'. Keep one."
            )
        model = f"{model or file.sweep.model.partition('@')[0]}@{revision}"
    budget = {name: params[name] for name in ("max_device_hours", "max_usd") if params.get(name)}
    search = file.sweep.search.model_copy(update=budget)
    file = replace(file, sweep=file.sweep.model_copy(update={"search": search}))
    file = poll_releases.for_repo(file, model, dag_run_id)
    request = Request.of_file(file, model, params.get("max_trials"), "scheduler")
    return replace(request, budget_of_trigger=tuple(budget))


def run_to_resume(store: "Store", sweep: str, wanted: str) -> "Run":
    """Returns the run with this id, or the one that the DAG run with this id began."""
    from enginesweep.steps.plan.task import is_run_of
    from enginesweep.store.runs import Run, newest_first, run_ids

    wanted = wanted.strip()
    for name in reversed(run_ids(store, sweep)):
        if (name == wanted or is_run_of(name, wanted)) and (
            run := Run(store, sweep, name)
        ).exists():
            return run
    recent = itertools.islice(newest_first(store, sweep), _RECENT_RUNS)
    unfinished = ", ".join(run.id for run in recent if not run.outcome())
    remedy = (
        f"These are unfinished: {unfinished}." if unfinished else "No recent one is unfinished."
    )
    raise BadInput(f"{sweep} has no run '{wanted}' to resume. {remedy}")
