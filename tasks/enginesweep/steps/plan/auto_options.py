"""Turns each space with `options: auto` into an ordinary one, which the plan then pins."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
from pydantic import ValidationError

from enginesweep.backends import BACKENDS
from enginesweep.backends.interface import AutoOptions, Job
from enginesweep.core.auto_options import Suggestion
from enginesweep.core.config.space import Candidate, Options, Space
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.errors import Problem
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.hardware import Hardware
from enginesweep.core.model import CHECKPOINT_OPTION
from enginesweep.core.option_roles import PARALLEL_SIZES, usual_role
from enginesweep.core.records.run import Plan
from enginesweep.formats import auto_review, catalogue
from enginesweep.formats.auto_review import is_formula
from enginesweep.host.devices import detect
from enginesweep.search import shuffle
from enginesweep.search.auto.advice import advise
from enginesweep.search.auto.situation import Situation

_DRAWN = 2000
"""Candidates among which one that can run is looked for, for each value."""
_MOST_USERS = 512


def unset(space: Space, name: str) -> Scalar:
    """Returns the value that leaves an option to the server."""
    choices = BACKENDS[space.backend].Choices
    if choices and (known := choices.model_fields.get(name)):
        try:
            choices.model_validate({name: None})
        except ValidationError:
            default: Scalar = known.default
            return default
    return 1 if usual_role(name) in PARALLEL_SIZES and "." not in name else None


def with_most_users(sweep: Sweep) -> Sweep:
    """Returns the sweep with as many users as `auto` could choose, for its longest request."""
    levels = {
        name: (_MOST_USERS,) for workload in sweep.workloads for name in workload.named_levels
    }
    spaces = (
        space.model_copy(update={"options": levels | space.options}) if space.auto else space
        for space in sweep.spaces
    )
    return sweep.model_copy(update={"spaces": tuple(spaces)})


def _hardware(plan: Plan, position: int) -> Hardware | None:
    """Returns the space's hardware, or None if it is unknown.

    `local` is this machine only for a run from the command line, since a scheduler cannot see its
    workers.
    """
    space = plan.sweep.spaces[position]
    if space.hardware != "local":
        return plan.hardware[position]
    if plan.origin != "command_line" or space.launcher:
        return None
    device, hints = detect.probe(), BACKENDS[space.backend].install_hints
    if hints and hints.family not in (None, "cpu", device.family):
        return None
    capability = re.fullmatch(r"sm_(\d+)", device.architecture)
    host_gib = round(psutil.virtual_memory().total / (1 << 30))
    return catalogue.sheet_for(device) or Hardware(
        family=device.family,
        devices=device.count,
        memory_gib=device.memory_gib or (host_gib if device.family == "cpu" else None),
        compute_capability=int(capability[1]) if capability else None,
    )


def _own_names(space: Space, auto: AutoOptions) -> dict[str, str]:
    """Returns the file's names of its options, by their usual names."""
    return {
        usual: name for name in space.options for usual in auto.usual_names(space, {name: None})
    }


def _in_own_names(suggestion: Suggestion, own: dict[str, str]) -> Suggestion:
    """Lets a rule or a formula about `tp_size` go by the file's option `tp`."""

    def renamed(text: str) -> str:
        return re.sub(r"[\w.]+", lambda word: own.get(word[0], word[0]), text)

    values = [renamed(str(value)) if is_formula(value) else value for value in suggestion.values]
    return replace(suggestion, values=values, require=list(map(renamed, suggestion.require)))


def _in_usual_names(space: Space, auto: AutoOptions) -> Space:
    """Lets `tp` in a baseline be the `tensor_parallel_size` that `auto` sweeps."""
    own = _own_names(space, auto)

    def renamed(chosen: Options) -> Options:
        others = {name: value for name, value in chosen.items() if name not in space.options}
        usual = {own.get(n, n): value for n, value in auto.usual_names(space, others).items()}
        return usual | {name: value for name, value in chosen.items() if name in space.options}

    changes: dict[str, object] = {
        "priority": tuple(map(renamed, space.priority)),
        "reference": renamed(space.reference),
        "baseline": None if space.baseline is None else renamed(space.baseline),
    }
    return space.model_copy(update=changes)


