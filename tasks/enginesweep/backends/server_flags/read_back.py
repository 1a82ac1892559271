"""Holds what a running server says of its settings against what it was asked for."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from enginesweep.backends.server_flags.syntax import Syntax
from enginesweep.core.config.space import Options
from enginesweep.core.fields import Scalar, as_text

DTYPE_ALIASES = {"half": "float16", "float": "float32"}


@dataclass(frozen=True)
class ServerView:
    """What can be seen of a running server."""

    get: Callable[[str], str | None]
    """The body of a route such as `/metrics`, or None if the server does not give it."""
    log: str = ""
    """Its output. Empty for a server that somebody else started."""


def same_value(_option: str, asked: Scalar, found: Scalar) -> bool:
    """Tells whether a server that reports `found` runs as asked. `auto` and -1 leave it to it."""
    wanted, seen = as_text(asked).lower(), as_text(found).lower()
    try:
        return wanted == "-1" or math.isclose(float(wanted), float(seen))
    except ValueError:
        return wanted in ("auto", seen)


@dataclass(frozen=True)
class ServerFlags:
    """How a backend's options are written on its server's command line, and read back."""

    syntax: Syntax
    read_settings: Callable[[ServerView], Options]
    """The settings in force, by option. It leaves out what the server does not tell."""
    is_same: Callable[[str, Scalar, Scalar], bool] = same_value
    """Like `same_value`, for a server that has other names for some values."""

    def differences(self, asked: Options, found: Options) -> list[str]:
        """Returns a phrase for each option that the server reports with another value."""
        named = {self.syntax.option(name): value for name, value in asked.items()}
        return [
            f"{option} is {as_text(found[option])}, not {as_text(value)}"
            for option, value in named.items()
            if value is not None and option in found
            if not self.is_same(option, value, found[option])
        ]
