"""Checks the repository of a sweep that promotes by pull request, before anything is built."""

from collections.abc import Iterator
from pathlib import Path

from enginesweep.core.errors import BadInput, Problem, Unavailable
from enginesweep.core.records.base import now
from enginesweep.core.records.run import Plan
from enginesweep.host import secrets
from enginesweep.host.forges import forge_of
from enginesweep.host.git import Repository
from enginesweep.servers import kind_of, targets
from enginesweep.servers.interface import Target
from enginesweep.steps.server_configs import render

_PLACE = ("promote", "git")


def check_repository(plan: Plan) -> tuple[list[str], bool]:
    """Fetches the deployed branch. Returns warnings, and whether the configs can be read.

    An outage or a missing token is only a warning, since `plan` is also run away from the workers.
    """
    if (git := plan.sweep.promote.git) is None:
        return [], True
    warnings = []
    for index, target in enumerate(targets(plan)):
        if kind_of(target).rollout:
            problem = "changes more than files, which a pull request cannot. Use another mode."
            raise Problem(problem, ("promote", "servers", index, "kind"))
        _require_inside(target.path, index)
        if target.server.reload or target.server.check:
            warnings.append(
                f"The 'reload' and 'check' of {target.path} are not run, since whatever deploys "
                f"{git.branch} takes a merged change to the server. 'watch' can check the result."
            )
    try:
        Repository(git).fetch()
    except (BadInput, Unavailable) as error:
        if isinstance(error, BadInput) and secrets.credential(git.token_env):
            raise Problem(str(error), _PLACE) from None
        return [*warnings, f"Not checked: the files of {git.url}. {error}"], False
    for index, target in enumerate(targets(plan)):
        warnings += _new_files(target, index)
    return warnings, True


def _require_inside(path: Path, index: int) -> None:
    first = next(iter(path.parts), "")
    if path.is_absolute() or first in ("..", "~", "{home}") or ".git" in path.parts:
        problem = f"{path} is not in the repository. Write its path from the repository's root."
        raise Problem(problem, ("promote", "servers", index, "path"))


def _new_files(target: Target, index: int) -> Iterator[str]:
    for path in render.paths(target):
        _require_inside(path, index)
        if not target.has(path):
            yield f"{path} is not in the repository, and would be made."


def check_forge(plan: Plan) -> list[str]:
    """Asks the forge's API as a run starts. Raises Problem if no request could be opened."""
    promote = plan.sweep.promote
    if promote.git is None:
        return []
    try:
        forge_of(promote.git).find("enginesweep/none", now())
    except (BadInput, Unavailable) as error:
        # The workers of another queue may have the token.
        if isinstance(error, BadInput) and (promote.queue, promote.mode) == ("cpu", "pull_request"):
            raise Problem(f"cannot take a winner, so nothing was run. {error}", _PLACE) from None
        return [f"Not checked before the run: {error}"]
    return []
