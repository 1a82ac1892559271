"""Poisson arrivals, for the levels of an open loop."""

import itertools
import random
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_LOADS = (0.35, 0.5, 0.7, 0.85)
_PERCENTILES = (75, 90, 95, 99)
_LONG_RUN = 60_000


def poisson(count: int, rate: float, seed: int) -> list[float]:
    """Returns one draw, scaled so that it has exactly the rate asked for."""
    generator = random.Random(f"{seed}/arrivals")
    times = list(itertools.accumulate(generator.expovariate(1) for _ in range(count - 1)))
    return [0, *(time * (count - 1) / rate / times[-1] for time in times)]


def _waits(gaps: NDArray[np.float64], work: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns each request's wait in a single queue, for each of the loads, by Lindley's rule."""
    drift = np.cumsum(np.multiply.outer(_LOADS, work)[:, None, :] - gaps, axis=-1)
    waits: NDArray[np.float64] = drift - np.minimum.accumulate(np.minimum(drift, 0), axis=-1)
    return waits


def typical(sizes: Sequence[int], rate: float, seed: int) -> list[float]:
    """Returns, of many draws, the one whose bursts fill a queue most like the long run's do.

    A few hundred arrivals have milder or harsher bursts by chance, and a capacity found with them
    would be off by as much. `sizes` has each request's share of the work.
    """
    generator = np.random.default_rng(random.Random(f"{seed}/arrivals").getrandbits(64))
    work = np.array(sizes[:-1]) / np.mean(sizes)
    endless = generator.exponential(size=(1, _LONG_RUN)), generator.choice(work, _LONG_RUN)
    usual = np.percentile(_waits(*endless), _PERCENTILES, axis=-1)
    spread = -np.log((np.arange(len(work)) + 0.5) / len(work))  # The exponential's quantiles.
    draws = max(8, _LONG_RUN // len(work))
    gaps = generator.permuted(np.tile(spread / spread.mean(), (draws, 1)), axis=1)
    waits = _waits(gaps, work)
    found = np.percentile(waits, _PERCENTILES, axis=-1)
    errors = np.square(np.log((found + 1) / (usual + 1))).sum(axis=(0, 1))
    # A burst at the very end would look like a backlog.
    errors += np.log1p(waits[-1, :, -max(3, len(work) // 10) :].min(axis=-1))
    return [0, *(np.cumsum(gaps[errors.argmin()]) / rate).tolist()]
