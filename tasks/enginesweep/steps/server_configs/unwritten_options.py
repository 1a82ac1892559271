"""What a sweep varies and its configs leave out. The servers would then run an unmeasured mix."""

from collections.abc import Iterator

from enginesweep.backends import BACKENDS
from enginesweep.core.config.space import Candidate
from enginesweep.core.fields import Scalar
from enginesweep.core.records.run import Plan
from enginesweep.servers import KINDS
from enginesweep.steps import recipes
from enginesweep.steps.server_configs import render

_ENGINE = {"engine_dir", "engine_file"}


def _named(plan: Plan, backend: str) -> set[str] | None:
    """Over all servers, since two files may be of one deployment. None if nothing is left out."""
    targets = render.written_to(plan).values()
    names = [KINDS[target.server.kind].placeholders(target, backend) for target in targets]
    return None if not names or None in names else set().union(*filter(None, names))


def _build(plan: Plan, candidate: Candidate) -> list[object] | None:
    if BACKENDS[candidate.backend].objection(recipes.job_of(plan, candidate)):
        return None
    return [stage.inputs for stage in recipes.recipe(plan, candidate).stages]


def _is_left_out(plan: Plan, candidate: Candidate, name: str, other: Scalar) -> bool | None:
    """Whether no config tells the option's value from `other`. None if that cannot be known."""
    named = _named(plan, candidate.backend)
    if named is None or name in named:
        return False
    if not named & _ENGINE:
        return True
    space = plan.sweep.spaces[candidate.space]
    build = _build(plan, Candidate.of(candidate.space, space, candidate.options | {name: other}))
    return None if build is None else build == _build(plan, candidate)


def _start(plan: Plan, candidate: Candidate) -> tuple[object, ...]:
    space = plan.sweep.spaces[candidate.space]
    return space.backend, space.settings.get("serve"), space.env


def of_space(plan: Plan, example: Candidate) -> Iterator[str]:
    """Warnings, before any trial."""
    space = plan.sweep.spaces[example.space]
    for name in space.swept:
        other = next(value for value in space.options[name] if value != example.options.get(name))
        if _is_left_out(plan, example, name, other):
            yield (
                f"No server's 'set' names {{{name}}}, so a promotion cannot change it. A winner "
                "with another value than what is live will need approval."
            )


def of_winner(plan: Plan, winner: Candidate) -> Iterator[str]:
    """How the servers would still differ from it after its promotion."""
    live, named = plan.incumbent, _named(plan, winner.backend)
    is_other_model = plan.live_model and plan.live_model.id != plan.model.id
    if is_other_model and named is not None and not named & {"model", *_ENGINE}:
        yield "no server's 'set' names {model} or the engine, so the old model would stay"
    if live is None or not render.written_to(plan):
        return
    if _start(plan, winner) != _start(plan, live):
        yield "its backend, 'serve' or 'env' is not that of what is live, and no config holds those"
        return
    for name, value in live.options.items():
        differs = winner.options.get(name, value) != value
        if differs and _is_left_out(plan, winner, name, value) is not False:
            yield f"no server's 'set' names {{{name}}}, so its old value would stay"
