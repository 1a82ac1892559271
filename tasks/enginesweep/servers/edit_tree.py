"""Edits YAML and JSON text so that only the values that are set change.

Loading and dumping would reformat a file that others own. So the parser only says where a value
is, the text is changed there, and a second parse proves that nothing else has changed its meaning.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from enginesweep.core.errors import BadInput
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.text import line_end
from enginesweep.servers.key_paths import Trail, follow, is_empty, is_null, plain
from enginesweep.servers.trees import BLANKS, CORE_TAG, TAG_AND_ANCHOR, parse

# Text that some YAML version would read as another type is left out, and so gets quotes.
_SAFE_BARE = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_/][\w./+-]*")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
# JSON may hold these as they are. YAML forbids them, or takes them for line breaks.
_UNPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}

Entry = Scalar | list[Any] | dict[str, Any]


def spellings(content: str, keys: Iterable[str], *, is_json: bool = False) -> dict[str, str]:
    """Returns the text of each key that is there, whatever type it would load as."""
    root = parse(content, is_json) if content.strip() else None
    followed = {key: follow(root, key) for key in keys}
    return {
        key: str(plain(trail[-1][1]))
        for key, (path, trail) in followed.items()
        if len(trail) > len(path)
    }


def set_values(
    content: str, values: Mapping[str, Entry], *, is_json: bool = False, whole: bool = False
) -> str:
    """Sets dotted keys. With `whole`, a value keeps its type, and may replace a collection."""
    if is_json and not content.strip():
        return json.dumps(json.loads(set_values("{}", values, is_json=True)), indent=2) + "\n"
    root = parse(content, is_json)
    for key, value in values.items():
        path, trail = follow(root, key)
        wanted = _with(plain(root), path, _text(value))
        if len(trail) <= len(path) and is_null(trail[-1][1]):
            content = _open_null(content, trail, is_json)
            path, trail = follow(parse(content, is_json), key)
        if len(trail) > len(path) and not whole and not isinstance(trail[-1][1], ScalarNode):
            raise BadInput(f"'{key}' holds a list or a mapping. Name one value inside it.")
        if (edited := _edit(content, path, trail, value, is_json, whole)) != content:
            root = _proven(content := edited, is_json, wanted, key)
    return content


def remove(content: str, keys: Iterable[str]) -> str:
    """Removes keys from YAML. A mapping goes with its last key, or it would read as null."""
    root = parse(content)
    for key in keys:
        path, trail = follow(root, key)
        if len(trail) <= len(path):
            continue
        while len(path) > 1 and len(getattr(trail[-2][1], "value", ())) == 1:
            path, trail = path[:-1], trail[:-1]
        wanted = _without(plain(root), path)
        content = _cut(content, trail)
        root = _proven(content, False, wanted, key)
    return content


def _proven(content: str, is_json: bool, wanted: object, key: str) -> Node | None:
    """Returns the edited text's root, or raises BadInput if it does not read as `wanted`."""
    with contextlib.suppress(BadInput):
        if (plain(root := parse(content, is_json)) or {}) == wanted:
            return root
    raise BadInput(
        f"'{key}' cannot be changed without changing other values too, as happens with "
        "YAML anchors. Write the key into the file, with a plain value of its own."
    )


def _with(tree: Any, path: Sequence[str], leaf: object) -> Any:
    if not path:
        return leaf
    entries = tree if isinstance(tree, dict) else {}
    return {**entries, path[0]: _with(entries.get(path[0]), path[1:], leaf)}


def _without(tree: Any, path: Sequence[str]) -> Any:
    if len(path) == 1:
        return {name: value for name, value in tree.items() if name != path[0]}
    return {**tree, path[0]: _without(tree[path[0]], path[1:])}


def _open_null(content: str, trail: Trail, is_json: bool) -> str:
    """Turns the null at the trail's end into a mapping with no keys yet."""
    key, node = trail[-1]
    assert node
    before, after = content[: node.start_mark.index], content[node.end_mark.index :]
    in_block = len(trail) == 1 or (key and not getattr(trail[-2][1], "flow_style", False))
    return before.rstrip(" \t") + after if in_block and not is_json else before + "{}" + after


def _text(value: Entry) -> Any:
    """Returns what `plain` will read once the value is written."""
    if isinstance(value, dict):
        return {key: _text(item) for key, item in value.items()}
    if isinstance(value, list):
        return {str(index): _text(item) for index, item in enumerate(value)}
    # Never with an exponent, which YAML 1.1 takes for a string.
    return format(Decimal(repr(value)), "f") if isinstance(value, float) else as_text(value)


