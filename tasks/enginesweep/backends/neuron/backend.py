"""Turns a neuron candidate into commands."""

import itertools
import re
from dataclasses import replace
from functools import partial

from enginesweep.backends.interface import (
    AssumedTime,
    Backend,
    CommandContext,
    InstallHints,
    Job,
    Recipe,
    Stage,
    Usage,
)
from enginesweep.backends.neuron import (
    auto,
    exporting,
    instances,
    options,
    publishing,
    rules,
    toolchain,
    validation,
)
from enginesweep.backends.neuron.instances import Target
from enginesweep.backends.neuron.options import Choices, Settings
from enginesweep.core.config.space import ENV_PREFIX, Options, Space, variables_in
from enginesweep.core.errors import Problem
from enginesweep.core.hardware import Device
from enginesweep.core.model import Model
from enginesweep.core.option_roles import OptionRole
from enginesweep.core.records.run import Plan, Toolchain
from enginesweep.host.processes.children import Command
from enginesweep.host.processes.ports import LOOPBACK
from enginesweep.models import downloads

_OURS_TO_SET = {
    "NEURON_RT_NUM_CORES": "Use the option tensor_parallel_size.",
    "NEURON_PLATFORM_TARGET_OVERRIDE": "Use 'hardware' or 'target'.",
}
_MOST_REFERENCES = 1000
# optimum-neuron's own tests give a server 600 s for models of a few GB, and its SageMaker
# examples give Llama 70B an hour. The weights are sharded on the CPU at every start.
_WARM_UP_S = 420
_WARM_UP_S_A_GIB = 10


def review_space(space: Space) -> list[str]:
    for name in space.env.keys() & _OURS_TO_SET.keys():
        raise Problem(f"cannot be set here. {_OURS_TO_SET[name]}", ("env", name))
    for name, remedy in _OURS_TO_SET.items():
        if ENV_PREFIX + name in space.options:
            raise Problem(f"cannot be set here. {remedy}", ("options", ENV_PREFIX + name))
    return []


def review_model(model: Model) -> None:
    # What is downloaded from an address is exported from its folder.
    if not downloads.is_address(model.id) and not exporting.PLAIN.fullmatch(model.id):
        raise Problem(f"cannot export '{model.id}': {exporting.PLAIN_RULE}. Rename it.")
    if model.commit and not {"config.json", "model_index.json"}.intersection(model.files):
        raise Problem(
            f"{model.id} has neither config.json nor model_index.json. Name a transformers or "
            "diffusers model."
        )
    if "neuron_config.json" in model.files:
        raise Problem(f"{model.id} is a Neuron export already. Name the model that it was made of.")


def review_plan(plan: Plan, position: int) -> list[str]:
    space, hardware = plan.sweep.spaces[position], plan.hardware[position]
    chip, target = instances.chip_of(hardware), space.settings.get("target")
    # It refuses to start on a family that it does not list, even trn2u with trn2's chips.
    family = re.match(r"(trn|inf)\d\w*(?=\.)", space.hardware)
    is_unknown = chip is None or (family and family[0] not in instances.BY_FAMILY)
    if space.hardware != "local" and hardware.family == "neuron" and is_unknown:
        raise Problem(
            f"optimum-neuron does not know {space.hardware}. Sweep AWS's plugin vLLM Neuron "
            "there, with the backend 'command'.",
            ("spaces", position, "hardware"),
        )
    if space.hardware != "local" and chip is None:
        raise Problem(
            f"'{space.hardware}' has no NeuronCores. Name the trn1, inf2 or trn2 instance that is "
            "to serve; a worker without one still compiles.",
            ("spaces", position, "hardware"),
        )
    if chip and target not in (None, chip.target):
        problem = f"{space.hardware} runs engines for {chip.target}, not {target}. Remove it."
        raise Problem(problem, ("spaces", position, "target"))
    kind = options.kind_of(Choices.model_validate(space.point(0)), plan.model)
    return [
        f"The option '{name}' does nothing for {kind} models."
        for name in space.options
        if name not in options.EFFECTIVE[kind] and not name.startswith(ENV_PREFIX)
    ]


def _target(job: Job, device: Device | None) -> Target:
    if named := instances.chip_of(job.hardware):
        return named.target
    present = instances.chip_in(device) if device else None
    return Settings(**job.space.settings).target or (present.target if present else "trn1")


def _for_vllm(export: options.Export) -> list[str]:
    """Returns the flags that optimum-cli hands on to vLLM, and does not list in its help."""
    budget = options.token_budget(export.sequence_length or 0)
    return ["--max_num_batched_tokens", str(budget), "--host", LOOPBACK]


def _serve(job: Job, export: options.Export, context: CommandContext) -> Command:
    """Returns the command that serves the exported folder.

    Given a Hub id, the server would load the weights of its newest commit.
    """
    values = {"served_model_name": context.served_name}
    values |= {name: str(export.flags[name]) for name in options.SHAPE}
    values |= {"port": context.port}
    flags = [word for name, value in values.items() for word in (f"--{name}", value)]
    arguments = ("neuron", "serve", "-m", context.engine_dir, *flags, *_for_vllm(export))
    env, swept = exporting.environment(job), variables_in(job.options)
    return toolchain.command(context.toolchain, *arguments, env=env, handed_in=swept)


