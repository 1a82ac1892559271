"""Candidates at load levels, as arrays: what is measured, and what is predicted."""

from dataclasses import dataclass

import numpy as np

from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.roofline import Floats
from enginesweep.search.heuristic.traits import smooth_scale


@dataclass(frozen=True)
class Points:
    """Candidates, each at one load level of one workload."""

    rows: Ints
    workloads: Ints
    users: Floats
    request_rate: Floats
    is_stale: Floats
    starts: Ints
    """For what was measured, a number for each start of a server, from 1. For the rest, 0."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | slice) -> "Points":
        return Points(**{name: values[chosen] for name, values in vars(self).items()})

    def __add__(self, other: "Points") -> "Points":
        return Points(**{n: np.concatenate([v, vars(other)[n]]) for n, v in vars(self).items()})

    @property
    def load_scale(self) -> Floats:
        return smooth_scale(np.where(self.request_rate > 0, self.request_rate, self.users))

    def distinct(self, codes: Ints) -> tuple["Points", Ints]:
        """Returns one point for each code, and for each point the position of its code."""
        _, firsts, back = np.unique(codes, return_index=True, return_inverse=True)
        return self[firsts], back
