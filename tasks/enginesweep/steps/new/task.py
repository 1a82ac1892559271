"""Drafts a sweep, plans it, and only then writes its file."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enginesweep.backends import BACKENDS
from enginesweep.core.errors import BadInput, Problem, Unavailable, suggest
from enginesweep.core.fields import NAME_PATTERN
from enginesweep.core.hardware import Family
from enginesweep.core.model import Model
from enginesweep.formats import catalogue, deployments, sweep_file, syntax
from enginesweep.formats.deployments.deployment import Deployment
from enginesweep.formats.validation import validate
from enginesweep.host import settings
from enginesweep.models import hub, known_shapes, resolve
from enginesweep.steps.new import hardware, model, sweep_text
from enginesweep.steps.new.sweep_text import Draft
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.plan.request import Request

_USUAL_BACKEND: dict[Family, str] = {"gpu": "vllm", "neuron": "neuron", "cpu": "llama-cpp"}


@dataclass(frozen=True)
class Wanted:
    """What the command line says."""

    name: str
    source: str | None = None
    model: str | None = None
    hardware: str | None = None
    backend: str | None = None
    select: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    trust: bool = False


@dataclass(frozen=True)
class Written:
    path: Path
    draft: Draft
    warnings: Sequence[str]


def _target(name: str) -> Path:
    if not re.fullmatch(NAME_PATTERN, name) or name != sweep_file.default_name(Path(f"{name}.y")):
        remedy = "Use up to 100 of A-Z, a-z, 0-9 and, between them, '_', '.' and '-'."
        raise BadInput(f"'{name}' cannot name a sweep. {remedy}")
    if Path(name).suffix.lower() in sweep_file.SUFFIXES:
        raise BadInput(f"'{name}' is a file's name. Give the sweep's, such as {Path(name).stem}.")
    has_configs = bool(os.environ.get("ENGINESWEEP_CONFIGS"))
    folder = settings.configs() / "sweeps" if has_configs else Path.cwd()
    taken = [folder / f"{name}{suffix}" for suffix in sweep_file.SUFFIXES]
    taken += sweep_file.files_in(settings.configs()) if has_configs else []
    for file in taken:
        if file.stem == name and os.path.lexists(file):
            raise BadInput(f"{file} exists, and is never replaced. Choose another name.")
    return taken[0]


def _family(name: str) -> Family:
    return "cpu" if name == "local" else catalogue.entries()[name].family


def _look_up(reference: str, folder: Path) -> tuple[Model | None, str | None]:
    """Returns the model as far as it is known, and why a run could not get it, if it could not."""
    try:
        return resolve.pin(reference, folder), None
    except (hub.Closed, Unavailable) as error:
        known = known_shapes.complete(Model(id=reference.partition("@")[0]))
        return known, str(error) if isinstance(error, hub.Closed) and not known.shape else None
    except Problem:
        return None, None  # Planning says why.


def _workload(found: Deployment, hardware_name: str, pinned: Model | None) -> dict[str, Any]:
    """Returns a chat's load, cut to what the context and the hardware can take."""
    hints, asked = BACKENDS[found.backend].install_hints, found.launch and found.launch.accelerators
    needs_devices = asked or (hints and hints.family not in (None, "cpu"))
    is_cpu = _family(hardware_name) == "cpu" and not needs_devices
    prompt, reply, users = (128, 32, [1, 4]) if is_cpu else (1024, 256, [8, 32, 128])
    context = found.context_tokens or (pinned and pinned.context_tokens)
    while context and prompt + reply > context * 3 // 4 and reply > 4:
        prompt, reply = prompt // 2, reply // 2
    users = sorted({min(count, found.most_users or count) for count in users})
    found.notes.append(
        f"Requests have {prompt} tokens in and {reply} out, and latency has no limit. Put your own "
        "traffic under 'workloads', and your limits under 'goal'."
    )
    return {"input_tokens": prompt, "output_tokens": reply, "concurrency": users}


def _planned(draft: Draft, path: Path, *, can_get_model: bool) -> Sequence[str]:
    """Reads the text as `plan` will, and returns its warnings."""
    data = syntax.parse(sweep_text.text(draft), path, {})
    sweep = validate({"name": draft.name, **data}, warn=lambda _: None)
    if not can_get_model:
        return []
    request = Request(sweep, path.parent)
    return plan_task.make_plan(request, "preview", None, need_model=False).warnings


def _check(draft: Draft, path: Path, *, can_get_model: bool) -> Sequence[str]:
    """Plans the draft and returns its warnings.

    If no promotion can edit the deployment's file, the draft loses that server.
    """
    found = draft.deployment
    try:
        return _planned(draft, path, can_get_model=can_get_model)
    except BadInput as error:
        if not (found.server and str(error).startswith("promote.servers")):
            start = f"{found.launch.place}: its sweep" if found.launch else "The sweep"
            raise BadInput(f"{start} would not plan, so nothing was written: {error}") from None
        cause = str(error).partition(": ")[2]
    found.server = None
    found.notes.append(f"No promotion is aimed at the file, which cannot be edited: {cause}")
    return _check(draft, path, can_get_model=can_get_model)


def _deployment(wanted: Wanted, folder: Path) -> Deployment:
    if wanted.backend and not (wanted.backend in BACKENDS and BACKENDS[wanted.backend].auto):
        remedy = suggest(wanted.backend, [name for name in BACKENDS if BACKENDS[name].auto])
        raise BadInput(f"--backend: '{wanted.backend}' is none with 'options: auto'. {remedy}")
    if wanted.source is None:
        if wanted.select or wanted.variables or wanted.trust:
            raise BadInput("--select, --var and --trust are about a file. Give it with --from.")
        return Deployment(wanted.backend or "")
    source = Path(os.path.expanduser(wanted.source))
    found = deployments.read(
        source, wanted.backend, wanted.select, wanted.variables, trust=wanted.trust
    )
    if found.server:
        edited = model.as_seen_from(folder, found.server.pop("path", source))
        found.server = {"kind": found.server.pop("kind"), "path": edited, **found.server}
    else:
        found.notes.append("No kind of server can edit this file, so you apply a winner yourself.")
    return found


def write(wanted: Wanted) -> Written:
    """Writes NAME.yaml, or raises BadInput and writes nothing."""
    folder = (path := _target(wanted.name)).parent
    found = _deployment(wanted, folder)
    reference = model.choose(wanted.model, found, folder)
    hardware_name = hardware.choose(wanted.hardware, found)
    if not found.backend:
        is_gguf = "gguf" in reference.lower()
        found.backend = "llama-cpp" if is_gguf else _USUAL_BACKEND[_family(hardware_name)]
        found.notes.append(f"The backend is {found.backend}, the usual one here (--backend).")
    pinned, refusal = _look_up(reference, folder)
    draft = Draft(
        wanted.name,
        reference,
        hardware_name,
        found,
        _workload(found, hardware_name, pinned),
        source=wanted.source and Path(wanted.source).name,
        schema="../sweep.schema.json" if (folder.parent / "sweep.schema.json").exists() else None,
    )
    warnings = _check(draft, path, can_get_model=refusal is None)
    folder.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(sweep_text.text(draft))
    return Written(path, draft, [f"The sweep cannot plan yet: {refusal}"] if refusal else warnings)