def _decided(job: Job, auto: AutoOptions) -> dict[str, list[Scalar]]:
    """Returns what the file's own options and `args` do not leave to `auto`, by usual name."""
    found = {name: [value] for name, value in auto.decided(job).items()}
    for name, values in job.space.options.items():
        for value in values:
            chosen = {name: None if is_formula(value) else value}
            for usual, own in auto.usual_names(job.space, chosen).items():
                found.setdefault(usual, []).append(own)
    return found


def _is_among(name: str, others: Iterable[str]) -> bool:
    """Tells whether one of the others sets the same thing, as a mapping and its dotted keys do."""
    return any(f"{one}.".startswith(f"{name}.") or name.startswith(f"{one}.") for one in others)


def _suggestions(plan: Plan, job: Job, auto: AutoOptions, *, is_seen: bool) -> list[Suggestion]:
    space, offers, decided = job.space, auto.offers(job), _decided(job, auto)
    live = auto.usual_names(space, space.baseline or {})
    given = {}
    for role, offer in offers.items():
        # What a baseline names stays as it is, unless `auto` has that very option.
        stated = [*decided, *(n for n in live if n != offer.name and live[n] is not None)]
        has_rival = offer.rivals and any(re.fullmatch(offer.rivals, name) for name in stated)
        if has_rival or _is_among(offer.name, stated):
            given[role] = decided.get(offer.name, [])
    by_role = {role: live[one.name] for role, one in offers.items() if one.name in live}
    others = (*space.options.get(CHECKPOINT_OPTION, ()), live.get(CHECKPOINT_OPTION))
    situation = Situation(
        model=plan.model,
        hardware=job.hardware if is_seen else None,
        workloads=plan.sweep.workloads,
        goal=plan.sweep.goal,
        prompt_tokens=plan.prompt_tokens,
        longest_request_tokens=plan.longest_request_tokens,
        offers=offers,
        given=given,
        live=None if space.baseline is None else by_role,
        checkpoints=[plan.checkpoints[str(one)] for one in others if one in plan.checkpoints],
        has_real_text=not plan.synthetic_workloads,
    )
    advice = advise(situation)
    extras = (one for one in auto.extras(job, advice) if not _is_among(one.name, decided))
    return [_in_own_names(one, _own_names(space, auto)) for one in (*advice.values(), *extras)]


@dataclass
class _Draft:
    """The options that `auto` adds to a space."""

    written: Space
    options: dict[str, Sequence[Scalar]] = field(default_factory=dict)
    require: dict[str, Sequence[str]] = field(default_factory=dict)
    """By the option that needs them."""
    reasons: dict[str, str] = field(default_factory=dict)

    def space(self) -> Space:
        written, own = self.written, {name: tuple(values) for name, values in self.options.items()}
        changes: dict[str, object] = {"auto": None, "options": own | written.options}
        changes["require"] = (*written.require, *itertools.chain(*self.require.values()))
        if written.baseline is not None:
            left_out = {name: unset(written, name) for name in (*own, *written.swept)}
            changes["baseline"] = left_out | written.baseline
        return written.model_copy(update=changes)


def _draft(space: Space, suggestions: Sequence[Suggestion]) -> _Draft:
    draft, live = _Draft(space), space.baseline or {}
    for one in suggestions:
        if one.why:
            draft.reasons[one.name] = one.why
        if live.get(one.name) == "auto":  # That is the server's default, as null is.
            one = replace(one, values=["auto" if v is None else v for v in one.values])
        if one.values:
            follows = all(map(is_formula, one.values))
            is_new = one.name in live and live[one.name] not in one.values and not follows
            values = [*one.values, *([live[one.name]] if is_new else [])]
            numbers = [value for value in values if type(value) is int]
            draft.options[one.name] = sorted(numbers) if numbers == values else values
            draft.require[one.name] = one.require
    for name in live:
        if name not in draft.options and name not in space.options:
            draft.options[name] = [live[name]]
            draft.reasons[name] = f"As in the baseline. {draft.reasons.get(name, '')}".strip()
    # The file may speak of an option that `auto` sweeps for another model, and not for this one.
    texts = " ".join([*space.require, *map(as_text, itertools.chain(*space.options.values()))])
    mentioned = [one.name for one in suggestions if one.name in re.findall(r"[\w.]+", texts)]
    for name in (*mentioned, *itertools.chain(space.reference, *space.priority)):
        if name not in draft.options and name not in space.options:
            draft.options[name] = [unset(space, name)]
            draft.reasons.setdefault(name, "Only the candidates that name it set it.")
    return draft


