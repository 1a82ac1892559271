"""Where a toolchain's programs are, and how they are started: the same for every backend."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from enginesweep.core.errors import TrialFailure
from enginesweep.core.records.run import Toolchain
from enginesweep.host import settings
from enginesweep.host.processes.children import Command


def named_folder(setting: str | None, folder: Path, *variables: str) -> Path | None:
    """Returns the folder that a space's setting names, or else the first variable that is set."""
    if setting:
        return settings.resolve(setting, folder)
    value = next(filter(None, map(os.environ.get, variables)), None)
    return settings.resolve(value, Path.cwd()) if value else None


def locate(
    name: str, program: str, setting: str | Sequence[str] | None, folder: Path, *variables: str
) -> Toolchain | None:
    """Finds a toolchain by a space's setting, the variables or PATH. Its version stays empty.

    None if it is nowhere. A folder that is named and lacks the program raises TrialFailure, for
    another installation would be measured in its place.
    """
    if setting and not isinstance(setting, str):
        first = str(settings.resolve(setting[0], folder)) if "/" in setting[0] else setting[0]
        return Toolchain(name=name, version="", prefix=(first, *setting[1:]))
    if named := named_folder(str(setting or ""), folder, *variables):
        if not shutil.which(program, path=named):
            remedies = [f"{variable} on the worker" for variable in variables[:1] if not setting]
            remedy = ", or ".join([*remedies, "the space's 'toolchain'"])
            raise TrialFailure("unavailable", f"{program} is not in {named}. Set {remedy}.")
        return Toolchain(name=name, version="", folder=str(named))
    if on_path := shutil.which(program):
        # A link, such as pipx makes, has none of the toolchain's other programs beside it.
        path, real = Path(on_path).absolute(), Path(on_path).resolve()
        is_linked = path.is_symlink() and real.name == program
        return Toolchain(name=name, version="", folder=str((real if is_linked else path).parent))
    return None


def search_path(found: Toolchain, env: Mapping[str, str]) -> str:
    """Returns PATH with the toolchain first, since its programs start each other by name."""
    inherited = env.get("PATH", os.environ.get("PATH", ""))
    return os.pathsep.join(filter(None, [found.folder, inherited]))


def behind_prefix(
    found: Toolchain | None,
    words: Sequence[str],
    env: Mapping[str, str],
    handed_in: Collection[str],
) -> list[str]:
    """Returns the words after the toolchain's command prefix, if it has one.

    The variables of `env` that `handed_in` names also get past the prefix. A container inherits
    nothing, and candidates that differ in a variable would be the same.
    """
    if not (found and found.prefix):
        return list(words)
    own = [f"{name}={text}" for name, text in env.items() if name in handed_in]
    return [*found.prefix, *(["env", *own] if own else []), *words]


def command(
    found: Toolchain | None,
    words: Sequence[str],
    env: Mapping[str, str],
    handed_in: Collection[str] = (),
) -> Command:
    """Returns a program's command, by its bare name if there is no toolchain, as in `plan`."""
    program, *arguments = words
    if found and found.folder:
        env = {**env, "PATH": search_path(found, env)}
        program = shutil.which(program, path=env["PATH"]) or program
    return Command(behind_prefix(found, [program, *arguments], env, handed_in), env)
