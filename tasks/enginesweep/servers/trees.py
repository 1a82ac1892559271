"""Parses YAML and JSON text into nodes that know their place in it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import StreamMark, YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from enginesweep.core.errors import BadInput
from enginesweep.host import input_limits

CORE_TAG = "tag:yaml.org,2002:"
MAX_DOCUMENTS = 2000
BLANKS = " \t\r\n"
TAG_AND_ANCHOR = re.compile(r"(?:[!&]\S*\s+)*")
"""What may stand between the start of a node and its value."""

# YAML allows tabs anywhere but in indentation, and ruamel almost nowhere.
_HARMLESS_BLANKS = re.compile(r"(?<=\S)[ \t]++|^[ \t]++(?=#|\r?$)", re.M)
_SLIPS = {
    r"^[^#\"'\n]*\N{NO-BREAK SPACE}": "Replace the no-break space in line {} by a plain one.",
    r"^<{7} ": "Resolve the merge conflict in line {}.",
    r"^\N{BYTE ORDER MARK}": "Remove the byte-order mark in line {}, where files were joined.",
    r"^ *+\t": "Indent line {} with spaces, and not with a tab.",
}
_JSON_TOKEN = re.compile(r'"(?:\\.|[^"\\])*+"|[\[\]{}]|[^\s,:"\[\]{}]+')
_TOO_DEEP = f"it is nested more than {input_limits.MAX_DEPTH} deep. Flatten it."
_DOCUMENT_EDGE = re.compile(r"^(?=---(?:\s|\Z))|^\.\.\.(?:[ \t][^\n]*+)?\r?\n", re.M)
_CONTENT = re.compile(r"^(?!%|\.\.\.\s)(?:---(?=\s|\Z))?+[ \t]*+[^#\s]", re.M)


@dataclass(frozen=True)
class Document:
    """One document of a YAML file, with the comments and the `---` before it."""

    number: int
    """From 1. Empty documents are not counted."""
    text: str
    start: int
    first_line: int

    @classmethod
    def whole(cls, content: str) -> "Document":
        """Returns all of a file as its only document."""
        return cls(1, content, 0, 1)

    def line_at(self, index: int) -> int:
        """Returns the file's line for a position in this document's text."""
        return self.first_line + self.text.count("\n", 0, index)

    def put_into(self, content: str, text: str) -> str:
        """Returns the file's content with another text for this document."""
        return content[: self.start] + text + content[self.start + len(self.text) :]


class Alias(ScalarNode):
    """An alias where it is written. The parser gives only the anchor's node, which is elsewhere."""

    def __init__(self, event: AliasEvent, target: Node) -> None:
        style = getattr(target, "style", None)
        super().__init__(target.tag, f"*{event.anchor}", event.start_mark, event.end_mark, style)
        self.target = target


class _ComposerOfAliases(Composer):
    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        node = super().compose_node(parent, index)
        return Alias(event, node) if isinstance(event, AliasEvent) else node


def documents(content: str) -> list[Document]:
    """Splits YAML text into its documents. YAML forbids their markers even inside a value."""
    input_limits.require_bounded(content)
    found: list[Document] = []
    start, searched, line = 0, 0, 1
    for end in [*(edge.end() for edge in _DOCUMENT_EDGE.finditer(content)), len(content)]:
        has_content = _CONTENT.search(content, searched, end)
        if has_content:
            found.append(Document(len(found) + 1, content[start:end], start, line))
        if len(found) > MAX_DOCUMENTS:
            raise BadInput(f"it has over {MAX_DOCUMENTS:,} documents. Split it.")
        if has_content or content.startswith("---", searched):
            start, line = end, line + content.count("\n", start, end)
        searched = end
    return found


def parse_document(document: Document) -> Node | None:
    """Returns the root node, with an `Alias` for each alias. Errors name the line in the file."""
    loader = YAML(typ="safe", pure=True)
    loader.Composer = _ComposerOfAliases
    return _compose_yaml(document.text, loader, document.first_line)


