"""Which options mattered: an additive model of the logarithm of the setups' scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginesweep.core.fields import as_text
from enginesweep.selection.comparison import RankedRow, Ranking

_MOST_VALUES = 24
_MOST_SETUPS = 5000


@dataclass(frozen=True)
class Choice:
    value: str
    shortfall: float | None
    """How much better the best value does, other things equal. None if no setup with it scored."""
    passed: int
    tried: int


@dataclass(frozen=True)
class Effect:
    name: str
    """Several names, if those options only ever changed together."""
    choices: list[Choice]
    is_entangled: bool
    """Whether the setups are too few to tell its share from that of other options."""

    @property
    def spread(self) -> float:
        return max(choice.shortfall or 0 for choice in self.choices)


def _factors(leaders: Sequence[RankedRow]) -> dict[str, list[str]]:
    """Each setup's value, by the options that vary."""
    setups = [ranked.row.setup for ranked in leaders]
    traits = [
        {"hardware": s.hardware, "backend": s.backend, "model": s.model, **s.options}
        for s in setups
    ]
    correlated: dict[tuple[int, ...], dict[str, list[str]]] = {}
    for name in dict.fromkeys(name for own in traits for name in own):
        values = ["unset" if own.get(name) is None else as_text(own[name]) for own in traits]
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        if 1 < len(codes) <= _MOST_VALUES:
            correlated.setdefault(tuple(map(codes.__getitem__, values)), {})[name] = values
    # What the hardware settles, as it may the tensor parallelism, has no effect of its own.
    machines = next((codes for codes, group in correlated.items() if "hardware" in group), None)
    for key in [key for key in correlated if machines and key != machines]:
        if len(set(zip(machines or (), key, strict=True))) == len(set(machines or ())):
            del correlated[key]
    return {
        " + ".join(group): [" + ".join(own) for own in zip(*group.values(), strict=True)]
        for group in correlated.values()
    }


def effects(ranking: Ranking) -> list[Effect]:
    """Returns each option's effect under the winner's workload, the largest first."""
    first = ranking.ranked_rows[0].workload if ranking.ranked_rows else 0
    best = {
        ranked.row.setup: ranked
        for ranked in reversed(ranking.ranked_rows)
        if ranked.workload == first or not ranked.row.metrics
    }
    leaders = list(best.values())[:: len(best) // _MOST_SETUPS + 1]
    factors = _factors(leaders)
    scored = [position for position, ranked in enumerate(leaders) if ranked.score]
    terms = list(dict.fromkeys((name, own[n]) for name, own in factors.items() for n in scored))
    if not terms:
        return []
    design = np.array([[factors[name][n] == value for name, value in terms] for n in scored], float)
    sign = 1 if ranking.goal.maximises else -1
    logs = np.array([sign * math.log(leaders[n].score or 1) for n in scored])
    inverse = np.linalg.pinv(design)
    weights = dict(zip(terms, inverse @ (logs - logs.mean()), strict=True))
    # The data settle a difference of two weights only if it lies in the design's row space.
    blind = dict(zip(terms, np.eye(len(terms)) - inverse @ design, strict=True))

    found = []
    for name, values in factors.items():
        own = [term for term in terms if term[0] == name]
        top = max(own, key=weights.__getitem__)
        choices = [
            Choice(
                value,
                math.expm1(weights[top] - weights[name, value]) if (name, value) in own else None,
                passed=sum(values[n] == value for n in scored),
                tried=values.count(value),
            )
            for value in dict.fromkeys(values)
        ]
        choices.sort(key=lambda choice: math.inf if choice.shortfall is None else choice.shortfall)
        entangled = any(not np.allclose(blind[term], blind[top], atol=1e-6) for term in own)
        found.append(Effect(name, choices, entangled))
    return sorted(found, key=lambda effect: -effect.spread)
