"""Which sweeps a user of Airflow may see: those whose DAGs they may read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.models.dag import DagModel, DagTag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import and_, or_, select
from sqlalchemy.orm import Session

from enginesweep.airflow import discovery

_DAG_PREFIX = discovery.dag_id("")

IS_PLAN_RESULT = and_(
    XComModel.key == "return_value",
    or_(XComModel.task_id == "plan", XComModel.task_id.endswith(".plan")),
)
"""Selects the XComs in which `plan` tasks, also those of task groups, name their run."""


@dataclass(frozen=True)
class Access:
    dags: dict[str, set[str]]
    """For each sweep that the user may see, its DAGs that they may read."""
    never_run: list[str]
    """The sweeps of readable DAGs that the store does not have."""


def _planned_by(session: Session, sweeps: Collection[str]) -> dict[str, set[str]]:
    """Returns the DAGs that have planned each sweep, for those without a DAG of their own."""
    name = XComModel.value["sweep"].as_string()
    query = select(name, XComModel.dag_id).where(IS_PLAN_RESULT)
    found: dict[str, set[str]] = {}
    for sweep, dag_id in session.execute(query.distinct()) if sweeps else ():
        if sweep in sweeps:
            found.setdefault(sweep, set()).add(dag_id)
    return found


def of(user: BaseUser, sweeps: Sequence[str]) -> Access:
    """Returns what the user may see. A sweep without any DAG needs the right to read all DAGs."""
    manager = get_auth_manager()
    readable = manager.get_authorized_dag_ids(user=user)
    with create_session() as session:
        rows = session.execute(select(DagModel.dag_id, DagModel.is_stale))
        is_stale = {row.dag_id: row.is_stale for row in rows}
        dags = {sweep: {discovery.dag_id(sweep)} & is_stale.keys() for sweep in sweeps}
        reads_all = readable >= is_stale.keys() and manager.is_authorized_dag(
            method="GET", user=user
        )
        if not reads_all:
            dags |= _planned_by(session, {sweep for sweep in sweeps if not dags[sweep]})
        ours = select(DagTag.dag_id).where(
            DagTag.name == "enginesweep", DagTag.dag_id.in_(readable)
        )
        named = {d for d in session.scalars(ours) if d.startswith(_DAG_PREFIX) and not is_stale[d]}
    return Access(
        {sweep: own & readable for sweep, own in dags.items() if reads_all or own & readable},
        sorted({dag_id.removeprefix(_DAG_PREFIX) for dag_id in named} - set(sweeps)),
    )


def may_read_runs(user: BaseUser, sweep: str) -> bool:
    """Tells whether the user may see the sweep, and also the runs of one of its DAGs."""
    if (dags := of(user, [sweep]).dags.get(sweep)) is None:
        return False
    each = [DagDetails(id=one, team_name=DagModel.get_team_name(one)) for one in dags]
    return any(
        get_auth_manager().is_authorized_dag(
            method="GET", access_entity=DagAccessEntity.RUN, details=details, user=user
        )
        for details in each or [DagDetails()]
    )
