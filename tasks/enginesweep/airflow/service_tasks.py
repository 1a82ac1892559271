"""The tasks of the DAGs that watch the Hub and tidy the store."""

import logging
from typing import Any

from airflow.sdk import get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from enginesweep.airflow.discovery import all_sweeps, dag_id, find_sweeps
from enginesweep.airflow.tasks import open_store, step
from enginesweep.core.notification import Notice
from enginesweep.host import settings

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
    from enginesweep.steps.upkeep.prune import prune_store

    with step():
        done = prune_store(open_store(), settings.quota_bytes())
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
