"""How many devices a job needs, where the hardware leaves their number open."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.errors import EnginesweepError
from enginesweep.core.records.run import Plan
from enginesweep.search import shuffle
from enginesweep.steps import recipes
from enginesweep.store.runs import Run

_DRAWN = 200
"""Candidates of a space from which the search for its largest begins."""


def devices(run: Run, queue: str, slot: int | None) -> int:
    """Returns the GPUs or NeuronCores for a slot's job, or with no slot for the confirmation's.

    A slot that has no pick yet leaves the picking to its job, which may then take any candidate.
    """
    plan = run.plan
    positions = [n for n, space in enumerate(plan.sweep.spaces) if space.queue == queue]
    if slot is None:  # Should the leader lose, the same job goes on with the next.
        candidates = [trial.candidate for trial in run.all_trials() if trial.status == "ok"]
    elif pick := run.pick_of(queue, slot):
        candidates = [pick.candidate]
    else:
        candidates = [large for position in positions for large in _largest(plan, position)]
    return max([1, *(_count(plan, one) for one in candidates if one.space in positions)])


def _count(plan: Plan, candidate: Candidate) -> int:
    """Returns the devices for a candidate and its quality reference, or 0 if it cannot work."""
    with suppress(EnginesweepError):
        if not recipes.objection(plan, candidate):
            reference = [recipes.reference(plan, candidate)] if plan.sweep.quality else []
            return max(recipes.recipe(plan, one).devices for one in (candidate, *reference))
    return 0


def _largest(plan: Plan, position: int) -> Iterator[Candidate]:
    """Yields the candidates that a job may be told to take, and the largest that it may find."""
    space = plan.sweep.spaces[position]

    def count(options: Options) -> int:
        return _count(plan, Candidate.of(position, space, options))

    drawn = itertools.islice(shuffle.draw(position, space, seed=0), _DRAWN)
    best = max((candidate.options for candidate in drawn), key=count)
    for name, values in space.grid.values.items() if space.size > _DRAWN else ():
        best = max([best, *(space.grid.refilled(best | {name: v}) for v in values)], key=count)
    for options in (best, *map(space.point_with, space.priority)):
        yield Candidate.of(position, space, options)
    if plan.incumbent:
        yield plan.incumbent
