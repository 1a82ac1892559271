"""Reads and writes the keys of a `--config` file, as the server turns them into flags.

Both servers make `--KEY VALUE` of a key, a bare switch of true, several words of a list and JSON of
a mapping. False gives no flag at all, and a null gives the word None.
"""

import json
import re
from collections.abc import Collection
from typing import Any

import yaml

from enginesweep.backends.server_flags.syntax import Syntax, flag_of
from enginesweep.core.config.space import Options
from enginesweep.core.errors import BadInput
from enginesweep.core.fields import Scalar, as_text
from enginesweep.core.option_data import as_data
from enginesweep.core.records.run import Toolchain
from enginesweep.core.text import line_end
from enginesweep.servers import edit_lines, edit_tree, edit_yaml, trees

_SHORT_FLAG_LENGTH = 3
"""vLLM has names such as -tp and -dcp only with one dash, and every key gets two."""


def entries(content: str) -> dict[str, Any]:
    """Returns the keys as both servers load them, by YAML 1.1, in which `off` is false."""
    trees.read(content)  # For its limits and its messages.
    try:
        found = yaml.safe_load(re.sub(r"(?<=\S)[ \t]+$", "", content, flags=re.M)) or {}
    except (yaml.YAMLError, ValueError):
        raise BadInput("the server's YAML reader refuses it. Replace any tabs by spaces.") from None
    if not isinstance(found, dict):
        raise BadInput("it must be a mapping of flags to their values.")
    return {str(key): value for key, value in found.items()}


def option_of(syntax: Syntax, key: str) -> str:
    """Returns the option that a key sets, which is the same for a switch and its opposite."""
    option = syntax.option(key)
    return syntax.turned_off_by(option) or option


def options(syntax: Syntax, content: str) -> Options:
    """Returns what the server takes from the file."""
    found: Options = {}
    for key, value in entries(content).items():
        # Where a switch has an opposite, false leaves it to the default, which may be on.
        if value is not None and value != [] and not (value is False and syntax.has_no_forms):
            is_off = value is True and syntax.turned_off_by(syntax.option(key))
            plain = (
                value if isinstance(value, str | int | float) else json.dumps(value, default=str)
            )
            found[option_of(syntax, key)] = False if is_off else plain
    return found


def _keys_of(syntax: Syntax, content: str, names: Collection[str]) -> list[str]:
    return [key for key in entries(content) if option_of(syntax, key) in names]


def _is_taken_for(syntax: Syntax, key: str, right: str) -> bool:
    """Tells whether the server reads the user's spelling as that flag."""
    is_short = len(key) <= _SHORT_FLAG_LENGTH and not syntax.is_plain_argparse
    is_refused = is_short or key.startswith("-") or syntax.is_misspelt(f"--{key}")
    return syntax.option(key) == syntax.option(right) and not is_refused


def _put(syntax: Syntax, content: str, present: list[str], key: str, value: Any) -> str:
    """Writes one key in place of those `present`. The last of them keeps its place and comment."""
    content = edit_tree.remove(content, present[:-1])
    if not present:
        undotted = key.replace(".", "/")  # Or else it would be taken for a path.
        content = edit_tree.set_values(content, {undotted: value}, whole=True)
        return edit_yaml.rename(content, undotted, key)
    old = entries(content)[own := present[-1]]
    if isinstance(value, dict) and isinstance(old, str) and isinstance(as_data(old), dict):
        value = old if as_data(old) == value else json.dumps(value)
    content = edit_yaml.set_in_place(content, own, old, value)
    return content if _is_taken_for(syntax, own, key) else edit_yaml.rename(content, own, key)


def _value(value: Scalar, words: tuple[str, ...]) -> Any:
    """Returns what makes the server see these words after the flag."""
    if not words:
        return True
    data = as_data(value)
    if isinstance(data, list) and words != (value,):
        return [
            item if type(item) in (int, float) else w for item, w in zip(data, words, strict=True)
        ]
    return data if isinstance(data, dict) or type(data) in (int, float) else as_text(value)


def _with_part(syntax: Syntax, content: str, option: str, value: Scalar) -> str | None:
    """Sets a dotted option inside its flag's mapping. Returns None if the file has no such mapping.

    A dotted key beside the mapping would make vLLM drop the whole mapping.
    """
    whole, *path = option.split(".")
    found = entries(content)
    is_dotted = any(syntax.option(key).startswith(f"{whole}.") for key in found)
    present = _keys_of(syntax, content, [whole])
    if is_dotted or not present or not isinstance(old := as_data(found[present[-1]]), dict):
        return None

    def changed(tree: Any, path: list[str]) -> dict[str, Any]:
        tree = tree if isinstance(tree, dict) else {}
        new = changed(tree.get(path[0]), path[1:]) or None if path[1:] else as_data(value)
        rest = {name: item for name, item in tree.items() if name != path[0]}
        return rest if new is None else tree | {path[0]: new}

    if new := changed(old, path):
        return _put(syntax, content, present, flag_of(whole)[2:], new)
    return edit_tree.remove(content, present)


def with_option(
    syntax: Syntax, content: str, option: str, value: Scalar, toolchain: Toolchain | None
) -> str:
    """Returns the config with which the server gets the words that a trial's command had."""
    if "." in option and (merged := _with_part(syntax, content, option, value)) is not None:
        return merged
    parts = [key for key in entries(content) if syntax.option(key).startswith(f"{option}.")]
    content = edit_tree.remove(content, parts)
    opposite = dict(toolchain.switches if toolchain else ()).get(flag_of(option))
    present = _keys_of(syntax, content, [option, *([syntax.option(opposite)] if opposite else [])])
    if words := syntax.spell(option, value, toolchain):
        return _put(syntax, content, present, words[0][2:], _value(value, words[1:]))
    if value is False and present:
        return _put(syntax, content, present, flag_of(option)[2:], False)
    return edit_tree.remove(content, present)


def loadable(content: str) -> str:
    """Adds `{}` to a config without keys, because vLLM fails on a file that has no mapping."""
    if trees.read(content) is not None:
        return content
    newline = line_end(content)
    return edit_lines.terminated(content, newline) + "{}" + newline
