"""Changes one scalar, item or entry in YAML text, in the layout of its neighbours.

Each function takes nodes of the text as it is now. None proves its result: `edit.Editor` does.
"""

import re
from collections.abc import Sequence

from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

from enginesweep.core.errors import BadInput
from enginesweep.core.text import line_end
from enginesweep.servers.edit_tree import Entry, end_of, end_of_line, spell, tag_and_anchor
from enginesweep.servers.key_paths import is_empty
from enginesweep.servers.manifest import nodes
from enginesweep.servers.manifest.shell import Span

_BARE_WORD = re.compile(r"(?:--?[A-Za-z]|[A-Za-z_]\w*=)[\w./=+@-]*", re.ASCII)
_END_OF_FLOW_LINE = re.compile(r"[ \t]*+(,?)[ \t]*+(#[^\r\n]*+)?(?=\r?\n)")
_COMMA = re.compile(r"[ \t]*+,")
_LAST_COMMA = re.compile(r"[ \t]*+,(?:\s*+(?=[\]}]))?")
_COMMENT = re.compile(r"[ \t](#[^\r\n]*+)")


def splice(content: str, start: int, end: int, new: str = "") -> str:
    return content[:start] + new + content[end:]


def _is_json(content: str) -> bool:
    return content.lstrip().startswith("{")


def _spelt(content: str, value: Entry, style: str | None = None) -> str:
    """Spells a value for this file. A text stays a text and a number a number, in any quotes."""
    if not isinstance(value, str) or _is_json(content):
        return spell(value, _is_json(content))
    if style not in ("'", '"') and _BARE_WORD.fullmatch(value):
        return value
    return spell(value, False, "'" if style != '"' and '"' in value else style)


def _line_start(content: str, index: int) -> int:
    return content.rfind("\n", 0, index) + 1


def _spans(content: str, collection: CollectionNode) -> list[Span]:
    """Returns where each item or entry is. In a block list, an item starts at its dash."""
    if isinstance(collection, MappingNode):
        return [
            (key.start_mark.index, _end_of_entry(content, key, value))
            for key, value in collection.value
        ]
    spans = [(item.start_mark.index, end_of(content, item)) for item in collection.value]
    if collection.flow_style:
        return spans
    return [(content.rfind("-", 0, start), end) for start, end in spans]


def _end_of_entry(content: str, key: Node, value: Node) -> int:
    return content.find(":", key.end_mark.index) + 1 if is_empty(value) else end_of(content, value)


def replace(content: str, node: Node, value: Entry) -> str:
    """Replaces a scalar or an alias. Its anchor, its tag and its kind of quotes stay."""
    style, start = getattr(node, "style", None), node.start_mark.index
    new = tag_and_anchor(content, node, "a value", value) + _spelt(content, value, style)
    note = _COMMENT.search(content, start, end_of_line(content, start))
    if note and style in ("|", ">"):
        new += note[0]
    return splice(content, start, end_of(content, node), new)


def in_double_quotes(content: str, node: ScalarNode) -> str:
    """Puts a plain scalar in quotes, so that it can hold `: ` and ` #`."""
    start = node.start_mark.index + len(tag_and_anchor(content, node, "a value", ""))
    end = end_of(content, node)
    return splice(content, start, end, '"' + re.sub(r'(["\\])', r"\\\1", content[start:end]) + '"')


def _block_lines(content: str, value: Entry) -> list[str]:
    if isinstance(value, dict) and value:
        return [line for key, item in value.items() for line in _entry_lines(content, key, item)]
    if isinstance(value, list) and value:
        items = (_block_lines(content, item) for item in value)
        return [("  " if n else "- ") + line for lines in items for n, line in enumerate(lines)]
    return [_spelt(content, value)]


def _entry_lines(content: str, key: str, value: Entry) -> list[str]:
    lines = _block_lines(content, value)
    if isinstance(value, dict | list) and value:
        return [f"{spell(key, False)}:", *(f"  {line}" for line in lines)]
    return [f"{spell(key, False)}: {lines[0]}"]


def _append_lines(content: str, last: Span, lines: Sequence[str]) -> str:
    indent = line_end(content) + " " * (last[0] - _line_start(content, last[0]))
    end = end_of_line(content, last[1])
    return splice(content, end, end, "".join(indent + line for line in lines))


def _append_in_flow(content: str, collection: CollectionNode, new: Sequence[str]) -> str:
    if not (spans := _spans(content, collection)):
        closing = collection.end_mark.index - 1
        return splice(content, closing, closing, ", ".join(new))
    (_, end), starts = spans[-1], [start for start, _ in spans]
    start_lines = [s for s in starts if not content[_line_start(content, s) : s].strip()]
    if not start_lines or not (rest := _END_OF_FLOW_LINE.match(content, end)):
        return splice(content, end, end, "".join(f", {one}" for one in new))
    indent = line_end(content) + content[_line_start(content, start_lines[-1]) : start_lines[-1]]
    added = indent + ("," + (indent if start_lines == starts else " ")).join(new) + rest[1]
    content = splice(content, rest.end(), rest.end(), added)
    return content if rest[1] else splice(content, end, end, ",")


