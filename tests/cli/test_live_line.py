"""A terminal shows the step under way and the time left, and any other stream only lines."""

import contextlib
import io
import json
import logging
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from enginesweep import tracking
from enginesweep.airflow import embedded
from enginesweep.cli import commands, terminal
from enginesweep.cli.live_line import LiveLine
from enginesweep.core import device_time
from enginesweep.steps.confirm import task as confirm_task
from enginesweep.steps.estimate.time_left import Countdown, TimeLeft
from enginesweep.steps.promote import task as promote_task
from enginesweep.store.objects import Store
from enginesweep.store.runs import Run, newest_first

HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE = "\x1b[?25l", "\x1b[?25h", "\x1b[2K"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _plain_settings(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    ours = logging.getLogger("enginesweep")
    level, propagates = ours.level, ours.propagate
    yield
    ours.setLevel(level)
    ours.propagate = propagates


def drawn(step, left, after_s):
    """Returns the lines, without the spinner and the bar, so long after both began."""
    times = [0]
    line = LiveLine(lambda: times[-1])
    line.begin(step)
    line.expect(left)
    times.append(after_s)
    console = terminal.console()
    console.file = io.StringIO()
    console.print(line, soft_wrap=False)
    return [re.sub(r"^\D*", "", row).rstrip() for row in console.file.getvalue().splitlines()]


@pytest.mark.parametrize(
    ("left", "after_s", "said"),
    [
        (TimeLeft(60, 120), 0, "00:00 so far, about 3 min left"),
        (TimeLeft(60, 20), 42, "00:42 so far, about 40 s left"),
        (TimeLeft(60, 0), 59.5, "00:59 so far, about 10 s left"),
        (TimeLeft(9000, 0), 3601, "1:00:01 so far, about 90 min left"),
        (TimeLeft(9000, 0, is_guess=True), 1, "00:01 so far, about 2.5 h left (a rough guess)"),
        (TimeLeft(60, 30), 500, "08:20 so far, about 30 s left after this trial"),
        (TimeLeft(60, 30, current="round"), 60, "01:00 so far, about 30 s left after this round"),
        (TimeLeft(60, 0), 61, "01:01 so far"),
        (TimeLeft(0, 0), 0, "00:00 so far"),
    ],
)
def test_the_time_left_counts_down_and_an_overdue_step_gets_no_figure(left, after_s, said):
    assert drawn("measuring", left, after_s)[1] == said


def test_a_step_is_one_line_with_no_secret_and_no_escape(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token := "hf_planted0123456789abcdefghij")
    (row,) = drawn(f"a\n\x1b[2J {token} " + "long " * 40, None, 75)
    assert row.startswith("01:15 a ?[2J *** long long")
    assert len(row) <= 80


@pytest.fixture
def run_command(project, monkeypatch):
    """Runs the command with the DAG's steps in this process, and returns both streams' text."""

    def run_dag(_file, runs, _log_file):
        run = project.run_trials(Run(Store(), "chat", runs["chat"]))
        confirm_task.confirm(run)
        promote_task.promote(run)
        return 0

    def run_command(stdout, stderr, *, as_json=False):
        with monkeypatch.context() as patch:
            patch.setattr(embedded, "run_dag", run_dag)
            patch.setattr(tracking, "log_progress", lambda *_: None)
            patch.setattr(signal, "signal", lambda *_: None)
            patch.setattr(os, "environ", dict(os.environ))
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "stderr", stderr)
            assert commands.run(str(project.file), None, None, as_json=as_json) == 0
        return stdout.getvalue(), stderr.getvalue()

    return run_command


def test_a_run_corrects_its_time_left_and_ends_with_the_gain(project, run_command, monkeypatch):
    predictions, expect = [], LiveLine.expect
    monkeypatch.setattr(
        LiveLine, "expect", lambda line, left: (predictions.append(left), expect(line, left))
    )
    project.write(project.by_speed([1, 12], baseline={"tpot": 12}), workload={"requests": 2})
    planned_s = project.preview().estimate.cost().expected.device_hours * 3600
    stdout, stderr = run_command(Terminal(), Terminal())

    _, first, second, *rounds = predictions
    assert [(one.current, one.is_guess) for one in (first, second, *rounds[:2])] == [
        ("trial", True),
        ("trial", True),
        ("round", False),
        ("round", False),
    ]
    assert first.current_s + first.later_s == pytest.approx(planned_s)
    run = next(newest_first(Store(), "chat"))
    took = [device_time.activities(trial) for trial in run.trials()]
    serving_s = sum(one["starts"] + one["measuring"] for one in took)
    preparing_s = 2 * min(one["other"] for one in took)
    assert rounds[0].current_s == pytest.approx(serving_s + preparing_s, rel=0.01)
    assert rounds[0].later_s == pytest.approx(rounds[0].current_s)
    assert rounds[1].current_s > rounds[1].later_s == 0
    assert "so far" in stderr
    assert stderr.rindex(SHOW_CURSOR) > stderr.rindex(HIDE_CURSOR)
    decision, scores = re.sub(r"\x1b\[[\d;]*m", "", stdout).splitlines()[-2:]
    gain = f"a confirmed gain of {run.outcome().gain:+.1%} over the baseline"
    assert decision == f"Proposed for chat: tpot=1, with {gain}."
    said = re.fullmatch(r"In this run's rounds: (\S+) tokens/s, against (\S+) for tpot=12.", scores)
    ours, theirs = (float(score.replace(",", "")) for score in said.groups())
    assert ours / theirs == pytest.approx(1 + run.outcome().gain, rel=0.02)


def test_without_a_terminal_there_are_only_lines(project, run_command, monkeypatch):
    monkeypatch.setattr(Countdown, "__init__", None)
    project.write(workload={"requests": 2})
    stdout, stderr = run_command(io.StringIO(), io.StringIO())
    assert "[1/1] command: starting the server" in stderr.splitlines()
    assert not re.search(r"[\x1b\r]|so far", stdout + stderr)


def test_json_stays_whole_and_a_failed_prediction_costs_no_run(project, run_command, monkeypatch):
    monkeypatch.setattr(Countdown, "update", lambda _: 1 / 0)
    project.write(workload={"requests": 2})
    stdout, stderr = run_command(Terminal(), Terminal(), as_json=True)
    assert json.loads(stdout)["sweeps"][0]["decision"] == "proposed"
    assert "Starting the DAG" in stderr
    assert "so far" not in stderr


def test_ctrl_c_erases_the_line_and_shows_the_cursor():
    code = (
        "import logging, time, typer\n"
        "from enginesweep.cli import terminal\n"
        "def main():\n"
        "    with terminal.command(as_json=False), terminal.progress():\n"
        "        logging.getLogger('enginesweep').debug('measuring')\n"
        "        logging.getLogger('enginesweep').info('Downloading weights')\n"
        "        while True: time.sleep(0.05)\n"
        "typer.run(main)"
    )
    screen, own = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", code], stderr=own) as process:
        os.close(own)
        shown = b""
        try:
            while shown.count(b"Downloading weights") < 2:  # As a line, and as the live one.
                shown += os.read(screen, 4096)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    with contextlib.suppress(OSError):  # How a pseudo-terminal ends.
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    _, after = shown.decode().split(SHOW_CURSOR)
    assert HIDE_CURSOR not in after
    assert "Stopped." in after.rpartition(ERASE_LINE)[2]
    assert ERASE_LINE in after
