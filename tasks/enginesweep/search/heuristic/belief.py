"""What is believed of every candidate: the roofline model, corrected by the trials so far.

Two things are learned together. Each term of the model has a factor, in part common and in part
of a program, a device or a precision, so that one slow trial can mean "this server's overhead is
high" and carry over to other batch sizes. What the factors cannot explain is left to a Gaussian
process over the options, which is all there is for options that the physics knows nothing of.
"""

from collections.abc import Iterator

import numpy as np

from enginesweep.core.option_roles import OptionRole
from enginesweep.search.heuristic import evidence, roofline
from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.evidence import Evidence
from enginesweep.search.heuristic.layout import Layout, Points
from enginesweep.search.heuristic.roofline import TERMS, Constants, Floats
from enginesweep.search.heuristic.traits import Trait, closeness

_FORMAT = OptionRole.WEIGHT_FORMAT
# Standard deviations of logarithms, so 0.1 is about 10%.
# fmt: off
FACTOR_SPREADS = {
    #             all   weights math cache prefill launch host  sync  burst room
    "common":   (0.10,  0.15, 0.30, 0.30,  0.35,  0.70, 1.00, 0.50, 0.80, 0.15),
    "program":  (0.05,  0.05, 0.15, 0.15,  0.15,  0.25, 0.50, 0.25, 0.50, 0.10),
    "hardware": (0.08,  0.10, 0.20, 0.20,  0.25,  0.25, 0.30, 0.30, 0.20, 0.10),
    _FORMAT:    (0.02,  0.12, 0.20, 0.03,  0.15,  0.10, 0.03, 0.03, 0.05, 0.05),
    "stale":    (0.10,  0.05, 0.10, 0.10,  0.10,  0.20, 0.20, 0.10, 0.20, 0.05),
}
NO_DATA_SHEET =  (1.50,  0.70, 1.00, 0.70,  1.00,  0.70, 0.70, 0.50, 0.20, 0.10)
# fmt: on
OFFSET_SPREADS = {"pace": 0.1, "tpot": 0.03, "e2e": 0.03, "ttft": 0.3}
"""Of a metric as a whole, against the others."""
OWN_RESIDUALS = {"pace": 0.5, "tpot": 0.4, "e2e": 0.4, "ttft": 4.0}
"""What a metric does not share with the others, as a multiple of what it does."""
KNOWN_OPTION, UNKNOWN_OPTION, INTERACTION, NOISE = 0.025, 0.12, 0.04, 0.015
BEYOND = 0.05
"""More noise, for each factor of e by which a measurement breaks a limit."""
_ROUGHNESS = np.array([1, 1.4, 2, 3, 5, 8])
"""Multiples of the residual's size, among which the trials decide."""
_ROUGHNESS_SPREAD = 0.6
_FITS = 5
_NUDGE = 1e-3


