"""The chance that a candidate gives a result at all, from its memory and from what has failed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginesweep.core.option_roles import NUMBER_FORMATS
from enginesweep.core.records.run import Trial
from enginesweep.search.heuristic import roofline
from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.roofline import Floats
from enginesweep.search.heuristic.traits import Trait

_MEMORY_DOUBT = 0.025
"""How far off the estimate may be, as a share of the device."""
_LEAST_CHANCE = 1e-3
_PRECISION_BLAME = 20
"""How much likelier a precision is than another option to be why output was rejected."""
_BROKEN, _BY_CHANCE = 0.05, 0.03
"""The chance that a value never works, and that a trial fails although all its values can work."""
_EXPLANATIONS, _MAX_EXPLANATIONS = 256, 32
"""How many are drawn, and how many different ones are kept."""


@dataclass(frozen=True)
class Memory:
    """In bytes on each device."""

    least: Floats
    """To start at all."""
    busy: Floats
    """With the KV cache of the heaviest level."""
    available: Floats


def memory(layout: Layout, rows: Ints) -> Memory:
    setup = layout.setup(layout.points(rows))
    reserve = np.where(setup.memory_bytes < roofline.UNLIMITED, roofline.reserve_bytes(setup), 0)
    least = roofline.weight_bytes(layout.shape, setup) + reserve
    running = roofline.with_padding(setup, np.minimum(setup.users, setup.most_requests))
    busy = least + roofline.cache_bytes(layout.shape, setup, running)
    figures = (least, busy, setup.memory_bytes)
    return Memory(*(figure.reshape(len(rows), -1).max(axis=1) for figure in figures))


def _below(margin: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(margin / (2 * _MEMORY_DOUBT))


def _has_failed(layout: Layout, trial: Trial) -> bool:
    """Tells whether the trial failed, was rejected, or had too many errors at its lightest load.

    Above that load, errors may mean only overload.
    """
    if trial.status in ("failed", "rejected"):
        return True
    allowed = layout.sweep.goal.limits.get("error_rate", 1)
    rates = [level.metrics.get("error_rate") or 0 for level in trial.measurements]
    if min(rates, default=0) <= allowed:
        return False
    ladder = layout.points(layout.rows([trial.candidate]))
    loads = np.where(ladder.request_rate > 0, ladder.request_rate, ladder.users)
    workloads = [workload.name for workload in layout.sweep.workloads]
    return any(
        (level.concurrency or level.request_rate or 0) <= loads[ladder.workloads == n].min()
        for n, name in enumerate(workloads)
        for level in trial.measurements
        if level.workload == name
    )


class SuccessChance:
    """A failure is due to one of its values that have never worked, or to their combination.

    It keeps many explanations of the failures. So values that have only failed together share one
    suspicion, however often that was, and a value is cleared once another explains its failures.
    """

    def __init__(self, layout: Layout, fresh: Sequence[Trial], stale: Sequence[Trial]) -> None:
        self._layout = layout
        tried = {trial.candidate.key for trial in fresh}
        weighed = [(trial, 0.95) for trial in fresh]
        weighed += [(trial, 0.5) for trial in stale if trial.candidate.key not in tried]
        told = [(t, w) for t, w in weighed if not t.failure or t.failure.kind != "unavailable"]
        self._failed = [(trial, weight) for trial, weight in told if _has_failed(layout, trial)]
        worked = [trial for trial, _ in told if not _has_failed(layout, trial)]
        self._bad = layout.rows([trial.candidate for trial, _ in self._failed])
        self._good = layout.rows([trial.candidate for trial in worked])
        self._explain_failures()
        self._ceilings = self._memory_ceilings()

    def _suspects(self) -> Floats:
        """By failure: the odds that each trait's value is the cause, and last that none is."""
        is_rejected = np.array([trial.status == "rejected" for trial, _ in self._failed])
        odds = []
        for name, trait in self._layout.traits.items():
            is_new = ~np.isin(trait.codes(self._bad), trait.codes(self._good))
            blame = np.where(is_rejected & (name in NUMBER_FORMATS), _PRECISION_BLAME, 1)
            odds.append(_BROKEN * blame * is_new)
        # What was not expected to fit needs no other explanation.
        return np.stack([*odds, _BY_CHANCE + 1 - self._fits(self._bad)[0]], axis=1)

    def _explain_failures(self) -> None:
        """Draws a cause for each failure in turn, favouring explanations that cover it already."""
        if not self._failed:
            return
        traits, generator = list(self._layout.traits.values()), np.random.default_rng(0)
        codes = np.array([trait.codes(self._bad) for trait in traits], dtype=np.intp)
        codes = codes.reshape(len(traits), len(self._bad)).T
        # By explanation: how surely each value of each trait fails, and which failures are left.
        broken = np.zeros((_EXPLANATIONS, len(traits), max([1, *(len(t.numbers) for t in traits)])))
        unexplained = np.zeros((_EXPLANATIONS, len(self._bad)))
        evenly = (np.arange(_EXPLANATIONS) + 0.5) / _EXPLANATIONS
        for n, odds in enumerate(self._suspects()):
            is_explained = broken[:, np.arange(len(traits)), codes[n]].sum(axis=1) > 0
            weights = np.cumsum(np.where(is_explained, 1, odds.sum() / (1 + odds.sum())))
            kept = np.searchsorted(weights / weights[-1], evenly)
            broken, unexplained, is_explained = broken[kept], unexplained[kept], is_explained[kept]
            causes = np.searchsorted(np.cumsum(odds) / odds.sum(), generator.permutation(evenly))
            unexplained[:, n] = ~is_explained & (causes == len(traits))
            blamed = np.flatnonzero(~is_explained & (causes < len(traits)))
            broken[blamed, causes[blamed], codes[n, causes[blamed]]] = self._failed[n][1]
        _, firsts, counts = np.unique(
            [one.tobytes() + b"." for one in broken], return_index=True, return_counts=True
        )
        likeliest = np.argsort(-counts, kind="stable")[:_MAX_EXPLANATIONS]
        self._shares = counts[likeliest] / counts[likeliest].sum()
        self._unexplained = unexplained.mean(axis=0)
        self._hazards = [
            self._with_further_values(trait, broken[firsts[likeliest], n, : len(trait.numbers)])
            for n, trait in enumerate(traits)
        ]

    def _with_further_values(self, trait: Trait, broken: Floats) -> Floats:
        """Extends each broken value's hazard beyond it: if 64 works and 128 fails, 256 may too."""
        if not len(self._good):
            return broken
        failed, sound = np.flatnonzero(broken.any(axis=0)), trait.numbers[trait.codes(self._good)]
        here = trait.numbers[failed][:, None]
        above = (here > sound.max()) & (trait.numbers > here)
        below = (here < sound.min()) & (trait.numbers < here)
        implied = (0.8 * broken[:, failed, None] * (above | below)).max(axis=1, initial=0)
        hazards: Floats = np.maximum(broken, implied)
        return hazards

    def _memory_ceilings(self) -> Floats:
        """For each space, the least memory that has run out, if nothing larger has worked."""
        ceilings = np.full(len(self._layout.spaces), np.inf)
        kinds = [trial.failure and trial.failure.kind for trial, _ in self._failed]
        rows = self._bad[np.array([kind == "out_of_memory" for kind in kinds], dtype=bool)]
        if len(rows):
            fitted = np.zeros(len(ceilings))
            if len(self._good):
                np.maximum.at(fitted, self._good[:, 0], memory(self._layout, self._good).busy)
            busy = memory(self._layout, rows).busy
            telling = busy > fitted[rows[:, 0]]
            np.minimum.at(ceilings, rows[telling, 0], busy[telling])
        return ceilings

    def _fits(self, rows: Ints) -> tuple[Floats, Memory]:
        needs = memory(self._layout, rows)
        return _below(1.02 - needs.least / needs.available) * self._layout.fits_machine(rows), needs

    def of_success(self, rows: Ints) -> Floats:
        chance, needs = self._fits(rows)
        chance *= 0.3 + 0.7 * _below(0.97 - needs.busy / self._ceilings[rows[:, 0]])
        if self._failed:
            sound = np.ones((len(self._shares), len(rows)), dtype=np.float32)
            alike = np.full((len(self._failed), len(rows)), 0.6, dtype=np.float32)
            for trait, hazards in zip(self._layout.traits.values(), self._hazards, strict=True):
                codes = trait.codes(rows)
                if hazards.any():
                    sound *= (1 - hazards).astype(np.float32)[:, codes]
                near = 0.3 + 0.7 * trait.likeness[trait.codes(self._bad)] ** 4
                alike *= near.astype(np.float32)[:, codes]
            weights = self._unexplained * [weight for _, weight in self._failed]
            chance *= self._shares @ sound * np.prod(1 - weights[:, None] * alike, axis=0)
        return np.maximum(chance, _LEAST_CHANCE)
