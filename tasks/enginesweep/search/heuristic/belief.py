"""What is believed of every candidate: the roofline model, corrected by the trials so far.

The corrections are the sum of the effects in `effects.py`. For given sizes of the effects that is
a Gaussian process, seen through the model. The sizes are learned with it, and stay uncertain.
"""

import numpy as np
from numpy.typing import NDArray

from enginesweep.search.heuristic import effect_sizes, evidence, roofline
from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.effects import Effect, Likeness, effects_of
from enginesweep.search.heuristic.evidence import Evidence
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.points import Points
from enginesweep.search.heuristic.roofline import TERMS, Constants, Floats

_LEVEL_NOISE = {"pace": 0.01, "tpot": 0.01, "e2e": 0.01, "ttft": 0.05, "cache_tokens": 0.02}
"""Of one figure by itself. What all figures of a start share is an effect, and is learned."""
_SIZE_DRAWS = (64, 32, 16, 8, 4)
"""As many as `_WORK` allows. With many figures each costs more, and the sizes are surer."""
_WORK = 64 * 80**2
_FITS = 8
_LONGEST_STEP = 1.0
_NUDGE = 1e-3


class Belief:
    """A correction has a column for each term of the model, and then one for each metric."""

    def __init__(
        self, layout: Layout, known: Evidence, constants: Constants, generator: np.random.Generator
    ) -> None:
        self.layout, self.metrics, self._constants = layout, known.metrics, constants
        self._known, self._generator = known.points, generator
        self._effects = effects = effects_of(layout, known)
        families = list(map(evidence.family, self.metrics))
        self._spreads = np.array(
            [[effect.spreads.get(name, 0) for name in (*TERMS, *families)] for effect in effects]
        )
        self._at, self._metric = np.nonzero(~np.isnan(known.figures))
        self._measured = known.figures[self._at, self._metric]
        own = np.array([_LEVEL_NOISE[name] for name in families])[self._metric]
        # A doubt counts the more for a metric that is the noisier, but not for the cache's size.
        doubts = known.doubts[self._at] * own / _LEVEL_NOISE["pace"]
        self._noise = own**2 + doubts**2 * (np.array(families) != "cache_tokens")[self._metric]
        shared = {one: one(self._known, self._known) for one in {e.likeness for e in effects}}
        self._likeness = np.array([shared[effect.likeness] for effect in effects])
        self._hunches = np.array([effect.mean(self._known) for effect in effects])
        self._pull = np.zeros((len(self._known), self._spreads.shape[1]))
        self._learn()

    def _learn(self) -> None:
        """Fits at the sizes that are expected, draws sizes, and does both again with those."""
        sizes, generator = [effect.sizes for effect in self._effects], self._generator
        affordable = (n for n in _SIZE_DRAWS if n * len(self._at) ** 2 <= _WORK)
        count = next(affordable, _SIZE_DRAWS[-1])
        self._sizes = effect_sizes.from_prior(sizes, 4 * _SIZE_DRAWS[0], generator)
        state, corrections = np.median(self._sizes, axis=0), np.zeros_like(self._pull)
        for sweeps in (max(count // 4, 4), count):
            self._mean_sizes, self._variances = self._sizes.mean(0), (self._sizes**2).mean(0)
            corrections = self._fit(corrections)
            if not len(self._at):
                return
            proposals = effect_sizes.from_prior(sizes, sweeps, generator)
            drawn = effect_sizes.from_posterior(
                proposals,
                state,
                self._covariances,
                self._means,
                self._noise,
                self._target,
                generator,
            )
            state, self._sizes = drawn[-1], drawn if sweeps == count > 4 else drawn[sweeps // 2 :]

    def _physics(self, setup: roofline.Setup, corrections: Floats, nudges: Floats) -> Floats:
        """For each nudge of the terms, each point and each metric."""
        terms = corrections[:, : len(TERMS)].T[:, None, :] + nudges[:, :, None]
        figures = roofline.predict(self.layout.shape, setup, self._constants, terms)
        return evidence.predicted(figures, self.metrics) + corrections[:, len(TERMS) :]

    def _linearised(self, setup: roofline.Setup, corrections: Floats) -> tuple[Floats, Floats]:
        """The figures by point and metric, and their slopes by each column of the corrections."""
        found = self._physics(setup, corrections, np.eye(len(TERMS), len(TERMS) + 1, 1) * _NUDGE)
        by_term = np.moveaxis((found[1:] - found[0]) / _NUDGE, 0, -1)
        own = np.broadcast_to(np.eye(len(self.metrics)), (*found[0].shape, len(self.metrics)))
        return found[0], np.concatenate([by_term, own], axis=-1)

    def _fit(self, corrections: Floats) -> Floats:
        """Gauss-Newton, since a factor far from 1 changes which term matters."""
        at, setup = self._at, self.layout.setup(self._known)
        prior = self._hunches.T @ (self._mean_sizes[:, None] * self._spreads)
        by_column = np.tensordot(self._spreads.T**2 * self._variances, self._likeness, 1)
        between = np.moveaxis(by_column, 0, 1).take(at, axis=2)
        for _ in range(_FITS):
            figures, by_point = self._linearised(setup, corrections)
            self._slopes = slopes = by_point[at, self._metric]
            explained = figures[at, self._metric] - (slopes * corrections[at]).sum(axis=1)
            self._target = self._measured - explained
            reach = between * np.ascontiguousarray(slopes.T)
            covariance = (by_point @ reach)[at, self._metric] + np.diag(self._noise)
            weights = np.linalg.solve(covariance, self._target - (slopes * prior[at]).sum(axis=1))
            step = prior + reach @ weights - corrections
            longest = np.abs(step).max(initial=0)
            corrections = corrections + step / max(1, longest / _LONGEST_STEP)
            if longest < 0.05:
                break
        self._pull[:] = 0
        np.add.at(self._pull, at, slopes * weights[:, None])
        loadings = slopes * self._spreads[:, None, :]
        self._covariances = loadings @ loadings.transpose(0, 2, 1)
        for covariance, likeness in zip(self._covariances, self._likeness, strict=True):
            covariance *= likeness.take(at, axis=1)[at]
        self._means = loadings.sum(axis=2) * self._hunches[:, at]
        return corrections

    def _corrections(self, points: Points, *, is_rough: bool = False) -> Floats:
        found = np.zeros((len(points), self._spreads.shape[1]))
        for n, effect in enumerate(self._effects):
            if not (is_rough and effect.is_combination):
                distinct, back = _distinct(effect, points)
                learned = effect.likeness(distinct, self._known) @ self._pull
                learned *= self._variances[n] * self._spreads[n] ** 2
                hunch = effect.mean(distinct)[:, None] * self._mean_sizes[n] * self._spreads[n]
                found += (learned + hunch)[back]
        return found

    def figures(self, rows: Ints, *, is_rough: bool = False) -> Floats:
        """Returns what is expected, by row, level and metric.

        If it `is_rough`, combinations of options are left out, which is far cheaper.
        """
        points = self.layout.points(rows)
        corrections = self._corrections(points, is_rough=is_rough)
        figures = self._physics(self.layout.setup(points), corrections, np.zeros((len(TERMS), 1)))
        return figures.reshape(len(rows), -1, len(self.metrics))

    def novelty(self, rows: Ints) -> Floats:
        """Estimates how wrong the mean may be, for values that no trial has come near."""
        variance = np.zeros(len(rows))
        sizes = {e.name: size for e, size in zip(self._effects, self._mean_sizes, strict=True)}
        for name, trait in self.layout.traits.items():
            nearest = trait.likeness[:, trait.codes(self._known.rows)].max(axis=1, initial=0)
            spread = sizes[name] + 0.15 * sizes.get(f"terms of {name}", 0)
            variance += (spread**2 * (1 - nearest**2))[trait.codes(rows)]
        return np.sqrt(variance)

    def draws(self, points: Points, count: int) -> Floats:
        """Draws the true figures of these points, by draw, point and metric.

        Each is a draw from the prior, moved by how far it misses what was measured (Matheron's
        rule), and comes with its mirror image.
        """
        at, half, generator = self._at, count // 2, self._generator
        corrections = self._corrections(points)
        figures, slopes = self._linearised(self.layout.setup(points), corrections)
        figures = figures - np.einsum("pmc,pc->pm", slopes, corrections)
        # The first columns are deviations. The last are the means, one for each draw of the sizes.
        kinds = np.concatenate([np.arange(half) % len(self._sizes), np.arange(len(self._sizes))])
        sizes = self._sizes[kinds].T.astype(np.float32)
        roots = self._roots(self._known + points)
        misses = np.zeros((len(at), len(kinds)))
        misses[:, :half] = np.sqrt(self._noise)[:, None] * generator.normal(size=(len(at), half))
        misses[:, half:] = self._target[:, None] - self._means.T @ self._sizes.T
        columns = []
        for spreads, own_slopes in zip(self._spreads.T, self._slopes.T, strict=True):
            acting = [0, *np.flatnonzero(spreads[1:]) + 1]
            root = np.hstack([roots[n] * np.float32(spreads[n]) for n in acting])
            scale = np.repeat(sizes[acting], [roots[n].shape[1] for n in acting], axis=0)
            weights = np.zeros_like(scale)
            weights[:, :half] = generator.standard_normal((len(scale), half), dtype=np.float32)
            weights *= scale
            seen = root[at] * own_slopes[:, None].astype(np.float32)
            misses -= seen @ weights
            columns.append((root[len(self._known) :], seen, scale, weights))
        for kind, own in enumerate(self._sizes if len(at) else ()):
            covariance = np.tensordot(own**2, self._covariances, 1) + np.diag(self._noise)
            misses[:, kinds == kind] = np.linalg.solve(covariance, misses[:, kinds == kind])
        pull = misses.astype(np.float32)
        moved = [root @ (w + scale**2 * (seen.T @ pull)) for root, seen, scale, w in columns]
        found = slopes.astype(np.float32) @ np.stack(moved, axis=1)
        hunches = np.array([effect.mean(points) for effect in self._effects]).T[:, None, :]
        means = figures[:, :, None] + found[:, :, half:]
        means += (slopes @ self._spreads.T * hunches) @ self._sizes.T
        means, off = means[:, :, kinds[:half]], found[:, :, :half]
        return np.moveaxis(np.concatenate([means + off, means - off], axis=-1), -1, 0)

    def _roots(self, points: Points) -> list[NDArray[np.float32]]:
        """For each effect, a matrix that gives its likeness if multiplied by its transpose."""
        found: dict[Likeness, NDArray[np.float32]] = {}
        for effect in self._effects:
            if effect.likeness not in found:
                distinct, back = _distinct(effect, points)
                likeness = effect.likeness(distinct, distinct) + 1e-9 * np.eye(len(distinct))
                found[effect.likeness] = np.linalg.cholesky(likeness).astype(np.float32)[back]
        return [found[effect.likeness] for effect in self._effects]


def _distinct(effect: Effect, points: Points) -> tuple[Points, Ints]:
    return points.distinct(effect.codes(points) if effect.codes else np.arange(len(points)))
