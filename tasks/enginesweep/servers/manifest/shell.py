"""Splits shell text into commands and words that know their place in it. Nothing is executed.

`shlex` gives no positions, and knows neither `$(...)` nor here-documents.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from enginesweep.core.errors import BadInput

Span = tuple[int, int]

MAX_SCRIPT_WORDS = 50_000
_MAX_EXPANDED = 1 << 14
_SUBSTITUTION = r"""
    \$\( (?: [^()]++ | \( (?: [^()]++ | \([^()]*+\) )*+ \) )*+ \)
  | \$\{ (?: [^{}]++ | \{[^{}]*+\} )*+ \}
  | `[^`]*+`"""
_PIECE = rf"""
    (?P<escape>\\(?:\r\n|[\s\S])) | (?P<single>'[^']*+')
  | (?P<double>"(?: \\[\s\S] | {_SUBSTITUTION} | [^"\\] )*+") | {_SUBSTITUTION}"""
_IN_SCRIPT = re.compile(rf"{_PIECE} | [^ \t\r\n;&|<>()]", re.VERBOSE)
_IN_LINE = re.compile(rf"{_PIECE} | [^ \t\r\n]", re.VERBOSE)
_IN_DOUBLE_QUOTES = re.compile(r"""\\(?:\r?\n|["\\$`])|[\s\S]""")
_BETWEEN = re.compile(
    r"""(?:[ \t\r]|\\\r?\n)++ | \#[^\n]*+
    | (?P<redirection>\d{0,3}(?:<<<|<<-?|[<>]&|>>|>\||[<>]) | &>>?) | (?P<end>[\n;&|()])""",
    re.VERBOSE,
)
_BLANKS = re.compile(r"(?:[ \t\r\n]|\\\r?\n)*+")
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*+)|\$\{([A-Za-z_]\w*+)(?:(:?[-=?])([^{}]*+))?\}", re.ASCII)
_ARRAY = re.compile(r"\w+\+?=", re.ASCII)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)


@dataclass(frozen=True)
class Word:
    text: str
    """Without its quotes. Variables and substitutions stay as they are written."""
    start: int
    end: int
    spans: tuple[Span, ...]
    """Where each character of `text` is written."""


@dataclass
class Statement:
    """A simple command, without redirections, comments and here-documents."""

    words: list[Word] = field(default_factory=list)
    items: list[Word] | None = None
    """Of the array that its last word assigns, as in `A=(...)`."""
    end: int = 0


def _require_few(words: int) -> None:
    if words > MAX_SCRIPT_WORDS:
        raise BadInput(f"its script has over {MAX_SCRIPT_WORDS:,} words. Shorten it.")


def statements(script: str) -> list[Statement]:
    found = [Statement()]
    here_documents: list[str] = []
    position, redirection, words = 0, "", 0
    while position < len(script):
        if between := _BETWEEN.match(script, position):
            position, redirection = between.end(), between["redirection"] or redirection
            if between["end"] and found[-1].words:
                found.append(Statement())
            while between["end"] == "\n" and here_documents:
                last_line = re.compile(rf"^\t*+{re.escape(here_documents.pop(0))}\r?$", re.M)
                closed = last_line.search(script, position)
                position = closed.end() if closed else len(script)
            continue
        word, last = _word(script, position, _IN_SCRIPT), found[-1]
        position = word.end
        if redirection.lstrip("0123456789") in ("<<", "<<-"):
            here_documents.append(word.text)
        elif not redirection:
            last.words.append(word)
            if _ARRAY.fullmatch(word.text) and script.startswith("(", position):
                last.items, position = _array(script, position + 1)
                found.append(Statement())
            last.end = position
        _require_few(words := words + 1 + len(last.items or ()))
        redirection = ""
    return [statement for statement in found if statement.words]


def commands(script: str) -> list[list[Word]]:
    """Returns the words of each statement that assigns no array.

    Where a command has `"${A[@]}"` and the script fills the array once, it has the array's words.
    """
    arrays: dict[str, list[Word] | None] = {}
    found = statements(script)
    for statement in (statement for statement in found if statement.items is not None):
        assigned = statement.words[-1].text
        use = f"${{{assigned.rstrip('+=')}[@]}}"
        arrays[use] = None if use in arrays or "+" in assigned else statement.items
    # Each array is written out only once, so that a script cannot multiply its words.
    return [
        [one for word in statement.words for one in arrays.pop(word.text, None) or [word]]
        for statement in reversed(found)
        if statement.items is None
    ][::-1]


def _array(script: str, position: int) -> tuple[list[Word], int]:
    """Returns the words up to the closing parenthesis, and the position after that."""
    items: list[Word] = []
    while position < len(script) and script[position] != ")":
        if between := _BETWEEN.match(script, position):
            position = between.end()
        else:
            items.append(_word(script, position, _IN_SCRIPT))
            position = items[-1].end
            _require_few(len(items))
    return items, position + 1


def split(line: str) -> list[Word]:
    """Splits by blanks and quotes alone, as Compose does with a `command` that is a string."""
    words: list[Word] = []
    position = 0
    while (blanks := _BLANKS.match(line, position)) and blanks.end() < len(line):
        words.append(_word(line, blanks.end(), _IN_LINE))
        position = words[-1].end
        _require_few(len(words))
    return words


def _word(text: str, start: int, pieces: re.Pattern[str]) -> Word:
    spans: list[Span] = []
    position = end = start
    while piece := pieces.match(text, position):
        spans += _characters(piece)
        position = piece.end()
        end = end if piece["escape"] and piece[0].endswith("\n") else position
    return Word("".join(text[stop - 1] for _, stop in spans), start, end, tuple(spans))


def _characters(piece: re.Match[str]) -> Iterator[Span]:
    """Yields the span of each character that a piece stands for, which is the span's last."""
    start, end = piece.span()
    if piece["double"]:
        inner = _IN_DOUBLE_QUOTES.finditer(piece.string, start + 1, end - 1)
        yield from (one.span() for one in inner if one[0] not in ("\\\n", "\\\r\n"))
    elif piece["escape"]:
        yield from [] if piece[0].endswith("\n") else [(start, end)]
    else:
        quote = 1 if piece["single"] else 0
        yield from ((index, index + 1) for index in range(start + quote, end - quote))


def expand(text: str, variables: Mapping[str, str | None]) -> str:
    """Fills in `$A`, `${A}` and `${A:-default}`. One that is unknown, or None, stays as written."""

    def value(found: re.Match[str]) -> str:
        name, operator = found[1] or found[2], found[3] or ""
        known = variables.get(name)
        is_unset = name not in variables or (known == "" and operator.startswith(":"))
        if is_unset and operator.endswith(("-", "=")):
            return found[4]
        return found[0] if known is None else known

    return substitute(_VARIABLE, value, text)


def substitute(pattern: re.Pattern[str], value: Callable[[re.Match[str]], str], text: str) -> str:
    """Replaces variables, and refuses those that multiply a text, as `A=$A$A` does in a row."""
    grown = 0

    def counted(found: re.Match[str]) -> str:
        nonlocal grown
        grown += len(new := value(found))
        if grown > _MAX_EXPANDED:
            raise BadInput(f"its variables make a word of over {_MAX_EXPANDED:,} characters.")
        return new

    return pattern.sub(counted, text)
