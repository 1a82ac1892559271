"""The ways in which a server may differ from the roofline model, before any trial has told.

An effect shifts the logarithms of some of the model's terms, or of a metric itself, and shifts
them alike for candidates that are alike. How large it is, is itself unknown: it has a few possible
sizes, each with a chance. All spreads are standard deviations of logarithms, so 0.1 is about 10%.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from enginesweep.core.option_roles import OptionRole
from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.evidence import CACHE, Evidence
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.points import Points
from enginesweep.search.heuristic.roofline import TERMS, Floats
from enginesweep.search.heuristic.traits import Trait, closeness

Sizes = Mapping[float, float]
"""The chance of each size."""
Likeness = Callable[[Points, Points], Floats]

_FORMAT = OptionRole.WEIGHT_FORMAT
# fmt: off
_FACTORS = {
    #            all  weights math cache prefill launch host sync burst room drafts
    "common":   (0.10, 0.15, 0.30, 0.30, 0.35, 0.70, 1.00, 0.50, 0.80, 0.15, 0.70),
    "program":  (0.05, 0.05, 0.15, 0.15, 0.15, 0.25, 0.50, 0.25, 0.50, 0.10, 0.20),
    "hardware": (0.08, 0.10, 0.20, 0.20, 0.25, 0.25, 0.30, 0.30, 0.20, 0.10, 0.00),
    _FORMAT:    (0.02, 0.12, 0.20, 0.03, 0.15, 0.10, 0.03, 0.03, 0.05, 0.05, 0.05),
    "stale":    (0.10, 0.05, 0.10, 0.10, 0.10, 0.20, 0.20, 0.10, 0.20, 0.05, 0.10),
    "no sheet": (1.50, 0.70, 1.00, 0.70, 1.00, 0.70, 0.70, 0.50, 0.20, 0.10, 0.00),
}
# fmt: on
_OFFSETS = {"pace": 0.1, "tpot": 0.03, "e2e": 0.03, "ttft": 0.3}
"""Of a metric as a whole, against the others."""
_SPEED = {"all": 1.0, "pace": 0.5, "tpot": 0.4, "e2e": 0.4}
"""Mostly shared by the metrics."""
_RESIDUAL = _SPEED | {"ttft": 4.0}
_UNKNOWN = {"all": 0.5, "prefill": 1.2, "decode": 0.7, "room": 0.5, "drafts": 1.0}
_UNKNOWN |= {"pace": 0.15, "tpot": 0.15, "e2e": 0.15, "ttft": 0.7}
"""A kernel, a build or a flag often moves one of prefill and decode, and leaves the other."""
_RESERVE = 0.4
"""Of the memory that the runtime takes. Only a reported cache size can tell it from `room`."""
_COUNTED_OTHERWISE = 1.0
"""Of a reported cache size, where layers have windows: servers count such tokens differently."""

_FIXED: Sizes = {1: 1}
_KNOWN_SIZES: Sizes = {0.008: 0.3, 0.025: 0.55, 0.08: 0.15}
"""Of what the physics leaves unexplained of an option that it knows."""
_UNKNOWN_SIZES: Sizes = {0.005: 0.4, 0.03: 0.3, 0.12: 0.2, 0.45: 0.1}
"""Most options matter little, and a few matter enormously."""
_FEW_OPTIONS = 4
"""Among more options than these, no more are expected to matter much."""
_LOAD_SIZES: Sizes = {0.025: 0.7, 0.1: 0.3}
_COMBINATION_SIZES: Sizes = {0.008: 0.3, 0.02: 0.3, 0.05: 0.25, 0.12: 0.1, 0.3: 0.05}
_PREFILL_SIZES: Sizes = {0.02: 0.6, 0.1: 0.3, 0.4: 0.1}
_FIRST_TOKEN_SIZES: Sizes = {0.05: 0.25, 0.16: 0.5, 0.5: 0.25}
_NOISE_SIZES: Sizes = {0.005: 0.3, 0.015: 0.35, 0.03: 0.25, 0.06: 0.1}
_HUNCH = 0.35
"""By how many of its standard deviations a hunch shifts a value: it is right four times in five."""
_STALE_LIKENESS = 0.8


@dataclass(frozen=True)
class Effect:
    name: str
    spreads: Mapping[str, float]
    """By term or family of metrics, as multiples of the size."""
    likeness: Likeness
    codes: Callable[[Points], Ints] | None = None
    """Equal for points on which it is the same. None if it differs for all."""
    sizes: Sizes = field(default_factory=lambda: _FIXED)
    mean: Callable[[Points], Floats] = lambda points: np.zeros(len(points))
    """In standard deviations."""
    is_combination: bool = False


def _factors(name: str) -> dict[str, float]:
    return dict(zip(TERMS, _FACTORS[name], strict=False))


def _of_groups(
    name: str, spreads: Mapping[str, float], codes: Callable[[Points], Ints], sizes: Sizes = _FIXED
) -> Effect:
    """One that each group has for itself. The code 0 is of points that it leaves alone."""

    def likeness(a: Points, b: Points) -> Floats:
        own = codes(a)[:, None]
        same: Floats = ((own == codes(b)) & (own > 0)) * 1.0
        return same

    return Effect(name, spreads, likeness, codes, sizes)


def _same_era(a: Points, b: Points) -> Floats:
    return np.where(a.is_stale[:, None] == b.is_stale, 1, _STALE_LIKENESS)


def _of_trait(trait: Trait, spreads: Mapping[str, float], sizes: Sizes) -> Effect:
    def likeness(a: Points, b: Points) -> Floats:
        return trait.likeness[trait.codes(a.rows)][:, trait.codes(b.rows)] * _same_era(a, b)

    return Effect(
        trait.name,
        spreads,
        likeness,
        lambda points: 2 * trait.codes(points.rows) + (points.is_stale > 0),
        sizes,
        lambda points: _HUNCH * trait.hunch[trait.codes(points.rows)],
    )


def _on_terms(layout: Layout, known: Evidence) -> Iterator[Effect]:
    """Yields the effects on the roofline's terms.

    With them, one slow trial can mean that a server's overhead is high at any batch size.
    """
    is_plain = layout.shape.is_cache_sure and not any(c.window for c in layout.shape.cache_layers)
    counting = {"cache_tokens": 0 if is_plain else _COUNTED_OTHERWISE}
    counting["reserve"] = _RESERVE * (CACHE in known.metrics)
    common = _factors("common") | _OFFSETS | counting
    yield _of_groups("common", common, lambda points: np.ones(len(points), dtype=np.intp))
    if known.points.is_stale.any():
        yield _of_groups("stale", _factors("stale"), lambda p: p.is_stale.astype(np.intp))
    places = [(space.hardware, space.queue) for space in layout.spaces]
    unknown = np.array(
        [0 if layout.has_data_sheet(n) else 1 + places.index(one) for n, one in enumerate(places)]
    )
    if unknown.any():
        yield _of_groups("no sheet", _factors("no sheet"), lambda p: unknown[p.rows[:, 0]])

    def of_each_value(trait: Trait) -> Effect:
        spreads = _factors(trait.name) | (counting if trait.name == "program" else {})
        name = f"terms of {trait.name}"
        return _of_groups(name, spreads, lambda p: 1 + trait.codes(p.rows))

    yield from (of_each_value(trait) for name, trait in layout.traits.items() if name in _FACTORS)


def _of_options(layout: Layout) -> Iterator[Effect]:
    count = sum(not trait.is_physical for trait in layout.traits.values())
    rarity = _FEW_OPTIONS / max(count, _FEW_OPTIONS)
    least, *larger = _UNKNOWN_SIZES
    unknown = {size: _UNKNOWN_SIZES[size] * rarity for size in larger}
    unknown[least] = 1 - sum(unknown.values())
    has_sheets = all(map(layout.has_data_sheet, range(len(layout.spaces))))
    known = {size * (1 if has_sheets else 2): chance for size, chance in _KNOWN_SIZES.items()}
    for trait in layout.traits.values():
        if trait.is_physical:
            yield _of_trait(trait, _RESIDUAL | {"prefill": 2.0, "room": 1.0}, known)
        else:
            yield _of_trait(trait, _UNKNOWN, unknown)


def _same_load(a: Points, b: Points) -> Floats:
    same: Floats = closeness(a.load_scale, b.load_scale) * (a.workloads[:, None] == b.workloads)
    return same


def _load_codes(points: Points) -> Ints:
    loads = points.load_scale + 1j * (2 * points.workloads + points.is_stale)
    return np.unique(loads, return_inverse=True)[1]


def _candidate_codes(points: Points) -> Ints:
    codes: dict[tuple[bytes, float], int] = {}
    keys = zip(map(bytes, points.rows), points.is_stale.tolist(), strict=True)
    return np.array([codes.setdefault(key, len(codes)) for key in keys], dtype=np.intp)


def effects_of(layout: Layout, known: Evidence) -> list[Effect]:
    """Returns all effects on a layout's candidates."""

    def alike(a: Points, b: Points) -> Floats:
        found = _same_era(a, b)
        for trait in layout.traits.values():
            found *= (0.5 + 0.5 * trait.likeness[trait.codes(a.rows)])[:, trait.codes(b.rows)]
        return found

    def at_load(a: Points, b: Points) -> Floats:
        (one, back), (other, forth) = (p.distinct(_candidate_codes(p)) for p in (a, b))
        return alike(one, other)[back][:, forth] * (0.3 + 0.7 * _same_load(a, b))

    def load(a: Points, b: Points) -> Floats:
        return _same_load(a, b) * _same_era(a, b)

    combination = functools.partial(Effect, is_combination=True)
    return [
        *_on_terms(layout, known),
        *_of_options(layout),
        Effect("load", _RESIDUAL, load, _load_codes, _LOAD_SIZES),
        combination("combination", _SPEED, at_load, sizes=_COMBINATION_SIZES),
        combination("combined prefill", {"prefill": 1}, alike, _candidate_codes, _PREFILL_SIZES),
        combination("combined first token", {"ttft": 1}, at_load, sizes=_FIRST_TOKEN_SIZES),
        _of_groups("noise", {"all": 1}, lambda points: points.starts, _NOISE_SIZES),
    ]
