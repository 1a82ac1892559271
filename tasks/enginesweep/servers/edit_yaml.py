"""Replaces whole mappings and renames keys in YAML text, by means of `edit_tree`."""

from typing import Any

from enginesweep.servers import edit_tree, trees


def set_in_place(content: str, key: str, old: Any, new: Any) -> str:
    """Replaces a value. A mapping changes key by key, and so keeps its layout and comments."""
    if isinstance(new, dict | list) and old == new:
        return content
    is_open = isinstance(old, dict) and isinstance(new, dict) and new
    if not is_open or not all(str(name).isidentifier() for name in (*old, *new)):
        return edit_tree.set_values(content, {key: new}, whole=True)
    for name, value in new.items():
        content = set_in_place(content, f"{key}.{name}", old.get(name), value)
    return edit_tree.remove(content, [f"{key}.{name}" for name in old if name not in new])


def rename(content: str, old: str, new: str) -> str:
    """Renames a key at the top level. Its value and its comments stay."""
    for key, _ in getattr(trees.parse(content), "value", ()):
        if key.value == old != new:
            start, end = key.start_mark.index, key.end_mark.index
            return content[:start] + edit_tree.spell(new, False) + content[end:]
    return content
