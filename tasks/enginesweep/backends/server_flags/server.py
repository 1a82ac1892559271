"""What a backend says of its server, so that `backend.backend_of` can do the rest."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from enginesweep.backends.interface import Job
from enginesweep.backends.server_flags.read_back import ServerFlags
from enginesweep.core.config.space import Options
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.option_data import as_data
from enginesweep.core.option_roles import OptionRole

_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def number_in(value: Scalar) -> float | None:
    """Reads a flag's value as vLLM does, for which 16k is 16,000 and 16K is 16,384."""
    found = re.fullmatch(r"(\d*\.?\d+)([kmgKMG]?)", as_text(value))
    return float(found[1]) * _SUFFIXES[found[2]] if found else None


@dataclass(frozen=True)
class Case:
    """A candidate, as its server sees it."""

    job: Job
    flags: Options
    """The space's `args` and the candidate's options, by option name, and without the nulls."""
    options: Collection[str] = ()
    """Those of the flags that are the candidate's."""

    @property
    def environment(self) -> dict[str, str]:
        return self.job.space.environment(self.job.options)

    def is_option(self, option: str) -> bool:
        """Tells whether the candidate sets the flag. Only then must the server run just so."""
        return option in self.options

    def number(self, option: str) -> float | None:
        """Returns None if the flag is left out, or has a value such as `auto` or -1."""
        return number_in(self.flags.get(option))

    def count(self, option: str, default: int = 0) -> int:
        return int(self.number(option) or default)

    def text(self, option: str) -> str:
        """Returns the value in lower case. It is empty if the flag is left out or `auto`."""
        value = as_text(self.flags.get(option, "")).lower()
        return "" if value == "auto" else value

    def mapping(self, option: str) -> dict[str, Any]:
        """Returns a JSON flag's content, with the keys that dotted flags set in it."""
        whole, start = as_data(self.flags.get(option)), f"{option}."
        dotted = {n.removeprefix(start): v for n, v in self.flags.items() if n.startswith(start)}
        return (whole if isinstance(whole, dict) else {}) | dotted


@dataclass(frozen=True, kw_only=True)
class ServerProgram:
    name: str
    """As people write it, such as vLLM."""
    serve: Sequence[str]
    """The words before the model. The first is the program."""
    help: Sequence[str]
    own_help: Callable[[str], str] = lambda text: text
    """The part of the help that is about this server."""
    version: Sequence[str]
    variable: str
    """The environment variable that names the program's folder."""
    flags: ServerFlags
    roles: Mapping[str, OptionRole | None]
    """Those that differ from the usual ones."""
    roles_in: Callable[[Mapping[str, Sequence[Scalar]]], Mapping[str, OptionRole | None]] = (
        lambda _: {}
    )
    """Those that depend on other flags, given the values that each flag has in a space."""
    defaults: Options
    """What the search is to assume for a flag that is left out."""
    devices: Callable[[Case], int]
    objections: Callable[[Case], Iterable[str | None]]
    """Why the server would refuse the candidate. Only the first is asked for."""
    without_effect: Callable[[Case], Collection[str]] = lambda _: ()
    """The options that this candidate's server ignores. They make no other candidate."""
    speculation: str
    """A pattern of the options that set up speculation. The gate's reference runs without."""
    env: Mapping[str, str] = field(default_factory=dict)
    """What every trial's server is given, unless the space sets it."""
    cache_variable: str
    """The environment variable that names the folder of compiled kernels."""
    key_variable: str | None = None
    """The environment variable that makes the server ask for an API key."""
    renamed_env: Mapping[str, str] = field(default_factory=dict)
    """The server's own names for the variables of a device lease."""
    help_env_without_devices: Mapping[str, str] = field(default_factory=dict)
    reserved: Mapping[str, str] = field(default_factory=dict)
    """Flags that a sweep must not set, beyond those of all servers: why, by a pattern of
    `option=value`."""
    reporting: Sequence[str] = ()
    """Switches that only make the server tell more. A trial sets those that it has."""
    warm_up_s: Callable[[Case], float] = lambda _: 0
    ready_route: str | None = None
    worker_options: Sequence[str] = ()
    """The flags that suit the worker and not the model. `doctor --deep` keeps only these."""
