"""The stage that converts or quantizes the model's weights."""

from dataclasses import replace
from functools import partial

from enginesweep.backends.interface import AssumedTime, CommandContext, Job, Stage
from enginesweep.backends.tensorrt_llm import effective, model_optimizer, toolchain
from enginesweep.backends.tensorrt_llm.effective import Case
from enginesweep.core.config.space import Options
from enginesweep.host.processes.children import Command
from enginesweep.models import resolve

FAMILIES = {
    "llama": ("llama", "mistral", "mixtral"),
    "qwen": ("qwen", "qwen2", "qwen2_moe"),
    "gemma": ("gemma", "gemma2"),
    "phi": ("phi", "phi3", "phi3small", "phimoe"),
    "gpt": ("gpt2", "gpt_bigcode", "starcoder2"),
    "nemotron_nas": ("nemotron-nas", "nemotron_nas"),
}
"""The converters under examples/, and the `model_type`s that each reads."""
_QUANTIZE = "examples/quantization/quantize.py"

_CONVERT_TIME, _QUANTIZE_TIME = AssumedTime(60, 4), AssumedTime(180, 15)
"""Guesses at the order of magnitude."""


def _converter(job: Job, case: Case) -> str | None:
    """Returns the converter's family, or None if the candidate needs quantize.py.

    That script has one interface for all models and all sizes.
    """
    by_type = next((name for name, own in FAMILIES.items() if job.model.model_type in own), None)
    family = job.space.settings.get("trtllm_model_family") or by_type
    quantizes = case.kv_cache_dtype or (case.qformat != "full_prec" and not job.model.quantization)
    lacks_flag = (case.cp_size > 1 and family != "llama") or (
        case.pp_size > 1 and family in ("gemma", "phi")
    )
    return None if quantizes or lacks_flag or family not in FAMILIES else family


def _convert(job: Job, case: Case, family: str, context: CommandContext) -> Command:
    values: Options = {
        "model_dir": context.model_dir,
        "output_dir": context.engine_dir,
        "tp_size": case.tp_size,
        "pp_size": case.pp_size,
        "cp_size": case.cp_size if case.cp_size > 1 else None,
    }
    if family == "gemma":
        values = {"ckpt-type": "hf", "model-dir": context.model_dir}
        values |= {"output-model-dir": context.engine_dir, "world-size": case.tp_size}
    values["dtype"] = case.asked.get("dtype")
    if family == "gpt":  # It would look for the variant in the name of the model's folder.
        bigcode = "santacoder" if "santacoder" in job.model.id.lower() else "starcoder"
        variants = {"gpt_bigcode": bigcode, "gpt2": "gpt2", "starcoder2": "starcoder2"}
        values["gpt_variant"] = variants.get(job.model.model_type or "")
    if family == "nemotron_nas":
        values["trust_remote_code"] = job.space.settings.get("trust_remote_code")
    name = f"examples/{family}/convert_checkpoint.py"
    return toolchain.script(job, context, name, toolchain.flags(values))


def _quantize(job: Job, case: Case, context: CommandContext) -> Command:
    values: Options = {"model_dir": context.model_dir, "output_dir": context.engine_dir}
    values |= {name: getattr(case, name) for name in effective.CHECKPOINT}
    values |= {"dtype": case.asked.get("dtype")}
    values |= {"calib_dataset": toolchain.data(job, "calib_dataset")}
    return toolchain.script(job, context, _QUANTIZE, toolchain.flags(values))


def _inputs(job: Job, values: Options, *, calibrates: bool) -> Options:
    tokenizer = job.model.tokenizer
    if calibrates:
        values = values | {"calib_dataset": job.space.settings.get("calib_dataset")}
        values["tokenizer"] = f"{tokenizer.id}@{tokenizer.commit}" if tokenizer else None
    env = job.space.environment(job.options)
    return values | {f"env.{name}": value for name, value in env.items()}


def for_engine(job: Job) -> list[Stage]:
    """Returns the stage that makes a TensorRT-LLM checkpoint, unless the model is one."""
    if job.model.trtllm_checkpoint is not None:
        return []
    case, files = effective.case(job), resolve.checkpoint_files(job.model)
    values = {name: getattr(case, name) for name in effective.CHECKPOINT}
    if family := _converter(job, case):
        inputs = _inputs(job, values | {"family": family}, calibrates=False)
        command = partial(_convert, job, case, family)
        return [Stage("convert", inputs, command, files, assumed_time=_CONVERT_TIME)]
    inputs = _inputs(job, values, calibrates=True)
    return [
        Stage("quantize", inputs, partial(_quantize, job, case), files, assumed_time=_QUANTIZE_TIME)
    ]


def for_serving(job: Job) -> list[Stage]:
    """Returns the stage that quantizes the weights, if they are to be quantized.

    The result suits every parallel size, and an FP8 KV cache can be switched on for it later.
    """
    case = effective.case(job)
    if case.qformat == "full_prec" or job.model.quantization:
        return []
    values: Options = {
        "qformat": case.qformat,
        "awq_block_size": case.awq_block_size,
        "kv_cache_qformat": "nvfp4" if case.kv_cache_dtype == "nvfp4" else "none",
    }

    inputs = _inputs(replace(job, options={}), values, calibrates=True)
    command = partial(model_optimizer.command, job, values)
    perform = partial(model_optimizer.quantize, job, values)
    files = resolve.checkpoint_files(job.model)
    return [Stage("quantize-hf", inputs, command, files, perform, assumed_time=_QUANTIZE_TIME)]
