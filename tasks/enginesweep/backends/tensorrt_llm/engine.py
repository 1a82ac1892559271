"""Builds an engine with trtllm-build, and reads back what was really built."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from enginesweep.backends.interface import AssumedTime, CommandContext, Job, Runner, Stage
from enginesweep.backends.tensorrt_llm import effective, logs, options, rules, toolchain
from enginesweep.core.config.space import Options
from enginesweep.core.errors import TrialFailure
from enginesweep.core.fields import as_text
from enginesweep.host.processes.children import Command
from enginesweep.models import resolve
from enginesweep.models.config_json import checkpoint_options

_BARE_SWITCHES = (
    "enable_debug_output",
    "fast_build",
    "gather_all_token_logits",
    "gather_context_logits",
    "gather_generation_logits",
    "monitor_memory",
    "strip_plan",
    "weight_sparsity",
    "weight_streaming",
)
_IN_CONFIG = {"strip_plan": "use_strip_plan", "fast_build": "manage_weights"}
_LIMITS = ("max_batch_size", "max_num_tokens", "max_seq_len", "max_input_len", "max_beam_width")
_SPECULATIVE_MODES = {
    1: None,
    2: "draft_tokens_external",
    4: "medusa",
    8: "lookahead_decoding",
    16: "explicit_draft_tokens",
    32: "eagle",
}


def _command(job: Job, context: CommandContext) -> Command:
    case = effective.case(job)
    values = {name: case.asked[name] for name in effective.BUILD if name in case.asked}
    if case.max_input_len > effective.BUILD["max_input_len"]:
        values.setdefault("max_input_len", case.max_input_len)
    modules = values.pop("lora_target_modules", "").split()
    for name, value in values.items():
        if isinstance(value, bool) and name not in _BARE_SWITCHES:
            values[name] = "enable" if value else "disable"
    is_converted = job.model.trtllm_checkpoint is not None
    folders = {
        "checkpoint_dir": context.model_dir if is_converted else context.input_dir,
        "output_dir": context.engine_dir,
        "output_timing_cache": f"{context.work_dir}/model.cache",
    }
    words = ["trtllm-build", *toolchain.flags(folders | values)]
    words += ["--lora_target_modules", *modules] if modules else []
    return toolchain.command(job, context, words)


def _perform(job: Job, context: CommandContext, run: Runner) -> Options:
    facts = logs.build_facts(run(_command(job, context)))
    folder = Path(context.engine_dir)
    _read(folder)
    for rank in range(effective.case(job).ranks):
        if not (folder / f"rank{rank}.engine").is_file():
            raise TrialFailure("crashed", f"trtllm-build ended well, but left no rank{rank}.engine")
    return facts


def stage(job: Job) -> Stage:
    """Returns the build stage. Its key is the options in force, so equivalent ones share it."""
    case = effective.case(job)
    inputs = {name: getattr(case, name) for name in effective.BUILD}
    inputs |= {f"env.{name}": text for name, text in job.space.environment(job.options).items()}
    files = resolve.checkpoint_files(job.model) if job.model.trtllm_checkpoint is not None else ()
    command, perform = partial(_command, job), partial(_perform, job)
    guess = AssumedTime(120, 8)
    return Stage("build", inputs, command, files, perform, is_tuned=True, assumed_time=guess)


def settings_in(config: dict[str, Any]) -> Options:
    """Returns what an engine's config.json says, under the names of the options."""
    model, build = config["pretrained_config"], config["build_config"]
    recorded = model | build | build.get("lora_config", {}) | build["plugin_config"]
    found: Options = {
        name: recorded[key]
        for name in effective.BUILD
        if (key := _IN_CONFIG.get(name, name)) in recorded
    }
    found |= {name: found[name] or "disable" for name in found if name.endswith("_plugin")}
    found |= {name: int(build[name]) for name in _LIMITS}
    modules = set(recorded.get("lora_target_modules") or ())
    found["lora_target_modules"] = " ".join(m for m in options.LORA_MODULES if m in modules) or None
    mode = recorded.get("speculative_decoding_mode", 1)
    found["speculative_decoding_mode"] = _SPECULATIVE_MODES.get(mode, str(mode))
    found |= checkpoint_options(model)
    qformat = effective.format_of(model["quantization"].get("quant_algo"))
    return found | {"qformat": qformat, "trtllm_version": str(config["version"])}


def _read(folder: Path) -> Options:
    try:
        return settings_in(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"the engine's config.json cannot be read ({error!r})"
        raise TrialFailure("crashed", message) from None


def foreseen(job: Job, built: Options) -> Options:
    """Returns the settings that the build should give, for the context that the builder found."""
    drafts = int(built.get("max_draft_len") or 0) if built["speculative_decoding_mode"] else 0
    context = {"context_tokens": int(built["max_seq_len"] or 0) - drafts}
    case = effective.case(replace(job, model=job.model.model_copy(update=context)))
    names = [*effective.CHECKPOINT, *effective.BUILD]
    return {name: getattr(case, name) for name in names if getattr(case, name) is not None}


def surprises(job: Job, built: Options) -> list[str]:
    """Returns the options that the builder has changed in a way that no override foretold."""
    expected, asked = foreseen(job, built), effective.asked(job)
    return [
        f"{name} is {as_text(built[name])}, not {as_text(value)}"
        for name, value in expected.items()
        if name in asked and built.get(name, value) != value
    ]


def read_back(job: Job, context: CommandContext) -> Options:
    built = _read(Path(context.engine_dir))
    expected = foreseen(job, built)
    for name, value in expected.items():
        if name in _LIMITS and int(built[name] or 0) < int(value or 0):
            problem = f"the engine has a {name} of {built[name]}, and {value} was requested"
            raise TrialFailure("invalid", problem)
    for name in ("qformat", "kv_cache_dtype", "tp_size", "pp_size", "cp_size"):
        if built[name] != expected.get(name):
            has, wanted = as_text(built[name]), as_text(expected.get(name))
            raise TrialFailure(
                "invalid", f"the engine has {name} {has}, and {wanted} was requested"
            )
    if reason := rules.objection(job, built):
        raise TrialFailure("invalid", f"as the engine was built, {reason}")
    return effective.settings(job, built) | {"trtllm_version": built["trtllm_version"]}