class Belief:
    def __init__(self, layout: Layout, known: Evidence, constants: Constants) -> None:
        self.layout, self.metrics, self._constants = layout, known.metrics, constants
        self._known = known
        families = list(map(evidence.family, self.metrics))
        self._offsets = np.diag([OFFSET_SPREADS[name] for name in families])
        self._mixing = np.linalg.cholesky(1 + np.diag([OWN_RESIDUALS[n] ** 2 for n in families]))
        self._spreads = self._design(known.points)[1]
        # Of many options, only a few tend to matter.
        unknown = sum(not trait.is_physical for trait in layout.traits.values())
        self._unknown_spread = UNKNOWN_OPTION / max(1, unknown / 4) ** 0.5
        has_sheets = all(map(layout.has_data_sheet, range(len(layout.spaces))))
        self._known_spread = KNOWN_OPTION if has_sheets else (KNOWN_OPTION * UNKNOWN_OPTION) ** 0.5
        self._learned_spreads: dict[str, float] = {}
        self._fit()
        if unknown and len(known.figures) > 1:
            self._learn_spreads()
            self._fit()

    def _spread(self, trait: Trait) -> float:
        usual = self._known_spread if trait.is_physical else self._unknown_spread
        return self._learned_spreads.get(trait.name, usual)

    def _effects(self, trait: Trait) -> Floats:
        """What each of its values adds to each metric."""
        pull = self._whiten.T @ (self._whiten @ self._residuals)
        return (
            self._spread(trait) ** 2
            * trait.likeness[:, trait.codes(self._known.points.rows)]
            @ pull
        )

    def _learn_spreads(self) -> None:
        """If the values that were tried differ widely, so may the option's other values."""
        for trait in self.layout.traits.values():
            seen = self._effects(trait)[np.unique(trait.codes(self._known.points.rows))]
            if not trait.is_physical and len(seen) > 1:
                spread = float(np.sqrt(seen.var(axis=0, ddof=1).min()))
                self._learned_spreads[trait.name] = max(spread * 1.5, self._unknown_spread)

    def _groups(self, points: Points) -> Iterator[tuple[Floats, Floats]]:
        """Which points belong to each group, and how far its factors may be from 1."""
        layout, rows = self.layout, points.rows
        yield np.ones(len(rows)), np.array(FACTOR_SPREADS["common"])
        if self._known.points.is_stale.any():
            yield points.is_stale, np.array(FACTOR_SPREADS["stale"])
        for name in ("program", "hardware", _FORMAT):
            if trait := layout.traits.get(name):
                codes = trait.codes(rows)
                for code in range(len(trait.numbers)):
                    yield (codes == code) * 1.0, np.array(FACTOR_SPREADS[name])
        unknown: dict[object, list[int]] = {}
        for position, space in enumerate(layout.spaces):
            if not layout.has_data_sheet(position):
                unknown.setdefault((space.hardware, space.queue), []).append(position)
        for positions in unknown.values():
            yield np.isin(rows[:, 0], positions).astype(float), np.array(NO_DATA_SHEET)

    def _design(self, points: Points) -> tuple[Floats, Floats]:
        members, spreads = zip(*self._groups(points), strict=True)
        return np.stack(members, axis=1), np.stack(spreads)

    def _physics(self, points: Points, weights: Floats, nudges: Floats) -> Floats:
        """For each nudge of the terms, each point and each metric."""
        count = self._spreads.size
        by_group = weights[:count].reshape(self._spreads.shape) * self._spreads
        corrections = (self._design(points)[0] @ by_group).T[:, None, :] + nudges[:, :, None]
        setup = self.layout.setup(points)
        figures = roofline.predict(self.layout.shape, setup, self._constants, corrections)
        return evidence.predicted(figures, self.metrics) + self._offsets @ weights[count:]

    def _linearised(self, points: Points, weights: Floats) -> tuple[Floats, Floats]:
        """The figures, and their slopes by each weight."""
        found = self._physics(points, weights, np.eye(len(TERMS), len(TERMS) + 1, 1) * _NUDGE)
        by_term = np.moveaxis((found[1:] - found[0]) / _NUDGE, 0, -1)
        by_group = self._design(points)[0][:, None, :, None] * self._spreads
        shape = (*found[0].shape, self._spreads.size)
        slopes = (by_term[:, :, None, :] * by_group).reshape(shape)
        offsets = np.broadcast_to(self._offsets, (len(slopes), *self._offsets.shape))
        return found[0], np.concatenate([slopes, offsets], axis=-1)

    def _kernel(self, a: Points, b: Points) -> Floats:
        load = closeness(a.load_scale, b.load_scale)
        load = load * (a.workloads[:, None] == b.workloads[None, :])
        same_era = a.is_stale[:, None] == b.is_stale[None, :]
        total, together = self._known_spread**2 * load, (0.3 + 0.7 * load)
        variance = INTERACTION**2
        for trait in self.layout.traits.values():
            likeness = trait.likeness[trait.codes(a.rows)][:, trait.codes(b.rows)]
            total += self._spread(trait) ** 2 * likeness
            together *= 0.5 + 0.5 * likeness
            variance += 0 if trait.is_physical else (self._unknown_spread / 3) ** 2
        covariance: Floats = (total + variance * together) * np.where(same_era, 1, 0.8)
        return covariance

    def _noise(self) -> Floats:
        """Far beyond the limits a server thrashes, which says little about how it runs within."""
        known = self._known
        _, excess = evidence.judge(
            self.layout, known.points.rows, self.metrics, known.figures[:, None, :]
        )
        beyond: Floats = np.max([np.zeros((len(known.figures), 1)), *excess.values()], axis=0)[:, 0]
        if len(beyond):
            beyond = beyond - beyond.min()
        return NOISE**2 + (BEYOND * beyond) ** 2

    def _fit(self) -> None:
        """Gauss-Newton, since a factor far from 1 changes which term matters."""
        points, measured = self._known.points, self._known.figures
        covariance = self._kernel(points, points) + np.diag(self._noise())
        self._whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        unmix = np.linalg.inv(self._mixing)
        size = self._spreads.size + len(self.metrics)
        weights = np.zeros(size)
        self.roughness, self._axes, self._shrinking = 1.0, np.zeros((0, size)), np.zeros(0)
        figures, self._slopes = self._linearised(points, weights)
        for _ in range(_FITS if len(measured) else 0):
            target = (
                self._whiten @ (measured - figures + self._slopes @ weights) @ unmix.T
            ).ravel()
            design = np.tensordot(self._whiten, unmix @ self._slopes, 1).reshape(-1, size)
            along, strengths, self._axes = np.linalg.svd(design, full_matrices=False)
            explained = along.T @ target
            self.roughness = _likeliest_roughness(target, explained, strengths)
            total = strengths**2 + self.roughness**2
            self._shrinking = 1 - self.roughness / np.sqrt(total)
            step = self._axes.T @ (explained * strengths / total) - weights
            longest = np.abs(step).max()
            weights = weights + step / max(1, longest / 2)
            figures, self._slopes = self._linearised(points, weights)
            if longest < 0.1:
                break
        self._weights, self._residuals = weights, measured - figures

    def rough_figures(self, rows: Ints) -> Floats:
        """The mean without interactions of options, which is cheap. By row, level and metric."""
        points = self.layout.points(rows)
        figures = self._physics(points, self._weights, np.zeros((len(TERMS), 1)))
        figures = figures.reshape(len(rows), -1, len(self.metrics))
        for trait in self.layout.traits.values():
            figures += self._effects(trait)[trait.codes(rows)][:, None, :]
        return figures

    def novelty(self, rows: Ints) -> Floats:
        """Estimates how wrong the mean may be, for values that no trial has come near."""
        variance = np.zeros(len(rows))
        for trait in self.layout.traits.values():
            nearest = trait.likeness[:, trait.codes(self._known.points.rows)].max(axis=1, initial=0)
            spread = self._spread(trait) * self.roughness + 0.15 * (trait.name in FACTOR_SPREADS)
            variance += (spread**2 * (1 - nearest**2))[trait.codes(rows)]
        return np.sqrt(variance)

    def draws(self, rows: Ints, count: int, generator: np.random.Generator) -> Floats:
        """Draws possible results of trying these rows, by draw, row, level and metric."""
        points = self.layout.points(rows)
        figures, slopes = self._linearised(points, self._weights)
        reach = self._kernel(points, self._known.points) @ self._whiten.T
        carry = reach @ self._whiten
        slopes = slopes - np.tensordot(carry, self._slopes, 1)
        left = self._kernel(points, points) - reach @ reach.T + NOISE**2 * np.eye(len(figures))

        half = count // 2  # Each draw comes with its mirror image.
        weights = generator.standard_normal((slopes.shape[-1], half))
        weights -= self._axes.T @ (self._shrinking[:, None] * (self._axes @ weights))
        white = generator.standard_normal((len(figures), len(self.metrics), half))
        residuals = np.tensordot(np.linalg.cholesky(left), self._mixing @ white, 1)
        # The residual's size is itself a guess, above all after few trials.
        freedom = 2 + len(self._residuals) / 2
        residuals *= self.roughness * np.sqrt(freedom / generator.chisquare(freedom, half))
        off = np.moveaxis(np.tensordot(slopes, weights, 1) + residuals, -1, 0)
        found: Floats = figures + carry @ self._residuals + np.concatenate([off, -off])
        return found.reshape(2 * half, len(rows), -1, len(self.metrics))


def _likeliest_roughness(target: Floats, explained: Floats, strengths: Floats) -> float:
    variances = strengths**2 + _ROUGHNESS[:, None] ** 2
    rest, rest_count = target @ target - explained @ explained, len(target) - len(explained)
    misfit = (explained**2 / variances + np.log(variances)).sum(axis=1)
    misfit += rest / _ROUGHNESS**2 + rest_count * np.log(_ROUGHNESS**2)
    return float(_ROUGHNESS[np.argmin(misfit + (np.log(_ROUGHNESS) / _ROUGHNESS_SPREAD) ** 2)])
