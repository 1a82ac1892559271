"""Reads YAML nodes through aliases and merge keys. Every scalar is the text that is written."""

from typing import Any, cast

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from enginesweep.core.errors import BadInput
from enginesweep.servers.trees import CORE_TAG, Alias


def resolved(node: Node | None) -> Node | None:
    return node.target if isinstance(node, Alias) else node


def items(node: Node | None) -> list[Node]:
    found = resolved(node)
    return list(found.value) if isinstance(found, SequenceNode) else []


def text(node: Node | None) -> str | None:
    """Returns a scalar's text, or None for a null or a collection."""
    found = resolved(node)
    is_text = isinstance(found, ScalarNode) and found.tag != f"{CORE_TAG}null"
    return str(found.value) if found and is_text else None


def entries(node: Node | None) -> dict[str, Node]:
    """Returns a mapping's entries, with those that it inherits through `<<`."""
    if not isinstance(found := resolved(node), MappingNode):
        return {}
    inherited: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, value in found.value:
        if key.tag == f"{CORE_TAG}merge":
            for parent in items(value) or [value]:
                inherited = entries(parent) | inherited
        else:
            own[text(key) or ""] = value
    return inherited | own


def at(node: Node | None, *keys: str) -> Node | None:
    for key in keys:
        node = entries(node).get(key)
    return node


def is_true(node: Node | None) -> bool:
    """Tells whether Helm and Kubernetes, which read YAML 1.1, take the value for true."""
    return (text(node) or "").lower() in ("true", "yes", "on", "y")


def data(node: Node | None) -> Any:
    """Returns dicts, lists and texts."""
    if isinstance(found := resolved(node), MappingNode):
        return {key: data(value) for key, value in entries(found).items()}
    return list(map(data, found.value)) if isinstance(found, SequenceNode) else text(found)


def size(node: Node | None) -> int:
    """Returns the length of all the scalars in it."""
    return len(text(node) or "") + sum(map(size, [*items(node), *entries(node).values()]))


def has_template(node: Node | None) -> bool:
    """Tells whether a value is a bare `{{ ... }}`, which YAML reads as a mapping within a key."""
    if isinstance(node, MappingNode):
        return any(isinstance(k, MappingNode) or has_template(v) for k, v in node.value)
    return isinstance(node, SequenceNode) and any(map(has_template, node.value))


def repeated_key(node: Node | None) -> Node | None:
    """Returns the first key that a mapping has for the second time."""
    seen = set()
    for key, _ in node.value if isinstance(node, MappingNode) else ():
        if (name := text(key)) in seen and name != "<<":
            return cast(Node, key)
        seen.add(name)
    return None


def refuse_repeated_keys(node: Node | None) -> None:
    """Raises BadInput for a key that is twice in a mapping, here or below."""
    if key := repeated_key(node):
        raise BadInput(f"it has the key '{text(key)}' twice. Remove one.")
    if isinstance(node, MappingNode):
        for _, value in node.value:
            refuse_repeated_keys(value)
    elif isinstance(node, SequenceNode):
        for item in node.value:
            refuse_repeated_keys(item)
