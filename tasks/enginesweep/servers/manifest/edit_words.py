"""Replaces, removes and adds words of a command line, in a list or in a script."""

import itertools
import re
import shlex
from collections.abc import Sequence

from ruamel.yaml.nodes import SequenceNode

from enginesweep.core.errors import BadInput
from enginesweep.servers.manifest import edit_nodes, nodes, production_stack
from enginesweep.servers.manifest.edit_nodes import splice
from enginesweep.servers.manifest.find import CommandLine
from enginesweep.servers.manifest.words import Item, ShellWord, Word

_ONLY_BLANKS = re.compile(r"(?:[ \t\r\n]|\\\r?\n)+")


def _quoted(text: str, old: str = "") -> str:
    """Returns a word as a shell must get it, in the quotes of the old one where they will do."""
    if old.startswith('"') and not re.search(r'["$`\\]', text):
        return f'"{text}"'
    quoted = shlex.quote(text)
    return f"'{text}'" if old.startswith("'") and quoted == text else quoted


def _in_shell(text: str, old: str = "") -> str:
    """Quotes a word for a shell. A name before `=` stays bare, so that it still assigns."""
    name = re.match(r"[\w.-]+=", text, re.ASCII)
    if not name or old.startswith(("'", '"')):
        return _quoted(text, old)
    return name[0] + _quoted(text[name.end() :], old.partition("=")[2])


def replace(content: str, word: Word, text: str) -> str:
    if isinstance(word, Item):
        return edit_nodes.replace(content, word.node, text)
    return splice(content, *word.span, word.script.escape(_in_shell(text, word.written)))


def _gap(content: str, left: Word | None, right: Word | None) -> str | None:
    """Returns what the file has between two words of a script, if that only separates them."""
    if not isinstance(left, ShellWord) or not isinstance(right, ShellWord):
        return None
    between = left.script.text[left.word.end : right.word.start]
    is_blank = left.script is right.script and _ONLY_BLANKS.fullmatch(between)
    return content[left.span[1] : right.span[0]] if is_blank else None


def remove(line: CommandLine, start: int, end: int) -> str:
    """Returns the document without `line.words[start:end]`, or without their last part.

    That is all of them, unless they are spread over `command` and `args`.
    """
    content, last = line.document.text, line.words[end - 1]
    if isinstance(last, Item):
        own = [w for w in line.words[start:end] if isinstance(w, Item) and w.parent is last.parent]
        first = last.parent.value.index(last.node) + 1 - len(own)
        return edit_nodes.remove(content, last.parent, first, len(own))
    while end - start > 1 and not all(
        _gap(content, *pair) for pair in itertools.pairwise(line.words[start:end])
    ):
        start += 1
    head = line.words[start]
    assert isinstance(head, ShellWord)
    before = _gap(content, next(reversed((*line.start, *line.words[:start])), None), head) or ""
    after = _gap(content, last, next(iter(line.words[end:]), None)) or ""
    # The line break stays with the words that are left on its line.
    if not before or ("\n" in before and after and "\n" not in after):
        return splice(content, head.span[0], last.span[1] + len(after))
    return splice(content, head.span[0] - len(before), last.span[1])


def append(line: CommandLine, texts: Sequence[str]) -> str:
    """Returns the document with more words at the command's end, laid out like its last flag."""
    content, words = line.document.text, (*line.start, *line.words)
    if any(word.text == "--" for word in line.words):
        raise BadInput(f"{line.title} has '--', after which a flag is none. Add {texts[0]} there.")
    last = words[-1] if words else None
    if isinstance(last, ShellWord):
        gaps = [
            _gap(content, left, right)
            for left, right in itertools.pairwise(words)
            if right.text.startswith("--")
        ]
        gap = next((gap for gap in reversed(gaps) if gap and "\n" in gap), " ")
        new = last.script.escape(" ".join(map(_in_shell, texts)))
        return splice(content, last.span[1], last.span[1], gap + new)
    if last:
        return edit_nodes.append(content, last.parent, texts)
    container = line.container
    is_chart = container.form == "production-stack"
    keys = production_stack.EXTRA_ARGS if is_chart else container.command_keys[1:]
    if isinstance(empty := nodes.resolved(nodes.at(container.node, *keys)), SequenceNode):
        return edit_nodes.append(content, empty, texts)
    return edit_nodes.put(content, container.node, keys, list(texts))
