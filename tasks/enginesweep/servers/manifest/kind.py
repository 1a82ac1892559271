"""`manifest`: a server's command line in Kubernetes YAML, Helm values, Compose or a script."""

from collections.abc import Sequence
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.backends.server_flags.syntax import Syntax, flag_of, options_of
from enginesweep.core.config.space import ENV_PREFIX, Options
from enginesweep.core.errors import BadInput
from enginesweep.core.fields import as_text
from enginesweep.core.model import CHECKPOINT_OPTION
from enginesweep.core.placeholders import names_in
from enginesweep.servers import interface, read_back, selects
from enginesweep.servers.file import unfilled
from enginesweep.servers.interface import (
    DeployableCandidate,
    Files,
    NoConfig,
    Target,
    as_saved,
    text_of,
)
from enginesweep.servers.manifest import (
    cautions,
    checkpoint,
    devices,
    find,
    flags,
    production_stack,
    variables,
    wanted,
)
from enginesweep.servers.manifest.edit import Editor
from enginesweep.servers.manifest.find import CommandLine
from enginesweep.servers.manifest.wanted import Settings, Wanted, syntax_of
from enginesweep.servers.selects import MOST_CHOICES, Select

_OWN_KEYS = {"resources", "deploy", "gpus", "storageUri", "requestGPU", production_stack.MODEL}
_OWN_KEYS |= {key.path[0] for key in production_stack.KEYS.values()}


def _selects(settings: Settings) -> Sequence[Select]:
    return settings.select if isinstance(settings.select, tuple) else [settings.select]


def _lines(target: Target, content: str) -> list[CommandLine]:
    return find.command_lines(content, script=find.is_script(target.path.name, content))


def _choices(lines: Sequence[CommandLine]) -> str:
    shown = [f"{selects.written(one.select)} (line {one.line})" for one in lines[:MOST_CHOICES]]
    return ", ".join(shown) + (", ..." if lines[MOST_CHOICES:] else "")


def _choose(lines: Sequence[CommandLine], select: Select, settings: Settings) -> CommandLine:
    """Returns the one command line that `select` means, or raises BadInput with the choices."""
    if not lines:
        raise BadInput("it has no container, Compose service or Helm model. Check the path.")
    if not (found := find.servers([line for line in lines if select.matches(line.place)])):
        asked, choices = selects.written(select.names()), _choices(find.servers(lines))
        raise BadInput(f"nothing in it is {asked}. Set 'select' to one of: {choices}.")
    # Of the commands of one script, the server is the one that has the flags.
    if not found[0].program and len({(one.document, one.container.path) for one in found}) == 1:
        names = set(map(Syntax().option, settings.flags))
        found = [one for one in found if names & flags.options(one, Syntax()).keys()] or found
    if len(found) > 1:
        for line in found:  # A broken continuation makes several of one.
            line.require_intact()
        choices = _choices(found)
        raise BadInput(f"it has {len(found)} command lines. Set 'select' to one of: {choices}.")
    return found[0]


def _objection(target: Target, deployable: DeployableCandidate) -> str | None:
    settings = Settings(**target.server.settings)
    if settings.backend not in (None, deployable.backend):
        return f"it serves only the {settings.backend} backend"
    if syntax_of(deployable.backend):
        return None
    has_variables = any(name.startswith(ENV_PREFIX) for name in deployable.options)
    if not (settings.flags or settings.env or settings.gpus or has_variables):
        return (
            f"it needs 'flags' for the {deployable.backend} backend, such as --flag: \"{{option}}\""
        )
    return unfilled(deployable, *settings.templates())


def _placeholders(target: Target, backend: str) -> set[str] | None:
    templates = Settings(**target.server.settings).templates()
    return None if syntax_of(backend) else names_in(*map(as_text, templates))


def _in_config(line: CommandLine, syntax: Syntax, deployable: DeployableCandidate) -> Options:
    """Returns what is live and is not on the command line, if that names a config."""
    own = flags.options(line, syntax)
    live = options_of(syntax.parse(deployable.args)) | {
        syntax.option(name): value for name, value in deployable.live_options.items()
    }
    return {o: v for o, v in live.items() if "config" in own and v and o not in own}


