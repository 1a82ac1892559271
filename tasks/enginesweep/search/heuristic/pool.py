"""Narrows spaces of any size down to the candidates that are worth a close look."""

import random
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from enginesweep.core.config.space import Options
from enginesweep.search.heuristic.coding import Ints
from enginesweep.search.heuristic.layout import Layout
from enginesweep.search.heuristic.roofline import Floats

Promise = Callable[[Ints], Floats]
"""A cheap and hopeful score of each row."""

_MAX_POINTS = 24_000
"""Candidates times load levels. Beyond that, spaces are sampled and climbed, and not listed."""
_CLIMBERS = 12
_CLIMBS = 2
_NEIGHBOURS = 16
"""The most values of one option."""
# Rules and formulas are evaluated point by point, so a space that has them gets fewer looks.
_MAX_RULED_POINTS = 2000
_RULED_STEPS = 2000


def promising(
    layout: Layout,
    positions: Sequence[int],
    promise: Promise,
    tried: Ints,
    generator: np.random.Generator,
) -> Ints:
    """Rows of these spaces, the most promising first. `tried` has the best results first."""
    room = _MAX_POINTS // max(len(layout.level_workloads), 2)
    parts = []
    # The small spaces first, so that the large ones get what they leave.
    for done, position in enumerate(sorted(positions, key=lambda n: layout.spaces[n].size)):
        space, share = layout.spaces[position], max(room // (len(positions) - done), 2 * _CLIMBERS)
        if not space.grid.is_plain:
            parts.append(_within_rules(layout, position, share, promise, tried, generator))
            room -= min(len(parts[-1]), share)
            continue
        sizes = [len(values) for values in space.options.values()]
        rows = np.zeros((space.size if space.size <= share else share // 2, layout.width), np.intp)
        rows[:, 0], options = position, slice(1, 1 + len(sizes))
        room -= min(space.size, share)
        if space.size <= share:
            rows[:, options] = np.indices(sizes).reshape(len(sizes), space.size).T
        else:
            rows[:, options] = generator.integers(sizes, size=(len(rows), len(sizes)))
            starts = _first_climbers(position, sizes, rows, promise, tried)
            rows = _distinct(np.concatenate([rows, *_climb(starts, sizes, promise)]))
        parts.append(rows)
    rows = generator.permutation(np.concatenate(parts))  # The seed breaks ties.
    return rows[np.argsort(-promise(rows), kind="stable")] if len(rows) else rows


def _first_climbers(
    position: int, sizes: Sequence[int], sample: Ints, promise: Promise, tried: Ints
) -> Ints:
    """Returns the rows to climb from: the space's best results, then the best of its sample."""
    own = tried[(tried[:, 0] == position) & (tried[:, 1 : 1 + len(sizes)] < sizes).all(axis=1)]
    best = sample[np.argsort(-promise(sample))[:_CLIMBERS]]
    return np.concatenate([own[: _CLIMBERS // 3], best])[:_CLIMBERS]


def _within_rules(
    layout: Layout,
    position: int,
    share: int,
    promise: Promise,
    tried: Ints,
    generator: np.random.Generator,
) -> Ints:
    """Lists or samples the points that meet a space's rules, and climbs only among such."""
    grid, share = layout.spaces[position].grid, min(share, _MAX_RULED_POINTS)

    def allowed(points: Iterable[Options]) -> Ints:
        return layout.rows_of([(position, p) for p in points if not grid.objection(p)])

    def numbered(indices: Iterable[int]) -> Ints:
        points = map(grid.point, indices)
        return (
            allowed(points) if grid.uncounted else layout.rows_of([(position, p) for p in points])
        )

    if grid.size <= share:
        return _distinct(numbered(range(grid.size)))
    draw = random.Random(int(generator.integers(2**62))).randrange  # A size may pass 64 bits.
    seen = [numbered(draw(grid.size) for _ in range(share // 2))]
    if not len(seen[0]):
        return seen[0]
    sizes = [len(values) for values in grid.values.values()]
    climbers = _first_climbers(position, sizes, seen[0], promise, tried)
    names = [name for name in grid.options if len(grid.options[name]) > 1]
    most = max(_RULED_STEPS // (_CLIMBERS * _CLIMBS * len(names)), 2)
    for name in names * _CLIMBS:
        column, moves = 1 + list(grid.options).index(name), []
        for climber in climbers:
            values = generator.permutation(sizes[column - 1])[:most]
            varied = np.repeat(climber[None], len(values), axis=0)
            varied[:, column] = values
            seen.append(allowed(map(layout.options, varied)))
            moves.append(np.concatenate([climber[None], seen[-1]]))
        scores = np.split(promise(np.concatenate(moves)), np.cumsum([len(m) for m in moves[:-1]]))
        climbers = np.array([m[s.argmax()] for m, s in zip(moves, scores, strict=True)])
    return _distinct(np.concatenate(seen))


def neighbours(layout: Layout, row: Ints) -> Ints:
    """Returns the listed candidates that differ from a row in one option."""
    grid = layout.spaces[row[0]].grid
    sizes = [len(values) for values in grid.values.values()]
    found = [np.zeros((0, layout.width), dtype=np.intp)]
    for column, (name, size) in enumerate(zip(grid.values, sizes, strict=True), 1):
        if name not in grid.followers:
            values = np.unique(np.linspace(0, size - 1, min(size, _NEIGHBOURS)).round())
            found.append(np.repeat(row[None], len(values), axis=0))
            found[-1][:, column] = values
    every = np.concatenate(found)
    is_listed = (every[:, 1 : 1 + len(sizes)] < sizes).all(axis=1)
    rows: Ints = every[is_listed & (every != row).any(axis=1)]
    if grid.is_plain:
        return rows
    points = map(layout.options, rows)
    return layout.rows_of([(int(row[0]), p) for p in points if not grid.objection(p)])


def _distinct(rows: Ints) -> Ints:
    return rows[list({row.tobytes(): index for index, row in enumerate(rows)}.values())]


def _climb(rows: Ints, sizes: Sequence[int], promise: Promise) -> list[Ints]:
    """Improves one option at a time, and returns all that it has looked at."""
    seen = []
    swept = [(column, size) for column, size in enumerate(sizes, 1) if size > 1]
    for column, size in swept * _CLIMBS:
        varied = np.repeat(rows[:, None, :], size, axis=1)
        varied[:, :, column] = (varied[:, :, column] + np.arange(size)) % size
        seen.append(varied.reshape(-1, rows.shape[1]))
        best = promise(seen[-1]).reshape(len(rows), size).argmax(axis=1)
        rows = varied[np.arange(len(rows)), best]
    return seen
