"""Whether a sweep's servers can run a candidate as it was measured."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from enginesweep.backends import BACKENDS
from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.hardware import Device, Hardware
from enginesweep.core.records.run import Plan
from enginesweep.formats import catalogue
from enginesweep.servers import kind_of, targets
from enginesweep.servers.file import unfilled
from enginesweep.servers.interface import DeployableCandidate, Target
from enginesweep.steps import recipes

_ARCHITECTURE = re.compile(r"sm_?\d+[a-z]?|x86_64|aarch64|arm64|trn\d|inf\d")


@dataclass(frozen=True)
class MeasuredOn:
    """What a candidate is measured on. Before its trial, only the catalogue's word is known."""

    hardware: Hardware
    device: Device | None = None


class Objection(NamedTuple):
    key: str
    """The server's key in the sweep file that is to blame, if the server has it."""
    reason: str


def deployable_before_trial(plan: Plan, candidate: Candidate) -> DeployableCandidate:
    """Returns a candidate as a config would name it, at the lightest load that could score."""
    recipe = recipes.recipe(plan, candidate)
    engine = Path("/engine") if recipe.stages else None
    return deployable_with(plan, candidate, recipe.settings, engine)


def deployable_with(
    plan: Plan, candidate: Candidate, settings: Options, engine: Path | None = None
) -> DeployableCandidate:
    sweep, live = plan.sweep, plan.incumbent
    live_checkpoint = live and plan.other_checkpoint(live.options)
    lightest = (
        min(lv.concurrency or 1 for lv in sweep.levels(w, settings)) for w in sweep.workloads
    )
    return DeployableCandidate(
        sweep.name,
        candidate.backend,
        candidate.hardware,
        plan.other_checkpoint(candidate.options) or plan.model,
        settings,
        engine_dir=engine,
        engine_file=engine,
        tokenizer_dir=Path("/tokenizer"),
        live_model=live_checkpoint or plan.live_model or plan.model,
        longest_prompt_tokens=max(plan.prompt_tokens.values()),
        users=max(lightest),
        devices=recipes.recipe(plan, candidate).devices,
        options=candidate.options,
        live_options=live.options if live and live.backend == candidate.backend else {},
        args=sweep.spaces[candidate.space].settings.get("args", ()),
    )


def _runtime(deployable: DeployableCandidate) -> str | None:
    """Returns the toolchain's version, which names all its parts, or else the stated one."""
    probed = deployable.toolchain.version.strip() if deployable.toolchain else ""
    backend = BACKENDS.get(deployable.backend)
    stated = deployable.settings.get(backend.version_setting or "") if backend else None
    return probed or (str(stated) if stated else None)


def _same_version(declared: str, actual: str) -> bool:
    """Each number that is declared must be the engine's, as far as the engine states any."""

    def numbers(version: str) -> list[str]:
        return re.findall(r"\d[\w.+]*", version)

    def same(ours: str, theirs: str) -> bool:
        # 0.17.0 was published only as 0.17.0.post1, and a compiler adds +<build>.
        short, long = sorted((ours, theirs), key=len)
        return re.fullmatch(rf"{re.escape(short)}(\.post\d+|\+.*)?", long) is not None

    pairs = list(zip(numbers(declared), numbers(actual), strict=False))
    return all(same(*pair) for pair in pairs) if pairs else declared == actual


def _runtime_mismatch(target: Target, deployable: DeployableCandidate) -> str | None:
    stated, actual = target.server.runtime, _runtime(deployable)
    declared = stated or kind_of(target).config.default_runtime
    if declared and not actual and deployable.toolchain:
        return f"the server's runtime is {declared}, and its space has no 'version' to compare"
    if not declared or not actual or _same_version(declared, actual):
        return None
    if not deployable.toolchain and declared.startswith(f"{actual}."):
        return None  # A space may ask for 0.18, and only its worker knows the rest.
    mismatch = f"the engine's runtime is {actual}, and the server's is {declared}"
    return mismatch if stated else f"{mismatch} as published. If you rebuilt it, set its 'runtime'"


def is_known_device(declared: str) -> bool:
    return bool(_ARCHITECTURE.fullmatch(declared)) or declared in catalogue.entries()


def _device_mismatch(declared: str, measured_on: MeasuredOn) -> str | None:
    """Returns the engine's device, if that is known to be another."""
    hardware, device = measured_on.hardware, measured_on.device
    capability = hardware.compute_capability and f"sm_{hardware.compute_capability}"
    architecture = device.architecture if device else capability
    name = device.name if device else hardware.accelerator
    if _ARCHITECTURE.fullmatch(declared):
        wanted = re.sub(r"^sm_?", "sm_", declared).replace("arm64", "aarch64")
        fits = not architecture or architecture.replace("arm64", "aarch64") == wanted
    else:
        sheet = catalogue.entries().get(declared) or Hardware(family="cpu", accelerator=declared)
        names = [device.name] if device else [*hardware.reported_as, hardware.accelerator or ""]
        same_entry = not device and sheet.accelerator == hardware.accelerator
        fits = not name or same_entry or any(map(sheet.answers_to, names))
        if device and sheet.compute_capability:
            fits &= device.architecture == f"sm_{sheet.compute_capability}"
    return None if fits else f"{name} ({architecture})" if architecture else name


def why_cannot_serve(
    target: Target, deployable: DeployableCandidate, measured_on: MeasuredOn
) -> Objection | None:
    """Returns why the server cannot run the candidate as it is measured, or None if it can."""
    server, config = target.server, kind_of(target).config
    if config.backend not in (None, deployable.backend):
        return Objection("kind", f"{server.kind} serves only the {config.backend} backend")
    if server.device and (other := _device_mismatch(server.device, measured_on)):
        why = f"the engine's device is {other}, and the server's is {server.device}"
        return Objection("device", why)
    sheet = (instance := config.instance(target)) and catalogue.entries().get(instance)
    if sheet and sheet.max_devices and deployable.devices > sheet.max_devices:
        why = f"it takes {deployable.devices} devices, and {instance} has {sheet.max_devices}"
        return Objection("instance_type", why)
    for key, reason in (
        ("runtime", _runtime_mismatch(target, deployable)),
        ("set", config.objection(target, deployable)),
        ("expect", server.expect and unfilled(deployable, server.expect.contains)),
    ):
        if reason:
            return Objection(key, reason.rstrip("."))
    return None


def first_objection(
    plan: Plan, deployable_for: Callable[[Target], DeployableCandidate], measured_on: MeasuredOn
) -> str | None:
    """Names the first of the sweep's servers that cannot run a candidate, and says why."""
    for target in targets(plan):
        if objection := why_cannot_serve(target, deployable_for(target), measured_on):
            return f"{target.server.path} cannot serve it: {objection.reason}"
    return None