def _edited(line: CommandLine, settings: Settings, deployable: DeployableCandidate) -> str:
    """Returns the text of the line's document with the candidate in it."""
    is_known = syntax_of(deployable.backend) is not None
    if is_known and line.program not in (None, deployable.backend):
        raise BadInput(
            f"{line.title} runs {line.program}, and a space runs {deployable.backend}. To measure "
            f"that space without promoting it, give the server 'backend: {line.program}'."
        )
    editor, new = Editor(line), wanted.of(settings, line, deployable)
    in_config = _in_config(line, new.syntax, deployable)
    for edit in (edit for edit in new.edits if not edit.words and edit.option in in_config):
        raise BadInput(
            f"{line.title} must lose {flag_of(edit.option)}, which it gets from its --config. "
            f"Move that to the command line, or promote to the config with 'kind: {line.program}'."
        )
    other = deployable.options.get(CHECKPOINT_OPTION)
    is_missing = other and checkpoint.named(line, new.syntax) != deployable.model.id
    if is_known and (deployable.is_new_model or is_missing):
        checkpoint.set_model(editor, new.syntax, deployable.model)
    variables.set_variables(editor, new.variables)
    flags.set_flags(editor, new.syntax, new.edits)
    _set_devices(editor, new, in_config)
    return editor.finish({*_OWN_KEYS, *line.container.command_keys, line.container.env_key})


def _set_devices(editor: Editor, new: Wanted, in_config: Options) -> None:
    if new.gpus is not None:
        if not as_text(new.gpus).isdecimal() or not int(as_text(new.gpus)):
            raise BadInput(f"'gpus' needs a whole number above 0, but got {as_text(new.gpus)}.")
        devices.set_count(editor, int(as_text(new.gpus)))
        return
    lines = (editor.original, editor.line)
    old, now = (in_config | flags.certain_options(line, new.syntax) for line in lines)
    if (count := devices.needed(now)) and count != devices.needed(old):
        devices.follow(editor, devices.needed(old), count)


def _content(target: Target, files: Files) -> str:
    if files[target.path] is None:
        raise NoConfig("there is no such file, and a manifest is never made. Check the path.")
    return text_of(files, target.path)


def _render(target: Target, before: Files, deployable: DeployableCandidate) -> dict[Path, bytes]:
    settings, content = Settings(**target.server.settings), _content(target, before)
    for select in _selects(settings):
        line = _choose(_lines(target, content), select, settings)
        content = line.document.put_into(content, _edited(line, settings, deployable))
    return as_saved({target.path: content}, before)


def _cautions(target: Target, files: Files, deployable: DeployableCandidate) -> list[str]:
    settings, lines = Settings(**target.server.settings), _lines(target, _content(target, files))
    chosen = [_choose(lines, select, settings) for select in _selects(settings)]
    return [
        f"In {target.path}, {line.title} {caution}"
        for line in chosen
        for caution in (
            *cautions.about_flags(line, settings, deployable),
            *cautions.about_its_group(line, [one for one in lines if one not in chosen]),
        )
    ]


def _read_back(target: Target, files: Files, replaced: Files) -> interface.ReadBack:
    """Asks the server for the flags that have changed, if its program is known to tell them."""
    settings = Settings(**target.server.settings)
    now, before = (
        _choose(_lines(target, _content(target, one)), _selects(settings)[0], settings)
        for one in (files, replaced)
    )
    backend = BACKENDS.get(now.program or settings.backend or "")
    if not backend or not backend.flags:
        return interface.ReadBack()
    syntax = backend.flags.syntax

    def options(line: CommandLine) -> Options:
        found = flags.options(line, syntax)
        found = {name: value for name, value in found.items() if name not in checkpoint.OPTIONS}
        model = checkpoint.named(line, syntax)
        return found | ({CHECKPOINT_OPTION: model} if model else {})

    return read_back.compare(target, backend.flags, options(now), options(before))


KIND = interface.ServerKind(
    interface.ConfigFormat(
        Settings,
        _render,
        objection=_objection,
        placeholders=_placeholders,
        cautions=_cautions,
        writes_variables=True,
    ),
    interface.ServerCheck(read_back=_read_back),
)
