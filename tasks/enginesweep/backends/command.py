"""`command`: any OpenAI-compatible server, started by the user's own argument list."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from enginesweep.backends import command_line, script_digests
from enginesweep.backends.interface import Backend, CommandContext, Job, Recipe, Stage
from enginesweep.core.config.space import ENV_PREFIX, Options, Space
from enginesweep.core.digest import digest
from enginesweep.core.errors import KeyPath, Problem
from enginesweep.core.fields import Arguments, Count, Scalar, Section, as_text
from enginesweep.core.hardware import Device
from enginesweep.core.model import WEIGHT_SUFFIXES, Model
from enginesweep.core.option_roles import OptionRole, usual_role
from enginesweep.core.placeholders import fill, fill_keeping_type, names_in, require_known
from enginesweep.core.prompt import Form
from enginesweep.core.records.run import UNKNOWN_VERSION, Toolchain
from enginesweep.host.devices.lease import CONTAINER_RUNNERS
from enginesweep.host.processes import children
from enginesweep.host.processes.children import Command
from enginesweep.host.processes.ports import LOOPBACK

_DEVICES = "space.devices"
_FOR_BUILD = ("model", "revision", "model_dir", "engine_dir")
_FOR_SERVER = ("host", "port", "served_name")
_FORMS: dict[str, Sequence[Form]] = {
    "auto": ("ids", "text", "chat"),
    "completions": ("ids", "text"),
    "text": ("text",),
    "chat": ("chat",),
}


class Settings(Section):
    serve: Arguments
    """This command starts the server on `{port}`. It must stay in the foreground."""
    build: Arguments | None = None
    """This command writes an engine into `{engine_dir}`. The options that it or `env` names need a
    build, and the others only a restart."""
    version: Arguments | None = None
    """This command prints the toolchain's version on its last line. When that changes, engines are
    built again. Without it, an engine outlives an upgrade of its builder, and results are reused
    for 7 days at most."""
    devices: Count | Annotated[str, Field(pattern=r"^\{[\w.-]+\}$")] | None = None
    """A replica takes this many devices: a number, or an option as `"{tp}"`. It decides the cost
    and the throughput per device. Default: the whole machine."""
    api: Literal["auto", "completions", "text", "chat"] = "auto"
    """This route is measured. `text` is `completions` without token ids, and `auto` takes the first
    that the server accepts."""


def review_space(space: Space) -> list[str]:
    settings = Settings(**space.settings)
    for name, values in space.grid.values.items():
        if name in (*_FOR_BUILD, *_FOR_SERVER):
            raise Problem(f"{{{name}}} is filled in for you. Rename it.", ("options", name))
        if None in values and not name.startswith(ENV_PREFIX):
            raise Problem("has no value. Give it one, or remove it.", ("options", name))

    def templates() -> Iterator[tuple[str, KeyPath, tuple[str, ...]]]:
        for index, word in enumerate(settings.build or ()):
            yield word, ("build", index), _FOR_BUILD
        everything = tuple(
            n for n in (*_FOR_BUILD, *_FOR_SERVER) if settings.build or n != "engine_dir"
        )
        for index, word in enumerate(settings.serve):
            yield word, ("serve", index), everything
        for name, word in space.env.items():
            yield word, ("env", name), everything
        yield as_text(settings.devices), ("devices",), ()

    for template, place, given in templates():
        require_known(template, [*space.options, *given], place)
    if "port" not in names_in(*settings.serve, *space.env.values()):
        raise Problem(
            'never uses "{port}". Pass it, so that each trial gets a free one.', ("serve",)
        )
    if settings.build and "engine_dir" not in names_in(*settings.build, *space.env.values()):
        raise Problem('never uses "{engine_dir}". Write the engine there.', ("build",))
    used = names_in(*(template for template, _, _ in templates()))
    for name in reversed(space.grid.followers):
        used.update(space.grid.inputs[name] if name in used or name.startswith(ENV_PREFIX) else ())
    return [
        f"No command uses the option '{name}', so sweeping it measures the same thing again."
        for name in space.swept
        if name not in used and not name.startswith(ENV_PREFIX)
    ]


def _devices(job: Job) -> Scalar:
    wanted = fill_keeping_type(job.space.settings.get("devices"), job.options)
    return job.hardware.devices if wanted is None else wanted


def objection(job: Job) -> str | None:
    devices = _devices(job)
    if not as_text(devices).isdecimal() or int(as_text(devices)) < 1:
        return f"'devices' needs a whole number, but got {as_text(devices)}"
    return job.device_shortage(int(as_text(devices)))


def _model_files(model: Model, templates: Sequence[str]) -> list[str]:
    """Returns the files that the commands need, without the same weights in other formats."""
    if "model_dir" not in names_in(*templates):
        return []
    top_level = [name for name in model.files if "/" not in name]
    if not any(name.endswith(".safetensors") for name in top_level):
        return list(model.files)
    return [n for n in top_level if n.endswith(".safetensors") or not n.endswith(WEIGHT_SUFFIXES)]


def recipe(job: Job) -> Recipe:
    settings = Settings(**job.space.settings)
    # A variable that names the port is for the server alone. So is one that is an option, or
    # each of its values would cost a build. The build's command can name it, as {env.NAME}.
    build_env = {k: v for k, v in job.space.env.items() if names_in(v).isdisjoint(_FOR_SERVER)}

    def command(arguments: Sequence[str], env: dict[str, str], context: CommandContext) -> Command:
        values = job.options | {
            "model": job.model.id,
            "revision": job.model.commit or "{revision}",
            "model_dir": context.model_dir,
            "engine_dir": context.engine_dir,
            "host": LOOPBACK,
            "port": context.port,
            "served_name": context.served_name,
        }
        filled_env = {name: fill(value, values) for name, value in env.items()}
        return Command([fill(word, values) for word in arguments], filled_env, folder=job.folder)

    def serve(context: CommandContext) -> Command:
        filled = command(settings.serve, job.space.env, context)
        return replace(filled, env={**job.space.environment(job.options), **filled.env})

    def scripts_digest(toolchain: Toolchain) -> str:
        server = serve(CommandContext())
        parts = script_digests.named([*server.arguments, *server.env.values()], job.folder)
        if toolchain.version == UNKNOWN_VERSION:
            search_path = server.environment().get("PATH")
            parts += script_digests.installed(server.arguments[0], search_path, job.folder)
        return digest(parts)

    stages = []
    if build := settings.build:
        unplaced = command(build, build_env, CommandContext())
        # An edited script or config builds another engine, and so does another folder's.
        files = script_digests.named([*unplaced.arguments, *unplaced.env.values()], job.folder)
        stages.append(
            Stage(
                "build",
                {"command": unplaced.arguments, "env": unplaced.env, "scripts": files},
                lambda context: command(build, build_env, context),
                _model_files(job.model, [*build, *build_env.values()]),
            )
        )
    return Recipe(
        stages,
        serve=serve,
        settings=job.options,
        devices=int(as_text(_devices(job))),
        model_files=_model_files(job.model, [*settings.serve, *job.space.env.values()]),
        forms=_FORMS[settings.api],
        scripts_digest=scripts_digest,
    )


def find_toolchain(job: Job, device: Device) -> tuple[Toolchain, list[str]]:
    settings = Settings(**job.space.settings)
    version = UNKNOWN_VERSION
    if settings.version:
        output = children.run(Command(settings.version, folder=job.folder), timeout_s=300)
        # The last line, because Python tools log lines with the time of day before it.
        version = output.strip().rpartition("\n")[2].strip() or version
    # A container does not inherit the lease, unless the command passes it on.
    is_contained = any(Path(word).name in CONTAINER_RUNNERS for word in settings.serve)
    prefix = settings.serve if is_contained else ()
    return Toolchain(name="command", version=version, prefix=prefix), []


def fixed_settings(space: Space) -> Options:
    """Returns the commands' flags, so that `--tp 4` tells the search what no option says."""
    flags = command_line.flags([*(space.settings.get("build") or ()), *space.settings["serve"]])
    return {**flags, _DEVICES: space.settings.get("devices")}


def own_roles(space: Space) -> dict[str, OptionRole | None]:
    """Gives an option the role of the flag that it fills, as in `--max-num-seqs {n}`."""
    roles: dict[str, OptionRole | None] = {}
    if re.search(r"llama.(cpp|server)", command_line.program(space.settings["serve"])):
        roles |= {"batch_size": None, "--batch-size": None}  # It counts tokens.
    for flag, value in fixed_settings(space).items():
        role = roles.get(flag, usual_role(flag))
        for name in names_in(as_text(value)) & space.options.keys():
            if role and (role != OptionRole.OTHER_PRECISION or not usual_role(name)):
                roles[name] = role
    return roles | {_DEVICES: OptionRole.DEVICES}


# No `usages`, because a user's script may take `--help` for an order to start.
BACKEND = Backend(
    Choices=None,
    recipe=recipe,
    find_toolchain=find_toolchain,
    Settings=Settings,
    objection=objection,
    own_roles=own_roles,
    fixed_settings=fixed_settings,
    program=lambda space: command_line.program(space.settings["serve"]),
    review_space=review_space,
)
