"""Airflow's simple auth manager, with rights for single DAGs as other auth managers have them."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class GuestAuthManager(SimpleAuthManager):
    """The user `guest` may read only `sweep_watched`. As with FAB, that counts as "some DAG"."""

    def is_authorized_dag(self, *, user, details=None, **request):
        if user.username == "guest" and details and details.id not in (None, "sweep_watched"):
            return False
        return super().is_authorized_dag(user=user, details=details, **request)
