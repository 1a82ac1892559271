"""Where a candidate's values come from, if the sweep file does not list them."""

from collections.abc import Iterable, Mapping
from typing import Literal

from enginesweep.core.config.space import Candidate, Options
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.records.run import Plan

Origin = Literal["champion", "baseline", "priority", "auto", "formula", "earlier_run"]
_WORDS: dict[Origin, str] = {
    "champion": "the champion",
    "baseline": "the baseline",
    "priority": "the space's 'priority'",
    "auto": "'options: auto'",
    "earlier_run": "an earlier run",
}
_MOST_NAMED = 3


def _has(options: Options, name: str, value: Scalar) -> bool:
    return name in options and as_text(options[name]) == as_text(value)


def of(plan: Plan, candidate: Candidate) -> dict[str, Origin]:
    """Returns the origin of each value that does not stand in its option's list in the file."""
    space, live = plan.sweep.spaces[candidate.space], plan.incumbent
    written, by_auto = space.grid.written(candidate.options), plan.reasons.get(candidate.space, {})
    what_is_live: Origin = "champion" if plan.champion else "baseline"
    named: list[tuple[Origin, Options]] = [(what_is_live, live.options)] if live else []
    named += [("baseline", space.baseline or {})]
    priorities: list[tuple[Origin, Options]] = [
        ("priority", own) for one in plan.sweep.spaces for own in one.priority
    ]
    is_priority = any(o and o.items() <= candidate.options.items() for _, o in priorities)
    named = [*priorities, *named] if is_priority and candidate != live else [*named, *priorities]

    def origin(name: str, value: Scalar) -> Origin | None:
        is_listed = as_text(written[name]) in map(as_text, space.options.get(name, ()))
        if not is_listed or (name in by_auto and candidate == live):
            return next((who for who, own in named if _has(own, name, value)), "earlier_run")
        if name in by_auto:
            return "auto"
        return "formula" if space.grid.formula(written[name]) else None

    found = {name: origin(name, value) for name, value in candidate.options.items()}
    return {name: own for name, own in found.items() if own}


def _phrases(plan: Plan, candidate: Candidate) -> Iterable[str]:
    """Yields a phrase for each origin of the candidate's values.

    Those of `auto` and of a formula have no value, so that candidates can share them.
    """
    written = plan.sweep.spaces[candidate.space].grid.written(candidate.options)
    by_origin: dict[Origin, list[str]] = {}
    for name, origin in of(plan, candidate).items():
        if origin == "formula":
            yield f"{name} follows {written[name]}"
            continue
        value = "default" if candidate.options[name] is None else as_text(candidate.options[name])
        by_origin.setdefault(origin, []).append(name if origin == "auto" else f"{name}={value}")
    for origin, names in by_origin.items():
        yield f"{', '.join(names)} {'come' if names[1:] else 'comes'} from {_WORDS[origin]}"


def _which(own: Mapping[str, str], count: int) -> str:
    if len(own) == count > 1:
        return "every trial"
    if len(own) <= _MOST_NAMED:
        return "; ".join(own.values())
    return f"{len(own)} trials"


def lines(plan: Plan, candidates: Iterable[Candidate]) -> list[str]:
    """Returns a sentence for each origin, with the trials that it is true of."""
    distinct = {candidate.key: candidate for candidate in candidates}
    live = f"the {'champion' if plan.champion else 'baseline'}'s trial"
    labels: dict[str, dict[str, str]] = {}
    for key, candidate in distinct.items():
        for phrase in _phrases(plan, candidate):
            label = live if candidate == plan.incumbent else plan.sweep.label(candidate)
            labels.setdefault(phrase, {})[key] = label
    return [f"In {_which(own, len(distinct))}: {phrase}." for phrase, own in labels.items()]
