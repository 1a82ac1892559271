"""The words of a command line, each with its place in the file, through every layer of quotes.

A word may be an item of a YAML list, or stand in a script that is a YAML string, or in a script
that is a quoted word of another.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

from enginesweep.core.errors import BadInput
from enginesweep.servers.manifest import nodes, shell
from enginesweep.servers.manifest.shell import Span
from enginesweep.servers.trees import BLANKS, TAG_AND_ANCHOR

_OPENING = re.compile(rf"""{TAG_AND_ANCHOR.pattern}(?:["']|[|>][^\n]*)?""")
# The last group of each is a character that is not blank, as that style of scalar writes it.
_WRITTEN = {
    '"': re.compile(
        r"\\[ \t\r\nnrt]|\\(?:x|u00|U000000)(?i:20|09|0a|0d)"
        r"|(\\(?:x..|u....|U........|.)|[^ \t\r\n])"
    ),
    "'": re.compile(r"(''|[^ \t\r\n])"),
    None: re.compile(r"([^ \t\r\n])"),
}


@dataclass(frozen=True)
class Script:
    """Shell text inside a file."""

    text: str
    spans: Sequence[Span]
    """Where each character is in the file. A blank has no length, since YAML folds blanks."""
    escape: Callable[[str], str]
    """Turns shell text into what the file must hold for it."""
    scalar: ScalarNode | None = None

    def in_file(self, start: int, end: int) -> Span:
        return self.spans[start][0], self.spans[end - 1][1]


@dataclass(frozen=True)
class Item:
    """A word that is an item of a YAML list."""

    text: str
    node: Node
    parent: SequenceNode

    @property
    def offset(self) -> int:
        """Where it starts in its document."""
        return int(self.node.start_mark.index)


@dataclass(frozen=True)
class ShellWord:
    """A word of a script."""

    text: str
    word: shell.Word
    script: Script

    @property
    def written(self) -> str:
        """The word with its quotes."""
        return self.script.text[self.word.start : self.word.end]

    @property
    def span(self) -> Span:
        return self.script.in_file(self.word.start, self.word.end)

    @property
    def offset(self) -> int:
        """Where it starts in its document."""
        return self.span[0]


Word = Item | ShellWord


def of_value(content: str, node: Node | None) -> list[Word]:
    """Returns the words of a `command` or `args`: a list's items, or a string split at blanks."""
    if isinstance(found := nodes.resolved(node), SequenceNode):
        return [Item(nodes.text(item) or "", item, found) for item in found.value]
    if isinstance(found, ScalarNode) and nodes.text(found):
        script = _of_scalar(content, found)
        return [ShellWord(word.text, word, script) for word in shell.split(script.text)]
    return []


def commands(script: Script) -> list[list[Word]]:
    return [
        [ShellWord(word.text, word, script) for word in command]
        for command in shell.commands(script.text)
    ]


def whole_file(content: str) -> Script:
    return Script(content, [(index, index + 1) for index in range(len(content))], str)


def as_script(content: str, word: Word) -> Script:
    """Returns the script that a word holds, such as the one after `sh -c`."""
    if isinstance(word, Item):
        scalar = nodes.resolved(word.node)
        return _of_scalar(content, scalar) if isinstance(scalar, ScalarNode) else whole_file("")
    outer, is_single = word.script, word.written.endswith("'")

    def escape(text: str) -> str:
        if "$" in text and not is_single:
            raise BadInput("a value with '$' cannot go into a script in double quotes.")
        quoted = text.replace("'", "'\\''") if is_single else re.sub(r'(["\\`])', r"\\\1", text)
        return outer.escape(quoted)

    def whole(start: int, end: int) -> Span:
        """A quote within single quotes is all of `'\\''` or `'"'"'`."""
        for form, before in (("'\\''", 1), ("'\"'\"'", 2)):
            if start >= before and outer.text.startswith(form, start - before):
                return start - before, start - before + len(form)
        return start, end

    spans = [outer.in_file(*whole(*span)) for span in word.word.spans]
    return Script(word.text, spans, escape, outer.scalar)


def _of_scalar(content: str, node: ScalarNode) -> Script:
    def escape(text: str) -> str:
        if node.style == '"':
            return json.dumps(text, ensure_ascii=False)[1:-1]
        if node.style and re.search(r"[\t\r\n]", text):  # A plain one is put in double quotes.
            raise BadInput(
                "a value with a tab or a line break cannot go into this string. Write the command "
                "as a list, or in double quotes."
            )
        return text.replace("'", "''") if node.style == "'" else text

    return Script(node.value, list(_spans(content, node)), escape, node)


def _spans(content: str, node: ScalarNode) -> Iterator[Span]:
    """Pairs the characters that are not blank, which every style writes one by one and in order."""
    opening = _OPENING.match(content, node.start_mark.index, node.end_mark.index)
    position = opening.end() if opening else node.start_mark.index
    pattern = _WRITTEN.get(node.style) or _WRITTEN[None]
    written = (found.span() for found in pattern.finditer(content, position) if found[1])
    for character in node.value:
        span = (position, position) if character in BLANKS else next(written)
        position = span[1]
        yield span
