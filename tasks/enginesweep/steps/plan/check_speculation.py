"""Warns of speculation that would be judged on random tokens."""

from enginesweep.core.config.space import Candidate
from enginesweep.core.records.run import Plan
from enginesweep.steps import recipes


def warnings(plan: Plan) -> list[str]:
    synthetic, found = ", ".join(plan.synthetic_workloads), []
    for position, space in enumerate(plan.sweep.spaces if synthetic else ()):
        values = space.grid.values
        # With the others at a value that is set, or a first null would hide them all.
        on = {name: next(filter(None, listed), None) for name, listed in values.items()}
        points = [on, *(on | {name: value} for name in values for value in values[name][:64])]
        points += [space.point_with(own) for own in space.named_candidates.values()]
        names = (recipes.speculation(plan, Candidate.of(position, space, one)) for one in points)
        if name := next(filter(None, names), None):
            found.append(
                f"'{name}' is measured on random tokens in {synthetic}, which say nothing of what "
                "speculative decoding gains on real text. Such a candidate needs approval to go "
                "live. Give the workload 'text', or your own 'prompts' or 'trace'."
            )
    return list(dict.fromkeys(found))
