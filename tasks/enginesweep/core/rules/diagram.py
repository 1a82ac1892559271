"""Counts and numbers the points that meet some rules, without visiting them.

It builds a decision diagram, one option a level. Choices that leave the rules in the same state
share a node, and the bounds of the options to come settle whole ranges of values at once.
"""

import ast
import bisect
import functools
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from enginesweep.core.fields import Scalar
from enginesweep.core.rules.expressions import call, evaluate, names_in, operands
from enginesweep.core.rules.operators import NULL, OPEN, Bounds, Unknown

_FEW_VALUES = 12
"""Of so few, each is tried. More are split in four until their bounds decide."""


@dataclass(frozen=True, eq=False)
class Rule:
    tree: ast.expr
    followers: Mapping[str, ast.expr]
    """Those that it reads, directly or not, each after those that it follows."""
    index: int | None
    """Its place in `require`. None for the rule that a follower's values differ."""

    @functools.cached_property
    def names(self) -> list[str]:
        """The options that decide it, without the followers in between."""
        read = (name for tree in (self.tree, *self.followers.values()) for name in names_in(tree))
        return [name for name in dict.fromkeys(read) if name not in self.followers]

    @functools.cached_property
    def steps(self) -> int:
        trees = (self.tree, *self.followers.values())
        return sum(isinstance(node, ast.expr) for tree in trees for node in ast.walk(tree))

    def with_followers(self, values: dict[str, Any]) -> dict[str, Any]:
        for name, tree in self.followers.items():
            values[name] = None if (value := evaluate(tree, values)) is NULL else value
        return values

    def verdict(self, values: dict[str, Any]) -> bool | Unknown:
        return verdict(evaluate(self.tree, self.with_followers(values)))


def verdict(result: Any) -> bool | Unknown:
    """Returns whether a rule with this result is met. One that a null leaves undecided is."""
    if type(result) is Bounds:
        return OPEN
    if type(result) is Unknown:
        return result is NULL or result
    if type(result) in (int, float):
        return Unknown("error", f"it gives {result}, and not true or false")
    return bool(result)


@dataclass
class Node:
    count: int = 0
    """Of the ways to choose this option and all after it."""
    offsets: list[int] = field(default_factory=list)
    """For each run, the count of the runs before it."""
    runs: list[tuple[int, "Node"]] = field(default_factory=list)
    """Neighbouring values that lead to one node: the position of the first, and that node."""

    def descend(self, index: int) -> tuple[int, "Node", int]:
        """Returns the position of the value of the way `index`, the next node, and the rest."""
        run = bisect.bisect_right(self.offsets, index) - 1
        start, child = self.runs[run]
        step, rest = divmod(index - self.offsets[run], child.count)
        return start + step, child, rest


def _terms(tree: ast.expr, kinds: tuple[type, ...]) -> Iterator[tuple[ast.operator, ast.expr]]:
    """Yields the terms of a sum or the factors of a product, each with its operator."""
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, kinds):
        yield from _terms(tree.left, kinds)
        yield tree.op, tree.right
    else:
        yield kinds[0](), tree


def _known_parts(tree: ast.expr, known: Set[str]) -> list[ast.expr]:
    """Returns expressions over `known` whose values are all that the tree keeps of those."""
    names = set(names_in(tree))
    if names <= known or not names & known:
        return [tree] if names & known else []
    children = operands(tree)
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub | ast.Mult):
        is_product = isinstance(tree.op, ast.Mult)
        total: ast.expr = ast.Constant(int(is_product))
        children = []
        for op, term in _terms(tree, (ast.Mult,) if is_product else (ast.Add, ast.Sub)):
            if set(names_in(term)) <= known:
                total = ast.BinOp(total, op, term)
            else:
                children.append(term)
        children.append(total)
    elif isinstance(tree, ast.Call) and (name := ast.unparse(tree.func)) in ("min", "max"):
        done = [child for child in children if set(names_in(child)) <= known]
        children = [child for child in children if child not in done]
        children += [call(name, *done)] if done else []
    return [part for child in children for part in _known_parts(child, known)]


def _bounds(values: Sequence[Scalar]) -> Any:
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(values) == 1:
        return values[0]
    return Bounds(min(numbers), max(numbers)) if len(numbers) == len(values) else OPEN


