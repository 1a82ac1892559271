"""Shrinks a space's candidate to a sweep of one short trial, for a tiny model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import Job
from enginesweep.core.config.space import ENV_PREFIX, Options, Space
from enginesweep.core.config.sweep import Sweep, Timeouts
from enginesweep.core.hardware import Device
from enginesweep.core.model import CHECKPOINT_OPTION, Model
from enginesweep.core.option_roles import PARALLEL_SIZES, PRECISIONS, OptionRole
from enginesweep.formats.validation import validate

_LONG_TOKENS = 2304
"""Above 2,048, where several servers' default limits lie."""
_LONG_TOKENS_ON_A_CPU = 256
_ROOM_TOKENS = 64
"""For a reply, or a probe's answer."""
_MOST_BATCH_SIZE = 4
_BUILD_S = 1800
# A tiny model loses more to quantization than any limit allows. Gross defects still count.
_LENIENT = {"max_kl": 1000, "min_agreement": 0, "max_rouge_drop": 1, "chat_model": False}


def _has_own_commands(job: Job) -> bool:
    backend = BACKENDS[job.space.backend]
    return not (backend.Choices or backend.flags)


def _for_any_model(space: Space) -> Space:
    """Drops the flags of `args` that suit only the deployment's model, such as its adapters."""
    backend, args = BACKENDS[space.backend], space.settings.get("args")
    if not (backend.flags and args):
        return space
    kept = (f for f in backend.flags.syntax.parse(args) if f.option in backend.worker_options)
    return space.model_copy(update={"args": [w for f in kept for w in args[f.start : f.end]]})


def _shrunk(job: Job, ranks: int, *, keep_precision: bool) -> Options:
    """Returns the options that choose stages and programs.

    The others may suit only the real model.
    """
    backend, kept = BACKENDS[job.space.backend], Options()
    roles = backend.roles(job.space)
    for name, value in job.options.items():
        role = roles.get(name)
        if isinstance(value, int) and role in (*PARALLEL_SIZES, OptionRole.DEVICES):
            kept[name] = min(value, ranks)
        elif isinstance(value, int) and role == OptionRole.BATCH_SIZE:
            kept[name] = min(value, _MOST_BATCH_SIZE)
        elif (
            _has_own_commands(job)  # They need every value.
            or backend.tiny_model(job) is None  # The user has named a model that they suit.
            or name in backend.worker_options
            or name.startswith(ENV_PREFIX)
            or (keep_precision and role in PRECISIONS and name != CHECKPOINT_OPTION)
        ):
            kept[name] = value
    return kept


def _prompt_tokens(job: Job, model: Model, device: Device) -> int:
    """Returns the long prompt's length. A user's command may allow no more than the sweep's own."""
    tokens = max(job.plan.prompt_tokens.values()) if job.plan else 0
    if not (_has_own_commands(job) and tokens):
        tokens = max(tokens, _LONG_TOKENS_ON_A_CPU if device.family == "cpu" else _LONG_TOKENS)
    return min(tokens, _LONG_TOKENS, (model.context_tokens or 2 * _LONG_TOKENS) - _ROOM_TOKENS)


def _for_model(job: Job, model: Model, device: Device) -> Job:
    """Returns the nearest job that the tiny model allows.

    Two ranks prove that ranks can connect.
    """
    backend = BACKENDS[job.space.backend]
    tokens = _prompt_tokens(job, model, device) + _ROOM_TOKENS
    ranks = (1,) if _has_own_commands(job) else (2, 1)
    tries = (_shrunk(job, n, keep_precision=keep) for keep in (True, False) for n in ranks)
    tiny = replace(job, model=model, longest_request_tokens=tokens, plan=None)
    jobs = [replace(tiny, options=options) for options in tries]
    return next((one for one in jobs if not backend.objection(one)), jobs[-1])


def _stage_names(job: Job) -> frozenset[str]:
    backend = BACKENDS[job.space.backend]
    stages = () if backend.objection(job) else backend.recipe(job).stages
    return frozenset(stage.name for stage in stages)


def _sweep(job: Job, options: Options, model: Model, reference: str, device: Device) -> Sweep:
    own = job.plan.sweep if job.plan else None
    kept = {"backend", "hardware", "env", "api_key_env"}
    space: dict[str, Any] = job.space.model_dump(include=kept)
    truest = _shrunk(replace(job, options=job.space.reference), 1, keep_precision=True)
    space |= job.space.settings | {"options": options}
    space["reference"] = {name: value for name, value in truest.items() if name in options}
    if "publish" in BACKENDS[job.space.backend].Settings.model_fields:
        space["publish"] = False
    timeouts = own.timeouts if own else Timeouts()
    shorter = {"build_s": min(timeouts.build_s, _BUILD_S), "lease_s": min(timeouts.lease_s, 60)}
    workload = {"input_tokens": _prompt_tokens(job, model, device), "output_tokens": 8}
    data = {
        "name": "doctor",
        "model": reference,
        "spaces": [space],
        "workloads": [workload | {"concurrency": 2, "requests": 4}],
        "quality": _LENIENT | {"min_rouge1": 0} if own is None or own.quality else False,
        "search": {"strategy": "grid", "reuse": False},
        "timeouts": timeouts.model_dump() | shorter,
    }
    return validate(data, warn=lambda _: None)


def sweeps(
    jobs: Sequence[Job], model: Model, reference: str, device: Device
) -> Iterator[tuple[list[str], Sweep]]:
    """Yields the fewest sweeps that between them have each stage of these candidates' builds.

    Each comes with its stages' names. None has a server to promote to, or publishes anything.
    """
    chosen: dict[frozenset[str], tuple[Job, Options]] = {}
    for job in jobs:
        job = replace(job, space=_for_any_model(job.space))
        tiny = _for_model(job, model, device)
        chosen.setdefault(_stage_names(tiny), (job, tiny.options))
    for names, (job, options) in chosen.items():
        if not any(names < other for other in chosen):
            yield sorted(names), _sweep(job, options, model, reference, device)
