"""Checks a sweep against its model and its servers, before anything is built."""

import operator
import os
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path

from enginesweep.backends import BACKENDS
from enginesweep.core.config.quality import ANSWER_TOKENS, SHORT_PROBE_TOKENS
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.config.workload import Workload
from enginesweep.core.errors import Problem
from enginesweep.core.model import Model
from enginesweep.core.plural import counted
from enginesweep.core.prompt import Body, RequestLog, whole_text_of
from enginesweep.core.records.run import Plan
from enginesweep.host import settings
from enginesweep.measure.lexicon import lexicon_of
from enginesweep.measure.prompts import OPENING_TOKENS
from enginesweep.models import downloads
from enginesweep.steps.traffic import requests
from enginesweep.steps.traffic.requests import Context


def _longest_own_prompt(bodies: Iterable[Body], model: Model) -> int:
    context, longest = Context(lexicon_of(model), model.context_tokens), 0
    for text, room in dict.fromkeys((whole_text_of(b), requests.room_around(b)) for b in bodies):
        if not context.fits(longest := max(longest, context.count(text) + room)):
            break
    return longest


def _longest_request(
    sweep: Sweep, workload: Workload, model: Model, log: RequestLog
) -> tuple[int, int]:
    """Returns the longest prompt, and the most context that a request needs."""
    counts = {level.requests for level in sweep.levels(workload)}
    outputs = [n for count in counts for n in workload.output_tokens.spread(count)]
    used = log.requests[: None if workload.is_auto else max(counts)]
    if max(outputs) < 2 and any(name.startswith("tpot") for name in sweep.goal.metrics):
        problem = "the goal needs tpot, which one token does not have. Ask for at least 2."
        raise Problem(problem, ("output_tokens",))
    if workload.input_tokens is None:
        key, longest = "prompts", _longest_own_prompt((one.body for one in used), model)
    elif used:  # They have been counted, and those that do not fit are left out.
        prompts = list(map(requests.prompt_tokens, used))
        replies = (requests.longest_reply(one, workload) for one in used)
        needed = [
            *map(operator.add, prompts, replies),
            *(requests.prompt_tokens(p) + 1 for p in log.primers),
        ]
        return max(prompts), max(needed)
    else:
        inputs = [n for count in counts for n in workload.input_tokens.spread(count)]
        key, longest = "input_tokens", max(inputs)
        if 0 < workload.shared_prefix_tokens > min(inputs) - OPENING_TOKENS:
            raise Problem(
                f"{workload.shared_prefix_tokens} leaves the shortest prompt, of {min(inputs)} "
                f"tokens, fewer than {OPENING_TOKENS} of its own. Lower it, or raise "
                "input_tokens, which includes it.",
                ("shared_prefix_tokens",),
            )
    if model.context_tokens and longest + max(outputs) > model.context_tokens:
        raise Problem(
            f"a prompt of {longest} tokens and a reply of {max(outputs)} do not fit the model's "
            f"context of {model.context_tokens} tokens. Shorten them.",
            (key,),
        )
    return longest, longest + max(outputs)


def lengths(
    sweep: Sweep, model: Model, logs: Mapping[str, RequestLog]
) -> tuple[dict[str, int], int]:
    """Returns each workload's longest prompt, and the most context that a request needs.

    Raises Problem for a workload that the model cannot take.
    """
    prompts, needed = {}, 0
    for index, workload in enumerate(sweep.workloads):
        try:
            prompt, whole = _longest_request(sweep, workload, model, logs[str(workload.name)])
        except Problem as problem:
            raise Problem(str(problem), ("workloads", index, *problem.place)) from None
        prompts[str(workload.name)], needed = prompt, max(needed, whole)
    if sweep.quality:
        own = [{"prompt": probe.prompt} for probe in sweep.quality.prompts]
        own_tokens = _longest_own_prompt(own, model) + requests.TEMPLATE_TOKENS if own else 0
        probe = max(SHORT_PROBE_TOKENS, own_tokens, *prompts.values()) + ANSWER_TOKENS
        needed = max(needed, min(probe, model.context_tokens or probe))
    return prompts, needed


def model_fits_backends(sweep: Sweep, model: Model) -> None:
    for backend in {space.backend for space in sweep.spaces}:
        BACKENDS[backend].review_model(model)


