"""Finds llama.cpp's programs: in the setting, else on PATH, else from conda-forge."""

import functools
import platform
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from types import MappingProxyType

from enginesweep.backends import conda, programs
from enginesweep.core.errors import TrialFailure
from enginesweep.core.hardware import Device
from enginesweep.core.records.run import Toolchain
from enginesweep.host.processes import children
from enginesweep.host.processes.children import Command
from enginesweep.host.processes.ports import LOOPBACK, free_port
from enginesweep.host.processes.root_cause import Symptoms

FOLDER_VARIABLE = "ENGINESWEEP_LLAMA_CPP"
_NAME = "llama.cpp"
_CONDA_VERSION = "9222"
SYMPTOMS: Symptoms = (
    ("invalid", r"requires flash_attn|n_seq_max must be|error while handling argument"),
    ("invalid", r"unknown model architecture|requantizing from type|importance matrix"),
    ("invalid", r"does not divide|failed to open GGUF|invalid magic"),
)


def command(
    toolchain: Toolchain | None,
    program: str,
    /,
    *arguments: str,
    env: Mapping[str, str] = MappingProxyType({}),
    handed_in: Collection[str] = (),
) -> Command:
    """Returns the program's command, by its bare name if there is no toolchain, as in `plan`."""
    if toolchain and toolchain.folder:
        program = str(Path(toolchain.folder, program))
    words = programs.behind_prefix(toolchain, [program, *arguments], env, handed_in)
    # llama.cpp reads every flag from the environment too, and each must arrive by one route.
    return Command(words, env, unset=("LLAMA_",), symptoms=SYMPTOMS)


def find(setting: str | tuple[str, ...] | None, folder: Path, /, **env: str) -> Toolchain:
    """Finds or installs llama.cpp. A space's `env` may be what finds its libraries or GPUs."""
    found = programs.locate(_NAME, "llama-server", setting, folder, FOLDER_VARIABLE)
    if found is None:
        # CUDA builds share the name, so the build string is pinned too.
        apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
        spec = f"{_NAME} =={_CONDA_VERSION} {'mps' if apple_silicon else 'cpu'}_*"
        found = Toolchain(name=_NAME, version="", folder=str(conda.installed(_NAME, spec)))
    return _probe(found, **env)


def is_downloaded() -> bool:
    return conda.is_installed(_NAME)


@functools.cache
def _probe(found: Toolchain, /, **env: str) -> Toolchain:
    output = children.run(command(found, "llama-server", "--version", env=env), timeout_s=120)
    if not (version := re.search(r"^version: (.+)$", output, re.M)):
        raise TrialFailure("invalid", f"llama-server --version printed no version: {output[-200:]}")
    text = version[1].strip()
    # conda-forge's build calls itself version 1, so the package's record is the better source.
    records = Path(found.folder).parent.glob("conda-meta/llama.cpp-*.json") if found.folder else ()
    for record in records:
        text = f"{record.stem.removeprefix('llama.cpp-')} {text.partition(' ')[2]}"
    return found.model_copy(update={"version": text, **_abilities(found, env)})


def _abilities(toolchain: Toolchain, env: dict[str, str]) -> dict[str, object]:
    """Returns the CPU features that the build uses, and whether it uses GPUs.

    The server lists them at this log level, before it finds that the model does not exist.
    """
    address = ("--host", LOOPBACK, "--port", str(free_port()))
    arguments = ("-lv", "4", "-m", "/nonexistent.gguf", *address)
    with children.running(command(toolchain, "llama-server", *arguments, env=env)) as child:
        child.wait(120)
        output = child.output()
    line = re.search(r"system_info:.*\| CPU :(.*)", output)
    return {
        "cpu_features": tuple(re.findall(r"(\w+) = 1", line[1])) if line else (),
        "uses_gpus": bool(re.search(r"\b(CUDA|Vulkan)\d", output)),
    }


def warnings(toolchain: Toolchain, device: Device) -> list[str]:
    compiled_for = toolchain.cpu_features
    if "avx2" not in device.cpu_features or not compiled_for or "AVX2" in compiled_for:
        return []
    return [
        "This llama.cpp was built without AVX2, which this CPU has. A native build is several "
        f"times faster and may rank quantizations differently. Set {FOLDER_VARIABLE} to the bin "
        "folder of the build that you serve with."
    ]
