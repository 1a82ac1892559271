"""The command that checks a worker. It returns its exit status."""

import os
from collections.abc import Sequence
from pathlib import Path

from enginesweep.cli import terminal
from enginesweep.core.errors import BadInput
from enginesweep.formats import sweep_file
from enginesweep.host import settings
from enginesweep.host.files import write_atomically
from enginesweep.report import doctor as report
from enginesweep.report import doctor_file
from enginesweep.steps.doctor import diagnose

_REPORT_FILE = "enginesweep-doctor.json"


def _report_path(written: str) -> Path:
    """Returns the report's path, checked early so that minutes of trials are not lost."""
    path = settings.absolute(written, "--report")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise BadInput(f"Cannot write {path}. Name a file in a writable folder with --report.")
    return path


def doctor(
    files: Sequence[str],
    queue: str | None,
    *,
    as_json: bool,
    deep: bool,
    model: str | None,
    report_file: str | None,
) -> int:
    with terminal.command(as_json=as_json, results="checks"), terminal.progress():
        if model and not deep:
            raise BadInput("--model names the model of --deep's trials. Add --deep.")
        path = _report_path(report_file or _REPORT_FILE) if deep or report_file else None
        sweeps = [one for file in files for one in sweep_file.load_all(sweep_file.locate(file))]
        diagnosis = diagnose(sweeps, queue, deep=deep, model=model)
        if path:
            write_atomically(path, doctor_file.text(diagnosis).encode())
    if as_json:
        terminal.print_json(report.as_json(diagnosis) | {"report": path and str(path)})
    else:
        report.show(diagnosis, terminal.console())
        if path:
            terminal.console().print(f"For a bug report, attach {path}")
    return 1 if diagnosis.count("failed") else 0
