"""In what candidates differ, and how alike two of them are in each respect."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginesweep.core.fields import as_text
from enginesweep.core.option_roles import OptionRole as Role
from enginesweep.search.heuristic.coding import Coding, Ints, Lookup
from enginesweep.search.heuristic.meaning import ROUGHLY_KNOWN, Source, number, switch
from enginesweep.search.heuristic.roofline import Floats

_SMOOTH_OCTAVES = 2.0
_UNSET = ("null", "auto", "default")
_SLOWS_DOWN = re.compile(
    r"(^|[\W_])(no|skip|without|log|logs|logging)([\W_]|$)"
    r"|disable|enforce|offload|debug|profil|trac(e|ing)|determin|invariant",
    re.IGNORECASE,
)
"""In the name of a switch that turns an optimization off, or that trades speed for something."""


@dataclass(frozen=True)
class Trait:
    """Something in which candidates differ. Spaces share it where their options mean the same."""

    name: str
    is_physical: bool
    has_role: bool
    """Whether the physics knows it, if only roughly."""
    lookup: Lookup
    likeness: Floats
    """Between each two of its values, from 0 to 1."""
    numbers: Floats
    """Its values on a scale. NaN for words."""
    hunch: Floats
    """For each value, from -1 for one that is expected to be the faster to 1 for the slower."""

    @property
    def unknowns(self) -> int:
        """How many figures tell its effect. A slope and a bend do for all its numbers."""
        count = int(np.isfinite(self.numbers).sum())
        return len(self.numbers) - max(count - 3, 0) - 1

    def codes(self, rows: Ints) -> Ints:
        return self.lookup(rows).astype(np.intp)


def traits_of(coding: Coding) -> dict[str, Trait]:
    count = len(coding.spaces)
    found: dict[str, list[Source]] = {
        "hardware": [
            Source(value=f"local/{s.queue}" if s.hardware == "local" else s.hardware)
            for s in coding.spaces
        ],
        "program": [Source(value=described.program) for described in coding.descriptions],
        "space": [Source(value=f"#{space.key}") for space in coding.spaces],
    }
    roles: dict[str, str] = {}
    for position, (space, every) in enumerate(zip(coding.spaces, coding.sources, strict=True)):
        sources = {role: source for role, source in every.items() if role not in ROUGHLY_KNOWN}
        explained = {source.option for source in sources.values()}
        named = {f"option {n}": Source(option=n) for n in space.options if n not in explained}
        roles |= {f"option {source.option}": role for role, source in every.items()}
        tensor = sources.get(Role.TENSOR_PARALLEL)
        for name, source in (sources | named).items():
            if name != Role.DEVICES or (source.option and source != tensor):
                found.setdefault(name, [Source()] * count)[position] = source
    traits = (_trait(coding, name, sources, roles.get(name)) for name, sources in found.items())
    return {trait.name: trait for trait in traits if len(trait.numbers) > 1}


def _hunch(name: str, role: str | None, texts: Sequence[str], numbers: Floats) -> Floats:
    """Guesses which of an option's values are faster, from -1 for faster to 1 for slower.

    Most switches that anyone sweeps turn an optimization on, and more threads do more.
    """
    if role == Role.THREADS:
        counts = np.where([bool(number(text)) for text in texts], numbers, np.nan)
        hunch: Floats = np.nan_to_num(1 - counts)
        return hunch
    switches = list(map(switch, texts))
    is_switch = all(on is not None or t in _UNSET for on, t in zip(switches, texts, strict=True))
    if role or not name.startswith("option ") or not is_switch:
        return np.zeros(len(texts))
    signs = np.array([0.0 if on is None else 1 - 2 * on for on in switches])
    return -signs if _SLOWS_DOWN.search(name) else signs


def _trait(coding: Coding, name: str, sources: Sequence[Source], role: str | None) -> Trait:
    codes: dict[str, int] = {}
    lookup = coding.lookup(sources, lambda _, value: codes.setdefault(as_text(value), len(codes)))
    is_physical = not name.startswith("option ")
    numbers = np.array([float(t) if re.fullmatch(r"-?[\d]+\.?\d*", t) else np.nan for t in codes])
    if is_physical:  # A size of 0 or -1 leaves the choice to the server.
        numbers[numbers <= 0] = np.nan
    listed = np.sort(numbers[~np.isnan(numbers)])
    if len(listed) and is_physical and listed[0] >= 1:
        numbers = smooth_scale(numbers)
    elif len(listed):
        # Nothing is known of the scale, but users space their values as they expect to matter.
        ranks = np.searchsorted(listed, numbers) / max(len(listed) - 1, 2) * 2
        numbers = np.where(np.isnan(numbers), np.nan, ranks)
    likeness = np.nan_to_num(closeness(numbers, numbers))
    np.fill_diagonal(likeness, 1)
    hunch = _hunch(name, role, [*codes], numbers)
    return Trait(name, is_physical, is_physical or bool(role), lookup, likeness, numbers, hunch)


def closeness(a: Floats, b: Floats) -> Floats:
    """Returns the Matern 3/2 kernel."""
    distance = np.abs(a[:, None] - b[None, :]) * math.sqrt(3)
    return (1 + distance) * np.exp(-distance)


def smooth_scale(amounts: Floats) -> Floats:
    """Returns the scale on which `closeness` compares sizes and loads."""
    return np.log2(amounts) / _SMOOTH_OCTAVES
