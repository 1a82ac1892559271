"""Follows a script's `if`, `case`, loops and functions, as far as its text decides them."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from enginesweep.core.errors import BadInput
from enginesweep.formats.deployments.deployment import unknown, unknown_in
from enginesweep.host import input_limits

_OPENS = ("if", "case", "for", "while", "until", "{")
_CLOSES = ("fi", "esac", "done", "}")
KEYWORDS = (*_OPENS, *_CLOSES, "then", "do", "else", "elif", "!")


def outcome(test: Sequence[str]) -> bool | None:
    """Returns the result of a plain comparison such as `[ a = b ]`, and None for any other."""
    words = test[1:] if test[0] == "test" else test[1:-1]
    match words if unknown_in(*words) is None else []:
        case ["-n" | "-z" as sign, text]:
            return bool(text) == (sign == "-n")
        case [left, "=" | "==" | "!=" as sign, right] if not re.search(r"[*?\[]", right):
            return (left == right) == (sign != "!=")
        case [left, "-eq" | "-ne" | "-gt" | "-ge" | "-lt" | "-le" as sign, right] if all(
            re.fullmatch("[0-9]{1,18}", number) for number in (left, right)
        ):
            return bool(getattr(operator, sign[1:])(int(left), int(right)))
    return None


@dataclass
class _Block:
    before: dict[str, str]
    is_taken: bool | None
    """Whether the present branch runs. None if the text does not tell."""
    was_taken: bool | None = False
    """Whether any branch before it has run."""
    in_doubt: set[str] = field(default_factory=set)


@dataclass
class Branches:
    values: dict[str, str]
    """The script's variables. One that a doubtful branch assigns is unknown after its block."""
    blocks: list[_Block] = field(default_factory=list)

    @property
    def may_run(self) -> bool:
        return all(block.is_taken is not False for block in self.blocks)

    def _next(self, condition: bool | None) -> None:
        block = self.blocks[-1]
        if block.is_taken is None:
            names = self.values.keys() | block.before.keys()
            block.in_doubt |= {n for n in names if self.values.get(n) != block.before.get(n)}
            self.values.clear()
            self.values.update(block.before)
        if block.is_taken is not False:
            block.was_taken = block.is_taken
        if block.was_taken or condition is False:
            block.is_taken = False
        else:
            block.is_taken = condition if block.was_taken is False else None

    def enter(
        self, keywords: Sequence[str], condition: bool | None, *, ends_case: bool = False
    ) -> None:
        """Takes the keywords before a command, and the command's result if it is a test."""
        if ends_case and self.blocks:
            self._next(None)
        for keyword in keywords:
            if keyword in _OPENS:
                if len(self.blocks) == input_limits.MAX_DEPTH:
                    raise BadInput(f"is nested more than {input_limits.MAX_DEPTH} deep.")
                self.blocks.append(
                    _Block(dict(self.values), condition if keyword == "if" else None)
                )
            elif keyword in ("else", "elif") and self.blocks:
                self._next(keyword == "else" or condition)
            elif keyword in _CLOSES and self.blocks:
                self._next(False)
                self.values.update({name: unknown(name) for name in self.blocks.pop().in_doubt})
