"""Follows a dotted key through YAML or JSON. A list's item goes by its position or its name."""

import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from enginesweep.core.errors import BadInput
from enginesweep.servers.lookalikes import refuse_lookalike
from enginesweep.servers.trees import CORE_TAG, parse

FLAG = re.compile(r"--?[A-Za-z][\w.-]*")


def is_empty(node: Node | None) -> bool:
    return node is None or (isinstance(node, ScalarNode) and not node.value and not node.style)


def is_null(node: Node | None) -> bool:
    """Tells whether the node is a null that is written out, as `null` or `~`."""
    return isinstance(node, ScalarNode) and bool(node.value) and node.tag == f"{CORE_TAG}null"


def plain(node: Node | None) -> Any:
    """Returns a node as dicts and texts. A list becomes a dict by position."""
    if isinstance(node, MappingNode):
        return {str(key.value): plain(value) for key, value in node.value}
    if isinstance(node, SequenceNode):
        return {str(index): plain(item) for index, item in enumerate(node.value)}
    return node.value if node else ""


Trail = list[tuple[Node | None, Node | None]]
"""The keys and values along the part of a path that exists. It starts with the root."""


def _named_items(node: SequenceNode) -> dict[str, list[int]]:
    """Returns the positions of a list's items by name: their `name`, or the flag before them."""
    found: dict[str, list[int]] = {}
    for index, item in enumerate(node.value):
        name = plain(item).get("name") if isinstance(item, MappingNode) else None
        if index and not name and not FLAG.match(str(item.value)):
            flag = FLAG.fullmatch(str(node.value[index - 1].value))
            name = flag and flag[0]
        if isinstance(name, str):
            found.setdefault(name, []).append(index)
    return found


def _item(node: SequenceNode, names: Sequence[str], dotted: str) -> tuple[str, int] | None:
    """Returns the first of the names that an item has, with the item's position."""
    if names[-1] in map(str, range(len(node.value))):
        return names[-1], int(names[-1])
    named = _named_items(node)
    for name in filter(named.__contains__, names):
        if len(named[name]) > 1:
            positions = " and ".join(map(str, named[name]))
            raise BadInput(f"in '{dotted}', '{name}' is each of the items {positions}. Name one.")
        return name, named[name][0]
    return None


def refuse_other_notation(dotted: str, missing: Sequence[str]) -> None:
    """Raises BadInput for a path such as `args[2]`, which would be added as a key of that name."""
    is_pointer = dotted.startswith(("/", "$.")) and len(missing) == dotted.count(".") + 1
    if is_pointer or any(not name or re.search(r"[\[\]]", name) for name in missing):
        dots = re.sub(r"\[(?:[^\]=]*=+)?['\"]?([^\]'\"]*)['\"]?\)?\]", r".\1", dotted)
        parts = (dots.replace("/", ".") if dotted.startswith("/") else dots).split(".")
        meant = ".".join(part for part in parts if part not in ("", "$"))
        raise BadInput(f"it has no key '{dotted}', and a path has only dots. Write '{meant}'.")


def flags_around(content: str, key: str, *, is_json: bool = False) -> list[str]:
    """Returns the flag that a position in a list belongs to, and then the list's other flags."""
    path, trail = follow(parse(content, is_json) if content.strip() else None, key)
    parent = trail[-2][1] if len(trail) > len(path) else None
    if not isinstance(parent, SequenceNode) or key.rpartition(".")[2] != path[-1]:
        return []
    flags = [(found := FLAG.match(str(item.value))) and found[0] for item in parent.value]
    position = int(path[-1])
    own = flags[position] or (flags[position - 1] if position else None)
    return [own, *(flag for flag in flags if flag and flag != own)] if own else []


def missing_parts(content: str, key: str) -> int:
    """Returns how many parts at the end of a dotted key YAML text lacks."""
    path, trail = follow(parse(content), key)
    return len(path) + 1 - len(trail)


def follow(root: Node | None, dotted: str) -> tuple[list[str], Trail]:
    """Returns the key's parts, with a position for each list item, and the nodes that exist.

    The key is in the file if the trail, which starts with the root, is longer than the path.
    """
    rest, node = dotted.split("."), root
    path: list[str] = []
    trail: Trail = [(None, root)]
    while rest and not is_empty(node) and not is_null(node):
        # A key may have dots of its own, as in app.kubernetes.io/version.
        names = [".".join(rest[:size]) for size in range(len(rest), 0, -1)]
        if isinstance(node, MappingNode):
            entries = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, SequenceNode) and (item := _item(node, names, dotted)):
            path.append(str(item[1]))
            trail.append((None, node := node.value[item[1]]))
            rest = rest[item[0].count(".") + 1 :]
            continue
        else:
            refuse_other_notation(dotted, rest)
            where = f"'{'.'.join(path)}'" if path else "the file's top level"
            named = ", ".join(_named_items(node)) if isinstance(node, SequenceNode) else ""
            remedy = f"Add it, or name one of: {named}." if named else "Add it."
            if FLAG.fullmatch(rest[0]):
                remedy += " 'kind: manifest' also adds flags, and edits those written with '='."
            raise BadInput(f"'{dotted}' cannot be set: {where} has no entry '{rest[0]}'. {remedy}")
        if (name := next(filter(entries.__contains__, names), None)) is None:
            for name in names:
                refuse_lookalike(name, entries)
            if len(rest) > 1 and "<<" in entries and repr(rest[0]) in str(plain(entries["<<"][1])):
                raise BadInput(
                    f"'{dotted}' lies in a mapping that is inherited from a YAML anchor, whose "
                    f"other keys would be lost. Write '{rest[0]}' out in full there."
                )
            break
        # Some servers take the first of two, and some the last.
        if isinstance(node, MappingNode) and [key.value for key, _ in node.value].count(name) > 1:
            raise BadInput(f"it has the key '{'.'.join([*path, name])}' twice. Remove one.")
        path.append(name)
        trail.append(entries[name])
        rest, node = rest[name.count(".") + 1 :], trail[-1][1]
    refuse_other_notation(dotted, rest)
    if any(map(str.isdecimal, rest)):
        raise BadInput(f"'{dotted}' names an item of a list that is not there. Add the list.")
    return path + rest, trail
