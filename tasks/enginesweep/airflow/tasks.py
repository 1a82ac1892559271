"""The tasks that DAG files wire together. Each is a thin call of a step.

XCom carries only a reference to the run; the store has the rest. The steps are imported inside the
tasks, so that parsing a DAG file stays cheap.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow.sdk import TriggerRule, conf, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from enginesweep.airflow import task_display, trigger, withdrawal
from enginesweep.airflow.discovery import local_runs
from enginesweep.core.errors import BadInput, EnginesweepError
from enginesweep.core.notification import Notice, status_of
from enginesweep.host import settings
from enginesweep.host.processes import cancel
from enginesweep.host.secrets import redact

if TYPE_CHECKING:
    from enginesweep.steps.plan.request import Request
    from enginesweep.store.objects import Store
    from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

Reference = dict[str, str]
_NOT_CHOSEN: Reference = {"skip": "The trigger chose another model."}


@contextmanager
def step() -> Iterator[None]:
    cancel.cancel_on_signals()
    try:
        with task_display.stages_logged():
            yield
    except BadInput as error:
        raise AirflowFailException(redact(str(error))) from None  # A retry cannot help.


def open_store() -> "Store":
    from enginesweep.store.objects import Store

    return Store(wait_s=settings.store_wait_s())


@contextmanager
def step_of(reference: Reference | None) -> Iterator["Run"]:
    from enginesweep.store.runs import Run

    _skip_unless_chosen(reference)
    with step():
        if reference is None:
            raise BadInput(f"The run has no plan. {_why_unplanned()}")
        yield Run(open_store(), reference["sweep"], reference["run"])


def _skip_unless_chosen(reference: Reference | None) -> None:
    if reference == _NOT_CHOSEN:
        raise AirflowSkipException(_NOT_CHOSEN["skip"])
    if reference is None and _state_of_plan() == "skipped":  # By a branch of a user's DAG.
        raise AirflowSkipException("The sweep was skipped.")


def sibling(name: str) -> str:
    """Returns the id of another task of the running task's sweep."""
    own: Any = get_current_context()["task"]
    return str(own.task_group.child_id(name)) if own.task_group else name


def _state_of_plan() -> str | None:
    from enginesweep.airflow.job_waiting import states_of

    return states_of(sibling("plan")).get(sibling("plan"))


def _why_unplanned() -> str:
    if _state_of_plan() == "upstream_failed":
        return "A task before the sweep has failed."
    said = get_current_context()["ti"].xcom_pull(sibling("plan"), key="error")
    return str(said or "See the log of the task 'plan'.")


def is_last_try() -> bool:
    instance = get_current_context()["ti"]
    return instance.try_number > instance.max_tries


@task(multiple_outputs=False)
def plan(file: str, sweep: str, in_own_dag: bool, in_group: bool = False) -> Reference:
    """Pins the model's commit and divides the budget, unless the run already has a plan."""
    from enginesweep.formats import sweep_file
    from enginesweep.steps.plan import task as plan_task
    from enginesweep.store.releases import ReleaseLog
    from enginesweep.store.runs import Run

    context = get_current_context()
    dag_run = context["dag_run"]
    with planning() as store:
        ReleaseLog(store, sweep).note_started(dag_run.run_id)
        if run_id := local_runs().get(sweep):  # `enginesweep run` has planned it.
            return _begun(Run(store, sweep, run_id))
        params = trigger.own_keys(context["params"]) if in_own_dag else {}
        if in_group:  # A model chooses among the DAG's sweeps.
            files = sweep_file.of_model(sweep_file.load_all(Path(file)), params.get("model"))
            if all(one.sweep.name != sweep for one in files):
                return _NOT_CHOSEN
        request = trigger.request(sweep_file.load(Path(file), sweep), params, dag_run.run_id)
        if wanted := params.get("run"):
            return _begun(trigger.run_to_resume(store, request.sweep.name, wanted))
        return start(store, request, plan_task.new_run_id(dag_run.run_after, dag_run.run_id))


def start(store: "Store", request: "Request", run_id: str) -> Reference:
    from enginesweep.steps.plan import task as plan_task

    return _begun(plan_task.start(store, request, run_id))


def _begun(run: "Run") -> Reference:
    from enginesweep import tracking

    if not local_runs():
        log.info("This is run %s of %s.", run.id, run.sweep)
    tracking.log_progress(run)
    return {"sweep": run.sweep, "run": run.id}


@contextmanager
def planning() -> Iterator["Store"]:
    """Yields the store to a `plan` task, and keeps that task's error in XCom for the report."""
    with step():
        try:
            yield open_store()
        except EnginesweepError as error:
            get_current_context()["ti"].xcom_push("error", redact(str(error)))
            raise


@task
def slots(reference: Reference, queue_name: str) -> list[int]:
    with step_of(reference) as run:
        return list(range(run.plan.slots.get(queue_name, 0)))


