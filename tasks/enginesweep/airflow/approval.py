"""The tasks that hand a proposal to the `promotions` DAG, and those of that DAG.

A run that waited for a person would keep the next night's run from starting.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Context, get_current_context, task
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowRuntimeError,
    AirflowSkipException,
)

from enginesweep.airflow import tasks, withdrawal
from enginesweep.airflow.discovery import local_runs
from enginesweep.core.errors import EnginesweepError, PromotionError
from enginesweep.core.notification import Notice
from enginesweep.host.secrets import redact

if TYPE_CHECKING:
    from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

DAG_ID = withdrawal.DAG_ID


def _run(reference: Any) -> "Run":
    from enginesweep.store.runs import Run

    run = Run(tasks.open_store(), reference["sweep"], reference["run"])
    if not run.exists():
        raise AirflowFailException(f"The store has no run {run.id} of '{run.sweep}'.")
    return run


def _open_proposal(reference: Any) -> "Run":
    from enginesweep.steps.promote import task as promote_task

    if void := promote_task.why_void(run := _run(reference)):
        raise AirflowSkipException(void)
    return run


def _has_dag(context: Context) -> bool:
    try:
        context["ti"].get_dag(DAG_ID)
    except AirflowRuntimeError as error:
        if (error.error.detail or {}).get("status_code") == 404:
            return False
        raise
    return True


class HandOver(TriggerDagRunOperator):
    """Starts the `promotions` DAG if the run has ended in a proposal, and does not wait for it."""

    template_fields: Sequence[str] = (*TriggerDagRunOperator.template_fields, "reference")

    def __init__(self, *, reference: Any, **kwargs: Any) -> None:
        super().__init__(
            trigger_dag_id=DAG_ID, logical_date=None, skip_when_already_exists=True, **kwargs
        )
        self.reference = reference

    def execute(self, context: Context) -> None:
        if local_runs():
            raise AirflowSkipException("A local run asks at the terminal.")
        if "run" not in (self.reference or {}):
            raise AirflowSkipException("The sweep did not run.")
        run = _open_proposal(self.reference)
        if (mode := run.plan.sweep.promote.mode) in ("propose", "pull_request"):
            raise AirflowSkipException(f"The mode is '{mode}'.")
        if not _has_dag(context):  # As in an Airflow that has only its user's own DAGs.
            raise AirflowSkipException(
                f"There is no DAG '{DAG_ID}' to ask in. 'enginesweep promote {run.sweep}' applies "
                "the proposal."
            )
        self.conf = {"sweep": run.sweep, "run": run.id}
        self.trigger_run_id = withdrawal.dag_run_id(run)
        super().execute(context)


class Approval(ApprovalOperator):
    """Shows a proposal under Required Actions. Its words and its time-out come from the store."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(subject="A proposal", defaults=self.REJECT, **kwargs)

    def execute(self, context: Context) -> None:
        from enginesweep.steps.promote import approval_request

        try:
            run, own = _open_proposal(context["params"]), context["ti"]
        except AirflowSkipException:
            withdrawal.skip(withdrawal.WITHDRAW)
            raise
        # Without the host, by which a worker may know Airflow and a browser does not.
        page = urlsplit(tasks.page_of(own.dag_id, own.run_id, fallback="/") or "").path
        self.subject, self.body = approval_request.question(run, f"{page}/plugin/engine-report")
        self.response_timeout = timedelta(hours=run.plan.sweep.promote.approval_timeout_hours)
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        from enginesweep.steps.promote import task as promote_task

        if event.get("timedout"):
            log.warning("Nobody answered. 'enginesweep promote' can still apply the proposal.")
        elif event.get("chosen_options") == [self.REJECT]:
            promote_task.refuse(_run(context["params"]), _who(event))
        withdrawal.skip(withdrawal.WITHDRAW)
        return super().execute_complete(context, event)


@task(task_id=withdrawal.WITHDRAW)
def withdraw_if_void() -> None:
    """Looks at the store while the approval waits, and skips that once its proposal is void.

    Between two looks it holds no worker.
    """
    context = get_current_context()
    dag_run = context["dag_run"]
    state = withdrawal.approval_states([dag_run.run_id]).get(dag_run.run_id)
    if state in ("success", "failed", "skipped"):
        raise AirflowSkipException("The approval no longer waits.")
    if state == withdrawal.WAITING and (why := _why_withdrawn(context["params"])):
        log.warning("Withdrawn. %s", why)
        withdrawal.skip(withdrawal.APPROVAL)
        return
    when = withdrawal.next_look(dag_run.run_after)
    raise AirflowRescheduleException(when)  # type: ignore[no-untyped-call]


def _why_withdrawn(reference: Any) -> str | None:
    from enginesweep.steps.promote import task as promote_task

    try:
        void = promote_task.why_void(run := _run(reference))
        sees_configs = run.plan.sweep.promote.queue == "cpu"
        return void or (promote_task.withdraw_if_edited(run) if sees_configs else None)
    except EnginesweepError as error:  # An outage must not turn an approval's run red.
        log.warning("Cannot tell whether the proposal stands: %s", redact(str(error)))
        return None


def _who(answer: dict[str, Any]) -> str:
    return str((answer.get("responded_by_user") or {}).get("name") or "a user of Airflow")


def apply_id(queue: str) -> str:
    return f"apply_{queue}"


def _notify(reason: str, promoted: "Run | None" = None) -> None:
    from enginesweep.airflow import notifiers

    context = get_current_context()
    params, instance = context["params"], context["ti"]
    notice = Notice(
        status="promoted" if promoted else "broken",
        sweep=params["sweep"],
        reason=reason,
        run=params["run"],
        model=promoted.plan.model.id if promoted else None,
        commit=promoted.plan.model.commit if promoted else None,
        decision="promoted" if promoted else "proposed",
        url=tasks.page_of(instance.dag_id, instance.run_id),
    )
    notifiers.send(notice, context)


@contextmanager
def _failure_notified() -> Iterator[None]:
    """Notifies if the block fails for the last time, since the approver has left the page."""
    try:
        with tasks.step():
            yield
    except Exception as error:
        is_final = isinstance(error, PromotionError | AirflowFailException)
        if is_final or tasks.is_last_try():
            _notify(f"The approved proposal was not applied. {error}")
        if isinstance(error, PromotionError):
            raise AirflowFailException(str(error)) from None
        raise


@task.branch
def route() -> str:
    """Returns the task that applies on the sweep's queue. Queues are fixed as a DAG is parsed."""
    context = get_current_context()
    with _failure_notified():
        queue = _run(context["params"]).plan.sweep.promote.queue
        if apply_id(queue) not in context["task"].downstream_task_ids:
            raise PromotionError(f"No sweep file names the queue {queue} now. Run the sweep again.")
    return apply_id(queue)


@task
def apply(answer: Any) -> str:
    """Applies the approved proposal. It fails for a void one, so that the approver sees that."""
    from enginesweep.steps.promote import task as promote_task
    from enginesweep.steps.publish import task as publish_task
    from enginesweep.store.ledger import Ledger

    with _failure_notified():
        run = _run(get_current_context()["params"])
        champion = Ledger(run.store, run.sweep).champion()
        try:
            if champion and champion.run == run.id:  # An earlier try got this far.
                reason = champion.reason
            else:
                reason = promote_task.apply_proposal(run, _who(answer)).reason
        finally:
            publish_task.update_reports_and_mlflow(Ledger(run.store, run.sweep))
    _notify(reason, promoted=run)
    return reason