def parse(content: str, is_json: bool = False) -> Node | None:
    """Returns the root node, or None for a file with no value in it."""
    return (
        _compose_json(content) if is_json else _compose_yaml(content, YAML(typ="safe", pure=True))
    )


def read(content: str) -> Any:
    """Returns the data of YAML text, as a server would load it."""
    root = _compose_yaml(content, loader := YAML(typ="safe", pure=True))
    try:
        return root and loader.constructor.construct_document(root)
    except (ValueError, KeyError, YAMLError) as error:
        raise BadInput(f"it is not plain YAML: {_cause(error)}. Correct it.") from None


def read_json(content: str) -> Any:
    try:
        return json.loads(content)
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None
    except ValueError as error:
        hint = "JSON has no comments, single quotes or trailing commas."
        raise BadInput(f"it is not valid JSON: {error}. {hint}") from None


def _unquoted(message: str) -> str:
    """Drops the name of an alias or a tag, which may be a password that starts with `*` or `!`."""
    return re.sub(r" (alias|anchor|tag|handle) ['\"].*", r" \1", message.partition("\n")[0])


def _cause(error: Exception, first_line: int = 1) -> str:
    """Says what is wrong, without the excerpt that ruamel adds, which may hold a secret."""
    if (mark := getattr(error, "problem_mark", None)) is None:
        is_of_a_value = isinstance(error, ValueError | KeyError)  # These quote the value.
        return "a value does not fit its type" if is_of_a_value else _unquoted(str(error))
    words = (getattr(error, "context", None), getattr(error, "problem", None))
    said = ", ".join(filter(None, words)).partition(" with value ")[0]
    return f"line {mark.line + first_line}: {_unquoted(said)}"


def _remedy(content: str, first_line: int) -> str:
    for pattern, remedy in _SLIPS.items():
        if found := re.search(pattern, content, re.MULTILINE):
            return remedy.format(content.count("\n", 0, found.end()) + first_line)
    return "Correct it."


def _compose_yaml(content: str, loader: YAML, first_line: int = 1) -> Node | None:
    content = _HARMLESS_BLANKS.sub(lambda blanks: " " * len(blanks[0]), content)
    input_limits.require_bounded(content)
    try:
        root: Node | None = loader.compose(content)
    except (YAMLError, *input_limits.RUAMEL_SLIPS) as error:
        cause, remedy = _cause(error, first_line), _remedy(content, first_line)
        raise BadInput(f"it is not one valid YAML document: {cause}. {remedy}") from None
    return root


def _compose_json(content: str) -> Node:
    """Returns JSON's root node. The YAML parser refuses some JSON and misreads surrogate pairs."""
    read_json(content)

    def mark(index: int) -> StreamMark:
        return StreamMark(None, index, 0, 0)

    opened: list[tuple[int, list[Node]]] = [(0, [])]
    for token in _JSON_TOKEN.finditer(content):
        word, end = token[0], mark(token.end())
        node: Node
        if word in "[{":
            if len(opened) > input_limits.MAX_DEPTH:
                raise BadInput(_TOO_DEEP)
            opened.append((token.start(), []))
            continue
        if word == "]":
            start, items = opened.pop()
            node = SequenceNode(f"{CORE_TAG}seq", items, mark(start), end, flow_style=True)
        elif word == "}":
            start, items = opened.pop()
            pairs = list(zip(items[::2], items[1::2], strict=True))
            node = MappingNode(f"{CORE_TAG}map", pairs, mark(start), end, flow_style=True)
        else:
            text, style = (json.loads(word), '"') if word[0] == '"' else (word, None)
            tag = CORE_TAG + ("null" if word == "null" else "str")
            node = ScalarNode(tag, text, mark(token.start()), end, style=style)
        opened[-1][1].append(node)
    return opened[0][1][0]
