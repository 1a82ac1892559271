"""Reads which flags a server has from the help that its argparse prints."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from enginesweep.backends.server_flags.syntax import Syntax, flag_of
from enginesweep.core.errors import nearest
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.option_data import as_data

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# An entry starts two columns in, and two spaces or the line's end part it from its description.
_ENTRY = re.compile(r"^  (--?\w.*?)(?:  |$)", re.MULTILINE)


@dataclass(frozen=True)
class Argument:
    names: tuple[str, ...]
    placeholder: str
    """What stands for its value, such as `SEED` or `{auto,half}`. Empty for a switch."""

    @property
    def needs_value(self) -> bool:
        return not self.placeholder.startswith("[") and bool(self.placeholder)

    @property
    def is_list(self) -> bool:
        return self.placeholder.endswith("...]")

    @property
    def choices(self) -> list[str]:
        listed = re.fullmatch(r"\{([^{} ]+)\}", self.placeholder)
        return listed[1].split(",") if listed else []


Help = Mapping[str, Argument]
"""By each name of each flag."""


def parse(text: str) -> Help:
    found: dict[str, Argument] = {}
    for entry in _ENTRY.findall(_COLOUR.sub("", text)):
        spellings = [one.partition(" ") for one in re.split(r", (?=--?\w)", entry.strip())]
        argument = Argument(tuple(name for name, _, _ in spellings), spellings[-1][2])
        found |= dict.fromkeys(argument.names, argument)
    return found


def _opposite(flag: str, help_: Help) -> str:
    """Returns the switch with the opposite effect, or an empty text.

    `--no-x` may also be a flag of its own, but a `--disable-x` of its own means something else.
    """
    stem = re.sub(r"^--(enable|disable)-", "", flag)
    turned = [f"--{verb}-{stem}" for verb in ("disable", "enable")]
    together = [name for name in turned if name != flag and name in help_[flag].names]
    if (negated := f"--no-{flag[2:]}") in help_:
        return negated
    if flag.startswith("--no-") and (plain := f"--{flag[5:]}") in help_:
        return plain
    return together[0] if together else ""


def switches(help_: Help) -> tuple[tuple[str, str], ...]:
    """Returns each switch with its opposite, which is empty if it has none."""
    flags = [name for name, one in help_.items() if not one.placeholder and name[:2] == "--"]
    pairs = {flag: _opposite(flag, help_) for flag in flags}
    return tuple((on, off) for on, off in pairs.items() if not (on[:5] == "--no-" and off))


def list_flags(help_: Help) -> tuple[str, ...]:
    return tuple(name for name, one in help_.items() if one.is_list)


def resolve(word: str, syntax: Syntax, help_: Help) -> str:
    """Returns the option of a flag in `args`, which may be short, or cut to a unique start."""
    name, dot, keys = word.partition("=")[0].partition(".")
    name = flag_of(name[2:]) if name[:2] == "--" else name
    started = {help_[known].names: known for known in help_ if known.startswith(name)}
    if name not in help_ and len(started) == 1:
        name = next(iter(started.values()))
    if name in help_ and name[:2] != "--":
        name = max(help_[name].names, key=len).replace("--no-", "--")
    return syntax.option(name + dot + keys) if name in help_ else ""


def refusal(option: str, value: Scalar, help_: Help) -> str | None:
    """Says why the server's parser would not take the option, if it would not."""
    flag = flag_of(option.partition(".")[0])
    if (argument := help_.get(flag)) is None:
        near = nearest(flag, help_)
        return f"has no flag {flag}" + (f". Did you mean {near}?" if near else ".")
    if "." in option or (isinstance(as_data(value), list) and argument.is_list):
        return None
    if not argument.placeholder:
        is_switched = isinstance(value, bool)
        return None if is_switched else f"takes no value after {flag}. Write true or false."
    if argument.choices and as_text(value) not in argument.choices:
        return f"has no {flag} {as_text(value)}. It has {', '.join(argument.choices)}."
    return None
