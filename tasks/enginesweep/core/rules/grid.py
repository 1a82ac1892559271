"""The points of a space: every combination of its options' values that meets its rules."""

import ast
import contextlib
import functools
import graphlib
import itertools
import json
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from enginesweep.core.errors import Problem
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.rules.diagram import Rule, verdict
from enginesweep.core.rules.expressions import call, evaluate, formula, names_in, parse
from enginesweep.core.rules.operators import MAX_NUMBER, NULL, Unknown
from enginesweep.core.rules.solver import Solution, solve

Options = dict[str, Scalar]

_SAMPLE = 500


def _conditions(tree: ast.expr) -> list[ast.expr]:
    if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
        # `x and ...` asks whether x is set, and is no number that was meant as a comparison.
        tests = [
            ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), value))
            if isinstance(value, ast.Name)
            else value
            for value in tree.values
        ]
        return [condition for test in tests for condition in _conditions(test)]
    return [tree]


def _choice(follower: str) -> str:
    """Returns the name under which rules read which of its listed values a follower takes."""
    return f"{follower}#"


def spelt(values: Mapping[str, Scalar]) -> str:
    return " ".join(f"{name}={as_text(value)}" for name, value in values.items())


def distance(one: Scalar, other: Scalar) -> float:
    if isinstance(one, int | float) and isinstance(other, int | float):
        return abs(one - other)
    return 0 if one == other else MAX_NUMBER * (1 + (type(one) is not type(other)))