def spell(value: Entry, is_json: bool, old_style: str | None = None) -> str:
    """Returns a value as YAML or JSON text on one line.

    One that was in quotes stays a string, as Kubernetes demands of variables.
    """
    if isinstance(value, dict):
        pairs = (f"{spell(key, is_json)}: {spell(item, is_json)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(spell(item, is_json) for item in value)}]"
    text: str = _text(value)
    if old_style == "'" and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    needs_quotes = isinstance(value, str) and (is_json or not _SAFE_BARE.fullmatch(text))
    if not needs_quotes and old_style != '"':
        return text
    return _UNPRINTABLE.sub(lambda c: f"\\u{ord(c[0]):04x}", json.dumps(text, ensure_ascii=False))


def end_of(content: str, node: Node) -> int:
    """Returns where a node's text ends. A block's end mark lies beyond the comments after it."""
    if not isinstance(node, MappingNode | SequenceNode) or node.flow_style:
        return len(content[: node.end_mark.index].rstrip(BLANKS))
    if isinstance(node, SequenceNode):
        return end_of(content, node.value[-1])
    key, value = node.value[-1]
    return max(end_of(content, key), 0 if is_empty(value) else end_of(content, value))


def end_of_line(content: str, index: int) -> int:
    """Returns where the line at this position ends, before its line break."""
    rest = _REST_OF_LINE.match(content, index)
    return rest.end() if rest else index


def _cut(content: str, trail: Trail) -> str:
    """Returns the text without the entry at the trail's end."""
    key, node = trail[-1]
    assert key
    assert node
    before = content[: key.start_mark.index]
    after = content[end_of(content, key if is_empty(node) else node) :]
    if not getattr(trail[-2][1], "flow_style", False):
        return before.rstrip(" ") + after.partition("\n")[2]
    if after.lstrip().startswith(","):
        return before + after.lstrip()[1:].lstrip()
    return before.rstrip(BLANKS).removesuffix(",") + after


def tag_and_anchor(content: str, node: Node, name: str, value: Entry) -> str:
    """Returns the tag and anchor before a node. Raises BadInput if the tag is unfit for `value`."""
    found = TAG_AND_ANCHOR.match(content, node.start_mark.index, node.end_mark.index)
    written = found[0] if found else ""
    kind = str(node.tag).removeprefix(CORE_TAG)
    if "!" in written and kind != "str" and type(value) not in _TYPES.get(kind, ()):
        raise BadInput(f"'{name}' has the tag {written.strip()}, unfit for {value!r}. Remove it.")
    return written


def _edit(
    content: str, path: Sequence[str], trail: Trail, value: Entry, is_json: bool, whole: bool
) -> str:
    """Returns the text with the value at the path, whose missing keys are added."""
    (key, node), missing = trail[-1], path[len(trail) - 1 :]
    newline, spelt = line_end(content), spell(value, is_json)
    if missing and isinstance(node, MappingNode) and node.flow_style:
        for name in reversed(missing[1:]):
            spelt = f"{{{spell(name, is_json)}: {spelt}}}"
        new = f"{spell(missing[0], is_json)}: {spelt}"
        start = end = content.index("{", node.start_mark.index) + 1
        if node.value:
            last_key, last_value = node.value[-1]
            before = content[: last_key.start_mark.index]
            new = f",{before[len(before.rstrip(BLANKS)) :] or ' '}{new}"
            start = end = end_of(content, last_value)
    elif missing:
        if isinstance(node, MappingNode):
            indent, after = node.value[0][0].start_mark.column, end_of(content, node)
        else:
            indent = key.start_mark.column + 2 if key else 0
            after = key.end_mark.index if key else len(content.rstrip(BLANKS))
        lines = [f"{' ' * (indent + 2 * n)}{spell(name, False)}:" for n, name in enumerate(missing)]
        new = f"{newline.join(lines)} {spelt}"
        new = newline + new if after else new + newline
        start = end = end_of_line(content, after)
    elif key and isinstance(node, MappingNode | SequenceNode) and not node.flow_style:
        start = content.find(":", key.end_mark.index) + 1
        end = end_of_line(content, end_of(content, node))
        comment = re.match(r"[ \t]*#[^\r\n]*|", content[start:])
        new = f" {spelt}{comment[0] if comment else ''}"
    elif node and not is_empty(node):
        style = getattr(node, "style", None) if isinstance(value, str) or not whole else None
        new = tag_and_anchor(content, node, ".".join(path), value) + spell(value, is_json, style)
        start, end = node.start_mark.index, end_of(content, node)
    else:
        new = f" {spelt}"
        start = end = content.find(":", key.end_mark.index) + 1 if key else 0
    return content[:start] + new + content[end:]
