"""With no sweep to go by: checks each toolchain that is installed, for a default candidate."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job, Traces
from enginesweep.core.hardware import Hardware
from enginesweep.core.model import Model
from enginesweep.core.space import Space
from enginesweep.host import shapes
from enginesweep.report.doctor import Check
from enginesweep.steps.doctor.programs import Programs

_SMALL_MODEL = "meta-llama/Llama-3.2-1B"


def _is_installed(traces: Traces) -> bool:
    if traces.is_downloaded and traces.is_downloaded():
        return True
    variables = (traces.variable + ending for ending in ("", *traces.releases))
    return any(map(shutil.which, traces.programs)) or any(map(os.environ.get, variables))


def _releases(backend: str, traces: Traces, programs: Programs) -> Iterator[Check]:
    """One release is enough. The absence of another counts only if its own variable is set."""
    model, hardware = shapes.complete(Model(id=_SMALL_MODEL)), Hardware(family=traces.family)
    results = {}
    for ending, keys in traces.releases.items():
        space = Space.model_validate({"backend": backend, **keys})
        job = Job(space, {}, model, hardware, Path.cwd(), longest_request_tokens=1)
        results[ending] = list(programs.check([job]))
    found = {ending for ending, checks in results.items() if checks[0].status != "failed"}
    named = {ending for ending in results if os.environ.get(traces.variable + ending)}
    for ending, checks in results.items():
        if ending in (found | named or results):
            yield from checks


def check(programs: Programs) -> Iterator[tuple[str, list[Check]]]:
    """The checks of each backend that is installed, or that suits the worker's devices."""
    family = programs.device.family
    traced = {name: backend.traces for name, backend in BACKENDS.items() if backend.traces}
    for backend, traces in traced.items():
        if _is_installed(traces):
            yield backend, list(_releases(backend, traces, programs))
        elif traces.family == family and traces.is_downloaded:
            later = "It is not installed. The first run downloads it."
            yield backend, [Check("toolchain", "skipped", later)]
        elif traces.family == family:
            absent = f"{traces.programs[0]} is not on PATH, and {traces.variable} is not set."
            remedy = "If your sweeps name a toolchain, check with them: enginesweep doctor FILE"
            yield backend, [Check("toolchain", "warning", f"{absent} {remedy}")]
