"""Checks a space's `require` rules and its formulas, as the sweep file is read."""

import ast
import bisect
from collections.abc import Iterator

from enginesweep.backends import BACKENDS, option_types
from enginesweep.core.config.space import Space
from enginesweep.core.errors import KeyPath, Problem
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.placeholders import names_in as placeholders_in
from enginesweep.core.rules import expressions
from enginesweep.core.rules.grid import grid_of, spelt
from enginesweep.core.rules.operators import Unknown


def _values(space: Space) -> Iterator[tuple[KeyPath, Scalar]]:
    for name, values in space.options.items():
        yield from ((("options", name, at), value) for at, value in enumerate(values))
    for place, chosen in (space.named_candidates | {("reference",): space.reference}).items():
        yield from (((*place, name), value) for name, value in chosen.items())


def _review_text(space: Space, text: str, place: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    as_it_is = f"{text} is passed on as it is"
    if (inner := expressions.in_braces(text)) is None:
        if placeholders_in(text) & space.options.keys():
            yield place, f'{as_it_is}. A formula has braces around all of it, as in "{{2 * n}}".'
        return
    try:
        if not expressions.names_in(expressions.parse(inner, space.options)):
            yield place, f"{as_it_is}, since it names no option."
    except Problem as problem:
        # A user's own command may well take a text in braces, such as the template {prompt}.
        if BACKENDS[space.backend].Choices or BACKENDS[space.backend].flags:
            raise Problem(str(problem), place) from None
        yield place, f"{as_it_is}, since it is no formula: {problem}"


def check_formulas(space: Space) -> list[tuple[KeyPath, str]]:
    """Raises Problem for a rule or formula that cannot be read. Returns warnings, with places."""
    warnings = [
        warning
        for place, value in _values(space)
        if isinstance(value, str) and "{" in value
        for text in expressions.texts_in(value)
        for warning in _review_text(space, text, place)
    ]
    for index, rule in enumerate(space.require):
        try:
            tree = expressions.parse(rule, space.options)
        except Problem as problem:
            raise Problem(str(problem), ("require", index)) from None
        if not expressions.names_in(tree):
            problem_text = 'names no option. Write a rule such as "batch <= 64", without braces.'
            raise Problem(problem_text, ("require", index))
    if cycle := space.grid.cycle:
        circle = " follows ".join(cycle)
        raise Problem(f"{circle}. Give one of them values of its own.", ("options", cycle[0]))
    return warnings


def _compared_with_unlisted(space: Space, rule: str) -> Iterator[str]:
    """Finds a word that is misspelt, or that the backend spells otherwise."""
    for node in ast.walk(expressions.parse(rule, space.options)):
        match node:
            case ast.Compare(ast.Name(name), _, [ast.Constant() as one]):
                compared: list[ast.expr] = [one]
            case ast.Compare(ast.Name(name), _, [ast.Call(ast.Name("list"), items)]):
                compared = items
            case _:
                continue
        listed = space.grid.values[name]
        for value in (one.value for one in compared if isinstance(one, ast.Constant)):
            is_other_type = type(value) is not str and any(as_text(v) == str(value) for v in listed)
            if (isinstance(value, str | bool) or is_other_type) and value not in listed:
                values = ", ".join(
                    repr(v) if isinstance(v, str) else as_text(v) for v in listed[:8]
                )
                yield f"{name} is never {value!r}. Its values are {values}."


def _refuse_empty(space: Space) -> None:
    def is_empty(rules: tuple[str, ...]) -> bool:
        return grid_of(space.options, rules).size == 0

    rules = space.require
    if space.grid.cut_short:
        raise Problem(
            "ties so many values together that no point that meets it was found. List fewer "
            "values, or let one of its options follow the others.",
            ("require", space.grid.cut_short[0]),
        )
    index = bisect.bisect_left(range(len(rules)), True, key=lambda n: is_empty(rules[: n + 1]))
    others = "" if is_empty(rules[index : index + 1]) else " together with the rules before it"
    raise Problem(
        f"no combination of the options' values meets '{rules[index]}'{others}. Change it, or "
        "list other values.",
        ("require", index),
    )


def _check_followers(space: Space) -> None:
    grid = space.grid
    named = [*space.named_candidates.values(), space.reference]
    for point in (*grid.sample, *(space.point_with(own) for own in named if own)):
        for name in grid.followers:
            if isinstance(found := grid.value(point[name], point), Unknown):
                at = spelt({other: point[other] for other in grid.inputs[name]})
                remedy = "Change the formula, or leave that point out with 'require'."
                problem = f"cannot be worked out at {at}: {found.reason}. {remedy}"
                raise Problem(problem, ("options", name))
    for name in grid.followers:
        for value in grid.values[name]:
            if why := option_types.why_not(BACKENDS[space.backend], name, value):
                raise Problem(f"{why}. Change the formula.", ("options", name))


def check_points(space: Space) -> list[tuple[KeyPath, str]]:
    """Evaluates the rules and formulas. Raises Problem, and returns warnings with places."""
    grid, warnings = space.grid, list[tuple[KeyPath, str]]()
    if grid.error:
        index, why = grid.error
        remedy = "Change the rule, or leave that point out with another."
        raise Problem(f"cannot be evaluated: {why}. {remedy}", ("require", index))
    if not grid.size:
        _refuse_empty(space)
    if grid.followers:
        _check_followers(space)
    for index, rule in enumerate(space.require):
        warnings += [(("require", index), text) for text in _compared_with_unlisted(space, rule)]
    for index in grid.uncounted:
        warning = (
            "ties too many values together to be counted, so the total includes points that break "
            "it. None of those is tried."
        )
        warnings.append((("require", index), warning))
    for index in grid.cut_short[:1]:
        warning = (
            "ties so many values together that only some of the points that meet it were found, "
            "among the first values. List fewer values, or let one option follow the others."
        )
        warnings.append((("require", index), warning))
    for index, own in enumerate(space.priority):
        if objection := grid.objection(space.point_with(own)):
            raise Problem(f"is no candidate: {objection}. Change it.", ("priority", index))
    return warnings
