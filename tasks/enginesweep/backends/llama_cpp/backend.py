"""Turns a llama-cpp candidate into commands."""

import sys
from collections.abc import Mapping
from pathlib import Path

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
from enginesweep.backends.llama_cpp import auto, checkpoint, slots, sources, toolchain
from enginesweep.backends.llama_cpp.flags import ENGINE_FILE, flags
from enginesweep.backends.llama_cpp.options import Choices, Settings
from enginesweep.core.config.space import ENV_PREFIX, Options, Space, variables_in
from enginesweep.core.errors import Problem
from enginesweep.core.hardware import Device
from enginesweep.core.model import Model
from enginesweep.core.option_roles import OptionRole
from enginesweep.core.records.run import Toolchain
from enginesweep.host.processes.children import Command
from enginesweep.host.processes.ports import LOOPBACK
from enginesweep.models import resolve

# These follow the quickstart.
_CONVERT_TIME = AssumedTime(3, 12)
_QUANTIZE_TIME = AssumedTime(1, 8)
_COPY_TIME = AssumedTime(1, 2)
_START_TIME = AssumedTime(1, 2)
_PLACEMENT = ("threads", "gpu_layers")
_WAY_OUT = (
    "Use a GGUF repo of this model, or convert it with llama.cpp's convert_hf_to_gguf.py and name "
    "the GGUF file as 'model'."
)


def review_space(space: Space) -> list[str]:
    for name in (*space.env, *variables_in(space.point(0))):
        if name.startswith("LLAMA_ARG_"):
            place = ("env", name) if name in space.env else ("options", ENV_PREFIX + name)
            raise Problem("would not reach a promoted config. Use an option.", place)
    return []


def review_model(model: Model) -> None:
    if sources.ggufs(model):
        return
    if not sources.safetensors(model):
        raise Problem(f"{model.id} has neither GGUF nor safetensors weights. {_WAY_OUT}")
    try:
        checkpoint.check_config(resolve.read_json(model, "config.json"))
        checkpoint.tokenizer_kind(resolve.read_json(model, "tokenizer.json"))
    except checkpoint.Unsupported as error:
        raise Problem(f"cannot convert {model.id} to GGUF: {error}. {_WAY_OUT}") from None


def objection(job: Job) -> str | None:
    choices = Choices.model_validate(job.options)
    if choices.parallel > slots.MOST:
        return f"parallel is {choices.parallel}, and llama.cpp has at most {slots.MOST} slots"
    if choices.flash_attn == "off" and choices.cache_type_v not in ("f32", "f16", "bf16"):
        return f"cache_type_v {choices.cache_type_v} needs flash attention, and flash_attn is off"
    if "ubatch_size" in job.options and choices.ubatch_size > choices.batch_size:
        return (
            f"ubatch_size {choices.ubatch_size} is above batch_size {choices.batch_size}, to which "
            "llama.cpp would silently lower it"
        )
    # The server would answer such a request with HTTP 200 and too few tokens.
    slot_tokens = slots.ctx_size(job, choices) // choices.parallel
    if slot_tokens < job.longest_request_tokens:
        return (
            f"ctx_size {choices.ctx_size} leaves each of {choices.parallel} slots {slot_tokens} "
            f"tokens of context, and a request needs {job.longest_request_tokens}"
        )
    try:
        sources.choose(job.model, choices.quantization, choices.gguf)
    except sources.NoSource as error:
        return str(error)
    return None


def _engine_file(folder: str, shards: int) -> str:
    """Returns the GGUF's path, or its first shard's. llama.cpp finds the others by their names."""
    return f"{folder}/{ENGINE_FILE if shards < 2 else f'model-00001-of-{shards:05}.gguf'}"


def _own_tool(module: str, *arguments: str) -> Command:
    return Command([sys.executable, "-P", "-m", f"{__package__}.{module}", *arguments])


