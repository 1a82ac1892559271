"""Pins the other checkpoints of a sweep's model, which its candidates name as an option."""

from collections.abc import Iterator

from enginesweep.backends import BACKENDS
from enginesweep.core.config.space import Candidate
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import KeyPath, Problem, Unavailable
from enginesweep.core.fields import Scalar
from enginesweep.core.model import CHECKPOINT_OPTION, Model
from enginesweep.models import resolve
from enginesweep.steps.plan import untrusted_code
from enginesweep.steps.plan.request import Request


def _named(sweep: Sweep) -> Iterator[tuple[str, KeyPath]]:
    for position, space in enumerate(sweep.spaces):
        if not BACKENDS[space.backend].flags:
            continue
        chosen = space.named_candidates | {("reference",): space.reference}
        listed = space.grid.values.get(CHECKPOINT_OPTION, ())
        values: list[tuple[KeyPath, Scalar]] = [(("options",), value) for value in listed]
        values += [(place, own.get(CHECKPOINT_OPTION)) for place, own in chosen.items()]
        for place, value in values:
            if value:
                yield str(value), ("spaces", position, *place, CHECKPOINT_OPTION)


def _require_same_design(checkpoint: Model, model: Model) -> None:
    """Raises Problem if the checkpoint has another shape than the model.

    Only the quality gate can tell other weights of the same shape from the model's own.
    """
    ours, theirs = model.shape, checkpoint.shape
    for size in ("layers", "hidden", "heads", "experts") if ours and theirs else ():
        if getattr(ours, size) != getattr(theirs, size):
            raise Problem(
                f"{checkpoint.id} is no checkpoint of {model.id}: '{size}' is "
                f"{getattr(theirs, size)}, not {getattr(ours, size)}. Give it a sweep of its own."
            )


def _pin(
    request: Request, reference: str, model: Model, *, need_model: bool
) -> tuple[Model, list[str]]:
    if reference == request.written.model:
        return model, []
    inputs = request.written.inputs.model_copy(update={"type": None, "architecture": None})
    try:
        checkpoint = resolve.pin(reference, request.folder, inputs)
    except Unavailable as outage:
        if last := resolve.last_pin(reference, inputs):
            return last, [f"{outage} Going on with commit {last.commit}, the last one seen."]
        if need_model:
            raise
        return Model(id=reference.partition("@")[0]), [f"{outage} {reference} was not checked."]
    _require_same_design(checkpoint, model)
    return checkpoint, untrusted_code.review(request, checkpoint)


def pin(
    request: Request, model: Model, live: Candidate | None, *, need_model: bool
) -> tuple[dict[str, Model], list[str]]:
    """Returns the checkpoints by their names in the sweep, and warnings.

    They belong to the file's model. A run for another one has none, so their candidates are
    excluded. The same goes for a champion's checkpoint that is gone.
    """
    if request.sweep.model.partition("@")[0] != request.written.model.partition("@")[0]:
        return {}, []
    places: dict[str, KeyPath | None] = dict(reversed(list(_named(request.written))))
    with_flags = {one.backend for one in request.sweep.spaces if BACKENDS[one.backend].flags}
    if live and live.backend in with_flags and (own := live.options.get(CHECKPOINT_OPTION)):
        places.setdefault(str(own), None)
    pinned, warnings = {}, list[str]()
    for reference, place in places.items():
        try:
            pinned[reference], said = _pin(request, reference, model, need_model=need_model)
        except Problem as problem:
            if place:
                raise Problem(str(problem), problem.place or place) from None
        else:
            warnings += said
    return pinned, warnings
