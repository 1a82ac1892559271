"""What a terminal shows while a command works: the step, its time, and how long a run has left."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from enginesweep.host.secrets import redact

if TYPE_CHECKING:
    from enginesweep.steps.estimate.time_left import TimeLeft

REFRESHES_PER_S = 2
"""Few, since it is drawn beside a measurement."""
_SPINNER_SPEED = 0.08 * REFRESHES_PER_S
"""Advances the spinner, whose frames last 0.08 s, by one frame at each refresh."""
_BAR_WIDTH = 12


def _elapsed(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds))).removeprefix("0:")


def _roughly(seconds: float) -> str:
    """Formats a predicted time, with no more digits than it deserves."""
    if seconds < 85:
        return f"about {max(10 * round(seconds / 10), 10)} s"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} min"
    return f"about {seconds / 3600:.1f} h"


class LiveLine:
    """A Rich renderable. Drawing it reads only the clock."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began_s = clock, clock()
        self._spinner = Spinner("dots", style="status.spinner", speed=_SPINNER_SPEED)
        # Each is replaced whole, since another thread draws.
        self._step = "", self._began_s
        self._prediction: tuple[TimeLeft, float] | None = None

    def begin(self, step: str) -> None:
        self._step = " ".join(redact(step).split()), self._clock()

    def expect(self, left: "TimeLeft | None") -> None:
        """Counts down from now on. None shows no time left."""
        self._prediction = left and (left, self._clock())

    def _run(self, now_s: float) -> RenderableType:
        spent_s = now_s - self._began_s
        row: list[RenderableType] = [" "]
        text = f"{_elapsed(spent_s)} so far"
        if prediction := self._prediction:
            left, since_s = prediction
            current_s = left.current_s - (now_s - since_s)
            left_s = max(current_s, 0) + left.later_s
            if left_s:
                row.append(ProgressBar(spent_s + left_s, spent_s, _BAR_WIDTH))
                text += f", {_roughly(left_s)} left"
                # Nothing tells how long a trial or a round will yet take once it is overdue.
                text += "" if current_s > 0 else f" after this {left.current}"
                text += " (a rough guess)" if left.is_guess else ""
        grid = Table.grid(padding=(0, 1))
        grid.add_row(*row, Text(text, "dim", no_wrap=True, overflow="ellipsis"))
        return grid

    def __rich__(self) -> RenderableType:
        now_s, (step, since_s) = self._clock(), self._step
        grid = Table.grid(padding=(0, 1))
        grid.add_column(no_wrap=True)
        grid.add_column(no_wrap=True)
        grid.add_column()  # The only one that gives way to a narrow terminal.
        took = Text(_elapsed(now_s - since_s), "dim")
        grid.add_row(self._spinner, took, Text(step, no_wrap=True, overflow="ellipsis"))
        return Group(grid, self._run(now_s)) if self._prediction else grid
