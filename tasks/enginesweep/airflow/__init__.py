"""The Airflow side. With `dags/`, the only importer of Airflow.

`sweep_task_group` is public. It is imported on first use, since the commands need this package's
other modules and must not load Airflow.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["sweep_task_group"]

if TYPE_CHECKING:
    from enginesweep.airflow.task_group import sweep_task_group
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        from enginesweep.airflow import task_group

        return getattr(task_group, name)
