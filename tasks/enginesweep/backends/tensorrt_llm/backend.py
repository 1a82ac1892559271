"""Turns a tensorrt-llm candidate into commands."""

import itertools
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from enginesweep.backends.interface import (
    Backend,
    BenchmarkContext,
    CommandContext,
    InstallHints,
    Job,
    Recipe,
    Usage,
    VendorBenchmark,
)
from enginesweep.backends.tensorrt_llm import (
    auto,
    benchmark,
    checkpoint,
    checks,
    effective,
    engine,
    loads,
    options,
    preflights,
    review,
    roles,
    rules,
    serve_config,
    toolchain,
    yaml_options,
)
from enginesweep.core.config.goal import Goal
from enginesweep.core.config.space import Options, Space
from enginesweep.core.config.workload import Level, Workload
from enginesweep.core.errors import TrialFailure
from enginesweep.core.hardware import Device
from enginesweep.core.records.run import Plan, Toolchain
from enginesweep.core.shortlist import ShortlistRank
from enginesweep.host.processes.children import Command
from enginesweep.host.processes.ports import LOOPBACK
from enginesweep.models import resolve

_SIZES = ("tp_size", "pp_size", "max_seq_len", "max_num_tokens", "enable_chunked_context")
_PRECISE: Options = {"qformat": "full_prec", "kv_cache_dtype": None}
_INEXACT_KEYS = re.compile(r"^speculative_config|^sparse_attention|dtype|quantization|precision")
# Importing, compiling kernels, tuning them and capturing CUDA graphs, with empty caches.
_COLD_START_S = 900
# Their sizes suit AWQ and two GPUs. 0.17 and 0.18 know no Qwen3.
_TINY_MODELS = {"serve": "Qwen/Qwen3-0.6B", "engine": "Qwen/Qwen2.5-0.5B-Instruct"}
_WITH_OWN_HELP = ("trtllm-build", "trtllm-serve", toolchain.BENCHMARK, ".py")


def _tool_commands(job: Job, plan: Plan, context: CommandContext) -> list[Command]:
    job, quality = replace(job, plan=plan), plan.sweep.quality
    return (checks.commands(job, quality, context) if quality else []) + [
        benchmark.command(job, load, level, context)
        for load in loads.of(job)
        for level in load.levels
    ]


def _examine(job: Job, bench: BenchmarkContext) -> str | None:
    job = replace(job, plan=bench.plan)
    if changed := engine.surprises(job, bench.settings):
        bench.warn(f"trtllm-build changed a setting: {'; '.join(changed)}.")
    built = {name: bench.settings[name] for name in (*effective.CHECKPOINT, *effective.BUILD)}
    all_loads = loads.of(job, built)
    if bench.quality and (rejection := checks.gate(job, bench, bench.quality, all_loads)):
        return rejection
    return next(filter(None, (benchmark.climb(job, bench, load) for load in all_loads)), None)


def _serve(job: Job, is_quantized: bool, context: CommandContext) -> Command:
    found, folder = context.toolchain, context.engine_dir if is_quantized else context.model_dir
    if found and found.prefix and Path(context.work_dir).is_dir():
        # It serves a folder under its name, and only a name can prove that a container is ours.
        link = Path(context.work_dir, context.served_name)
        link.symlink_to(folder)
        folder = str(link)
    values: Options = {"host": LOOPBACK, "port": context.port}
    # The older spelling of --config, which every 1.x has.
    values["extra_llm_api_options"] = f"{context.work_dir}/{serve_config.FILE_NAME}"
    # It spawns its own ranks. Without mpirun's flags, that hangs on a host with fewer cores.
    words = toolchain.under_mpirun(["trtllm-serve", folder, *toolchain.flags(values)], 1)
    return toolchain.command(job, context, words)


def _read_back_served(qformat: str | None, context: CommandContext) -> Options:
    made = (
        effective.format_of(resolve.quantization_in(Path(context.engine_dir))) if qformat else None
    )
    if made != qformat:
        raise TrialFailure("invalid", f"the checkpoint is {made}, and {qformat} was requested")
    return {"trtllm_version": toolchain.version(context.toolchain) if context.toolchain else None}


def recipe(job: Job) -> Recipe:
    name, ranks = options.recipe_of(job.space), effective.case(job).ranks
    settings = effective.settings(job)
    settings |= {"recipe": name, "trtllm_version": job.space.settings.get("trtllm_version")}
    # All of them even if a stage needs them only once, or a download would hold the GPUs.
    files = resolve.checkpoint_files(job.model)
    if name == "engine":
        stages = [*checkpoint.for_engine(job), engine.stage(job)]
        tool = VendorBenchmark(
            partial(_tool_commands, job), partial(_examine, job), partial(checks.summary, job)
        )
        return Recipe(
            stages,
            tool,
            settings,
            ranks,
            files,
            read_back=partial(engine.read_back, job),
            preflights=preflights.for_engine(job),
        )
    stages = checkpoint.for_serving(job)
    return Recipe(
        stages,
        partial(_serve, job, bool(stages)),
        settings,
        ranks,
        files,
        files=lambda _: {serve_config.FILE_NAME: serve_config.text(settings)},
        read_back=partial(_read_back_served, str(settings["qformat"]) if stages else None),
        preflights=preflights.for_serving(job, settings, quantizes=bool(stages)),
        warm_up_s=_COLD_START_S,
    )


