"""What a mapped `trial` task does, and how its name and its state tell the outcome."""

from typing import NoReturn

from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from enginesweep.airflow import job_waiting, launchers, slots, task_display
from enginesweep.report.progress import trial_outcome
from enginesweep.steps.pick import task as pick_task
from enginesweep.steps.trial.task import publish_again, run_trial
from enginesweep.store.runs import Run


def _skip(run: Run, queue: str, slot: int, prefix: str, *, has_launcher: bool) -> NoReturn:
    stop = run.stop(queue)
    why = stop.reason if stop else "nothing is left to try."
    if (old := slots.reused_in(run, queue, slot)) is None:
        task_display.rename(f"{prefix}no trial", why)
        raise AirflowSkipException(f"The search on queue {queue} has ended: {why}")
    outcome = trial_outcome(run.plan, old.trial)
    task_display.rename(prefix + old.trial.label, f"reused, {outcome}")
    if stop and stop.kind == "exhausted" and not has_launcher:  # A new job has no compile cache.
        publish_again(run, old.trial)
    raise AirflowSkipException(
        f"{old.trial.label} is not measured again: its result in run {old.run} still holds "
        f"({outcome.rstrip('.')}). The search on queue {queue} has ended: {why}"
    )


def carry_out(run: Run, queue: str, slot: int, *, names_model: bool, last_try: bool) -> None:
    """Returns only for a trial that is `ok` or `built`. A slot that measures nothing skips."""
    prefix = f"{run.plan.model.id} " if names_model else ""
    launcher = launchers.of_queue(run, queue, slot)
    try:
        if launcher:
            pick = job_waiting.trial(run, launcher, queue, slot, last_try=last_try)
        else:
            pick = pick_task.pick(run, queue, slot, last_try=last_try)
    finally:  # Also for a task that leaves, to look at its job again later.
        if begun := run.pick_of(queue, slot):
            task_display.rename(prefix + run.plan.sweep.label(begun.candidate))
        elif launcher:
            task_display.rename(f"{prefix}waiting for its job")
    if pick is None:
        _skip(run, queue, slot, prefix, has_launcher=bool(launcher))
    # Of a job's trial, only the logging to MLflow is left.
    trial = run_trial(run, pick, last_try=last_try)
    task_display.rename(prefix + trial.label, trial_outcome(run.plan, trial))
    if trial.status in ("failed", "rejected"):
        # Red in the UI, as in MLflow, and not retried: it is a stored result.
        raise AirflowFailException(f"{trial.label}: {trial.status}: {trial.reason}")
