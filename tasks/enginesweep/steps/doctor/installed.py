"""With no sweep to go by: checks each toolchain that is installed, for a default candidate."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import InstallHints, Job
from enginesweep.core.config.space import Space
from enginesweep.core.hardware import Hardware
from enginesweep.core.model import Model
from enginesweep.models import known_shapes
from enginesweep.report.doctor import Check
from enginesweep.steps.doctor.programs import Programs

_SMALL_MODEL = "meta-llama/Llama-3.2-1B"


def _is_installed(hints: InstallHints) -> bool:
    if hints.is_downloaded and hints.is_downloaded():
        return True
    variables = (hints.variable + ending for ending in ("", *hints.releases))
    return any(map(shutil.which, hints.programs)) or any(map(os.environ.get, variables))


def _releases(backend: str, hints: InstallHints, programs: Programs) -> Iterator[Check]:
    """Checks a toolchain's releases.

    One is enough, and another may be absent unless its own variable is set.
    """
    model = known_shapes.complete(Model(id=_SMALL_MODEL))
    hardware = Hardware(family=hints.family or programs.device.family)
    results = {}
    for ending, keys in hints.releases.items():
        space = Space.model_validate({"backend": backend, **keys})
        job = Job(space, {}, model, hardware, Path.cwd(), longest_request_tokens=1)
        results[ending] = list(programs.check([job]))
    found = {ending for ending, checks in results.items() if checks[0].status != "failed"}
    named = {ending for ending in results if os.environ.get(hints.variable + ending)}
    for ending, checks in results.items():
        if ending in (found | named or results):
            yield from checks


def check(programs: Programs, *, may_install: bool) -> Iterator[tuple[str, list[Check]]]:
    """Yields the checks of each backend that is installed, or that suits the worker's devices."""
    family = programs.device.family
    with_hints = {
        name: backend.install_hints for name, backend in BACKENDS.items() if backend.install_hints
    }
    for backend, hints in with_hints.items():
        if _is_installed(hints) or (may_install and hints.family == family and hints.is_downloaded):
            yield backend, list(_releases(backend, hints, programs))
        elif hints.family == family and hints.is_downloaded:
            later = "It is not installed. The first run downloads it."
            yield backend, [Check("toolchain", "skipped", later)]
        elif hints.family == family:
            absent = f"{hints.programs[0]} is not on PATH, and {hints.variable} is not set."
            remedy = "If your sweeps name a toolchain, check with them: enginesweep doctor FILE"
            yield backend, [Check("toolchain", "warning", f"{absent} {remedy}")]
