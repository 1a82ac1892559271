"""Finds what makes a command line mean something else than it seems to.

A reader that follows the shell would lose flags over these, and an edit would add them twice.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from enginesweep.core.errors import name_of_character
from enginesweep.servers.manifest import shell
from enginesweep.servers.manifest.words import ShellWord, Word

Slip = tuple[int, str]
"""A position in the text, and what is wrong there."""

_END_OF_LINE = re.compile(r"[ \t]*+(?:#[^\n]*+)?\r?(?:\n|\Z)")
_LONG_FLAG = re.compile(r"[ \t]*+--[A-Za-z]")
_UP_TO_A_FLAG = re.compile(rf"(?:(?:[ \t]*+\\)?{_END_OF_LINE.pattern})++[ \t]*+(?=--?[A-Za-z])")
# What web pages and word processors make of two hyphens, of quotes and of a blank.
_TYPOGRAPHY = re.compile(
    "-?([\u2013\u2014\u2212])-?[A-Za-z]"
    "|(?:-[A-Za-z0-9_.-]++=)?([\u2018\u201c])"
    "|(?:-[A-Za-z0-9_.=-]*+)?([\xa0\u200b])"
)
_FLAG_NAME = re.compile(r"\W{0,9}?[-\u2013\u2014\u2212]\W*+([A-Za-z][\w.-]*+)")
_BLANK_AFTER_BACKSLASH = (
    "has a blank after its backslash, so the command does not go on in the next line. End the "
    "line with the backslash, or use none in a string that YAML folds."
)
_FLAG_AS_COMMAND = (
    "starts with a flag, but the command above it has ended. End the line before it with a "
    "backslash, and leave no comment or empty line between them."
)


@functools.lru_cache(maxsize=4)
def _broken_continuations(script: str) -> list[Slip]:
    found, statements = [], shell.statements(script)
    for statement, following in itertools.zip_longest(statements, statements[1:]):
        for word in statement.words:
            for start, end in word.spans if "\\" in script[word.start : word.end] else ():
                is_last = start == word.start and _END_OF_LINE.match(script, end)
                if script[start:end] in ("\\ ", "\\\t") and (
                    is_last or _LONG_FLAG.match(script, end)
                ):
                    found.append((start, _BLANK_AFTER_BACKSLASH))
        # A pattern of `case`, or a test, may start as a flag does.
        if following and statement.words[-1].text not in ("in", "[["):
            gap = _UP_TO_A_FLAG.match(script, statement.end)
            if gap and gap.end() == following.words[0].start:
                found.append((gap.end(), _FLAG_AS_COMMAND))
    return found


def slips(command: Sequence[Word]) -> Iterator[Slip]:
    """Yields the slips in a command and in the script that it stands in."""
    for word in command:
        if found := _TYPOGRAPHY.match(word.text):
            character = name_of_character(found[found.lastindex or 0])
            flag = _FLAG_NAME.match(word.text)  # A value may be a secret.
            beside = f" beside --{flag[1]}" if flag else ""
            problem = f"has {character}{beside}, as text from a web page does. Type it again."
            yield word.offset, problem
        elif re.match(r"`\r?\n", word.text):
            yield word.offset, "ends in a backtick, as in PowerShell. End it with a backslash."
    in_scripts = [word for word in command if isinstance(word, ShellWord)]
    # In a string that Compose splits, a command goes on over lines without a backslash.
    continued = {word.offset for word in command[1:] if isinstance(word, ShellWord)}
    for script in {id(word.script): word.script for word in in_scripts}.values():
        for position, problem in _broken_continuations(script.text):
            index = script.spans[position][0]
            if problem != _FLAG_AS_COMMAND or index not in continued:
                yield index, problem
