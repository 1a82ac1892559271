"""Edits .env and INI text so that only the values that are set change."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath

from enginesweep.core.errors import BadInput
from enginesweep.core.text import line_end
from enginesweep.servers.lookalikes import refuse_lookalike

# The quantifiers are possessive, so that a long run of blanks is scanned only once.
_NAME = r"(?P<name>[^ \t\r\n=#;\[]++)"
_ASSIGNMENT = re.compile(
    rf"""^(?P<head>[ \t]*+(?:export[ \t]++)?{_NAME}[ \t]*+=(?:[ \t]++(?=[^#\r\n]))?)
    (?: (?P<quoted>"(?:\\[\s\S]|[^"\\])*+"|'[^']*+') (?=[ \t]++\#|[ \t]*+\r?$)
      | (?P<bare>(?:[ \t]++[^#\r\n]|[^ \t\r\n])*+) )""",
    re.MULTILINE | re.VERBOSE,
)
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SECTION = re.compile(r"^[ \t]*+\[([^\]\r\n]*+)\]", re.MULTILINE)
_INI_ENTRY = re.compile(
    rf"^(?P<head>[ \t]*+{_NAME}[ \t]*+=[ \t]*+)(?P<value>(?:[ \t]*+[^;#\r\n])*+)", re.MULTILINE
)


def is_env_file(path: str) -> bool:
    return "env" in PurePath(path).name.lower().split(".")[1:]


def has_only_variables(content: str) -> bool:
    """Tells whether each line is a comment or sets a variable, as in systemd's EnvironmentFile."""
    are_plain = all(map(_VARIABLE_NAME.fullmatch, variables(content)))
    is_spaced = any(
        not found["head"].endswith(found["name"] + "=") for found in _ASSIGNMENT.finditer(content)
    )
    rest = _ASSIGNMENT.sub("", content).splitlines()
    return are_plain and not is_spaced and all(line.strip()[:1] in ("", "#", ";") for line in rest)


def terminated(content: str, newline: str) -> str:
    """Returns the text with its last line ended, so that another line can follow."""
    return content + newline if content and not content.endswith("\n") else content


def _quoted(value: str, old: str) -> str:
    """Quotes a value so that a shell, Docker Compose and systemd all read it alike."""
    if found := re.search(r"['\r\n]|\\(\\|$)", value):
        raise BadInput(f"an .env file cannot hold {value!r}, because of its {found[0]!r}.")
    if old.startswith('"') and not re.search(r'["$`\\]', value):
        return f'"{value}"'
    return value if re.fullmatch(r"[\w@%+=:,./-]*", value) and old[:1] != "'" else f"'{value}'"


def variables(content: str) -> dict[str, str]:
    """Returns the variables of .env text, without their quotes."""
    return {
        found["name"]: found["quoted"][1:-1] if found["quoted"] else found["bare"]
        for found in _ASSIGNMENT.finditer(content)
    }


def set_variables(content: str, values: Mapping[str, str]) -> str:
    """Sets each variable where it stands, or else in a new last line."""
    newline, present = line_end(content), variables(content)

    def replace(match: re.Match[str]) -> str:
        if (name := match["name"]) not in values:
            return match[0]
        if re.search(r"""^["']|;|\s[&|]|\s\w+=|\\$""", match["bare"] or ""):
            raise BadInput(f"{name} shares its line or runs over it. Give it one of its own.")
        return match["head"] + _quoted(values[name], match["quoted"] or "")

    content = _ASSIGNMENT.sub(replace, content)
    export = "export " if re.search(r"^[ \t]*+export[ \t]", content, re.MULTILINE) else ""
    for name in (name for name in values if name not in present):
        if not _VARIABLE_NAME.fullmatch(name):
            raise BadInput(f"'{name}' cannot be a variable. Use A to Z, digits and underscores.")
        refuse_lookalike(name, present)
        line = f"{export}{name}={_quoted(values[name], '')}{newline}"
        content = terminated(content, newline) + line
    _require_read_back(variables(content), present | dict(values))
    return content


def remove_variables(content: str, names: Collection[str]) -> str:
    """Removes the lines that set these variables."""
    wanted = {name: value for name, value in variables(content).items() if name not in names}
    # Setting them first refuses any that shares its line with something else.
    content = set_variables(content, dict.fromkeys(variables(content).keys() & set(names), "-"))
    for found in reversed(list(_ASSIGNMENT.finditer(content))):
        if found["name"] in names:
            content = content[: found.start()] + content[found.end() :].partition("\n")[2]
    _require_read_back(variables(content), wanted)
    return content


def _require_read_back(found: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    for name in (name for name in {**wanted, **found} if found.get(name) != wanted.get(name)):
        raise BadInput(
            f"{name} would not be read back as it is meant. Look for a quote that is never closed, "
            "or for a character in the value that the format cannot hold."
        )


def _sections(content: str) -> list[tuple[str, int, int]]:
    """Returns each section's name, and where its header starts and its last line ends."""
    headers = list(_SECTION.finditer(content))
    ends = [header.start() for header in headers[1:]] + [len(content)]
    return [
        (header[1].strip(" \t"), header.start(), end)
        for header, end in zip(headers, ends, strict=False)
    ]


def section_names(content: str) -> list[str]:
    return [name for name, _, _ in _sections(content)]


def only_sections(content: str, names: Collection[str]) -> str:
    return "".join(content[start:end] for name, start, end in _sections(content) if name in names)


def entries(content: str) -> dict[str, str]:
    """Returns the entries of INI text. A later one overrides an earlier one."""
    return {found["name"]: found["value"] for found in _INI_ENTRY.finditer(content)}


def only_value(content: str, section: str, name: str) -> str:
    """Returns a key's value, if any. Raises BadInput unless setting the key replaces just that."""
    own = only_sections(content, [section])
    values = {found["value"] for found in _INI_ENTRY.finditer(own) if found["name"] == name}
    if len(values) > 1:  # Such as systemd's Environment, whose lines add up.
        raise BadInput(f"[{section}] has {name} with several values. Keep only one.")
    if re.search(rf"^[ \t]*+{re.escape(name)}[ \t]*+:", own, re.MULTILINE):
        raise BadInput(f"[{section}] has a colon after {name}. Write '{name} = ...' there.")
    return next(iter(values), "")


def set_in_section(
    content: str, section: str, values: Mapping[str, str], spellings: Mapping[str, Sequence[str]]
) -> str:
    """Sets keys of an INI section. One that is there under another spelling keeps it."""
    newline, sections = line_end(content), _sections(content)
    spans = [(start, end) for name, start, end in sections if name == section]
    if len(spans) > 1:
        raise BadInput(f"it has the section [{section}] twice. Merge them.")
    if not spans:
        refuse_lookalike(f"[{section}]", (f"[{name}]" for name, _, _ in sections))
        content = terminated(content, newline) + (newline if content else "")
        spans = [(len(content), len(content) + len(section) + 2)]
        content += f"[{section}]"
    start, end = spans[0]
    key_of = {name: key for key in values for name in (key, *spellings.get(key, ()))}

    def replace(entry: re.Match[str]) -> str:
        return entry["head"] + values[key] if (key := key_of.get(entry["name"])) else entry[0]

    own = _INI_ENTRY.sub(replace, content[start:end])
    present = entries(content[start:end])
    if missing := [key for key in values if key not in map(key_of.get, present)]:
        for name in (name for name, key in key_of.items() if key in missing):
            refuse_lookalike(name, present)
        last_entry = max((entry.end() for entry in _INI_ENTRY.finditer(own)), default=0)
        cut = own.find("\n", last_entry) + 1 or len(own)
        added = "".join(f"{key} = {values[key]}{newline}" for key in missing)
        own = terminated(own[:cut], newline) + added + own[cut:]
    wanted = {n: values[key_of[n]] if n in key_of else old for n, old in present.items()}
    _require_read_back(entries(own), wanted | {key: values[key] for key in missing})
    return content[:start] + own + content[end:]
