"""Pins a sweep's model. A run needs the model itself; `plan` makes do with what is known of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from enginesweep.core.config.space import Options
from enginesweep.core.errors import BadInput, Problem, Unavailable
from enginesweep.core.model import Inputs, Model
from enginesweep.measure import lexicon
from enginesweep.models import downloads, hub, known_shapes, resolve
from enginesweep.steps.plan import check_sweep
from enginesweep.steps.plan.request import Request


class Pinned(NamedTuple):
    model: Model
    warnings: Sequence[str] = ()
    is_refused: bool = False
    """Whether a run would fail to get the model. The warning then says why."""


def _unchecked(reference: str, inputs: Inputs, why: str) -> Pinned:
    name = reference if downloads.is_address(reference) else reference.partition("@")[0]
    converted: Options | None = {} if inputs.type == "trtllm_checkpoint" else None
    model = known_shapes.complete(Model(id=name, trtllm_checkpoint=converted), inputs.architecture)
    unchecked = "Not checked: that the model exists, its architecture and its context length."
    if model.shape:
        entry = inputs.architecture or known_shapes.entry_for(name)
        unchecked = f"Planned with the shape of {entry} from the shipped table."
    return Pinned(model, [f"{why} {unchecked}"])


def _mirrored(reference: str, inputs: Inputs) -> list[str]:
    """Returns the inputs that must be downloaded before anything is known of them."""
    found = []
    for address, place in ((reference, ()), (inputs.tokenizer, ("inputs", "tokenizer"))):
        if address and downloads.is_address(address):
            try:
                downloads.check(address)
            except Problem as problem:
                raise Problem(str(problem), place) from None
            found.append(address)
    return found


def pin(request: Request, *, need_model: bool) -> Pinned:
    """Pins the request's model. The path of an overriding one starts at the working folder."""
    sweep, override, folder = request.written, request.model, request.folder
    is_path = override and (not hub.REFERENCE.fullmatch(override) or Path(override).exists())
    if is_path and request.origin == "scheduler" and request.is_triggered:
        raise BadInput(f"model: '{override}' is not a Hub id. A trigger cannot name a path.")
    reference, inputs = override or sweep.model, sweep.inputs
    if override and override.partition("@")[0] != sweep.model.partition("@")[0]:
        inputs = inputs.model_copy(update={"architecture": None})  # It describes the file's model.
    model = None
    try:
        if (remote := _mirrored(reference, inputs)) and not need_model:
            why = f"Only a run downloads {' and '.join(remote)}."
            if last := resolve.last_pin(reference, inputs):
                return Pinned(last, [f"{why} Planned with {last.commit}, the last one seen."])
            return _unchecked(reference, inputs, why)
        model = resolve.pin(reference, Path.cwd() if override else folder, inputs, folder)
        model = known_shapes.complete(model, inputs.architecture)
        check_sweep.model_fits_backends(sweep, model)
        if need_model:
            lexicon.lexicon_of(model)  # A broken tokenizer would otherwise fail every trial.
    except Unavailable as outage:
        if last := resolve.last_pin(reference, inputs):
            return Pinned(
                last, [f"{outage} Going on with commit {last.commit}, the last one seen."]
            )
        if need_model:
            raise
        return _unchecked(reference, inputs, str(outage))
    except Problem as problem:
        is_known = inputs.architecture or known_shapes.entry_for(reference)
        is_tolerable = request.has_siblings or (isinstance(problem, hub.Closed) and is_known)
        if is_tolerable and not need_model and not model:
            why = f"A run would fail for this model: {problem}"
            return _unchecked(reference, inputs, why)._replace(is_refused=True)
        if override and not problem.place:
            raise BadInput(f"model: {problem}") from None
        raise Problem(str(problem), problem.place or ("model",)) from None
    return Pinned(model)
