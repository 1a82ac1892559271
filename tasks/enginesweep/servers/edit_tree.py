"""Edits YAML and JSON text so that only the values that are set change.

Loading and dumping would reformat a file that others own. So the parser only says where a value
is, the text is changed there, and a second parse proves that nothing else has changed its meaning.
"""

import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from enginesweep.core.errors import BadInput
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.text import line_end

# Text that some YAML version would read as another type is left out, and so gets quotes.
_SAFE_BARE = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_/][\w./+-]*")


def set_values(content: str, values: Mapping[str, Scalar], *, is_json: bool) -> str:
    if is_json and not content.strip():
        return json.dumps(json.loads(set_values("{}", values, is_json=True)), indent=2) + "\n"
    for key, value in values.items():
        root = _parse(content, is_json)
        path, trail = _follow(root, key)
        edited, text = _edit(content, path, trail, value, is_json)
        try:
            proven = _plain(_parse(edited, is_json)) == _with(_plain(root), path, text)
        except BadInput:
            proven = False
        if not proven:
            raise BadInput(
                f"'{key}' cannot be changed without changing other values too, as happens with "
                "YAML anchors. Give the key a value of its own."
            )
        content = edited
    return content


def _parse(content: str, is_json: bool) -> Node | None:
    try:
        if is_json:
            json.loads(content)
            content = content.replace("\t", " ")  # YAML is JSON's superset, but for tabs.
        root: Node | None = YAML(typ="safe", pure=True).compose(content)
    except (ValueError, YAMLError) as error:
        detail = " ".join(str(error).split())
        raise BadInput(
            f"it is not one valid {'JSON' if is_json else 'YAML'} document: {detail}"
        ) from None
    return root


def _is_empty(node: Node | None) -> bool:
    return node is None or (isinstance(node, ScalarNode) and not node.value and not node.style)


def _plain(node: Node | None) -> Any:
    if isinstance(node, MappingNode):
        return {str(key.value): _plain(value) for key, value in node.value}
    if isinstance(node, SequenceNode):
        return {str(index): _plain(item) for index, item in enumerate(node.value)}
    return node.value if node else ""


def _with(tree: Any, path: Sequence[str], text: str) -> Any:
    if not path:
        return text
    return {**(tree or {}), path[0]: _with((tree or {}).get(path[0], ""), path[1:], text)}


_Trail = list[tuple[Node | None, Node | None]]
"""The keys and values along the part of a path that exists. It starts with the root."""


def _follow(root: Node | None, dotted: str) -> tuple[list[str], _Trail]:
    rest, node = dotted.split("."), root
    path: list[str] = []
    trail: _Trail = [(None, root)]
    while rest and not _is_empty(node):
        if isinstance(node, MappingNode):
            entries = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, SequenceNode) and rest[0] in map(str, range(len(node.value))):
            entries = {rest[0]: (None, node.value[int(rest[0])])}
        else:
            raise BadInput(
                f"'{dotted}' cannot be set: '{'.'.join(path)}' has no entry '{rest[0]}'. Add it."
            )
        # A key may have dots of its own, as in app.kubernetes.io/version.
        size = next((n for n in range(len(rest), 0, -1) if ".".join(rest[:n]) in entries), 0)
        if not size:
            if len(rest) > 1 and "<<" in entries and repr(rest[0]) in str(_plain(entries["<<"][1])):
                raise BadInput(
                    f"'{dotted}' lies in a mapping that is inherited from a YAML anchor, whose "
                    f"other keys would be lost. Write '{rest[0]}' out in full there."
                )
            break
        path.append(".".join(rest[:size]))
        trail.append(entries[path[-1]])
        rest, node = rest[size:], trail[-1][1]
    if any(map(str.isdecimal, rest)):
        raise BadInput(f"'{dotted}' names an item of a list that is not there. Add the list.")
    if not rest and not isinstance(node, ScalarNode):
        raise BadInput(f"'{dotted}' holds a list or a mapping. Name one value inside it.")
    return path + rest, trail


def _text(value: Scalar) -> str:
    # Never with an exponent, which YAML 1.1 takes for a string.
    return format(Decimal(repr(value)), "f") if isinstance(value, float) else as_text(value)


def _spell(value: Scalar, is_json: bool, old_style: str | None = None) -> str:
    """A value that was in quotes stays a string, as Kubernetes demands of variables."""
    text = _text(value)
    if old_style == "'" and "\n" not in text:
        return "'" + text.replace("'", "''") + "'"
    needs_quotes = isinstance(value, str) and (is_json or not _SAFE_BARE.fullmatch(text))
    return json.dumps(text, ensure_ascii=False) if needs_quotes or old_style == '"' else text


def _end(content: str, node: Node) -> int:
    """Where a node's own text ends. A block's end mark lies beyond the comments that follow it."""
    if not isinstance(node, MappingNode | SequenceNode) or node.flow_style:
        return len(content[: node.end_mark.index].rstrip())
    if isinstance(node, SequenceNode):
        return _end(content, node.value[-1])
    key, value = node.value[-1]
    return max(_end(content, key), 0 if _is_empty(value) else _end(content, value))


def _edit(
    content: str, path: Sequence[str], trail: _Trail, value: Scalar, is_json: bool
) -> tuple[str, str]:
    """The new content, and what the value should read as."""
    (key, node), missing = trail[-1], path[len(trail) - 1 :]
    newline, spelt = line_end(content), _spell(value, is_json)
    if isinstance(node, MappingNode) and node.flow_style:
        for name in reversed(missing[1:]):
            spelt = f"{{{_spell(name, is_json)}: {spelt}}}"
        new = f"{_spell(missing[0], is_json)}: {spelt}"
        start = end = node.start_mark.index + 1
        if node.value:
            last_key, last_value = node.value[-1]
            before = content[: last_key.start_mark.index]
            new = f",{before[len(before.rstrip()) :] or ' '}{new}"
            start = end = _end(content, last_value)
    elif missing:
        if isinstance(node, MappingNode):
            indent, after = node.value[0][0].start_mark.column, _end(content, node)
        else:
            indent = key.start_mark.column + 2 if key else 0
            after = key.end_mark.index if key else len(content.rstrip())
        lines = [
            f"{' ' * (indent + 2 * n)}{_spell(name, False)}:" for n, name in enumerate(missing)
        ]
        new = f"{newline.join(lines)} {spelt}"
        new = newline + new if after else new + newline
        start = end = after + len(re.split(r"\r?\n", content[after:], maxsplit=1)[0])
    elif node and not _is_empty(node):
        new = _spell(value, is_json, getattr(node, "style", None))
        start, end = node.start_mark.index, _end(content, node)
    else:
        new = f" {spelt}"
        start = end = content.find(":", key.end_mark.index) + 1 if key else 0
    return content[:start] + new + content[end:], _text(value)
