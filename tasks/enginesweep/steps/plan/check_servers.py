"""Checks a sweep against its server configs, before anything is built."""

import contextlib
import difflib
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from enginesweep.core import text
from enginesweep.core.config.space import Candidate
from enginesweep.core.errors import BadInput, KeyPath, Problem, Unavailable, suggest
from enginesweep.core.records.run import Plan
from enginesweep.formats import catalogue
from enginesweep.host import settings
from enginesweep.search import shuffle
from enginesweep.servers import kind_of, rollout_of, targets
from enginesweep.servers.interface import DeployableCandidate, NoConfig, Target
from enginesweep.steps import recipes
from enginesweep.steps.plan.check_repository import check_repository
from enginesweep.steps.server_configs import compatibility, render, unwritten_options
from enginesweep.steps.server_configs.compatibility import MeasuredOn, Objection

_SAMPLE = 200
_PLACED = Path("/placed-by-enginesweep")


def check_servers(plan: Plan, examples: Sequence[Candidate]) -> list[str]:
    """Renders each config for one candidate of each space, so that no night's work is in vain."""
    warnings, is_readable = check_repository(plan)
    for index, target in enumerate(targets(plan)):
        place = ("promote", "servers", index)
        warnings += _typos(target)
        objections = {}
        for example in examples:
            if isinstance(found := _servable(plan, target, example), Objection):
                objections[example.space] = found
            elif is_readable:
                warnings += _try(plan, target, found, place)
                _require_readable_copies(target, found, place)
        if len(objections) == len(examples):
            key, why = next(iter(objections.values()))
            end = "" if why.endswith("?") else "."
            blamed = (*place, key) if target.server.model_dump().get(key) else place
            raise Problem(f"can serve no candidate of this sweep: {why}{end}", blamed)
        warnings += [
            f"No candidate of spaces[{space}] can win, because of {target.server.path}: {why}."
            for space, (_, why) in objections.items()
        ]
    for example in examples:
        warnings += unwritten_options.of_space(plan, example)
    return list(dict.fromkeys(warnings))


def _servable(plan: Plan, target: Target, example: Candidate) -> DeployableCandidate | Objection:
    """Returns a candidate of the example's space that the server can run, or why none is."""
    space, hardware = plan.sweep.spaces[example.space], plan.hardware[example.space]
    drawn = itertools.islice(shuffle.draw(example.space, space, seed=0), _SAMPLE)
    objections = []
    for candidate in itertools.chain([example], drawn):
        if candidate is example or not recipes.backend_objection(plan, candidate):
            deployable = compatibility.deployable_before_trial(plan, candidate)
            why = compatibility.why_cannot_serve(target, deployable, MeasuredOn(hardware))
            if why is None:
                return deployable
            objections.append(why)
    return objections[0]


def _try(
    plan: Plan, target: Target, deployable: DeployableCandidate, place: KeyPath
) -> Iterator[str]:
    config = kind_of(target).config
    levels = (plan.sweep.levels(w, deployable.settings) for w in plan.sweep.workloads)
    most = max(level.concurrency or 1 for level in itertools.chain(*levels))
    if why := config.objection(target, replace(deployable, users=most)):
        yield f"A candidate that scores at the heaviest load cannot win: {why}."
    try:
        before = render.current_files(target)
        config.render(target, before, deployable)
        yield from config.cautions(target, before, deployable)
    except (BadInput, Unavailable, OSError) as error:
        # The workers of `promote.queue` may have files that this host lacks.
        elsewhere = not target.path.parent.is_dir() or plan.sweep.promote.queue != "cpu"
        elsewhere &= not target.repository
        unknown = isinstance(error, NoConfig) and (elsewhere or not plan.model.commit)
        if not unknown and not isinstance(error, Unavailable):
            raise Problem(f"cannot edit {target.path}: {error}", (*place, "path")) from None
        is_unread = unknown and not plan.model.commit
        why = "the model's files are out of reach." if is_unread else str(error)
        yield f"Not checked: {target.path}, since {why}"


def _require_readable_copies(
    target: Target, deployable: DeployableCandidate, place: KeyPath
) -> None:
    """Refuses a config that would point its server at files in a private home.

    A config inside that home is exempt, since it is for a server such as the quickstart's.
    """
    server, home = target.server, settings.home()
    is_exempt = server.engines or server.shadow or rollout_of(target).uploads_engine
    if is_exempt or target.path.is_relative_to(home) or not settings.is_home_private():
        return
    deployable, store = replace(deployable, tokenizer_dir=_PLACED), settings.store()
    if deployable.engine_dir and (isinstance(store, str) or store.is_relative_to(home)):
        deployable = replace(deployable, engine_dir=_PLACED, engine_file=_PLACED)
    contents: list[bytes] = []
    with contextlib.suppress(BadInput, Unavailable, OSError):  # `_try` has warned of these.
        before = render.current_files(target)
        contents += kind_of(target).config.render(target, before, deployable).values()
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
    folders = [] if target.repository else [target.path.parent]
    for folder in folders + ([target.on_host(server.engines)] if server.engines else []):
        if not folder.exists() and not folder.is_relative_to(settings.home()):
            yield f"The folder {folder} is not on this host, and would be made.{_near(folder)}"
    is_new = folders and target.path.parent.is_dir() and not target.path.exists()
    if is_new and (near := _near(target.path)):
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
