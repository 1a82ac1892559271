"""The candidates of a plan, in the order in which its slots take them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job, Recipe
from enginesweep.core.digest import digest
from enginesweep.core.hardware import Device
from enginesweep.core.records import Plan
from enginesweep.core.space import Candidate, Options, Space
from enginesweep.search.interface import Situation, Strategy
from enginesweep.steps import aiming, fit

MAX_EXCLUDED = 20_000
"""A search gives up after this many excluded candidates, for a huge space may have no others."""


def job_of(plan: Plan, candidate: Candidate, device: Device | None = None) -> Job:
    return Job(
        space=plan.sweep.spaces[candidate.space],
        options=candidate.options,
        model=plan.model,
        hardware=plan.hardware_of(candidate, device),
        folder=Path(plan.folder),
        longest_request_tokens=plan.longest_request_tokens,
        plan=plan,
    )


def reference(plan: Plan, candidate: Candidate) -> Candidate:
    """What the quality gate compares the candidate with."""
    job = job_of(plan, candidate)
    options = BACKENDS[candidate.backend].reference(job) | job.space.reference
    return Candidate.of(candidate.space, job.space, options)


def objection(plan: Plan, candidate: Candidate) -> str | None:
    # What is live is measured in any case, for the others to be compared with.
    if candidate != plan.incumbent and plan.holds(candidate):
        return f"it was rolled back, and is held until 'enginesweep unhold {plan.sweep.name}'"
    return BACKENDS[candidate.backend].objection(job_of(plan, candidate))


def recipe(plan: Plan, candidate: Candidate) -> Recipe:
    return BACKENDS[candidate.backend].recipe(job_of(plan, candidate))


def _not_worth_trying(plan: Plan, candidate: Candidate) -> str | None:
    """An objection, or why the sweep's servers could not run it even if it won."""
    reason = objection(plan, candidate)
    if reason or candidate == plan.incumbent or not plan.sweep.promote.servers:
        return reason
    made = recipe(plan, candidate)
    return fit.objection_before_trial(plan, candidate, made.settings, is_built=bool(made.stages))


def _identity(plan: Plan, candidate: Candidate) -> str:
    job = job_of(plan, candidate)
    return Candidate.of(candidate.space, job.space, BACKENDS[candidate.backend].identity(job)).key


def first(plan: Plan, queue: str) -> list[Candidate]:
    """What comes before the strategy's choices: the incumbent, and the user's priorities."""
    spaces = plan.sweep.spaces
    wanted = [plan.incumbent] if plan.incumbent else []
    for position, space in enumerate(spaces):
        for own in space.priority:
            written = Candidate.of(position, space, space.point(0) | own)
            if space.settings.get("picks") and objection(plan, written):
                others = aiming.on_other_checkpoints(plan.sweep, own)
                written = next((c for c in others if not objection(plan, c)), written)
            wanted.append(written)
    return [candidate for candidate in wanted if spaces[candidate.space].queue == queue]


def _defaults(space: Space) -> Options:
    choices = BACKENDS[space.backend].Choices
    return {name: field.default for name, field in choices.model_fields.items()} if choices else {}


def situation_of(plan: Plan, queue: str) -> Situation:
    """Before any trial."""

    def stages(candidate: Candidate) -> list[str]:
        if objection(plan, candidate):
            return []
        inputs = [(stage.name, dict(stage.inputs)) for stage in recipe(plan, candidate).stages]
        place = candidate.backend, candidate.hardware
        return [digest(place, inputs[: count + 1]) for count in range(len(inputs))]

    return Situation(
        plan.sweep,
        plan.model,
        queue,
        hardware=plan.hardware,
        defaults=list(map(_defaults, plan.sweep.spaces)),
        prompt_tokens=plan.prompt_tokens,
        admits=lambda candidate: _not_worth_trying(plan, candidate) is None,
        stages=stages,
    )


def aimed(plan: Plan, situation: Situation, *, hedges: bool = False) -> Situation:
    """Without what cannot become a pick, where only picks can win."""
    return aiming.at_picks(
        situation,
        lambda c: BACKENDS[c.backend].identity(job_of(plan, c)),
        plan.incumbent,
        hedges=hedges,
    )


def in_order(
    plan: Plan, situation: Situation, strategy: Strategy, last: Sequence[Candidate] = ()
) -> Iterator[tuple[Candidate, str | None]]:
    """The untried candidates of a queue, the incumbent first, each with any objection to it."""
    seen = {candidate.key for candidate in situation.picked}
    twins = {_identity(plan, candidate): candidate for candidate in situation.picked}
    deferred = {candidate.key for candidate in last}

    def admits(candidate: Candidate) -> bool:
        is_viable = candidate.key not in deferred and situation.admits(candidate)
        return is_viable and _identity(plan, candidate) not in twins

    def wanted() -> Iterator[Candidate]:
        yield from first(plan, situation.queue)
        yield from (c for c in strategy(replace(situation, admits=admits)) if c.key not in deferred)

    excluded = 0
    for candidate in itertools.chain(wanted(), last):
        if candidate.key not in seen:
            seen.add(candidate.key)
            if (reason := _not_worth_trying(plan, candidate)) is None:
                twin = twins.setdefault(_identity(plan, candidate), candidate)
                if twin is not candidate:
                    reason = f"it would come out the same as {plan.sweep.label(twin)}"
            yield candidate, reason
            if (excluded := excluded + (reason is not None)) == MAX_EXCLUDED:
                return
