"""The command that checks a worker. It returns its exit status."""

from collections.abc import Sequence

from enginesweep.cli import terminal
from enginesweep.formats import sweep_file
from enginesweep.report import doctor as report
from enginesweep.steps.doctor import diagnose


def doctor(files: Sequence[str], queue: str | None, *, as_json: bool) -> int:
    with terminal.command(as_json=as_json, results="checks"), terminal.progress():
        sweeps = [one for file in files for one in sweep_file.load_all(sweep_file.locate(file))]
        diagnosis = diagnose(sweeps, queue)
    if as_json:
        terminal.print_json(report.as_json(diagnosis))
    else:
        report.show(diagnosis, terminal.console())
    return 1 if diagnosis.count("failed") else 0
