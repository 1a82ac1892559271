"""Asks a candidate's backend how it is built and served, and whether it can work."""

from collections import defaultdict
from collections.abc import Sequence

from enginesweep.backends import BACKENDS, option_types, script_digests
from enginesweep.backends.interface import Job, Recipe, Stage
from enginesweep.backends.reference import reference_options
from enginesweep.core.config.quality import Quality
from enginesweep.core.config.space import Candidate
from enginesweep.core.digest import digest
from enginesweep.core.option_roles import speculation_in
from enginesweep.core.placeholders import fill_keeping_type
from enginesweep.core.records.run import Plan, Toolchain

job_of = Job.of


def digests_of_scripts(
    job: Job, recipe: Recipe, toolchain: Toolchain, quality: Quality | None
) -> dict[str, str]:
    """Returns digests of the user's files that the `server` and any `evaluator` run with."""
    found = {"server": recipe.scripts_digest(toolchain)} if recipe.scripts_digest else {}
    if quality and quality.evaluator:
        found["evaluator"] = digest(script_digests.named(quality.evaluator, job.folder))
    return found


def reference(plan: Plan, candidate: Candidate) -> Candidate:
    """Returns what the quality gate compares the candidate with."""
    job = job_of(plan, candidate)
    options = reference_options(BACKENDS[candidate.backend], job)
    return Candidate.of(candidate.space, job.space, options)


def objection(plan: Plan, candidate: Candidate) -> str | None:
    # What is live is measured in any case, for the others to be compared with.
    if candidate != plan.incumbent and plan.holds(candidate):
        return f"it was rolled back, and is held until 'enginesweep unhold {plan.sweep.name}'"
    grid = plan.sweep.spaces[candidate.space].grid
    if candidate != plan.incumbent and (why := grid.objection(candidate.options)):
        return why
    return backend_objection(plan, candidate)


def backend_objection(plan: Plan, candidate: Candidate) -> str | None:
    """Says why the candidate cannot be built or measured, whether or not it is held."""
    for workload in plan.sweep.workloads:  # A champion's value may no longer be in the file.
        for name in workload.named_levels:
            if why := workload.why_no_level(name, candidate.options.get(name)):
                return why
    backend, job = BACKENDS[candidate.backend], job_of(plan, candidate)
    # In a large space, only a sample of the followers' values was checked with the file.
    for name in job.space.grid.followers.keys() & job.options.keys():
        if why := option_types.why_not(backend, name, job.options[name]):
            return why
    return backend.objection(job)


def recipe(plan: Plan, candidate: Candidate) -> Recipe:
    return BACKENDS[candidate.backend].recipe(job_of(plan, candidate))


def stage_digests(candidate: Candidate, stages: Sequence[Stage]) -> list[str]:
    """Returns a digest for each stage, which is equal for candidates that share its result."""
    inputs = [(stage.name, dict(stage.inputs)) for stage in stages]
    place = candidate.backend, candidate.hardware
    return [digest(place, inputs[: count + 1]) for count in range(len(inputs))]


def speculation(plan: Plan, candidate: Candidate) -> str | None:
    """Returns the option or flag with which the candidate speculates, if it does."""
    space = plan.sweep.spaces[candidate.space]
    fixed = BACKENDS[space.backend].fixed_settings(space)
    values = defaultdict(lambda: True, candidate.options)  # Such as {engine_dir} will be set.
    filled = {name: fill_keeping_type(value, values) for name, value in fixed.items()}
    return speculation_in(filled | candidate.options)
