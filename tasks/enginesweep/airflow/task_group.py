"""A sweep as a task group in a user's own DAG.

(the sweep's tasks) --> report --> decision
                               --> fail_if_broken
"""

import os
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import TaskGroup, TriggerRule, XComArg, get_current_context, task
from airflow.sdk.definitions._internal.contextmanager import DagContext
from airflow.sdk.exceptions import AirflowFailException
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from enginesweep.airflow import tasks, wiring
from enginesweep.core.errors import BadInput
from enginesweep.core.fields import Name
from enginesweep.formats import sweep_file, sweep_mapping
from enginesweep.formats.document import DataDocument
from enginesweep.formats.sweep_file import SweepFile

_TOO_LONG_FOR_XCOM = ("trials", "reused_trials")


class SweepTaskGroup(TaskGroup):
    """What `sweep_task_group` returns."""

    decision: XComArg
    """The run's item of `enginesweep run --json`, without its lists of trials."""

    def get_leaves(self) -> Generator[Any, None, None]:
        """Yields only the decision, so that what follows the group ignores tasks that skip."""
        yield from (operator for operator, _ in self.decision.iter_references())


def _plan_task(file: SweepFile, takes_model: bool, max_trials: int | None) -> Any:
    """Returns a `plan` task that encloses the sweep. Airflow would show an argument's passwords."""

    @task(multiple_outputs=False)
    def plan(model: Any) -> tasks.Reference:
        from enginesweep.steps.plan import task as plan_task
        from enginesweep.steps.plan.request import Request

        context = get_current_context()
        dag_run, own = context["dag_run"], context["ti"]
        with tasks.planning() as store:
            model = os.fspath(model) if isinstance(model, os.PathLike) else model
            if takes_model and not (isinstance(model, str) and model.strip()):
                raise BadInput(f"model: needs a Hub id or a path, but the task got {model!r:.80}.")
            request = Request.of_file(file, model and model.strip(), max_trials, "scheduler")
            unique = f"{own.dag_id} {own.task_id} {dag_run.run_id}"  # A DAG may sweep twice.
            run_id = plan_task.new_run_id(dag_run.run_after, unique)
            return tasks.start(store, replace(request, is_triggered=False), run_id)

    return plan


@task(task_id="decision", trigger_rule=TriggerRule.ALL_DONE, multiple_outputs=False)
def _decision(reference: tasks.Reference | None) -> dict[str, Any]:
    """Returns the run's JSON. It succeeds for every run that has decided, even with no winner."""
    from enginesweep.report import results

    with tasks.step_of(reference) as run:
        if (outcome := run.outcome()) is None:
            raise AirflowFailException(f"Run {run.id} broke off before its decision.")
        item = results.as_json(results.Results(run, outcome, None))
    own = get_current_context()["ti"]
    notice = own.xcom_pull(tasks.sibling("report"), key="notice") or {"status": "broken"}
    item |= {"status": notice["status"], "url": notice.get("url")}
    short = {key: value for key, value in item.items() if key not in _TOO_LONG_FOR_XCOM}
    return dict(to_jsonable_python(short, inf_nan_mode="null"))


def _load(sweep: sweep_mapping.Source, model: object, name: str | None) -> SweepFile:
    if (dag := DagContext.get_current()) is None:
        raise BadInput("sweep_task_group needs a DAG. Call it inside 'with DAG(...)' or a @dag.")
    files = sweep_mapping.load_source(sweep, Path(dag.fileloc).absolute().parent)
    files = sweep_file.of_model(files, model if isinstance(model, str) else None)
    file = sweep_mapping.only_one(files, "Make a group for each, with its 'model'.")
    if name is None:
        return file
    with DataDocument(Path(), {"name": name}).blaming("name"):
        renamed = file.sweep.model_copy(update={"name": TypeAdapter(Name).validate_python(name)})
    return replace(file, sweep=renamed)


def sweep_task_group(
    sweep: sweep_mapping.Source,
    *,
    model: str | os.PathLike[str] | XComArg | None = None,
    max_trials: int | None = None,
    name: str | None = None,
    group_id: str | None = None,
) -> SweepTaskGroup:
    """Adds a sweep to the DAG that is being defined, whose params it neither reads nor changes.

    `sweep` is a sweep file's path or name, or a mapping with its keys. Relative paths start at the
    DAG file's folder. `model` replaces the sweep's, and may be a task's result or a template.
    `name` replaces the sweep's name, under which its runs and its champion are stored.
    """
    sweep_mapping.check_max_trials(max_trials)
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    file = _load(sweep, model, name)
    group = SweepTaskGroup(
        group_id or file.sweep.name.replace(".", "_"),  # A dot separates a group from its tasks.
        default_args=wiring.DAG_DEFAULTS["default_args"],
        tooltip=f"Finds the best engine for the sweep {file.sweep.name}",
        add_suffix_on_collision=group_id is None,
    )
    with group:
        plan = _plan_task(file, model is not None, max_trials).override(**wiring.patience())
        reported = wiring.add_run(file, run := plan(model), names_model=False)
        decision: Any = _decision(run)
        # Airflow judges a DAG's run by its last tasks, and `decision` would hide a red report.
        reported >> [decision, EmptyOperator(task_id="fail_if_broken")]
    group.decision = decision
    return group
