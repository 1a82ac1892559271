"""Gets a trial's engine: from the store if it is there, else by the stages that are missing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesweep.backends.interface import Places, Stage
from enginesweep.core.errors import TrialFailure
from enginesweep.core.records import Engine, Trial
from enginesweep.core.space import Options
from enginesweep.host import disk, models, owners
from enginesweep.steps import candidates, room
from enginesweep.steps.attempt import Attempt
from enginesweep.store import engines


def engine_key(attempt: Attempt, stages: Sequence[Stage]) -> str:
    return engines.key_of(_inputs(attempt, stages))


def engine_folder(attempt: Attempt, stages: Sequence[Stage]) -> Path:
    attempt.note(engine_key=engine_key(attempt, stages))
    engine, reused = _obtain(attempt, stages)
    attempt.note(engine=engine, engine_reused=reused)
    return engines.folder_of(attempt.run.store, engine)


def fetch_inputs(attempt: Attempt, stages: Sequence[Stage]) -> None:
    """Downloads what the build will start from: the last stored stage, and the model's files."""
    if stages and not _find(attempt, engines.key_of(_inputs(attempt, stages))):
        models.fetch(attempt.run.plan.model, stages[-1].model_files)
        fetch_inputs(attempt, stages[:-1])


def _find(attempt: Attempt, key: str) -> Engine | None:
    store = attempt.run.store
    engines.note_use(store, key, attempt.run.sweep, attempt.run.id)
    room.hold(store, key)
    for engine in engines.published(store, key) if store.is_remote else ():
        room.make_for(store, engine)
    return engines.find(store, key)


def host_inputs(attempt: Attempt) -> dict[str, object]:
    """What all that a trial stores for others depends on."""
    trial, model = attempt.trial, attempt.run.plan.model
    return {
        "model": model.id,
        "commit": model.commit,
        "backend": trial.candidate.backend,
        "toolchain": trial.toolchain and trial.toolchain.version,
        "architecture": trial.toolchain
        and trial.device
        and (trial.toolchain.target or trial.device.architecture),
    }


def _inputs(attempt: Attempt, stages: Sequence[Stage]) -> dict[str, object]:
    """All that decides what the last of these stages leaves."""
    device = attempt.trial.device
    # An L4 and an L40S share an architecture, but a plan is tuned for one of them.
    tuning = {"device": device and device.name} if stages[-1].is_tuned else {}
    return (
        host_inputs(attempt)
        | tuning
        | {
            "stage": stages[-1].name,
            "options": dict(stages[-1].inputs),
            "after": engines.key_of(_inputs(attempt, stages[:-1])) if stages[:-1] else None,
        }
    )


def _obtain(attempt: Attempt, stages: Sequence[Stage]) -> tuple[Engine, bool]:
    """What the last of these stages leaves, and whether it was reused."""
    store, plan = attempt.run.store, attempt.run.plan
    stage, inputs = stages[-1], _inputs(attempt, stages)
    if found := _find(attempt, engines.key_of(inputs)):
        return found, True
    attempt.stage = "build"
    _refuse_to_fail_again(attempt, stages)
    places = Places(attempt.trial.toolchain, str(models.fetch(plan.model, stage.model_files)))
    if earlier := stages[:-1]:
        input_dir = engines.folder_of(store, _obtain(attempt, earlier)[0])
        places = replace(places, input_dir=str(input_dir))
    timeout_s = plan.sweep.timeouts.build_s

    def build(folder: Path) -> Options:
        room.make(store, _expected_bytes(stage, places), "The build")
        attempt.enter("build", f"building ({stage.name})")
        run = attempt.runner("build.log")
        with owners.scratch() as work_dir:
            here = replace(places, engine_dir=str(folder), work_dir=str(work_dir))
            if stage.perform:
                return stage.perform(here, run)
            run(stage.command(here))
        return {}

    engine, reused = engines.find_or_build(store, inputs, build, wait_s=timeout_s)
    if not reused:
        attempt.note(build_s=attempt.trial.build_s + engine.build_s)
    return engine, reused


def _expected_bytes(stage: Stage, places: Places) -> int:
    """A build writes about as much as it reads."""
    if places.input_dir != Places().input_dir:
        return disk.folder_bytes(Path(places.input_dir))
    files = (Path(places.model_dir, name) for name in stage.model_files)
    return sum(file.stat().st_size for file in files if file.is_file())


def _refuse_to_fail_again(attempt: Attempt, stages: Sequence[Stage]) -> None:
    """Within one run only: by the next night the cause may have been mended.

    The last of these stages is not in the store, so a failed build that needed it got no further.
    """
    for earlier in attempt.run.trials():
        failure = earlier.failure
        if not failure or failure.stage != "build" or failure.kind == "unavailable":
            continue
        may_fit = failure.kind == "out_of_memory" and _may_have_more_memory(attempt, earlier)
        if not may_fit and engine_key(attempt, stages) in _stage_keys(attempt, earlier):
            message = f"its engine failed to build in trial {earlier.number}: {earlier.reason}"
            raise TrialFailure(failure.kind, message, failure.log_tail)


def _stage_keys(attempt: Attempt, earlier: Trial) -> list[str | None]:
    """A trial records only the last. The others are known if its recipe still leads to that."""
    then = replace(attempt, trial=earlier)
    stages = candidates.recipe(attempt.run.plan, earlier.candidate).stages
    keys: list[str | None] = [engine_key(then, stages[: at + 1]) for at in range(len(stages))]
    return keys if earlier.engine_key in keys else [earlier.engine_key]


def _may_have_more_memory(attempt: Attempt, earlier: Trial) -> bool:
    """One checkpoint suits several parallel sizes and devices, and is made on the trial's own."""
    pair = (attempt.trial, earlier)
    ours, theirs = (candidates.recipe(attempt.run.plan, one.candidate).devices for one in pair)
    sizes = [(one.device and one.device.memory_gib) or 0 for one in pair]
    return ours > theirs or sizes[0] > sizes[1]
