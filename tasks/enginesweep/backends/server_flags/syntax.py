"""Turns a server's flags into options, and options into flags.

An option is a long flag's name with underscores. True and false are a switch and its opposite, null
leaves the flag out, and a mapping or a list is JSON text.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from enginesweep.core.config.space import ENV_PREFIX, Options, Space
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.model import CHECKPOINT_OPTION
from enginesweep.core.option_data import as_data
from enginesweep.core.records.run import Toolchain

REVISION = "revision"
"""The setting with the checkpoint's commit, in a space that has other checkpoints."""

_FLAG = re.compile(r"--?[A-Za-z][^\s=]*(=.*)?", re.DOTALL)


@dataclass(frozen=True)
class Flag:
    """A flag on a command line, with its values."""

    option: str
    """The same for all its spellings, such as `tensor_parallel_size` for `-tp`. Empty for a word
    that belongs to no flag, such as the model."""
    value: Scalar
    """A boolean for a switch, a number if it reads as one, and a JSON list for several words."""
    start: int
    end: int
    """It is `words[start:end]`."""


@dataclass(frozen=True)
class FlagEdit:
    """What a command line must say of one option."""

    option: str
    words: tuple[str, ...]
    """They replace every `Flag` of this option. With none, it is left out."""


@dataclass(frozen=True)
class Syntax:
    """What is known of a server's flags without asking the server."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    """Options by their other names, which are written with underscores and no leading dashes."""
    opposites: Mapping[str, str] = field(default_factory=dict)
    """Options by the name of a switch that turns them off, other than `--no-` and their own."""
    switches: str = r"(enable|disable|skip|no)_.*"
    """A pattern of the options that take no value, so that the word after them is not theirs."""
    lists: str = ""
    """A pattern of the options that take several words."""
    attached: Mapping[str, str] = field(default_factory=dict)
    """Options by a short flag that has its value attached, as in `-O3`."""
    has_no_forms: bool = False
    """Whether `--no-x` is the usual opposite of a switch `--x`."""
    is_plain_argparse: bool = False
    """Whether it refuses underscores in a flag's name, dotted keys and a single dash."""

    def option(self, name: str) -> str:
        """Returns the option that a flag or a key stands for. `--no-x` stays `no_x`."""
        if name.startswith(ENV_PREFIX):
            return name
        first, dot, keys = name.lstrip("-").partition(".")
        first = first.replace("-", "_")
        return self.aliases.get(first, first) + dot + keys

    def turned_off_by(self, option: str) -> str | None:
        """Returns the option whose opposite this one is, if it is one."""
        is_negated = self.has_no_forms and option.startswith("no_")
        return self.opposites.get(option) or (option.removeprefix("no_") if is_negated else None)

    def is_misspelt(self, word: str) -> bool:
        """Tells whether the server would refuse this form of a flag that it has."""
        return self.is_plain_argparse and not re.fullmatch(r"--[^_.]+", word.partition("=")[0])

    def parse(self, words: Sequence[str]) -> list[Flag]:
        """Reads the words that follow the server's program and subcommand."""
        flags: list[Flag] = []
        while (start := flags[-1].end if flags else 0) < len(words):
            flags.append(self._flag_at(words, start))
        return flags

    def args_of(self, space: Space) -> Options:
        """Returns a space's `args` by option. They are the deployment's own, and never swept."""
        return options_of(self.parse(space.settings.get("args", ())))

    def _flag_at(self, words: Sequence[str], start: int) -> Flag:
        word, end = words[start], start + 1
        if not _FLAG.fullmatch(word):
            return Flag("", word, start, end)
        if word[:2] in self.attached and word[2:]:
            return Flag(self.attached[word[:2]], _typed(word[2:].removeprefix("=")), start, end)
        name, equals, value = word.partition("=")
        option, values = self.option(name), [value] if equals else []
        if not equals and (opposite := self.turned_off_by(option)):
            return Flag(opposite, False, start, end)
        if not equals and not re.fullmatch(self.switches, option):
            most = len(words) if re.fullmatch(self.lists, option) else min(end + 1, len(words))
            while end < most and not _FLAG.fullmatch(words[end]):
                values.append(words[end])
                end += 1
        if len(values) > 1:
            return Flag(option, json.dumps(values), start, end)
        return Flag(option, _typed(values[0]) if values else True, start, end)

    def spell(self, name: str, value: Scalar, toolchain: Toolchain | None) -> tuple[str, ...]:
        """Returns an option's words, as the toolchain's help has them, or else as is usual."""
        option = self.option(name)
        flag = flag_of(option)
        has_help = bool(toolchain and toolchain.switches)
        if value is None:
            return ()
        if isinstance(value, bool) and "." not in option:
            has_no_form = self.has_no_forms or f"no_{option}" in self.opposites
            usual = {flag: f"--no-{flag[2:]}" if has_no_form else ""}
            switches = dict(toolchain.switches) if toolchain and has_help else usual
            if flag in switches:
                return tuple(filter(None, [flag if value else switches[flag]]))
        is_list = flag in toolchain.list_flags if toolchain and has_help else None
        if isinstance(items := as_data(value), list) and (
            re.fullmatch(self.lists, option) if is_list is None else is_list
        ):
            words = [item if isinstance(item, str) else json.dumps(item) for item in items]
            return (flag, *words) if words else ()
        text = as_text(value)
        return (f"{flag}={text}",) if _FLAG.fullmatch(text) else (flag, text)

    def edits(self, settings: Options, toolchain: Toolchain | None) -> list[FlagEdit]:
        """Returns what a command line must say of a candidate's settings.

        The variables and the checkpoint are left to the caller, since they stand elsewhere.
        """
        return [
            FlagEdit(self.option(name), self.spell(name, value, toolchain))
            for name, value in settings.items()
            if not name.startswith(ENV_PREFIX) and name not in (CHECKPOINT_OPTION, REVISION)
        ]


def flag_of(option: str) -> str:
    """Returns the long flag. The keys after a dot keep their underscores."""
    first, dot, keys = option.partition(".")
    return f"--{first.replace('_', '-')}{dot}{keys}"


def options_of(flags: Iterable[Flag]) -> Options:
    """Returns each option with its last value, which is the one that a server takes."""
    return {flag.option: flag.value for flag in flags if flag.option}


def _typed(text: str) -> Scalar:
    """Returns the number that a word spells. Words such as `007` and `1.10` stay text."""
    if re.fullmatch(r"0|-?[1-9]\d{0,17}", text):
        return int(text)
    is_fraction = re.fullmatch(r"0\.\d+", text) or (
        re.fullmatch(r"-?\d+\.\d+", text) and str(float(text)) == text
    )
    return float(text) if is_fraction else text
