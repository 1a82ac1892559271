"""Checks a worker for the candidates of a sweep."""

import importlib.metadata
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job
from enginesweep.core.config.space import Options, Space
from enginesweep.core.errors import BadInput
from enginesweep.core.hardware import Device, Hardware
from enginesweep.core.model import Model
from enginesweep.core.records.run import Plan
from enginesweep.formats import catalogue
from enginesweep.formats.sweep_file import SweepFile
from enginesweep.host import api_keys
from enginesweep.host.devices import detect
from enginesweep.models import known_shapes
from enginesweep.report.doctor import Check
from enginesweep.search import shuffle
from enginesweep.steps.doctor.programs import Programs
from enginesweep.steps.plan import pin_model
from enginesweep.steps.plan import task as plan_task
from enginesweep.steps.plan.request import Request

log = logging.getLogger(__name__)

_DRAWN = 500
"""Candidates of a space among which one with each option value is looked for."""


@dataclass
class Findings:
    checks: list[Check]
    needed_bytes: dict[str, int] = field(default_factory=dict)
    """For the first trial of the largest model, by the purpose of the folder."""

    def add(self, subject: str, checks: Iterable[Check]) -> None:
        self.checks += (replace(check, subject=subject) for check in checks)

    def need(self, purpose: str, size_bytes: int) -> None:
        self.needed_bytes[purpose] = max(size_bytes, self.needed_bytes.get(purpose, 0))


def queues_that_suit(files: Sequence[SweepFile], device: Device) -> set[str]:
    """Returns the queues that have a space which suits the worker."""
    every = (space for file in files for space in file.sweep.spaces)
    return {str(s.queue) for s in every if not detect.mismatch(catalogue.hardware_of(s), device)}


def _hardware(space: Space, device: Device) -> Hardware:
    if space.hardware != "local":
        return catalogue.hardware_of(space)
    with suppress(BadInput):  # The worker's own checks report a broken catalogue.
        if sheet := catalogue.sheet_for(device):
            return sheet
    return Hardware(family=device.family, devices=device.count)


def _covering(base: Job) -> list[Job]:
    """Returns viable jobs that between them have each option value, and so pass each flag."""
    space, backend = base.space, BACKENDS[base.space.backend]
    named = [space.point_with(own) for own in (space.baseline or {}, *space.priority)]
    drawn = (candidate.options for candidate in shuffle.draw(0, space, seed=0))
    values = [(name, value) for name, listed in space.grid.values.items() for value in listed]
    jobs: list[Job] = []
    seen: set[tuple[str, object]] = set()

    def varied() -> Iterator[Options]:
        # In a space that is mostly excluded, no draw may have had a value that can work.
        for name, value in values:
            yield from [space.grid.refilled(job.options | {name: value}) for job in jobs]

    for options in itertools.chain(named, itertools.islice(drawn, _DRAWN), varied()):
        job = replace(base, options=options)
        is_new = not jobs or not seen.issuperset(options.items())
        if is_new and not space.grid.objection(options) and not backend.objection(job):
            jobs.append(job)
            seen.update(options.items())
    return jobs


def _fit(jobs: Sequence[Job], device: Device) -> Iterator[Check]:
    """Checks that this worker's devices suit the jobs, as a trial would."""
    unfit = detect.mismatch(jobs[0].hardware, device)
    for job in jobs:
        recipe = BACKENDS[job.space.backend].recipe(job)
        if recipe.obstacle and (why := recipe.obstacle(device) or unfit):
            yield Check("hardware", "warning", f"Trials would end as 'built': {why}")
        elif why := unfit or detect.shortage(device, recipe.devices):
            yield Check("hardware", "failed", f"A trial would fail: {why}")
        else:
            yield Check("hardware", "ok", f"This worker suits '{job.space.hardware}'.")


def _model(request: Request, plan: Plan) -> Iterator[Check]:
    """Checks that the worker can read the model. `plan` makes do without it, but a trial cannot."""
    if plan.model.commit:
        return
    if (pinned := pin_model.pin(request, need_model=False)).is_refused:
        yield Check("model", "failed", pinned.warnings[0])
    else:
        unread = f"{plan.model.id} was not read. 'enginesweep plan' says why."
        yield Check("model", "warning", unread)


def _api_key(space: Space) -> Iterator[Check]:
    try:
        if space.api_key_env and api_keys.of_space(space):
            yield Check("API key", "ok", f"{space.api_key_env} is set.")
    except BadInput as error:
        yield Check("API key", "failed", f"A trial would fail: {error}.")


def _provider(space: Space) -> Iterator[Check]:
    """Warns if Airflow's Kubernetes provider is missing.

    The image that a Job runs in needs none.
    """
    name = "apache-airflow-providers-cncf-kubernetes"
    if space.kubernetes and not any(importlib.metadata.distributions(name=name)):
        remedy = "To create Jobs from here, install enginesweep[kubernetes]."
        yield Check("kubernetes", "warning", f"{name} is not installed. {remedy}")


def _note_disk(jobs: Sequence[Job], found: Findings) -> None:
    """Notes the disk space needed: the weights, and as much again for each stage of the build."""
    if shape := jobs[0].model.shape:
        weights_bytes = jobs[0].model.checkpoint_bytes or 2 * shape.params
        stages = max(len(BACKENDS[job.space.backend].recipe(job).stages) for job in jobs)
        found.need("models", 0 if jobs[0].model.folder else weights_bytes)
        found.need("engines", weights_bytes * stages)


def check_sweep(file: SweepFile, queues: Set[str], programs: Programs, found: Findings) -> None:
    sweep, subject, plan = file.sweep, f"Sweep {file.sweep.name}", None
    if any(space.queue in queues for space in sweep.spaces):
        log.debug("Planning %s", sweep.name)
        try:
            plan = plan_task.make_plan(
                request := Request.of_file(file), "doctor", None, need_model=False
            )
        except BadInput as error:
            found.add(subject, [Check("plan", "failed", str(error))])
        else:
            found.add(subject, _model(request, plan))
    model = plan.model if plan else known_shapes.complete(Model(id=sweep.model.partition("@")[0]))
    for position, space in enumerate(plan.sweep.spaces if plan else sweep.spaces):
        if space.auto:  # With no plan its options are unknown, but its programs can be checked.
            space = space.model_copy(update={"options": {}, "baseline": None, "priority": ()})
        found.add(subject, _provider(space))
        if space.queue not in queues:
            elsewhere = f"{space.backend} on {space.hardware} is for the queue {space.queue}."
            found.add(subject, [Check("hardware", "skipped", elsewhere)])
            continue
        found.add(subject, _api_key(space))
        hardware = _hardware(space, programs.device)
        tokens = plan.longest_request_tokens if plan else 1
        base = Job(space, {}, model, hardware, file.folder, tokens, plan)
        if jobs := _covering(base):
            found.add(subject, _fit(jobs, programs.device))
            found.add(f"Backend {space.backend}", programs.check(jobs))
            _note_disk(jobs, found)
        else:
            why = BACKENDS[space.backend].objection(replace(base, options=space.point(0)))
            none = f"No candidate of spaces[{position}] could run here: {why}"
            found.add(subject, [Check("hardware", "warning", none)])
