"""What trials import, loaded once in a Celery worker so that its forked tasks need not.

Name this module under `include` in `[celery] extra_celery_config`.
"""

import gc

import enginesweep.airflow.trial_task
import enginesweep.airflow.wiring
import enginesweep.steps.promote.task
import enginesweep.steps.upkeep.poll_releases
import enginesweep.tracking.sweeps

enginesweep.tracking.configure_client()  # MLflow starts its telemetry as it is imported.
import mlflow  # noqa: E402, F401

gc.freeze()  # Else each task's first collection would touch, and so copy, all of it.
