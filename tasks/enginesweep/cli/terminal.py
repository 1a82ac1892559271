"""What all commands share: the console, progress on stderr, and exit statuses for errors."""

import logging
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer
from pydantic_core import to_json
from rich.console import Console, ConsoleOptions, RenderableType
from rich.live import Live
from rich.segment import Segment
from rich.text import Text

from enginesweep.cli.live_line import REFRESHES_PER_S, LiveLine
from enginesweep.core.errors import BadInput, EnginesweepError, Interrupted
from enginesweep.host.secrets import redact

if TYPE_CHECKING:
    from enginesweep.steps.estimate.time_left import Countdown
    from enginesweep.store.runs import Run

log = logging.getLogger(__name__)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _PlainConsole(Console):
    """Prints no secret, and no control character from a file or a log for a terminal to obey."""

    def _printable(self, text: str) -> str:
        return _CONTROL.sub("?", text).encode(self.encoding, "replace").decode(self.encoding)

    def render_str(self, text: str, **options: Any) -> Text:
        # Before a table wraps it, which could split a secret.
        return super().render_str(self._printable(redact(text)), **options)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield (
                segment if segment.control else segment._replace(text=self._printable(segment.text))
            )


def console(*, stderr: bool = False) -> Console:
    # Labels and reasons come from files and logs, so nothing in them may be taken for markup.
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if on_terminal or "COLUMNS" in os.environ else 120
    return _PlainConsole(
        stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width
    )


def print_json(document: dict[str, Any]) -> None:
    print(to_json(document, indent=1, ensure_ascii=True, inf_nan_mode="null").decode())


def _interrupt(signal_number: int, _frame: object) -> None:
    # A second Ctrl-C must not cut short the clean-up after the first.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise Interrupted(signal_number)


class Progress(logging.Handler):
    """Prints the log to stderr. On a terminal, DEBUG records name the step in a live line."""

    def __init__(self) -> None:
        super().__init__()
        self.console, self._line = console(stderr=True), LiveLine()
        self.live = Live(
            self._line, console=self.console, refresh_per_second=REFRESHES_PER_S, transient=True
        )
        self._warned: set[str] = set()
        self._countdown: Countdown | None = None

    def count_down(self, runs: "Sequence[Run]") -> None:
        """Shows the time left, unless a run has jobs: nothing predicts how long those wait."""
        has_jobs = any(space.launcher for run in runs for space in run.plan.sweep.spaces)
        if self.console.is_interactive and not has_jobs:
            from enginesweep.steps.estimate.time_left import Countdown
            from enginesweep.steps.plan.preview import likely_run_of

            self._countdown = Countdown(runs, likely_run_of)

    def _predict(self) -> None:
        try:
            if self._countdown and (left := self._countdown.update()):
                self._line.expect(left)
        except Exception:  # A prediction is not worth a run.
            self._line.expect(None)
            log.debug("Cannot tell the time left", exc_info=True)

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.exc_info or message in self._warned:
            return
        if record.levelno >= logging.WARNING:
            self._warned.add(message)
            self.console.print(f"Warning: {message}", style="yellow")
            return
        # Also for INFO, which announces a download or a wait, or else ends the step before it.
        self._line.begin(message)
        if record.levelno == logging.DEBUG and self.console.is_interactive:
            self.live.start(refresh=True)
            self._predict()
        else:
            self.console.print(message)


@contextmanager
def progress() -> Iterator[Progress]:
    """Shows the package's log on stderr while the block runs."""
    handler, ours = Progress(), logging.getLogger("enginesweep")
    ours.setLevel(logging.DEBUG)
    ours.propagate = False
    ours.addHandler(handler)
    try:
        yield handler
    finally:
        handler.live.stop()
        ours.removeHandler(handler)


@contextmanager
def command(*, as_json: bool, results: str = "sweeps") -> Iterator[None]:
    """Turns our errors and a signal into a message and an exit status, with no traceback.

    `results` is the key of the list that the command's JSON always has.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    try:
        yield
    except (EnginesweepError, OSError, Interrupted) as error:
        message = redact(" ".join([str(error), *getattr(error, "__notes__", [])]))
        status = 2 if isinstance(error, BadInput) else 1
        if isinstance(error, Interrupted):
            status = error.exit_status
        console(stderr=True).print(message if status > 2 else f"Error: {message}", style="red")
        if as_json:
            print_json({results: [], "error": message})
        raise typer.Exit(status) from None