def _precise(job: Job) -> Options:
    base = job.space.point(0) | (job.space.baseline or {})
    for name, value in _PRECISE.items():
        if name in base and name not in effective.fixed_by(job):
            base[name] = None if None in job.space.options[name] else value
    if options.recipe_of(job.space) == "serve":
        for name in filter(yaml_options.is_key, base):
            base[name] = yaml_options.without(name, base[name], _INEXACT_KEYS)
    return base


def reference(job: Job) -> Options:
    """Returns unquantized options in the first sizes that fit: the space's, or more GPUs."""
    space, base = job.space, _precise(job)
    spellings = {yaml_options.usual_name(name): name for name in space.options}
    names = [spellings[name] for name in _SIZES if spellings.get(name) in space.swept]
    rows = itertools.product(*(space.options[name] for name in names))
    listed = (base | dict(zip(names, row, strict=True)) for row in rows)
    larger = (base | {spellings.get("tp_size", "tp_size"): size} for size in (2, 4, 8))
    viable = (
        point
        for point in itertools.chain([base], listed, larger)
        if not rules.objection(replace(job, options=point | space.reference))
    )
    return next(viable, base)


def identity(job: Job) -> Options:
    """Returns the settings in force. A key that is null counts as one that is left out."""
    idle = ("attention_dp_config",) if job.options.get("enable_attention_dp") is False else ()
    settings = effective.settings(job).items()
    return {n: value for n, value in settings if value is not None and not n.startswith(idle)}


def shortlist(space: Space, settings: Options, goal: Goal) -> ShortlistRank | None:
    """Ranks as TensorRT Cloud picks: by quantization, on the fewest GPUs (for latency, most)."""
    if not space.settings.get("picks"):
        return None
    block, cache = settings.get("awq_block_size"), settings.get("kv_cache_dtype")
    words = [settings.get("qformat"), block and f"block {block}", cache and f"{cache} KV"]
    gpus = int(settings.get("tp_size") or 1) * int(settings.get("pp_size") or 1)
    preference = -gpus if goal.objective.endswith("latency") else gpus
    return ShortlistRank(", ".join(str(word) for word in words if word), preference)


def _commands(job: Job, context: CommandContext) -> list[Command]:
    made = recipe(job)
    commands = [stage.command(context) for stage in made.stages]
    if callable(made.serve):
        return [*commands, made.serve(context)]
    if job.plan:
        return commands + _tool_commands(job, job.plan, context)
    workload = Workload.model_validate({"input_tokens": 1, "output_tokens": 1, "concurrency": 1})
    load = loads.Load(workload, [Level(1, 1)], effective.case(job), True, 1, 1)
    return [*commands, benchmark.command(job, load, load.levels[0], context)]


def _on_this_worker(job: Job, device: Device) -> Job:
    """Returns the job with this worker's GPU as its hardware.

    `local` has no data sheet, and one name may stand for cards with less memory.
    """
    capability = re.fullmatch(r"sm_(\d+)", device.architecture)
    found = {
        "accelerator": job.hardware.accelerator or device.name,
        "compute_capability": int(capability[1]) if capability else None,
        "memory_gib": device.memory_gib,
        "open_count": True,  # Too few GPUs say nothing about the candidate. The lease tells that.
    }
    return replace(job, hardware=job.hardware.model_copy(update=found))


def find_toolchain(job: Job, device: Device) -> tuple[Toolchain, list[str]]:
    if device.family != "gpu":
        message = f"TensorRT-LLM needs an NVIDIA GPU, and nvidia-smi finds none on {device.host}."
        raise TrialFailure("unavailable", message)
    if reason := rules.objection(_on_this_worker(job, device)):
        raise TrialFailure("invalid", f"on {device.host}, {reason}")
    found = toolchain.find(job)
    toolchain.require_programs(job, found, _commands(job, CommandContext(found)))
    return found, []


def usages(job: Job, found: Toolchain) -> list[Usage]:
    context, flags = CommandContext(found), dict[tuple[str, ...], set[str]]()
    for command in _commands(job, context):
        words = list(command.arguments[len(found.prefix) :])
        at = next(at for at, word in enumerate(words) if word.endswith(_WITH_OWN_HELP))
        program = words[at - 1 : at + 1] if words[at].endswith(".py") else [words[at]]
        if words[at].endswith("trtllm-serve"):  # Alone it lists subcommands.
            program.append("serve")
        used = {word.partition("=")[0] for word in words[at + 1 :] if word.startswith("--")}
        flags.setdefault(tuple(program), set()).update(used)
    return [
        Usage(toolchain.command(job, context, [*program, "--help"]), sorted(used))
        for program, used in flags.items()
    ]


BACKEND = Backend(
    Choices=options.Choices,
    recipe=recipe,
    find_toolchain=find_toolchain,
    Settings=options.Settings,
    objection=rules.objection,
    identity=identity,
    reference=reference,
    auto=auto.AUTO,
    own_roles=roles.of,
    shortlist=shortlist,
    review_space=review.space,
    review_model=review.model,
    review_plan=review.plan,
    usages=usages,
    install_hints=InstallHints(
        "gpu",
        ["trtllm-serve", "trtllm-build"],
        toolchain.VARIABLE,
        releases={
            "_1": {"recipe": "serve"},
            "_0_18": {"trtllm_version": "0.18"},
            "_0_17": {"trtllm_version": "0.17"},
        },
    ),
    fixed_settings=lambda space: effective.DEFAULTS[options.recipe_of(space)],
    cuda_version=toolchain.cuda_version,
    tiny_model=lambda job: _TINY_MODELS[options.recipe_of(job.space)],
    version_setting="trtllm_version",
)
