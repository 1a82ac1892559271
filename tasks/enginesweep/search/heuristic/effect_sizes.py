"""Draws how large each effect is, given the trials, by the Metropolis algorithm.

One best guess would not do. If two options changed at once and the result fell by half, it was
most likely one of them alone. Draws keep both cases, where a best guess blames each for half.
"""

from collections.abc import Sequence

import numpy as np

from enginesweep.search.heuristic.effects import Sizes
from enginesweep.search.heuristic.roofline import Floats

_CORNER = 1e12
"""The last entry of a bordered covariance. It is large, so that the matrix can be factorized."""


def from_prior(sizes: Sequence[Sizes], count: int, generator: np.random.Generator) -> Floats:
    """Returns sizes by draw and effect, each as often as its chance says, in a random order."""
    shares = (np.arange(count) + generator.random((len(sizes), 1))) / count
    columns = [
        np.array([*one], dtype=float)[np.searchsorted(np.cumsum([*one.values()])[:-1], own)]
        for one, own in zip(sizes, shares, strict=True)
    ]
    return generator.permuted(np.stack(columns, axis=1), axis=0)


def _log_likelihood(bordered: Floats) -> float:
    """With the figures as a last row of their covariance, one factorization also whitens them."""
    root = np.linalg.cholesky(bordered)
    white = root[-1, :-1]
    return float(-0.5 * white @ white - np.log(root.diagonal()[:-1]).sum())


def from_posterior(
    proposals: Floats,
    start: Floats,
    covariances: Floats,
    means: Floats,
    noise: Floats,
    figures: Floats,
    generator: np.random.Generator,
) -> Floats:
    """Returns the sizes after each row of `proposals`, which are draws from the prior.

    `covariances` and `means` are those of the figures under each effect at size 1, and `noise` is
    the variance of each figure by itself.
    """
    sizes, found = start.copy(), []
    state = np.full((len(figures) + 1,) * 2, _CORNER)
    state[:-1, :-1] = np.tensordot(sizes**2, covariances, 1) + np.diag(noise)
    state[-1, :-1] = figures - sizes @ means
    likelihood = _log_likelihood(state)
    luck = np.log(generator.random(proposals.shape))
    for proposed, bars in zip(proposals, luck, strict=True):
        for n in np.flatnonzero(proposed != sizes).tolist():
            changed = state.copy()
            changed[:-1, :-1] += (proposed[n] ** 2 - sizes[n] ** 2) * covariances[n]
            changed[-1, :-1] -= (proposed[n] - sizes[n]) * means[n]
            if (other := _log_likelihood(changed)) - likelihood > bars[n]:
                state, likelihood, sizes[n] = changed, other, proposed[n]
        found.append(sizes.copy())
    return np.array(found)
