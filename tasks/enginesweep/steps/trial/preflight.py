"""Checks what a trial needs after its build, before the build is paid for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesweep.backends.interface import CommandContext, Preflight, Recipe, Runner
from enginesweep.core.model import Model
from enginesweep.core.records.run import Toolchain
from enginesweep.host.processes import ownership
from enginesweep.models import resolve
from enginesweep.steps.trial import build
from enginesweep.steps.trial.running_trial import RunningTrial


def perform(
    preflight: Preflight, recipe: Recipe, model: Model, toolchain: Toolchain, run: Runner
) -> Sequence[str]:
    """Runs one preflight in a folder with the recipe's files. Returns its warnings, or raises."""
    config = [name for name in model.files if name == "config.json"]
    with ownership.scratch() as work_dir:
        context = CommandContext(toolchain, str(resolve.fetch(model, config)))
        context = replace(context, work_dir=str(work_dir))
        for name, content in recipe.files(context).items():
            Path(work_dir, name).write_text(content, encoding="utf-8")
        return preflight.check(context, run)


def before_build(running: RunningTrial, recipe: Recipe, *, will_serve: bool) -> None:
    """Runs the recipe's preflights if there is something to build.

    With a stored engine, the late stage itself would fail just as soon.
    """
    wanted = [one for one in recipe.preflights if will_serve or not one.needs_devices]
    if not wanted or not build.is_needed(running, recipe.stages):
        return
    plan, toolchain = running.run.plan, running.trial.toolchain
    assert toolchain
    with running.leasing(recipe.devices if will_serve else 0):
        for one in wanted:
            running.enter("prepare", f"checking before the build ({one.name})")
            run = running.runner("preflight.log")
            running.warn(*perform(one, recipe, plan.model, toolchain, run))