def load_levels(sweep: Sweep) -> None:
    """Raises Problem if a `concurrency` names an option that is missing or no number of users."""
    for position, space in enumerate(sweep.spaces):
        choices = BACKENDS[space.backend].Choices
        for index, workload in enumerate(sweep.workloads):
            for name in workload.named_levels:
                if name not in (choices.model_fields if choices else space.options):
                    problem = f"spaces[{position}] has no option '{name}'. Write a number of users."
                    raise Problem(problem, ("workloads", index, "concurrency"))
                named = space.named_candidates.items()
                values = {
                    (*at, name): space.point_with(own)[name] for at, own in named if name in own
                }
                listed = enumerate(space.grid.values.get(name, ()))
                values |= {("options", name, n): value for n, value in listed}
                for place, value in values.items():
                    if why := workload.why_no_level(name, value):
                        remedy = "Change the value, or write numbers in 'concurrency'."
                        raise Problem(f"{why}. {remedy}", ("spaces", position, *place))


def spaces(plan: Plan) -> list[str]:
    """Returns the backends' warnings about their spaces. A backend may also raise Problem."""
    own = (BACKENDS[s.backend].review_plan(plan, n) for n, s in enumerate(plan.sweep.spaces))
    return list(dict.fromkeys(warning for warnings in own for warning in warnings))


def prices(plan: Plan) -> None:
    if "usd_per_million_tokens" not in plan.sweep.goal.metrics:
        return
    for index, hardware in enumerate(plan.hardware):
        if hardware.usd_per_hour is None:
            raise Problem(
                f"the goal needs a cost, but '{plan.sweep.spaces[index].hardware}' has no price. "
                "Add 'usd_per_hour' to this space.",
                ("spaces", index, "hardware"),
            )


def cautions(sweep: Sweep) -> list[str]:
    """Returns warnings of what is allowed, but may not do what the user expects."""
    warnings = []
    for workload in sweep.workloads:
        levels = sweep.levels(workload)
        if sweep.goal.objective == "capacity" and len(levels) == 1 and not workload.is_auto:
            key = "speed" if workload.trace else "request_rate"
            warnings.append(
                f"Workload {workload.name} has one load, so all that keep up with it score alike. "
                f"'{key}: auto' finds each candidate's own capacity."
            )
        if (
            workload.trace
            and levels[0].requests > (workload.requests or 0)
            and not workload.is_auto
        ):
            warnings.append(
                f"The window of {workload.name} has {counted(workload.requests or 0, 'request')}, "
                "too few for the goal's percentiles. It is repeated in other words, up to "
                f"{levels[0].requests}."
            )
        elif workload.requests and (most := max(lv.requests for lv in levels)) > workload.requests:
            warnings.append(
                f"Workload {workload.name} asks for {counted(workload.requests, 'request')}, "
                f"too few for its users or the goal's percentiles. Up to {most} are sent at a "
                "level."
            )
        for key in ("input_tokens", "output_tokens"):
            if lengths := getattr(workload, key):
                real = statistics.fmean(lengths.spread(levels[0].requests))
                if real > 1.02 * lengths.mean + 0.5:
                    warnings.append(
                        f"The {key} of {workload.name} average {real:.0f}, not {lengths.mean}, "
                        "because no length is below 1. Lower 'stdev', or use your own prompts."
                    )
        if sweep.goal.objective.endswith("latency") and len(levels) > 1:
            warnings.append(
                f"Latency is best at the lightest load, so that level of {workload.name} will "
                "decide. List only the load that you serve, or make a workload of each level."
            )
    return warnings


def reach(sweep: Sweep, model: Model) -> list[str]:
    """Returns the warnings that depend on where the model and the store are."""
    warnings = []
    # A job is told the store's address, but not an endpoint of our own.
    if model.folder or isinstance(settings.store(), Path) or os.environ.get("AWS_ENDPOINT_URL_S3"):
        warnings += [
            f"spaces[{index}] {space.launcher.reach_warning}"
            for index, space in enumerate(sweep.spaces)
            if space.launcher and space.launcher.reach_warning
        ]
    if sweep.on_release.revisions and (model.folder or downloads.is_address(model.id)):
        warnings.append("on_release has no effect on a model that is not on the Hub.")
    return warnings
