"""The commands are as the manual's command-line.md says. They run here, without Airflow."""

import json
import logging
import re
import signal

import pytest
import typer
from typer.testing import CliRunner

from enginesweep import tracking
from enginesweep.airflow import embedded
from enginesweep.cli.main import app
from enginesweep.host.processes import cancel
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.promote import task as promote_task
from enginesweep.store import engines
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run
from support import pages

PAGE = (pages.ROOT / "docs/reference/command-line.md").read_text()
COMMANDS = typer.main.get_command(app).commands


@pytest.fixture
def cli(monkeypatch):
    """A command takes over its process's signals and logging, which here are pytest's."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(cancel, "cancel_on_signals", lambda: None)
    monkeypatch.setattr(tracking, "catch_up", lambda *_: None)
    ours = logging.getLogger("enginesweep")
    monkeypatch.setattr(ours, "propagate", ours.propagate)
    level = ours.level

    def cli(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    yield cli
    ours.setLevel(level)


def documented(name):
    """The keys in each further cell of the table's row that starts with the name."""
    (row,) = re.findall(rf"^\| `{name}` \|(.*)\|$", PAGE, re.MULTILINE)
    return [re.findall(r"`(\w+)`", cell) for cell in row.split("|")]


def test_every_command_and_flag_has_help_that_survives_markup():
    for command in (command for command in COMMANDS.values() if not command.hidden):
        for text in (command.help, *(parameter.help for parameter in command.params)):
            assert text
            assert not re.search(r"\[[a-z@/#]", text), "Rich would take it for a style"


def test_the_json_has_the_documented_keys(cli, project, monkeypatch):
    def run_dag(_file, runs, _log_file):
        run = project.run_trials(Run(Store(), *next(iter(runs.items()))))
        confirm_task.confirm(run)
        promote_task.promote(run)
        return 0

    def first_item(command, *arguments, status=0):
        document = json.loads(cli(command, *arguments, "--json", status=status).stdout)
        (name,), keys, beside = documented(command)
        assert set(beside) <= document.keys()
        assert set(keys) <= document[name][0].keys()
        return document[name][0]

    def first_within(item, name):
        assert set(documented(name)[0]) <= item[name][0].keys()
        return item[name][0]

    monkeypatch.setattr(embedded, "run_dag", run_dag)
    server = {"kind": "file", "path": "live.env", "set": {"TPOT": "{tpot}"}}
    project.write(project.by_speed([1, 2]), promote={"servers": [server]})
    first_within(first_item("plan", project.file), "candidates")
    ran = first_item("run", project.file, "--max-trials", 1)
    first_within(first_within(ran, "trials"), "measurements")
    assert first_item("promote", "chat")["decision"] == "promoted"
    assert first_item("status")["champion"]["options"] == {"tpot": 1}
    first_within(first_item("history", "chat"), "entries")
    first_item("rollback", "chat")
    first_within(first_item("plan", project.file), "excluded")

    engines.find_or_build(Store(), {}, lambda folder: (folder / "engine.bin").touch(), 1)
    first_item("prune", "--quota", "0", status=1)  # The records stay.


@pytest.mark.parametrize(
    ("line", "results"),
    [
        ("plan nope.yaml", "sweeps"),
        ("run nope.yaml", "sweeps"),
        ("prune --quota lots", "removed"),
        ("doctor nope.yaml", "checks"),
    ],
)
def test_bad_input_gives_status_2_and_an_empty_list(cli, line, results):
    result = cli(*line.split(), "--json", status=2)
    document = json.loads(result.stdout)
    assert document == {results: [], "error": document["error"]}
    assert result.stderr == f"Error: {document['error']}\n"
    assert line.split()[-1] in document["error"]


@pytest.mark.parametrize(
    "line", ["run nope.yaml --remote", "plan nope.yaml --model", "prune --quota", "status"]
)
def test_an_empty_value_is_not_taken_for_an_absent_one(cli, line):
    assert "It is empty" in cli(*line.split(), "", status=2).stderr
