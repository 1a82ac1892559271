"""What Airflow's UI shows of a task while it runs: its log, and a trial's name."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import comms, task_runner

from enginesweep.airflow.discovery import local_runs
from enginesweep.host.secrets import redact

NAME_TEMPLATE = "{{ candidate | default('choosing a candidate') }}"
_LONGEST_NAME = 250  # Airflow's column.
_LONGEST_OUTCOME = 90


class _StagesAsInfo(logging.Handler):
    """Passes our DEBUG records on as INFO, where Airflow's log begins. They name the stages."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.INFO:
            if record.exc_info:  # Those are for developers, and may quote a secret.
                return
            record.msg, record.args = redact(record.getMessage()), None
            record.levelno, record.levelname = logging.INFO, "INFO"
        logging.getLogger().handle(record)


@contextmanager
def stages_logged() -> Iterator[None]:
    """Puts the stages that a terminal shows as a spinner into the task's log."""
    ours, handler = logging.getLogger("enginesweep"), _StagesAsInfo()
    if local_runs() or not ours.propagate or ours.isEnabledFor(logging.DEBUG):
        yield
        return
    level, ours.propagate = ours.level, False
    ours.setLevel(logging.DEBUG)
    ours.addHandler(handler)
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(level)
        ours.propagate = True


def _cut(text: str, length: int) -> str:
    line = " ".join(redact(text).replace("\0", " ").split())
    return line if len(line) <= length else f"{line[: length - 3]}..."


def name(label: str, outcome: str = "") -> str:
    """Returns a trial task's name. A long label gives way to the outcome."""
    ending = f": {_cut(outcome, _LONGEST_OUTCOME)}" if outcome else ""
    return _cut(label, _LONGEST_NAME - len(ending)) + ending


def rename(label: str, outcome: str = "") -> None:
    """Names the running task at once. Airflow renders the template only before and after it."""
    text = cast(dict[str, Any], get_current_context())["candidate"] = name(label, outcome)
    if not outcome:
        with suppress(AirflowRuntimeError):  # A name is not worth a trial.
            task_runner.SUPERVISOR_COMMS.send(comms.SetRenderedMapIndex(rendered_map_index=text))
