"""Pins a sweep's model. A run needs the model itself; `plan` makes do with what is known of it."""

from pathlib import Path

from enginesweep.core.config.space import Options
from enginesweep.core.errors import BadInput, Problem, Unavailable
from enginesweep.core.model import Inputs, Model
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.measure import lexicon
from enginesweep.models import downloads, hub, known_shapes, resolve
from enginesweep.steps.plan import check_sweep


def require_hub_id(reference: str) -> None:
    if not hub.REFERENCE.fullmatch(reference) or Path(reference).exists():
        raise BadInput(f"model: '{reference}' is not a Hub id. A trigger cannot name a path.")


def _unchecked(reference: str, inputs: Inputs, why: str) -> tuple[Model, list[str]]:
    name = reference if downloads.is_mirrored(reference) else reference.partition("@")[0]
    converted: Options | None = {} if inputs.type == "trtllm_checkpoint" else None
    model = known_shapes.complete(Model(id=name, trtllm_checkpoint=converted), inputs.architecture)
    unchecked = "Not checked: that the model exists, its architecture and its context length."
    if model.shape:
        entry = inputs.architecture or known_shapes.entry_for(name)
        unchecked = f"Planned with the shape of {entry} from the shipped table."
    return model, [f"{why} {unchecked}"]


def _mirrored(reference: str, inputs: Inputs) -> list[str]:
    """The inputs that only a download can tell anything about."""
    found = []
    for address, place in ((reference, ()), (inputs.tokenizer, ("inputs", "tokenizer"))):
        if address and downloads.is_mirrored(address):
            try:
                downloads.check(address)
            except Problem as problem:
                raise Problem(str(problem), place) from None
            found.append(address)
    return found


def pin(file: SweepFile, override: str | None, *, need_model: bool) -> tuple[Model, list[str]]:
    """The model and warnings. A path in `override` starts at the working folder."""
    reference, inputs = override or file.sweep.model, file.sweep.inputs
    if override and override.partition("@")[0] != file.sweep.model.partition("@")[0]:
        inputs = inputs.model_copy(update={"architecture": None})  # It describes the file's model.
    model = None
    try:
        if (remote := _mirrored(reference, inputs)) and not need_model:
            why = f"Only a run downloads {' and '.join(remote)}."
            if last := resolve.last_pin(reference, inputs):
                return last, [f"{why} Planned with {last.commit}, the last one seen."]
            return _unchecked(reference, inputs, why)
        model = resolve.pin(reference, Path.cwd() if override else file.folder, inputs, file.folder)
        model = known_shapes.complete(model, inputs.architecture)
        check_sweep.model_fits_backends(file.sweep, model)
        if need_model:
            lexicon.lexicon_of(model)  # A broken tokenizer would otherwise fail every trial.
    except Unavailable as outage:
        if last := resolve.last_pin(reference, inputs):
            return last, [f"{outage} Going on with commit {last.commit}, the last one seen."]
        if need_model:
            raise
        return _unchecked(reference, inputs, str(outage))
    except Problem as problem:
        is_known = inputs.architecture or known_shapes.entry_for(reference)
        is_tolerable = file.has_siblings or (isinstance(problem, hub.Closed) and is_known)
        if is_tolerable and not need_model and not model:
            return _unchecked(reference, inputs, f"A run would fail for this model: {problem}")
        if override and not problem.place:
            raise BadInput(f"model: {problem}") from None
        raise Problem(str(problem), problem.place or ("model",)) from None
    return model, []
