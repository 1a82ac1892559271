"""What a command line must say of a candidate."""

import itertools
import re
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import AfterValidator, Field

from enginesweep.backends import BACKENDS
from enginesweep.backends.server_flags.syntax import FlagEdit, Syntax, flag_of, options_of
from enginesweep.core.config.space import Options, variables_in
from enginesweep.core.fields import Count, Scalar, Section, Value, Word, as_text
from enginesweep.core.placeholders import fill_keeping_type, names_in
from enginesweep.servers.interface import DeployableCandidate
from enginesweep.servers.key_paths import FLAG
from enginesweep.servers.manifest import flags
from enginesweep.servers.manifest.find import CommandLine
from enginesweep.servers.selects import Select

_TRUTHS = ("true", "false")


def _require_flags(templates: dict[str, Scalar]) -> dict[str, Scalar]:
    for name in (name for name in templates if not FLAG.fullmatch(name)):
        raise ValueError(f"'{name}' is not a flag. Write its dashes, as in --max-num-seqs.")
    return templates


class Settings(Section):
    select: Select | Annotated[tuple[Select, ...], Field(min_length=1)] = Select()
    """This section tells the command line from the others in the file, and needs only as many keys
    as do that. A list names several."""
    flags: Annotated[dict[str, Value], AfterValidator(_require_flags)] = {}
    """Each of these flags gets its value, which may be a text with placeholders. The backends
    `vllm` and `sglang` need none."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Value] = {}
    """Each of these variables gets its value in the same way. Options named `env.NAME` are set
    without it."""
    gpus: Count | Annotated[str, Field(pattern=r"^\{[\w.-]+\}$")] | None = None
    """Each pod gets this many accelerators: a number, or an option as `"{tp}"`. Default: by the
    parallel sizes."""
    backend: Word | None = None
    """The server runs only this backend. The sweep's other spaces are measured, and cannot win."""

    def templates(self) -> list[Scalar]:
        return [*self.flags.values(), *self.env.values(), self.gpus]


@dataclass(frozen=True)
class Wanted:
    syntax: Syntax
    edits: list[FlagEdit]
    variables: dict[str, str | None]
    gpus: Scalar


def syntax_of(name: str | None) -> Syntax | None:
    """Returns how the backend or program of this name spells its flags, if it is known."""
    backend = BACKENDS.get(name or "")
    return backend.flags.syntax if backend and backend.flags else None


def measured(syntax: Syntax, deployable: DeployableCandidate) -> Options:
    """Returns the flags that the trial's server had, for a backend that is set up by flags."""
    edits = syntax.edits(deployable.settings, deployable.toolchain)
    return options_of(syntax.parse([*deployable.args, *(w for edit in edits for w in edit.words)]))


def _filled(templates: dict[str, Scalar], values: Options) -> Options:
    """Fills the templates, and leaves out those that are meant for another space of the sweep."""
    return {
        name: fill_keeping_type(template, values)
        for name, template in templates.items()
        if names_in(as_text(template)) <= values.keys()
    }


def of(settings: Settings, line: CommandLine, deployable: DeployableCandidate) -> Wanted:
    """Returns the flags, variables and accelerators that the line must have for the candidate."""
    own, values = syntax_of(deployable.backend), deployable.values()
    # What only the live candidate has is taken away, unless it has moved into `args`.
    fixed = options_of(own.parse(deployable.args)) if own else {}
    gone = [name for name in deployable.live_options if not own or own.option(name) not in fixed]
    options = dict.fromkeys(gone) | deployable.settings
    syntax, chosen = own or syntax_of(line.program) or Syntax(), _filled(settings.flags, values)
    syntax = _with_switches(syntax, line, deployable, chosen | (options if own else {}))
    edits = own.edits(options, deployable.toolchain) if own else []
    now = flags.options(line, syntax)
    edits += [_edit(syntax, now, name, value) for name, value in chosen.items()]
    edits = list({edit.option: edit for edit in edits}.values())
    variables = {
        n: None if v is None else as_text(v) for n, v in _filled(settings.env, values).items()
    }
    return Wanted(
        _with_lists(syntax, edits),
        edits,
        variables_in(options | deployable.options) | variables,
        _filled({"gpus": settings.gpus}, values).get("gpus"),
    )


def _with_switches(
    syntax: Syntax, line: CommandLine, deployable: DeployableCandidate, values: Options
) -> Syntax:
    """Adds the switches that the trial knows of, so that the word after one is not its value."""
    toolchain, words = deployable.toolchain, line.arguments
    opposites = dict(toolchain.switches) if toolchain else {}
    names = {*opposites, *(name for name, value in values.items() if isinstance(value, bool))}
    pairs = itertools.pairwise(words)
    with_value = {syntax.option(name) for name, value in pairs if value.lower() in _TRUTHS}
    switches = sorted(set(map(syntax.option, names)) - with_value)
    pattern = "|".join([syntax.switches, *map(re.escape, switches)])
    if with_value:
        pattern = f"(?!(?:{'|'.join(map(re.escape, sorted(with_value)))})$)(?:{pattern})"
    off = {syntax.option(no): syntax.option(yes) for yes, no in opposites.items() if no}
    return replace(syntax, switches=pattern, opposites={**off, **syntax.opposites})


def _with_lists(syntax: Syntax, edits: list[FlagEdit]) -> Syntax:
    """Adds what the edits show: which flags take several words, and which take a value at all."""
    lists = [re.escape(edit.option) for edit in edits if len(edit.words) > 2]
    valued = "|".join(re.escape(edit.option) for edit in edits if len(edit.words) > 1)
    switches = f"(?!(?:{valued})$)(?:{syntax.switches})" if valued else syntax.switches
    return replace(syntax, lists="|".join(filter(None, [syntax.lists, *lists])), switches=switches)


def _edit(syntax: Syntax, now: Options, name: str, value: Scalar) -> FlagEdit:
    """Returns the edit for one of the user's `flags`, which keeps the user's spelling."""
    option = syntax.option(name)
    if isinstance(value, bool) and (turned_off := syntax.turned_off_by(option)):
        return FlagEdit(turned_off, (name,) if value else ())
    is_switch, old = isinstance(value, bool), now.get(option)
    if is_switch and isinstance(old, str) and old.lower() in _TRUTHS:
        return FlagEdit(option, (name, as_text(value) if old.islower() else str(value)))
    if is_switch and not value:
        # Such a feature may be on by default, and then only its opposite turns it off.
        has_opposite = old is False or option.startswith("enable_")
        is_said = syntax.has_no_forms and has_opposite
        return FlagEdit(option, (f"--no-{flag_of(option)[2:]}",) if is_said else ())
    if is_switch or value is None:
        return FlagEdit(option, (name,) if value else ())
    words = syntax.spell(option, as_text(value), None)
    return FlagEdit(option, (name, *words[1:]) if len(words) > 1 else words)