def append(content: str, sequence: SequenceNode, values: Sequence[Entry]) -> str:
    """Adds items at a list's end, in the quotes that its flags have."""
    scalars = [item for item in sequence.value if isinstance(item, ScalarNode)]
    like = [item for item in scalars if item.value.startswith("-")] or scalars
    style = like[-1].style if like else None
    if sequence.flow_style:
        return _append_in_flow(content, sequence, [_spelt(content, v, style) for v in values])
    lines = [
        line
        for value in values
        for line in (
            [f"- {_spelt(content, value, style)}"]
            if isinstance(value, str)
            else _block_lines(content, [value])
        )
    ]
    return _append_lines(content, _spans(content, sequence)[-1], lines)


def remove(content: str, collection: CollectionNode, first: int, count: int = 1) -> str:
    """Removes neighbouring items or entries. The comments beside them stay."""
    spans = _spans(content, collection)
    gone, later = spans[first : first + count], spans[first + count :]
    if collection.flow_style:
        return _remove_in_flow(content, spans[:first], gone, later)
    colon = content.rfind(":", 0, collection.start_mark.index)
    for start, end in reversed(gone):
        line, rest = _line_start(content, start), end_of_line(content, end)
        if content[line:start].strip():  # It shares its line with a dash.
            content = splice(content, start, later[0][0]) if later else content
        elif comment := _COMMENT.search(content, end, rest):
            content = splice(content, start, comment.start(1))
        else:
            content = splice(content, line - len(line_end(content[line - 2 : line])), rest)
    if len(gone) < len(spans):
        return content
    key = re.compile(r":(?:[ \t]+[&!]\S+)*").match(content, colon)
    empty = " {}" if isinstance(collection, MappingNode) else " []"
    return splice(content, key.end(), key.end(), empty) if key else content


def _remove_in_flow(content: str, earlier: list[Span], gone: list[Span], later: list[Span]) -> str:
    had_comma = content[gone[-1][1] :].lstrip(" \t").startswith(",")
    ended_its_line = _END_OF_FLOW_LINE.match(content, gone[-1][1])
    for start, end in reversed(gone):
        line, rest = _line_start(content, start), _END_OF_FLOW_LINE.match(content, end)
        is_first = not content[line:start].strip()
        if rest and is_first and not rest[2]:
            content = splice(content, line, content.index("\n", end) + 1)
        elif rest and is_first:
            content = splice(content, start, rest.start(2))
        elif rest:
            content = splice(
                content, len(content[:start].rstrip(" \t")), rest.end(1) if rest[1] else end
            )
        else:
            content = content[:start] + re.sub(r"^[ \t]*,[ \t]*", "", content[end:])
    if earlier and not later and not had_comma:
        last = _COMMA if ended_its_line else _LAST_COMMA
        comma = last.match(content, earlier[-1][1])
        content = splice(content, *comma.span()) if comma else content
    return content


def put(content: str, node: Node | None, keys: Sequence[str], value: Entry) -> str:
    """Sets a value below a mapping, and adds the keys that are missing."""
    mapping, name = nodes.resolved(node), keys[0]
    if not isinstance(mapping, MappingNode):
        raise BadInput(f"'{name}' cannot be set in what is not a mapping. Correct it.")
    own = next(((k, v) for k, v in mapping.value if nodes.text(k) == name), None)
    inner = nodes.resolved(nodes.at(mapping, name))
    if keys[1:] and isinstance(inner, MappingNode):
        return put(content, inner, keys[1:], value)
    for key in reversed(keys[1:]):
        value = {key: value}
    if own and is_empty(own[1]):
        end = _end_of_entry(content, *own)
        return splice(content, end, end, f" {_spelt(content, value)}")
    if own:
        return replace(content, own[1], value)
    if mapping.flow_style:
        entry = f"{_spelt(content, name)}: {_spelt(content, value)}"
        return _append_in_flow(content, mapping, [entry])
    return _append_lines(content, _spans(content, mapping)[-1], _entry_lines(content, name, value))


def drop(content: str, node: Node | None, key: str) -> str:
    """Removes a mapping's own entry, if it has it."""
    mapping = nodes.resolved(node)
    if isinstance(mapping, MappingNode):
        for index, (own, _) in enumerate(mapping.value):
            if nodes.text(own) == key:
                return remove(content, mapping, index)
    return content
