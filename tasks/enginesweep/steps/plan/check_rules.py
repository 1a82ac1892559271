"""Warns of what a run measures although it breaks a `require` rule."""

from collections.abc import Iterator, Sequence

from enginesweep.core.config.space import Candidate
from enginesweep.core.records.run import Plan
from enginesweep.steps import recipes


def warnings(plan: Plan, examples: Sequence[Candidate]) -> Iterator[str]:
    """Warns of a live candidate or a gate's reference that breaks a rule.

    `examples` has a candidate of each space that has any.
    """
    spaces, live = plan.sweep.spaces, plan.incumbent
    if live and (why := spaces[live.space].grid.objection(live.options)):
        yield (
            f"The {'baseline' if plan.champion is None else 'champion'} is no candidate: {why}. "
            "It is measured all the same, and stays live unless a candidate beats it."
        )
    for example in examples if plan.sweep.quality else ():
        space = spaces[example.space]
        reference = recipes.reference(plan, example) if space.require else None
        if reference and (why := space.grid.objection(reference.options)):
            yield (
                f"The quality gate's reference for spaces[{example.space}] is no candidate: "
                f"{why}. It is used all the same, since no candidate that can run is as "
                "precise. Set 'reference' to choose another."
            )