class Diagram:
    def __init__(
        self,
        domains: Mapping[str, Sequence[Scalar]],
        order: Sequence[str],
        rules: Sequence[Rule],
        steps: int,
    ) -> None:
        """Builds the diagram in at most `steps` steps, each being one operand or operation."""
        self.order, self._domains, self._steps = order, domains, steps
        self.is_whole = True
        """False if it ran out of steps. It then lacks some points, but has no wrong ones."""
        self.error: tuple[Rule, str, dict[str, Scalar]] | None = None
        """A rule that cannot be evaluated at a point that meets all others, why, and the point."""
        self._nodes: dict[object, Node] = {}
        self._verdicts: dict[object, bool | Unknown] = {}
        self._parts = functools.cache(self._parts_of)
        self._range = functools.cache(lambda name, start, stop: _bounds(domains[name][start:stop]))
        self._values = {name: _bounds(domains[name]) for rule in rules for name in rule.names}
        left = self._undecided(rules, None)
        self.root = Node() if left is None else self._node(0, left)
        self._nodes.clear()
        self._verdicts.clear()

    def _verdict(self, rule: Rule) -> bool | Unknown:
        key = rule, *map(self._values.get, rule.names)
        if key not in self._verdicts:
            self._steps -= rule.steps
            self._verdicts[key] = rule.verdict(self._values)
        self._steps -= 1
        return self._verdicts[key]

    def _undecided(self, rules: Sequence[Rule], changed: str | None) -> tuple[Rule, ...] | None:
        """Returns the rules that are not met yet, or None if one is broken."""
        left = []
        for rule in rules:
            found = self._verdict(rule) if changed is None or changed in rule.names else OPEN
            if found is False:
                return None
            if found is not True:
                left.append(rule)
        return tuple(left)

    def _parts_of(self, rule: Rule, level: int) -> list[ast.expr]:
        known = set(rule.names).difference(self.order[level:])
        for name, tree in rule.followers.items():
            if known.issuperset(names_in(tree)):
                known.add(name)
        trees = [rule.tree, *(tree for name, tree in rule.followers.items() if name not in known)]
        self._steps -= rule.steps
        return [part for tree in trees for part in _known_parts(tree, known)]

    def _state(self, rule: Rule, level: int) -> tuple[Any, ...]:
        values, parts = rule.with_followers(self._values), self._parts(rule, level)
        self._steps -= rule.steps // 2 if rule.followers or len(parts) == 1 else len(parts)
        return tuple(evaluate(part, values) for part in parts)

    def _node(self, level: int, rules: tuple[Rule, ...]) -> Node:
        key = level, rules, *(self._state(rule, level) for rule in rules)
        if key not in self._nodes:
            is_last = level == len(self.order)
            self._nodes[key] = self._end(rules) if is_last else self._branch(level, rules)
        return self._nodes[key]

    def _end(self, rules: Sequence[Rule]) -> Node:
        if rules and not self.error and isinstance(found := self._verdict(rules[0]), Unknown):
            self.error = rules[0], found.reason, {n: self._values[n] for n in rules[0].names}
        return Node(0 if rules else 1)

    def _branch(self, level: int, rules: tuple[Rule, ...]) -> Node:
        name, node = self.order[level], Node()
        size = len(self._domains[name])
        waiting = [(0, size, rules)]
        while waiting:
            if self._steps < 0:
                self.is_whole = False
                break
            start, stop, left = waiting.pop()
            self._values[name] = self._range(name, start, stop)
            self._steps -= 2
            if stop - start < size:
                if (undecided := self._undecided(left, name)) is None:
                    continue
                left = undecided
            if stop - start > 1 and any(name in rule.names for rule in left):
                width = 1 if size <= _FEW_VALUES else (stop - start + 3) // 4
                starts = reversed(range(start, stop, width))
                waiting += [(one, min(one + width, stop), left) for one in starts]
            elif (child := self._node(level + 1, left)).count:
                node.offsets.append(node.count)
                node.runs.append((start, child))
                node.count += (stop - start) * child.count
        self._values[name] = self._range(name, 0, size)
        return node
