"""The candidates of a plan, in the order in which its slots take them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from enginesweep.backends import BACKENDS
from enginesweep.core.config.space import Candidate, Space
from enginesweep.core.records.run import Plan
from enginesweep.search.interface import SearchState, SpaceDescription, Strategy
from enginesweep.steps.candidates import shortlist_search
from enginesweep.steps.recipes import job_of, objection, recipe, stage_digests
from enginesweep.steps.server_configs import compatibility

MAX_EXCLUDED = 20_000
"""A search gives up after this many excluded candidates, for a huge space may have no others."""


def _not_worth_trying(plan: Plan, candidate: Candidate) -> str | None:
    """Returns an objection, or why the sweep's servers could not run the candidate if it won."""
    reason = objection(plan, candidate)
    if reason or candidate == plan.incumbent or not plan.sweep.promote.servers:
        return reason
    deployable = compatibility.deployable_before_trial(plan, candidate)
    measured_on = compatibility.MeasuredOn(plan.hardware[candidate.space])
    return compatibility.first_objection(plan, lambda _: deployable, measured_on)


def _identity(plan: Plan, candidate: Candidate) -> str:
    job = job_of(plan, candidate)
    return Candidate.of(candidate.space, job.space, BACKENDS[candidate.backend].identity(job)).key


def first(plan: Plan, queue: str) -> list[Candidate]:
    """Returns what comes before the strategy's choices: the incumbent and the priorities."""
    spaces = plan.sweep.spaces
    wanted = [plan.incumbent] if plan.incumbent else []
    for position, space in enumerate(spaces):
        for own in space.priority:
            written = Candidate.of(position, space, space.point_with(own))
            if shortlist_search.has_shortlist(plan.sweep, space) and objection(plan, written):
                others = shortlist_search.on_other_checkpoints(plan.sweep, own)
                written = next((c for c in others if not objection(plan, c)), written)
            wanted.append(written)
    return [candidate for candidate in wanted if spaces[candidate.space].queue == queue]


def describe(space: Space) -> SpaceDescription:
    """Returns what the space's backend tells the search."""
    own = BACKENDS[space.backend]
    return SpaceDescription(own.roles(space), own.implied_settings(space), own.program(space))


def initial_state(plan: Plan, queue: str) -> SearchState:
    """Returns what a strategy sees before any trial."""

    def stages(candidate: Candidate) -> list[str]:
        if objection(plan, candidate):
            return []
        return stage_digests(candidate, recipe(plan, candidate).stages)

    return SearchState(
        plan.sweep,
        plan.model,
        queue,
        hardware=plan.hardware,
        descriptions=list(map(describe, plan.sweep.spaces)),
        prompt_tokens=plan.prompt_tokens,
        admits=lambda candidate: _not_worth_trying(plan, candidate) is None,
        stages=stages,
    )


def in_order(
    plan: Plan, state: SearchState, strategy: Strategy, last: Sequence[Candidate] = ()
) -> Iterator[tuple[Candidate, str | None]]:
    """Yields a queue's untried candidates, the incumbent first, each with any objection."""
    seen = {candidate.key for candidate in state.picked}
    by_identity = {_identity(plan, candidate): candidate for candidate in state.picked}
    deferred = {candidate.key for candidate in last}

    def admits(candidate: Candidate) -> bool:
        is_viable = candidate.key not in deferred and state.admits(candidate)
        return is_viable and _identity(plan, candidate) not in by_identity

    def wanted() -> Iterator[Candidate]:
        yield from first(plan, state.queue)
        yield from (c for c in strategy(replace(state, admits=admits)) if c.key not in deferred)

    excluded = 0
    for candidate in itertools.chain(wanted(), last):
        if candidate.key not in seen:
            seen.add(candidate.key)
            if (reason := _not_worth_trying(plan, candidate)) is None:
                duplicate = by_identity.setdefault(_identity(plan, candidate), candidate)
                if duplicate is not candidate:
                    reason = f"it would come out the same as {plan.sweep.label(duplicate)}"
            yield candidate, reason
            if (excluded := excluded + (reason is not None)) == MAX_EXCLUDED:
                return
