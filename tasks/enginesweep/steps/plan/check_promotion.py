"""Asks at the start of a run whether its servers and NGC could take a winner, which comes last."""

import itertools
import os
import shutil
from collections.abc import Iterator

from enginesweep.core.errors import BadInput, Problem, PromotionError, Unavailable
from enginesweep.core.records.run import Plan
from enginesweep.measure import production_metrics
from enginesweep.search import shuffle
from enginesweep.servers import rollout_of
from enginesweep.servers.interface import DeployableCandidate, Target
from enginesweep.steps import recipes
from enginesweep.steps.plan.check_repository import check_forge
from enginesweep.steps.publish import ngc_upload
from enginesweep.steps.server_configs import compatibility, render
from enginesweep.steps.server_configs.compatibility import MeasuredOn

_SAMPLE = 200
_PLANNING_QUEUE = "cpu"


def check_promotion(plan: Plan) -> Plan:
    """Returns the plan with further warnings, or raises Problem if promotion or upload must fail.

    A run that only proposes goes ahead, and so does one whose promotion is left to the workers of
    another queue, which may have other files and credentials.
    """
    promote, warnings = plan.sweep.promote, list[str]()
    is_here = promote.queue == _PLANNING_QUEUE
    for index, target in render.written_to(plan).items():
        if is_here and promote.mode != "propose":
            warnings += _missing_rights(target)
        if preflight := rollout_of(target).preflight:
            try:
                warnings += preflight(target, list(_servable(plan, target)))
            except Unavailable as error:
                warnings.append(f"Not checked before the run: {error}")
            except PromotionError as error:
                if is_here and promote.mode != "propose":
                    problem = f"cannot take a winner, so nothing was run. {error}"
                    raise Problem(problem, ("promote", "servers", index)) from None
                warnings.append(f"A promotion from this worker would fail. {error}")
    warnings += check_forge(plan)
    warnings += check_watch(plan)
    warnings += ngc_upload.check_before_run(plan.sweep, plan.run)
    return plan.model_copy(update={"warnings": (*plan.warnings, *warnings)})


def check_watch(plan: Plan) -> list[str]:
    """Warns if the watch would find nothing to compare. Prometheus may be better by then."""
    if (watch := plan.sweep.promote.watch) is None:
        return []
    try:
        if production_metrics.has_series(watch):
            return []
        why = production_metrics.nothing_found(watch)
    except (BadInput, Unavailable) as error:
        why = str(error)
    return [f"The watch had nothing to judge by when this run was planned. {why}"]


def _servable(plan: Plan, target: Target) -> Iterator[DeployableCandidate]:
    """Yields a sample of the candidates that the server could run, as far as the file tells."""
    for position, space in enumerate(plan.sweep.spaces):
        measured_on = MeasuredOn(plan.hardware[position])
        for candidate in itertools.islice(shuffle.draw(position, space, seed=0), _SAMPLE):
            if not recipes.backend_objection(plan, candidate):
                deployable = compatibility.deployable_before_trial(plan, candidate)
                if not compatibility.why_cannot_serve(target, deployable, measured_on):
                    yield deployable


def _missing_rights(target: Target) -> Iterator[str]:
    """Warns of what a promotion from this worker could not write or start.

    It is no error, since the queue's other workers may differ and the results outlast the run.
    """
    server = target.server
    folders = {p.resolve().parent for p in ([] if target.repository else render.paths(target))}
    for folder in sorted(folders | ({target.on_host(server.engines)} if server.engines else set())):
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            yield f"A promotion from this worker would fail, for it cannot write to {folder}."
    for program in () if target.repository else (server.reload or ())[:1]:
        if not shutil.which(target.folder / program if "/" in program else program):
            yield f"A promotion from this worker would fail, for it cannot start '{program}'."
