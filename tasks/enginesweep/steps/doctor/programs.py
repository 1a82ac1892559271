"""The checks of a toolchain: that it is there, its version, and the flags that it knows."""

import logging
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import CommandContext, Job, Usage
from enginesweep.core.digest import digest
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.hardware import Device
from enginesweep.core.records.run import UNKNOWN_VERSION, Toolchain
from enginesweep.host.devices import detect, lease
from enginesweep.host.processes import children
from enginesweep.host.processes.children import Command
from enginesweep.report.doctor import Check
from enginesweep.steps.doctor import driver

log = logging.getLogger(__name__)

_HELP_S = 300
"""A cold import of torch and TensorRT from a network disk takes minutes."""
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def _identity(command: Command) -> str:
    return digest(list(command.arguments), dict(command.env), str(command.folder))


def _title(command: Command, toolchain: Toolchain) -> str:
    words = [word for word in command.arguments[len(toolchain.prefix) :] if word != "--help"]
    return shlex.join("/".join(word.split("/")[-1 - word.endswith(".py") :]) for word in words)


def _ask(command: Command) -> tuple[str, str | None]:
    """Returns a program's help, and any error. Some programs end their help with status 1."""
    try:
        with children.running(command) as child:
            status = child.wait(_HELP_S)
            text = _COLOUR.sub("", child.output())
            if status is None:
                return text, f"it did not end in {_HELP_S} s"
            return text, str(child.death(status)) if status else None
    except EnginesweepError as error:
        return "", str(error)


def _own_programs(job: Job, toolchain: Toolchain) -> Iterator[Check]:
    """Checks that a user's programs exist.

    None is run, since a script may ignore `--help` and start.
    """
    recipe, context = BACKENDS[job.space.backend].recipe(job), CommandContext(toolchain)
    commands = [stage.command(context) for stage in recipe.stages]
    commands += [recipe.serve(context)] if callable(recipe.serve) else []
    for command in commands:
        program = command.arguments[0]
        path = os.path.join(command.folder or "", program) if "/" in program else program
        if "{" in program:
            yield Check("program", "skipped", f"{program} exists only during a trial.")
        elif found := shutil.which(path, path=command.environment().get("PATH")):
            yield Check("program", "ok", f"{found} is there. Its flags are not checked.")
        else:
            remedy = "Install it on the worker, or correct its path."
            yield Check("program", "failed", f"'{program}' cannot be started. {remedy}")


@dataclass
class Programs:
    """Asks each program once, however many spaces use it."""

    device: Device
    usable: list[tuple[Sequence[Job], Toolchain]] = field(default_factory=list)
    """The candidates of each space whose toolchain was found."""
    _toolchains: dict[str, tuple[Toolchain | None, list[Check]]] = field(default_factory=dict)
    _helps: dict[str, tuple[str, str | None]] = field(default_factory=dict)

    def check(self, jobs: Sequence[Job]) -> Iterator[Check]:
        """Checks the toolchain and its flags, for viable candidates of one space."""
        space, recipe = jobs[0].space, BACKENDS[jobs[0].space.backend].recipe
        # A backend looks for the programs of one candidate, and the largest may also need MPI.
        job = max(jobs, key=lambda job: recipe(job).devices)
        needs = (space.backend, space.settings, space.env, recipe(job).devices > 1)
        if (key := digest(*needs, str(job.folder))) not in self._toolchains:
            self._toolchains[key] = self._find(job)
        toolchain, checks = self._toolchains[key]
        yield from checks
        if toolchain:
            self.usable.append((jobs, toolchain))
            yield from self._flags(jobs, toolchain)

    def _find(self, job: Job) -> tuple[Toolchain | None, list[Check]]:
        log.debug("Looking for the toolchain of %s", job.space.backend)
        try:
            found, warnings = BACKENDS[job.space.backend].find_toolchain(job, self.device)
        except EnginesweepError as error:
            return None, [Check("toolchain", "failed", str(error))]
        if lease.escapes_lease(self.device, found):
            variable = detect.VENDORS[self.device.family].VARIABLE
            whole = (
                "Each trial takes the whole host, because its container is not told its devices."
            )
            warnings = [*warnings, f"{whole} Add -e {variable} to the command."]
        where = f", in {found.folder}" if found.folder else ""
        version = Check("toolchain", "ok", f"{found.name} {found.version}{where}")
        if found.version == UNKNOWN_VERSION:
            remedy = "Set 'version' in the space, so that an upgrade is noticed."
            version = Check("toolchain", "skipped", f"Its version is unknown. {remedy}")
        checks = [version, *(Check("toolchain", "warning", text) for text in warnings)]
        cuda = BACKENDS[job.space.backend].cuda_version(found)
        return found, [*checks, *driver.check_for(found, cuda, self.device)]

    def _flags(self, jobs: Sequence[Job], toolchain: Toolchain) -> Iterator[Check]:
        if objection := BACKENDS[jobs[0].space.backend].toolchain_objection:
            found = dict.fromkeys(filter(None, (objection(job, toolchain) for job in jobs)))
            yield from (Check("flags", "failed", why) for why in found)
            if not found and toolchain.switches:
                yield Check("flags", "ok", f"{toolchain.name} knows every flag that it is given.")
            return
        usages: dict[str, Usage] = {}
        for job in jobs:
            own = BACKENDS[job.space.backend].usages(job, toolchain)
            for usage in own:
                earlier = usages.get(key := _identity(usage.help), usage)
                usages[key] = Usage(usage.help, [*dict.fromkeys([*earlier.flags, *usage.flags])])
            if not own:
                yield from _own_programs(job, toolchain)
        for usage in usages.values():
            yield self._knows(usage, _title(usage.help, toolchain))

    def _knows(self, usage: Usage, title: str) -> Check:
        if (key := _identity(usage.help)) not in self._helps:
            log.debug("Reading the help of %s", title)
            self._helps[key] = _ask(usage.help)
        text, trouble = self._helps[key]
        flags = list(dict.fromkeys(flag.partition("=")[0] for flag in usage.flags))
        known = set(re.findall(r"(?<![\w-])--?\w[\w-]*", text))
        unknown = [flag for flag in flags if flag not in known]
        if trouble and len(unknown) == len(flags):
            return Check("flags", "failed", f"{title} gives no help: {trouble}")
        if unknown:
            remedy = "Install the version that the sweep is for, or leave those options out."
            return Check("flags", "failed", f"{title} does not know {', '.join(unknown)}. {remedy}")
        return Check("flags", "ok", f"{title} knows every flag that it is given ({len(flags)}).")