@task(map_index_template=task_display.NAME_TEMPLATE)
def trial(reference: Reference, queue_name: str, slot: int, in_group: bool) -> None:
    """Picks a candidate, then builds, serves and measures it."""
    from enginesweep.airflow import trial_task

    with step_of(reference) as run:
        trial_task.carry_out(run, queue_name, slot, names_model=in_group, last_try=is_last_try())


@task(trigger_rule=TriggerRule.ALL_DONE)
def select(reference: Reference | None) -> None:
    """Ranks whatever finished. A failed trial never stops a sweep."""
    from enginesweep.steps.confirm import task as confirm_task

    with step_of(reference) as run:
        confirm_task.select(run)


@task
def duels(reference: Reference, queue_name: str) -> list[int]:
    """Returns one item if the leader is confirmed on this queue. No item needs no worker."""
    from enginesweep.steps.confirm import task as confirm_task

    with step_of(reference) as run:
        return [0] if confirm_task.queue_to_confirm(run) == queue_name else []


@task
def confirm(reference: Reference, queue_name: str, duel: int) -> None:
    """Measures the leader and the champion again, in turn, on one worker."""
    from enginesweep.airflow import job_waiting, launchers
    from enginesweep.steps.confirm import task as confirm_task

    with step_of(reference) as run:
        if launcher := launchers.of_queue(run, queue_name):
            job_waiting.confirm(run, launcher, last_try=is_last_try())
        else:
            confirm_task.confirm(run, last_try=is_last_try())


@task
def end_jobs(reference: Reference | None, queue_name: str, of_trials: bool, report_id: str) -> None:
    """Ends the jobs that their tasks have left. As a teardown, it also runs in a stopped run."""
    from enginesweep.airflow import job_waiting, launchers

    if reference is None:
        return
    with step_of(reference) as run:
        if launcher := launchers.of_queue(run, queue_name):
            job_waiting.end_left_jobs(run, launcher, queue_name, of_trials=of_trials)
    # Airflow leaves a stopped run's state to its teardowns, and would call it a success.
    if job_waiting.states_of(report_id).get(report_id) == "skipped":
        raise AirflowFailException("The run was stopped.")


@task(trigger_rule=TriggerRule.ALL_DONE)
def promote(reference: Reference | None) -> None:
    from enginesweep.steps.promote import task as promote_task

    with step_of(reference) as run:
        promote_task.promote(run)


@task(trigger_rule=TriggerRule.ALL_DONE)
def report(reference: Reference | None, sweep: str) -> str:
    """Writes the report, updates MLflow, and notifies. It decides whether the run is green."""
    from enginesweep.airflow import notifiers

    _skip_unless_chosen(reference)
    context = get_current_context()
    instance = context["ti"]
    if reference is None:
        notice = Notice("broken", sweep, f"It could not be planned. {_why_unplanned()}")
    else:
        notice = _conclude(reference)
    notice = replace(notice, url=page_of(instance.dag_id, instance.run_id))
    instance.xcom_push("notice", notice.as_json())  # For `enginesweep run --remote`.
    notifiers.send(notice, context)
    if notice.status == "broken":
        raise AirflowFailException(notice.reason)
    return notice.status


def page_of(dag_id: str, run_id: str, fallback: str | None = None) -> str | None:
    base_url = conf.get("api", "base_url", fallback=None) or fallback
    return f"{base_url.rstrip('/')}/dags/{dag_id}/runs/{quote(run_id)}" if base_url else None


def _conclude(reference: Reference) -> Notice:
    from enginesweep import tracking
    from enginesweep.airflow import notifiers
    from enginesweep.steps.publish import ngc_upload
    from enginesweep.steps.publish import task as publish_task
    from enginesweep.store.ledger import Ledger

    notice = Notice("broken", reference["sweep"], "A task broke off.", reference["run"])
    try:
        with step_of(reference) as run:
            notice = replace(notice, model=run.plan.model.id, commit=run.plan.model.commit)
            if outcome := run.outcome():
                why = outcome.error or outcome.reason
                notice = replace(
                    notice, status=status_of(outcome), decision=outcome.decision, reason=why
                )
                notice = replace(
                    notice, pull_request=outcome.pull_request, regression=outcome.regression
                )
            if errors := [stop.reason for stop in run.stops() if stop.kind == "error"]:
                notice = replace(notice, status="broken", reason=f"{errors[0]} {notice.reason}")
            if outcome and not local_runs():
                withdrawal.withdraw_earlier(run)
            publish_task.publish(run)
            if not outcome:
                tracking.log_stopped(run)
            notifiers.send_news(Ledger(run.store, run.sweep), get_current_context())
            ngc_upload.deliver(run)
    except Exception as error:
        if not (is_last_try() or isinstance(error, AirflowFailException)):
            raise
        log.exception("The report failed")
        reason = redact(f"The report failed: {str(error).rstrip('.')}. {notice.reason}")
        notice = replace(notice, status="broken", reason=reason)
    return notice
