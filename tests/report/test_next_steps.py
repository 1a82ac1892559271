"""The steps that the terminal suggests after a run."""

import io

from rich.console import Console

from enginesweep.report import results
from support.written_nights import night

DOCTOR = "run 'enginesweep doctor' there"


def shown(run):
    terminal = Console(file=io.StringIO(), width=999)
    results.show_next_steps([results.Results(run, run.outcome(), None)], terminal)
    return terminal.file.getvalue()


def test_a_run_whose_trials_all_failed_suggests_the_doctor(project):
    run = project.write(project.space("--no-such-flag")).sweep()
    assert [trial.status for trial in run.trials()] == ["failed"]
    assert DOCTOR in shown(run)


def test_a_run_with_a_result_does_not(project):
    assert DOCTOR not in shown(night(project, {"a": 100, "b": 200}))
