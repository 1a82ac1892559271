"""Progress on stderr, and errors and signals as exit statuses."""

import logging
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from pydantic_core import to_json
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from enginesweep.core.errors import BadInput, EnginesweepError, Interrupted
from enginesweep.host.secrets import redact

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


class _Progress(logging.Handler):
    """DEBUG records say what is going on now. On a terminal they are a spinner, else lines."""

    def __init__(self) -> None:
        super().__init__()
        self.console = console(stderr=True)
        self.status = self.console.status("", refresh_per_second=4)
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.exc_info or message in self.warned:
            return
        if record.levelno >= logging.WARNING:
            self.warned.add(message)
            self.console.print(f"Warning: {message}", style="yellow")
        elif record.levelno == logging.DEBUG and self.console.is_terminal:
            self.status.update(Text(redact(message)))
            self.status.start()
        else:
            self.console.print(message)


@contextmanager
def progress() -> Iterator[None]:
    handler, ours = _Progress(), logging.getLogger("enginesweep")
    ours.setLevel(logging.DEBUG)
    ours.propagate = False
    ours.addHandler(handler)
    try:
        yield
    finally:
        handler.status.stop()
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
