"""The Job that the Kubernetes launcher would create, without a cluster or Airflow."""

from types import SimpleNamespace

from enginesweep.airflow import launchers


def job_of(run, queue=None, slot=0):
    created, queue = [], queue or run.plan.sweep.queues[0]
    launcher = launchers.of_queue(run, queue, slot)
    vars(launcher)["_cluster"] = SimpleNamespace(
        default_namespace="default",
        job=lambda *_: None,
        create_job=lambda _, job: created.append(job),
    )
    launcher.find_or_submit(f"{run.sweep}-{queue}-{slot}", ["enginesweep", "job"])
    return created[0]
