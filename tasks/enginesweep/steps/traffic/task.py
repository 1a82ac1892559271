"""Pins a sweep's traffic, so that every trial of a run gets the same requests."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.backends.server_flags.server import number_in
from enginesweep.core.config.space import Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.config.workload import MAX_RATE, Lengths, Workload
from enginesweep.core.errors import Problem, Unavailable
from enginesweep.core.model import Model
from enginesweep.core.option_roles import OptionRole
from enginesweep.core.prompt import RequestLog
from enginesweep.core.records.traffic import PinnedTraffic
from enginesweep.host import settings
from enginesweep.measure.lexicon import lexicon_of
from enginesweep.steps.traffic import own_prompts, requests
from enginesweep.steps.traffic.requests import Context


@dataclass(frozen=True)
class Pinned:
    """One workload. Its lengths and rates are filled in from its requests, for predictions."""

    workload: Workload
    log: RequestLog = field(default_factory=RequestLog)
    traffic: PinnedTraffic | None = None
    warnings: tuple[str, ...] = ()

    @property
    def has_real_text(self) -> bool:
        bodies = [request.body for request in self.log.requests]
        return bool(self.log.documents or (bodies and all(bodies)))


def _stated_context(space: Space) -> int | None:
    """Returns the longest context that the space's flags or options allow, if they say."""
    backend = BACKENDS[space.backend]
    fixed = {name: (value,) for name, value in backend.fixed_settings(space).items()}
    for name, role in backend.roles(space).items():
        values = list(map(number_in, {**fixed, **space.options}.get(name, ())))
        if role == OptionRole.CONTEXT_LENGTH and values and all(values):
            return int(max(filter(None, values)))
    return None


def _context(sweep: Sweep, model: Model) -> Context:
    """Returns the model's context, or the longest that the spaces state if that is shorter.

    A deployment that serves less than the model's context would refuse longer requests.
    """
    stated = list(map(_stated_context, sweep.spaces))
    limits = (model.context_tokens, max(filter(None, stated)) if all(stated) else None)
    return Context(lexicon_of(model), min(filter(None, limits), default=None))


def file_of(workload: Workload, key: str, folder: Path) -> Path:
    if not (path := settings.resolve(getattr(workload, key), folder)).is_file():
        raise Problem(f"{path} does not exist. Paths start at the sweep file's folder.", (key,))
    return path


def _with_means(workload: Workload, log: RequestLog, share: float | None) -> Workload:
    inputs = round(statistics.fmean(one.input_tokens or 1 for one in log.requests))
    outputs = [one.output_tokens or workload.output_tokens.mean for one in log.requests]
    update = {
        "input_tokens": Lengths(mean=inputs),
        "shared_prefix_tokens": int(inputs * (share or 0)),
    }
    if all(one.output_tokens for one in log.requests):
        update["output_tokens"] = Lengths(mean=round(statistics.fmean(outputs)))
    return workload.model_copy(update=update)


def _turns(log: RequestLog) -> float:
    """Returns the mean number of requests in a conversation."""
    each = {object() if one.conversation is None else one.conversation for one in log.requests}
    return len(log.requests) / len(each)


def _of_trace(workload: Workload, path: Path, context: Context) -> Pinned:
    from enginesweep.steps.traffic.trace import Trace  # Most plans do without pandas.
    from enginesweep.steps.traffic.trace_requests import replayed

    log, traffic, warnings = replayed(Trace.read(path, workload, context))
    assert traffic.window
    rates = tuple(speed * traffic.window.requests_per_s for speed in workload.speeds)
    if max(rates, default=0) > MAX_RATE:
        problem = f"gives {max(rates):,.0f} requests a second, and the limit is {MAX_RATE:,}."
        raise Problem(f"{problem} Lower it.", ("speed",))
    load = {"request_rate": rates or "auto", "requests": len(log.requests)}
    workload = _with_means(workload, log, traffic.window.shared_prefix_share).model_copy(
        update=load
    )
    return Pinned(workload, log, traffic, tuple(warnings))