def recipe(job: Job) -> Recipe:
    export, flags = options.export_of(job), toolchain.compiler_flags(exporting.environment(job))
    target = _target(job, None)
    is_by_id = exporting.goes_by_id(job.model, export)
    source = job.model.id if is_by_id else CommandContext().model_dir
    inputs = export.flags | {"compiler_flags": flags}
    if tokenizer := job.model.tokenizer:  # The engine holds a copy of it.
        inputs["tokenizer"] = f"{tokenizer.id}@{tokenizer.commit}"
    if added := exporting.files_to_add(job.model, export):
        inputs["added"] = " ".join(added)
    stage = Stage(
        "export",
        inputs,
        partial(exporting.command, job, export, target, job.model.folder or source),
        model_files=added if is_by_id else exporting.source_files(job.model, export),
        perform=partial(exporting.perform, job, export),
        assumed_time=AssumedTime(300, 30),  # A guess at the order of magnitude.
    )
    settings = export.flags | job.env_options | {"target": target, "compiler_flags": flags or None}
    is_served = export.kind == "decoder"
    # An export has no weights. The server would download them while it holds the cores.
    weights = exporting.weights_files(job.model)
    is_published = publishing.is_wanted(job)
    preflights = [publishing.preflight(job)] if is_published else []
    preflights += [validation.preflight(job, export, _for_vllm(export))] if is_served else []
    weights_gib = instances.weights_gib(job.model.shape) if job.model.shape else 0
    return Recipe(
        [stage],
        serve=partial(_serve, job, export) if is_served else None,
        settings=settings | {"optimum_neuron_version": None, "neuronxcc_version": None},
        devices=export.cores,
        model_files=weights if is_served and not job.model.folder else (),
        read_back=partial(exporting.read_back, export),
        obstacle=lambda device: rules.obstacle(job, export, _target(job, device), device),
        publish=partial(publishing.publish, job, export) if is_published else None,
        preflights=preflights,
        warm_up_s=_WARM_UP_S + _WARM_UP_S_A_GIB * weights_gib,
    )


def reference(job: Job) -> Options:
    """Returns a shape that is likely to be built anyway, since all have the same precision."""
    space = job.space
    live = [space.point(0) | space.baseline] if space.baseline is not None else []
    points = map(space.point, range(min(space.size, _MOST_REFERENCES)))
    viable = (
        point
        for point in itertools.chain(live, points)
        if not rules.objection(replace(job, options=point | space.reference))
    )
    if space.hardware == "local" and not live:
        # The worker's chip is not known, and the fewest cores are the likeliest to load on it.
        return min(viable, key=_cores, default=space.point(0))
    return next(viable, space.point(0))


def _cores(point: Options) -> int:
    return Choices.model_validate(point).tensor_parallel_size


def find_toolchain(job: Job, device: Device) -> tuple[Toolchain, list[str]]:
    setting = Settings(**job.space.settings).toolchain
    found = toolchain.find(setting, job.folder, _target(job, device), job.space.env)
    if (version := toolchain.versions(found)[0]) == toolchain.CHECKED_VERSION:
        return found, []
    return found, [
        f"This is optimum-neuron {version}. The commands and rules of enginesweep are those of "
        f"{toolchain.CHECKED_VERSION}."
    ]


def usages(job: Job, found: Toolchain) -> list[Usage]:
    """Returns each subcommand's flags. Without torch-neuronx, `export neuron` lists none."""
    made, context = recipe(job), CommandContext(found)
    unlisted = _for_vllm(options.export_of(job))
    commands: dict[tuple[str, ...], Command] = {}
    commands["export", "neuron"] = made.stages[0].command(context)
    if callable(made.serve):
        commands["neuron", "serve"] = made.serve(context)
    if made.publish:
        commands["neuron", "cache", "synchronize"] = publishing.command(job, "{repo}", found)
    return [
        Usage(
            toolchain.command(found, *words, "--help", env=job.space.env),
            [w for w in real.arguments[len(found.prefix) :] if w[:2] == "--" and w not in unlisted],
        )
        for words, real in commands.items()
    ]


BACKEND = Backend(
    Choices=Choices,
    recipe=recipe,
    find_toolchain=find_toolchain,
    Settings=Settings,
    objection=rules.objection,
    identity=lambda job: options.export_of(job).flags | job.env_options,
    reference=reference,
    auto=auto.AUTO,
    own_roles=lambda _: dict.fromkeys(("auto_cast", "auto_cast_type"), OptionRole.OTHER_PRECISION),
    review_space=review_space,
    review_model=review_model,
    review_plan=review_plan,
    usages=usages,
    # optimum-neuron's own tests export it, and its 8 KV heads suit every size but 12.
    tiny_model=lambda job: "Qwen/Qwen3-0.6B" if options.export_of(job).kind == "decoder" else None,
    install_hints=InstallHints("neuron", [toolchain.PROGRAM], toolchain.FOLDER_VARIABLE),
)
