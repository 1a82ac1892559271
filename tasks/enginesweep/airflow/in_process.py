"""The child process of `embedded.run_dag`: `python -m ...in_process DAG_FILE PROGRESS_FD`."""

import contextlib
import gc
import json
import logging
import os
import runpy
import sys
import threading

from enginesweep.airflow.discovery import local_runs
from enginesweep.host import settings
from enginesweep.host.processes import cancel


class _ToSupervisor(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor

    def emit(self, record: logging.LogRecord) -> None:
        if not record.exc_info:
            with contextlib.suppress(BrokenPipeError):
                line = json.dumps([record.levelno, _owner() + record.getMessage()]) + "\n"
                os.write(self._descriptor, line.encode())


def _owner() -> str:
    """Returns a log line's prefix, which in a DAG of several models names the task's model."""
    from airflow.sdk import get_current_context

    with contextlib.suppress(RuntimeError):  # Between tasks, or in another thread.
        group = get_current_context()["task"].task_group
        if group and group.group_id and len(local_runs()) > 1:
            return f"{group.label}: "
    return ""


def _cancel_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    cancel.cancel(143)


def main(dag_file: str, progress_descriptor: int) -> None:
    # Loading Airflow makes millions of objects that stay. The default scans them over and over.
    gc.set_threshold(100_000)
    cancel.cancel_on_signals()
    threading.Thread(target=_cancel_when_input_closes, daemon=True).start()

    (dag,) = runpy.run_path(str(settings.bundled("dags") / dag_file))["dags"]
    # After Airflow's import, which sets up logging anew.
    ours = logging.getLogger("enginesweep")
    ours.setLevel(logging.DEBUG)
    ours.addHandler(_ToSupervisor(progress_descriptor))

    dag_run = dag.test()
    for instance in dag_run.get_task_instances():
        name = "" if instance.map_index < 0 else f" [{instance.rendered_map_index}]"
        print(f"task {instance.task_id}{name}: {instance.state}")
    print(f"DAG {dag.dag_id}: {dag_run.state}")
    os._exit(0 if dag_run.state == "success" else 1)  # Unloading Airflow would take a second more.


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
