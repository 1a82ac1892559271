"""Checks a sweep against its server configs, before anything is built."""

import contextlib
import difflib
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.core import text
from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import BadInput, KeyPath, Problem, Unavailable, suggest
from enginesweep.core.records.run import Plan
from enginesweep.formats import catalogue
from enginesweep.host import settings
from enginesweep.host.files import read_if_present
from enginesweep.search import shuffle
from enginesweep.servers import KINDS
from enginesweep.servers.interface import DeployableCandidate, NoConfig, Target
from enginesweep.steps import recipes
from enginesweep.steps.server_configs import compatibility, unwritten_options

_SAMPLE = 200
_PLACED = Path("/placed-by-enginesweep")


def check_servers(plan: Plan, examples: Sequence[Candidate]) -> list[str]:
    """Renders each config for one candidate of each space, so that no night's work is in vain."""
    warnings: list[str] = []
    for index, target in enumerate(compatibility.targets(plan)):
        place = ("promote", "servers", index)
        warnings += _typos(target)
        objections = {}
        for example in examples:
            deployable, why = _servable(plan, target, example)
            if deployable:
                warnings += _try(plan, target, deployable, place)
                _require_readable_copies(target, deployable, place)
            else:
                objections[example.space] = why
        if len(objections) == len(examples):
            why = next(iter(objections.values()))
            key = [key for key in ("device", "runtime") if f"engine's {key}" in why]
            key = [key for key in (*key, "set") if target.server.model_dump().get(key)]
            end = "" if why.endswith("?") else "."
            raise Problem(f"can serve no candidate of this sweep: {why}{end}", (*place, *key[:1]))
        warnings += [
            f"No candidate of spaces[{space}] can win, because of {target.server.path}: {why}."
            for space, why in objections.items()
        ]
    for example in examples:
        warnings += unwritten_options.of_space(plan, example)
    return list(dict.fromkeys(warnings))


def _servable(
    plan: Plan, target: Target, example: Candidate
) -> tuple[DeployableCandidate | None, str]:
    """A candidate of the example's space that the server can run, or else why there is none."""
    space, measured_on = (
        plan.sweep.spaces[example.space],
        compatibility.MeasuredOn(plan.hardware[example.space]),
    )
    drawn = itertools.islice(shuffle.draw(example.space, space, seed=0), _SAMPLE)
    viable = (c for c in drawn if not BACKENDS[c.backend].objection(recipes.job_of(plan, c)))
    first = ""
    for candidate in itertools.chain([example], viable):
        recipe = recipes.recipe(plan, candidate)
        deployable = compatibility.deployable_before_trial(
            plan, candidate, recipe.settings, is_built=bool(recipe.stages)
        )
        if (why := compatibility.why_cannot_serve(target, deployable, measured_on)) is None:
            return deployable, ""
        first = first or why
    return None, first


def _try(
    plan: Plan, target: Target, deployable: DeployableCandidate, place: KeyPath
) -> Iterator[str]:
    kind = KINDS[target.server.kind]
    levels = (plan.sweep.levels(w, deployable.settings) for w in plan.sweep.workloads)
    most = max(level.concurrency or 1 for level in itertools.chain(*levels))
    if why := kind.objection(target, replace(deployable, users=most)):
        yield f"A candidate that scores at the heaviest load cannot win: {why}."
    try:
        before = {path: read_if_present(path) for path in kind.paths(target)}
        kind.render(target, before, deployable)
        yield from kind.cautions(target, before, deployable)
    except (BadInput, Unavailable, OSError) as error:
        # The workers of `promote.queue` may have files that this host lacks.
        elsewhere = not target.path.parent.is_dir() or plan.sweep.promote.queue != "cpu"
        unknown = isinstance(error, NoConfig) and (elsewhere or not plan.model.commit)
        if not unknown and not isinstance(error, Unavailable):
            raise Problem(f"cannot edit {target.path}: {error}", (*place, "path")) from None
        is_unread = unknown and not plan.model.commit
        why = "the model's files are out of reach." if is_unread else str(error)
        yield f"Not checked: {target.path}, since {why}"


def _require_readable_copies(
    target: Target, deployable: DeployableCandidate, place: KeyPath
) -> None:
    """A config in a private home is for a server of that home, such as the quickstart's."""
    server, kind, home = target.server, KINDS[target.server.kind], settings.home()
    is_exempt = server.engines or server.shadow or kind.endpoint or target.path.is_relative_to(home)
    if is_exempt or not settings.is_home_private():
        return
    deployable, store = replace(deployable, tokenizer_dir=_PLACED), settings.store()
    if deployable.engine_dir and (isinstance(store, str) or store.is_relative_to(home)):
        deployable = replace(deployable, engine_dir=_PLACED, engine_file=_PLACED)
    contents: list[bytes] = []
    with contextlib.suppress(BadInput, Unavailable, OSError):  # `_try` has warned of these.
        before = {path: read_if_present(path) for path in kind.paths(target)}
        contents += kind.render(target, before, deployable).values()
    if any(_PLACED.name in text.decode_leniently(content) for content in contents):
        raise Problem(
            f"would name an engine or a tokenizer in {home}, which no server can read. Set "
            "'engines' to a folder that the server shares with the worker.",
            place,
        )


def _typos(target: Target) -> Iterator[str]:
    server = target.server
    if (
        server.reload
        and server.reload[0].startswith(".")
        and not (target.folder / server.reload[0]).exists()
    ):
        yield f"The reload command {server.reload[0]} is not in {target.folder}."
    if server.device and not compatibility.is_known_device(server.device):
        near = suggest(server.device, catalogue.entries())
        hint = f" {near}" if near.endswith("?") else ""
        yield f"The device '{server.device}' is not in the catalogue. Only its words count.{hint}"
    folders = [target.path.parent, *([target.resolve(server.engines)] if server.engines else [])]
    for folder in folders:
        if not folder.exists() and not folder.is_relative_to(settings.home()):
            yield f"The folder {folder} is not on this host, and would be made.{_near(folder)}"
    if target.path.parent.is_dir() and not target.path.exists() and (near := _near(target.path)):
        yield f"{target.path} does not exist, and would be made.{near}"


def _near(path: Path) -> str:
    missing = next(part for part in (path, *path.parents) if part.parent.exists())
    names = (
        os.listdir(missing.parent)
        if missing.parent.is_dir() and os.access(missing.parent, os.R_OK)
        else []
    )
    found = difflib.get_close_matches(missing.name, names, n=1, cutoff=0.8)
    return f" Did you mean {missing.parent / found[0]}?" if found else ""