def _of_production(
    workload: Workload, sweep: Sweep, context: Context, earlier: PinnedTraffic | None
) -> Pinned:
    from enginesweep.steps.traffic import production

    assert workload.prometheus
    old, warnings = earlier and earlier.shape, list[str]()
    old = old if old and old.source == production.source_of(workload.prometheus) else None
    has_load = workload.concurrency or workload.request_rate
    takes_the_peak = not has_load and sweep.goal.objective != "capacity"
    try:
        traffic = production.measure(workload.prometheus, context.tokens)
        warnings += production.cautions(str(workload.name), traffic)
    except Unavailable as outage:
        if not (earlier and old):
            raise Unavailable(f"{outage}. No earlier run has pinned the traffic.") from None
        traffic = earlier.model_copy(update={"moved": None})
        warnings.append(f"{outage}. Workload {workload.name} keeps the shape of the last run.")
    assert traffic.shape
    if old and (moved := production.movement(old, traffic.shape, rate_counts=takes_the_peak)):
        traffic = traffic.model_copy(update={"moved": moved})
        warnings.append(f"The traffic of {workload.name} has moved, so it is tuned again: {moved}.")
    elif old:
        traffic = traffic.model_copy(update={"shape": old})
    assert traffic.shape
    made = production.requests_of(traffic.shape)
    fitting = [
        r for r in made.requests if context.fits((r.input_tokens or 0) + (r.output_tokens or 0))
    ]
    if not fitting:
        raise Problem(f"production's requests {context.too_long}.", ("prometheus",))
    if misfits := len(made.requests) - len(fitting):
        warnings += requests.left_out(
            workload.name, {context.too_long: misfits}, len(made.requests)
        )
    log = replace(made, requests=fitting)
    if not has_load:
        rate = (traffic.shape.replica_requests_per_s,) if takes_the_peak else "auto"
        workload = workload.model_copy(update={"request_rate": rate})
    return Pinned(
        _with_means(workload, log, traffic.shape.shared_prefix_share), log, traffic, tuple(warnings)
    )


def _pin(
    workload: Workload, sweep: Sweep, folder: Path, context: Context, earlier: PinnedTraffic | None
) -> Pinned:
    pinned = Pinned(workload)
    if workload.trace is not None:
        pinned = _of_trace(workload, file_of(workload, "trace", folder), context)
    elif workload.prometheus:
        pinned = _of_production(workload, sweep, context, earlier)
    elif workload.prompts is not None:
        log, warnings = own_prompts.read(file_of(workload, "prompts", folder), workload, context)
        workload = _with_means(workload, log, None) if log.requests[0].input_tokens else workload
        if (turns := _turns(log)) > 2 and not workload.states("requests_per_user"):
            # Each user keeps to a conversation, so with too few of those some would have none.
            workload = workload.model_copy(
                update={"requests_per_user": min(1000, math.ceil(3 * turns))}
            )
        pinned = Pinned(workload, log, warnings=tuple(warnings))
    if workload.text is None:
        return pinned
    lengths = [one.input_tokens or 0 for one in pinned.log.requests if not one.body]
    if not pinned.log.requests and workload.input_tokens:
        lengths = workload.input_tokens.spread(sweep.levels(workload)[-1].requests)
    if not lengths:
        raise Problem(
            "fills prompts that have only a length, and these have text. Remove it.", ("text",)
        )
    documents = own_prompts.documents(file_of(workload, "text", folder), max(lengths), context)
    return replace(pinned, log=replace(pinned.log, documents=documents))


def pin(
    sweep: Sweep, folder: Path, model: Model, earlier: Mapping[str, PinnedTraffic]
) -> list[Pinned]:
    """Returns each workload as a run has it. `earlier` is what the sweep's last run pinned."""
    found = []
    for index, workload in enumerate(sweep.workloads):
        try:
            if not workload.has_own_requests:
                found.append(Pinned(workload))
                continue
            context = _context(sweep, model)
            found.append(_pin(workload, sweep, folder, context, earlier.get(str(workload.name))))
        except Problem as problem:
            raise Problem(str(problem), ("workloads", index, *problem.place)) from None
    return found
