"""The tasks of the DAGs that watch the Hub, follow up on promotions and tidy the store."""

import logging
from typing import Any

from airflow.sdk import get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from enginesweep.airflow.discovery import all_sweeps, dag_id, find_sweeps
from enginesweep.airflow.tasks import open_store, step
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.notification import Notice
from enginesweep.host import settings
from enginesweep.host.secrets import redact

log = logging.getLogger(__name__)

_MOST_TRIGGERS = 500
"""Below Airflow's limit for mapping. The next poll takes the rest."""


@task
def poll() -> list[dict[str, Any]]:
    """Stores what is new, and returns a trigger for each stored release whose run has not begun."""
    from enginesweep.steps.upkeep.poll_releases import Poll

    with step():
        look = Poll(open_store()).look
        watching = [file for file in find_sweeps("sweeps").sweeps if file.sweep.on_release.is_on]
        return [
            {
                "trigger_dag_id": dag_id(file.sweep.name),
                "trigger_run_id": release.dag_run_id,
                "conf": {"model": release.model, "revision": release.commit},
            }
            for file in watching
            for release in look(file)
        ][:_MOST_TRIGGERS]


@task
def prune() -> None:
    from enginesweep.airflow import notifiers
    from enginesweep.steps.publish import pull_requests
    from enginesweep.steps.upkeep.prune import prune_store
    from enginesweep.store.ledger import all_ledgers

    with step():
        for ledger in all_ledgers(store := open_store()):
            try:
                pull_requests.follow_or_warn(ledger)  # A merge changes which engines are needed.
                notifiers.send_news(ledger, get_current_context())
            except (EnginesweepError, OSError) as error:  # A full disk needs the prune most.
                log.warning("Cannot follow up on %s: %s", ledger.sweep, redact(str(error)))
        done = prune_store(store, settings.quota_bytes())
    log.info("%s", done.summary)
    if done.is_over_quota:
        notifiers.send(Notice("broken", "housekeeping", done.summary), get_current_context())
        raise AirflowFailException(done.summary)


@task
def find_missed_nights() -> None:
    """Notifies of scheduled runs that never began, since those cannot say so themselves."""
    from enginesweep.airflow import notifiers
    from enginesweep.steps.upkeep import missed_runs

    with step():
        store = open_store()
        sweeps = [file.sweep for file in all_sweeps()]
        notices = [
            Notice("broken", sweep.name, f"Its run was due at {due:%F %R} UTC, and has not begun.")
            for sweep in sweeps
            if sweep.schedule and (due := missed_runs.missed_run(store, sweep.name, sweep.schedule))
        ]
    for notice in notices:
        notifiers.send(notice, get_current_context())
    if notices:
        raise AirflowFailException(" ".join(notice.text for notice in notices))


@task
def follow_up(queue_name: str, all_queues: list[str]) -> None:
    """Takes one look at the pull requests and the watches of the sweeps that promote on a queue.

    `cpu` also takes those whose queue no sweep file names any more.
    """
    from enginesweep.airflow import notifiers
    from enginesweep.steps.promote import follow_up as follow_up_step
    from enginesweep.store.ledger import all_ledgers

    trouble = []
    with step():
        for ledger in all_ledgers(open_store()):
            try:
                queue = follow_up_step.queue_of(ledger)
                if queue and queue_name == (queue if queue in all_queues else "cpu"):
                    trouble += [f"{ledger.sweep}: {t}" for t in follow_up_step.follow_up(ledger)]
                    notifiers.send_news(ledger, get_current_context())
            except Exception as error:  # One sweep must not cost the others their watch.
                log.exception("Cannot follow up on %s", ledger.sweep)
                trouble.append(f"{ledger.sweep}: {redact(str(error))}")
    if trouble:
        raise AirflowFailException(" ".join(trouble))
