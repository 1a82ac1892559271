"""Gets a trial's engine: from the store if it is there, else by the stages that are missing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesweep.backends.interface import CommandContext, Stage
from enginesweep.core.config.space import Options
from enginesweep.core.errors import TrialFailure
from enginesweep.core.model import Model
from enginesweep.core.records.engines import Engine
from enginesweep.core.records.run import Plan, Trial
from enginesweep.host import disk
from enginesweep.host.processes import ownership
from enginesweep.models import resolve
from enginesweep.steps import recipes
from enginesweep.steps.trial import disk_space
from enginesweep.steps.trial.running_trial import RunningTrial
from enginesweep.store import engines


def engine_key(model: Model, trial: Trial, stages: Sequence[Stage]) -> str:
    """Returns the key of what the last stage leaves, with the trial's toolchain and device."""
    return engines.key_of(_inputs(model, trial, stages))


def engine_folder(running: RunningTrial, stages: Sequence[Stage]) -> Path:
    running.note(engine_key=engine_key(running.run.plan.model, running.trial, stages))
    engine, reused = _obtain(running, stages)
    running.note(engine=engine, engine_reused=reused)
    return engines.folder_of(running.run.store, engine)


def is_needed(running: RunningTrial, stages: Sequence[Stage]) -> bool:
    """Tells whether the last of these stages has yet to be built."""
    model = running.run.plan.model
    return bool(stages) and not _find(running, engine_key(model, running.trial, stages))


def fetch_inputs(running: RunningTrial, stages: Sequence[Stage]) -> None:
    """Downloads what the build will start from: the last stored stage, and the model's files."""
    if is_needed(running, stages):
        resolve.fetch(running.run.plan.model, stages[-1].model_files)
        fetch_inputs(running, stages[:-1])


def _find(running: RunningTrial, key: str) -> Engine | None:
    store = running.run.store
    engines.note_use(store, key, running.run.sweep, running.run.id)
    disk_space.keep_cached(store, key)
    if store.is_remote:
        for engine in engines.published(store, key):
            disk_space.ensure_space_for(store, engine)
    return engines.find(store, key)


def host_inputs(model: Model, trial: Trial) -> dict[str, object]:
    """Returns the model, toolchain and architecture, which are part of every engine's key."""
    return {
        "model": model.id,
        "commit": model.commit,
        "backend": trial.candidate.backend,
        "toolchain": trial.toolchain and trial.toolchain.version,
        "architecture": trial.toolchain
        and trial.device
        and (trial.toolchain.target or trial.device.architecture),
    }


def _inputs(model: Model, trial: Trial, stages: Sequence[Stage]) -> dict[str, object]:
    """All that decides what the last of these stages leaves."""
    # An L4 and an L40S share an architecture, but a plan is tuned for one of them.
    tuning = {"device": trial.device and trial.device.name} if stages[-1].is_tuned else {}
    after = engine_key(model, trial, stages[:-1]) if stages[:-1] else None
    own = {"stage": stages[-1].name, "options": dict(stages[-1].inputs), "after": after}
    return host_inputs(model, trial) | tuning | own


def _obtain(running: RunningTrial, stages: Sequence[Stage]) -> tuple[Engine, bool]:
    """What the last of these stages leaves, and whether it was reused."""
    store, plan = running.run.store, running.run.plan
    stage, inputs = stages[-1], _inputs(plan.model, running.trial, stages)
    if found := _find(running, engines.key_of(inputs)):
        return found, True
    running.stage = "build"
    _refuse_to_fail_again(running, stages)
    context = CommandContext(
        running.trial.toolchain, str(resolve.fetch(plan.model, stage.model_files))
    )
    if earlier := stages[:-1]:
        input_dir = engines.folder_of(store, _obtain(running, earlier)[0])
        context = replace(context, input_dir=str(input_dir))
    timeout_s = plan.sweep.timeouts.build_s

    def build(folder: Path) -> Options:
        disk_space.ensure_free_space(store, _expected_bytes(stage, context), "The build")
        running.enter("build", f"building ({stage.name})")
        run = running.runner("build.log")
        with ownership.scratch() as work_dir:
            here = replace(context, engine_dir=str(folder), work_dir=str(work_dir))
            if stage.perform:
                return stage.perform(here, run)
            run(stage.command(here))
        return {}

    engine, reused = engines.find_or_build(store, inputs, build, wait_s=timeout_s)
    if not reused:
        running.note(build_s=running.trial.build_s + engine.build_s)
    return engine, reused


def _expected_bytes(stage: Stage, context: CommandContext) -> int:
    """Returns the expected size of a stage's output, which is about that of its input."""
    if context.input_dir != CommandContext().input_dir:
        return disk.folder_bytes(Path(context.input_dir))
    files = (Path(context.model_dir, name) for name in stage.model_files)
    return sum(file.stat().st_size for file in files if file.is_file())


def _refuse_to_fail_again(running: RunningTrial, stages: Sequence[Stage]) -> None:
    """Raises the failure of an earlier trial of this run whose build needed the same stage.

    The stage is not in the store, so that build got no further. Earlier runs do not count, since
    the cause may have been mended overnight.
    """
    key = engine_key(running.run.plan.model, running.trial, stages)
    for earlier in running.run.trials():
        failure = earlier.failure
        if not failure or failure.stage != "build" or failure.kind == "unavailable":
            continue
        may_fit = failure.kind == "out_of_memory" and _may_have_more_memory(running, earlier)
        if not may_fit and key in _stage_keys(running.run.plan, earlier):
            message = f"its engine failed to build in trial {earlier.number}: {earlier.reason}"
            raise TrialFailure(failure.kind, message, failure.log_tail)


def _stage_keys(plan: Plan, earlier: Trial) -> Sequence[str | None]:
    """Returns each stage's key of an earlier trial, or only the last if its recipe changed."""
    stages = recipes.recipe(plan, earlier.candidate).stages
    keys = [engine_key(plan.model, earlier, stages[: at + 1]) for at in range(len(stages))]
    return keys if earlier.engine_key in keys else [earlier.engine_key]


def _may_have_more_memory(running: RunningTrial, earlier: Trial) -> bool:
    """Tells whether the trial has more or larger devices than the earlier one.

    One checkpoint suits several parallel sizes and devices, and is made on the trial's own.
    """
    pair = (running.trial, earlier)
    ours, theirs = (recipes.recipe(running.run.plan, one.candidate).devices for one in pair)
    sizes = [(one.device and one.device.memory_gib) or 0 for one in pair]
    return ours > theirs or sizes[0] > sizes[1]