def _stages(job: Job, source: sources.Source) -> list[Stage]:
    def ready(context: CommandContext) -> list[str]:
        return [str(Path(context.model_dir, file)) for file in source.files]

    def convert(context: CommandContext) -> Command:
        return _own_tool("convert", context.model_dir, f"{context.engine_dir}/{ENGINE_FILE}")

    def quantize(context: CommandContext) -> Command:
        origin = ready(context)[0] if source.files else f"{context.input_dir}/{ENGINE_FILE}"
        arguments = (origin, f"{context.engine_dir}/{ENGINE_FILE}", str(source.quantize_to))
        return toolchain.command(context.toolchain, "llama-quantize", *arguments, env=job.space.env)

    def adopt(context: CommandContext) -> Command:
        return _own_tool("adopt", context.engine_dir, *ready(context))

    stages = []
    if not source.files:
        files = [*resolve.METADATA_FILES, *sources.safetensors(job.model)]
        converter = {"converter": checkpoint.CONVERTER_VERSION}
        stages.append(Stage("convert", converter, convert, files, assumed_time=_CONVERT_TIME))
    if source.quantize_to:
        inputs = {"from": source.files, "type": source.quantize_to}
        stages.append(
            Stage("quantize", inputs, quantize, source.files, assumed_time=_QUANTIZE_TIME)
        )
    return stages or [
        Stage("copy", {"from": source.files}, adopt, source.files, assumed_time=_COPY_TIME)
    ]


def recipe(job: Job) -> Recipe:
    choices = Choices.model_validate(job.options)
    source = sources.choose(job.model, choices.quantization, choices.gguf)
    settings = choices.model_dump() | {
        "ctx_size": slots.ctx_size(job, choices),
        "ubatch_size": min(choices.ubatch_size, choices.batch_size),
    }
    settings |= job.env_options

    def serve(context: CommandContext) -> Command:
        engine_file = _engine_file(
            context.engine_dir, 1 if source.quantize_to else len(source.files)
        )
        values = flags(engine_file, settings)
        values |= {"alias": context.served_name, "host": LOOPBACK, "port": context.port}
        arguments = [word for flag, value in values.items() for word in (f"--{flag}", value)]
        env = job.space.environment(job.options)
        arguments.append("--metrics")
        return toolchain.command(
            context.toolchain,
            "llama-server",
            *arguments,
            env=env,
            handed_in=variables_in(job.options),
        )

    return Recipe(
        _stages(job, source), serve, settings, job.hardware.devices, assumed_start=_START_TIME
    )


def reference(job: Job) -> Options:
    """Returns the most precise weights that the model has, with llama.cpp's plainest settings."""
    first = job.space.point(0)
    placement = {name: value for name, value in first.items() if name in _PLACEMENT}
    wanted = job.space.reference.get("quantization") or job.space.reference.get("gguf")
    weights: Mapping[str, str | None] = {}
    if not wanted:
        weights = sources.most_precise(job.model) or {"quantization": None}
    return {"parallel": 1, **placement, **weights}


def find_toolchain(job: Job, device: Device) -> tuple[Toolchain, list[str]]:
    found = toolchain.find(Settings(**job.space.settings).toolchain, job.folder, **job.space.env)
    return found, toolchain.warnings(found, device)


def usages(job: Job, found: Toolchain) -> list[Usage]:
    passed = [*flags(ENGINE_FILE, recipe(job).settings), "alias", "host", "port"]
    return [Usage(toolchain.command(found, "llama-server", "--help"), [f"--{f}" for f in passed])]


BACKEND = Backend(
    Choices=Choices,
    recipe=recipe,
    find_toolchain=find_toolchain,
    Settings=Settings,
    objection=objection,
    reference=reference,
    auto=auto.AUTO,
    # llama.cpp batches `parallel` requests. Its `batch_size` counts tokens, and limits a step only
    # through the micro-batch.
    own_roles=lambda _: {"gguf": OptionRole.WEIGHT_FORMAT, "batch_size": None},
    common_names={"parallel": "max_batch_size", "batch_size": "max_num_tokens"},
    review_space=review_space,
    review_model=review_model,
    usages=usages,
    worker_options=_PLACEMENT,
    install_hints=InstallHints(
        "cpu", ["llama-server"], toolchain.FOLDER_VARIABLE, is_downloaded=toolchain.is_downloaded
    ),
)
