"""What a user should know of a command line that a promotion can edit."""

import re
from collections.abc import Iterator, Sequence

from enginesweep.backends.server_flags.host_flags import OF_THE_HOST
from enginesweep.backends.server_flags.syntax import REVISION, Syntax, flag_of
from enginesweep.core.config.space import SECRET_NAME, Options
from enginesweep.core.errors import nearest
from enginesweep.servers import selects
from enginesweep.servers.file import unfilled
from enginesweep.servers.interface import DeployableCandidate
from enginesweep.servers.manifest import checkpoint, containers, devices, flags, wanted
from enginesweep.servers.manifest.find import CommandLine
from enginesweep.servers.manifest.wanted import Settings, syntax_of

_OF_KSERVE = ("model_name", "backend", "task", "model_dir", "workers")


def about_flags(
    line: CommandLine, settings: Settings, deployable: DeployableCandidate
) -> Iterator[str]:
    """Yields warnings about the line's flags, each worded to follow the line's title."""
    new = wanted.of(settings, line, deployable)
    now, edited = flags.options(line, new.syntax), {edit.option for edit in new.edits}
    for name in settings.flags:
        if why := unfilled(deployable, settings.flags[name]):
            yield f"does not get {name} from a {deployable.backend} space: {why}"
        elif new.syntax.option(name) not in now and _is_misspelt(name, now):
            yield f"lacks {name}, which would be added. Check its spelling."
    if syntax_of(deployable.backend):
        measured = wanted.measured(new.syntax, deployable)
        if not line.program and not now.keys() & {*measured, *checkpoint.OPTIONS}:
            yield f"shows no sign of starting {deployable.backend}. Check that it is the server."
        differing = [
            flag_of(option)
            for option in now | measured
            if option not in edited and not flags.is_same(now.get(option), measured.get(option))
            if _affects_figures(option)
        ]
        if differing:
            yield (
                f"differs from the trials in {', '.join(differing)}, which a promotion leaves "
                "alone. Give the space's 'args' what is deployed, but for secrets."
            )
    hidden = [word for word in line.arguments if re.fullmatch(r"\$\{?[\w@*\[\]]+\}?", word)]
    unowned = [f.value for f in new.syntax.parse(line.arguments) if not f.option][1:]
    if "config" in now or any("@" in word or word in unowned for word in hidden):
        yield "also gets flags from a variable or a file. A promotion cannot see or change those."
    is_swept = any(map(devices.is_parallel_size, edited))
    if (is_swept or new.gpus) and not containers.accelerator_counts(line.container):
        yield "states no count of accelerators, so none follows the parallel size."


def _is_misspelt(name: str, now: Options) -> bool:
    return nearest(Syntax().option(name), now) is not None


def _affects_figures(option: str) -> bool:
    """Tells whether a flag can change a measurement, as names, secrets and addresses cannot."""
    named = (*checkpoint.OPTIONS, REVISION, checkpoint.SERVED_NAME, "config", *_OF_KSERVE)
    return not (option in named or SECRET_NAME.search(option) or OF_THE_HOST.fullmatch(option))


def about_its_group(line: CommandLine, others: Sequence[CommandLine]) -> Iterator[str]:
    """Yields a warning for each pod of the same replica that `select` leaves out."""
    for other in others:
        is_peer = other.document == line.document and other.program == line.program
        if is_peer and line.program and line.container.pods > 1:
            both = f"[{selects.written(line.select)}, {selects.written(other.select)}]"
            yield f"is one of a group whose flags must agree. To edit both, write 'select: {both}'."