class Grid:
    """Nothing here raises for a formula that is wrong, since a stored plan must always open.

    `formats/rules_review.py` explains what is wrong when the sweep file is read.
    """

    def __init__(self, options: Mapping[str, Sequence[Scalar]], require: Sequence[str]) -> None:
        self.options, self.require = options, require
        self._formula = functools.cache(lambda text: formula(text, options))
        self._verdict = functools.lru_cache(maxsize=4096)(self._verdict_of)
        trees = {name: list(map(self.formula, values)) for name, values in options.items()}
        self.inputs = {
            name: list(dict.fromkeys(n for tree in own if tree for n in names_in(tree)))
            for name, own in trees.items()
            if any(own)
        }
        """For each option that follows others, those others."""
        self._nulls = dict.fromkeys(options)
        self.cycle: list[str] = []
        try:
            order = list(graphlib.TopologicalSorter(self.inputs).static_order())
        except graphlib.CycleError as error:
            self.cycle, self.inputs, order = error.args[1][::-1], {}, []
        self.followers = {
            name: [t or ast.Constant(v) for t, v in zip(trees[name], options[name], strict=True)]
            for name in order
            if name in self.inputs
        }
        """The tree of each of their values. Each comes after those that it follows."""
        self._axes = {_choice(n) if n in self.followers else n: n for n in options}
        self._domains = {
            axis: range(len(options[name])) if name in self.followers else options[name]
            for axis, name in self._axes.items()
        }

    @property
    def is_plain(self) -> bool:
        """Whether it is simply every combination of the listed values."""
        return not self.require and not self.followers

    def formula(self, value: Scalar) -> ast.expr | None:
        return self._formula(value) if isinstance(value, str) and "{" in value else None

    @functools.cached_property
    def _required(self) -> list[tuple[int, ast.expr, list[str]]]:
        found = []
        for index, text in enumerate(self.require):
            with contextlib.suppress(Problem):
                found += [(index, c, names_in(c)) for c in _conditions(parse(text, self.options))]
        return found

    def _rule(self, tree: ast.expr, index: int | None) -> Rule:
        read = set(names_in(tree))
        for name in reversed(self.followers):
            read.update(self.inputs[name] if name in read else ())
        followers = {
            name: call("choose", ast.Name(_choice(name)), *trees) if len(trees) > 1 else trees[0]
            for name, trees in self.followers.items()
            if name in read
        }
        return Rule(tree, followers, index)

    @functools.cached_property
    def _solution(self) -> Solution:
        rules = [self._rule(tree, index) for index, tree, _ in self._required]
        rules += [
            self._rule(call("is_first", ast.Name(_choice(name)), *trees), None)
            for name, trees in self.followers.items()
            if len(trees) > 1
        ]
        return solve(rules, self._domains)

    @property
    def uncounted(self) -> list[int]:
        """The rules that `size` and `point` pass over, as they tie too many values together."""
        return sorted({rule.index for rule in self._solution.uncounted if rule.index is not None})

    @property
    def cut_short(self) -> list[int]:
        """The rules whose points are so hard to find that `size` and `point` have only some."""
        return sorted({rule.index for rule in self._solution.cut_short if rule.index is not None})

    @property
    def error(self) -> tuple[int, str] | None:
        """A rule that cannot be evaluated at some point, and why."""
        for rule, reason, values in filter(
            None, (diagram.error for diagram in self._solution.diagrams)
        ):
            point = {name: value for name, value in values.items() if name in self.options}
            return rule.index or 0, f"{reason} at {spelt(point)}" if point else reason
        return None

    @functools.cached_property
    def size(self) -> int:
        diagrams = self._solution.diagrams
        tied = {axis for diagram in diagrams for axis in diagram.order}
        free = (len(values) for axis, values in self._domains.items() if axis not in tied)
        return math.prod(free) * math.prod(diagram.root.count for diagram in diagrams)

    @functools.cached_property
    def _levels(self) -> list[tuple[str, int | None]]:
        """The options from the slowest to change to the fastest, each with its diagram."""
        diagrams = self._solution.diagrams
        owners = {axis: n for n, diagram in enumerate(diagrams) for axis in diagram.order}
        orders = [iter(diagram.order) for diagram in diagrams]
        return [
            (self._axes[next(orders[owners[axis]])], owners[axis])
            if axis in owners
            else (name, None)
            for axis, name in self._axes.items()
        ]

    def point(self, index: int) -> Options:
        """Returns one of the `size` points. An empty grid gives each option's first value."""
        if not self.size:
            return self.filled({name: values[0] for name, values in self.options.items()})
        nodes, left = [diagram.root for diagram in self._solution.diagrams], self.size
        chosen: Options = dict.fromkeys(self.options)
        for name, owner in self._levels:
            values = self.options[name]
            if owner is None:
                left //= len(values)
                position, index = divmod(index, left)
            else:
                others = left // nodes[owner].count
                own, index = divmod(index, others)
                position, nodes[owner], rest = nodes[owner].descend(own)
                index, left = rest * others + index, others * nodes[owner].count
            chosen[name] = values[position]
        return self.filled(chosen) if self.followers else chosen

    def value(self, written: Scalar, options: Mapping[str, Scalar]) -> Any:
        """Returns what a listed value comes to, or an `Unknown`. A missing option is null."""
        if self.cycle or not (tree := self.formula(written)):
            return written
        found = evaluate(tree, {**self._nulls, **options})
        return None if found is NULL else found

    def filled(self, written: Mapping[str, Scalar]) -> Options:
        """Returns the options with their formulas worked out. One that fails stays as its text."""
        chosen = dict(written)
        for name in (*self.followers, *(name for name in written if name not in self.followers)):
            if name in chosen and self.formula(chosen[name]):
                value = self.value(chosen[name], chosen)
                chosen[name] = chosen[name] if isinstance(value, Unknown) else value
        return chosen

    def written(self, options: Mapping[str, Scalar]) -> Options:
        """Returns the options with each follower as it is listed, if a listed value gives it."""
        chosen = dict(options)
        for name in self.followers.keys() & options.keys():
            same = (v for v in self.options[name] if self.value(v, options) == options[name])
            chosen[name] = next(same, options[name])
        return chosen

    def refilled(self, options: Mapping[str, Scalar]) -> Options:
        """Returns the options with each follower at the nearest value that its list now gives."""
        chosen = dict(options)
        for name in self.followers:
            pairs = ((listed, self.value(listed, chosen)) for listed in self.options[name])
            values = (listed if isinstance(value, Unknown) else value for listed, value in pairs)
            chosen[name] = min(values, key=functools.partial(distance, options[name]))
        return chosen

    def objection(self, options: Mapping[str, Scalar]) -> str | None:
        """Says why the options are no point: a formula has failed, or a rule is broken."""
        for name in self.followers:
            if isinstance(found := self.value(options.get(name), options), Unknown):
                return f"{name} cannot be worked out: {found.reason}"
        return self.broken_rule(options)

    def _verdict_of(self, position: int, *values: Scalar) -> bool | Unknown:
        _, tree, names = self._required[position]
        return verdict(evaluate(tree, dict(zip(names, values, strict=True))))

    def broken_rule(self, options: Mapping[str, Scalar]) -> str | None:
        """Says which rule the options break. A rule about an option that is missing is met."""
        for position, (index, _, names) in enumerate(self._required):
            if all(name in options for name in names):
                met = self._verdict(position, *(options[name] for name in names))
                if met is not True:
                    why = f": {met.reason}" if isinstance(met, Unknown) else ""
                    return f"it breaks the rule '{self.require[index]}'{why}"
        return None

    def first_with(self, chosen: Mapping[str, Scalar]) -> Options:
        """Returns the first point with these values. If there is none, one that breaks a rule."""
        point = self.filled({name: values[0] for name, values in self.options.items()} | {**chosen})
        if self.objection(point):
            fixed = {name: (value,) for name, value in chosen.items()}
            return next(grid_of({**self.options, **fixed}, self.require).allowed(), point)
        return point

    def allowed(self) -> Iterator[Options]:
        """Yields points that meet even the uncounted rules: the first ones, and then a sample."""
        first = map(self.point, range(min(self.size, _SAMPLE)))
        points = itertools.chain(first, self.sample if self.size > _SAMPLE else ())
        return (point for point in points if not self.objection(point))

    @functools.cached_property
    def sample(self) -> list[Options]:
        """All points of a small grid, and always the same few of a large one."""
        generator, size = random.Random(0), self.size
        if size <= _SAMPLE:
            return list(map(self.point, range(size)))
        drawn = (0, size - 1, *(generator.randrange(size) for _ in range(_SAMPLE)))
        points = map(self.point, drawn)
        return [p for p in points if not (self.uncounted and self.broken_rule(p))]

    @functools.cached_property
    def values(self) -> dict[str, tuple[Scalar, ...]]:
        """Each option's values, with a follower's worked out. In a large grid it may have more."""
        points = [self.point(0), *self.sample] if self.followers else []
        return {
            name: tuple({as_text(point[name]): point[name] for point in points}.values())
            if name in self.followers
            else tuple(values)
            for name, values in self.options.items()
        }

    @property
    def varied(self) -> list[str]:
        """The options that have several values: the swept ones, and their followers."""
        return [name for name, values in self.values.items() if len(values) > 1]


@functools.lru_cache(maxsize=512)
def _grid_of_json(text: str) -> Grid:
    return Grid(*json.loads(text))


def grid_of(options: Mapping[str, Sequence[Scalar]], require: Sequence[str]) -> Grid:
    """Returns the grid. A sweep is validated and copied often, and its rules are solved once."""
    return _grid_of_json(json.dumps([options, require]))
