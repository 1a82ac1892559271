"""Edits key=value text as Java reads it: a value runs to the line's end, and has no quotes."""

import re
from collections.abc import Mapping

from enginesweep.core.errors import BadInput
from enginesweep.core.text import line_end
from enginesweep.servers.edit_lines import terminated
from enginesweep.servers.key_paths import refuse_other_notation
from enginesweep.servers.lookalikes import refuse_lookalike

_ENTRY = re.compile(
    r"""^(?P<head>[ \t]*+(?P<name>(?![#!;])(?:\\.|[^ \t\r\n=:\\])++)(?P<sign>[ \t]*+[=:]?[ \t]*+))
    (?P<value>(?:\\\r?\n|\\.|[ \t]++(?![\r\n]|\Z)|[^ \t\r\n\\])*+)""",
    re.MULTILINE | re.VERBOSE,
)


def entries(content: str) -> dict[str, str]:
    """Returns the values as they are written. A later entry overrides an earlier one."""
    return {found["name"]: found["value"] for found in _ENTRY.finditer(content)}


def set_entries(content: str, values: Mapping[str, str]) -> str:
    newline, present = line_end(content), entries(content)
    written = {name: value.replace("\\", "\\\\") for name, value in values.items()}

    def replace(entry: re.Match[str]) -> str:
        if entry["name"] not in values:
            return entry[0]
        return entry["head"] + ("" if entry["sign"] else "=") + written[entry["name"]]

    signs = [found["sign"] for found in _ENTRY.finditer(content) if found["sign"].strip()]
    content = _ENTRY.sub(replace, content)
    for name in (name for name in values if name not in present):
        refuse_other_notation(name, [name])
        refuse_lookalike(name, present)
        content = terminated(content, newline)
        content += f"{name}{signs[-1] if signs else '='}{written[name]}{newline}"
    if entries(content) != present | written:
        raise BadInput(
            "its keys would not be read back as they are meant. Look for a blank or a line break "
            "in a key or a value that is set, or for a backslash at the file's end."
        )
    return content
