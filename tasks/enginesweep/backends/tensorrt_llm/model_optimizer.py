"""Quantizes weights for the serve recipe, with hf_ptq.py of NVIDIA's Model Optimizer."""

import os
import re
from dataclasses import replace
from pathlib import Path

from enginesweep.backends.interface import CommandContext, Job, Runner
from enginesweep.backends.tensorrt_llm import toolchain
from enginesweep.core.config.space import Options
from enginesweep.host.processes.children import Command

PYTHON_VARIABLE = "ENGINESWEEP_MODEL_OPTIMIZER_PYTHON"
_FOLDER_SINCE_0_46 = "examples/hf_ptq"
_FOLDER_BEFORE = "examples/llm_ptq"
# From 0.39, the script's own default includes a gated data set.
_DATASET = "cnn_dailymail"
_PRINT_FACTS = """\
import importlib.metadata as m, os, sys
print('model optimizer:', m.version('nvidia-modelopt'), os.path.isdir(sys.argv[1]))"""


def _python(job: Job, context: CommandContext) -> str:
    """Returns the Python that has Model Optimizer. From 1.3, TensorRT-LLM's own lacks it."""
    if context.toolchain is None:
        return "python3"
    setting = job.space.settings.get("quantize_python")
    if named := setting or os.environ.get(PYTHON_VARIABLE):
        # Not resolved, for a virtual environment's Python is a link out of it.
        return os.path.abspath((job.folder if setting else Path()) / os.path.expanduser(named))
    beside = Path(toolchain.source(job, context), ".venv/bin/python")
    return str(beside) if beside.exists() else "python3"


def python(job: Job, context: CommandContext, *words: str) -> Command:
    """Returns a command of the Python that quantizes. The server's variables do not reach it."""
    return toolchain.command(replace(job, options={}), context, [_python(job, context), *words])


def dataset(job: Job) -> str:
    return toolchain.data(job, "calib_dataset") or _DATASET


def script(job: Job, context: CommandContext, is_recent: bool | None = None) -> str:
    """Returns the path of hf_ptq.py. Unless told, it looks where this host's checkout has it."""
    source = toolchain.source(job, context)
    if is_recent is None:
        is_recent = Path(source, _FOLDER_SINCE_0_46).is_dir()
    return f"{source}/{_FOLDER_SINCE_0_46 if is_recent else _FOLDER_BEFORE}/hf_ptq.py"


def inspect(job: Job, context: CommandContext, run: Runner) -> tuple[str | None, str]:
    """Returns the installed version and the script's path, which may be inside a container."""
    folder = f"{toolchain.source(job, context)}/{_FOLDER_SINCE_0_46}"
    output = run(python(job, context, "-c", _PRINT_FACTS, folder))
    found = re.search(r"^model optimizer: (\S+) (True|False)$", output, re.M)
    return (found[1] if found else None), script(job, context, found and found[2] == "True")


def command(job: Job, values: Options, context: CommandContext, path: str | None = None) -> Command:
    path = path or script(job, context)
    own: Options = {"pyt_ckpt_path": context.model_dir, "export_path": context.engine_dir}
    own |= values | {"dataset": dataset(job)}
    own["trust_remote_code"] = job.space.settings.get("trust_remote_code")
    if own["qformat"] == "w4a8_awq" and Path(path).parent.match(_FOLDER_SINCE_0_46):
        own["qformat"] = "w4a8_awq_beta"  # 0.47 has only this name.
    return python(job, context, path, *toolchain.flags(own))


def quantize(job: Job, values: Options, context: CommandContext, run: Runner) -> Options:
    version, path = inspect(job, context, run)
    run(command(job, values, context, path))
    return {"modelopt_version": version} if version else {}