def _verdicts(job: Job, space: Space) -> dict[tuple[str, Scalar], str | None]:
    """Returns None for each value that some candidate can run with, and else one's objection."""
    found: dict[tuple[str, Scalar], str | None] = {}
    objection = BACKENDS[space.backend].objection
    drawn: Iterable[Candidate] = itertools.islice(shuffle.draw(0, space, seed=0), _DRAWN)
    for candidate in drawn:
        values = space.grid.written(candidate.options).items()
        if open_values := [value for value in values if found.get(value, "") is not None]:
            why = objection(replace(job, space=space, options=candidate.options))
            found |= {value: why and (found.get(value) or why) for value in open_values}
    return found


def _prune(draft: _Draft, job: Job) -> None:
    """Drops the values that the backend excludes whatever the other options are."""
    verdicts = _verdicts(job, draft.space())
    if verdicts and None not in verdicts.values():
        # One option may be what rules everything out, as a baseline's can for another model.
        for name in reversed(draft.options):
            plain = replace(draft, options=draft.options | {name: [unset(job.space, name)]})
            if None in (others := _verdicts(job, plain.space())).values():
                why = next(iter(verdicts.values()))
                draft.reasons[name] = f"It is left to the server, since otherwise {why}."
                draft.options, verdicts = plain.options, others
                break
        else:
            return
    for name, values in draft.options.items():
        kept = [value for value in values if verdicts.get((name, value), "") is None]
        if dead := [value for value in values if verdicts.get((name, value))]:
            before = draft.reasons.get(name, "") if len(kept) > 1 else ""
            why = f"With {as_text(dead[0])}, {verdicts[name, dead[0]]}."
            draft.reasons[name] = f"{before} {why}".strip()
        draft.options[name] = kept or values


def _drop_idle_rules(draft: _Draft) -> None:
    """Drops the rules that exclude nothing, and those that would exclude one of the priorities."""
    for name in list(draft.require):
        for rule in draft.require[name]:
            others = draft.require | {name: [one for one in draft.require[name] if one != rule]}
            space, without = draft.space(), replace(draft, require=others).space()
            alone = space.model_copy(update={"require": (rule,)})
            is_in_the_way = any(alone.grid.objection(alone.point_with(p)) for p in space.priority)
            if is_in_the_way or space.size == without.size:
                draft.require = others


def _require_levels(sweep: Sweep, space: Space) -> None:
    for name in (name for workload in sweep.workloads for name in workload.named_levels):
        is_default = space.baseline is not None and space.baseline.get(name, 1) is None
        if is_default and BACKENDS[space.backend].Choices is None:
            problem = f"has no value for {name}, which a workload takes for its users. Add it."
            raise Problem(problem, ("baseline",))


def _work_out(plan: Plan, position: int) -> tuple[Space, dict[str, str]]:
    space = plan.sweep.spaces[position]
    auto = BACKENDS[space.backend].auto
    assert auto, "Reading the file refuses 'auto' for other backends."
    space, hardware = _in_usual_names(space, auto), _hardware(plan, position)
    fixed = {name: values[0] for name, values in space.options.items() if len(values) == 1}
    known = {n: v for n, v in (fixed | (space.baseline or {})).items() if not is_formula(v)}
    folder, tokens = Path(plan.folder), plan.longest_request_tokens
    job = Job(space, known, plan.model, hardware or plan.hardware[position], folder, tokens, plan)
    draft = _draft(space, _suggestions(plan, job, auto, is_seen=hardware is not None))
    _prune(draft, job)
    _drop_idle_rules(draft)
    _require_levels(plan.sweep, draft.space())
    return draft.space(), draft.reasons


def work_out(plan: Plan) -> Plan:
    """Returns the plan with ordinary spaces in place of those with `auto`, and the reasons."""
    spaces, reasons, warnings = list(plan.sweep.spaces), {}, list[str]()
    for position, space in enumerate(spaces):
        if space.auto:
            try:
                spaces[position], reasons[position] = _work_out(plan, position)
                warnings += auto_review.check_worked_out(spaces[position], space)
            except Problem as problem:
                raise Problem(str(problem), ("spaces", position, *problem.place)) from None
    sweep = plan.sweep.model_copy(update={"spaces": tuple(spaces)})
    return plan.model_copy(update={"sweep": sweep, "reasons": reasons, "warnings": tuple(warnings)})
