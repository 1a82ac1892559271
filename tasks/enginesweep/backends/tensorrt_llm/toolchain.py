"""Finds TensorRT-LLM, and makes commands of its programs and scripts."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from enginesweep.backends import programs
from enginesweep.backends.interface import CommandContext, Job
from enginesweep.backends.tensorrt_llm import logs, options
from enginesweep.core.errors import TrialFailure
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.records.run import Toolchain
from enginesweep.host import settings
from enginesweep.host.processes import children
from enginesweep.host.processes.children import Command

VARIABLE = "ENGINESWEEP_TENSORRT_LLM"
BENCHMARK = "gptManagerBenchmark"
_DEFAULT_SOURCES = {"engine": "/app/tensorrt_llm", "serve": "/opt/Model-Optimizer"}
_BENCHMARK_FOLDERS = ("benchmarks/cpp", "cpp/build/benchmarks")
_BETWEEN_VERSIONS = " with TensorRT "
# From the metadata, because importing tensorrt_llm starts MPI and CUDA. tensorrt is a light import.
_PRINT_VERSIONS = """\
import importlib.metadata as m
try: from tensorrt import __version__ as tensorrt
except ImportError: tensorrt = '-'
print('versions:', m.version('tensorrt_llm'), tensorrt)"""
_NO_TELEMETRY = {"TRTLLM_NO_USAGE_STATS": "1"}
# Bound, the ranks of two trials on one host would all be pinned to its first cores.
_MPI_FLAGS = ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none")


def flags(values: Mapping[str, Scalar]) -> list[str]:
    """Returns words for argparse: a bare switch for True, and nothing for False and None."""
    words = []
    for name, value in values.items():
        if value is not None and value is not False:
            words += [f"--{name}"] if value is True else [f"--{name}", as_text(value)]
    return words


def _variables(job: Job, suffix: str = "") -> list[str]:
    """Returns the variables to read, the release's own first, so that a worker can have several."""
    wanted = str(job.space.settings.get("trtllm_version") or "1")
    series = ["1"]
    if options.recipe_of(job.space) == "engine":
        known = [name for name in options.ENGINE_SERIES if wanted.startswith(name)]
        series = known or list(reversed(options.ENGINE_SERIES))
    return [*(f"{VARIABLE}_{name.replace('.', '_')}{suffix}" for name in series), VARIABLE + suffix]


def source(job: Job, context: CommandContext) -> str:
    if context.toolchain is None:
        return "{source}"
    setting, variables = job.space.settings.get("source"), _variables(job, "_SOURCE")
    named = programs.named_folder(setting, job.folder, *variables)
    return str(named or _DEFAULT_SOURCES[options.recipe_of(job.space)])


def data(job: Job, key: str) -> str | None:
    """Returns a setting's data set: a name, or a path from the sweep file's folder."""
    if (written := job.space.settings.get(key)) is None:
        return None
    path = settings.resolve(written, job.folder)
    return str(path if path.exists() else written)


def benchmark_program(job: Job, context: CommandContext) -> str:
    found = context.toolchain
    if found is None or (not found.prefix and _is_on_path(job, found, BENCHMARK)):
        return BENCHMARK
    paths = [Path(source(job, context), folder, BENCHMARK) for folder in _BENCHMARK_FOLDERS]
    return str(next(filter(Path.exists, paths), paths[0]))


def _is_on_path(job: Job, found: Toolchain, program: str) -> bool:
    return bool(shutil.which(program, path=programs.search_path(found, job.space.env)))


def under_mpirun(words: Sequence[str], ranks: int) -> list[str]:
    return ["mpirun", "-n", str(ranks), *_MPI_FLAGS, *words]


def command(job: Job, context: CommandContext, words: Sequence[str], ranks: int = 1) -> Command:
    env = _NO_TELEMETRY | job.space.environment(job.options)
    if ranks > 1:
        words = under_mpirun(words, ranks)
    return replace(
        programs.command(context.toolchain, words, env, env.keys() - job.space.env.keys()),
        # The builder and the scripts leave files in their working folder.
        folder=Path(context.work_dir) if Path(context.work_dir).is_absolute() else None,
        symptoms=logs.SYMPTOMS,
        remedies=logs.REMEDIES,
    )


def script(
    job: Job, context: CommandContext, name: str, words: Sequence[str], ranks: int = 1
) -> Command:
    return command(job, context, ["python3", f"{source(job, context)}/{name}", *words], ranks)


def version(found: Toolchain) -> str:
    return found.version.partition(_BETWEEN_VERSIONS)[0]


def release(version: str) -> tuple[int, ...]:
    """Returns a version's first two numbers. A release candidate counts as its release."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def cuda_version(found: Toolchain) -> int | None:
    """Returns the major version of CUDA that the release is built for. 1.1 is built for both."""
    numbers = release(version(found))
    return None if numbers in ((), (1, 1)) else 13 if numbers > (1, 1) else 12


def _unusable(job: Job, problem: str, suffix: str = "") -> TrialFailure:
    key = "source" if suffix else "toolchain"
    remedy = f"Set {_variables(job, suffix)[0]} on the worker, or the space's '{key}'."
    return TrialFailure("unavailable", f"{problem}. {remedy}")


def _locate(job: Job) -> Toolchain:
    program = "trtllm-build" if options.recipe_of(job.space) == "engine" else "trtllm-serve"
    setting = job.space.settings.get("toolchain")
    if found := programs.locate("tensorrt-llm", program, setting, job.folder, *_variables(job)):
        return found
    raise _unusable(job, f"{program} is not on PATH")


def _needed_release(job: Job, installed: str) -> str | None:
    """Returns the release that the space needs, or None if the installed one will do."""
    wanted = job.space.settings.get("trtllm_version")
    if wanted:
        return None if re.match(rf"{re.escape(wanted)}(?!\d)", installed) else str(wanted)
    if options.recipe_of(job.space) == "serve":
        return "1.x" if installed.startswith("0.") else None
    return None if installed.startswith(options.ENGINE_SERIES) else "0.17 or 0.18"


def find(job: Job) -> Toolchain:
    found = _locate(job)
    try:
        output = children.run(
            command(job, CommandContext(found), ["python3", "-c", _PRINT_VERSIONS]), 600
        )
    except TrialFailure as failure:
        raise _unusable(job, f"the toolchain's python3 has no tensorrt_llm: {failure}") from None
    if not (printed := re.search(r"^versions: (\S+) (\S+)$", output, re.M)):
        raise _unusable(job, f"the toolchain printed no versions: {output[-200:]}")
    if needed := _needed_release(job, printed[1]):
        raise _unusable(job, f"the space needs TensorRT-LLM {needed}, and this is {printed[1]}")
    # An engine does not load even in a TensorRT that differs in its last digit.
    versions = [part for part in printed.groups() if part != "-"]
    return found.model_copy(update={"version": _BETWEEN_VERSIONS.join(versions)})


def require_programs(job: Job, found: Toolchain, commands: Sequence[Command]) -> None:
    """Raises if a program is missing, which would otherwise show only after the build."""
    if found.prefix:
        return  # The files are inside a container.
    root = source(job, CommandContext(found))
    for program, *arguments in (one.arguments for one in commands):
        for word in (program, *arguments):
            is_ours = word.endswith((".py", BENCHMARK)) and word.startswith(root)
            if is_ours and not Path(word).is_file():
                raise _unusable(job, f"{word} does not exist", "_SOURCE")
        if not _is_on_path(job, found, program):
            raise _unusable(job, f"{program} is not on the toolchain's PATH")
