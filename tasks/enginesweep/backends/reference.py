"""The options of the quality gate's reference: the backend's choice, fitted to the rules."""

from collections.abc import Iterator, Set
from dataclasses import replace

from enginesweep.backends.interface import Backend, Job
from enginesweep.core.config.space import Options, Space
from enginesweep.core.fields import Scalar
from enginesweep.core.option_roles import PRECISIONS
from enginesweep.core.rules.grid import grid_of


def _without_rules(space: Space, base: Options) -> Space:
    """Returns the space as plain lists, each starting with the value of `base`."""
    options = {
        name: tuple(dict.fromkeys((base[name], *values)))
        for name, values in space.grid.values.items()
    }
    plain = {"options": options, "require": (), "baseline": space.baseline and base}
    return space.model_copy(update=plain | {"reference": space.grid.filled(space.reference)})


def _near(space: Space, wanted: Options, kept: Set[str]) -> Iterator[Options]:
    """Yields points that keep those options and may meet the rules, the nearest first."""
    grid, written = space.grid, space.grid.written(wanted)
    if all(written[name] in space.options[name] for name in grid.followers.keys() & wanted.keys()):
        yield wanted  # It nearly always will do, and then no other grid is counted.
    options: dict[str, tuple[Scalar, ...]] = {}
    for name, value in wanted.items():
        listed = space.options.get(name, ())
        if name in kept or not wanted.keys() >= set(grid.inputs.get(name, ())):
            options[name] = (value,)
        elif name in grid.followers and written[name] not in listed:
            options[name] = listed
        else:
            options[name] = tuple(dict.fromkeys((written[name], *listed)))
    points = grid_of(options, space.require).allowed()
    yield from sorted(points, key=lambda point: len(point.items() - wanted.items()))


def reference_options(backend: Backend, job: Job) -> Options:
    """Returns the reference's options. They break a rule only if nothing else is as precise."""
    space = job.space
    if space.grid.is_plain:
        return backend.reference(job) | space.reference
    base = space.point_with(space.baseline or {})
    chosen = backend.reference(replace(job, space=_without_rules(space, base)))
    wanted = space.grid.filled(chosen | space.reference)
    roles = backend.roles(space)
    precise = {name for name in wanted if roles.get(name) in PRECISIONS} | space.reference.keys()
    changed = {name for name, value in wanted.items() if value != base.get(name)}
    tries = (point for kept in (precise | changed, precise) for point in _near(space, wanted, kept))
    allowed = (point for point in tries if not space.grid.objection(point))
    viable = (point for point in allowed if not backend.objection(replace(job, options=point)))
    return next(viable, wanted)
